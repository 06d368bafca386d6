//! What `arneb migrate` needs beyond RabbitMQ's API: a dry run of definitions, and a way to put
//! messages into a queue as they were at another broker, which no publish can do.

use arneb_amqp::{ContentHeader, Frame, FrameKind, Method, Properties, TableBuf, Value};
use arneb_auth::Principal;
use arneb_core::{Import, Message, QueueInfo, QueueType};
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
/// The broker's own limits on bodies and frames are for publishers, who can be told no. A message
/// that goes back to a quorum queue is dropped there in the end
const REQUEST_BYTES_MAX: usize = Config::BODY_BYTES_CEILING as usize + BATCH_BYTES_MAX;
const FRAME_BYTES_MAX: u32 = BATCH_BYTES_MAX as u32;
/// The header that holds the encoded properties of a message that could not be made with them
const WRAPPED_HEADER: &str = "x-original-properties";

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
    /// The messages can't go back: a queue that would refuse them takes them past its limit, and
    /// properties that are not valid here go into [`WRAPPED_HEADER`]
    #[serde(default)]
    insist: bool,
}

#[derive(Default)]
struct Batch {
    messages: Vec<Message>,
    /// The places in `messages` of those that have [`WRAPPED_HEADER`]
    wrapped: Vec<u64>,
}

/// Answers once the messages are committed. With none, it only tells what the queue can take
async fn import(
    Administrator(caller): Administrator,
    Path(vhost): Path<Name>,
    Query(Place { queue, reserve_below, insist }): Query<Place>,
    body: Body,
) -> Result {
    // An administrator could give itself any permission, so it needs none.
    let mut visit = caller.engine().visit(&Principal::Operator, &vhost).await?;
    let QueueInfo { kind, spec, .. } = visit.vhost().queue(&queue)?;
    if reserve_below.is_some() && kind != QueueType::Stream {
        return Err(Error::bad(format_args!("it is a {kind} queue here, and no stream")));
    }
    let bytes = request::most_bytes(&body, REQUEST_BYTES_MAX)?;
    let _uploading = caller.app.bulk.admit_upload(bytes).await;
    let frames = request::read(body, REQUEST_BYTES_MAX).await?;
    let Batch { messages, wrapped } = caller.app.offload(move || parse(&frames, insist)).await?;
    let import = Import { queue: queue.0, messages, reserve_below, overfills: insist };
    let Reply::Imported(imported) = visit.change(Request::Import(import)).await? else {
        unreachable!("an import is answered with its count")
    };
    Ok(reply(&json!({
        "imported": imported.count,
        "wrapped": wrapped.partition_point(|&place| place < imported.count),
        "room": imported.room,
        "room_bytes": imported.room_bytes,
        "imported_below": imported.imported_below,
        "next_offset": imported.next_offset,
        "type": kind.to_string(),
        "durable": spec.durable,
        "auto_delete": spec.auto_delete,
    })))
}

/// Each message is as a consumer gets it, with its body in one frame: `basic.deliver`, a header, and
/// a body unless that is empty
fn parse(mut frames: &[u8], may_wrap: bool) -> Result<Batch> {
    let mut batch = Batch::default();
    while !frames.is_empty() {
        let method = take_frame(&mut frames, FrameKind::Method, FRAME_BYTES_MAX)?;
        let Ok(Method::BasicDeliver { redelivered, exchange, routing_key, .. }) =
            Method::decode(method)
        else {
            return Err(Error::bad("a message must begin with basic.deliver"));
        };
        let header = take_frame(&mut frames, FrameKind::Header, FRAME_BYTES_MAX)?;
        let ContentHeader { body_len, properties: encoded } =
            ContentHeader::decode(header).map_err(Error::bad)?;
        if body_len > Config::BODY_BYTES_CEILING {
            return Err(Error::TooLarge(Config::BODY_BYTES_CEILING as usize));
        }
        let body = match body_len {
            0 => &[],
            _ => take_frame(&mut frames, FrameKind::Body, u32::MAX)?,
        };
        if body.len() as u64 != body_len {
            return Err(Error::bad("a body differs from the size in its header"));
        }
        let make = |encoded: &[u8]| -> Result<Message> {
            let properties = &Properties::decode(encoded).map_err(Error::bad)?;
            Ok(Message::imported(exchange, routing_key, properties, encoded, body, redelivered)?)
        };
        let mut message = make(encoded);
        if message.is_err() && may_wrap {
            batch.wrapped.push(batch.messages.len() as u64);
            message = make(&wrap(encoded));
        }
        batch.messages.push(message?);
    }
    Ok(batch)
}

/// The properties of a persistent message that has `encoded` in [`WRAPPED_HEADER`]
fn wrap(encoded: &[u8]) -> Vec<u8> {
    let headers = TableBuf::from_iter([(WRAPPED_HEADER, Value::Bytes(encoded))]);
    let (headers, delivery_mode) = (Some(headers.as_table()), Some(Properties::PERSISTENT));
    Properties { headers, delivery_mode, ..Properties::default() }.to_vec()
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
        frames_with(Properties::default())
    }

    fn frames_with(properties: Properties<'_>) -> Vec<u8> {
        let (mut frames, properties) = (Vec::new(), properties.to_vec());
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
        let frames = frames();
        let read = (0..=frames.len()).filter_map(|len| parse(&frames[..len], false).ok());
        let bodies =
            |batch: Batch| Vec::from_iter(batch.messages.iter().map(|it| it.body().to_vec()));
        assert_eq!(Vec::from_iter(read.map(bodies)), [0, 1, 2, 3].map(|count| &BODIES[..count]));
    }

    #[test]
    fn properties_that_are_not_valid_are_kept_in_a_header_if_the_message_must_be_taken() {
        let properties = Properties { expiration: Some(b"soon"), ..Properties::default() };
        let frames = frames_with(properties);
        assert!(parse(&frames, false).is_err());
        let Ok(Batch { messages, wrapped }) = parse(&frames, true) else { panic!() };
        assert_eq!((wrapped, messages[0].body()), (vec![0, 1, 2], BODIES[0]));
        let kept = messages[0].properties().headers.unwrap().get(WRAPPED_HEADER);
        assert_eq!(kept, Some(Value::Bytes(&properties.to_vec())));
    }

    #[test]
    fn altered_bytes_are_refused_or_read_and_never_a_panic() {
        let mut rng = fastrand::Rng::with_seed(1);
        let is_refused = |_: &u32| {
            let mut frames = frames();
            let at = rng.usize(..frames.len());
            frames[at] = rng.u8(..);
            parse(&frames, false).is_err()
        };
        let refused_count = (0..2000).filter(is_refused).count();
        assert!((500..1900).contains(&refused_count), "{refused_count}");
    }
}
