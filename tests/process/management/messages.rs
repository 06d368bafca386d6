//! Publish, get, peek and move.

use std::io::{self, Write};
use std::net::TcpStream;

use arneb_testing::{Client, Letter};
use serde_json::{Value, json};

use super::{Http, column, start};
use crate::harness::{Broker, eventually, number_of, numbered};

#[test]
fn a_message_crosses_between_http_and_amqp_unchanged() {
    let (_broker, admin, mut client) = start();
    client.queue("q", &[]);
    let properties = json!({"delivery_mode": 2, "headers": {"n": [1, {"a": true}]}, "type": "t"});
    let letter = |key| json!({"routing_key": key, "payload": "/wA=", "payload_encoding": "base64", "properties": properties});
    let publish = |key| admin.must("POST exchanges/%2F/amq.default/publish", letter(key)).json();
    assert_eq!(
        [publish("q"), publish("lost")],
        [json!({"routed": true}), json!({"routed": false})]
    );

    let get = json!({"count": 5, "ackmode": "ack_requeue_true", "encoding": "auto"});
    let got = admin.must("POST queues/%2F/q/get", get).json();
    assert_eq!((column(&got, "payload"), &got[0]["properties"]), (json!(["/wA="]), &properties));
    let delivery = client.drain("q").remove(0);
    assert_eq!((delivery.is_redelivered(), delivery.body), (true, vec![255, 0]));
}

#[test]
fn during_an_alarm_nothing_is_published_and_every_view_says_why() {
    let broker = Broker::start_with(&["--disk-free-limit", "1000000GB"]);
    let admin = Http::user(&broker, "guest");
    let letter = json!({"routing_key": "q", "payload": ""});
    admin.call("POST exchanges/%2F/amq.default/publish", letter).assert_refused(503, "low on disk");
    admin.call("GET health/checks/alarms", Value::Null).assert_refused(503, "alarm");
    assert_eq!(admin.get("overview")["alarm"], "low on disk");
    assert!(
        admin
            .send("GET /metrics", "")
            .text
            .contains("\nrabbitmq_alarms_free_disk_space_watermark 1\n")
    );
}

/// A broker whose queue `q` holds numbered messages, most of them on disk
fn with_backlog(count: u64) -> (Broker, Http, Client) {
    let broker = Broker::start_with(&["--backlog-memory", "64KiB"]);
    let (admin, mut client) = (Http::user(&broker, "guest"), broker.client());
    client.queue("q", &[]);
    (0..count).for_each(|number| client.publish(Letter::to("q", &numbered(number, 2000))));
    client.sync();
    eventually("it has spilled", || !broker.files("segment").is_empty());
    (broker, admin, client)
}

fn numbers(client: &mut Client, queue: &str) -> Vec<u64> {
    client.drain(queue).iter().map(|reply| number_of(&reply.body)).collect()
}

#[test]
fn a_peek_reads_from_the_disk_and_changes_nothing() {
    let (_broker, admin, mut client) = with_backlog(1000);
    let peeked = admin.get("queues/%2F/q/peek?offset=500&count=2&truncate=16");
    assert_eq!(column(&peeked, "payload"), json!(["message 00000500", "message 00000501"]));
    assert_eq!(column(&peeked, "message_count"), json!([499, 498]));
    assert_eq!(admin.get("queues/%2F/q/peek?offset=1000"), json!([]));
    admin.call("GET queues/%2F/q/peek?count=100001", Value::Null).assert_refused(400, "100000");

    let drained = client.drain("q");
    assert!(drained.iter().map(|it| number_of(&it.body)).eq(0..1000));
    assert!(!drained.iter().any(|it| it.is_redelivered()));
}

#[test]
fn a_move_keeps_the_order_and_survives_a_kill() {
    let (mut broker, admin, mut client) = with_backlog(1000);
    client.queue("to", &[]);
    let moved = admin.must("POST queues/%2F/q/move", json!({"count": 700, "to": {"queue": "to"}}));
    assert_eq!(moved.json(), json!({"moved": 700, "stopped": null}));

    let mut client = broker.crash_and_restart();
    assert_eq!(numbers(&mut client, "to"), Vec::from_iter(0..700));
    assert_eq!(numbers(&mut client, "q"), Vec::from_iter(700..1000));
}

