//! The wire format. Decoders borrow from their input, and cannot panic on it.

mod connect;
mod properties;

use arneb_amqp::{DecodeError, Reader};
pub use connect::{Connect, Will};
pub use properties::{Properties, Property, PropertyValue, put_property};

/// The most that a packet's length can say
pub const REMAINING_BYTES_MAX: usize = (1 << 28) - 1;

/// The packet types, as the high half of the first byte
#[expect(missing_docs, reason = "the names are the specification's")]
pub mod kind {
    pub const CONNECT: u8 = 0x10;
    pub const CONNACK: u8 = 0x20;
    pub const PUBLISH: u8 = 0x30;
    pub const PUBACK: u8 = 0x40;
    pub const PUBREC: u8 = 0x50;
    /// This and the next two include the flags that they must have
    pub const PUBREL: u8 = 0x62;
    pub const SUBSCRIBE: u8 = 0x82;
    pub const UNSUBSCRIBE: u8 = 0xa2;
    pub const PUBCOMP: u8 = 0x70;
    pub const SUBACK: u8 = 0x90;
    pub const UNSUBACK: u8 = 0xb0;
    pub const PINGREQ: u8 = 0xc0;
    pub const PINGRESP: u8 = 0xd0;
    pub const DISCONNECT: u8 = 0xe0;
}

/// The reason codes of version 5 that the broker uses
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are the specification's")]
pub enum Reason {
    Success = 0,
    NoMatchingSubscribers = 0x10,
    NoSubscriptionExisted = 0x11,
    UnspecifiedError = 0x80,
    MalformedPacket = 0x81,
    ProtocolError = 0x82,
    UnsupportedVersion = 0x84,
    ClientIdNotValid = 0x85,
    BadUserNameOrPassword = 0x86,
    NotAuthorized = 0x87,
    ServerUnavailable = 0x88,
    ServerShuttingDown = 0x8b,
    BadAuthenticationMethod = 0x8c,
    SessionTakenOver = 0x8e,
    TopicFilterInvalid = 0x8f,
    TopicNameInvalid = 0x90,
    PacketIdNotFound = 0x92,
    TopicAliasInvalid = 0x94,
    PacketTooLarge = 0x95,
    QuotaExceeded = 0x97,
    AdministrativeAction = 0x98,
}

/// Why a connection has to end
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text}")]
pub struct Fault {
    /// For the client
    pub reason: Reason,
    /// For the log, and for a client of version 5
    pub text: Box<str>,
}

impl Reason {
    /// Makes it a fault
    #[cold]
    pub fn because(self, text: impl ToString) -> Fault {
        Fault { reason: self, text: text.to_string().into() }
    }
}

impl From<DecodeError> for Fault {
    fn from(error: DecodeError) -> Self {
        Reason::MalformedPacket.because(error)
    }
}

/// A protocol level
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    /// 3.1
    V31,
    /// 3.1.1
    V311,
    /// 5
    V5,
}

/// A packet whose length is known
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet<'a> {
    /// Its type and its flags
    pub first: u8,
    /// What follows its length, unless that is not all there yet
    pub body: Option<&'a [u8]>,
    /// Of all of it
    pub len: usize,
}

impl<'a> Packet<'a> {
    /// The packet at the start of `input`, or `None` if even its length is cut short
    #[inline]
    pub fn split(input: &'a [u8]) -> Result<Option<Self>, Fault> {
        let Some((&first, rest)) = input.split_first() else { return Ok(None) };
        let mut reader = Reader::new(rest);
        match read_varint(&mut reader) {
            Ok(body_len) => {
                let (rest, body_len) = (reader.rest(), body_len as usize);
                Ok(Some(Self {
                    first,
                    body: rest.get(..body_len),
                    len: input.len() - rest.len() + body_len,
                }))
            }
            Err(_) if rest.len() < 4 => Ok(None),
            Err(fault) => Err(fault),
        }
    }
}

#[inline]
fn read_varint(reader: &mut Reader<'_>) -> Result<u32, Fault> {
    let mut number = 0;
    for shift in [0, 7, 14, 21] {
        let byte = reader.u8("a length")?;
        number |= u32::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(number);
        }
    }
    Err(Reason::MalformedPacket.because("a length has more than four bytes"))
}

