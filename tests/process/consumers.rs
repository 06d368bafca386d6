use arneb_amqp::{Method, Properties, Table, Value};
use arneb_testing::{Client, Letter};

use crate::harness::Broker;

/// The deliveries that have been made, each as its consumer's tag and its body
fn deliveries(client: &mut Client) -> Vec<String> {
    let describe = |event: arneb_testing::Reply| match event.method() {
        Method::BasicDeliver { consumer_tag, .. } => {
            format!("{}:{}", consumer_tag.escape_ascii(), event.text())
        }
        other => panic!("{other:?}"),
    };
    client.events_so_far().into_iter().map(describe).collect()
}

fn consume<'a>(
    queue: &'a str,
    consumer_tag: &'a str,
    [no_ack, exclusive]: [bool; 2],
) -> Method<'a> {
    Method::BasicConsume {
        queue,
        consumer_tag,
        no_local: false,
        no_ack,
        exclusive,
        no_wait: false,
        arguments: Table::default(),
    }
}

#[test]
fn consumers_take_turns_up_to_their_prefetch() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.queue("q", &[]);
    client.prefetch(2);
    client.consume("q", "a", &[]);
    client.consume("q", "b", &[]);
    client.fill("q", &["1", "2", "3", "4", "5", "6"]);
    assert_eq!(deliveries(&mut client), ["a:1", "b:2", "a:3", "b:4"]);

    client.ack(4);
    assert_eq!(deliveries(&mut client), ["b:5"]);
}

#[test]
fn a_global_prefetch_is_shared_by_the_channel() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.must(Method::BasicQos { prefetch_size: 0, prefetch_count: 2, global: true });
    for queue in ["a", "b"] {
        client.queue(queue, &[]);
        client.consume(queue, queue, &[]);
    }
    client.fill("a", &["1"]);
    client.fill("b", &["2", "3"]);
    assert_eq!(deliveries(&mut client), ["a:1", "b:2"]);

    client.ack(1);
    assert_eq!(deliveries(&mut client), ["b:3"]);
}

#[test]
fn what_comes_back_takes_its_old_place() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.queue("q", &[]);
    client.fill("q", &["1", "2", "3", "4", "5", "6", "7"]);
    (0..6).for_each(|_| _ = client.get("q").unwrap());
    client.reject(5, true);
    client.ack(3);
    client.send(Method::BasicNack { delivery_tag: 2, multiple: true, requeue: true }).unwrap();
    client.reject(4, false);
    client.must(Method::BasicRecover { requeue: true });

    let left: Vec<_> = client
        .drain("q")
        .iter()
        .map(|it| (it.text().parse().unwrap(), it.is_redelivered()))
        .collect();
    assert_eq!(left, [(1, true), (2, true), (5, true), (6, true), (7, false)]);
    let text = client.refusal(Method::BasicAck { delivery_tag: 3, multiple: false });
    assert_eq!(text, "PRECONDITION_FAILED - unknown delivery tag 3");
}

#[test]
fn a_cancel_requeues_nothing_and_a_close_does() {
    let broker = Broker::start();
    let (mut client, mut other) = (broker.client(), broker.client());
    client.queue("q", &[]);
    client.consume("q", "c", &[]);
    client.fill("q", &["held"]);
    client.must(Method::BasicCancel { consumer_tag: "c", no_wait: false });
    assert_eq!(other.count("q"), Some(0));

    client.must(Method::ChannelClose { code: 200, text: b"", class: 0, method: 0 });
    assert_eq!(other.drain_texts("q"), ["held"]);
}

#[test]
fn a_consumer_is_told_when_its_queue_is_deleted() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.queue("q", &[]);
    client.consume("q", "c", &[]);
    broker.client().delete_queue("q");
    assert_eq!(
        client.event().unwrap().method(),
        Method::BasicCancel { consumer_tag: "c", no_wait: true }
    );
}

#[test]
fn a_lower_priority_is_served_only_while_the_higher_is_full() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.queue("q", &[]);
    client.prefetch(2);
    client.consume("q", "low", &[]);
    client.consume("q", "high", &[("x-priority", Value::I32(5))]);
    client.fill("q", &["1", "2", "3"]);
    assert_eq!(deliveries(&mut client), ["high:1", "high:2", "low:3"]);
}

#[test]
fn an_exclusive_consumer_has_its_queue_alone() {
    let broker = Broker::start();
    let (mut first, mut second) = (broker.client(), broker.client());
    first.queue("q", &[]);
    first.must(consume("q", "a", [false, true]));
    assert_eq!(
        second.refusal(consume("q", "b", [false, false])),
        "ACCESS_REFUSED - queue 'q' in vhost '/' in exclusive use"
    );
}

#[test]
fn the_next_consumer_takes_over_from_the_single_active_one() {
    let broker = Broker::start();
    let mut client = broker.client();
    for kind in ["classic", "quorum"] {
        client.queue(
            kind,
            &[("x-queue-type", kind.into()), ("x-single-active-consumer", Value::Bool(true))],
        );
        client.consume(kind, "a", &[]);
        client.consume(kind, "b", &[]);
        for (active, expected) in [("a", ["a:1", "a:2"]), ("b", ["b:1", "b:2"])] {
            client.fill(kind, &["1", "2"]);
            assert_eq!(deliveries(&mut client), expected);
            client.must(Method::BasicCancel { consumer_tag: active, no_wait: false });
        }
    }
}

#[test]
fn a_delivery_that_is_never_settled_closes_its_channel() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.queue("q", &[("x-consumer-timeout", Value::I32(50))]);
    client.consume("q", "c", &[]);
    client.fill("q", &["m"]);
    let text = client.channel_error();
    assert!(text.starts_with("PRECONDITION_FAILED - delivery acknowledgement on channel 1 timed out. Timeout value used: 50 ms"));
    assert_eq!(client.drain_texts("q"), ["m"]);
}

#[test]
fn a_direct_reply_needs_no_queue() {
    const REPLY_TO: &str = "amq.rabbitmq.reply-to";
    let broker = Broker::start();
    let (mut caller, mut server) = (broker.client(), broker.client());
    server.queue("rpc", &[]);
    server.consume("rpc", "c", &[]);
    let properties = Properties { reply_to: Some(REPLY_TO.as_bytes()), ..Properties::default() };
    let call = Letter { properties, ..Letter::to("rpc", "ping") };
    caller.publish(call);
    assert_eq!(caller.channel_error(), "PRECONDITION_FAILED - fast reply consumer does not exist");

    caller.must(consume(REPLY_TO, "replies", [true, false]));
    caller.publish(call);
    let request = server.delivery();
    let address = str::from_utf8(request.properties().reply_to.unwrap()).unwrap();
    server.publish(Letter::to(address, "pong"));
    assert_eq!(caller.delivery().text(), "pong");

    caller.close();
    server.select_confirms();
    server.publish(Letter { mandatory: true, ..Letter::to(address, "too late") });
    let answer = server.event().unwrap();
    assert!(matches!(answer.method(), Method::BasicAck { .. }), "a late reply is not returned");
}
