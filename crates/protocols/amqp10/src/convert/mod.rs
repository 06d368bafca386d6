//! Between AMQP 1.0 and the engine's messages, by RabbitMQ's rules.
//!
//! A message that has come in 1.0 is kept as three pieces: what comes before the body that a consumer
//! of 0-9-1 gets, that body, and what comes after. The first and the last are its native bytes.

mod incoming;
mod outgoing;
mod values;

use arneb_amqp::Reader;
use arneb_core::{Dialect, Message};
pub use incoming::{Envelope, to_message};
pub use outgoing::{Rest, as_it_came, encode_head};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode};
pub use values::{annotations_to_table, put_table, to_table};

/// The property `type` of a message whose body is still sections of 1.0
const ENCODED_BODY: &[u8] = b"amqp-1.0";
const TYPE: &[u8] = b"x-basic-type";
const CC: &[u8] = b"x-cc";
const CORRELATION_ID: &str = "x-correlation-id";
const QUEUES: &str = "/queues/";

/// Encodes one part of an address
pub fn escape(part: &[u8]) -> PercentEncode<'_> {
    const RESERVED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    percent_encoding::percent_encode(part, RESERVED)
}

/// The native bytes
struct Native<'a> {
    /// If not, `before` is the whole message, since its body was several `data` sections
    has_body: bool,
    bare_start: usize,
    before: &'a [u8],
    after: &'a [u8],
}

impl<'a> Native<'a> {
    /// What goes ahead of `before` and `after`
    #[inline]
    fn head(&self) -> [u8; 9] {
        let ([b0, b1, b2, b3], [l0, l1, l2, l3]) =
            ((self.bare_start as u32).to_be_bytes(), (self.before.len() as u32).to_be_bytes());
        [self.has_body.into(), b0, b1, b2, b3, l0, l1, l2, l3]
    }

    #[inline]
    fn of(message: &'a Message) -> Option<Self> {
        let mut reader = Reader::new(message.native(Dialect::Amqp10)?);
        let (has_body, bare_start) = (reader.u8("").ok()? == 1, reader.u32("").ok()? as usize);
        let before = reader.long("").ok().filter(|before| bare_start <= before.len())?;
        Some(Self { has_body, bare_start, before, after: reader.rest() })
    }
}
