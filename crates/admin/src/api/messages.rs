//! Publish, get and peek.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Waker;

use arneb_amqp::{FRAME_OVERHEAD_BYTES, Properties};
use arneb_broker::{Broker, Host, Right};
use arneb_core::{ChannelKey, ConnectionKey, Delivery, Got, Message, Outcome};
use arneb_observer::mask_tokens;
use axum::body::Body;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::forms::{Integer, Name};
use crate::request::{self, BODY_BYTES_MAX, Json, Path, Query, reply, to_json};
use crate::table::{self, Arguments};

/// Of one get or peek
const COUNT_MAX: u64 = 100_000;
/// The class, the weight and the body's size, which come before the properties in their frame
const HEADER_BYTES: usize = FRAME_OVERHEAD_BYTES + 12;

/// A channel that lasts for one request. However that ends, what it still holds is requeued
struct Visit {
    host: Arc<Host>,
    connection: ConnectionKey,
    channel: ChannelKey,
}

impl Visit {
    fn new(host: Arc<Host>) -> Self {
        let mut turn = host.turn();
        let connection = turn.connect(Waker::noop().clone());
        let channel = turn.open_channel(connection, 1);
        drop(turn);
        Self { host, connection, channel }
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.host.turn().disconnect(self.connection);
    }
}

pub(super) fn check_alarms(broker: &Broker) -> Result<()> {
    broker.alarms().reason().map_or(Ok(()), |reason| Err(Error::Alarm(reason)))
}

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
    fn message(self, exchange: &str, broker: &Broker) -> Result<Message> {
        let body = match self.payload_encoding {
            PayloadEncoding::String => self.payload.into_bytes(),
            PayloadEncoding::Base64 => BASE64_STANDARD
                .decode(self.payload.replace(['\r', '\n'], ""))
                .map_err(|error| Error::bad(format_args!("payload is not base64: {error}")))?,
        };
        let (len, max) = (body.len() as u64, broker.config().body_bytes_max);
        if len > max {
            let reason = format!("message size {len} is larger than configured max size {max}");
            return Err(Error::BadRequest(reason));
        }
        let properties = self.properties.properties();
        let (encoded, max) = (properties.to_vec(), broker.config().frame_bytes_max);
        if HEADER_BYTES + encoded.len() > max as usize {
            return Err(Error::bad(format_args!("the properties exceed a frame of {max} bytes")));
        }
        let key = self.routing_key.as_bytes();
        Ok(Message::new(exchange.as_bytes(), key, &properties, &encoded, &body)?)
    }
}