/// Appends a number of up to 28 bits
#[inline]
pub fn put_varint(out: &mut Vec<u8>, mut number: usize) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
fn varint_len(number: usize) -> usize {
    1 + (number | 1).ilog2() as usize / 7
}

/// The bytes as a string of MQTT, if they can be one
#[inline]
pub fn as_text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|_| !bytes.contains(&0) && bytes.len() <= u16::MAX.into())
}

#[inline]
fn read_text<'a>(reader: &mut Reader<'a>, field: &'static str) -> Result<&'a str, Fault> {
    Ok(as_text(reader.medium(field)?).ok_or(DecodeError::NotUtf8(field))?)
}

/// Appends a string or binary data
///
/// # Panics
/// Past 65,535 bytes.
#[inline]
pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend(
        u16::try_from(bytes.len()).expect("a string has at most 65,535 bytes").to_be_bytes(),
    );
    out.extend_from_slice(bytes);
}

/// Appends a packet whose body is these pieces
#[inline]
pub fn put_packet(out: &mut Vec<u8>, first: u8, pieces: &[&[u8]]) {
    out.push(first);
    put_varint(out, pieces.iter().map(|piece| piece.len()).sum());
    pieces.iter().for_each(|piece| out.extend_from_slice(piece));
}

#[inline]
fn read_id(reader: &mut Reader<'_>) -> Result<u16, Fault> {
    match reader.u16("a packet id")? {
        0 => Err(Reason::ProtocolError.because("a packet id is zero")),
        id => Ok(id),
    }
}

/// `PUBLISH`
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are the specification's")]
pub struct Publish<'a> {
    pub dup: bool,
    pub qos: u8,
    pub retain: bool,
    pub topic: &'a str,
    /// Zero at QoS 0
    pub id: u16,
    pub properties: Properties<'a>,
    pub payload: &'a [u8],
}

impl<'a> Publish<'a> {
    /// Takes a [`Packet`]'s first byte and body
    #[inline]
    pub fn decode(first: u8, body: &'a [u8], version: Version) -> Result<Self, Fault> {
        let (mut reader, qos) = (Reader::new(body), first >> 1 & 3);
        if qos == 3 {
            return Err(Reason::MalformedPacket.because("there is no QoS 3"));
        }
        let topic = read_text(&mut reader, "a topic")?;
        let id = if qos > 0 { read_id(&mut reader)? } else { 0 };
        let properties = Properties::decode(&mut reader, version, Properties::OF_PUBLISH)?;
        Ok(Self {
            dup: first & 8 != 0,
            qos,
            retain: first & 1 != 0,
            topic,
            id,
            properties,
            payload: reader.rest(),
        })
    }

    #[inline]
    fn body_len(&self, version: Version) -> usize {
        let properties_len = self.properties.as_bytes().len();
        let properties_len =
            if version == Version::V5 { varint_len(properties_len) + properties_len } else { 0 };
        2 + self.topic.len()
            + if self.qos > 0 { 2 } else { 0 }
            + properties_len
            + self.payload.len()
    }

    /// The length of the whole packet, or `None` if no packet can be so long
    #[inline]
    pub fn wire_len(&self, version: Version) -> Option<usize> {
        let len = self.body_len(version);
        (len <= REMAINING_BYTES_MAX).then(|| 1 + varint_len(len) + len)
    }

    /// Appends all but the payload
    #[inline]
    pub fn encode_head(&self, version: Version, out: &mut Vec<u8>) {
        out.push(kind::PUBLISH | u8::from(self.dup) << 3 | self.qos << 1 | u8::from(self.retain));
        put_varint(out, self.body_len(version));
        put_bytes(out, self.topic.as_bytes());
        if self.qos > 0 {
            out.extend(self.id.to_be_bytes());
        }
        if version == Version::V5 {
            self.properties.encode(out);
        }
    }
}

/// `PUBACK`, `PUBREC`, `PUBREL` or `PUBCOMP`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ack {
    /// Of the `PUBLISH`
    pub id: u16,
    /// From 128 on, it is a failure
    pub code: u8,
}

