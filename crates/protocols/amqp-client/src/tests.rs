//! The client against a scripted broker, for what a real one rarely or never sends.

use std::sync::Arc;
use std::time::Duration;

use arneb_amqp::{
    Frame, FrameKind, HEARTBEAT, Method, PROTOCOL_HEADER, Properties, encode_header_frame,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::task::JoinHandle;

use crate::framing::FrameReader;
use crate::handshake::handshake;
use crate::{Confirm, Connection, Driver, Fault, Login, Publish, Tuning, fuzzing};

const SHUTDOWN: Method<'_> =
    Method::ConnectionClose { code: 320, text: b"shutting down", class: 0, method: 0 };
const DELIVER: Method<'_> = Method::BasicDeliver {
    consumer_tag: b"",
    delivery_tag: 1,
    redelivered: false,
    exchange: b"",
    routing_key: b"",
};

fn frames(channel: u16, methods: &[Method<'_>]) -> Vec<u8> {
    let mut frames = Vec::new();
    methods.iter().for_each(|method| method.encode_frame(channel, &mut frames));
    frames
}

/// Returns a connection, the broker's end of it, and the task that drives it
fn connect(tuning: Tuning) -> (Connection, DuplexStream, JoinHandle<Fault>) {
    let (client, broker) = tokio::io::duplex(4096);
    let (connection, driver) = Driver::without_login(client, tuning);
    (connection, broker, tokio::spawn(driver.with_beats_per_timeout(1).run()))
}

/// Returns the outcome of a login at a broker that sends `script`, and all that the client sent
async fn log_in(heartbeat_seconds: u16, script: &[Method<'_>]) -> (Result<Tuning, Fault>, Vec<u8>) {
    let login = Login { heartbeat_seconds, ..Login::new("u", "p", "/") };
    let script = frames(0, script);
    let mut stream = tokio::io::join(&script[..], Vec::new());
    let outcome = handshake(&mut stream, &mut FrameReader::default(), &login).await;
    (outcome.map(|(tuning, _)| tuning), stream.into_inner().1)
}

#[tokio::test]
async fn the_shorter_heartbeat_wins_and_only_the_client_turns_it_off() {
    for (ours, heartbeat, agreed) in [(60, 10, 10), (10, 60, 10), (60, 0, 60), (0, 60, 0)] {
        let tune = Method::ConnectionTune { channel_max: 0, frame_max: 0, heartbeat };
        let (tuning, _) = log_in(ours, &[tune, Method::ConnectionOpenOk]).await;
        assert_eq!(tuning.unwrap().heartbeat, Duration::from_secs(agreed));
    }
}

#[tokio::test(start_paused = true)]
async fn two_heartbeats_go_out_in_each_timeout_and_two_silent_timeouts_end_it() {
    let (heartbeat, began) = (Duration::from_secs(10), tokio::time::Instant::now());
    let (_connection, mut broker, driver) = connect(Tuning { heartbeat, ..Tuning::default() });
    let mut sent = HEARTBEAT.map(|_| 0);
    broker.read_exact(&mut sent).await.unwrap();
    assert_eq!((sent, began.elapsed()), (HEARTBEAT, heartbeat / 2));
    assert!(driver.await.unwrap().to_string().starts_with("no heartbeat"));
    assert_eq!(began.elapsed(), 2 * heartbeat);
}

#[tokio::test(start_paused = true)]
async fn probes_keep_a_quiet_broker_and_leave_a_frozen_one_within_one_timeout() {
    let (heartbeat, (client, mut broker)) = (Duration::from_secs(8), tokio::io::duplex(4096));
    let (_connection, driver) =
        Driver::without_login(client, Tuning { heartbeat, ..Tuning::default() });
    let driver = tokio::spawn(driver.with_probes().run());
    let (mut reader, mut answer_count) = (FrameReader::default(), 0);
    while answer_count < 10 {
        reader.fill(&mut broker).await.unwrap();
        while let Some(frame) = reader.next_frame().unwrap() {
            let answer = match Method::decode(frame.payload) {
                Ok(Method::ChannelOpen) => Method::ChannelOpenOk,
                Ok(Method::ChannelFlow { active }) => Method::ChannelFlowOk { active },
                _ => continue,
            };
            broker.write_all(&frames(1, &[answer])).await.unwrap();
            answer_count += 1;
        }
    }
    let frozen = tokio::time::Instant::now();
    assert!(driver.await.unwrap().to_string().starts_with("no heartbeat or answer"));
    assert!(frozen.elapsed() <= heartbeat, "{:?}", frozen.elapsed());
}

#[tokio::test]
async fn a_close_at_login_is_answered() {
    let (outcome, sent) = log_in(60, &[SHUTDOWN]).await;
    assert!(outcome.is_err_and(|fault| !fault.is_final()));
    assert_eq!(sent, [&PROTOCOL_HEADER[..], &frames(0, &[Method::ConnectionCloseOk])].concat());
}

#[tokio::test(start_paused = true)]
async fn the_brokers_close_is_answered_and_its_reason_kept_though_it_never_hangs_up() {
    let (_connection, mut broker, driver) = connect(Tuning::default());
    broker.write_all(&frames(0, &[SHUTDOWN])).await.unwrap();
    let mut sent = Vec::new();
    broker.read_to_end(&mut sent).await.unwrap();
    assert_eq!(sent, frames(0, &[Method::ConnectionCloseOk]));
    assert_eq!(driver.await.unwrap().to_string(), "shutting down");
}

#[tokio::test]
async fn a_delivery_that_crosses_our_close_reaches_no_consumer() {
    let (connection, mut broker, _driver) = connect(Tuning::default());
    let (channel, (sink, deliveries)) =
        (connection.allocate_channel().unwrap(), std::sync::mpsc::channel());
    channel.deliver_to(Arc::new(move |delivery| _ = sink.send(delivery)));
    let mut script = frames(1, &[DELIVER]);
    encode_header_frame(1, &[0, 0], 0, &mut script);
    script.extend(frames(0, &[Method::ConnectionCloseOk]));
    tokio::join!(connection.close(), async { broker.write_all(&script).await.unwrap() });
    assert!(deliveries.try_recv().is_err());
}

#[tokio::test(start_paused = true)]
async fn nothing_is_read_while_deliveries_hold_too_much_and_that_is_no_silence() {
    let (client, mut broker) = tokio::io::duplex(4096);
    let tuning = Tuning { heartbeat: Duration::from_secs(1), ..Tuning::default() };
    let (connection, driver) = Driver::without_login(client, tuning);
    tokio::spawn(driver.with_held_bytes_max(1).run());
    let channel = connection.allocate_channel().unwrap();
    let (sink, mut deliveries) = tokio::sync::mpsc::unbounded_channel();
    channel.deliver_to(Arc::new(move |delivery| _ = sink.send(delivery)));
    let mut message = frames(1, &[DELIVER]);
    encode_header_frame(1, &[0, 0], 0, &mut message);

    broker.write_all(&message).await.unwrap();
    let first = deliveries.recv().await.unwrap();
    broker.write_all(&message).await.unwrap();
    assert!(tokio::time::timeout(Duration::from_secs(60), deliveries.recv()).await.is_err());
    drop(first);
    assert!(deliveries.recv().await.is_some() && connection.is_open());
}

#[tokio::test(start_paused = true)]
async fn an_acknowledgement_that_may_wait_is_written_after_a_moment_or_with_a_hundred_others() {
    let (connection, mut broker, _driver) = connect(Tuning::default());
    let channel = connection.allocate_channel().unwrap();
    channel.deliver_to(Arc::new(|mut delivery| delivery.ack_soon()));
    let mut message = frames(1, &[DELIVER]);
    encode_header_frame(1, &[0, 0], 0, &mut message);
    let ack = frames(1, &[Method::BasicAck { delivery_tag: 1, multiple: false }]);

    for (count, waits) in [(1, true), (3, true), (99, false), (1, true)] {
        let (began, mut sent) = (tokio::time::Instant::now(), vec![0; count * ack.len()]);
        broker.write_all(&message.repeat(count)).await.unwrap();
        broker.read_exact(&mut sent).await.unwrap();
        assert_eq!((sent, !began.elapsed().is_zero()), (ack.repeat(count), waits), "{count}");
    }
}

#[tokio::test]
async fn a_method_out_of_place_ends_the_connection_and_answers_no_request() {
    for (script, cause) in [
        (&[Method::ChannelFlow { active: false }][..], "unexpected channel.flow"),
        (&[DELIVER, DELIVER], "the peer sent a malformed message"),
    ] {
        let (connection, mut broker, _driver) = connect(Tuning::default());
        let channel = connection.allocate_channel().unwrap();
        let answer = channel.request(Method::ChannelOpen);
        broker.write_all(&frames(1, script)).await.unwrap();
        assert_eq!(answer.await.err().unwrap().to_string(), cause);
    }
}

#[tokio::test(start_paused = true)]
async fn a_multiple_ack_of_tag_zero_confirms_everything() {
    let (connection, mut broker, _driver) = connect(Tuning::default());
    let (channel, body) = (connection.allocate_channel().unwrap(), &Arc::default());
    let publish = async || {
        let it =
            Publish { exchange: b"", routing_key: b"", mandatory: false, properties: &[], body };
        channel.publish(connection.reserve().await, it).await.unwrap()
    };
    let ack = frames(1, &[Method::BasicAck { delivery_tag: 0, multiple: true }]);
    let all = async { tokio::join!(publish(), publish(), broker.write_all(&ack)) };
    let (first, second, _) = tokio::time::timeout(Duration::from_secs(1), all).await.unwrap();
    assert_eq!([first, second], [Confirm::Accepted; 2]);
}

#[tokio::test]
async fn a_return_is_matched_by_its_properties_where_all_else_is_alike() {
    let (connection, mut broker, _driver) = connect(Tuning::default());
    let (channel, body) = (connection.allocate_channel().unwrap(), &Arc::default());
    let [routed, returned] = [1, 2]
        .map(|priority| Properties { priority: Some(priority), ..Properties::default() }.to_vec());
    let (exchange, routing_key) = (&b"headers"[..], &b""[..]);
    let publish = |permit, properties| {
        channel
            .publish(permit, Publish { exchange, routing_key, mandatory: true, properties, body })
    };
    let first = publish(connection.reserve().await, &routed);
    let second = publish(connection.reserve().await, &returned);

    let mut script =
        frames(1, &[Method::BasicReturn { code: 312, text: b"", exchange, routing_key }]);
    encode_header_frame(1, &returned, 0, &mut script);
    script.extend(frames(1, &[Method::BasicAck { delivery_tag: 2, multiple: true }]));
    broker.write_all(&script).await.unwrap();
    assert_eq!(
        [first.await.unwrap(), second.await.unwrap()],
        [Confirm::Accepted, Confirm::Returned]
    );
}

#[tokio::test]
async fn a_driver_that_is_dropped_unrun_ends_its_connection() {
    let (connection, driver) = Driver::without_login(tokio::io::empty(), Tuning::default());
    drop(driver);
    assert!(connection.open_channel().await.is_err());
}

#[test]
fn seeded_frames_break_no_promise() {
    let (code, text, exchange, routing_key) = (312, &b""[..], &b""[..], &b""[..]);
    let methods = [
        DELIVER,
        SHUTDOWN,
        Method::BasicReturn { code, text, exchange, routing_key },
        Method::BasicAck { delivery_tag: 1, multiple: false },
        Method::BasicNack { delivery_tag: 2, multiple: true, requeue: false },
        Method::ChannelClose { code, text, class: 0, method: 0 },
        Method::ChannelCloseOk,
        Method::ChannelOpenOk,
    ];
    let mut wire = frames(1, &methods);
    [0, 2].into_iter().for_each(|len| encode_header_frame(1, &[0, 0], len, &mut wire));
    let (mut pieces, mut rest) = (vec![b"\x06\x02{}".to_vec()], &wire[..]);
    while let Ok(Some(frame)) = Frame::decode(rest, u32::MAX) {
        let selector = if frame.kind == FrameKind::Method { 4 } else { 5 };
        pieces.push([&[selector, frame.payload.len() as u8], frame.payload].concat());
        rest = &rest[frame.wire_len()..];
    }
    for mut rng in (0..5000).map(fastrand::Rng::with_seed) {
        let mut input: Vec<u8> =
            (0..6).flat_map(|_| rng.choice(&pieces).unwrap().clone()).collect();
        let at = rng.usize(..input.len());
        input[at] = rng.u8(..);
        fuzzing::receive(&input);
    }
}
