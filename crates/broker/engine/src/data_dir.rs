//! A data directory as a whole: its lock, and the broker's folder in it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use arneb_store::{LocalDisk, StoreError};

use crate::Error;

/// The broker's part of a data directory, which other services may share
pub(crate) fn data_folder(data_dir: &Path) -> PathBuf {
    data_dir.join("broker")
}

/// Keeps other processes out of a data directory, also while the broker in this one is stopped
pub struct DataDirLock {
    _locked: LocalDisk,
}

impl DataDirLock {
    /// Creates the directory if need be
    pub fn take(data_dir: &Path) -> Result<Self, Error> {
        // Not the directory itself, whose lock a volume service waits for as it opens SQLite there.
        match LocalDisk::open(&data_dir.join("lock")) {
            Err(StoreError::Locked(_)) => Err(StoreError::Locked(data_dir.into()).into()),
            locked => Ok(Self { _locked: locked? }),
        }
    }
}

/// Makes way for an empty folder, and returns where the data of a stopped broker is now, if it had any
pub fn set_data_aside(data_dir: &Path) -> Result<Option<PathBuf>, Error> {
    rename_folder(data_dir, "before-join")
}

/// Deletes the data of a stopped broker. After a crash it is whole, or else no longer in use
pub fn delete_data(data_dir: &Path) -> Result<(), Error> {
    let Some(path) = rename_folder(data_dir, "deleted")? else { return Ok(()) };
    Ok(fs::remove_dir_all(&path).map_err(|error| StoreError::Io {
        action: "delete",
        path,
        error,
    })?)
}

fn rename_folder(data_dir: &Path, suffix: &str) -> Result<Option<PathBuf>, Error> {
    let folder = data_folder(data_dir);
    let mut names = (1_u64..).map(|count| folder.with_extension(format!("{suffix}-{count}")));
    let aside = names.find(|path| !path.exists()).expect("no disk has them all");
    match fs::rename(&folder, &aside).and_then(|()| fs::File::open(data_dir)?.sync_all()) {
        Ok(()) => Ok(Some(aside)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(StoreError::Io { action: "rename", path: folder, error }.into()),
    }
}
