//! Volumes as images in a Ceph pool, with Cinder's names.

mod backups;
mod blocks;
mod creating;
mod family;
mod session;

use std::io::ErrorKind;
use std::path::PathBuf;

use arneb_rbd::{Pool, feature};
use percent_encoding::percent_decode_str;
use serde_json::json;
use tracing::info;

pub(crate) use self::backups::CephStore;
use self::creating::Parent;
use self::family::{CACHED_SNAP, CLONE_SNAP, DELETED, Family, if_found, unless};
use self::session::Session;
use super::{
    Access, Blocks, Cached, ConnectionInfo, Disk, Driver, Error, Export, Exporter, GIB, Progress,
    Result, Stats, Stored,
};

/// What lets only one client write at a time, in the order in which it can be turned off
const SINGLE_WRITER_FEATURES: [u64; 3] =
    [feature::JOURNALING, feature::FAST_DIFF | feature::OBJECT_MAP, feature::EXCLUSIVE_LOCK];

/// Where an [`RbdDriver`] finds its pool. The defaults are Cinder's.
#[derive(Clone, Debug)]
pub struct RbdSettings {
    /// The pool
    pub pool: String,
    /// The Ceph user, without `client.`. Without one the node is `admin`, and clients do not log in.
    pub user: Option<String>,
    /// `ceph.conf`, if it is not in one of Ceph's usual places
    pub conf: Option<PathBuf>,
    /// The user's keyring, if `ceph.conf` does not lead to it
    pub keyring: Option<PathBuf>,
    /// The cluster's name
    pub cluster_name: String,
    /// The libvirt secret that holds the user's key on compute hosts; by default the cluster's fsid
    pub secret_uuid: Option<String>,
    /// Sizes may add up to this many times the room
    pub thin_ratio: f64,
    /// A clone of a volume is flattened if its source is so many such clones deep
    pub clone_depth_max: u32,
    /// Whether a volume that is made from a snapshot is flattened
    pub flattens_from_snapshot: bool,
}

impl Default for RbdSettings {
    fn default() -> Self {
        Self {
            pool: "rbd".into(),
            user: None,
            conf: None,
            keyring: None,
            cluster_name: "ceph".into(),
            secret_uuid: None,
            thin_ratio: 20.0,
            clone_depth_max: 5,
            flattens_from_snapshot: false,
        }
    }
}

/// Keeps each volume as the image `POOL/volume-ID`. Several nodes may serve one pool.
pub struct RbdDriver {
    session: Session,
    settings: RbdSettings,
}

impl RbdDriver {
    /// librbd is loaded, and the cluster reached, at the first call
    pub fn new(settings: RbdSettings) -> Self {
        Self { session: Session::new(settings.clone()), settings }
    }

    fn family<'a>(&self, progress: &'a Progress) -> Result<Family<'a>> {
        Ok(Family { pool: self.session.pool()?, progress })
    }
}

impl Driver for RbdDriver {
    fn stats(&self) -> Result<Stats> {
        let (fsid, room) = (self.session.pool()?.cluster().fsid()?, self.session.room()?);
        Ok(Stats {
            storage_id: format!("ceph:{fsid}:{}", self.settings.pool),
            storage_protocol: "ceph".into(),
            total_gib: ((room.free_bytes + room.used_bytes) / GIB).cast_signed(),
            free_gib: Some((room.free_bytes / GIB).cast_signed()),
            thin_ratio: Some(self.settings.thin_ratio),
            can_multiattach: true,
            can_copy_attached: true,
            has_instant_copies: true,
            can_clone_images: true,
            is_shared: true,
            can_extend_attached: true,
            ..Stats::of_own_driver()
        })
    }

    fn check(&self) -> Result<()> {
        self.session.check()
    }

    fn exists(&self, disk: Disk<'_>) -> Result<bool> {
        let ((image, snapshot), progress) = (names(disk), Progress::default());
        let family = self.family(&progress)?;
        Ok(if_found(family.pool.view_image(&image, snapshot.as_deref()))?.is_some()
            && !family.is_half_cloned(&image)?)
    }

