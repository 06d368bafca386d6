//! Bodies that arrive in pieces.

use std::io::Write;

use arneb_amqp::{FRAME_END, FrameKind, Method, encode_header_frame};

use crate::harness::{Broker, numbered};

const BODY_BYTES_MAX: usize = 16 << 20;

fn announcement(channel: u16, body_len: usize) -> Vec<u8> {
    let mut out = Vec::new();
    Method::BasicPublish { exchange: b"", routing_key: b"q", mandatory: false, immediate: false }
        .encode_frame(channel, &mut out);
    encode_header_frame(channel, &[0, 0], body_len, &mut out);
    out
}

fn piece(channel: u16, bytes: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    FrameKind::Body.encode_head(channel, bytes.len(), &mut out);
    [&out, bytes, &[FRAME_END]].concat()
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
