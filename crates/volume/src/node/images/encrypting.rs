//! Making an encrypted volume, blank or with an image's bytes.

use super::ImageWork;
use crate::driver::{Access, Blocks, Buffer, Error, Result};
use crate::luks::{HEADER_BYTES, Payload};
use crate::model::GIB;
use crate::peers::{Passphrase, PeerError};

const CHUNK_BYTES: usize = 4 << 20;
/// A whole number of sectors, and what direct I/O asks for
const WRITE_UNIT_BYTES: usize = 4096;

impl ImageWork<'_> {
    pub(in crate::node) fn create_encrypted(&self) -> Result<()> {
        let passphrase =
            self.passphrase()?.ok_or_else(|| Error::failed("the volume has no key"))?;
        self.driver.create(self.disk(), self.size_gib(), None, self.progress)?;
        self.format(None, &passphrase)
    }

    /// Returns `None` if the volume is not encrypted
    pub(super) fn passphrase(&self) -> Result<Option<Passphrase>> {
        let Some(key_id) = &self.volume.encryption_key_id else { return Ok(None) };
        let token = self
            .operation
            .key_token
            .as_ref()
            .ok_or_else(|| Error::failed("no token for the key"))?;
        self.settings.peers.barbican().passphrase(key_id, token).map(Some).map_err(|error| {
            match error {
                PeerError::Unavailable(..) => Error::transient(error),
                _ => Error::Refused(format!("The volume's key could not be read: {error}.")),
            }
        })
    }

    /// What a server sees of the volume
    pub(super) fn payload_bytes(&self) -> u64 {
        self.size_gib() * GIB - HEADER_BYTES
    }

    /// Holes are written too, since bytes that were not would be decrypted to noise
    pub(super) fn format(
        &self,
        source: Option<&dyn Blocks>,
        passphrase: &Passphrase,
    ) -> Result<()> {
        let disk = self.driver.open(self.disk(), Access::Write)?;
        self.progress.check()?;
        let payload = Payload::format(&*disk, passphrase.reveal())?;
        if let Some(source) = source {
            let (size_bytes, mut buffer) = (source.size_bytes()?, Buffer::new(CHUNK_BYTES));
            for start in (0..size_bytes).step_by(CHUNK_BYTES) {
                let length = (size_bytes - start).min(CHUNK_BYTES as u64) as usize;
                let chunk = &mut buffer[..length.next_multiple_of(WRITE_UNIT_BYTES)];
                self.progress.throttle(length as u64)?;
                source.read_at(&mut chunk[..length], start)?;
                chunk[length..].fill(0);
                self.progress.report(start, size_bytes)?;
                payload.write_at(chunk, start)?;
            }
        }
        disk.flush()
    }
}
