//! The parts of a message.

use std::ops::Range;

use arneb_amqp::Reader;

use crate::descriptor::*;
use crate::{Descriptor, Error, Items, Value};

const NO_SECTION: Error = Error::Malformed("a message has something that is no section");

/// A message, cut into its sections. All are checked but the body, which the broker does not read
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are the specification's")]
pub struct Sections<'a> {
    /// All of it
    pub bytes: &'a [u8],
    pub header: Items<'a>,
    pub annotations: Items<'a>,
    pub properties: Items<'a>,
    pub application_properties: Items<'a>,
    /// Where the bare message begins, which no broker may change
    pub bare_start: usize,
    /// The body's sections
    pub body: Range<usize>,
    /// How many of those are `data`
    pub data_count: usize,
    /// What the last of those holds
    pub data: &'a [u8],
}

impl<'a> Sections<'a> {
    /// Reads a whole message
    #[inline]
    pub fn decode(bytes: &'a [u8]) -> Result<Self, Error> {
        let sections = Self::read(bytes, FOOTER)?;
        if sections.body.is_empty() {
            Err(Error::Malformed("message has no body"))
        } else {
            Ok(sections)
        }
    }

    /// Reads what comes before the body, which may be missing or cut short
    #[inline]
    pub fn decode_head(bytes: &'a [u8]) -> Result<Self, Error> {
        Self::read(bytes, APPLICATION_PROPERTIES)
    }

    #[inline]
    fn read(bytes: &'a [u8], code_max: u64) -> Result<Self, Error> {
        let (mut sections, mut reader, mut last) =
            (Self { bytes, ..Self::default() }, Reader::new(bytes), 0);
        while !reader.is_empty() {
            let start = bytes.len() - reader.rest().len();
            let (0, Descriptor::Code(code @ HEADER..=FOOTER)) =
                (reader.u8("a section")?, Descriptor::decode(&mut reader)?)
            else {
                return Err(NO_SECTION);
            };
            if code > code_max {
                break;
            }
            let is_in_order = match code {
                DATA | AMQP_SEQUENCE => last < DATA || last == code,
                AMQP_VALUE => last < DATA,
                _ => last < code,
            };
            let (value, end) = (Value::decode(&mut reader)?, bytes.len() - reader.rest().len());
            match (code, value) {
                _ if !is_in_order => {
                    return Err(Error::OutOfOrder);
                }
                (DATA, Value::Binary(data)) => {
                    (sections.data, sections.data_count) = (data, sections.data_count + 1)
                }
                (AMQP_SEQUENCE, Value::List(_)) | (AMQP_VALUE, _) => {}
                (HEADER, Value::List(items)) => sections.header = items,
                (PROPERTIES, Value::List(items)) => sections.properties = items,
                (MESSAGE_ANNOTATIONS, Value::Map(items)) => sections.annotations = items,
                (APPLICATION_PROPERTIES, Value::Map(items)) => {
                    sections.application_properties = items
                }
                (DELIVERY_ANNOTATIONS | FOOTER, Value::Map(_)) => {}
                // Some clients write an empty map so.
                (
                    DELIVERY_ANNOTATIONS | MESSAGE_ANNOTATIONS | APPLICATION_PROPERTIES | FOOTER,
                    Value::Null,
                ) => {}
                _ => return Err(Error::Malformed("a message's section has the wrong type")),
            }
            match code {
                DATA..=AMQP_VALUE => {
                    sections.body = if last < DATA { start } else { sections.body.start }..end
                }
                _ => value.check()?,
            }
            sections.bare_start = if code < PROPERTIES { end } else { sections.bare_start };
            last = code;
        }
        Ok(sections)
    }

    /// The same sections in the specification's order, which some clients do not keep
    #[cold]
    pub fn sort(bytes: &[u8]) -> Result<Vec<u8>, Error> {
        let (mut kinds, mut reader) = (<[Vec<u8>; 9]>::default(), Reader::new(bytes));
        while let start @ [_, ..] = reader.rest() {
            let Value::Described(Descriptor::Code(code @ HEADER..=FOOTER), _) =
                Value::decode(&mut reader)?
            else {
                return Err(NO_SECTION);
            };
            kinds[(code - HEADER) as usize].extend(&start[..start.len() - reader.rest().len()]);
        }
        Ok(kinds.concat())
    }

    /// The values of the body's sections
    pub fn body_values(&self) -> impl Iterator<Item = Value<'a>> + use<'a> {
        let mut reader = Reader::new(&self.bytes[self.body.clone()]);
        std::iter::from_fn(move || Value::decode(&mut reader).ok().map(Value::undescribed))
    }
}
