//! What the files are called and how each begins, and errors that name the file.

use std::fmt;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use crate::{Damage, Disk, File, Space, StoreError};

/// The version of the files that this release writes
pub(crate) const FORMAT_VERSION: u32 = 1;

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

    fn decode(bytes: &[u8]) -> Option<Self> {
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

    fn path(&self, name: Name) -> PathBuf {
        self.0.path().join(name.to_string())
    }

    fn failed(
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
        Ok(Handle { folder: self.clone(), name, file })
    }

    pub(crate) fn open(&self, name: Name) -> Result<Handle, StoreError> {
        let file = self.0.open(&name.to_string()).map_err(self.failed("open", Some(name)))?;
        Ok(Handle { folder: self.clone(), name, file })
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

    pub(crate) fn space(&self) -> Result<Space, StoreError> {
        self.0.space().map_err(self.failed("measure", None))
    }
}

/// An open file
pub(crate) struct Handle {
    folder: Folder,
    name: Name,
    file: Box<dyn File>,
}

impl Handle {
    fn failed(&self, action: &'static str) -> impl FnOnce(io::Error) -> StoreError {
        self.folder.failed(action, Some(self.name))
    }

    pub(crate) fn size(&self) -> Result<u64, StoreError> {
        self.file.size().map_err(self.failed("measure"))
    }

    pub(crate) fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<(), StoreError> {
        self.file.read(offset, buffer).map_err(self.failed("read"))
    }

    /// The first `len` bytes, or all of a shorter file
    pub(crate) fn read_start(&self, len: u64) -> Result<Vec<u8>, StoreError> {
        let mut bytes = vec![0; self.size()?.min(len) as usize];
        self.read(0, &mut bytes).map(|()| bytes)
    }

    /// Returns `None` for a damaged header, and refuses one from a later release
    pub(crate) fn header(&self) -> Result<Option<FileHeader>, StoreError> {
        match FileHeader::decode(&self.read_start(FileHeader::LEN as u64)?) {
            Some(FileHeader { version, .. }) if version > FORMAT_VERSION => {
                Err(StoreError::NewerFormat { path: self.folder.path(self.name), found: version })
            }
            header => Ok(header),
        }
    }

    pub(crate) fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), StoreError> {
        self.file.write(offset, bytes).map_err(self.failed("write"))
    }

    /// Cuts off whatever lies past `len`
    pub(crate) fn limit(&self, len: u64) -> Result<(), StoreError> {
        if self.size()? > len {
            self.file.truncate(len).map_err(self.failed("truncate"))?;
        }
        Ok(())
    }

    /// Takes space for `len` bytes
    pub(crate) fn allocate(&self, len: u64) -> Result<(), StoreError> {
        match self.file.allocate(len) {
            // Network file systems often lack `fallocate`.
            Err(error) if error.kind() == io::ErrorKind::Unsupported => self.fill(len),
            allocated => allocated.map_err(self.failed("allocate")),
        }
    }

    /// Writes `len` zeros, after which an overwrite has no metadata to sync
    pub(crate) fn fill(&self, len: u64) -> Result<(), StoreError> {
        // Small writes leave small pages in the cache, and a sync writes whole dirty pages.
        const ZEROS: &[u8] = &[0; 4096];
        (0..len).step_by(ZEROS.len()).try_for_each(|offset| self.write(offset, ZEROS))
    }

    pub(crate) fn sync(&self) -> Result<(), StoreError> {
        self.file.sync().map_err(|error| {
            // Linux marks the pages that it failed to write as clean, and goes on serving them. The
            // next process would replay those, and its sync would succeed without writing them.
            // Of other files, recovery reads only what has been synced.
            if matches!(self.name, Name::Journal(_)) {
                _ = self.file.evict();
            }
            StoreError::Sync { path: self.folder.path(self.name), error }
        })
    }
}
