-- As much of Cinder's schema as an import reads, with a small cloud in it. It runs on SQLite and PostgreSQL.
CREATE TABLE alembic_version (version_num TEXT);
INSERT INTO alembic_version VALUES ('9c74c1c6971f');

CREATE TABLE services (host TEXT, "binary" TEXT, updated_at TIMESTAMP, disabled BOOLEAN, disabled_reason TEXT,
    deleted BOOLEAN);
CREATE TABLE clusters (name TEXT, disabled BOOLEAN, disabled_reason TEXT, deleted BOOLEAN);
CREATE TABLE quality_of_service_specs (id TEXT, specs_id TEXT, key TEXT, value TEXT, created_at TIMESTAMP,
    deleted BOOLEAN);
CREATE TABLE volume_type_extra_specs (volume_type_id TEXT, key TEXT, value TEXT, deleted BOOLEAN);
CREATE TABLE volume_types (id TEXT, name TEXT, description TEXT, is_public BOOLEAN, qos_specs_id TEXT,
    created_at TIMESTAMP, deleted BOOLEAN);
CREATE TABLE volume_type_projects (volume_type_id TEXT, project_id TEXT, deleted BOOLEAN);
CREATE TABLE default_volume_types (project_id TEXT, volume_type_id TEXT, deleted BOOLEAN);
CREATE TABLE encryption (volume_type_id TEXT, encryption_id TEXT, provider TEXT, control_location TEXT, cipher TEXT,
    key_size INTEGER, created_at TIMESTAMP, updated_at TIMESTAMP, deleted BOOLEAN);
CREATE TABLE group_type_specs (group_type_id TEXT, key TEXT, value TEXT, deleted BOOLEAN);
CREATE TABLE group_types (id TEXT, name TEXT, description TEXT, is_public BOOLEAN, created_at TIMESTAMP,
    deleted BOOLEAN);
CREATE TABLE quota_classes (class_name TEXT, resource TEXT, hard_limit INTEGER, deleted BOOLEAN);
CREATE TABLE quotas (project_id TEXT, resource TEXT, hard_limit INTEGER, deleted BOOLEAN);
CREATE TABLE group_volume_type_mapping (group_id TEXT, volume_type_id TEXT, deleted BOOLEAN);
CREATE TABLE groups (id TEXT, project_id TEXT, user_id TEXT, name TEXT, description TEXT, status TEXT,
    group_type_id TEXT, availability_zone TEXT, host TEXT, cluster_name TEXT, group_snapshot_id TEXT,
    source_group_id TEXT, created_at TIMESTAMP, deleted BOOLEAN);
CREATE TABLE group_snapshots (id TEXT, group_id TEXT, project_id TEXT, user_id TEXT, name TEXT, description TEXT,
    status TEXT, created_at TIMESTAMP, deleted BOOLEAN);
CREATE TABLE volume_metadata (volume_id TEXT, key TEXT, value TEXT, deleted BOOLEAN);
CREATE TABLE volume_admin_metadata (volume_id TEXT, key TEXT, value TEXT, deleted BOOLEAN);
CREATE TABLE volume_glance_metadata (volume_id TEXT, snapshot_id TEXT, key TEXT, value TEXT, deleted BOOLEAN);
CREATE TABLE volumes (id TEXT, _name_id TEXT, project_id TEXT, user_id TEXT, size INTEGER, host TEXT,
    cluster_name TEXT, availability_zone TEXT, status TEXT, migration_status TEXT, replication_status TEXT,
    display_name TEXT, display_description TEXT, volume_type_id TEXT, snapshot_id TEXT, source_volid TEXT,
    group_id TEXT, consistencygroup_id TEXT, bootable BOOLEAN, multiattach BOOLEAN, encryption_key_id TEXT,
    provider_location TEXT, provider_auth TEXT, created_at TIMESTAMP, updated_at TIMESTAMP, deleted BOOLEAN);
CREATE TABLE snapshot_metadata (snapshot_id TEXT, key TEXT, value TEXT, deleted BOOLEAN);
CREATE TABLE snapshots (id TEXT, volume_id TEXT, project_id TEXT, user_id TEXT, status TEXT, progress TEXT,
    volume_size INTEGER, volume_type_id TEXT, display_name TEXT, display_description TEXT, group_snapshot_id TEXT,
    encryption_key_id TEXT, created_at TIMESTAMP, updated_at TIMESTAMP, deleted BOOLEAN);
