//! The properties of version 5. They stay in their wire form, which is checked once.

use arneb_amqp::Reader;

use super::{Fault, Reason, Version, put_bytes, put_varint, read_text, read_varint};

/// The properties that a broker reads or writes
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are the specification's")]
pub enum Property {
    PayloadFormat = 1,
    MessageExpiry = 2,
    ContentType = 3,
    ResponseTopic = 8,
    CorrelationData = 9,
    SubscriptionId = 11,
    SessionExpiry = 17,
    AssignedClientId = 18,
    AuthenticationMethod = 21,
    AuthenticationData = 22,
    RequestProblemInformation = 23,
    WillDelay = 24,
    RequestResponseInformation = 25,
    ServerReference = 28,
    ReasonString = 31,
    ReceiveMaximum = 33,
    TopicAliasMaximum = 34,
    TopicAlias = 35,
    User = 38,
    MaximumPacketSize = 39,
}

use Property::*;

/// What a property holds
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PropertyValue<'a> {
    /// Of any width
    Number(u32),
    /// A string, or binary data
    Bytes(&'a [u8]),
    /// A user property's name and value
    Pair(&'a str, &'a str),
}

/// A well-formed list of properties
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Properties<'a>(&'a [u8]);

const ALL: [Property; 20] = [
    PayloadFormat,
    MessageExpiry,
    ContentType,
    ResponseTopic,
    CorrelationData,
    SubscriptionId,
    SessionExpiry,
    AssignedClientId,
    AuthenticationMethod,
    AuthenticationData,
    RequestProblemInformation,
    WillDelay,
    RequestResponseInformation,
    ServerReference,
    ReasonString,
    ReceiveMaximum,
    TopicAliasMaximum,
    TopicAlias,
    User,
    MaximumPacketSize,
];

fn read<'a>(reader: &mut Reader<'a>) -> Result<(Property, PropertyValue<'a>), Fault> {
    const FIELD: &str = "a property";
    let id = reader.u8(FIELD)?;
    let unknown =
        || Reason::MalformedPacket.because(format_args!("there is no property {id} here"));
    let property = ALL.into_iter().find(|&it| it as u8 == id).ok_or_else(unknown)?;
    let value = match property {
        PayloadFormat | RequestProblemInformation | RequestResponseInformation => {
            PropertyValue::Number(reader.u8(FIELD)?.into())
        }
        ReceiveMaximum | TopicAliasMaximum | TopicAlias => {
            PropertyValue::Number(reader.u16(FIELD)?.into())
        }
        MessageExpiry | SessionExpiry | WillDelay | MaximumPacketSize => {
            PropertyValue::Number(reader.u32(FIELD)?)
        }
        SubscriptionId => PropertyValue::Number(read_varint(reader)?),
        CorrelationData | AuthenticationData => PropertyValue::Bytes(reader.medium(FIELD)?),
        User => PropertyValue::Pair(read_text(reader, FIELD)?, read_text(reader, FIELD)?),
        _ => PropertyValue::Bytes(read_text(reader, FIELD)?.as_bytes()),
    };
    Ok((property, value))
}

/// Appends a property, whose value must be of the kind that it has
pub fn put_property(out: &mut Vec<u8>, property: Property, value: PropertyValue<'_>) {
    out.push(property as u8);
    match (property, value) {
        (
            PayloadFormat | RequestProblemInformation | RequestResponseInformation,
            PropertyValue::Number(n),
        ) => out.push(n as u8),
        (ReceiveMaximum | TopicAliasMaximum | TopicAlias, PropertyValue::Number(n)) => {
            out.extend((n as u16).to_be_bytes())
        }
        (SubscriptionId, PropertyValue::Number(n)) => put_varint(out, n as usize),
        (_, PropertyValue::Number(n)) => out.extend(n.to_be_bytes()),
        (_, PropertyValue::Bytes(bytes)) => put_bytes(out, bytes),
        (_, PropertyValue::Pair(name, value)) => {
            [name, value].iter().for_each(|it| put_bytes(out, it.as_bytes()))
        }
    }
}

