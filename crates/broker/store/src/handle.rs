//! An open file, whose errors name it, and whose unreadable sectors are damage and not errors.

use std::io;
use std::ops::Range;
use std::sync::Mutex;

use rustix::io::Errno;

use crate::folder::{FORMAT_VERSION, FileHeader, Folder, Name};
use crate::{File, StoreError};

/// Linux reads, caches and loses a file's content in pages of this size
const PAGE_BYTES: u64 = 4096;

/// How Linux reports a bad sector, and the file systems that have checksums a bad one
fn is_unreadable(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::IO | Errno::BADMSG | Errno::UCLEAN))
}

pub(crate) struct Handle {
    folder: Folder,
    name: Name,
    file: Box<dyn File>,
    /// Linux reports a lost write once, and calls every later sync a success
    has_failed_sync: Mutex<bool>,
}

impl Handle {
    pub(crate) fn new(folder: Folder, name: Name, file: Box<dyn File>) -> Self {
        Self { folder, name, file, has_failed_sync: Mutex::new(false) }
    }

    pub(crate) fn name(&self) -> Name {
        self.name
    }

    fn failed(&self, action: &'static str) -> impl FnOnce(io::Error) -> StoreError {
        self.folder.failed(action, Some(self.name))
    }

    pub(crate) fn size(&self) -> Result<u64, StoreError> {
        self.file.size().map_err(self.failed("measure"))
    }

    /// Fills `buffer` from `offset` on, and returns the offsets that the disk could not read
    ///
    /// Those are filled with zeros, so a checksum then finds them as it finds any other damage.
    pub(crate) fn read(
        &self,
        mut offset: u64,
        mut buffer: &mut [u8],
    ) -> Result<Vec<Range<u64>>, StoreError> {
        let mut unreadable = Vec::new();
        match self.file.read(offset, buffer) {
            Err(error) if is_unreadable(&error) => {}
            read => return read.map(|()| unreadable).map_err(self.failed("read")),
        }
        while !buffer.is_empty() {
            let len = (PAGE_BYTES - offset % PAGE_BYTES).min(buffer.len() as u64);
            let page = buffer.split_off_mut(..len as usize).expect("the buffer is that long");
            match self.file.read(offset, page) {
                Err(error) if is_unreadable(&error) => {
                    page.fill(0);
                    unreadable.push(offset..offset + len);
                }
                read => read.map_err(self.failed("read"))?,
            }
            offset += len;
        }
        Ok(unreadable)
    }

    /// The first `len` bytes, or all of a shorter file
    pub(crate) fn read_start(&self, len: u64) -> Result<Vec<u8>, StoreError> {
        let mut bytes = vec![0; self.size()?.min(len) as usize];
        self.read(0, &mut bytes).map(|_| bytes)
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
        match self.file.write(offset, bytes) {
            Err(error) if is_unreadable(&error) => self.write_whole_pages(offset, bytes),
            written => written.map_err(self.failed("write")),
        }
    }

    /// See [`File::write_out`]
    pub(crate) fn write_out(&self, offset: u64, bytes: &mut Vec<u8>) -> Result<(), StoreError> {
        match self.file.write_out(offset, bytes) {
            Err(error) if is_unreadable(&error) => {
                self.write_whole_pages(offset, bytes).map(|()| bytes.clear())
            }
            written => written.map_err(self.failed("write")),
        }
    }

    /// To write part of a page, Linux reads the rest. Only a write of all of it mends a bad one
    fn write_whole_pages(&self, offset: u64, bytes: &[u8]) -> Result<(), StoreError> {
        let (size, end) = (self.size()?, offset + bytes.len() as u64);
        let pages = offset - offset % PAGE_BYTES..end.next_multiple_of(PAGE_BYTES).min(size);
        let mut merged = vec![0; pages.end.saturating_sub(pages.start) as usize];
        self.read(pages.start, &mut merged)?;
        merged.resize(merged.len().max((end - pages.start) as usize), 0);
        merged[(offset - pages.start) as usize..][..bytes.len()].copy_from_slice(bytes);
        self.file.write(pages.start, &merged).map_err(self.failed("write"))
    }

    /// Cuts off whatever lies past `len`
    pub(crate) fn limit(&self, len: u64) -> Result<(), StoreError> {
        if self.size()? <= len {
            return Ok(());
        }
        match self.file.truncate(len) {
            // A cut in the middle of a page writes zeros to the rest of it.
            Err(error) if is_unreadable(&error) => {
                self.write_whole_pages(len, &[0])?;
                self.file.truncate(len)
            }
            cut => cut,
        }
        .map_err(self.failed("truncate"))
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
        const PIECE_BYTES: u64 = 256 << 10;
        let len = len.next_multiple_of(PAGE_BYTES);
        let mut zeros = Vec::new();
        (0..len).step_by(PIECE_BYTES as usize).try_for_each(|offset| {
            zeros.resize(PIECE_BYTES.min(len - offset) as usize, 0);
            self.write_out(offset, &mut zeros)
        })
    }

    /// Makes durable what was written through this handle. Once it has failed, it always does
    pub(crate) fn sync(&self) -> Result<(), StoreError> {
        let mut has_failed = self.has_failed_sync.lock().expect("no sync panics");
        let synced = match *has_failed {
            true => Err(io::Error::other("an earlier sync has failed")),
            false => self.file.sync(),
        };
        synced.map_err(|error| {
            *has_failed = true;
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
