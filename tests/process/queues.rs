use arneb_amqp::{Method, Properties, Table, Value};
use arneb_testing::{Arguments, Declare, Letter, table};

use crate::harness::{Broker, eventually};

#[test]
fn a_server_named_exclusive_queue_lives_with_its_connection() {
    let broker = Broker::start();
    let (mut owner, mut other) = (broker.client(), broker.client());
    let reply = owner.must(Declare { exclusive: true, ..Declare::default() }.queue(""));
    let Method::QueueDeclareOk { queue, .. } = reply.method() else { panic!("{reply:?}") };
    assert!(queue.starts_with("amq.gen-"));

    other.fill(queue, &["anyone may publish"]);
    assert!(
        other.refusal(Method::BasicGet { queue, no_ack: true }).starts_with("RESOURCE_LOCKED - ")
    );
    owner.bind(queue, "amq.direct", "k");
    let (exchange, arguments) = ("amq.direct", Table::default());
    let unbind = Method::QueueUnbind { queue, exchange, routing_key: "k", arguments };
    assert!(other.refusal(unbind).starts_with("RESOURCE_LOCKED - "));
    assert_eq!(
        owner.drain_texts(""),
        ["anyone may publish"],
        "no name means the last one declared"
    );
    owner.close();
    assert_eq!(other.count(queue), None);
}

#[test]
fn an_auto_delete_queue_goes_with_its_last_consumer() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.must(Declare { auto_delete: true, ..Declare::default() }.queue("q"));
    client.consume("q", "a", &[]);
    client.consume("q", "b", &[]);
    for (consumer_tag, left) in [("a", Some(0)), ("b", None)] {
        client.must(Method::BasicCancel { consumer_tag, no_wait: false });
        assert_eq!(client.count("q"), left);
    }
}

#[test]
fn an_unused_queue_expires_and_one_with_a_consumer_does_not() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.queue("used", &[("x-expires", Value::I32(1000))]);
    client.consume("used", "c", &[]);
    client.queue("unused", &[("x-expires", Value::I32(1000))]);
    eventually("one queue is left", || broker.api("queues").as_array().unwrap().len() == 1);
    assert_eq!(client.count("used"), Some(0));
}

#[test]
fn the_lower_of_two_times_to_live_holds() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.queue("q", &[("x-message-ttl", Value::I32(3_600_000))]);
    let brief = Properties { expiration: Some(b"20"), ..Properties::default() };
    client.publish(Letter { properties: brief, ..Letter::to("q", "brief") });
    client.fill("q", &["lasting"]);
    eventually("one has expired", || client.count("q") == Some(1));
    assert_eq!(client.drain_texts("q"), ["lasting"]);
}

#[test]
fn a_time_to_live_of_zero_reaches_only_a_waiting_consumer() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.queue("q", &[("x-message-ttl", Value::I32(0))]);
    client.fill("q", &["too early"]);
    client.consume("q", "c", &[]);
    client.fill("q", &["in time"]);
    assert_eq!(client.delivery().text(), "in time");
}

#[test]
fn a_declare_that_differs_is_refused_in_rabbitmqs_words() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.queue("q", &[("x-max-length", Value::I8(5))]);
    client.queue("q", &[("x-max-length", Value::I64(5)), ("x-unknown", Value::Void)]);

    let prefix = "PRECONDITION_FAILED - inequivalent arg";
    assert_eq!(
        client.refusal(Declare::default().queue("q")),
        format!(
            "{prefix} 'durable' for queue 'q' in vhost '/': received 'false' but current is 'true'"
        )
    );
    assert_eq!(
        client.refusal(Declare::durable(Table::default()).queue("q")),
        format!(
            "{prefix} 'x-max-length' for queue 'q' in vhost '/': received none but current is the value '5' of type 'byte'"
        )
    );
}

