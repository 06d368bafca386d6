-- Transfers, QoS specs, groups, each project's default type, and the nodes of clusters.

CREATE TABLE transfers (
    id TEXT PRIMARY KEY,
    volume_id TEXT NOT NULL UNIQUE REFERENCES volumes ON DELETE CASCADE,
    project_id TEXT NOT NULL,
    name TEXT,
    salt TEXT NOT NULL,
    key_hash TEXT NOT NULL,
    leaves_snapshots BIGINT NOT NULL,
    created_at BIGINT NOT NULL
);
CREATE INDEX transfers_by_project ON transfers (project_id, created_at, id);

CREATE TABLE qos_specs (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    consumer TEXT NOT NULL,
    specs TEXT NOT NULL,
    created_at BIGINT NOT NULL
);
ALTER TABLE volume_types ADD COLUMN qos_specs_id TEXT REFERENCES qos_specs;

-- The id is a project's.
CREATE TABLE default_types (
    id TEXT PRIMARY KEY,
    type_id TEXT NOT NULL REFERENCES volume_types
);

CREATE TABLE group_types (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    description TEXT,
    is_public BIGINT NOT NULL,
    specs TEXT NOT NULL,
    created_at BIGINT NOT NULL
);

CREATE TABLE volume_groups (
    id TEXT PRIMARY KEY,
    project_id TEXT NOT NULL,
    user_id TEXT NOT NULL,
    name TEXT,
    description TEXT,
    status TEXT NOT NULL,
    is_changing BIGINT NOT NULL,
    group_type_id TEXT NOT NULL REFERENCES group_types,
    volume_type_ids TEXT NOT NULL,
    zone TEXT,
    backend TEXT,
    group_snapshot_id TEXT,
    source_group_id TEXT,
    created_at BIGINT NOT NULL
);
CREATE INDEX volume_groups_by_project ON volume_groups (project_id, created_at, id);
ALTER TABLE volumes ADD COLUMN group_id TEXT REFERENCES volume_groups;
CREATE INDEX volumes_by_group ON volumes (group_id) WHERE group_id IS NOT NULL;

CREATE TABLE group_snapshots (
    id TEXT PRIMARY KEY,
    group_id TEXT NOT NULL REFERENCES volume_groups,
    project_id TEXT NOT NULL,
    user_id TEXT NOT NULL,
    name TEXT,
    description TEXT,
    status TEXT NOT NULL,
    is_changing BIGINT NOT NULL,
    group_type_id TEXT NOT NULL REFERENCES group_types,
    created_at BIGINT NOT NULL
);
CREATE INDEX group_snapshots_by_project ON group_snapshots (project_id, created_at, id);
CREATE INDEX group_snapshots_by_group ON group_snapshots (group_id);
ALTER TABLE snapshots ADD COLUMN group_snapshot_id TEXT REFERENCES group_snapshots;
CREATE INDEX snapshots_by_group ON snapshots (group_snapshot_id) WHERE group_snapshot_id IS NOT NULL;

CREATE TABLE cluster_members (
    id TEXT PRIMARY KEY,
    backend TEXT NOT NULL,
    host TEXT NOT NULL,
    is_stopped BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    seen_at BIGINT NOT NULL
);
