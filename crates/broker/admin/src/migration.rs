//! What `arneb migrate` needs beyond RabbitMQ's API: a dry run of definitions, and a way to put
//! messages into a queue as they were at another broker, which no publish can do.

use arneb_amqp::{ContentHeader, Frame, FrameKind, Method, Properties};
use arneb_auth::Principal;
use arneb_core::{Import, Message, QueueType};
use arneb_engine::{Config, Reply, Request};
use axum::Router;
use axum::body::Body;
use axum::routing::post;
use serde::Deserialize;
use serde_json::json;

use crate::app::App;
use crate::caller::Administrator;
use crate::definitions;
use crate::error::{Error, Result};
use crate::forms::Name;
use crate::request::{self, Path, Query, reply};

/// What a request may have beside one message of the largest size
const BATCH_BYTES_MAX: usize = 8 << 20;

pub(crate) fn routes() -> Router<App> {
    Router::new()
        .route("/migration/check", post(definitions::check))
        .route("/migration/messages/{vhost}", post(import))
}

/// The queue is not in the path, which cannot name one that is called `.` or `..`
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Place {
    queue: Name,
    reserve_below: Option<u64>,
}

/// Answers once the messages are committed. With none, it only tells what the queue can take
async fn import(
    Administrator(caller): Administrator,
    Path(vhost): Path<Name>,
    Query(Place { queue, reserve_below }): Query<Place>,
    body: Body,
) -> Result {
    // An administrator could give itself any permission, so it needs none.
    let mut visit = caller.engine().visit(&Principal::Operator, &vhost).await?;
    let kind = visit.vhost().queue(&queue)?.kind;
    if reserve_below.is_some() && kind != QueueType::Stream {
        return Err(Error::bad(format_args!("it is a {kind} queue here, and no stream")));
    }
    let body_bytes_max = caller.engine().config().body_bytes_max;
    let bytes_max = (body_bytes_max as usize).saturating_add(BATCH_BYTES_MAX);
    let _uploading = caller.app.bulk.admit_upload(request::most_bytes(&body, bytes_max)?).await;
    let (frames, engine) = (request::read(body, bytes_max).await?, caller.engine().clone());
    let messages = caller.app.offload(move || parse(&frames, engine.config())).await?;
    let import = Import { queue: queue.0, messages, reserve_below };
    let Reply::Imported(imported) = visit.change(Request::Import(import)).await? else {
        unreachable!("an import is answered with its count")
    };
    Ok(reply(&json!({
        "imported": imported.count,
        "room": imported.room,
        "imported_below": imported.imported_below,
        "next_offset": imported.next_offset,
        "max_message_size": body_bytes_max,
    })))
}

/// Each message is as a consumer gets it, with its body in one frame: `basic.deliver`, a header, and
/// a body unless that is empty
fn parse(mut frames: &[u8], config: &Config) -> Result<Vec<Message>> {
    let mut messages = Vec::new();
    while !frames.is_empty() {
        let method = take_frame(&mut frames, FrameKind::Method, config.frame_bytes_max)?;
        let Ok(Method::BasicDeliver { redelivered, exchange, routing_key, .. }) =
            Method::decode(method)
        else {
            return Err(Error::bad("a message must begin with basic.deliver"));
        };
        let header = take_frame(&mut frames, FrameKind::Header, config.frame_bytes_max)?;
        let ContentHeader { body_len, properties: encoded } =
            ContentHeader::decode(header).map_err(Error::bad)?;
        config.check_body(body_len)?;
        let body = match body_len {
            0 => &[],
            _ => take_frame(&mut frames, FrameKind::Body, u32::MAX)?,
        };
        if body.len() as u64 != body_len {
            return Err(Error::bad("a body differs from the size in its header"));
        }
        let properties = &Properties::decode(encoded).map_err(Error::bad)?;
        let message =
            Message::imported(exchange, routing_key, properties, encoded, body, redelivered);
        messages.push(message?);
    }
    Ok(messages)
}

fn take_frame<'a>(frames: &mut &'a [u8], kind: FrameKind, bytes_max: u32) -> Result<&'a [u8]> {
    let frame = Frame::decode(frames, bytes_max).map_err(Error::bad)?.filter(|it| it.kind == kind);
    let frame = frame.ok_or_else(|| Error::bad(format_args!("expected a whole {kind:?} frame")))?;
    *frames = &frames[frame.wire_len()..];
    Ok(frame.payload)
}

#[cfg(test)]
mod tests {
    use arneb_amqp::{encode_body_frames, encode_header_frame};

    use super::*;

    const BODIES: [&[u8]; 3] = [b"first", b"", b"third"];

    fn frames() -> Vec<u8> {
        let (mut frames, properties) = (Vec::new(), Properties::default().to_vec());
        for body in BODIES {
            let (consumer_tag, exchange, routing_key) = (&b""[..], &b"x"[..], &b"key"[..]);
            let (delivery_tag, redelivered) = (0, false);
            Method::BasicDeliver { consumer_tag, delivery_tag, redelivered, exchange, routing_key }
                .encode_frame(1, &mut frames);
            encode_header_frame(1, &properties, body.len(), &mut frames);
            encode_body_frames(1, body, u32::MAX, &mut frames);
        }
        frames
    }

    #[test]
    fn only_whole_messages_are_read() {
        let (frames, config) = (frames(), Config::default());
        let read = (0..=frames.len()).filter_map(|len| parse(&frames[..len], &config).ok());
        let bodies =
            |messages: Vec<Message>| Vec::from_iter(messages.iter().map(|it| it.body().to_vec()));
        assert_eq!(Vec::from_iter(read.map(bodies)), [0, 1, 2, 3].map(|count| &BODIES[..count]));
    }

    #[test]
    fn altered_bytes_are_refused_or_read_and_never_a_panic() {
        let (mut rng, config) = (fastrand::Rng::with_seed(1), Config::default());
        let is_refused = |_: &u32| {
            let mut frames = frames();
            let at = rng.usize(..frames.len());
            frames[at] = rng.u8(..);
            parse(&frames, &config).is_err()
        };
        let refused_count = (0..2000).filter(is_refused).count();
        assert!((500..1900).contains(&refused_count), "{refused_count}");
    }
}
