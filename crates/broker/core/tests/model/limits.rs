//! What one client can make the vhost do, in one turn and in memory.

use std::task::{Poll, Waker};

use arneb_amqp::{ArrayBuf, Properties, TableBuf, Value};
use arneb_core::{ConsumerSpec, Got, Message, Outcome, Output};

use crate::driver::{Driver, message};
use crate::must_end;

const MIB: usize = 1 << 20;

pub(crate) fn sized(exchange: &str, key: &str, body_bytes: usize) -> Message {
    let (properties, body) = (Properties::default(), vec![0; body_bytes]);
    Message::new(exchange.as_bytes(), key.as_bytes(), &properties, &properties.to_vec(), &body)
        .unwrap()
}

impl Driver {
    pub(crate) fn start_consumer(&mut self, queue: &str, tag: &str) {
        let spec = ConsumerSpec { queue: queue.into(), tag: tag.into(), ..ConsumerSpec::default() };
        self.vhost.consume(self.channel, spec).unwrap();
    }

    pub(crate) fn take_deliveries(&mut self) -> Vec<(String, u64)> {
        let mut outputs = Vec::new();
        self.vhost.poll_outputs(self.connection, true, &mut outputs);
        let describe = |output| match output {
            Output::Deliver(consumer, delivery) => (consumer.tag.to_string(), delivery.tag),
            other => panic!("{other:?} is no delivery"),
        };
        outputs.into_iter().map(describe).collect()
    }
}

#[test]
fn a_connection_with_very_many_consumers_can_close() {
    must_end(|| {
        let mut driver = Driver::new();
        driver.queue("idle", &[("x-single-active-consumer", Value::Bool(true))]);
        driver.queue("busy", &[]);
        // The first fills the connection's window, so the second stalls every consumer.
        (0..2).for_each(|_| _ = driver.send(sized("", "busy", MIB)));
        for number in 0..200_000 {
            driver.start_consumer(["idle", "busy"][number % 2], &number.to_string());
        }
        driver.assert_nothing_leaks();
    });
}

#[test]
fn consumers_keep_their_turns_when_others_leave() {
    let mut driver = Driver::new();
    driver.queue("q", &[]);
    ["a", "b", "c", "d", "e"].into_iter().for_each(|tag| driver.start_consumer("q", tag));
    ["a", "d"].into_iter().for_each(|tag| driver.vhost.cancel(driver.channel, tag));
    (0..6).for_each(|_| _ = driver.send(sized("", "q", 0)));
    let served: String = driver.take_deliveries().into_iter().map(|(tag, _)| tag).collect();
    assert_eq!(served, "bcebce");
}

#[test]
fn routing_that_matches_nothing_still_ends_the_turn() {
    let mut driver = Driver::new();
    driver.queue("q", &[]);
    // The index tells fractions apart by their header's name alone, so each binding is tested.
    let tenant = |number: i32| TableBuf::from_iter([("tenant", Value::F64(number.into()))]);
    (0..1000).for_each(|number| driver.bind_queue("q", "amq.headers", "", tenant(number)));
    driver.next_turn();
    let headers = tenant(-1);
    let properties = Properties { headers: Some(headers.as_table()), ..Properties::default() };
    (0..100)
        .for_each(|_| _ = driver.send(crate::driver::message("amq.headers", "", properties, 0)));
    assert!(driver.vhost.is_turn_spent());
}

#[test]
fn many_copy_keys_do_not_multiply_many_bindings() {
    must_end(|| {
        let mut driver = Driver::new();
        let numbers: Vec<_> = (0..12_000).map(|number| number.to_string()).collect();
        for queue in &numbers {
            driver.queue(
                queue,
                &[("x-max-length", Value::I32(0)), ("x-overflow", "reject-publish".into())],
            );
            driver.bind_queue(queue, "amq.direct", "same", TableBuf::default());
            driver.bind_queue(queue, "amq.topic", "#", TableBuf::default());
        }
        let distinct: ArrayBuf = numbers.iter().map(|key| key.as_str().into()).collect();
        let repeated: ArrayBuf = numbers.iter().map(|_| "same".into()).collect();
        for (exchange, keys) in [("amq.topic", distinct), ("amq.direct", repeated)] {
            let headers = TableBuf::from_iter([("CC", Value::Array(keys.as_array()))]);
            let properties = Properties { headers: Some(headers.as_table()), ..Default::default() };
            for number in 0..20 {
                let letter = message(exchange, "", properties, number);
                assert!(driver.send(letter).is_routed);
            }
        }
    });
}

#[test]
fn full_queues_that_dead_letter_to_each_other_come_to_an_end() {
    must_end(|| {
        let mut driver = Driver::new();
        let arguments = [
            ("x-max-length", Value::I32(0)),
            ("x-overflow", "reject-publish-dlx".into()),
            ("x-dead-letter-exchange", "amq.fanout".into()),
        ];
        // A letter could take any of 11! ways through them without meeting a queue twice.
        for number in 0..11 {
            driver.queue(&number.to_string(), &arguments);
            driver.bind_queue(&number.to_string(), "amq.fanout", "", TableBuf::default());
        }
        assert!(driver.send(sized("", "0", 0)).is_refused);
    });
}