    fn create(
        &self,
        disk: Disk<'_>,
        size_gib: u64,
        source: Option<Disk<'_>>,
        progress: &Progress,
    ) -> Result<()> {
        let (family, size_bytes) = (self.family(progress)?, size_gib.saturating_mul(GIB));
        let name = match names(disk) {
            (image, Some(snapshot)) => {
                family.pool.close_later(&image, family.take_snapshot(&image, &snapshot)?);
                return Ok(());
            }
            (image, None) => image,
        };
        let must_flatten = match source.map(names) {
            None => return family.create(&name, size_bytes),
            Some((image, Some(snapshot))) => {
                let parent =
                    Parent::Snapshot { pool: &family.pool, image: &image, snapshot: &snapshot };
                family.clone(&name, size_bytes, parent)?;
                self.settings.flattens_from_snapshot
            }
            Some((image, None)) => {
                family.clone(&name, size_bytes, Parent::Volume(&image))?;
                family.depth(&image, self.settings.clone_depth_max)?
                    >= self.settings.clone_depth_max
            }
        };
        if must_flatten { family.flatten(&name) } else { Ok(()) }
    }

    fn prepare_cached(&self, volume_id: &str, progress: &Progress) -> Result<()> {
        let name = Disk::Volume(volume_id).to_string();
        self.family(progress)?.take_snapshot(&name, CACHED_SNAP).map(drop)
    }

    fn clone_cached(
        &self,
        volume_id: &str,
        size_gib: u64,
        cached: Cached<'_>,
        progress: &Progress,
    ) -> Result<()> {
        let family = self.family(progress)?;
        let [name, image] = [volume_id, cached.id].map(|id| Disk::Volume(id).to_string());
        let parent = Parent::Cached { image: &image, is_smaller: cached.size_gib < size_gib };
        family.clone(&name, size_gib.saturating_mul(GIB), parent)?;
        if self.settings.clone_depth_max == 0 { family.flatten(&name) } else { Ok(()) }
    }

    fn clone_image(
        &self,
        volume_id: &str,
        size_gib: u64,
        location: &str,
        progress: &Progress,
    ) -> Result<bool> {
        let (family, size_bytes) = (self.family(progress)?, size_gib.saturating_mul(GIB));
        let (cluster, name) = (family.pool.cluster(), Disk::Volume(volume_id).to_string());
        let Some([fsid, pool, image, snapshot]) = parse_location(location) else {
            return Ok(false);
        };
        // A location may be a user's own work, and must not lead to somebody's volume.
        if fsid != cluster.fsid()? || image.starts_with("volume-") {
            return Ok(false);
        }
        let clone = || {
            let pool = Pool::open(cluster, &pool)?;
            if pool.view_image(&image, Some(&snapshot))?.size_bytes()? > size_bytes {
                return Err(Error::Refused(format!("The image does not fit in {size_gib} GiB.")));
            }
            let parent = Parent::Snapshot { pool: &pool, image: &image, snapshot: &snapshot };
            family.clone(&name, size_bytes, parent)
        };
        match clone() {
            Err(Error::Failed(error)) => {
                info!(volume_id, %error, "an image in this Ceph cannot be cloned");
                Ok(false)
            }
            outcome => outcome.map(|()| true),
        }
    }

    fn delete(&self, disk: Disk<'_>, progress: &Progress) -> Result<()> {
        match names(disk) {
            (image, Some(snapshot)) => self.family(progress)?.delete_snapshot(&image, &snapshot),
            (image, None) => self.family(progress)?.delete(&image),
        }
    }

    fn extend(&self, volume_id: &str, size_gib: u64, progress: &Progress) -> Result<()> {
        let image = self.session.pool()?.open_image(&Disk::Volume(volume_id).to_string())?;
        progress.check()?;
        Ok(image.grow(size_gib.saturating_mul(GIB))?)
    }

    fn revert(
        &self,
        volume_id: &str,
        size_gib: u64,
        snapshot_id: &str,
        progress: &Progress,
    ) -> Result<()> {
        let family = self.family(progress)?;
        let image = family.pool.open_image(&Disk::Volume(volume_id).to_string())?;
        let snapshot = Disk::Snapshot { volume_id, id: snapshot_id }.to_string();
        family.reporting(|on_progress| image.roll_back(&snapshot, on_progress))?;
        Ok(image.grow(size_gib.saturating_mul(GIB))?)
    }