#[test]
fn a_kill_during_a_move_leaves_each_message_in_one_place() {
    let (mut broker, admin, mut client) = with_backlog(4000);
    client.queue("to", &[]);
    let mut stream = TcpStream::connect(admin.address).unwrap();
    let body = r#"{"to": {"queue": "to"}}"#;
    let head = format!("POST /api/queues/%2F/q/move HTTP/1.0\r\n{}", admin.headers);
    let request = format!("{head}content-length: {}\r\n\r\n{body}", body.len());
    stream.write_all(request.as_bytes()).unwrap();
    eventually("the move is under way", || client.count("to") > Some(300));

    let mut client = broker.crash_and_restart();
    let (moved, left) = (numbers(&mut client, "to"), numbers(&mut client, "q"));
    assert!(!moved.is_empty());
    assert_eq!([moved, left].concat(), Vec::from_iter(0..4000));
}

#[test]
fn dead_letters_go_back_to_where_each_died_and_only_there() {
    let (_broker, admin, mut client) = start();
    client.queue("dead", &[]);
    client.bind("dead", "amq.fanout", "");
    for queue in ["a", "b"] {
        client.queue(queue, &[("x-dead-letter-exchange", "amq.fanout".into())]);
        client.bind(queue, "amq.direct", "both");
    }
    client.publish(Letter::to("both", "job").via("amq.direct"));
    let tag = client.get("a").unwrap().tag();
    client.reject(tag, false);
    client.fill("dead", &["never died"]);
    assert_eq!(client.count("dead"), Some(2));

    let outcome = admin.must("POST queues/%2F/dead/move", json!({"to": "origin"})).json();
    assert_eq!(
        outcome,
        json!({"moved": 1, "stopped": "it is no dead letter, so it has no origin"})
    );
    assert_eq!(["a", "b"].map(|queue| client.drain_texts(queue)), [["job"], ["job"]]);
    assert_eq!(client.drain_texts("dead"), ["never died"]);
}

#[test]
fn a_move_that_skips_sends_each_obstacle_to_the_back_once_and_durably() {
    let (mut broker, admin, mut client) = start();
    client.queue("to", &[]);
    client.bind("to", "amq.direct", "q");
    client.queue("q", &[("x-max-priority", arneb_amqp::Value::I32(1))]);
    client.bind("q", "amq.topic", "#");
    let publish = |key: &str, body: &str, priority: u8| {
        let properties = json!({"delivery_mode": 2, "priority": priority});
        let message = json!({"routing_key": key, "payload": body, "properties": properties});
        admin.must("POST exchanges/%2F/amq.topic/publish", message);
    };
    let order = json!({"to": {"exchange": "amq.direct"}, "skip": true});
    let skip = || admin.must("POST queues/%2F/q/move", order.clone()).json();
    for (key, body) in [("lost", "a"), ("q", "b"), ("lost", "c"), ("q", "d")] {
        publish(key, body, 0);
    }
    assert_eq!(skip(), json!({"moved": 2, "skipped": 2, "stopped": null}));

    // The back of its priority is still ahead of the others.
    publish("lost", "urgent", 1);
    assert_eq!(skip(), json!({"moved": 0, "skipped": 1, "stopped": "no queue would get it"}));
    admin.add_user("mover", "management");
    admin.permit("mover", ["", "^amq", ".*"]);
    Http::user(&broker, "mover")
        .call("POST queues/%2F/q/move", order.clone())
        .assert_refused(401, "'q'");

    let mut client = broker.crash_and_restart();
    assert_eq!(client.drain_texts("to"), ["b", "d"]);
    assert_eq!(client.drain_texts("q"), ["urgent", "a", "c"]);
}

