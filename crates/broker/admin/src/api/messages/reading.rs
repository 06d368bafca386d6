//! Get, which delivers messages, and peek, which only shows them.

use arneb_amqp::{Properties, TableBuf};
use arneb_auth::Right;
use arneb_core::{Delivery, Got, Message, Outcome};
use arneb_engine::Visit;
use arneb_observer::{mask_body, mask_value};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::caller::Caller;
use crate::error::Result;
use crate::forms::{Integer, Name};
use crate::request::{Json, Path, Query, check_count, to_json};
use crate::table;

/// Of one get or peek
const COUNT_MAX: u64 = 100_000;

#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Encoding {
    /// Text if the body is UTF-8, and else base64
    #[default]
    Auto,
    Base64,
}

#[derive(Deserialize)]
pub(crate) struct Get {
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

pub(crate) async fn get(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
    Json(form): Json<Get>,
) -> Result {
    let loading = caller.app.bulk.admit_load().await;
    let mut visit = caller.visit(&vhost).await?;
    // A get of no message makes no request, and is refused all the same.
    visit.check(|grants| grants.check_queue(Right::Read, &name)).await?;
    let count = check_count(form.count.0, COUNT_MAX)?;
    let (mut deliveries, mut bytes) = (Vec::<(Delivery, u64)>::new(), 0);
    while (deliveries.len() as u64) < count && bytes < Visit::PEEK_BYTES_MAX {
        let Got::Message(delivery, left_count) = visit.get(&name).await? else { break };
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
    let reply = caller.app.bulk.admit_reply(rendering.await)?;
    let outcome = match form.ackmode {
        AckMode::Requeue => Outcome::Requeue,
        AckMode::Ack => Outcome::Ack,
        AckMode::Reject => Outcome::Reject,
    };
    drop(loading);
    visit.settle_all(outcome).await?;
    Ok(reply.send())
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Peek {
    count: Option<u64>,
    offset: u64,
    encoding: Encoding,
    truncate: Option<usize>,
}

pub(crate) async fn peek(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
    Query(Peek { count, offset, encoding, truncate }): Query<Peek>,
) -> Result {
    let _loading = caller.app.bulk.admit_load().await;
    let mut visit = caller.visit(&vhost).await?;
    let wanted = offset..offset.saturating_add(check_count(count.unwrap_or(1), COUNT_MAX)?);
    let peeked = visit.peek(&name, wanted).await?;
    let mut left_count = visit.vhost().queue(&name)?.ready_count.saturating_sub(offset);
    let rendering = caller.app.offload(move || {
        let mut allowance_bytes = Visit::PEEK_BYTES_MAX as usize;
        let messages = peeked.iter().map(|entry| {
            let (view, message) = (View { encoding, truncate }, &entry.message);
            left_count = left_count.saturating_sub(1);
            let mut shown = view.describe(
                message,
                &mask_body(message, &mut allowance_bytes),
                &message.properties(),
                entry.redelivered,
                left_count,
            );
            // Celery, for one, repeats a task's arguments in its headers.
            if let Some(headers) = shown.pointer_mut("/properties/headers") {
                *headers = mask_value(headers.take());
            }
            shown
        });
        to_json(&messages.collect::<Value>())
    });
    Ok(caller.app.bulk.admit_reply(rendering.await)?.send())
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
            "properties": table::to_json(TableBuf::from_iter(properties.fields()).as_table()),
            "payload": payload,
            "payload_bytes": message.body().len(),
            "payload_encoding": encoding,
        })
    }
}
