//! The one folder that the store sees of the outside world.

use std::fs::{self, DirBuilder, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use crate::StoreError;
use crate::direct::DirectFile;

/// A flat folder of files
pub trait Disk: Send + Sync {
    /// Where the folder is, for messages
    fn path(&self) -> &Path;
    /// The names of its files
    fn list(&self) -> io::Result<Vec<String>>;
    /// Opens a file to read and write, after creating or emptying it
    fn create(&self, name: &str) -> io::Result<Box<dyn File>>;
    /// Opens an existing file to read and write
    fn open(&self, name: &str) -> io::Result<Box<dyn File>>;
    /// Opens an existing file to be written from front to back, and seldom read
    ///
    /// A write may fill the rest of its last 4 KiB with zeros, and need not stay in the cache.
    fn open_to_append(&self, name: &str) -> io::Result<Box<dyn File>> {
        self.open(name)
    }
    /// Renames a file atomically, over any other of that name
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Removes a file
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Makes all creations, renames and removals so far durable
    fn sync(&self) -> io::Result<()>;
    /// The room on the file system
    fn space(&self) -> io::Result<Space>;
    /// How many segments may be held open until they are synced
    fn open_files_max(&self) -> usize;
}

/// An open file of a [`Disk`]
pub trait File: Send + Sync {
    /// The length in bytes
    fn size(&self) -> io::Result<u64>;
    /// Fills `buffer` from `offset` on
    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
    /// Writes all of `bytes`; after an error, any prefix may have been written
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    /// As [`Self::write`], and then empties `bytes`, whose allocation it may use. After an error they are as they were
    fn write_out(&self, offset: u64, bytes: &mut Vec<u8>) -> io::Result<()> {
        self.write(offset, bytes).map(|()| bytes.clear())
    }
    /// Cuts the file to `len`
    fn truncate(&self, len: u64) -> io::Result<()>;
    /// Takes disk space for `len` bytes without writing them
    fn allocate(&self, len: u64) -> io::Result<()>;
    /// Makes the content and the length durable
    fn sync(&self) -> io::Result<()>;
    /// Drops the cached pages that are not waiting to be written, so that reads go to the disk
    fn evict(&self) -> io::Result<()>;
}

/// The room on a file system
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Space {
    /// Its size
    pub total_bytes: u64,
    /// What an unprivileged process may still use
    pub free_bytes: u64,
}

/// A real folder, which only its owner can read and only one process can hold
#[derive(Debug)]
pub struct LocalDisk {
    path: PathBuf,
    /// Holds the lock, which the kernel drops however the process ends
    folder: fs::File,
    open_files_max: usize,
}

impl LocalDisk {
    /// Creates the folder if need be, and locks it
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        let failed = |action| move |error| StoreError::Io { action, path: path.into(), error };
        create_durably(path).map_err(failed("create"))?;
        let folder = fs::File::open(path).map_err(failed("open"))?;
        match folder.try_lock() {
            Ok(()) => Ok(Self {
                path: path.into(),
                folder,
                open_files_max: Self::descriptor_share() as usize,
            }),
            Err(TryLockError::WouldBlock) => Err(StoreError::Locked(path.into())),
            Err(TryLockError::Error(error)) => Err(failed("lock")(error)),
        }
    }

    /// The store's share of the process's file descriptors, for segments that wait for a sync
    pub fn descriptor_share() -> u64 {
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
        (limit.unwrap_or(u64::MAX) / 16).clamp(8, 16_384)
    }

    fn open_with(&self, name: &str, options: &mut OpenOptions) -> io::Result<fs::File> {
        options.read(true).write(true).mode(0o600).open(self.path.join(name))
    }
}

/// A new folder is lost in a power cut, with all that is in it, until its parent is synced
fn create_durably(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing_count = path.ancestors().take_while(|folder| !folder.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
    let mut parents = path.ancestors().skip(1).take(missing_count);
    parents.try_for_each(|parent| fs::File::open(parent)?.sync_all())
}

impl Disk for LocalDisk {
    fn path(&self) -> &Path {
        &self.path
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
        fs::read_dir(&self.path)?.map(|entry| entry.map(name)).collect()
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn File>> {
        Ok(Box::new(self.open_with(name, OpenOptions::new().create(true).truncate(true))?))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn File>> {
        Ok(Box::new(self.open_with(name, &mut OpenOptions::new())?))
    }

    fn open_to_append(&self, name: &str) -> io::Result<Box<dyn File>> {
        let cached = self.open_with(name, &mut OpenOptions::new())?;
        let flags = OFlags::DIRECT.bits().cast_signed();
        Ok(match self.open_with(name, OpenOptions::new().custom_flags(flags)) {
            Ok(direct) => Box::new(DirectFile::new(cached, direct)),
            // Some file systems lack direct I/O.
            Err(_) => Box::new(cached),
        })
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync(&self) -> io::Result<()> {
        self.folder.sync_all()
    }

    fn space(&self) -> io::Result<Space> {
        let stats = rustix::fs::fstatvfs(&self.folder)?;
        Ok(Space {
            total_bytes: stats.f_blocks.saturating_mul(stats.f_frsize),
            free_bytes: stats.f_bavail.saturating_mul(stats.f_frsize),
        })
    }

    fn open_files_max(&self) -> usize {
        self.open_files_max
    }
}

impl File for fs::File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.set_len(len)
    }

    fn allocate(&self, len: u64) -> io::Result<()> {
        Ok(rustix::fs::fallocate(self, rustix::fs::FallocateFlags::empty(), 0, len)?)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn evict(&self) -> io::Result<()> {
        Ok(rustix::fs::fadvise(self, 0, None, rustix::fs::Advice::DontNeed)?)
    }
}
