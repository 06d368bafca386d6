-- The structs in src/model say what each column means. Times are microseconds since 1970.

CREATE TABLE volume_types (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    description TEXT,
    is_public BIGINT NOT NULL,
    extra_specs TEXT NOT NULL,
    created_at BIGINT NOT NULL
);
INSERT INTO volume_types
VALUES ('00000000-0000-4000-8000-000000000001', '__DEFAULT__', 'Default Volume Type', 1, '{}', 0);

CREATE TABLE type_access (
    type_id TEXT NOT NULL REFERENCES volume_types ON DELETE CASCADE,
    project_id TEXT NOT NULL,
    PRIMARY KEY (type_id, project_id)
);

CREATE TABLE services (
    id TEXT PRIMARY KEY,
    program TEXT NOT NULL,
    host TEXT NOT NULL,
    zone TEXT NOT NULL,
    is_disabled BIGINT NOT NULL,
    disabled_reason TEXT,
    is_frozen BIGINT NOT NULL,
    is_stopped BIGINT NOT NULL,
    seen_at BIGINT NOT NULL,
    stats TEXT,
    measured_at BIGINT NOT NULL,
    claimed_gib BIGINT NOT NULL,
    UNIQUE (host, program)
);

CREATE TABLE volumes (
    id TEXT PRIMARY KEY,
    project_id TEXT NOT NULL,
    user_id TEXT NOT NULL,
    name TEXT,
    description TEXT,
    metadata TEXT NOT NULL,
    status TEXT NOT NULL,
    size BIGINT NOT NULL,
    new_size BIGINT,
    type_id TEXT NOT NULL REFERENCES volume_types,
    zone TEXT,
    backend TEXT,
    claimed_gib BIGINT NOT NULL,
    snapshot_id TEXT,
    source_volume_id TEXT,
    is_bootable BIGINT NOT NULL,
    read_only_flag BIGINT,
    is_multiattach BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    updated_at BIGINT
);
CREATE INDEX volumes_by_project ON volumes (project_id, created_at, id);
CREATE INDEX volumes_by_age ON volumes (created_at, id);
CREATE INDEX volumes_by_name ON volumes (name, project_id, created_at, id);

CREATE TABLE snapshots (
    id TEXT PRIMARY KEY,
    volume_id TEXT NOT NULL REFERENCES volumes,
    project_id TEXT NOT NULL,
    user_id TEXT NOT NULL,
    name TEXT,
    description TEXT,
    metadata TEXT NOT NULL,
    status TEXT NOT NULL,
    progress TEXT NOT NULL,
    size BIGINT NOT NULL,
    type_id TEXT NOT NULL REFERENCES volume_types,
    backend TEXT NOT NULL,
    claimed_gib BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    updated_at BIGINT
);
CREATE INDEX snapshots_by_project ON snapshots (project_id, created_at, id);
CREATE INDEX snapshots_by_age ON snapshots (created_at, id);
CREATE INDEX snapshots_by_volume ON snapshots (volume_id);

CREATE TABLE operations (
    id TEXT PRIMARY KEY,
    resource_id TEXT NOT NULL UNIQUE,
    volume_id TEXT NOT NULL REFERENCES volumes ON DELETE CASCADE,
    source_id TEXT,
    task TEXT NOT NULL,
    backend TEXT,
    context TEXT NOT NULL,
    begun_at BIGINT NOT NULL,
    lease_until BIGINT NOT NULL
);
CREATE INDEX operations_by_volume ON operations (volume_id);
CREATE INDEX operations_by_source ON operations (source_id);

CREATE TABLE attachments (
    id TEXT PRIMARY KEY,
    volume_id TEXT NOT NULL REFERENCES volumes ON DELETE CASCADE,
    project_id TEXT NOT NULL,
    instance_id TEXT,
    host_name TEXT,
    mountpoint TEXT,
    status TEXT NOT NULL,
    is_read_only BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    attached_at BIGINT
);
CREATE INDEX attachments_by_project ON attachments (project_id, created_at, id);
CREATE INDEX attachments_by_volume ON attachments (volume_id);

CREATE TABLE connections (
    id TEXT PRIMARY KEY,
    volume_id TEXT NOT NULL REFERENCES volumes ON DELETE CASCADE,
    backend TEXT NOT NULL,
    attachment_id TEXT,
    initiator TEXT,
    secret TEXT NOT NULL,
    is_read_only BIGINT NOT NULL,
    state TEXT NOT NULL,
    info TEXT
);
CREATE INDEX connections_by_volume ON connections (volume_id);
CREATE INDEX connections_by_backend ON connections (backend, state);

-- type_id is empty in a limit that covers all types.
CREATE TABLE quota_limits (
    is_class BIGINT NOT NULL,
    owner TEXT NOT NULL,
    resource TEXT NOT NULL,
    type_id TEXT NOT NULL,
    hard_limit BIGINT NOT NULL,
    PRIMARY KEY (is_class, owner, resource, type_id)
);

CREATE TABLE quota_usage (
    project_id TEXT NOT NULL,
    type_id TEXT NOT NULL REFERENCES volume_types ON DELETE CASCADE,
    volumes BIGINT NOT NULL,
    snapshots BIGINT NOT NULL,
    gigabytes BIGINT NOT NULL,
    reserved_gigabytes BIGINT NOT NULL,
    PRIMARY KEY (project_id, type_id)
);

CREATE TABLE messages (
    id TEXT PRIMARY KEY,
    project_id TEXT NOT NULL,
    resource_type TEXT NOT NULL,
    resource_id TEXT NOT NULL,
    event_id TEXT NOT NULL,
    text TEXT NOT NULL,
    request_id TEXT NOT NULL,
    created_at BIGINT NOT NULL
);
CREATE INDEX messages_by_project ON messages (project_id, created_at, id);
CREATE INDEX messages_by_age ON messages (created_at);
