//! Adds what to do to the commonest reasons that a start fails.

use std::error::Error;
use std::fmt;
use std::path::Path;

use anyhow::anyhow;
use rustix::fs::{Access, access};

/// A failure that starting again will not mend, for which the process exits with 2
#[derive(Debug)]
pub(crate) struct WrongSetting(anyhow::Error);

impl fmt::Display for WrongSetting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", self.0)
    }
}

impl Error for WrongSetting {}

/// For a setting, or a file that one names, which is found to be wrong only after it was parsed
pub(crate) fn wrong_setting(error: impl Into<anyhow::Error>) -> anyhow::Error {
    WrongSetting(error.into()).into()
}

/// For an address that cannot be listened on, which `flag` gives
pub(crate) fn for_address<E: Error>(flag: &str) -> impl FnOnce(E) -> anyhow::Error {
    move |error| anyhow!("{error}. Give another address with {flag}")
}

/// For a data folder that cannot be opened. Advice is added only if this user cannot write there
pub(crate) fn for_data_dir<E: Error + Send + Sync + 'static>(
    data_dir: &Path,
) -> impl FnOnce(E) -> anyhow::Error {
    move |error| {
        let error = anyhow::Error::from(error);
        let absolute = std::path::absolute(data_dir).unwrap_or_default();
        match absolute.ancestors().find(|folder| folder.exists()) {
            Some(folder) if access(folder, Access::WRITE_OK | Access::EXEC_OK).is_err() => anyhow!(
                "{error:#}. This user cannot write in {}: give another folder with --data-dir",
                folder.display()
            ),
            _ => error,
        }
    }
}
