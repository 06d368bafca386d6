//! Which images a backend keeps.
//!
//! - An operation holds its image's lock, so an image is downloaded once however many ask for it.
//! - An entry is evicted only while no operation names its image, and is deleted only after that.
//! - The cache takes only room that the pool has, so that a pool's claims never overshoot.

use std::time::Duration;

use arneb_rpc::{BoxError, Timestamp};

use super::{ImageSettings, ImageWork, download};
use crate::db::{self, Tx};
use crate::driver::{Disk, Progress, Result};
use crate::model::CacheState::{Evicted, Filling, Ready};
use crate::model::{CachedImage, GIB, ImageSource, Lease, Operation, Pool, new_id};
use crate::node::Backend;

/// The bytes of an image that has been deleted in Glance stay no longer than this
const UNUSED_TIME_MAX: Duration = Duration::from_secs(7 * 24 * 3600);
/// By default the cache may have one part in so many of the pool
const DEFAULT_SHARE: i64 = 10;

#[derive(Clone, Copy)]
struct Limits {
    gib: Option<u32>,
    count: Option<u32>,
}

impl ImageSettings {
    fn limits(&self) -> Limits {
        Limits { gib: self.cache_gib_max, count: self.cache_count_max }
    }
}

impl ImageWork<'_> {
    /// Returns the entry that this operation has begun to fill, or else one that is ready
    pub(super) fn find_entry(&self, image: &ImageSource) -> Result<Option<CachedImage>> {
        let (backend, operation_id) = (self.backend(), self.operation.id.clone());
        let (image_id, version) = (image.id.clone(), image.version.clone());
        self.holder.write(move |tx, _| {
            let clauses = "WHERE backend = ?1 AND image_id = ?2 AND version = ?3 \
                           AND (state = 'ready' OR (state = 'filling' AND filler_id = ?4)) \
                           ORDER BY state LIMIT 1";
            let found = tx.select(clauses, &[&backend, &image_id, &version, &operation_id])?.pop();
            let found = found.map(|entry| CachedImage { used_at: Timestamp::now(), ..entry });
            found.iter().try_for_each(|entry| tx.update(entry))?;
            Ok(found)
        })
    }

    /// Returns a new entry to fill, if there is room for one or room can be made
    pub(super) fn reserve_entry(
        &self,
        image: &ImageSource,
        disk_bytes: u64,
    ) -> Result<Option<CachedImage>> {
        let limits = self.settings.limits();
        let entry = CachedImage {
            id: new_id(),
            backend: self.backend(),
            image_id: image.id.clone(),
            version: image.version.clone(),
            size_gib: disk_bytes.div_ceil(GIB).max(1).cast_signed(),
            state: Filling,
            filler_id: self.operation.id.clone(),
            used_at: Timestamp::now(),
        };
        self.holder.write(move |tx, _| {
            let Some(pool) = Pool::find(tx, &entry.backend)? else { return Ok(None) };
            let (surplus, fits) = surplus(tx, &pool, limits, Some(&entry))?;
            if !fits || pool.service.claimed_gib + entry.size_gib > offered_gib(&pool) {
                return Ok(None);
            }
            evict(tx, surplus)?;
            tx.insert(&entry).map(|()| Some(entry))
        })
    }

    pub(super) fn publish_entry(&self, entry: &CachedImage) -> Result<()> {
        let entry = CachedImage { state: Ready, ..entry.clone() };
        self.holder.write(move |tx, _| tx.update(&entry))
    }

    fn backend(&self) -> String {
        self.operation.backend.clone().unwrap_or_default()
    }
}

impl Backend {
    /// Deletes the cached images and the downloads that nobody needs any more
    pub(in crate::node) async fn tidy_images(&self) -> Result<(), BoxError> {
        let (database, settings) = (&self.backbone.database, &self.options.images);
        if let Some(folder) = &settings.download_folder {
            download::remove_abandoned(folder, database).await?;
        }
        let (name, limits) = (self.name.clone(), settings.limits());
        let find = move |tx: &Tx| unwanted(tx, &name, limits);
        if database.read(find.clone()).await?.is_empty() {
            return Ok(());
        }
        for CachedImage { id, .. } in database.write(move |tx| evict(tx, find(tx)?)).await? {
            let disk_id = id.clone();
            self.drive(move |driver| driver.delete(Disk::Volume(&disk_id), &Progress::default()))
                .await?;
            database.write(move |tx| tx.delete::<CachedImage>(&id)).await?;
        }
        Ok(())
    }
}

/// Returns the entries that are evicted, abandoned half full, long unused, or over the limits
fn unwanted(tx: &Tx, backend: &str, limits: Limits) -> db::Result<Vec<CachedImage>> {
    let (mut unwanted, cutoff) = (Vec::new(), Timestamp(Timestamp::now().0 - UNUSED_TIME_MAX));
    for entry in tx.select::<CachedImage>("WHERE backend = ?1", &[&backend])? {
        let filler = "WHERE id = ?1 AND backend = ?2";
        let is_wanted = match entry.state {
            Evicted => false,
            Ready => entry.used_at > cutoff || is_in_use(tx, &entry)?,
            // The lease of a cancelled operation lasts until its node has stopped writing.
            Filling => {
                tx.exists::<Operation>(filler, &[&entry.filler_id, &backend])?
                    || tx.exists::<Lease>(filler, &[&entry.filler_id, &backend])?
            }
        };
        unwanted.extend((!is_wanted).then_some(entry));
    }
    match Pool::find(tx, backend)? {
        Some(pool) if unwanted.is_empty() => Ok(surplus(tx, &pool, limits, None)?.0),
        _ => Ok(unwanted),
    }
}

/// Returns the least recently used entries that must go to meet the limits, and whether that does
fn surplus(
    tx: &Tx,
    pool: &Pool,
    limits: Limits,
    newcomer: Option<&CachedImage>,
) -> db::Result<(Vec<CachedImage>, bool)> {
    let clauses = "WHERE backend = ?1 AND state <> 'evicted' ORDER BY used_at";
    let entries: Vec<CachedImage> = tx.select(clauses, &[&pool.service.host])?;
    let gib_max = limits.gib.map_or(offered_gib(pool) / DEFAULT_SHARE, i64::from);
    let count_max = limits.count.map_or(usize::MAX, |count| count as usize);
    let mut gib: i64 = entries.iter().chain(newcomer).map(|it| it.size_gib).sum();
    let (mut count, mut surplus) = (entries.iter().chain(newcomer).count(), Vec::new());
    for entry in entries {
        if (gib > gib_max || count > count_max) && entry.state == Ready && !is_in_use(tx, &entry)? {
            (gib, count) = (gib - entry.size_gib, count - 1);
            surplus.push(entry);
        }
    }
    Ok((surplus, gib <= gib_max && count <= count_max))
}

fn evict(tx: &Tx, mut entries: Vec<CachedImage>) -> db::Result<Vec<CachedImage>> {
    for entry in &mut entries {
        entry.state = Evicted;
        tx.update(entry)?;
    }
    Ok(entries)
}

fn is_in_use(tx: &Tx, entry: &CachedImage) -> db::Result<bool> {
    Operation::is_copying(tx, &ImageSource::source_id(&entry.image_id))
}

/// What the sizes in a pool may add up to
fn offered_gib(Pool { stats, .. }: &Pool) -> i64 {
    let share = f64::from(100_u8.saturating_sub(stats.reserved_percent)) / 100.0;
    (stats.total_gib as f64 * share * stats.thin_ratio.unwrap_or(1.0)) as i64
}
