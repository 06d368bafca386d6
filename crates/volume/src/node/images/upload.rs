//! Sending a volume to Glance. Glance cannot resume an upload, so each attempt sends all of it.

use std::io::{self, Cursor, Read};

use super::ImageWork;
use super::qcow2::Layout;
use crate::driver::{Access, Blocks, Error, Progress, Result};
use crate::model::{DiskFormat, ImageTarget};
use crate::peers::PeerError;

const CHUNK_BYTES: u64 = 4 << 20;

impl ImageWork<'_> {
    pub(in crate::node) fn upload(&self, image: &ImageTarget) -> Result<()> {
        let disk = self.driver.open(self.disk(), Access::Read)?;
        if image.format == DiskFormat::Qcow2 {
            let layout = Layout::of(&*disk, self.progress)?;
            self.send(image, layout.file_bytes(), layout.pieces(&*disk))
        } else {
            let size_bytes = disk.size_bytes()?;
            self.send(image, size_bytes, raw_pieces(&*disk, size_bytes))
        }
    }

    fn send(
        &self,
        image: &ImageTarget,
        size_bytes: u64,
        pieces: impl Iterator<Item = Result<Vec<u8>>>,
    ) -> Result<()> {
        let (current, pass) = self.revisit(&image.id, &image.token)?;
        match current.status.as_str() {
            "queued" => {}
            // An earlier attempt got through, and did not hear so.
            "active" if current.size == Some(size_bytes) => return Ok(()),
            "saving" => {
                let reason = "it still waits for the rest of an earlier attempt".into();
                return Err(self.glance_failed(PeerError::Unavailable("Glance", reason)));
            }
            _ => return Err(Error::Refused(format!("Image {} takes no data any more.", image.id))),
        }
        let (progress, piece) = (self.progress, Cursor::default());
        let mut body = Body { pieces, piece, progress, sent_bytes: 0, size_bytes, failure: None };
        let sent = self.settings.peers.glance().upload(
            &pass,
            image.store.as_deref(),
            size_bytes,
            &mut body,
        );
        body.failure.map_or_else(|| sent.map_err(|error| self.glance_failed(error)), Err)
    }
}

fn raw_pieces(disk: &dyn Blocks, size_bytes: u64) -> impl Iterator<Item = Result<Vec<u8>>> {
    (0..size_bytes).step_by(CHUNK_BYTES as usize).map(move |offset| {
        let mut piece = vec![0; CHUNK_BYTES.min(size_bytes - offset) as usize];
        disk.read_at(&mut piece, offset).map(|()| piece)
    })
}

/// A request's body, which is made piece by piece as it is sent
struct Body<'a, I> {
    pieces: I,
    piece: Cursor<Vec<u8>>,
    progress: &'a Progress,
    sent_bytes: u64,
    size_bytes: u64,
    /// Why it broke off, which the HTTP client would blame on Glance
    failure: Option<Error>,
}

impl<I: Iterator<Item = Result<Vec<u8>>>> Body<'_, I> {
    fn advance(&mut self) -> Result<()> {
        let piece = self.pieces.next().transpose()?.unwrap_or_default();
        self.progress.throttle(piece.len() as u64)?;
        self.progress.report(self.sent_bytes, self.size_bytes)?;
        self.sent_bytes += piece.len() as u64;
        self.piece = Cursor::new(piece);
        Ok(())
    }
}

impl<I: Iterator<Item = Result<Vec<u8>>>> Read for Body<'_, I> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.piece.position() == self.piece.get_ref().len() as u64
            && let Err(error) = self.advance()
        {
            let text = error.to_string();
            self.failure = Some(error);
            return Err(io::Error::other(text));
        }
        self.piece.read(buffer)
    }
}
