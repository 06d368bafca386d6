//! A disk in memory that keeps no more promises than a real one must.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::mem;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use crate::{Disk, File, Space};

const SECTOR_BYTES: usize = 512;
const PAGE_BYTES: usize = 4096;

/// A simulated [`Disk`] that can lose power, fill up and fail
///
/// In a power cut, each sector written and each name changed since its last sync is kept or lost
/// on its own, as a seeded generator decides. As on Linux, the sectors of a sync that failed can
/// still be read, and no later sync writes them.
#[derive(Clone)]
pub struct SimDisk(Arc<Mutex<State>>);

/// A name that went, and one that came with its inode, in one atomic step
type NameChange = (Option<String>, Option<(String, usize)>);

struct State {
    rng: fastrand::Rng,
    inodes: Vec<Inode>,
    names: BTreeMap<String, usize>,
    durable_names: BTreeMap<String, usize>,
    /// Since the folder's last sync
    changes: Vec<NameChange>,
    capacity_bytes: u64,
    written_bytes: u64,
    syncs_fail: bool,
    /// What a power cut after each change would have left, if that is being recorded
    cuts: Option<Vec<SimDisk>>,
}

#[derive(Clone, Default)]
struct Inode {
    cached: Vec<u8>,
    durable: Vec<u8>,
    /// What was cached when a sync failed
    given_up: Vec<u8>,
    /// How often writes were lost in the background
    failure_count: u64,
    /// The pages that can be neither read nor written in part
    bad_pages: BTreeSet<usize>,
}

impl Inode {
    /// What the disk holds once it is `len` long and has the waiting sectors that `is_written` picks
    fn written(&self, len: usize, mut is_written: impl FnMut() -> bool) -> Vec<u8> {
        let (mut bytes, mut given_up) = (self.durable.clone(), self.given_up.chunks(SECTOR_BYTES));
        bytes.resize(len, 0);
        for (old, new) in bytes.chunks_mut(SECTOR_BYTES).zip(self.cached.chunks(SECTOR_BYTES)) {
            if given_up.next() != Some(new) && is_written() {
                let len = old.len().min(new.len());
                old[..len].copy_from_slice(&new[..len]);
            }
        }
        bytes
    }

    /// Fails if `bytes` touch a bad page
    fn check_pages(&self, bytes: Range<usize>) -> io::Result<()> {
        match self.bad_pages.range(bytes.start / PAGE_BYTES..).next() {
            Some(page) if page * PAGE_BYTES < bytes.end => Err(rustix::io::Errno::IO.into()),
            _ => Ok(()),
        }
    }

    /// Mends the bad pages of which `bytes` cover all that the file has
    fn mend_pages(&mut self, bytes: Range<usize>) {
        let len = self.cached.len();
        self.bad_pages.retain(|page| {
            page * PAGE_BYTES < bytes.start || bytes.end < len.min((page + 1) * PAGE_BYTES)
        });
    }

    fn write_back(&mut self) {
        self.durable = self.written(self.cached.len(), || true);
    }
}

