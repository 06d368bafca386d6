//! The AMQP 1.0 wire format, and its messages as the broker keeps them.
//!
//! This crate does no I/O. A [`Value`] borrows from its input and is decoded one level at a time,
//! so a message can be passed on with its body unread. [`Fields`] writes lists and maps. [`Frame`]
//! cuts a frame off a buffer, and [`Sections`] a message into its parts. [`convert`] turns those
//! into the engine's message and back, for AMQP 1.0 and for the stream protocol.

pub mod convert;
pub mod descriptor;
mod frame;
mod sections;
mod value;
mod writing;

pub use frame::{AMQP_HEADER, EMPTY_FRAME, Frame, SASL_HEADER, put_frame};
pub use sections::Sections;
pub use value::{DEPTH_MAX, Descriptor, Items, Value};
pub use writing::Fields;

/// Why some bytes are not AMQP 1.0
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's text says what it is")]
pub enum Error {
    #[error(transparent)]
    Cut(#[from] arneb_amqp::DecodeError),
    #[error("unknown type code {0:#04x}")]
    UnknownType(u8),
    #[error("values are nested more than {DEPTH_MAX} deep")]
    TooDeep,
    #[error("a list, a map or an array does not have as many values as it says")]
    BadCount,
    #[error("a frame of {len} bytes is larger than the limit of {max}")]
    FrameTooLarge { len: u32, max: u32 },
    #[error("a message has a section twice, or sections that do not go together")]
    OutOfOrder,
    #[error("{0}")]
    Malformed(&'static str),
}
