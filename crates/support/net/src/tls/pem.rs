//! Reads PEM files. The parser's own errors are dropped, since they may quote a line of a key.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::TlsError;

/// Several times a system's whole bundle of authorities
const FILE_MIB_MAX: u64 = 4;

/// A file as it was read
#[derive(PartialEq)]
pub(super) struct Pem {
    pub(super) path: PathBuf,
    bytes: Vec<u8>,
}

impl Pem {
    pub(super) fn read(path: &Path) -> Result<Self, TlsError> {
        let (mut bytes, bytes_max) = (Vec::new(), FILE_MIB_MAX << 20);
        let read = File::open(path).and_then(|it| it.take(bytes_max + 1).read_to_end(&mut bytes));
        if read.map_err(|error| TlsError::new(path, error))? as u64 > bytes_max {
            return Err(TlsError::new(path, format!("it is larger than {FILE_MIB_MAX} MiB")));
        }
        // Behind a byte order mark, the first block would be skipped as a comment.
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).into();
        Ok(Self { path: path.into(), bytes })
    }

    /// At least one
    pub(super) fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, TlsError> {
        let all = CertificateDer::pem_slice_iter(&self.bytes).collect::<Result<Vec<_>, _>>().ok();
        let all = all.filter(|all| !all.is_empty());
        all.ok_or_else(|| self.error("expected whole certificates in PEM form"))
    }

    pub(super) fn private_key(&self) -> Result<PrivateKeyDer<'static>, TlsError> {
        PrivateKeyDer::from_pem_slice(&self.bytes).map_err(|_| {
            self.error(match String::from_utf8_lossy(&self.bytes).contains("ENCRYPTED") {
                true => "the key has a passphrase. Remove it with `openssl pkey -in OLD -out NEW`",
                false => "expected a private key in PEM form, with no passphrase",
            })
        })
    }

    pub(super) fn error(&self, problem: impl ToString) -> TlsError {
        TlsError::new(&self.path, problem)
    }
}