    fn inventory(&self, only: Option<&str>) -> Result<Vec<Stored>> {
        let (pool, mut found) = (self.session.pool()?, Vec::new());
        for name in only.map_or_else(|| self.names(), |name| Ok(vec![name.into()]))? {
            let Some(image) = if_found(pool.view_image(&name, None))? else { continue };
            if name.ends_with(DELETED) || name.contains(".backup.") {
                continue;
            }
            for (snapshot, size_bytes) in image.snapshots_with_sizes()? {
                if !snapshot.ends_with(CLONE_SNAP) && !snapshot.starts_with("backup.") {
                    found.push(Stored {
                        name: snapshot,
                        size_bytes,
                        is_snapshot: true,
                        origin: Some(name.clone()),
                    });
                }
            }
            found.push(Stored {
                name,
                size_bytes: image.size_bytes()?,
                is_snapshot: false,
                origin: None,
            });
        }
        Ok(found)
    }

    fn names(&self) -> Result<Vec<String>> {
        Ok(self.session.pool()?.image_names()?)
    }

    fn adopt(&self, name: &str, disk: Disk<'_>) -> Result<()> {
        let (pool, is_done) = (self.session.pool()?, self.exists(disk)?);
        match names(disk) {
            (_, None) if is_done => Ok(()),
            (image, None) => Ok(pool.rename_image(name, &image)?),
            (image, Some(snapshot)) => {
                let image = pool.open_image(&image)?;
                if !is_done {
                    image.rename_snapshot(name, &snapshot)?;
                }
                Ok(unless(ErrorKind::ResourceBusy, image.protect_snapshot(&snapshot))?)
            }
        }
    }

    fn open(&self, disk: Disk<'_>, access: Access) -> Result<Box<dyn Blocks>> {
        let (pool, (image, snapshot)) = (self.session.pool()?, names(disk));
        Ok(Box::new(match (access, snapshot) {
            (Access::Write, None) => pool.open_image(&image)?,
            (_, snapshot) => pool.view_image(&image, snapshot.as_deref())?,
        }))
    }

    fn exporter(&self) -> &dyn Exporter {
        self
    }
}

/// Clients reach the cluster with a key of their own, so there is nothing to open or to close
impl Exporter for RbdDriver {
    fn connect(&self, export: &Export, _: &[Export]) -> Result<ConnectionInfo> {
        let (pool, name) = (self.session.pool()?, Disk::Volume(&export.volume_id).to_string());
        let features = pool.view_image(&name, None)?.features()?;
        if export.is_multiattach && features & feature::EXCLUSIVE_LOCK != 0 {
            let image = pool.open_image(&name)?;
            for group in SINGLE_WRITER_FEATURES.into_iter().filter(|group| features & group != 0) {
                image.disable_features(features & group)?;
            }
        }
        let RbdSettings { pool: pool_name, user, cluster_name, secret_uuid, .. } = &self.settings;
        let (hosts, ports): (Vec<_>, Vec<_>) = self.session.monitors()?.into_iter().unzip();
        let data = json!({
            "name": format!("{pool_name}/{name}"),
            "hosts": hosts,
            "ports": ports,
            "cluster_name": cluster_name,
            "auth_enabled": user.is_some(),
            "auth_username": user,
            "secret_type": "ceph",
            "secret_uuid": secret_uuid.clone().map_or_else(|| pool.cluster().fsid(), Ok)?,
            "discard": true,
        });
        Ok(ConnectionInfo { driver_volume_type: "rbd".into(), data })
    }

    fn disconnect(&self, _: &Export, _: &[Export]) -> Result<()> {
        Ok(())
    }
}

/// Returns the name of a disk's image, and of its snapshot there
fn names(disk: Disk<'_>) -> (String, Option<String>) {
    match disk {
        Disk::Volume(_) => (disk.to_string(), None),
        Disk::Snapshot { volume_id, .. } => {
            (Disk::Volume(volume_id).to_string(), Some(disk.to_string()))
        }
    }
}

/// Reads `rbd://FSID/POOL/IMAGE/SNAPSHOT`
fn parse_location(location: &str) -> Option<[String; 4]> {
    let decode = |part| Some(percent_decode_str(part).decode_utf8().ok()?.into_owned());
    let parts: Option<Vec<_>> = location.strip_prefix("rbd://")?.split('/').map(decode).collect();
    parts.filter(|parts| !parts.iter().any(String::is_empty))?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn location_has_four_parts_that_may_be_escaped() {
        assert_eq!(
            parse_location("rbd://f/my%2Fpool/i/snap").unwrap(),
            ["f", "my/pool", "i", "snap"]
        );
        for bad in
            ["file:///f/p/i/s", "rbd://i", "rbd://f/p/i/s/t", "rbd://f//i/s", "rbd://f/p/%ff/s"]
        {
            assert_eq!(parse_location(bad), None, "{bad}");
        }
    }
}
