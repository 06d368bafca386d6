-- Volumes that move between backends, and encrypted ones.

ALTER TABLE volumes ADD COLUMN name_id TEXT;
ALTER TABLE volumes ADD COLUMN migration_status TEXT;
ALTER TABLE volumes ADD COLUMN target_of TEXT;
CREATE INDEX volumes_by_name_id ON volumes (name_id) WHERE name_id IS NOT NULL;
CREATE INDEX volumes_by_migration ON volumes (target_of) WHERE target_of IS NOT NULL;

-- The id is a volume type's.
CREATE TABLE encryptions (
    id TEXT PRIMARY KEY REFERENCES volume_types ON DELETE CASCADE,
    encryption_id TEXT NOT NULL,
    provider TEXT NOT NULL,
    control_location TEXT NOT NULL,
    cipher TEXT,
    key_size BIGINT,
    created_at BIGINT NOT NULL,
    updated_at BIGINT
);

ALTER TABLE volumes ADD COLUMN encryption_key_id TEXT;
ALTER TABLE snapshots ADD COLUMN encryption_key_id TEXT;
ALTER TABLE operations ADD COLUMN key_token TEXT;
CREATE INDEX volumes_by_key ON volumes (encryption_key_id) WHERE encryption_key_id IS NOT NULL;
CREATE INDEX snapshots_by_key ON snapshots (encryption_key_id) WHERE encryption_key_id IS NOT NULL;
CREATE INDEX backups_by_key ON backups (encryption_key_id) WHERE encryption_key_id IS NOT NULL;
