//! Quorum queues, streams and delayed exchanges.

use std::time::{Duration, Instant, UNIX_EPOCH};

use arneb_amqp::{Method, Value};
use arneb_testing::{Client, Declare, Letter, Reply, table};

use crate::dead_letters::chain;
use crate::harness::{Broker, eventually, number_of, numbered};

const QUORUM: (&str, Value<'_>) = ("x-queue-type", Value::String(b"quorum"));
const STREAM: (&str, Value<'_>) = ("x-queue-type", Value::String(b"stream"));

fn offset(delivery: &Reply) -> i64 {
    delivery.header("x-stream-offset").and_then(Value::as_integer).unwrap()
}

/// The offset at which a new consumer starts; one more message is added, so that there is one
fn first_offset(broker: &Broker, from: Value<'_>) -> i64 {
    let mut client = broker.client();
    client.prefetch(1);
    client.consume("s", "c", &[("x-stream-offset", from)]);
    client.fill("s", &["one more"]);
    offset(&client.delivery())
}

fn publish_numbered(client: &mut Client, queue: &str, count: u64, len: usize) {
    (0..count).for_each(|number| client.publish(Letter::to(queue, &numbered(number, len))));
    client.sync();
}

#[test]
fn a_quorum_queue_has_its_own_rules() {
    let broker = Broker::start();
    let mut client = broker.client();
    assert_eq!(
        client.refusal(
            Declare { arguments: table(&[QUORUM]).as_table(), ..Declare::default() }.queue("q")
        ),
        "PRECONDITION_FAILED - invalid property 'non-durable' for queue 'q' in vhost '/'"
    );

    client.queue("q", &[QUORUM]);
    for (body, priority) in [("a", 4), ("b", 0), ("X", 5), ("Y", 9), ("Z", 5)] {
        client.publish(Letter::to("q", body).with_priority(priority));
    }
    assert_eq!(client.drain_texts("q"), ["X", "Y", "a", "Z", "b"]);
    client
        .send(Method::QueueDelete { queue: "q", if_unused: false, if_empty: true, no_wait: false })
        .unwrap();
    assert_eq!(client.closing().1, 540);
}

#[test]
fn the_delivery_count_outlives_crashes_and_ends_at_the_limit() {
    let mut broker = Broker::start();
    let mut client = broker.client();
    chain(&mut client, "q", "dead", &[QUORUM, ("x-delivery-limit", Value::I32(2))]);
    client.queue("dead", &[]);
    client.publish(Letter::to("q", "kept though transient").transient());
    for count in [None, Some(Value::I64(1)), Some(Value::I64(2))] {
        client.get("q").unwrap();
        client.sync();
        client = if count.is_none() { broker.restart() } else { broker.crash_and_restart() };
        let message = client.get("q").unwrap();
        assert_eq!(message.header("x-delivery-count"), count, "a restart raises no count");
        client.reject(message.tag(), true);
    }
    assert_eq!(client.count("q"), Some(0));
    assert_eq!(
        client.get("dead").unwrap().header("x-first-death-reason"),
        Some("delivery_limit".into())
    );
}

#[test]
fn a_stream_starts_at_every_form_of_offset() {
    let mut broker = Broker::start();
    let mut client = broker.client();
    client.queue("s", &[STREAM]);
    publish_numbered(&mut client, "s", 10, 20);
    let now = || UNIX_EPOCH.elapsed().unwrap().as_secs();
    let later = now() + 1;
    eventually("a new second has begun", || now() >= later);
    broker.crash_and_restart();

    assert_eq!(first_offset(&broker, "next".into()), 10);
    assert_eq!(first_offset(&broker, "last".into()), 10);
    assert_eq!(first_offset(&broker, Value::Timestamp(later)), 10);
    assert_eq!(first_offset(&broker, "first".into()), 0);
    assert_eq!(first_offset(&broker, "1h".into()), 0);
    assert_eq!(first_offset(&broker, Value::I32(7)), 7);
}

#[test]
fn a_named_offset_may_be_bytes() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.queue("s", &[STREAM]);
    publish_numbered(&mut client, "s", 1, 16);
    assert_eq!(first_offset(&broker, Value::Bytes(b"first")), 0);
}

#[test]
fn a_stream_is_read_again_from_disk_and_needs_acks() {
    let mut broker = Broker::start_with(&["--backlog-memory", "1MiB"]);
    let mut client = broker.client();
    client.queue("s", &[STREAM]);
    publish_numbered(&mut client, "s", 1000, 10_000);
    for start in [0, 613] {
        client.prefetch(50);
        client.consume("s", "c", &[("x-stream-offset", Value::I64(start))]);
        for expected in start..1000 {
            let delivery = client.delivery();
            assert_eq!((offset(&delivery), number_of(&delivery.body)), (expected, expected as u64));
            client.ack(delivery.tag());
        }
        client = broker.restart();
    }
    let (no_local, no_ack, exclusive, no_wait, arguments) = Default::default();
    let text = client.refusal(Method::BasicConsume {
        queue: "s",
        consumer_tag: "c",
        no_local,
        no_ack,
        exclusive,
        no_wait,
        arguments,
    });
    assert_eq!(
        text,
        "PRECONDITION_FAILED - consumer prefetch count is not set for stream queue 's' in vhost '/'"
    );
}

#[test]
fn a_stream_keeps_no_more_than_its_size() {
    let mut broker = Broker::start_with(&["--backlog-memory", "1MiB"]);
    let mut client = broker.client();
    client.queue("s", &[STREAM, ("x-max-length-bytes", Value::I32(2_000_000))]);
    publish_numbered(&mut client, "s", 1000, 10_000);

    let mut client = broker.crash_and_restart();
    assert!((190..=300).contains(&client.count("s").unwrap()));
    assert!((700..=810).contains(&first_offset(&broker, "first".into())));
    eventually("the disk holds no more", || broker.segment_bytes() < 3_000_000);
}

#[test]
fn an_idle_stream_gives_its_disk_back_when_its_messages_are_too_old() {
    let mut broker = Broker::start_with(&["--backlog-memory", "1MiB"]);
    let mut client = broker.client();
    client.queue("s", &[STREAM, ("x-max-age", "4s".into())]);
    publish_numbered(&mut client, "s", 300, 10_000);
    broker.stop();
    assert!(!broker.files("segment").is_empty());

    let mut client = broker.start_again();
    eventually("all is gone", || {
        broker.files("segment").is_empty() && client.count("s") == Some(0)
    });
    broker.crash_and_restart();
    assert_eq!(first_offset(&broker, "first".into()), 300, "offsets go on where they were");
}

#[test]
fn delayed_messages_are_counted_kept_and_never_early() {
    let mut broker = Broker::start_with(&["--backlog-memory", "1MiB"]);
    let mut client = broker.client();
    client.exchange("later", "x-delayed-message", &[("x-delayed-type", "topic".into())]);
    client.queue("q", &[]);
    client.bind("q", "later", "jobs.#");
    let delay_ms = |number: u64| if number == 0 { 3_600_000 } else { 4000 - number * 37 % 500 };
    let sent: Vec<_> = (0..300)
        .map(|number| {
            let (body, headers) =
                (numbered(number, 10_000), [("x-delay", Value::I64(delay_ms(number) as i64))]);
            let sent_at = Instant::now();
            client.publish(Letter::to("jobs.new", &body).via("later").with_headers(&headers));
            sent_at
        })
        .collect();
    client.publish(Letter::to("jobs.new", "no delay").via("later"));
    assert_eq!(client.drain_texts("q"), ["no delay"]);
    assert_eq!(broker.api("exchanges/%2F/later")["messages_delayed"], 300);
    client.sync();

    let mut client = broker.crash_and_restart();
    client.consume("q", "c", &[]);
    let mut numbers: Vec<_> = (1..300)
        .map(|_| {
            let delivery = client.delivery();
            let number = number_of(&delivery.body);
            // The broker's clock counts whole milliseconds.
            assert!(sent[number as usize].elapsed() >= Duration::from_millis(delay_ms(number) - 1));
            assert_eq!(delivery.header("x-delay"), Some(Value::I64(-(delay_ms(number) as i64))));
            client.ack(delivery.tag());
            number
        })
        .collect();
    numbers.sort_unstable();
    assert_eq!(numbers, (1..300).collect::<Vec<_>>());
    client.sync();

    assert_eq!(broker.crash_and_restart().count("q"), Some(0), "none is released twice");
    assert_eq!(broker.api("exchanges/%2F/later")["messages_delayed"], 1);
}