pub(super) async fn publish(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
    body: Body,
) -> Result {
    caller.enter(&vhost)?.1.check_exchange(Right::Write, &name)?;
    check_alarms(caller.broker())?;
    let _permit = caller.app.bulk.admit().await;
    // Room for the largest body in base64, or with its quotes escaped.
    let escaped_bytes_max = (caller.broker().config().body_bytes_max as usize).saturating_mul(2);
    let body = request::read(body, escaped_bytes_max.saturating_add(BODY_BYTES_MAX)).await?;
    let broker = caller.broker().clone();
    let parsing = caller.app.offload(move || {
        let form: Publish = request::parse(&body).map_err(Error::BadRequest)?;
        form.message(name.as_exchange(), &broker)
    });
    let message = parsing.await?;

    // A large body takes a while, in which a right may have been revoked.
    let (host, grants) = caller.enter(&vhost)?;
    grants.check_user_id(&message.properties()).map_err(Error::bad)?;
    grants.check_publish(&message, |exchange| host.turn().is_topic_exchange(exchange))?;
    let visit = Visit::new(host);
    let published = visit.host.turn().publish(visit.channel, message, false)?;
    drop(visit);
    caller.broker().committed().await;
    if published.is_refused {
        return Err(Error::bad("Unable to publish message. Check queue limits."));
    }
    Ok(reply(&json!({ "routed": published.is_routed })))
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Encoding {
    /// Text if the body is UTF-8, and else base64
    #[default]
    Auto,
    Base64,
}

#[derive(Deserialize)]
pub(super) struct Get {
    count: Integer<u64>,
    ackmode: AckMode,
    #[serde(default)]
    encoding: Encoding,
    truncate: Option<Integer<usize>>,
}

#[derive(Deserialize)]
enum AckMode {
    #[serde(rename = "ack_requeue_true", alias = "reject_requeue_true")]
    Requeue,
    #[serde(rename = "ack_requeue_false")]
    Ack,
    #[serde(rename = "reject_requeue_false")]
    Reject,
}

pub(super) async fn get(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
    Json(form): Json<Get>,
) -> Result {
    let permit = caller.app.bulk.admit().await;
    let (host, grants) = caller.enter(&vhost)?;
    grants.check_queue(Right::Read, &name)?;
    let count = check_count(form.count.0)?;
    let visit = Visit::new(host);
    let (mut deliveries, mut bytes) = (Vec::<(Delivery, u64)>::new(), 0);
    while (deliveries.len() as u64) < count && bytes < Broker::PEEK_BYTES_MAX {
        let get = poll_fn(|cx| visit.host.turn().get(visit.channel, &name, false, cx.waker()));
        let Got::Message(delivery, left_count) = get.await? else { break };
        bytes +=
            (delivery.message.body().len() + delivery.message.encoded_properties().len()) as u64;
        deliveries.push((delivery, left_count));
        tokio::task::consume_budget().await;
    }

    let rendering = caller.app.offload(move || {
        let view = View { encoding: form.encoding, truncate: form.truncate.map(|it| it.0) };
        let messages = deliveries.iter().map(|(delivery, left_count)| {
            let stamped = delivery.stamp.map(|stamp| stamp.apply(&delivery.message));
            let stamped = stamped.as_deref().and_then(|bytes| Properties::decode(bytes).ok());
            let properties = stamped.unwrap_or_else(|| delivery.message.properties());
            view.describe(
                &delivery.message,
                delivery.message.body(),
                &properties,
                delivery.redelivered,
                *left_count,
            )
        });
        to_json(&messages.collect::<Value>())
    });
    let json = rendering.await;
    let outcome = match form.ackmode {
        AckMode::Requeue => Outcome::Requeue,
        AckMode::Ack => Outcome::Ack,
        AckMode::Reject => Outcome::Reject,
    };
    visit.host.turn().settle(visit.channel, 0, true, outcome)?;
    drop(visit);
    caller.broker().committed().await;
    Ok(permit.reply(json))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Peek {
    count: Option<u64>,
    offset: u64,
    encoding: Encoding,
    truncate: Option<usize>,
}

pub(super) async fn peek(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
    Query(Peek { count, offset, encoding, truncate }): Query<Peek>,
) -> Result {
    let permit = caller.app.bulk.admit().await;
    let (host, grants) = caller.enter(&vhost)?;
    grants.check_queue(Right::Read, &name)?;
    let wanted = offset..offset.saturating_add(check_count(count.unwrap_or(1))?);
    let mut left_count = host.turn().queue_info(&name)?.ready_count.saturating_sub(offset);
    let peeked = caller.broker().peek(&host, &name, wanted).await?;
    let rendering = caller.app.offload(move || {
        let mut allowance_bytes = Broker::PEEK_BYTES_MAX as usize;
        let messages = peeked.entries.iter().map(|entry| {
            let (view, message) = (View { encoding, truncate }, entry.message());
            left_count = left_count.saturating_sub(1);
            view.describe(
                message,
                &mask_tokens(message, &mut allowance_bytes),
                &message.properties(),
                entry.is_redelivered(),
                left_count,
            )
        });
        to_json(&messages.collect::<Value>())
    });
    Ok(permit.reply(rendering.await))
}

fn check_count(count: u64) -> Result<u64> {
    let too_many = || Error::bad(format_args!("count may be {COUNT_MAX} at most"));
    (count <= COUNT_MAX).then_some(count).ok_or_else(too_many)
}

/// How a client wants to see bodies
struct View {
    encoding: Encoding,
    truncate: Option<usize>,
}

impl View {
    fn describe(
        &self,
        message: &Message,
        body: &[u8],
        properties: &Properties<'_>,
        redelivered: bool,
        left_count: u64,
    ) -> Value {
        let len = body.len().min(self.truncate.unwrap_or(usize::MAX));
        let text = str::from_utf8(body).ok().filter(|_| self.encoding == Encoding::Auto);
        let (encoding, payload) = match text {
            Some(text) => ("string", text[..text.floor_char_boundary(len)].to_owned()),
            None => ("base64", BASE64_STANDARD.encode(&body[..len])),
        };
        json!({
            "exchange": table::text(message.exchange()),
            "routing_key": table::text(message.routing_key()),
            "redelivered": redelivered,
            "message_count": left_count,
            "properties": describe_properties(properties),
            "payload": payload,
            "payload_bytes": message.body().len(),
            "payload_encoding": encoding,
        })
    }
}

fn describe_properties(it: &Properties<'_>) -> Map<String, Value> {
    let text = |bytes: Option<&[u8]>| bytes.map(|bytes| table::text(bytes).into());
    let all: [(_, Option<Value>); _] = [
        ("content_type", text(it.content_type)),
        ("content_encoding", text(it.content_encoding)),
        ("headers", it.headers.map(table::to_json)),
        ("delivery_mode", it.delivery_mode.map(Into::into)),
        ("priority", it.priority.map(Into::into)),
        ("correlation_id", text(it.correlation_id)),
        ("reply_to", text(it.reply_to)),
        ("expiration", text(it.expiration)),
        ("message_id", text(it.message_id)),
        ("timestamp", it.timestamp.map(Into::into)),
        ("type", text(it.kind)),
        ("user_id", text(it.user_id)),
        ("app_id", text(it.app_id)),
        ("cluster_id", text(it.cluster_id)),
    ];
    all.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
}
