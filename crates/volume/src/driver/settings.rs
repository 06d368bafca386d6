use std::path::Path;
use std::sync::Arc;

use super::{
    Driver, FileDriver, FileSettings, LvmDriver, LvmSettings, NfsDriver, NfsSettings, RbdDriver,
    RbdSettings,
};
use crate::{Error, Name};

/// One of this crate's drivers, with its settings
#[derive(Clone, Debug)]
pub enum DriverSettings {
    /// Files under the node's data folder
    File(FileSettings),
    /// A pool of Ceph
    Rbd(RbdSettings),
    /// A volume group
    Lvm(LvmSettings),
    /// A share of an NFS server
    Nfs(NfsSettings),
}

impl DriverSettings {
    /// Opens the storage, and blocks meanwhile. Files leave `free_bytes_min` of their disk free.
    pub fn open(
        self,
        data_dir: &Path,
        backend: &Name,
        free_bytes_min: u64,
    ) -> Result<Arc<dyn Driver>, Error> {
        let failed = |error| Error::Driver(backend.to_string(), error);
        Ok(match self {
            Self::File(settings) => Arc::new(
                FileDriver::open(data_dir, backend, settings)?.leaving_free(free_bytes_min),
            ),
            Self::Rbd(settings) => Arc::new(RbdDriver::new(settings)),
            Self::Lvm(settings) => Arc::new(LvmDriver::open(settings).map_err(failed)?),
            Self::Nfs(settings) => Arc::new(NfsDriver::open(settings).map_err(failed)?),
        })
    }
}
