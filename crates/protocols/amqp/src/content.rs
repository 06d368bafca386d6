//! What follows a method that carries a message: one header frame, then the body's frames.

use crate::wire::{Reader, put_long, put_short};
use crate::{DecodeError, FRAME_END, FRAME_OVERHEAD_BYTES, FrameKind, Table, Value};

const BASIC_CLASS: u16 = 60;

/// The payload of a header frame
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContentHeader<'a> {
    /// How many bytes the body frames will bring
    pub body_len: u64,
    /// Not checked yet: the input of [`Properties::decode`]
    pub properties: &'a [u8],
}

impl<'a> ContentHeader<'a> {
    /// Decodes the payload of a header frame
    #[inline(always)]
    pub fn decode(payload: &'a [u8]) -> Result<Self, DecodeError> {
        let mut reader = Reader::new(payload);
        let class = reader.u16("class")?;
        let _weight = reader.u16("weight")?;
        let body_len = reader.u64("body size")?;
        if class != BASIC_CLASS {
            return Err(DecodeError::NotBasicClass(class));
        }
        Ok(Self { body_len, properties: reader.rest() })
    }
}

/// Appends a header frame, given properties in the form that [`Properties::encode`] writes
#[inline]
pub fn encode_header_frame(channel: u16, properties: &[u8], body_len: usize, out: &mut Vec<u8>) {
    let mut fixed = [0; 12];
    fixed[..2].copy_from_slice(&BASIC_CLASS.to_be_bytes());
    fixed[4..].copy_from_slice(&(body_len as u64).to_be_bytes());
    FrameKind::Header.encode_head(channel, fixed.len() + properties.len(), out);
    out.extend_from_slice(&fixed);
    out.extend_from_slice(properties);
    out.push(FRAME_END);
}

/// Appends `body` in as many frames as `frame_max` requires: none, if it is empty
#[inline]
pub fn encode_body_frames(channel: u16, body: &[u8], frame_max: u32, out: &mut Vec<u8>) {
    for piece in body.chunks(frame_max as usize - FRAME_OVERHEAD_BYTES) {
        FrameKind::Body.encode_head(channel, piece.len(), out);
        out.extend_from_slice(piece);
        out.push(FRAME_END);
    }
}

/// A type that a property can have
trait Property<'a>: Sized {
    fn decode(reader: &mut Reader<'a>, name: &'static str) -> Result<Self, DecodeError>;
    fn encode(self, out: &mut Vec<u8>);
}

impl<'a> Property<'a> for &'a [u8] {
    #[inline]
    fn decode(reader: &mut Reader<'a>, name: &'static str) -> Result<Self, DecodeError> {
        reader.short(name)
    }
    fn encode(self, out: &mut Vec<u8>) {
        put_short(out, self);
    }
}

impl<'a> Property<'a> for Table<'a> {
    #[inline]
    fn decode(reader: &mut Reader<'a>, name: &'static str) -> Result<Self, DecodeError> {
        Table::decode(reader.long(name)?)
    }
    fn encode(self, out: &mut Vec<u8>) {
        put_long(out, self.as_bytes());
    }
}

impl Property<'_> for u8 {
    #[inline]
    fn decode(reader: &mut Reader<'_>, name: &'static str) -> Result<Self, DecodeError> {
        reader.u8(name)
    }
    fn encode(self, out: &mut Vec<u8>) {
        out.push(self);
    }
}

impl Property<'_> for u64 {
    #[inline]
    fn decode(reader: &mut Reader<'_>, name: &'static str) -> Result<Self, DecodeError> {
        reader.u64(name)
    }
    fn encode(self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.to_be_bytes());
    }
}

macro_rules! properties {
    ($($(#[$doc:meta])* $bit:literal $name:ident: $type:ty,)*) => {
        /// A message's properties
        ///
        /// The short strings are bytes, since clients do put binary ids in them.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct Properties<'a> {
            $($(#[$doc])* pub $name: Option<$type>,)*
        }

        impl<'a> Properties<'a> {
            /// Decodes and checks the flags and the properties that they announce
            #[inline(always)]
            pub fn decode(bytes: &'a [u8]) -> Result<Self, DecodeError> {
                let mut reader = Reader::new(bytes);
                let flags = reader.u16("property flags")?;
                let properties = Self {
                    $($name: match flags & (1 << $bit) {
                        0 => None,
                        _ => Some(Property::decode(&mut reader, stringify!($name))?),
                    },)*
                };
                reader.finish().map(|()| properties)
            }

            /// Appends the flags and the properties that are set
            ///
            /// # Panics
            /// If a short string is longer than 255 bytes.
            pub fn encode(&self, out: &mut Vec<u8>) {
                let flags = $(u16::from(self.$name.is_some()) << $bit)|*;
                out.extend_from_slice(&flags.to_be_bytes());
                $(if let Some(value) = self.$name {
                    Property::encode(value, out);
                })*
            }
        }
    };
}

properties! {
    /// The body's MIME type
    15 content_type: &'a [u8],
    /// The body's MIME encoding
    14 content_encoding: &'a [u8],
    /// The application's own fields, and RabbitMQ's `x-` ones
    13 headers: Table<'a>,
    /// [`Properties::PERSISTENT`], or else transient
    12 delivery_mode: u8,
    /// Higher goes first in a priority queue
    11 priority: u8,
    /// Ties a reply to its request
    10 correlation_id: &'a [u8],
    /// Where a reply should go
    9 reply_to: &'a [u8],
    /// The time to live, as a decimal number of milliseconds
    8 expiration: &'a [u8],
    /// The application's name for this message
    7 message_id: &'a [u8],
    /// Seconds since 1970
    6 timestamp: u64,
    /// The property that AMQP calls `type`
    5 kind: &'a [u8],
    /// Must be the publisher's login
    4 user_id: &'a [u8],
    /// The publishing application
    3 app_id: &'a [u8],
    /// Reserved
    2 cluster_id: &'a [u8],
}

impl<'a> Properties<'a> {
    /// The delivery mode of a message that is to survive a restart
    pub const PERSISTENT: u8 = 2;

    /// Those that are set, by the names that RabbitMQ shows them under
    pub fn fields(&self) -> impl Iterator<Item = (&'static str, Value<'a>)> + use<'a> {
        let text = |bytes: Option<&'a [u8]>| bytes.map(Value::String);
        let number = |byte: Option<u8>| byte.map(|it| Value::I32(it.into()));
        let all = [
            ("content_type", text(self.content_type)),
            ("content_encoding", text(self.content_encoding)),
            ("headers", self.headers.map(Value::Table)),
            ("delivery_mode", number(self.delivery_mode)),
            ("priority", number(self.priority)),
            ("correlation_id", text(self.correlation_id)),
            ("reply_to", text(self.reply_to)),
            ("expiration", text(self.expiration)),
            ("message_id", text(self.message_id)),
            ("timestamp", self.timestamp.map(|it| Value::I64(it.cast_signed()))),
            ("type", text(self.kind)),
            ("user_id", text(self.user_id)),
            ("app_id", text(self.app_id)),
            ("cluster_id", text(self.cluster_id)),
        ];
        all.into_iter().filter_map(|(name, value)| Some((name, value?)))
    }

    /// The wire form, in a buffer of its own
    pub fn to_vec(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.encode(&mut out);
        out
    }
}
