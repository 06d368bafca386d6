use std::io;
use std::path::PathBuf;

/// A setting that cannot be used. No value is repeated, since it may be a secret in the wrong place
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The file is missing, forbidden, too large or not UTF-8
    #[error("cannot read {}: {error}", path.display())]
    Unreadable {
        /// The file
        path: PathBuf,
        /// Why
        error: io::Error,
    },
    /// The file is not TOML, or has a wrong key or value
    #[error("{}, line {line}: {problem}", path.display())]
    File {
        /// The file
        path: PathBuf,
        /// Counted from 1
        line: usize,
        /// What was expected there
        problem: String,
    },
    /// A variable has a wrong value
    #[error("{name}: {problem}")]
    Variable {
        /// The variable
        name: String,
        /// What was expected
        problem: String,
    },
}
