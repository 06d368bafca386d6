//! Makes way for an empty data folder, and deletes nothing.

use std::fs;
use std::path::{Path, PathBuf};

use arneb_store::StoreError;

use super::data_folder;
use crate::{Error, Replica};

impl Replica {
    /// Renames the folder of a replica that has been closed, and returns where it is now. This blocks
    pub fn set_aside(data_dir: &Path) -> Result<PathBuf, Error> {
        let folder = data_folder(data_dir);
        let mut names =
            (1_u64..).map(|count| folder.with_extension(format!("before-join-{count}")));
        let aside = names.find(|path| !path.exists()).expect("no disk has them all");
        fs::rename(&folder, &aside)
            .and_then(|()| fs::File::open(data_dir)?.sync_all())
            .map_err(|error| StoreError::Io { action: "rename", path: folder, error })?;
        Ok(aside)
    }
}
