//! What the files are called and how each begins, and errors that name the file.

use std::fmt;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use crate::handle::Handle;
use crate::{Damage, Disk, Space, StoreError};

/// The version of the files that this release writes
pub(crate) const FORMAT_VERSION: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Name {
    /// The last checkpoint
    Manifest,
    /// A checkpoint being written
    NextManifest,
    Journal(u64),
    /// A journal file being prepared
    NextJournal,
    Segment(u64),
    /// Another folder's segment, or with `None` its manifest, while that is being received
    Incoming(Option<u64>),
    /// A manifest for the incoming segments. Once it exists, they replace what the folder held
    Imported,
    /// Space that is given up for a checkpoint when the disk is full
    Reserve,
    /// Exists from a clean stop until the next start
    Clean,
    /// Says how far the journal was synced when it last fell quiet
    Seal,
    /// Exists while a cluster's node may lack journal entries that it had synced
    Incomplete,
}

impl Name {
    fn parse(name: &str) -> Option<Self> {
        let number = name.rsplit_once('-').and_then(|(_, digits)| digits.parse().ok()).unwrap_or(0);
        let (journal, segment) = (Self::Journal(number), Self::Segment(number));
        [
            Self::Manifest,
            Self::NextManifest,
            journal,
            Self::NextJournal,
            segment,
            Self::Incoming(None),
            Self::Incoming(Some(number)),
            Self::Imported,
            Self::Reserve,
            Self::Clean,
            Self::Seal,
            Self::Incomplete,
        ]
        .into_iter()
        .find(|known| known.to_string() == name)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Manifest => f.write_str("manifest"),
            Self::NextManifest => f.write_str("manifest.next"),
            Self::Journal(number) => write!(f, "journal-{number:010}"),
            Self::NextJournal => f.write_str("journal.next"),
            Self::Segment(id) => write!(f, "segment-{id:010}"),
            Self::Incoming(None) => f.write_str("incoming"),
            Self::Incoming(Some(id)) => write!(f, "incoming-{id:010}"),
            Self::Imported => f.write_str("manifest.imported"),
            Self::Reserve => f.write_str("reserve"),
            Self::Clean => f.write_str("clean"),
            Self::Seal => f.write_str("seal"),
            Self::Incomplete => f.write_str("incomplete"),
        }
    }
}

/// The start of every file that holds data. No later version may change this layout:
/// magic (8), version (4), key (8), CRC of all that (4)
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FileHeader {
    pub(crate) version: u32,
    /// Ties the file's records to it: a journal file's salt, or a segment's id
    pub(crate) key: u64,
}

impl FileHeader {
    pub(crate) const LEN: usize = 24;
    const MAGIC: &[u8; 8] = b"ARNEB\r\n\0";

    pub(crate) fn new(key: u64) -> Self {
        Self { version: FORMAT_VERSION, key }
    }

    pub(crate) fn encode(self) -> Vec<u8> {
        let mut bytes =
            [&Self::MAGIC[..], &self.version.to_le_bytes(), &self.key.to_le_bytes()].concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let header = Self {
            version: u32::from_le_bytes(*bytes.get(8..)?.first_chunk()?),
            key: u64::from_le_bytes(*bytes.get(12..)?.first_chunk()?),
        };
        bytes.starts_with(&header.encode()).then_some(header)
    }
}

#[derive(Clone)]
pub(crate) struct Folder(Arc<dyn Disk>);

impl Folder {
    pub(crate) fn new(disk: Arc<dyn Disk>) -> Self {
        Self(disk)
    }

    pub(crate) fn path(&self, name: Name) -> PathBuf {
        self.0.path().join(name.to_string())
    }

    pub(crate) fn failed(
        &self,
        action: &'static str,
        name: Option<Name>,
    ) -> impl FnOnce(io::Error) -> StoreError {
        move |error| {
            let path = name.map_or_else(|| self.0.path().into(), |name| self.path(name));
            StoreError::Io { action, path, error }
        }
    }

    pub(crate) fn damage(&self, name: Name, detail: impl Into<String>) -> Damage {
        Damage { path: self.path(name), detail: detail.into() }
    }

    /// The store's own files in order; others are left alone
    pub(crate) fn list(&self) -> Result<Vec<Name>, StoreError> {
        let all = self.0.list().map_err(self.failed("list", None))?;
        let mut names: Vec<_> = all.iter().filter_map(|name| Name::parse(name)).collect();
        names.sort_unstable();
        Ok(names)
    }

    pub(crate) fn create(&self, name: Name) -> Result<Handle, StoreError> {
        let file = self.0.create(&name.to_string()).map_err(self.failed("create", Some(name)))?;
        Ok(Handle::new(self.clone(), name, file))
    }

    pub(crate) fn open(&self, name: Name) -> Result<Handle, StoreError> {
        let file = self.0.open(&name.to_string()).map_err(self.failed("open", Some(name)))?;
        Ok(Handle::new(self.clone(), name, file))
    }

    pub(crate) fn open_to_append(&self, name: Name) -> Result<Handle, StoreError> {
        let file = self.0.open_to_append(&name.to_string());
        Ok(Handle::new(self.clone(), name, file.map_err(self.failed("open", Some(name)))?))
    }

    pub(crate) fn open_if_present(&self, name: Name) -> Result<Option<Handle>, StoreError> {
        match self.open(name) {
            Err(error) if error.is_not_found() => Ok(None),
            opened => opened.map(Some),
        }
    }

    pub(crate) fn rename(&self, from: Name, to: Name) -> Result<(), StoreError> {
        self.0.rename(&from.to_string(), &to.to_string()).map_err(self.failed("rename", Some(from)))
    }

    /// A file that is gone already is no error
    pub(crate) fn remove(&self, name: Name) -> Result<(), StoreError> {
        match self.0.remove(&name.to_string()).map_err(self.failed("remove", Some(name))) {
            Err(error) if error.is_not_found() => Ok(()),
            removed => removed,
        }
    }

    pub(crate) fn sync(&self) -> Result<(), StoreError> {
        self.0.sync().map_err(|error| StoreError::Sync { path: self.0.path().into(), error })
    }

    pub(crate) fn open_files_max(&self) -> usize {
        self.0.open_files_max()
    }

    pub(crate) fn space(&self) -> Result<Space, StoreError> {
        self.0.space().map_err(self.failed("measure", None))
    }
}
