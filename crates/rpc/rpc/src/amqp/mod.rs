//! The part of an AMQP 0-9-1 client that oslo.messaging's protocol needs.
//!
//! An operation appends its frames to the connection's output at once, under a short lock, and only
//! then waits. So operations reach the broker in the order in which they were begun, many share one
//! write, and dropping a future at any point leaves the connection sound.

mod channel;
mod connection;
mod delivery;
mod driver;
mod framing;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
mod handshake;
#[cfg(test)]
mod tests;

pub(crate) use channel::{Channel, Confirm, OwnedChannel, Publish};
pub(crate) use connection::Connection;
pub(crate) use delivery::{Delivery, Sink};
pub(crate) use framing::{Assembler, Content, FrameReader};
pub(crate) use handshake::{Login, Mechanism, Tuning, handshake};

use arneb_amqp::ReplyCode;

/// Why a channel or a connection is of no more use
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Fault {
    /// Trying again, on a new connection or channel, may work
    #[error("{0}")]
    Lost(String),
    /// The broker said no to a login or to an operation
    #[error("{text}")]
    Refused { code: u16, text: String },
}

impl Fault {
    fn lost(reason: impl ToString) -> Self {
        Self::Lost(reason.to_string())
    }

    fn refused(code: u16, text: &[u8]) -> Self {
        Self::Refused { code, text: String::from_utf8_lossy(text).into_owned() }
    }

    /// Tells whether trying again is futile
    ///
    /// It isn't for what is missing and can be declared, nor for a stream that is still starting.
    pub(crate) fn is_final(&self) -> bool {
        matches!(self, Self::Refused { code, text }
            if *code != ReplyCode::NotFound as u16 && !text.contains("have a running replica"))
    }
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        Self::lost(error)
    }
}

impl From<arneb_amqp::DecodeError> for Fault {
    fn from(error: arneb_amqp::DecodeError) -> Self {
        Self::Lost(format!("the peer doesn't speak AMQP 0-9-1: {error}"))
    }
}
