//! Erlang's cookie, which is the secret of a cluster and of its remote administration.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::{fmt, process};

use arneb_settings::{Origin, read_text};

use crate::Error;

/// The secret. `Debug` does not show it
#[derive(Clone, PartialEq, Eq)]
pub struct Cookie {
    text: String,
    origin: Origin,
}

impl Cookie {
    pub(super) fn new(text: &str, origin: Origin) -> Result<Self, Error> {
        match text.trim() {
            "" => Err(origin.error("the cookie is empty")),
            text => Ok(Self { text: text.into(), origin }),
        }
    }

    pub(super) fn read(path: &Path) -> Result<Self, Error> {
        let (text, origin) = (read_text(path)?, Origin::File(path.into()));
        if fs::metadata(path).is_ok_and(|it| it.permissions().mode() & 0o077 != 0) {
            return Err(origin.error("a cookie must be accessible by its owner only: chmod 400 it"));
        }
        Self::new(&text, origin)
    }

    /// The secret itself
    pub fn expose(&self) -> &str {
        &self.text
    }

    /// Where it is written
    pub fn origin(&self) -> &Origin {
        &self.origin
    }
}

impl fmt::Debug for Cookie {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cookie").field("origin", &self.origin).finish_non_exhaustive()
    }
}

/// Makes a random cookie, unless another process has just made one. Nobody sees it half written
pub(super) fn make(path: &Path) -> io::Result<()> {
    let mut random = [0_u8; 32];
    getrandom::fill(&mut random).map_err(|error| io::Error::other(error.to_string()))?;
    let draft = path.with_added_extension(process::id().to_string());
    _ = fs::remove_file(&draft);
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o400).open(&draft)?;
    let written = file.write_all(&random.map(|byte| b'A' + byte % 26));
    let linked = written.and_then(|()| file.sync_all()).and_then(|()| fs::hard_link(&draft, path));
    fs::remove_file(&draft)?;
    match linked {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        linked => linked,
    }
}