CREATE TABLE volume_attachment (id TEXT, volume_id TEXT, instance_uuid TEXT, attached_host TEXT, mountpoint TEXT,
    attach_time TIMESTAMP, attach_status TEXT, attach_mode TEXT, connector TEXT, connection_info TEXT,
    created_at TIMESTAMP, deleted BOOLEAN);
CREATE TABLE transfers (id TEXT, volume_id TEXT, display_name TEXT, salt TEXT, crypt_hash TEXT,
    no_snapshots BOOLEAN, created_at TIMESTAMP, deleted BOOLEAN);
CREATE TABLE backup_metadata (backup_id TEXT, key TEXT, value TEXT, deleted BOOLEAN);
CREATE TABLE backups (id TEXT, project_id TEXT, user_id TEXT, volume_id TEXT, snapshot_id TEXT, parent_id TEXT,
    display_name TEXT, display_description TEXT, status TEXT, fail_reason TEXT, size INTEGER, availability_zone TEXT,
    service TEXT, container TEXT, service_metadata TEXT, object_count INTEGER, encryption_key_id TEXT,
    restore_volume_id TEXT, data_timestamp TIMESTAMP, created_at TIMESTAMP, updated_at TIMESTAMP, deleted BOOLEAN);

INSERT INTO services (host, "binary", updated_at) VALUES ('old@a', 'cinder-volume', '2020-01-01 00:00:00');
INSERT INTO quality_of_service_specs (id, specs_id, key, value) VALUES
    ('slow', NULL, 'QoS_Specs_Name', 'Slow'), ('1', 'slow', 'consumer', 'both'), ('2', 'slow', 'read_iops_sec', '50');
INSERT INTO volume_types (id, name, is_public, qos_specs_id) VALUES
    ('usual', '__DEFAULT__', TRUE, NULL), ('gold', 'gold_x', FALSE, 'slow');
INSERT INTO volume_type_projects (volume_type_id, project_id) VALUES ('gold', 'demo');
INSERT INTO quotas (project_id, resource, hard_limit) VALUES
    ('demo', 'volumes', 7), ('demo', 'gigabytes_gold_x', 5), ('demo', 'volumes_gone', 1);
INSERT INTO group_types (id, name, is_public) VALUES ('plain', 'plain', TRUE);
INSERT INTO groups (id, project_id, user_id, status, group_type_id, host) VALUES
    ('team', 'demo', 'me', 'available', 'plain', 'old@a#a');
INSERT INTO volumes (id, _name_id, project_id, size, host, status, volume_type_id, display_name, group_id, deleted) VALUES
    ('00000000-0000-4000-8000-000000000001', '00000000-0000-4000-8000-000000000011', 'demo', 1, 'old@a#a', 'in-use',
        'gold', 'données 😀', 'team', FALSE),
    ('00000000-0000-4000-8000-000000000002', NULL, 'other', 2, 'old@a#a', 'awaiting-transfer', 'usual', NULL, NULL, FALSE),
    ('00000000-0000-4000-8000-000000000003', NULL, 'demo', 4, 'gone@z#z', 'deleted', 'usual', NULL, NULL, TRUE);
UPDATE volumes SET created_at = '2020-02-03 04:05:06', availability_zone = 'nova';
INSERT INTO volume_metadata (volume_id, key, value, deleted) VALUES
    ('00000000-0000-4000-8000-000000000001', 'owner', 'Zoë', FALSE), ('00000000-0000-4000-8000-000000000001', 'was', '', TRUE);
INSERT INTO snapshots (id, volume_id, project_id, status, volume_size) VALUES
    ('00000000-0000-4000-8000-000000000004', '00000000-0000-4000-8000-000000000001', 'demo', 'available', 1);
INSERT INTO volume_attachment (id, volume_id, instance_uuid, attach_status, connection_info) VALUES
    ('held', '00000000-0000-4000-8000-000000000001', '00000000-0000-4000-8000-000000000005', 'attached',
        '{"driver_volume_type": "local", "device_path": "/told"}');
-- Its key is "sesame".
INSERT INTO transfers (id, volume_id, salt, crypt_hash) VALUES
    ('gift', '00000000-0000-4000-8000-000000000002', 'salt', 'c3e82075f2a06a054f931c54a581c8474217b6af');
