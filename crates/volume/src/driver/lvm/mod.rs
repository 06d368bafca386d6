//! Volumes as logical volumes of LVM, thin or thick, with Cinder's names.

mod device;
mod group;
mod thick;

use std::fs::File;
use std::net::SocketAddr;

use self::device::Device;
use self::group::{Group, Logical};
use self::thick::{Source, Thick};
use super::copy::overwrite;
use super::iscsi::{Lio, Tgt};
use super::{
    Access, Blocks, Cached, ConnectionInfo, Disk, Driver, Error, Export, Exporter, GIB, Iscsi,
    Progress, Result, Stats, Stored,
};

/// Where the node that serves a group has a lock
const LOCK_FOLDER: &str = "/run/lock";

/// Which group an [`LvmDriver`] uses, and how
#[derive(Clone, Debug)]
pub struct LvmSettings {
    /// The volume group, which must exist. Cinder's is `cinder-volumes`.
    pub group: String,
    /// Thin or thick
    pub provisioning: Provisioning,
    /// In a thin pool, sizes may add up to this many times the room
    pub thin_ratio: f64,
    /// What exports the volumes
    pub target: Target,
}

/// How logical volumes get their room
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Provisioning {
    /// Thin if the group has the pool or is empty, and else thick
    #[default]
    Auto,
    /// As they are written, from the pool `GROUP-pool`, which is made if it is missing
    Thin,
    /// In full, when they are made
    Thick,
}

/// An iSCSI target
#[derive(Clone, Debug)]
pub enum Target {
    /// A running `tgtd`
    Tgt(Iscsi),
    /// The kernel's
    Lio {
        /// Where it listens, and where initiators reach it
        portal: SocketAddr,
    },
}

/// Keeps each volume as the logical volume `GROUP/volume-ID`, and exports it by iSCSI. It needs root.
pub struct LvmDriver {
    thick: Thick,
    /// The thin pool's name. Without one, volumes are thick.
    pool: Option<String>,
    thin_ratio: f64,
    target: Box<dyn Exporter>,
    _lock: File,
}

impl LvmDriver {
    /// Opens the group, and makes its thin pool if need be
    pub fn open(settings: LvmSettings) -> Result<Self> {
        let LvmSettings { group: name, provisioning, thin_ratio, target } = settings;
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"+_.-".contains(&byte);
        if name.is_empty() || name.starts_with('-') || !name.bytes().all(is_plain) {
            return Err(Error::failed(format!("{name:?} is not the name of a volume group")));
        }
        let lock = File::create(format!("{LOCK_FOLDER}/arneb-lvm-{name}"))?;
        lock.try_lock().map_err(|_| {
            Error::failed(format!("another node is serving the volume group {name}"))
        })?;
        let group = Group { name };
        let pool = prepare_pool(&group, provisioning)?;
        let folder = group.folder();
        let target: Box<dyn Exporter> = match target {
            // tgt discards by punching a hole, which a thin volume answers with an error.
            Target::Tgt(daemon) => {
                Box::new(Tgt { daemon, folder, has_cinder_names: true, can_discard: false })
            }
            Target::Lio { portal } => Box::new(Lio { portal, folder, can_discard: pool.is_some() }),
        };
        let thick = Thick { group, allocating: Default::default() };
        Ok(Self { thick, pool, thin_ratio, target, _lock: lock })
    }

    fn group(&self) -> &Group {
        &self.thick.group
    }

    fn grow_thin(&self, name: &str, size_bytes: u64) -> Result<()> {
        if self.group().get(name)?.size_bytes() < size_bytes {
            self.group().extend(name, size_bytes, &[])?;
        }
        Ok(())
    }
}

/// Returns the thin pool, if volumes are to be thin
fn prepare_pool(group: &Group, provisioning: Provisioning) -> Result<Option<String>> {
    let (name, known) = (format!("{}-pool", group.name), group.list()?);
    let pool = known.iter().find(|it| it.lv_name == name && it.is_thin_pool());
    match (provisioning, pool) {
        (Provisioning::Thick, _) => return Ok(None),
        (Provisioning::Auto, None) if !known.is_empty() => return Ok(None),
        (_, None) => group.create_pool(&name)?,
        (_, Some(pool)) if pool.zeroes_new_chunks() => {}
        (_, Some(_)) => {
            return Err(Error::failed(format!(
                "the thin pool would show a deleted volume's bytes to a new one: run \
                 lvchange --zero y {}/{name}",
                group.name
            )));
        }
    }
    Ok(Some(name))
}

impl Driver for LvmDriver {
    fn stats(&self) -> Result<Stats> {
        let (totals, known) = (self.group().totals()?, self.group().list()?);
        let gib = |bytes: u64| (bytes / GIB).cast_signed();
        let (total_gib, free_gib) =
            match known.iter().find(|it| Some(&it.lv_name) == self.pool.as_ref()) {
                Some(pool) => (gib(pool.size_bytes()), Some(gib(pool.free_bytes()))),
                None => {
                    // What other programs have taken is left out, and so only claims need be counted.
                    let prefixes = ["volume-", "_snapshot-", "clone-snap-"];
                    let own = known
                        .iter()
                        .filter(|it| prefixes.iter().any(|prefix| it.lv_name.starts_with(prefix)));
                    (gib(totals.free_bytes() + own.map(|it| it.size_bytes()).sum::<u64>()), None)
                }
            };
        Ok(Stats {
            storage_id: format!("lvm:{}", totals.vg_uuid),
            storage_protocol: "iSCSI".into(),
            total_gib,
            free_gib,
            thin_ratio: self.pool.as_ref().map(|_| self.thin_ratio),
            can_multiattach: true,
            can_copy_attached: true,
            has_instant_copies: self.pool.is_some(),
            can_extend_attached: true,
            ..Stats::of_own_driver()
        })
    }

