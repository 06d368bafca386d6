//! The AMQP 0-9-1 wire format, as RabbitMQ and its clients speak it.
//!
//! This crate does no I/O. [`Frame::decode`] cuts one frame off a buffer; its payload is a
//! [`Method`], a [`ContentHeader`] with its [`Properties`], or a piece of a body. Decoders borrow
//! from their input, allocate nothing and cannot panic on it. Encoders append to a `Vec<u8>`.
//!
//! ```
//! use arneb_amqp::{Frame, Method};
//!
//! let mut wire = Vec::new();
//! Method::BasicAck { delivery_tag: 7, multiple: true }.encode_frame(1, &mut wire);
//!
//! let frame = Frame::decode(&wire, 8192)?.expect("the whole frame is there");
//! assert_eq!(frame.wire_len(), wire.len());
//! assert_eq!(Method::decode(frame.payload)?, Method::BasicAck { delivery_tag: 7, multiple: true });
//! # Ok::<(), arneb_amqp::DecodeError>(())
//! ```

mod content;
mod error;
mod frame;
#[cfg(feature = "json")]
pub mod json;
mod method;
mod publish;
mod reply;
mod table;
mod wire;

pub use content::{ContentHeader, Properties, encode_body_frames, encode_header_frame};
pub use error::DecodeError;
pub use frame::{FRAME_END, FRAME_OVERHEAD_BYTES, Frame, FrameKind, HEARTBEAT, PROTOCOL_HEADER};
pub use method::{Method, MethodId};
pub use publish::Publish;
pub use reply::ReplyCode;
pub use table::{Array, ArrayBuf, TABLE_DEPTH_MAX, Table, TableBuf, Value};
pub use wire::{Reader, SHORT_STRING_BYTES_MAX};
