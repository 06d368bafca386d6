//! Whether the storage has the disk of each volume and snapshot.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use super::rows::{Problem, describe};
use super::volumes::Holdings;
use super::{Backend, Error, Import, OnProgress};
use crate::backup::in_parallel;
use crate::driver::{self, Access, Disk, Stats};
use crate::lock;
use crate::model::{GIB, Snapshot, SnapshotStatus, Volume, VolumeStatus};

/// The backends that have volumes, by `HOST@BACKEND`
pub(super) struct Pools(pub(super) BTreeMap<String, Pool>);

pub(super) struct Pool {
    pub(super) zone: String,
    /// None if it is unchecked
    pub(super) stats: Option<Stats>,
    /// If it is disabled, the reason that may have been given
    pub(super) disabled: Option<Option<String>>,
}

/// A volume, or one of its snapshots
type Wanted<'a> = (&'a Volume, Option<&'a Snapshot>);

impl Pools {
    pub(super) fn check(
        import: &Import,
        holdings: &Holdings,
        mut disabled: HashMap<String, Option<String>>,
        problems: &mut Vec<String>,
        on_progress: OnProgress,
    ) -> Result<Self, Error> {
        let volumes = HashMap::<_, _>::from_iter(holdings.volumes.iter().map(|it| (&it.id, it)));
        let all = holdings.volumes.iter().map(|it| (it, None));
        let mut by_backend = BTreeMap::<_, Vec<Wanted>>::new();
        for (volume, snapshot) in
            all.chain(holdings.snapshots.iter().map(|it| (volumes[&it.volume_id], Some(it))))
        {
            match &volume.backend {
                Some(backend) => by_backend.entry(backend).or_default().push((volume, snapshot)),
                None if needs_disk((volume, snapshot)) => {
                    problems.push(line((volume, snapshot), "it has no host"))
                }
                None => {}
            }
        }

        let (done, total) =
            (AtomicU64::new(0), by_backend.values().map(|it| it.len() as u64).sum());
        let tick =
            || on_progress("checking disks", done.fetch_add(1, Ordering::Relaxed) + 1, total);
        let mut pools = BTreeMap::new();
        for (name, wanted) in by_backend {
            let (mut zone, mut stats) = (wanted[0].0.zone.clone().unwrap_or_default(), None);
            if !import.unchecked.contains(name) {
                match reach(import, name)? {
                    Ok((backend, found)) => {
                        let missing = look_for(backend, &found, &wanted, holdings, &tick);
                        problems.extend(
                            missing.map_err(|error| Error::Storage(backend.name.clone(), error))?,
                        );
                        (zone, stats) = (backend.zone.to_string(), Some(found));
                    }
                    Err(problem) => problems.extend(
                        wanted.iter().filter(|it| it.1.is_none()).map(|it| line(*it, &problem)),
                    ),
                }
            }
            pools.insert(name.clone(), Pool { zone, stats, disabled: disabled.remove(name) });
        }
        Ok(Self(pools))
    }
}

/// Returns the backend through which this machine sees the storage of `HOST@BACKEND`
fn reach<'a>(
    import: &'a Import,
    name: &str,
) -> Result<Result<(&'a Backend, Stats), Problem>, Error> {
    let (host, section) = name.rsplit_once('@').unwrap_or((name, ""));
    let Some(backend) = import.backends.iter().find(|it| it.name.as_str() == section) else {
        return Ok(Err(format!(
            "its backend {name} is not among the enabled_backends, or has a driver that Arneb lacks"
        )));
    };
    let stats =
        backend.driver.stats().map_err(|error| Error::Storage(backend.name.clone(), error))?;
    Ok(match backend.host.as_str() == host || stats.is_shared {
        true => Ok((backend, stats)),
        false => Err(format!(
            "its backend is on another machine. To take it unseen, give --unchecked {name}"
        )),
    })
}

/// Returns a line for each disk that is missing or of no use
fn look_for(
    backend: &Backend,
    stats: &Stats,
    wanted: &[Wanted],
    holdings: &Holdings,
    tick: &(dyn Fn() + Sync),
) -> driver::Result<Vec<String>> {
    let driver = &*backend.driver;
    // One listing spares a call for each disk. LVM puts a mark before the name of a snapshot.
    let names = HashSet::<String>::from_iter(
        driver.names()?.iter().map(|it| it.trim_start_matches('_').into()),
    );
    let is_in_files = stats.storage_protocol == "NFS";
    let problem_of = |(volume, snapshot): Wanted| -> driver::Result<Option<Problem>> {
        let volume_id = volume.disk_id();
        let disk =
            snapshot.map_or(Disk::Volume(volume_id), |it| Disk::Snapshot { volume_id, id: &it.id });
        let is_raw = || match holdings.formats.get(&volume.id) {
            Some(format) => Ok(format == "raw"),
            None => driver
                .open(disk, Access::Read)?
                .size_bytes()
                .map(|it| it == volume.size.cast_unsigned() * GIB),
        };
        Ok(if is_in_files && snapshot.is_some() {
            Some(
                "it is a qcow2 overlay on NFS, which Arneb does not support. Delete it first"
                    .into(),
            )
        } else if !names.contains(&disk.to_string()) && !driver.exists(disk)? {
            Some(format!("its disk {disk} is missing"))
        } else {
            (is_in_files && !is_raw()?)
                .then(|| "its file is not raw, and Arneb supports no other format on NFS".into())
        })
    };
    let lines = Mutex::new(Vec::new());
    let check = |it: Wanted| {
        tick();
        let problem = if needs_disk(it) { problem_of(it)? } else { None };
        lock(&lines).extend(problem.map(|problem| line(it, &problem)));
        Ok(())
    };
    in_parallel(
        |batch: &[Wanted]| batch.iter().copied().try_for_each(check),
        |hand_in| wanted.chunks(64).try_for_each(hand_in),
    )?;
    let mut lines = std::mem::take(&mut *lock(&lines));
    lines.sort();
    Ok(lines)
}

/// One that failed to be made or deleted may have none, and is taken so that its owner can delete it
fn needs_disk((volume, snapshot): Wanted) -> bool {
    match snapshot {
        Some(snapshot) => snapshot.status == SnapshotStatus::Available,
        None => !matches!(
            volume.status,
            VolumeStatus::Error | VolumeStatus::ErrorDeleting | VolumeStatus::ErrorManaging
        ),
    }
}

fn line((volume, snapshot): Wanted, problem: &str) -> String {
    snapshot.map_or_else(
        || describe("volumes", &volume.id, problem),
        |it| describe("snapshots", &it.id, problem),
    )
}