#[test]
fn a_move_that_would_lose_a_message_stops() {
    let (_broker, admin, mut client) = start();
    client.queue("q", &[]);
    client.queue(
        "small",
        &[("x-max-length", arneb_amqp::Value::I32(1)), ("x-overflow", "reject-publish".into())],
    );
    client.fill("q", &["a", "b", "c"]);
    client.sync();
    let request = |body| admin.call("POST queues/%2F/q/move", body);
    let unroutable = request(json!({"to": {"exchange": "amq.direct"}})).json();
    assert_eq!(unroutable, json!({"moved": 0, "stopped": "no queue would get it"}));
    assert_eq!(request(json!({"to": {"queue": "small"}})).json()["moved"], 1);
    assert_eq!(request(json!({"to": {"queue": "q"}})).json()["moved"], 2);
    request(json!({"to": {"queue": "missing"}})).assert_refused(404, "missing");
    request(json!({"cuont": 1, "to": {"queue": "q"}})).assert_refused(400, "cuont");
    assert_eq!(client.drain_texts("q"), ["b", "c"]);
}

#[test]
fn a_move_pushes_nothing_out_of_a_queue_that_drops_its_head() {
    let (_broker, admin, mut client) = start();
    client.queue("q", &[]);
    client.fill("q", &["a", "b", "c", "d", "e"]);
    client.sync();
    for (kind, limit, moved) in
        [("classic", "x-max-length", ["a", "b"]), ("quorum", "x-max-length-bytes", ["c", "d"])]
    {
        client.queue(kind, &[("x-queue-type", kind.into()), (limit, arneb_amqp::Value::I32(2))]);
        let move_from = |from: &str| {
            admin
                .must(&format!("POST queues/%2F/{from}/move"), json!({"to": {"queue": kind}}))
                .json()
        };
        let stopped = format!("a queue that would get it is full: '{kind}'");
        assert_eq!(move_from("q"), json!({"moved": 2, "stopped": stopped}));
        assert_eq!(move_from(kind), json!({"moved": 2, "stopped": null}));
        assert_eq!(client.drain_texts(kind), moved);
    }
    assert_eq!(client.drain_texts("q"), ["e"]);
}

#[test]
fn slow_clients_keep_nobody_else_from_publishing_peeking_or_getting() {
    let (_broker, admin, mut client) = start();
    ["large", "q"].iter().for_each(|queue| client.queue(queue, &[]));
    // Six times as long in JSON, which is more than the sockets take.
    let large = "\u{1}".repeat(1 << 20);
    client.fill("large", &[large.as_str()]);
    client.sync();
    let begin = |request: &str, length: usize| {
        let mut stream = TcpStream::connect(admin.address).unwrap();
        let head = format!("{}content-length: {length}\r\n", admin.headers);
        write!(stream, "{request} HTTP/1.0\r\n{head}\r\n").unwrap();
        stream
    };
    let letter = json!({"routing_key": "q", "payload": "a"});
    let padded = letter.to_string() + &" ".repeat(1 << 20);
    let unsent = [(); 5].map(|()| begin("POST /api/exchanges/%2F//publish", padded.len()));
    let unread = [(); 5].map(|()| begin("GET /api/queues/%2F/large/peek", 0));
    unread.iter().for_each(|stream| assert_eq!(stream.peek(&mut [0]).unwrap(), 1));

    admin.must("POST exchanges/%2F/amq.default/publish", letter);
    assert_eq!(column(&admin.get("queues/%2F/q/peek"), "payload"), json!(["a"]));
    let get = json!({"count": 1, "ackmode": "ack_requeue_false"});
    assert_eq!(column(&admin.must("POST queues/%2F/q/get", get).json(), "payload"), json!(["a"]));

    // None of the slow ones has had to time out for that.
    let finish = |mut stream: TcpStream, rest: &str| -> Value {
        stream.write_all(rest.as_bytes()).unwrap();
        let reply = io::read_to_string(stream).unwrap();
        serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap()
    };
    for stream in unread {
        assert!(finish(stream, "")[0]["payload"] == large);
    }
    for stream in unsent {
        assert_eq!(finish(stream, &padded), json!({"routed": true}));
    }
}
