//! From a delivery to the JSON that its sender put in.

use arneb_amqp::Value;
use arneb_amqp_client::Delivery;
use arneb_oslo::{Compression, DecodeError, envelope};

/// Takes the body out, inflated and without its envelope
pub(crate) fn take(delivery: &mut Delivery) -> Result<String, DecodeError> {
    let mut body = delivery.take_body();
    if let Some(name) = delivery.header(Compression::HEADER).and_then(Value::as_str) {
        body = Compression::from_header(name)?.inflate(&body)?;
    }
    envelope::open(&body).map(Into::into)
}
