//! Publishes one message, as a client with confirms would.

use arneb_amqp::{FRAME_OVERHEAD_BYTES, Properties};
use arneb_auth::Right;
use arneb_core::Message;
use arneb_engine::Engine;
use axum::body::Body;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::Deserialize;
use serde_json::json;

use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::forms::{Integer, Name};
use crate::request::{self, BODY_BYTES_MAX, Path, reply};
use crate::table::Arguments;

/// The class, the weight and the body's size, which come before the properties in their frame
const HEADER_BYTES: usize = FRAME_OVERHEAD_BYTES + 12;

#[derive(Deserialize)]
struct Publish {
    routing_key: Name,
    payload: String,
    #[serde(default)]
    payload_encoding: PayloadEncoding,
    #[serde(default)]
    properties: PropertiesForm,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum PayloadEncoding {
    #[default]
    String,
    Base64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PropertiesForm {
    content_type: Option<Name>,
    content_encoding: Option<Name>,
    headers: Option<Arguments>,
    delivery_mode: Option<Integer<u8>>,
    priority: Option<Integer<u8>>,
    correlation_id: Option<Name>,
    reply_to: Option<Name>,
    expiration: Option<Name>,
    message_id: Option<Name>,
    timestamp: Option<Integer<u64>>,
    #[serde(rename = "type")]
    kind: Option<Name>,
    user_id: Option<Name>,
    app_id: Option<Name>,
    cluster_id: Option<Name>,
}

impl PropertiesForm {
    fn properties(&self) -> Properties<'_> {
        fn bytes(text: &Option<Name>) -> Option<&[u8]> {
            text.as_deref().map(str::as_bytes)
        }
        Properties {
            content_type: bytes(&self.content_type),
            content_encoding: bytes(&self.content_encoding),
            headers: self.headers.as_ref().map(|it| it.0.as_table()),
            delivery_mode: self.delivery_mode.map(|it| it.0),
            priority: self.priority.map(|it| it.0),
            correlation_id: bytes(&self.correlation_id),
            reply_to: bytes(&self.reply_to),
            expiration: bytes(&self.expiration),
            message_id: bytes(&self.message_id),
            timestamp: self.timestamp.map(|it| it.0),
            kind: bytes(&self.kind),
            user_id: bytes(&self.user_id),
            app_id: bytes(&self.app_id),
            cluster_id: bytes(&self.cluster_id),
        }
    }
}

impl Publish {
    fn message(self, exchange: &str, engine: &Engine) -> Result<Message> {
        let body = match self.payload_encoding {
            PayloadEncoding::String => self.payload.into_bytes(),
            PayloadEncoding::Base64 => BASE64_STANDARD
                .decode(self.payload.replace(['\r', '\n'], ""))
                .map_err(|error| Error::bad(format_args!("payload is not base64: {error}")))?,
        };
        engine.config().check_body(body.len() as u64)?;
        let properties = self.properties.properties();
        let (encoded, max) = (properties.to_vec(), engine.config().frame_bytes_max);
        if HEADER_BYTES + encoded.len() > max as usize {
            return Err(Error::bad(format_args!("the properties exceed a frame of {max} bytes")));
        }
        let key = self.routing_key.as_bytes();
        Ok(Message::new(exchange.as_bytes(), key, &properties, &encoded, &body)?)
    }
}

pub(crate) async fn publish(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
    body: Body,
) -> Result {
    // What is sure to be refused is refused before its body is read.
    let mut visit = caller.visit(&vhost).await?;
    visit.check(|grants| grants.check_exchange(Right::Write, &name)).await?;
    visit.admit_publish().await?;
    // Room for the largest body in base64, or with its quotes escaped.
    let escaped_bytes_max = (caller.engine().config().body_bytes_max as usize).saturating_mul(2);
    let bytes_max = escaped_bytes_max.saturating_add(BODY_BYTES_MAX);
    let _uploading = caller.app.bulk.admit_upload(request::most_bytes(&body, bytes_max)?).await;
    let body = request::read(body, bytes_max).await?;
    let engine = caller.engine().clone();
    let parsing = caller.app.offload(move || {
        let form: Publish = request::parse(&body).map_err(Error::BadRequest)?;
        form.message(name.as_exchange(), &engine)
    });
    let published = visit.publish(parsing.await?).await?;
    if published.is_refused {
        return Err(Error::bad("Unable to publish message. Check queue limits."));
    }
    Ok(reply(&json!({ "routed": published.is_routed })))
}
