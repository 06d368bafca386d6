use arneb_amqp::Value;
use arneb_testing::{Client, Letter};

use super::Pair;
use crate::harness::Broker;

fn start() -> (Pair, Client) {
    let (pair, mut old, _) = Pair::start();
    old.queue("s", &[("x-queue-type", "stream".into())]);
    (pair, old)
}

fn append(broker: &Broker, bodies: &[&str]) {
    let mut client = broker.client();
    client.select_confirms();
    bodies.iter().for_each(|body| assert!(client.publish_confirmed(Letter::to("s", body))));
}

/// What a consumer gets that returns with `offset`, each as `OFFSET:BODY`
fn read(broker: &Broker, offset: i64) -> Vec<String> {
    let mut client = broker.client();
    append(broker, &["end"]);
    client.prefetch(100);
    client.consume("s", "c", &[("x-stream-offset", Value::I64(offset))]);
    let messages = std::iter::repeat_with(|| client.delivery()).take_while(|it| it.text() != "end");
    let offset_of = |header: Option<Value<'_>>| header.and_then(Value::as_integer).unwrap();
    messages
        .map(|it| format!("{}:{}", offset_of(it.header("x-stream-offset")), it.text()))
        .collect()
}

#[test]
fn a_stream_goes_on_at_its_next_offset_however_often_it_is_copied() {
    let (mut pair, _) = start();
    pair.run(&[]).assert(0, &["copied 0 messages"]);
    append(&pair.source, &["a", "b"]);
    pair.run(&[]).assert(0, &["copied 2 messages"]);
    pair.target.crash_and_restart();
    append(&pair.source, &["c"]);
    pair.run(&[]).assert(0, &["copied 1 message "]);
    pair.run(&[]).assert(0, &["copied 0 messages"]);
    append(&pair.target, &["new"]);
    assert_eq!(read(&pair.target, 1), ["1:b", "2:c", "3:new"]);
    assert_eq!(read(&pair.source, 0), ["0:a", "1:b", "2:c"]);
}

#[test]
fn a_consumer_that_has_read_past_the_copy_misses_nothing_new() {
    let (mut pair, mut old) = start();
    old.prefetch(10);
    old.consume("s", "c", &[]);
    append(&pair.source, &["a"]);
    pair.run(&[]).assert(0, &["Clients still consume from 1 queue"]);
    append(&pair.source, &["b", "c"]);
    pair.target.crash_and_restart();
    append(&pair.target, &["new"]);

    pair.run(&[]).assert(0, &["under new offsets"]);
    assert_eq!(read(&pair.target, 3), ["1000000001:new", "1000000002:b", "1000000003:c"]);
}

#[test]
fn a_stream_is_not_copied_into_a_queue_of_another_type() {
    let (pair, _) = start();
    let mut new = pair.target.client();
    new.queue("s", &[]);
    append(&pair.source, &["a"]);
    pair.run(&[]).assert(1, &["it is a classic queue here, and no stream"]);
    assert_eq!(new.count("s"), Some(0));
}

#[test]
fn a_stream_that_was_made_anew_is_not_taken_for_copied() {
    let (pair, mut old) = start();
    append(&pair.source, &["a", "b"]);
    pair.run(&[]).assert(0, &[]);
    old.delete_queue("s");
    old.queue("s", &[("x-queue-type", "stream".into())]);
    append(&pair.source, &["c"]);
    pair.run(&[]).assert(1, &["it has been made anew"]);
}
