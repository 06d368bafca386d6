//! The wire format: a length, a key, a version, and in most frames a correlation id.

use arneb_amqp::{DecodeError, Reader};

/// The commands. A response has the top bit set too
#[expect(missing_docs, reason = "the names are the protocol's")]
pub mod key {
    pub const DECLARE_PUBLISHER: u16 = 1;
    pub const PUBLISH: u16 = 2;
    pub const PUBLISH_CONFIRM: u16 = 3;
    pub const PUBLISH_ERROR: u16 = 4;
    pub const QUERY_PUBLISHER_SEQUENCE: u16 = 5;
    pub const DELETE_PUBLISHER: u16 = 6;
    pub const SUBSCRIBE: u16 = 7;
    pub const DELIVER: u16 = 8;
    pub const CREDIT: u16 = 9;
    pub const STORE_OFFSET: u16 = 10;
    pub const QUERY_OFFSET: u16 = 11;
    pub const UNSUBSCRIBE: u16 = 12;
    pub const CREATE: u16 = 13;
    pub const DELETE: u16 = 14;
    pub const METADATA: u16 = 15;
    pub const METADATA_UPDATE: u16 = 16;
    pub const PEER_PROPERTIES: u16 = 17;
    pub const SASL_HANDSHAKE: u16 = 18;
    pub const SASL_AUTHENTICATE: u16 = 19;
    pub const TUNE: u16 = 20;
    pub const OPEN: u16 = 21;
    pub const CLOSE: u16 = 22;
    pub const HEARTBEAT: u16 = 23;
    pub const ROUTE: u16 = 24;
    pub const PARTITIONS: u16 = 25;
    pub const CONSUMER_UPDATE: u16 = 26;
    pub const EXCHANGE_COMMAND_VERSIONS: u16 = 27;
    pub const STREAM_STATS: u16 = 28;
    pub const CREATE_SUPER_STREAM: u16 = 29;
    pub const DELETE_SUPER_STREAM: u16 = 30;
    pub const RESPONSE: u16 = 0x8000;
}

/// What a response says
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are the protocol's")]
pub enum Code {
    Ok = 1,
    StreamDoesNotExist = 2,
    SubscriptionIdAlreadyExists = 3,
    SubscriptionIdDoesNotExist = 4,
    StreamAlreadyExists = 5,
    StreamNotAvailable = 6,
    SaslMechanismNotSupported = 7,
    AuthenticationFailure = 8,
    VirtualHostAccessFailure = 12,
    UnknownFrame = 13,
    FrameTooLarge = 14,
    InternalError = 15,
    AccessRefused = 16,
    PreconditionFailed = 17,
    PublisherDoesNotExist = 18,
    NoOffset = 19,
}

/// The most items in any list but those of messages and ids
pub const LIST_COUNT_MAX: usize = 16_384;
/// What a chunk has before its entries
pub const CHUNK_HEADER_BYTES: usize = 48;

/// Why a connection has to end
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's text says what it is")]
pub enum Error {
    #[error(transparent)]
    Malformed(#[from] DecodeError),
    #[error("a frame of {len} bytes is larger than the limit of {max}")]
    FrameTooLarge { len: u32, max: u32 },
    #[error("a list has more than {LIST_COUNT_MAX} items")]
    ListTooLong,
    #[error("the command {key:#06x} of version {version} is unknown, or out of place")]
    UnknownFrame { key: u16, version: u16 },
    #[error("there is no offset of type {0}")]
    UnknownOffsetType(u16),
}

/// One frame, with a reader for what follows its version
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the names are the protocol's")]
pub struct Frame<'a> {
    pub key: u16,
    pub version: u16,
    pub reader: Reader<'a>,
    /// Of all of it
    pub len: usize,
}

