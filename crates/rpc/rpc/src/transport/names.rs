//! What makes the names of reply and fanout queues unique.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::options::Options;
use crate::Error;

/// More queues than all the workers of one service have on one host
const NUMBER_MAX: u32 = 10_000;

pub(super) struct Suffix {
    pub(super) text: String,
    /// The lock that reserves a queue manager's number until it is dropped, or its process dies
    pub(super) claim: Option<File>,
    /// No later process will have the same
    pub(super) is_random: bool,
}

impl Suffix {
    /// `given` comes from a queue manager outside this library
    pub(super) fn new(options: &Options, given: Option<String>) -> Result<Self, Error> {
        if let Some(text) = given {
            return Ok(Self { text, claim: None, is_random: false });
        }
        if !options.use_queue_manager {
            return Ok(Self::random());
        }
        // Deployments that use the queue manager share /dev/shm between a host's containers for it.
        let folder =
            if cfg!(target_os = "linux") { "/dev/shm".into() } else { std::env::temp_dir() };
        Self::numbered(&folder, &format!("{}:{}", options.hostname, options.processname))
            .map_err(|error| Error::QueueName(format!("{}: {error}", folder.display())))
    }

    pub(super) fn random() -> Self {
        Self { text: arneb_oslo::new_id(), claim: None, is_random: true }
    }

    /// Takes the lowest free number, so that a restarted service finds its queues again, and yet
    /// two processes never read one reply queue
    fn numbered(folder: &Path, service: &str) -> io::Result<Self> {
        for number in 1..=NUMBER_MAX {
            let text = format!("{service}:{number}");
            let path = folder
                .join(format!("arneb-rpc-{}.lock", utf8_percent_encode(&text, NON_ALPHANUMERIC)));
            let file = match File::create_new(&path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => File::open(&path)?,
                created => created?,
            };
            match file.try_lock() {
                Ok(()) => return Ok(Self { text, claim: Some(file), is_random: false }),
                Err(TryLockError::WouldBlock) => {}
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        Err(io::Error::other(format!("all {NUMBER_MAX} numbers are taken")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_never_shared_and_is_used_again_once_free() {
        let folder = tempfile::tempdir().unwrap();
        let claim = || Suffix::numbered(folder.path(), "node/1:api").unwrap();
        let (first, second) = (claim(), claim());
        assert_eq!([&first.text, &second.text], ["node/1:api:1", "node/1:api:2"]);
        drop(first);
        assert_eq!(claim().text, "node/1:api:1");
    }
}