#[test]
fn a_turn_copies_only_so_many_large_dead_letters() {
    let mut driver = Driver::new();
    let arguments = [
        ("x-message-ttl", Value::I32(1)),
        ("x-dead-letter-exchange", "".into()),
        ("x-dead-letter-routing-key", "dead".into()),
    ];
    driver.queue("dead", &[]);
    for number in 0..40 {
        driver.queue(&number.to_string(), &arguments);
        driver.bind_queue(&number.to_string(), "amq.fanout", "", TableBuf::default());
    }
    driver.send(sized("amq.fanout", "", MIB));
    driver.now += 1;
    driver.next_turn();
    let dead_count = |it: &mut Driver| it.vhost.check_queue(None, "dead").unwrap().message_count;

    driver.vhost.handle_timeout();
    assert!(dead_count(&mut driver) <= 16);
    driver.settle_down();
    assert_eq!(dead_count(&mut driver), 40);
}

#[test]
fn dead_letters_with_nowhere_to_go_do_not_pull_a_backlog_into_memory() {
    let mut driver = Driver::new();
    let arguments = [
        ("x-queue-type", "quorum".into()),
        ("x-message-ttl", Value::I32(1)),
        ("x-overflow", "reject-publish".into()),
        ("x-dead-letter-strategy", "at-least-once".into()),
        ("x-dead-letter-exchange", "".into()),
        ("x-dead-letter-routing-key", "dead".into()),
    ];
    driver.queue("q", &arguments);
    (0..80).for_each(|_| _ = driver.send(sized("", "q", MIB)));
    driver.spill();
    driver.now += 1;
    driver.settle_down();
    assert!(driver.vhost.memory().delivered_bytes < 70 * MIB as u64);
    driver.evict_deliveries();
    assert_eq!(driver.vhost.memory().delivered_bytes, 0);
    assert_eq!(driver.get("q", true), None);

    driver.queue("dead", &[]);
    driver.now += 1000;
    driver.settle_down();
    assert_eq!(driver.vhost.check_queue(None, "dead").unwrap().message_count, 80);
    driver.assert_nothing_leaks();
}

#[test]
fn a_get_never_overtakes_a_delivery_with_a_lower_tag() {
    let mut driver = Driver::new();
    let dead_letters =
        [("x-dead-letter-exchange", "".into()), ("x-dead-letter-routing-key", "dead".into())];
    driver.queue("q", &dead_letters);
    driver.queue("dead", &[]);
    driver.start_consumer("dead", "c");
    driver.send(message("", "q", Properties { expiration: Some(b"1"), ..Default::default() }, 1));
    driver.send(message("", "q", Properties::default(), 2));
    driver.now += 1;
    driver.next_turn();

    // A client that saw tag 2 first, and acknowledged all up to it, would lose the dead letter.
    assert!(driver.vhost.get(driver.channel, "q", false, Waker::noop()).is_pending());
    assert_eq!(driver.take_deliveries(), [("c".into(), 1)]);
    let got = driver.vhost.get(driver.channel, "q", false, Waker::noop());
    assert!(matches!(got, Poll::Ready(Ok(Got::Message(delivery, _))) if delivery.tag == 2));
}

#[test]
fn only_a_quorum_queue_stops_at_2000_deliveries_and_only_without_a_prefetch() {
    for (kind, prefetch, left_count) in [("quorum", 0, 1), ("quorum", 3000, 0), ("classic", 0, 0)] {
        let mut driver = Driver::new();
        driver.queue("q", &[("x-queue-type", kind.into())]);
        (0..2001).for_each(|_| _ = driver.send(sized("", "q", 0)));
        driver.vhost.set_prefetch(driver.channel, prefetch, false);
        driver.start_consumer("q", "c");
        while !driver.take_deliveries().is_empty() {}
        assert_eq!(driver.vhost.queue_info("q").unwrap().ready_count, left_count);

        driver.settle(1, false, Outcome::Ack);
        assert_eq!(driver.vhost.queue_info("q").unwrap().ready_count, 0);
    }
}

#[test]
fn a_consumer_that_keeps_up_leaves_no_backlog_of_the_smallest_messages() {
    // As many as one read of 256 KiB can bring, at 40 bytes of frames each.
    const BATCH: usize = (256 << 10) / 40;
    let mut driver = Driver::new();
    driver.queue("q", &[]);
    driver.start_consumer("q", "c");
    for _ in 0..3 {
        (0..BATCH).for_each(|_| _ = driver.send(sized("", "q", 0)));
        assert_eq!(driver.vhost.queue_info("q").unwrap().ready_count, 0);
        assert_eq!(driver.take_deliveries().len(), BATCH);
        driver.vhost.handle_room(driver.connection);
    }
}

#[test]
fn the_dead_letters_of_a_closing_connection_are_spread_over_turns() {
    let mut driver = Driver::new();
    driver.queue(
        "q",
        &[
            ("x-queue-type", "quorum".into()),
            ("x-delivery-limit", Value::I32(0)),
            ("x-dead-letter-exchange", "".into()),
            ("x-dead-letter-routing-key", "dead".into()),
        ],
    );
    driver.queue("dead", &[]);
    let holder = driver.vhost.connect(Waker::noop().clone());
    for number in 1..=2 {
        driver.send(sized("", "q", 16 * MIB));
        let channel = driver.vhost.open_channel(holder, number);
        assert!(driver.vhost.get(channel, "q", false, Waker::noop()).is_ready());
    }
    driver.next_turn();
    driver.vhost.disconnect(holder);
    assert_eq!(driver.ready_count("dead"), 1);
    driver.settle_down();
    assert_eq!(driver.ready_count("dead"), 2);
}
