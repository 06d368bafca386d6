//! The storage under test, and a model of what it should hold.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use tempfile::TempDir;

use crate::driver::{
    Access, Cached, Disk, Driver, DriverSettings, FileSettings, GIB, LvmSettings, NfsSettings,
    Progress, Provisioning, RbdSettings, Result, Target, run,
};
use crate::lock;
use crate::model::new_id;

const MARK_BYTES: usize = 4096;

/// Real storage is shared, so its tests take turns
static TURN: Mutex<()> = Mutex::new(());

/// A volume or a snapshot, with the bytes that it should hold
#[derive(Clone, Debug)]
pub(super) struct Model {
    pub(super) id: String,
    /// For a snapshot
    pub(super) volume_id: Option<String>,
    pub(super) size_gib: u64,
    /// Whether it stands for a cached image
    pub(super) is_cached: bool,
    /// The byte that fills each mark, by its offset. All else is zeros.
    pub(super) marks: BTreeMap<u64, u8>,
}

impl Model {
    pub(super) fn empty(size_gib: u64) -> Self {
        Self { id: new_id(), volume_id: None, size_gib, is_cached: false, marks: BTreeMap::new() }
    }

    pub(super) fn copy(&self, size_gib: u64) -> Self {
        Self { marks: self.marks.clone(), ..Self::empty(size_gib) }
    }

    pub(super) fn snapshot(&self) -> Self {
        Self { volume_id: Some(self.id.clone()), ..self.copy(self.size_gib) }
    }

    pub(super) fn disk(&self) -> Disk<'_> {
        match &self.volume_id {
            Some(volume_id) => Disk::Snapshot { volume_id, id: &self.id },
            None => Disk::Volume(&self.id),
        }
    }

    /// Where marks go: the ends and the middle of each GiB
    fn places(&self) -> impl Iterator<Item = u64> {
        (0..self.size_gib)
            .flat_map(|gib| [0, GIB / 2 + 512, GIB - MARK_BYTES as u64].map(|it| gib * GIB + it))
    }
}

/// How to see all that the storage holds, without the driver's help
enum Inventory {
    Folder(PathBuf),
    Command(&'static str, Vec<String>),
}

pub(super) struct Site {
    pub(super) driver: Arc<dyn Driver>,
    inventory: Inventory,
    held_at_start: BTreeSet<String>,
    _folder: TempDir,
    _turn: Option<MutexGuard<'static, ()>>,
}

impl Site {
    pub(super) fn open() -> Self {
        let storage = env::var("ARNEB_TEST_STORAGE").ok();
        let (turn, folder) = (storage.as_ref().map(|_| lock(&TURN)), tempfile::tempdir().unwrap());
        let command = |program, line: String| {
            Inventory::Command(program, line.split(' ').map(Into::into).collect())
        };
        let (settings, inventory) = match storage.as_deref().map(|it| it.split_once(':').unwrap()) {
            None => (
                DriverSettings::File(FileSettings::default()),
                Inventory::Folder(folder.path().join("volumes/a")),
            ),
            Some(("rbd", pool)) => {
                let settings = RbdSettings {
                    pool: pool.into(),
                    user: Some("cinder".into()),
                    clone_depth_max: 2,
                    ..RbdSettings::default()
                };
                (DriverSettings::Rbd(settings), command("rados", format!("-p {pool} ls")))
            }
            Some(("nfs", share)) => {
                let mount_base = env::temp_dir().join("arneb-contract");
                let settings = NfsSettings {
                    share: share.into(),
                    mount_base,
                    mount_options: None,
                    thin_ratio: 1.0,
                };
                // The server runs on this machine.
                (
                    DriverSettings::Nfs(settings),
                    Inventory::Folder(share.split_once(':').unwrap().1.into()),
                )
            }
            Some((kind, group)) => {
                let provisioning =
                    if kind == "thin" { Provisioning::Thin } else { Provisioning::Thick };
                let target = Target::Lio { portal: "127.0.0.1:3260".parse().unwrap() };
                let settings =
                    LvmSettings { group: group.into(), provisioning, thin_ratio: 1.0, target };
                (
                    DriverSettings::Lvm(settings),
                    command("lvs", format!("--noheadings -o lv_name {group}")),
                )
            }
        };
        let driver = settings.open(folder.path(), &"a".parse().unwrap(), 0).unwrap();
        let mut site = Self {
            driver,
            inventory,
            held_at_start: BTreeSet::new(),
            _folder: folder,
            _turn: turn,
        };
        site.held_at_start = site.holdings();
        site
    }