    fn check(&self) -> Result<()> {
        self.group().totals()?;
        self.target.restore(&[])
    }

    fn exists(&self, disk: Disk<'_>) -> Result<bool> {
        Ok(self.group().find(&lv_name(disk))?.is_some())
    }

    fn create(
        &self,
        disk: Disk<'_>,
        size_gib: u64,
        source: Option<Disk<'_>>,
        progress: &Progress,
    ) -> Result<()> {
        let (name, size_bytes) = (lv_name(disk), size_gib.saturating_mul(GIB));
        if let (None, Disk::Volume(id)) = (&self.pool, disk) {
            let source = source.map(|it| match it {
                Disk::Volume(_) => Source::Changing(lv_name(it)),
                Disk::Snapshot { .. } => Source::Unchanging(lv_name(it)),
            });
            return self.thick.create(id, size_bytes, source, progress);
        }
        if !self.exists(disk)? {
            progress.check()?;
            match (&self.pool, source.map(lv_name)) {
                (Some(pool), None) => return self.group().create_thin(&name, size_bytes, pool),
                (Some(_), Some(origin)) => self.group().create_snapshot(&name, &origin, true)?,
                (None, origin) => self.thick.create_snapshot(&name, &origin.unwrap_or_default())?,
            }
        }
        progress.check()?;
        if let Disk::Volume(_) = disk { self.grow_thin(&name, size_bytes) } else { Ok(()) }
    }

    fn clone_cached(
        &self,
        volume_id: &str,
        size_gib: u64,
        cached: Cached<'_>,
        progress: &Progress,
    ) -> Result<()> {
        let cached = Disk::Volume(cached.id);
        if self.pool.is_some() {
            return self.create(Disk::Volume(volume_id), size_gib, Some(cached), progress);
        }
        let source = Source::Unchanging(lv_name(cached));
        self.thick.create(volume_id, size_gib.saturating_mul(GIB), Some(source), progress)
    }

    fn delete(&self, disk: Disk<'_>, progress: &Progress) -> Result<()> {
        if self.pool.is_none() {
            return self.thick.delete(disk, progress);
        }
        let is_there = self.exists(disk)?;
        progress.check()?;
        if is_there { self.group().remove(&lv_name(disk)) } else { Ok(()) }
    }

    fn extend(&self, volume_id: &str, size_gib: u64, progress: &Progress) -> Result<()> {
        let (name, size_bytes) = (lv_name(Disk::Volume(volume_id)), size_gib.saturating_mul(GIB));
        match self.pool {
            Some(_) => self.grow_thin(&name, size_bytes),
            None => self.thick.extend(&name, size_bytes, progress),
        }
    }

    /// `lvconvert --merge` would use the snapshot up, so this copies
    fn revert(
        &self,
        volume_id: &str,
        _: u64,
        snapshot_id: &str,
        progress: &Progress,
    ) -> Result<()> {
        let snapshot = self.open(Disk::Snapshot { volume_id, id: snapshot_id }, Access::Read)?;
        overwrite(&*snapshot, &*self.open(Disk::Volume(volume_id), Access::Write)?, progress)
    }

    fn inventory(&self, _: Option<&str>) -> Result<Vec<Stored>> {
        let usable = self.group().list()?.into_iter().filter(|it| match self.pool {
            Some(_) => it.is_thin(),
            None => it.is_thick(),
        });
        let stored = |it: Logical| {
            // A thin clone has an origin too.
            let is_snapshot = it.is_thick_snapshot() || it.lv_name.starts_with("_snapshot-");
            let (size_bytes, origin) = (it.size_bytes(), is_snapshot.then_some(it.origin));
            Stored { name: it.lv_name, size_bytes, is_snapshot, origin }
        };
        Ok(usable.map(stored).collect())
    }

    fn adopt(&self, name: &str, disk: Disk<'_>) -> Result<()> {
        if self.exists(disk)? {
            return Ok(());
        } else if self.group().get(name)?.is_open() {
            return Err(Error::Refused(format!("{name} is in use on its node.")));
        }
        self.group().rename(name, &lv_name(disk))
    }

    fn open(&self, disk: Disk<'_>, access: Access) -> Result<Box<dyn Blocks>> {
        Ok(Box::new(Device::open(&self.group().activate(&lv_name(disk))?, access)?))
    }

    fn exporter(&self) -> &dyn Exporter {
        self
    }
}

/// Activates a volume before its target needs it, as after a restart of the machine
impl Exporter for LvmDriver {
    fn connect(&self, export: &Export, others: &[Export]) -> Result<ConnectionInfo> {
        self.group().activate(&lv_name(Disk::Volume(&export.volume_id)))?;
        self.target.connect(export, others)
    }

    fn disconnect(&self, export: &Export, others: &[Export]) -> Result<()> {
        self.target.disconnect(export, others)
    }

    fn restore(&self, exports: &[Export]) -> Result<()> {
        for export in exports {
            // If it fails, the target says that the device is missing, and goes on with the others.
            _ = self.group().activate(&lv_name(Disk::Volume(&export.volume_id)));
        }
        self.target.restore(exports)
    }

    fn resize(&self, exports: &[Export]) -> Result<()> {
        self.target.resize(exports)
    }
}

/// LVM refuses a name that begins with `snapshot`
fn lv_name(disk: Disk<'_>) -> String {
    match disk {
        Disk::Volume(_) => disk.to_string(),
        Disk::Snapshot { .. } => format!("_{disk}"),
    }
}
