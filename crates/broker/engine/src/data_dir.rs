//! A data directory as a whole: its lock, and the broker's folder in it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use arneb_store::{LocalDisk, StoreError};

use crate::Error;

/// What the broker's folder is called while it is being deleted
const DELETED: &str = "broker.deleted";

/// The broker's part of a data directory, which other services may share
pub(crate) fn data_folder(data_dir: &Path) -> PathBuf {
    data_dir.join("broker")
}

/// Keeps other processes out of a data directory, also while the broker in this one is stopped
pub struct DataDirLock {
    _locked: LocalDisk,
}

impl DataDirLock {
    /// Creates the directory if need be, and finishes a [`delete_data`] that a crash has cut short
    pub fn take(data_dir: &Path) -> Result<Self, Error> {
        // Not the directory itself, whose lock a volume service waits for as it opens SQLite there.
        let _locked = LocalDisk::open(&data_dir.join("lock")).map_err(|error| match error {
            StoreError::Locked(_) => StoreError::Locked(data_dir.into()),
            error => error,
        })?;
        remove_deleted(data_dir).map(|()| Self { _locked })
    }
}

/// Makes way for an empty folder, and returns where the data of a stopped broker is now, if it had any
pub fn set_data_aside(data_dir: &Path) -> Result<Option<PathBuf>, Error> {
    let mut names = (1_u64..).map(|count| data_dir.join(format!("broker.before-join-{count}")));
    let aside = names.find(|path| !path.exists()).expect("no disk has them all");
    Ok(rename_folder(data_dir, &aside)?.then_some(aside))
}

/// Deletes the data of a stopped broker. After a crash it is whole, or else goes at the next start
pub fn delete_data(data_dir: &Path) -> Result<(), Error> {
    remove_deleted(data_dir)?;
    rename_folder(data_dir, &data_dir.join(DELETED))?;
    remove_deleted(data_dir)
}

fn remove_deleted(data_dir: &Path) -> Result<(), Error> {
    let path = data_dir.join(DELETED);
    unless_absent(fs::remove_dir_all(&path), "delete", path).map(drop)
}

/// Says whether there was one
fn rename_folder(data_dir: &Path, to: &Path) -> Result<bool, Error> {
    let folder = data_folder(data_dir);
    let renamed = fs::rename(&folder, to).and_then(|()| fs::File::open(data_dir)?.sync_all());
    unless_absent(renamed, "rename", folder)
}

fn unless_absent(done: io::Result<()>, action: &'static str, path: PathBuf) -> Result<bool, Error> {
    match done {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        Err(error) => Err(StoreError::Io { action, path, error }.into()),
    }
}