    pub(super) fn create(
        &self,
        model: &Model,
        source: Option<&Model>,
        progress: &Progress,
    ) -> Result<()> {
        match source {
            Some(Model { is_cached: true, id, size_gib, .. }) => {
                let cached = Cached { id, size_gib: *size_gib };
                self.driver.clone_cached(&model.id, model.size_gib, cached, progress)
            }
            _ => {
                self.driver.create(model.disk(), model.size_gib, source.map(Model::disk), progress)
            }
        }
    }

    pub(super) fn make(&self, model: Model, source: Option<&Model>) -> Model {
        self.create(&model, source, &Progress::default()).unwrap();
        model
    }

    /// Makes a volume of 1 GiB with marks in it
    pub(super) fn make_marked(&self) -> Model {
        let mut volume = self.make(Model::empty(1), None);
        self.mark(&mut volume, 0);
        volume
    }

    /// Writes new marks, in all but the first `kept` places
    pub(super) fn mark(&self, volume: &mut Model, kept: usize) {
        let blocks = self.driver.open(volume.disk(), Access::Write).unwrap();
        let byte = volume.marks.values().max().map_or(1, |byte| byte + 1);
        for offset in Vec::from_iter(volume.places().skip(kept)) {
            blocks.write_at(&[byte; MARK_BYTES], offset).unwrap();
            volume.marks.insert(offset, byte);
        }
        blocks.flush().unwrap();
    }

    /// Tries again after a transient error, as a node does
    pub(super) fn delete(&self, model: &Model) {
        let attempts = (0..100).map(|_| self.driver.delete(model.disk(), &Progress::default()));
        let mut lasting = attempts.skip_while(|it| it.as_ref().is_err_and(|it| it.is_transient()));
        lasting.next().expect("it stays busy").unwrap();
        assert!(!self.driver.exists(model.disk()).unwrap());
    }

    #[track_caller]
    pub(super) fn assert_holds(&self, model: &Model) {
        assert!(self.driver.exists(model.disk()).unwrap());
        let blocks = self.driver.open(model.disk(), Access::Read).unwrap();
        // A thick snapshot grows with its volume.
        if model.volume_id.is_none() {
            assert_eq!(blocks.size_bytes().unwrap(), model.size_gib * GIB);
        }
        for offset in model.places().chain([GIB / 4]) {
            let (mut found, byte) = ([0xff; MARK_BYTES], model.marks.get(&offset).copied());
            blocks.read_at(&mut found, offset).unwrap();
            assert!(
                found == [byte.unwrap_or(0); MARK_BYTES],
                "{} at {offset} of {model:?}",
                found[0]
            );
            if byte.is_some() {
                assert!(blocks.next_data(offset).unwrap().is_some_and(|it| it.contains(&offset)));
            }
        }
    }

    #[track_caller]
    pub(super) fn assert_nothing_is_left(&self) {
        self.assert_has_only(&self.held_at_start);
    }

    #[track_caller]
    pub(super) fn assert_has_only(&self, holdings: &BTreeSet<String>) {
        // Ceph trims the objects of removed snapshots in the background.
        let deadline = Instant::now() + Duration::from_secs(30);
        while let Some(left) = self.holdings().difference(holdings).next() {
            assert!(Instant::now() < deadline, "{left} is left");
            thread::sleep(Duration::from_millis(100));
        }
    }

    pub(super) fn holdings(&self) -> BTreeSet<String> {
        match &self.inventory {
            Inventory::Folder(path) => fs::read_dir(path)
                .unwrap()
                .map(|it| it.unwrap().file_name().into_string().unwrap())
                .collect(),
            Inventory::Command(program, words) => {
                let arguments = Vec::from_iter(words.iter().map(|word| word as &dyn AsRef<OsStr>));
                let listing = run(program, &arguments, Duration::from_secs(120)).unwrap();
                // Ceph makes its lists of images, children and trash when it first needs them.
                let lists = ["rbd_directory", "rbd_children", "rbd_trash"];
                listing
                    .split_whitespace()
                    .filter(|it| !lists.contains(it))
                    .map(Into::into)
                    .collect()
            }
        }
    }
}