impl SimDisk {
    /// An empty disk of 1 GiB
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            rng: fastrand::Rng::with_seed(seed),
            inodes: Vec::new(),
            names: BTreeMap::new(),
            durable_names: BTreeMap::new(),
            changes: Vec::new(),
            capacity_bytes: 1 << 30,
            written_bytes: 0,
            syncs_fail: false,
            cuts: None,
        })))
    }

    /// The size of all writes so far
    pub fn written_bytes(&self) -> u64 {
        self.state().written_bytes
    }

    /// A new disk with what a power cut at this moment would leave
    pub fn cut_power(&self) -> Self {
        self.state().cut()
    }

    /// Returns what a power cut after each change since the last call would have left
    ///
    /// The first call starts the recording.
    pub fn take_cuts(&self) -> Vec<Self> {
        self.state().cuts.replace(Vec::new()).unwrap_or_default()
    }

    /// Leaves just this much room
    pub fn set_free_bytes(&self, free_bytes: u64) {
        let mut state = self.state();
        state.capacity_bytes = state.used_bytes() + free_bytes;
    }

    /// The size of all files
    pub fn used_bytes(&self) -> u64 {
        self.state().used_bytes()
    }

    /// Makes every sync fail from now on
    pub fn fail_syncs(&self) {
        self.state().syncs_fail = true;
    }

    /// Lets syncs succeed again
    pub fn mend_syncs(&self) {
        self.state().syncs_fail = false;
    }

    /// Makes the page at `offset` unreadable, until all of it is overwritten or cut off
    pub fn spoil(&self, name: &str, offset: usize) {
        let mut state = self.state();
        let inode = state.names[name];
        state.inodes[inode].bad_pages.insert(offset / PAGE_BYTES);
    }

    /// Loses what waits to be written to a file. Only descriptors that are open now hear of it
    pub fn lose_writes(&self, name: &str) {
        let mut state = self.state();
        let inode = state.names[name];
        let Inode { cached, given_up, failure_count, .. } = &mut state.inodes[inode];
        given_up.clone_from(cached);
        *failure_count += 1;
    }

    /// Changes a file behind the store's back, for good
    pub fn alter(&self, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let mut state = self.state();
        let inode = state.names[name];
        let Inode { cached, durable, .. } = &mut state.inodes[inode];
        change(cached);
        durable.clone_from(cached);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no holder of the disk panics")
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> io::Result<T>) -> io::Result<T> {
        let mut state = self.state();
        let outcome = change(&mut state);
        if let Some(mut cuts) = state.cuts.take() {
            cuts.push(state.cut());
            state.cuts = Some(cuts);
        }
        outcome
    }
}

impl State {
    fn used_bytes(&self) -> u64 {
        self.names.values().map(|&inode| self.inodes[inode].cached.len() as u64).sum()
    }

    fn free_bytes(&self) -> u64 {
        self.capacity_bytes.saturating_sub(self.used_bytes())
    }

    fn check_sync(&self) -> io::Result<()> {
        if self.syncs_fail { Err(io::Error::other("simulated failure")) } else { Ok(()) }
    }

    fn cut(&mut self) -> SimDisk {
        let rng = &mut self.rng;
        // Mostly-kept and mostly-lost cuts find other faults than even ones do.
        let keep_share = [0.0, 0.1, 0.5, 0.9, 1.0][rng.usize(..5)];
        let mut names = self.durable_names.clone();
        for (gone, came) in self.changes.iter().filter(|_| rng.f32() < keep_share) {
            gone.iter().for_each(|name| _ = names.remove(name));
            names.extend(came.clone());
        }
        let disk = SimDisk::new(rng.u64(..));
        let mut state = disk.state();
        for (name, inode) in names {
            let (file, mut is_kept) = (&self.inodes[inode], || rng.f32() < keep_share);
            let len = if is_kept() { file.cached.len() } else { file.durable.len() };
            let bytes = file.written(len, is_kept);
            let inode = state.inodes.len();
            state.inodes.push(Inode {
                cached: bytes.clone(),
                durable: bytes,
                bad_pages: file.bad_pages.clone(),
                ..Inode::default()
            });
            state.names.insert(name, inode);
        }
        state.durable_names = state.names.clone();
        state.capacity_bytes = self.capacity_bytes;
        drop(state);
        disk
    }
}

