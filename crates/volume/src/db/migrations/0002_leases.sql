-- Operations that resume, the leases that fence them, and what a client said of itself.

ALTER TABLE operations RENAME COLUMN lease_until TO due_at;
ALTER TABLE operations ADD COLUMN epoch BIGINT NOT NULL DEFAULT 0;
ALTER TABLE operations ADD COLUMN step BIGINT NOT NULL DEFAULT 0;
ALTER TABLE operations ADD COLUMN checkpoint BIGINT NOT NULL DEFAULT 0;
ALTER TABLE operations ADD COLUMN percent BIGINT NOT NULL DEFAULT 0;
ALTER TABLE operations ADD COLUMN failing_since BIGINT;

-- The id is an operation's, but a lease outlasts an operation that is cancelled.
CREATE TABLE leases (
    id TEXT PRIMARY KEY,
    backend TEXT NOT NULL,
    owner TEXT NOT NULL,
    epoch BIGINT NOT NULL,
    disk_ids TEXT NOT NULL,
    expires_at BIGINT NOT NULL
);

ALTER TABLE connections ADD COLUMN connector TEXT NOT NULL DEFAULT '{}';
