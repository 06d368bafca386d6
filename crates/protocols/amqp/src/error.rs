use crate::{MethodId, TABLE_DEPTH_MAX};

/// Why some bytes are not AMQP
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// The frame's first octet is none of the four types: the peer has lost its place in the stream
    #[error("unknown frame type {0}")]
    UnknownFrameKind(u8),
    /// The peer ignored the negotiated frame size
    #[error("frame of {size} bytes is larger than the limit of {max}")]
    FrameTooLarge {
        /// The payload size that the frame announced
        size: u32,
        /// The largest payload allowed
        max: u32,
    },
    /// The frame's size is wrong, or two threads wrote to one socket at once
    #[error("frame ends in {0:#04x} instead of 0xce")]
    BadFrameEnd(u8),
    /// No such method exists in AMQP 0-9-1 or RabbitMQ's extensions
    #[error("unknown method {0}")]
    UnknownMethod(MethodId),
    /// The payload ended inside the named field
    #[error("{0} is cut short")]
    Truncated(&'static str),
    /// The payload goes on after its last field
    #[error("{0} bytes follow the last field")]
    TrailingBytes(usize),
    /// The named field must be text
    #[error("{0} is not UTF-8")]
    NotUtf8(&'static str),
    /// A table holds a type that RabbitMQ's dialect lacks
    #[error("unknown field type {0:#04x} in a table")]
    UnknownFieldType(u8),
    /// Tables and arrays are nested more than [`TABLE_DEPTH_MAX`] deep
    #[error("tables are nested more than {TABLE_DEPTH_MAX} deep")]
    TooDeep,
    /// Only the basic class carries content
    #[error("content header for class {0}, where only class 60 has content")]
    NotBasicClass(u16),
}