impl<'a> Properties<'a> {
    /// The most that one packet's may take
    pub const BYTES_MAX: usize = 120 << 10;

    // Each packet may have user properties too.
    pub(super) const OF_CONNECT: &'static [Property] = &[
        SessionExpiry,
        ReceiveMaximum,
        MaximumPacketSize,
        TopicAliasMaximum,
        RequestResponseInformation,
        RequestProblemInformation,
        AuthenticationMethod,
        AuthenticationData,
    ];
    pub(super) const OF_WILL: &'static [Property] =
        &[WillDelay, PayloadFormat, MessageExpiry, ContentType, ResponseTopic, CorrelationData];
    pub(super) const OF_PUBLISH: &'static [Property] = &[
        PayloadFormat,
        MessageExpiry,
        TopicAlias,
        ResponseTopic,
        CorrelationData,
        ContentType,
        SubscriptionId,
    ];
    pub(super) const OF_ACK: &'static [Property] = &[ReasonString];
    pub(super) const OF_SUBSCRIBE: &'static [Property] = &[SubscriptionId];
    pub(super) const OF_DISCONNECT: &'static [Property] =
        &[SessionExpiry, ReasonString, ServerReference];

    /// For what [`put_property`] has written
    pub fn written(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    #[inline]
    pub(super) fn decode(
        reader: &mut Reader<'a>,
        version: Version,
        allowed: &[Property],
    ) -> Result<Self, Fault> {
        let len = if version == Version::V5 { read_varint(reader)? as usize } else { 0 };
        let properties = Self(reader.take(len, "the properties")?);
        if len > 0 {
            properties.check(allowed)?;
        }
        Ok(properties)
    }

    fn check(self, allowed: &[Property]) -> Result<(), Fault> {
        if self.0.len() > Self::BYTES_MAX {
            return Err(Reason::PacketTooLarge
                .because(format_args!("properties may take {} bytes", Self::BYTES_MAX)));
        }
        let (mut reader, mut seen) = (Reader::new(self.0), 0u64);
        while !reader.is_empty() {
            let (property, value) = read(&mut reader)?;
            let is_in_range = match (property, value) {
                (
                    PayloadFormat | RequestProblemInformation | RequestResponseInformation,
                    PropertyValue::Number(n),
                ) => n <= 1,
                (SubscriptionId | ReceiveMaximum | MaximumPacketSize, PropertyValue::Number(n)) => {
                    n > 0
                }
                _ => true,
            };
            // A broker's `PUBLISH` has one id for each subscription that matches.
            let may_repeat =
                property == User || property == SubscriptionId && allowed == Self::OF_PUBLISH;
            let is_repeated = seen & 1 << property as u8 != 0 && !may_repeat;
            if property != User && !allowed.contains(&property) || is_repeated || !is_in_range {
                return Err(Reason::ProtocolError.because(format_args!(
                    "the property {property:?} is out of place, repeated or out of range"
                )));
            }
            seen |= 1 << property as u8;
        }
        Ok(())
    }

    /// Appends their length and them
    #[inline]
    pub fn encode(self, out: &mut Vec<u8>) {
        put_varint(out, self.0.len());
        out.extend_from_slice(self.0);
    }

    /// Without their length
    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// In wire order
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = (Property, PropertyValue<'a>)> {
        let mut reader = Reader::new(self.0);
        std::iter::from_fn(move || if reader.is_empty() { None } else { read(&mut reader).ok() })
    }

    /// The first value of a property
    #[inline]
    pub fn get(self, wanted: Property) -> Option<PropertyValue<'a>> {
        self.iter().find(|(property, _)| *property == wanted).map(|(_, value)| value)
    }

    /// The same for one that is a number
    #[inline]
    pub fn number(self, wanted: Property) -> Option<u32> {
        if let PropertyValue::Number(number) = self.get(wanted)? { Some(number) } else { None }
    }
}
