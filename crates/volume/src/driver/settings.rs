use std::path::Path;
use std::sync::Arc;

use super::{Driver, FileDriver, FileSettings};
use crate::{Error, Name};

/// One of this crate's drivers, with its settings
#[derive(Clone, Debug)]
pub enum DriverSettings {
    /// Files under the node's data folder
    File(FileSettings),
}

impl DriverSettings {
    /// Opens the storage, and blocks meanwhile. Files leave `free_bytes_min` of their disk free.
    pub fn open(
        self,
        data_dir: &Path,
        backend: &Name,
        free_bytes_min: u64,
    ) -> Result<Arc<dyn Driver>, Error> {
        Ok(match self {
            Self::File(settings) => Arc::new(
                FileDriver::open(data_dir, backend, settings)?.leaving_free(free_bytes_min),
            ),
        })
    }
}
