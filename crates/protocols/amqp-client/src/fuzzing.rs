//! What must hold whatever a broker sends. The fuzzer and the tests both check it.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use arneb_amqp::{Frame, FrameKind, Method};

use crate::framing::Assembler;
use crate::{Confirm, Connection, Delivery, Fault, Publish, Tuning};

/// Gives frames to a client that consumes, and waits for a confirm and for an answer
///
/// Each frame is a byte for its kind and channel, a byte for its length, and its payload. It panics
/// if a publish is accepted without an ack, or if an operation outlives the connection.
pub fn receive(mut input: &[u8]) {
    let connection = Connection::new(Tuning::default(), Default::default());
    let channel = connection.allocate_channel().expect("a new connection has channels");
    channel.deliver_to(Arc::new(|mut delivery: Delivery| {
        _ = (delivery.expiration(), delivery.stream_offset(), delivery.routing_key());
        delivery.take_body();
    }));
    let mut answer = pin!(channel.request(Method::ChannelOpen));
    let body = &Arc::default();
    let publish =
        Publish { exchange: b"", routing_key: b"", mandatory: true, properties: &[], body };
    let mut confirm = pin!(async { channel.publish(connection.reserve().await, publish).await });
    let context = &mut Context::from_waker(Waker::noop());
    assert!(confirm.as_mut().poll(context).is_pending());

    let (mut assembler, mut was_acked) = (Assembler::default(), false);
    while let [selector, len, rest @ ..] = input
        && let Some((payload, rest)) = rest.split_at_checked(usize::from(*len))
    {
        let kinds = [FrameKind::Method, FrameKind::Header, FrameKind::Body, FrameKind::Heartbeat];
        let (kind, channel) = (kinds[usize::from(selector % 4)], u16::from(selector / 4 % 3));
        was_acked |= channel == 1 && matches!(Method::decode(payload), Ok(Method::BasicAck { .. }));
        if connection.handle_frame(Frame { kind, channel, payload }, &mut assembler).is_err() {
            break;
        }
        input = rest;
    }

    connection.end(&Fault::lost("the input ended"));
    assert!(answer.as_mut().poll(context).is_ready(), "a request still waits");
    let Poll::Ready(confirm) = confirm.poll(context) else { panic!("a publish still waits") };
    assert!(was_acked || confirm.ok() != Some(Confirm::Accepted));
}
