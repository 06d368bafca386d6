use super::{DatabaseError, Result, Tx};

/// In order. A released migration never changes, and each runs as it is on both databases.
const MIGRATIONS: &[&str] = &[
    include_str!("migrations/0001_first.sql"),
    include_str!("migrations/0002_leases.sql"),
    include_str!("migrations/0003_images.sql"),
    include_str!("migrations/0004_backups.sql"),
    include_str!("migrations/0005_groups.sql"),
    include_str!("migrations/0006_migration.sql"),
];

/// Runs the migrations that the database lacks
pub(super) fn migrate(tx: &Tx) -> Result<()> {
    tx.execute("CREATE TABLE IF NOT EXISTS migrations (version BIGINT PRIMARY KEY)", &[])?;
    let found = tx.column("SELECT version FROM migrations", &[])?.into_iter().max().unwrap_or(0);
    let known = MIGRATIONS.len() as i64;
    if found > known {
        return Err(DatabaseError::TooNew { found, known });
    }
    for (version, sql) in (1..).zip(MIGRATIONS).filter(|(version, _)| *version > found) {
        tx.connection.script(sql)?;
        tx.execute("INSERT INTO migrations VALUES (?1)", &[&version])?;
    }
    Ok(())
}