impl Disk for SimDisk {
    fn path(&self) -> &Path {
        Path::new("simulated")
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.state().names.keys().cloned().collect())
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn File>> {
        self.change(|state| {
            if let Some(&inode) = state.names.get(name) {
                state.inodes[inode].cached.clear();
                state.inodes[inode].bad_pages.clear();
            } else {
                state.names.insert(name.into(), state.inodes.len());
                state.changes.push((None, Some((name.into(), state.inodes.len()))));
                state.inodes.push(Inode::default());
            }
            Ok(())
        })?;
        self.open(name)
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn File>> {
        let state = self.state();
        let inode = *state.names.get(name).ok_or(ErrorKind::NotFound)?;
        let seen_failure_count = state.inodes[inode].failure_count.into();
        Ok(Box::new(SimFile { disk: self.clone(), inode, seen_failure_count }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.change(|state| {
            let inode = state.names.remove(from).ok_or(ErrorKind::NotFound)?;
            state.names.insert(to.into(), inode);
            state.changes.push((Some(from.into()), Some((to.into(), inode))));
            Ok(())
        })
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.change(|state| {
            state.names.remove(name).ok_or(ErrorKind::NotFound)?;
            state.changes.push((Some(name.into()), None));
            Ok(())
        })
    }

    fn sync(&self) -> io::Result<()> {
        self.change(|state| {
            state.check_sync()?;
            state.changes.clear();
            let mut is_named = vec![false; state.inodes.len()];
            state.names.values().for_each(|&inode| is_named[inode] = true);
            for inode in mem::replace(&mut state.durable_names, state.names.clone()).into_values() {
                if !is_named[inode] {
                    state.inodes[inode] = Inode::default();
                }
            }
            Ok(())
        })
    }

    fn space(&self) -> io::Result<Space> {
        let state = self.state();
        Ok(Space { total_bytes: state.capacity_bytes, free_bytes: state.free_bytes() })
    }

    fn open_files_max(&self) -> usize {
        3
    }
}

struct SimFile {
    disk: SimDisk,
    inode: usize,
    seen_failure_count: AtomicU64,
}

impl SimFile {
    fn put(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.disk.change(|state| {
            let (start, free_bytes) = (offset as usize, state.free_bytes() as usize);
            let inode = &mut state.inodes[self.inode];
            inode.mend_pages(start..start + bytes.len());
            inode.check_pages(start..start + bytes.len())?;
            let cached = &mut inode.cached;
            let end = (start + bytes.len()).min(cached.len() + free_bytes);
            cached.resize(cached.len().max(end), 0);
            if let Some(room) = cached.get_mut(start..end) {
                room.copy_from_slice(&bytes[..room.len()]);
            }
            if end < start + bytes.len() { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
        })
    }
}

impl File for SimFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.state().inodes[self.inode].cached.len() as u64)
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let state = self.disk.state();
        let (inode, range) =
            (&state.inodes[self.inode], offset as usize..offset as usize + buffer.len());
        inode.check_pages(range.clone())?;
        buffer.copy_from_slice(inode.cached.get(range).ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.disk.state().written_bytes += bytes.len() as u64;
        self.put(offset, bytes)
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.disk.change(|state| {
            let (inode, len) = (&mut state.inodes[self.inode], len as usize);
            inode.check_pages(len..len)?;
            inode.mend_pages(len..usize::MAX);
            inode.cached.truncate(len);
            Ok(())
        })
    }

    fn allocate(&self, len: u64) -> io::Result<()> {
        let size = self.size()?;
        self.put(size, &vec![0; len.saturating_sub(size) as usize])
    }

    fn sync(&self) -> io::Result<()> {
        self.disk.change(|state| {
            let (outcome, inode) = (state.check_sync(), &mut state.inodes[self.inode]);
            if self.seen_failure_count.swap(inode.failure_count, Ordering::Relaxed)
                != inode.failure_count
            {
                return Err(rustix::io::Errno::IO.into());
            }
            match outcome {
                Ok(()) => inode.write_back(),
                Err(_) => inode.given_up.clone_from(&inode.cached),
            }
            outcome
        })
    }

    fn evict(&self) -> io::Result<()> {
        let inode = &mut self.disk.state().inodes[self.inode];
        // Sectors that wait to be written are not dropped, so let their turn come now.
        inode.write_back();
        (inode.cached, inode.given_up) = (inode.durable.clone(), Vec::new());
        Ok(())
    }
}