impl Ack {
    /// Takes a [`Packet`]'s body
    #[inline]
    pub fn decode(body: &[u8], version: Version) -> Result<Self, Fault> {
        let mut reader = Reader::new(body);
        let id = read_id(&mut reader)?;
        let (code, _) = read_outcome(reader, version, Properties::OF_ACK)?;
        Ok(Self { id, code })
    }

    /// Appends it as a packet of the type `first`. Only version 5 has the code
    #[inline]
    pub fn encode(self, first: u8, version: Version, out: &mut Vec<u8>) {
        let [high, low] = self.id.to_be_bytes();
        match self.code {
            code @ 1.. if version == Version::V5 => out.extend([first, 3, high, low, code]),
            _ => out.extend([first, 2, high, low]),
        }
    }
}

/// A reason code and properties, of which version 5 may leave out the last or both
#[inline]
fn read_outcome<'a>(
    mut reader: Reader<'a>,
    version: Version,
    allowed: &[Property],
) -> Result<(u8, Properties<'a>), Fault> {
    let code =
        if version == Version::V5 && !reader.is_empty() { reader.u8("a reason")? } else { 0 };
    let properties = if reader.is_empty() {
        Properties::default()
    } else {
        Properties::decode(&mut reader, version, allowed)?
    };
    reader.finish()?;
    Ok((code, properties))
}

/// `DISCONNECT`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Disconnect {
    /// Unless it is zero, the will is published
    pub code: u8,
    /// Takes the place of the one in `CONNECT`
    pub session_seconds: Option<u32>,
}

impl Disconnect {
    /// Takes a [`Packet`]'s body
    pub fn decode(body: &[u8], version: Version) -> Result<Self, Fault> {
        let (code, properties) =
            read_outcome(Reader::new(body), version, Properties::OF_DISCONNECT)?;
        Ok(Self { code, session_seconds: properties.number(Property::SessionExpiry) })
    }
}

/// What a subscription asks for
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// The highest at which it gets messages
    pub qos: u8,
    /// Whether its own client's messages are left out
    pub no_local: bool,
    /// Whether a message keeps its flag `retain`
    pub retain_as_published: bool,
    /// Retained messages are sent: always at 0, for a new subscription at 1, and never at 2
    pub retain_handling: u8,
    /// Comes with each message that matches; zero for none
    pub id: u32,
}

/// `SUBSCRIBE`, or `UNSUBSCRIBE`, whose options mean nothing
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subscribe<'a> {
    /// Of the packet
    pub id: u16,
    /// At least one
    pub filters: Vec<(&'a str, Options)>,
}

impl<'a> Subscribe<'a> {
    /// The most filters in one packet
    pub const FILTER_COUNT_MAX: usize = 16_384;

    /// Takes a [`Packet`]'s first byte and body
    pub fn decode(first: u8, body: &'a [u8], version: Version) -> Result<Self, Fault> {
        let (mut reader, has_options) = (Reader::new(body), first == kind::SUBSCRIBE);
        let id = read_id(&mut reader)?;
        let allowed = if has_options { Properties::OF_SUBSCRIBE } else { &[] };
        let subscription_id =
            Properties::decode(&mut reader, version, allowed)?.number(Property::SubscriptionId);
        let mut filters = Vec::new();
        while filters.is_empty() || !reader.is_empty() {
            let filter = read_text(&mut reader, "a topic filter")?;
            let byte = if has_options { reader.u8("a subscription's options")? } else { 0 };
            let options = Options {
                qos: byte & 3,
                no_local: byte & 4 != 0,
                retain_as_published: byte & 8 != 0,
                retain_handling: byte >> 4,
                id: subscription_id.unwrap_or(0),
            };
            if options.qos > 2 || options.retain_handling > 2 || version != Version::V5 && byte > 2
            {
                return Err(Reason::MalformedPacket.because("a subscription has reserved options"));
            } else if filters.len() >= Self::FILTER_COUNT_MAX {
                return Err(Reason::QuotaExceeded
                    .because(format_args!("a packet may have {} filters", filters.len())));
            }
            filters.push((filter, options));
        }
        Ok(Self { id, filters })
    }
}