/// What a publisher gives one id
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry<'a> {
    /// One message
    Simple(&'a [u8]),
    /// Several, each after its length
    #[expect(missing_docs, reason = "the names are the protocol's")]
    SubBatch { compression: u8, record_count: u16, uncompressed_len: u32, data: &'a [u8] },
}

/// Where a subscription starts
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are the protocol's")]
pub enum Offset {
    First,
    Last,
    Next,
    At(u64),
    /// Milliseconds since 1970
    Timestamp(i64),
}

impl<'a> Frame<'a> {
    /// The frame at the start of `input`, or else the least length that it has
    #[inline]
    pub fn decode(input: &'a [u8], len_max: u32) -> Result<Result<Self, usize>, Error> {
        let Some((&size, rest)) = input.split_first_chunk() else { return Ok(Err(0)) };
        let len = u32::from_be_bytes(size);
        if len > len_max {
            return Err(Error::FrameTooLarge { len, max: len_max });
        }
        let Some(body) = rest.get(..len as usize) else { return Ok(Err(4 + len as usize)) };
        let mut reader = Reader::new(body);
        Ok(Ok(Self {
            key: reader.u16("a key")?,
            version: reader.u16("a version")?,
            reader,
            len: 4 + body.len(),
        }))
    }

    /// The error for one that cannot be handled
    pub fn unknown(&self) -> Error {
        Error::UnknownFrame { key: self.key, version: self.version }
    }

    /// Reads a string's bytes, or `None` for a null
    #[inline]
    pub fn nullable(&mut self) -> Result<Option<&'a [u8]>, Error> {
        let len = usize::try_from(self.reader.u16("a string")?.cast_signed()).ok();
        Ok(len.map(|len| self.reader.take(len, "a string")).transpose()?)
    }

    /// Reads a string. A null is empty
    pub fn string(&mut self) -> Result<&'a str, Error> {
        Ok(str::from_utf8(self.nullable()?.unwrap_or_default())
            .map_err(|_| DecodeError::NotUtf8("a string"))?)
    }

    /// Reads bytes after their length. A null is empty
    pub fn bytes(&mut self) -> Result<&'a [u8], Error> {
        let len = self.reader.u32("some bytes")?.cast_signed().try_into().unwrap_or(0);
        Ok(self.reader.take(len, "some bytes")?)
    }

    /// Reads a list. One that is left out at a frame's end is empty
    pub fn list<T>(
        &mut self,
        mut read: impl FnMut(&mut Self) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        match if self.reader.is_empty() {
            0
        } else {
            self.reader.u32("a list")?.cast_signed().max(0) as usize
        } {
            count @ ..=LIST_COUNT_MAX => (0..count).map(|_| read(self)).collect(),
            _ => Err(Error::ListTooLong),
        }
    }

    /// Reads a map of strings
    pub fn pairs(&mut self) -> Result<Vec<(&'a str, &'a str)>, Error> {
        self.list(|frame| Ok((frame.string()?, frame.string()?)))
    }

    /// Reads where a subscription starts, or `None` if a `ConsumerUpdate`'s response leaves that as it was
    pub fn offset(&mut self) -> Result<Option<Offset>, Error> {
        Ok(Some(match self.reader.u16("an offset's type")? {
            0 => return Ok(None),
            1 => Offset::First,
            2 => Offset::Last,
            3 => Offset::Next,
            4 => Offset::At(self.reader.u64("an offset")?),
            5 => Offset::Timestamp(self.reader.u64("a timestamp")?.cast_signed()),
            other => return Err(Error::UnknownOffsetType(other)),
        }))
    }

    /// Reads an entry of a `Publish`, or of a chunk
    #[inline]
    pub fn entry(&mut self) -> Result<Entry<'a>, Error> {
        const FIELD: &str = "a message";
        let reader = &mut self.reader;
        if reader.rest().first().is_none_or(|first| first & 0x80 == 0) {
            return Ok(Entry::Simple(reader.long(FIELD)?));
        }
        let (compression, record_count) = (reader.u8(FIELD)? >> 4 & 7, reader.u16(FIELD)?);
        Ok(Entry::SubBatch {
            compression,
            record_count,
            uncompressed_len: reader.u32(FIELD)?,
            data: reader.long(FIELD)?,
        })
    }
}

/// Writes a frame. Its length is filled in when this is dropped
pub struct Writer<'a> {
    out: &'a mut Vec<u8>,
    start: usize,
}

impl<'a> Writer<'a> {
    /// Begins a frame
    #[inline]
    pub fn new(out: &'a mut Vec<u8>, key: u16, version: u16) -> Self {
        let mut writer = Self { start: out.len(), out };
        writer.u32(0).u16(key).u16(version);
        writer
    }

    /// Begins the response to a request
    pub fn response(out: &'a mut Vec<u8>, key: u16, correlation_id: u32, code: Code) -> Self {
        let mut writer = Self::new(out, key | key::RESPONSE, 1);
        writer.u32(correlation_id).u16(code as u16);
        writer
    }

    /// Adds bytes as they are
    #[inline]
    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.out.extend_from_slice(bytes);
        self
    }

    /// Adds a number
    #[inline]
    pub fn u16(&mut self, number: u16) -> &mut Self {
        self.raw(&number.to_be_bytes())
    }

    /// Adds a number
    #[inline]
    pub fn u32(&mut self, number: u32) -> &mut Self {
        self.raw(&number.to_be_bytes())
    }

    /// Adds a number
    #[inline]
    pub fn u64(&mut self, number: u64) -> &mut Self {
        self.raw(&number.to_be_bytes())
    }

    /// Adds a string, as far as its length can count
    pub fn string(&mut self, text: &str) -> &mut Self {
        let text = &text[..text.floor_char_boundary(i16::MAX as usize)];
        self.u16(text.len() as u16).raw(text.as_bytes())
    }

    /// Adds a list
    #[inline]
    pub fn list<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        let (at, mut count) = (self.out.len(), 0u32);
        self.u32(0);
        for item in items {
            write(self, item);
            count += 1;
        }
        self.out[at..][..4].copy_from_slice(&count.to_be_bytes());
        self
    }

    /// Adds a map of strings
    pub fn pairs<'b>(&mut self, pairs: impl IntoIterator<Item = (&'b str, &'b str)>) -> &mut Self {
        self.list(pairs, |writer, (name, value)| writer.string(name).string(value))
    }

    /// The buffer, whose end is the frame's so far
    #[inline]
    pub fn bytes(&mut self) -> &mut Vec<u8> {
        self.out
    }
}

impl Drop for Writer<'_> {
    #[inline]
    fn drop(&mut self) {
        let len = (self.out.len() - self.start - 4) as u32;
        self.out[self.start..][..4].copy_from_slice(&len.to_be_bytes());
    }
}