#[test]
fn a_wrong_argument_is_refused_by_name() {
    let broker = Broker::start();
    let mut client = broker.client();
    let cases: [(Arguments<'_>, &str); 5] = [
        (
            &[("x-message-ttl", Value::I32(-1))],
            "'x-message-ttl' for queue 'q' in vhost '/': {value_negative,-1}",
        ),
        (
            &[("x-expires", "1".into())],
            "'x-expires' for queue 'q' in vhost '/': \"expected integer, got longstr\"",
        ),
        (
            &[("x-overflow", "drop-tail".into())],
            "'x-overflow' for queue 'q' in vhost '/': invalid_overflow",
        ),
        (
            &[("x-queue-type", "lazy".into())],
            "'x-queue-type' for queue 'q' in vhost '/': \"unsupported queue type 'lazy'\"",
        ),
        (
            &[("x-max-age", "1h".into())],
            "'x-max-age' for queue 'q' in vhost '/' of queue type rabbit_classic_queue",
        ),
    ];
    for (arguments, text) in cases {
        let refusal = client.refusal(Declare::durable(table(arguments).as_table()).queue("q"));
        assert_eq!(refusal, format!("PRECONDITION_FAILED - invalid arg {text}"));
    }
    client.queue("q", &[("x-ha-policy", "all".into()), ("x-queue-mode", "lazy".into())]);
}

#[test]
fn a_purge_leaves_what_is_unacknowledged() {
    let mut broker = Broker::start();
    let mut client = broker.client();
    client.queue("q", &[]);
    client.fill("q", &["out", "a", "b"]);
    client.get("q").unwrap();
    let purged = client.must(Method::QueuePurge { queue: "q", no_wait: false });
    assert_eq!(purged.method(), Method::QueuePurgeOk { message_count: 2 });
    assert_eq!(broker.crash_and_restart().drain_texts("q"), ["out"]);
}

#[test]
fn a_length_limit_has_three_ways_to_overflow() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.select_confirms();
    client.queue("dead", &[]);
    for (overflow, is_accepted, kept, dead) in [
        ("drop-head", true, ["b", "c"], &["a"][..]),
        ("reject-publish", false, ["a", "b"], &[]),
        ("reject-publish-dlx", false, ["a", "b"], &["c"]),
    ] {
        for (limit, size) in [("x-max-length", 2), ("x-max-length-bytes", 2)] {
            let queue = format!("{overflow} {limit}");
            let arguments = [
                (limit, Value::I32(size)),
                ("x-overflow", overflow.into()),
                ("x-dead-letter-exchange", "".into()),
                ("x-dead-letter-routing-key", "dead".into()),
            ];
            client.queue(&queue, &arguments);
            let answers =
                ["a", "b", "c"].map(|body| client.publish_confirmed(Letter::to(&queue, body)));
            assert_eq!(answers, [true, true, is_accepted], "{queue}");
            assert_eq!(client.drain_texts(&queue), kept, "{queue}");
            assert_eq!(client.drain_texts("dead"), dead, "{queue}");
        }
    }
}

#[test]
fn priorities_hold_on_disk_and_across_a_crash() {
    let mut broker = Broker::start_with(&["--backlog-memory", "1MiB"]);
    let mut client = broker.client();
    client.queue("q", &[("x-max-priority", Value::U8(2))]);
    let padding = " ".repeat(10_000);
    for number in 0..400_u32 {
        client.publish(
            Letter::to("q", &format!("{number}{padding}")).with_priority((number % 4) as u8),
        );
    }
    client.sync();
    eventually("the backlog is on disk", || !broker.files("segment").is_empty());

    let numbers: Vec<u32> = broker
        .crash_and_restart()
        .drain_texts("q")
        .iter()
        .map(|text| text.trim().parse().unwrap())
        .collect();
    let mut expected: Vec<_> = (0..400).collect();
    expected.sort_by_key(|number| std::cmp::Reverse((number % 4).min(2)));
    assert_eq!(numbers, expected);
}

#[test]
fn a_transaction_holds_back_publishes_and_acks() {
    let mut broker = Broker::start();
    let (mut client, mut other) = (broker.client(), broker.client());
    client.queue("q", &[]);
    client.fill("q", &["old"]);
    client.must(Method::TxSelect);
    let tag = client.get("q").unwrap().tag();
    for (body, end) in [("dropped", Method::TxRollback), ("new", Method::TxCommit)] {
        client.ack(tag);
        client.fill("q", &[body]);
        assert_eq!([client.count("q"), other.count("q")], [Some(0); 2]);
        client.must(end);
    }
    let text = "PRECONDITION_FAILED - cannot switch from tx to confirm mode";
    assert_eq!(client.refusal(Method::ConfirmSelect { no_wait: false }), text);
    assert_eq!(broker.crash_and_restart().drain_texts("q"), ["new"]);
}

#[test]
fn a_user_id_must_be_the_publishers_own() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.queue("q", &[]);
    for user in ["guest", "admin"] {
        let properties = Properties { user_id: Some(user.as_bytes()), ..Properties::default() };
        client.publish(Letter { properties, ..Letter::to("q", user) });
    }
    assert_eq!(
        client.channel_error(),
        "PRECONDITION_FAILED - user_id property set to 'admin' but authenticated user was 'guest'"
    );
    assert_eq!(client.drain_texts("q"), ["guest"]);
}

#[test]
fn a_priority_queue_has_two_levels_at_least() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.queue("q", &[("x-max-priority", Value::U8(0))]);
    for (body, priority) in [("0", 0), ("1", 1), ("2", 2)] {
        client.publish(Letter::to("q", body).with_priority(priority));
    }
    assert_eq!(client.drain_texts("q"), ["1", "2", "0"]);
}
