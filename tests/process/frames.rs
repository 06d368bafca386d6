//! Frames as they come over the wire: malformed ones, and bodies that arrive in pieces.

use std::io::Write;

use arneb_amqp::{
    FRAME_END, FrameKind, HEARTBEAT, Method, Table, TableBuf, Value, encode_header_frame,
};
use arneb_testing::{Client, Declare, Letter, Login, table};

use crate::harness::{Broker, numbered};

const BODY_BYTES_MAX: usize = 16 << 20;

fn frame(kind: FrameKind, channel: u16, payload: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    kind.encode_head(channel, payload.len(), &mut out);
    [&out, payload, &[FRAME_END]].concat()
}

fn method(channel: u16, method: Method<'_>) -> Vec<u8> {
    let mut out = Vec::new();
    method.encode_frame(channel, &mut out);
    out
}

/// A publish to the queue `q`, up to where its body begins
pub(crate) fn announcement(channel: u16, body_len: usize) -> Vec<u8> {
    let publish = Method::BasicPublish {
        exchange: b"",
        routing_key: b"q",
        mandatory: false,
        immediate: false,
    };
    let mut out = method(channel, publish);
    encode_header_frame(channel, &[0, 0], body_len, &mut out);
    out
}

fn piece(channel: u16, bytes: &[u8]) -> Vec<u8> {
    frame(FrameKind::Body, channel, bytes)
}

fn declare(arguments: Table<'_>) -> Vec<u8> {
    method(1, Declare { arguments, ..Declare::default() }.queue("other"))
}

#[test]
fn a_body_is_the_same_however_it_is_cut_and_interleaved() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.queue("q", &[]);
    client.open_channel(2).unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    for round in 0..200 {
        let (len, piece_len_max) = (1 << rng.usize(..18), 1 << rng.usize(4..17));
        let len = len + rng.usize(..len);
        let bodies = [1, 2].map(|channel| numbered(2 * round + channel, len)[..len].to_vec());
        let mut wire = [announcement(1, len), announcement(2, len)].concat();
        let mut start = 0;
        while start < len {
            let end = len.min(start + rng.usize(..=piece_len_max));
            wire.extend(piece(1, &bodies[0][start..end]));
            wire.extend(piece(2, &bodies[1][start..end]));
            start = end;
        }
        client.stream.write_all(&wire).unwrap();
        for body in bodies {
            assert!(client.get("q").unwrap().body == body, "round {round}, of {len} bytes");
        }
    }
}

#[test]
fn a_connection_may_announce_many_large_bodies_but_hold_only_sixteen() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.queue("q", &[]);
    for channel in 2..=100 {
        client.open_channel(channel).unwrap();
        let start = [announcement(channel, BODY_BYTES_MAX), piece(channel, b"a beginning")];
        client.stream.write_all(&start.concat()).unwrap();
    }
    client.open_channel(101).unwrap();

    let mebibyte = |channel| piece(channel, &[0; 64 << 10]).repeat(16);
    for channel in 2..17 {
        client.stream.write_all(&mebibyte(channel)).unwrap();
    }
    assert_eq!(client.count("q"), Some(0), "fifteen, and the beginnings of the rest, are allowed");
    client.stream.write_all(&mebibyte(17)).unwrap();
    let (channel, code, text) = client.closing();
    assert_eq!((channel, code), (0, 506), "{text}");
}

#[test]
fn a_body_is_framed_anew_for_each_side() {
    let broker = Broker::start();
    let mut publisher = broker.client();
    let mut consumer =
        Client::connect_as(broker.amqp, Login { frame_max: 4096, ..Login::default() }).unwrap();
    consumer.queue("q", &[]);
    consumer.consume("q", "c", &[]);
    for len in [0, 4088, 4089, 131_064, 131_065, BODY_BYTES_MAX] {
        let body = &numbered(7, len)[..len];
        publisher.publish(Letter::to("q", body));
        assert!(consumer.delivery().body == body, "a body of {len} bytes");
    }
}

#[test]
fn too_large_a_body_is_refused_from_its_header() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.stream.write_all(&announcement(1, BODY_BYTES_MAX + 1)).unwrap();
    let text =
        "PRECONDITION_FAILED - message size 16777217 is larger than configured max size 16777216";
    assert_eq!(client.channel_error(), text);
}

#[test]
fn a_malformed_frame_closes_its_own_connection_only() {
    let broker = Broker::start();
    let mut neighbour = broker.client();
    neighbour.queue("q", &[]);
    let too_deep = (0..64)
        .fold(TableBuf::default(), |inner, _| table(&[("k", Value::Table(inner.as_table()))]));
    let cases = [
        ("unknown type", vec![9, 0, 0, 0, 0, 0, 0, FRAME_END], 501),
        ("too large", vec![3, 0, 1, 0, 2, 0, 1], 501),
        ("bad end", [&HEARTBEAT[..7], &[0]].concat(), 501),
        ("cut short", frame(FrameKind::Method, 1, &[0, 50, 0, 10, 0]), 501),
        ("too deep", declare(too_deep.as_table()), 501),
        ("long body", [announcement(1, 1), piece(1, b"too long")].concat(), 501),
        ("unknown method", frame(FrameKind::Method, 1, &[0, 60, 3, 231]), 503),
        ("unopened channel", method(2, Method::TxSelect), 504),
        ("stray body", piece(1, b"x"), 505),
        ("missing body", [announcement(1, 1), declare(Table::default())].concat(), 505),
    ];
    for (name, bytes, expected) in cases {
        let mut client = broker.client();
        client.stream.write_all(&bytes).unwrap();
        let (channel, code, text) = client.closing();
        assert_eq!((channel, code), (0, expected), "{name}: {text}");
        assert_eq!(neighbour.count("q"), Some(0));
    }
}
