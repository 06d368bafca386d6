//! Getting an image's bytes into a file, and checking them against Glance's hash.
//!
//! The file is named after the operation, and its length says how far the download has come. A
//! node that takes the operation over from another has no such file, and starts again.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use md5::{Digest, Md5};
use ring::digest;

use super::{ImageWork, is_zeros};
use crate::db::Database;
use crate::driver::{Blocks, Error, Result};
use crate::model::{Hash, ImageSource};
use crate::peers::PeerError;

const CHUNK_BYTES: usize = 1 << 20;
const CHUNKS_AHEAD_MAX: usize = 4;
/// How often a job that waits for Glance checks whether to stop
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

type Arrivals = Receiver<io::Result<Vec<u8>>>;

impl ImageWork<'_> {
    /// Returns the whole image, checked. `report` is told how many bytes have come.
    pub(super) fn download(
        &self,
        image: &ImageSource,
        report: &dyn Fn(u64) -> Result<()>,
    ) -> Result<File> {
        let file = self.open_download()?;
        let is_resumed = file.size_bytes()? > 0;
        if self.complete(&file, image, report)? {
            return Ok(file);
        }
        // A power cut may have damaged the earlier part, which is never synced.
        file.set_len(0)?;
        if is_resumed && self.complete(&file, image, report)? {
            return Ok(file);
        }
        Err(Error::Refused(format!("The bytes of image {} do not match its hash.", image.id)))
    }

    pub(super) fn discard_download(&self) {
        // What cannot be removed now is left to `remove_abandoned`.
        _ = self.download_path().map(fs::remove_file);
    }

    fn download_path(&self) -> Option<PathBuf> {
        Some(self.settings.download_folder.as_ref()?.join(&self.operation.id))
    }

    fn open_download(&self) -> Result<File> {
        let path = self.download_path();
        let path =
            path.ok_or_else(|| Error::Refused("The backend has no folder for images.".into()))?;
        DirBuilder::new().recursive(true).mode(0o700).create(path.with_file_name(""))?;
        Ok(File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(path)?)
    }

    /// Adds what the file lacks, and returns whether it then has the right hash
    fn complete(
        &self,
        file: &File,
        image: &ImageSource,
        report: &dyn Fn(u64) -> Result<()>,
    ) -> Result<bool> {
        let mut hasher = image.hash.as_ref().map(Hasher::new).transpose()?;
        let mut hash = |bytes: &[u8]| hasher.iter_mut().for_each(|it| it.update(bytes));
        let (kept_bytes, mut buffer) =
            (file.size_bytes()?.min(image.size_bytes), vec![0; CHUNK_BYTES]);
        for (offset, length) in chunks(0, kept_bytes) {
            self.progress.check()?;
            file.read_at(&mut buffer[..length], offset)?;
            hash(&buffer[..length]);
        }
        if kept_bytes < image.size_bytes {
            self.check_room(file, image.size_bytes - kept_bytes)?;
            let arrivals = self.fetch_from(image, kept_bytes)?;
            for (offset, length) in chunks(kept_bytes, image.size_bytes) {
                self.progress.throttle(length as u64)?;
                // Other downloads take from the same room.
                self.check_room(file, length as u64)?;
                let chunk = &self.next_chunk(&arrivals, offset > kept_bytes)?;
                report(offset)?;
                hash(chunk);
                match is_zeros(chunk) {
                    true => file.set_len(offset + length as u64)?,
                    false => file.write_at(chunk, offset)?,
                }
            }
        }
        Ok(hasher.map(Hasher::finish).as_ref() == image.hash.as_ref().map(|hash| &hash.hex))
    }

    /// Reads on a thread of its own, so that a silent Glance does not delay a cancel
    fn fetch_from(&self, image: &ImageSource, offset: u64) -> Result<Arrivals> {
        let (current, pass) = self.revisit(&image.id, &image.token)?;
        if current.status != "active" || current.version() != image.version {
            return Err(Error::Refused(format!(
                "Image {} has changed, or is not active.",
                image.id
            )));
        }
        let download = self.settings.peers.glance().download(&pass, offset);
        let (mut body, start) = download.map_err(|error| self.glance_failed(error))?;
        let ((sender, arrivals), end) = (mpsc::sync_channel(CHUNKS_AHEAD_MAX), image.size_bytes);
        thread::Builder::new().name("download".into()).spawn(move || {
            for (_, length) in chunks(start, offset).chain(chunks(offset, end)) {
                let mut chunk = vec![0; length];
                if sender.send(body.read_exact(&mut chunk).map(|()| chunk)).is_err() {
                    return;
                }
            }
        })?;
        for _ in chunks(start, offset) {
            self.next_chunk(&arrivals, false)?;
        }
        Ok(arrivals)
    }

    fn next_chunk(&self, arrivals: &Arrivals, has_gained: bool) -> Result<Vec<u8>> {
        loop {
            self.progress.check()?;
            match arrivals.recv_timeout(CHECK_INTERVAL) {
                Ok(chunk) => return chunk.map_err(|_| self.broke_off(has_gained)),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Error::failed("the download's thread ended"));
                }
            }
        }
    }

    /// A download that still gains on each attempt is never given up
    fn broke_off(&self, has_gained: bool) -> Error {
        let error = PeerError::Unavailable("Glance", "the download broke off or stalled".into());
        if !has_gained {
            return self.glance_failed(error);
        }
        // Saving tells the node that the operation has moved on.
        self.progress
            .save(self.progress.checkpoint())
            .err()
            .unwrap_or_else(|| Error::transient(error))
    }

    fn check_room(&self, file: &File, needed_bytes: u64) -> Result<()> {
        let disk = rustix::fs::fstatvfs(file)?;
        let free_bytes = disk.f_bavail.saturating_mul(disk.f_frsize);
        if free_bytes.saturating_sub(self.settings.free_bytes_min) < needed_bytes {
            return Err(Error::Refused(
                "The volume's node has no room to download the image.".into(),
            ));
        }
        Ok(())
    }
}

