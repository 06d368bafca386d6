//! Quorum queues that keep a returned message back for a while.

use std::time::{Duration, Instant};

use arneb_amqp::{Method, Value};
use arneb_testing::{Client, Letter};

use crate::harness::Broker;

const AN_HOUR_MS: i32 = 3_600_000;

fn declare(client: &mut Client, queue: &str, kind: &str, min_ms: i32) {
    let retry =
        [("x-delayed-retry-type", kind.into()), ("x-delayed-retry-min", Value::I32(min_ms))];
    let rest = [("x-queue-type", "quorum".into()), ("x-delayed-retry-max", Value::I32(AN_HOUR_MS))];
    client.queue(queue, &[retry, rest].concat());
}

#[test]
fn each_return_waits_longer_and_the_others_go_ahead() {
    let broker = Broker::start();
    let mut client = broker.client();
    declare(&mut client, "q", "all", 100);
    client.fill("q", &["bad", "good"]);
    client.prefetch(1);
    client.consume("q", "c", &[]);
    let mut bad = client.delivery();
    for returns in 1..=2 {
        let began = Instant::now();
        client.reject(bad.tag(), true);
        if returns == 1 {
            let good = client.delivery();
            assert_eq!(good.text(), "good");
            client.ack(good.tag());
        }
        bad = client.delivery();
        assert!(bad.text() == "bad" && bad.is_redelivered());
        assert!(began.elapsed() >= Duration::from_millis(95 * returns));
    }
}

#[test]
fn the_type_says_which_returns_wait_and_a_crash_loses_none() {
    const TYPES: [(&str, &[&str]); 4] = [
        ("all", &[]),
        ("failed", &["nacked"]),
        ("returned", &["rejected"]),
        ("disabled", &["rejected", "nacked"]),
    ];
    let mut broker = Broker::start();
    let mut client = broker.client();
    for (kind, ready) in TYPES {
        declare(&mut client, kind, kind, AN_HOUR_MS);
        client.fill(kind, &["rejected", "nacked"]);
        let [rejected, delivery_tag] = [(); 2].map(|()| client.get(kind).unwrap().tag());
        client.reject(rejected, true);
        client.send(Method::BasicNack { delivery_tag, multiple: false, requeue: true }).unwrap();
        assert_eq!(client.drain_texts(kind), ready, "{kind}");
    }
    client.select_confirms();
    assert!(client.publish_confirmed(Letter::to("disabled", "all is synced")));
    let mut client = broker.crash_and_restart();
    for (kind, ready) in &TYPES[..3] {
        assert_eq!(client.drain(kind).len(), 2 - ready.len(), "{kind}");
    }
}
