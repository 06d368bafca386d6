ALTER TABLE volumes ADD COLUMN image_metadata TEXT NOT NULL DEFAULT '{}';
ALTER TABLE snapshots ADD COLUMN image_metadata TEXT NOT NULL DEFAULT '{}';

CREATE TABLE cached_images (
    id TEXT PRIMARY KEY,
    backend TEXT NOT NULL,
    image_id TEXT NOT NULL,
    version TEXT NOT NULL,
    size_gib BIGINT NOT NULL,
    state TEXT NOT NULL,
    filler_id TEXT NOT NULL,
    used_at BIGINT NOT NULL
);
CREATE INDEX cached_images_by_backend ON cached_images (backend, image_id);

CREATE TABLE follow_ups (
    id TEXT PRIMARY KEY,
    volume_id TEXT NOT NULL,
    project_id TEXT NOT NULL,
    request_id TEXT NOT NULL,
    duty TEXT NOT NULL,
    attempts BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    due_at BIGINT NOT NULL
);
CREATE INDEX follow_ups_by_time ON follow_ups (due_at);
