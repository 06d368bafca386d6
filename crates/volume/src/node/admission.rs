//! Whether a starting node has the storage that its name had.
//!
//! On the wrong storage it would make volumes that vanish when the right one is back.

use super::{Backend, PROGRAM};
use crate::db::{Result, Tx};
use crate::driver::{Disk, Stats};
use crate::model::{CachedImage, Lease, Pool, Service};
use crate::{Error, Name};

/// What the storage has of the pool's finished volumes
enum Evidence {
    PoolHasNone,
    HasOne,
    /// It names one of them
    LacksAll(String),
}

impl Backend {
    /// Checks the storage, and records the start
    pub(super) async fn admit(&self, zone: &Name, stats: Stats) -> Result<(), Error> {
        let (name, zone, evidence) = (self.name.clone(), zone.clone(), self.evidence().await?);
        let admit = move |tx: &Tx| {
            let inherited = check_storage(tx, &name, &stats, evidence)?;
            if !stats.is_shared {
                // The driver keeps out any other node, so their holder is dead.
                Lease::revoke_all(tx, &name)?;
            }
            register(tx, &name, &zone, stats)?;
            for entry in inherited {
                // The room that it claims moves with it only in this way.
                tx.delete::<CachedImage>(&entry.id)?;
                tx.insert(&CachedImage { backend: name.clone(), ..entry })?;
            }
            Ok(())
        };
        self.backbone.database.write(admit).await
    }

    async fn evidence(&self) -> Result<Evidence, Error> {
        let sql = "SELECT COALESCE(name_id, id) FROM volumes WHERE backend = ?1 \
                   AND status NOT IN ('creating', 'downloading', 'deleting', 'error', 'error_deleting', \
                   'restoring-backup', 'error_restoring', 'error_managing')";
        let name = self.name.clone();
        let ids = self.backbone.database.read(move |tx| tx.column::<String>(sql, &[&name])).await?;
        let evidence = self.drive(move |driver| {
            let Some(first) = ids.first() else { return Ok(Evidence::PoolHasNone) };
            for id in &ids {
                if driver.exists(Disk::Volume(id))? {
                    return Ok(Evidence::HasOne);
                }
            }
            Ok(Evidence::LacksAll(Disk::Volume(first).to_string()))
        });
        evidence.await.map_err(|error| Error::Driver(self.name.clone(), error))
    }
}

/// Returns the images that the storage has cached under earlier names
fn check_storage(
    tx: &Tx,
    backend: &str,
    stats: &Stats,
    evidence: Evidence,
) -> Result<Vec<CachedImage>, Error> {
    let Some(known) = Pool::find(tx, backend)? else {
        return retire_other_names(tx, backend, stats);
    };
    // With its volumes there, it has been moved on purpose.
    if !matches!(evidence, Evidence::HasOne)
        && let Some((before, now)) = known.stats.location.zip(stats.location.as_ref())
        && now.lacks_the_disk_of(&before)
    {
        return Err(Error::Unmounted(backend.into(), before.mount_point));
    }
    let cached = cached_images(tx, backend)?;
    let has_volumes = has_volumes(&known.service, &cached);
    if known.stats.storage_id != stats.storage_id {
        // Two nodes under one name would share a queue, and each make some of the volumes.
        if has_volumes || known.service.is_up() {
            return Err(Error::OtherStorage(backend.into()));
        }
        // Their disks are on the old storage.
        cached.iter().try_for_each(|entry| tx.delete::<CachedImage>(&entry.id))?;
    }
    if let Evidence::LacksAll(missing) = evidence {
        return Err(Error::VolumesMissing(backend.into(), missing));
    }
    // If two names both had volumes, to refuse each for the other would strand them all.
    if has_volumes || stats.is_shared {
        Ok(Vec::new())
    } else {
        retire_other_names(tx, backend, stats)
    }
}

/// Marks the storage's earlier names as down, unless one of them has volumes. Returns their cached images.
fn retire_other_names(tx: &Tx, backend: &str, stats: &Stats) -> Result<Vec<CachedImage>, Error> {
    let mut inherited = Vec::new();
    for Pool { service, stats: other } in Pool::all(tx)? {
        if other.storage_id != stats.storage_id
            || service.host == backend
            || stats.is_shared && is_neighbour(&service, backend)
        {
            continue;
        }
        let cached = cached_images(tx, &service.host)?;
        if has_volumes(&service, &cached) {
            return Err(Error::OtherName(backend.into(), service.host));
        }
        // If it was killed, it would be given volumes until its silence is noticed.
        Service::report(tx, PROGRAM, &service.host, true)?;
        inherited.extend(cached);
    }
    Ok(inherited)
}

/// Shared storage may hold several backends, and the same one of several hosts
fn is_neighbour(other: &Service, backend: &str) -> bool {
    other.is_up() || other.host.rsplit('@').next() != backend.rsplit('@').next()
}

fn cached_images(tx: &Tx, backend: &str) -> Result<Vec<CachedImage>> {
    tx.select("WHERE backend = ?1", &[&backend])
}

fn has_volumes(service: &Service, cached: &[CachedImage]) -> bool {
    service.claimed_gib > cached.iter().map(|entry| entry.size_gib).sum()
}

fn register(tx: &Tx, backend: &str, zone: &Name, stats: Stats) -> Result<()> {
    if Pool::find(tx, backend)?.is_some_and(|known| known.service.zone != zone.as_str()) {
        tx.execute("UPDATE volumes SET zone = ?1 WHERE backend = ?2", &[&zone.as_str(), &backend])?;
    }
    Service::register(tx, PROGRAM, backend, zone.as_str(), Some(stats))
}
