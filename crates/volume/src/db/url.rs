use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use super::postgres::{Postgres, Server};
use super::sqlite::Sqlite;
use super::tx::Connection;
use super::{DatabaseError, Result};

/// Where the database is: `sqlite:PATH` or `postgresql://USER:PASSWORD@HOST/NAME`
///
/// The link to a host beyond loopback uses TLS, unless the URL has `sslmode=disable`.
/// `sslrootcert=FILE` names the authorities to trust.
#[derive(Clone)]
pub struct DatabaseUrl(Location);

#[derive(Clone)]
enum Location {
    Sqlite(PathBuf),
    Postgres(Box<Server>),
}

impl DatabaseUrl {
    /// Names an SQLite file, which is created if it is missing
    pub fn sqlite(path: impl Into<PathBuf>) -> Self {
        Self(Location::Sqlite(path.into()))
    }

    /// Whether parts on several machines can use it together
    pub fn is_shared(&self) -> bool {
        matches!(self.0, Location::Postgres(_))
    }

    pub(super) fn connect(&self) -> Result<Box<dyn Connection>> {
        Ok(match &self.0 {
            Location::Sqlite(path) => Box::new(Sqlite::open(path)?),
            Location::Postgres(server) => Box::new(Postgres::connect(server)?),
        })
    }
}

impl FromStr for DatabaseUrl {
    type Err = DatabaseError;

    fn from_str(url: &str) -> Result<Self> {
        match url.split_once(':') {
            Some(("sqlite", path)) if !path.is_empty() => Ok(Self::sqlite(path)),
            Some(("postgres" | "postgresql", rest)) if rest.starts_with("//") => {
                Ok(Self(Location::Postgres(Box::new(Server::from_url(url)?))))
            }
            _ => Err(DatabaseError::Url),
        }
    }
}

impl fmt::Debug for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DatabaseUrl").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bad_url_is_refused_by_its_cause_and_without_its_password() {
        for (url, cause) in [
            ("mysql://u:secret@h/d", "a database URL is"),
            ("sqlite:", "a database URL is"),
            ("secret", "a database URL is"),
            ("postgresql://u:secret@h:port/d", "port"),
            ("postgresql://u:my@secret@h/d", "%40"),
            ("postgresql://u:my@?secret=1@h/d", "%40"),
            ("postgresql://h:5432/d?user=u&password=my@secret", "%40"),
            ("postgresql://h/d?sslmode=verify-full&user=me@h&password=secret", "%40"),
            ("postgresql://u:secret@h/d?sslmode=prefer", "sslmode must be"),
            ("postgresql://u:secret@h/d?sslmode=disable&sslrootcert=ca.pem", "needs sslmode"),
            ("postgresql://u:secret@h/d?sslrootcert=ca.pem", "cannot use ca.pem"),
            ("postgresql://u:secret@h/d?target_session_attrs=read-only", "read-write"),
            ("postgresql://u:secret@/d", "needs a host"),
            ("postgresql://u:secret@a,b/d?hostaddr=10.0.0.1", "as many"),
            ("postgresql://u:secret@h/d?sslmode=require&sslrootcert=/no%20file", "/no file"),
            (
                "postgresql://u:secret@h/d?sslmode=require&sslrootcert=/dev/null",
                "expected whole cert",
            ),
            ("postgresql://u:secret@h/d?sslcert=me.pem", "sslcert"),
        ] {
            let error = url.parse::<DatabaseUrl>().unwrap_err().to_string();
            assert!(error.contains(cause) && !error.contains("secret"), "{url}: {error}");
        }
    }
}
