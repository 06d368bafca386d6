-- A backup outlives its volume, and an imported one may come before its parent, so neither is a reference.
CREATE TABLE backups (
    id TEXT PRIMARY KEY,
    project_id TEXT NOT NULL,
    user_id TEXT NOT NULL,
    name TEXT,
    description TEXT,
    metadata TEXT NOT NULL,
    status TEXT NOT NULL,
    fail_reason TEXT,
    size BIGINT NOT NULL,
    volume_id TEXT NOT NULL,
    snapshot_id TEXT,
    parent_id TEXT,
    zone TEXT,
    service TEXT NOT NULL,
    container TEXT,
    service_metadata TEXT,
    object_count BIGINT NOT NULL,
    host TEXT,
    encryption_key_id TEXT,
    restore_volume_id TEXT,
    token TEXT,
    delete_due_at BIGINT,
    data_timestamp BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    updated_at BIGINT
);
CREATE INDEX backups_by_project ON backups (project_id, created_at, id);
CREATE INDEX backups_by_age ON backups (created_at, id);
CREATE INDEX backups_by_volume ON backups (volume_id);
CREATE INDEX backups_by_parent ON backups (parent_id);
CREATE INDEX backups_to_delete ON backups (delete_due_at);

CREATE TABLE reachable_stores (
    id TEXT PRIMARY KEY,
    backend TEXT NOT NULL,
    host TEXT NOT NULL,
    service TEXT NOT NULL,
    default_container TEXT,
    is_local BIGINT NOT NULL,
    needs_token BIGINT NOT NULL
);

CREATE TABLE temporary_snapshots (
    id TEXT PRIMARY KEY,
    volume_id TEXT NOT NULL,
    disk_id TEXT NOT NULL,
    backend TEXT NOT NULL
);