/// Removes the downloads of operations that are over, such as those that another node finished
pub(super) async fn remove_abandoned(folder: &Path, database: &Database) -> Result<()> {
    let folder = folder.to_owned();
    let list = move || fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>();
    let mut files = match tokio::task::spawn_blocking(list).await.map_err(Error::failed)? {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        files => files?,
    };
    if files.is_empty() {
        return Ok(());
    }
    // The files are listed first, so that each is older than this view of the operations.
    let current = database.read(|tx| tx.column::<String>("SELECT id FROM operations", &[]));
    let current = HashSet::<_>::from_iter(current.await.map_err(Error::transient)?);
    files.retain(|file| {
        let name = file.file_name().to_string_lossy().into_owned();
        uuid::Uuid::try_parse(&name).is_ok() && !current.contains(&name)
    });
    // Its own job may be removing it too.
    let remove = move || files.iter().for_each(|file| _ = fs::remove_file(file.path()));
    tokio::task::spawn_blocking(remove).await.map_err(Error::failed)
}

/// Returns the offset and the length of each chunk
fn chunks(start: u64, end: u64) -> impl Iterator<Item = (u64, usize)> {
    let length = move |offset: u64| (end - offset).min(CHUNK_BYTES as u64) as usize;
    (start..end).step_by(CHUNK_BYTES).map(move |offset| (offset, length(offset)))
}

enum Hasher {
    Md5(Md5),
    Sha(digest::Context),
}

impl Hasher {
    fn new(hash: &Hash) -> Result<Self> {
        Ok(Self::Sha(digest::Context::new(match hash.algorithm.as_str() {
            "md5" => return Ok(Self::Md5(Md5::new())),
            "sha1" => &digest::SHA1_FOR_LEGACY_USE_ONLY,
            "sha256" => &digest::SHA256,
            "sha384" => &digest::SHA384,
            "sha512" => &digest::SHA512,
            other => {
                return Err(Error::Refused(format!(
                    "The image's hash, {other}, cannot be checked."
                )));
            }
        })))
    }

    fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Md5(md5) => md5.update(bytes),
            Self::Sha(sha) => sha.update(bytes),
        }
    }

    /// In lower-case hex
    fn finish(self) -> String {
        let bytes = match self {
            Self::Md5(md5) => md5.finalize().to_vec(),
            Self::Sha(sha) => sha.finish().as_ref().to_vec(),
        };
        bytes.iter().map(|byte| format!("{byte:02x}")).collect()
    }
}
