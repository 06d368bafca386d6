use std::io;
use std::time::Duration;

use arneb_net::{TlsError, explain_handshake};

use crate::Fault;

/// Why a run gave no figures. No variant holds a password.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message says what it means")]
pub enum Error {
    #[error("bad URL: {0} (expected amqp[s]://USER:PASSWORD@HOST:PORT/VHOST, percent-encoded)")]
    Url(String),
    #[error(transparent)]
    CaFile(TlsError),
    #[error("{0}")]
    Settings(String),
    #[error("cannot connect to {address}: {cause}")]
    Connect { address: String, cause: io::Error },
    #[error("the connection failed: {0}")]
    Io(io::Error),
    #[error("TLS failed: {0}")]
    Tls(io::Error),
    #[error("the broker hung up without a reason")]
    HungUp,
    #[error(
        "the server sent no AMQP 0-9-1 greeting (check the port, and amqp:// against amqps://)"
    )]
    NoGreeting,
    #[error("the broker sent a malformed frame: {0}")]
    Malformed(arneb_amqp::DecodeError),
    #[error("the broker sent something malformed: {0}")]
    Unreadable(String),
    #[error("the broker sent an unexpected {0}")]
    Unexpected(&'static str),
    #[error("the broker refused: {code} {text}")]
    Refused { code: u16, text: String },
    #[error("the broker has blocked publishers for {waited:?}: {reason}")]
    Blocked { reason: String, waited: Duration },
    #[error("no progress for {waited:?} while waiting for {awaited}")]
    Stalled { awaited: &'static str, waited: Duration },
    #[error("check failed: {0}")]
    Fault(Fault),
    #[error("cannot measure process {pid} through /proc: {cause}")]
    Process { pid: u32, cause: io::Error },
    #[error("interrupted")]
    Interrupted,
    #[error("{cause}; queues and exchanges named {prefix}* may be left on the broker")]
    LeftBehind { cause: Box<Error>, prefix: String },
}

impl Error {
    pub(crate) fn tls(error: rustls::Error) -> Self {
        Self::Tls(explain_handshake(io::Error::other(error)))
    }
}

// Not `#[from]`, which would make the cause a source too, and so print it twice in a chain.
impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<arneb_amqp::DecodeError> for Error {
    fn from(error: arneb_amqp::DecodeError) -> Self {
        Self::Malformed(error)
    }
}

/// The broker's words, made safe for a terminal
pub(crate) fn printable(text: &[u8]) -> String {
    String::from_utf8_lossy(text).replace(char::is_control, " ")
}
