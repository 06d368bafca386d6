//! From a delivery to the JSON that its sender put in.

use arneb_amqp::Value;
use arneb_amqp_client::Delivery;
use arneb_oslo::{Compression, DecodeError, envelope};

pub(crate) struct Opened {
    pub(crate) payload: String,
    pub(crate) has_envelope: bool,
}

/// Takes the body out, inflated and without its envelope
pub(crate) fn take(delivery: &mut Delivery) -> Result<String, DecodeError> {
    open(delivery).map(|opened| opened.payload)
}

/// Does the same, and tells whether there was an envelope
pub(crate) fn open(delivery: &mut Delivery) -> Result<Opened, DecodeError> {
    let mut body = delivery.take_body();
    if let Some(name) = delivery.header(Compression::HEADER).and_then(Value::as_str) {
        body = Compression::from_header(name)?.inflate(&body)?;
    }
    let payload = envelope::open(&body)?;
    Ok(Opened { has_envelope: payload.len() < body.len(), payload: payload.into() })
}
