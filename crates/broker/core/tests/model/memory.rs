//! A message is in memory only as a cache, and on disk only once.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Poll, Wake, Waker};

use arneb_amqp::{Properties, TableBuf, Value};
use arneb_core::{
    Config, ConsumerSpec, Counter, JournalPace, Message, Outcome, Record, Refusal, Shortage,
    SocketLoad,
};

use crate::driver::{Driver, message};
use crate::limits::sized;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const TO_DEAD: [(&str, Value<'_>); 2] = [
    ("x-dead-letter-exchange", Value::String(b"")),
    ("x-dead-letter-routing-key", Value::String(b"dead")),
];

/// An odd number makes one that is large enough to be evicted
fn persistent(exchange: &str, key: &str, number: u32) -> Message {
    let properties =
        Properties { delivery_mode: Some(Properties::PERSISTENT), ..Default::default() };
    message(exchange, key, properties, number)
}

impl Driver {
    fn with_large_runs() -> Self {
        Self::with(Config { run_bytes_max: 8 << 20, ..Self::config() })
    }

    /// Makes queues, named by their numbers, that get all of `amq.fanout`
    fn fan_out(&mut self, count: usize, arguments: &[(&str, Value<'_>)]) {
        for number in 0..count {
            self.queue(&number.to_string(), arguments);
            self.bind_queue(&number.to_string(), "amq.fanout", "", TableBuf::default());
        }
    }

    /// Lets the consumers have all that they are given, and returns how many messages that was
    fn take_all(&mut self) -> usize {
        let batches = std::iter::repeat_with(|| {
            self.settle_down();
            self.take_deliveries().len()
        });
        let mut batches = batches.scan(1, |last, count| {
            Some(count).filter(|_| std::mem::replace(last, count) + count > 0)
        });
        batches.by_ref().sum()
    }
}

#[test]
fn a_fanout_is_counted_once_in_memory_and_written_once() {
    let mut driver = Driver::with_large_runs();
    driver.fan_out(200, &[]);
    (0..32).for_each(|_| _ = driver.send(sized("amq.fanout", "", 64 * KIB)));
    let (bodies_bytes, place_count) = (32 * 64 * KIB as u64, 32 * 200);
    assert!(driver.vhost.memory().tail_bytes < bodies_bytes + 200 * place_count);

    driver.spill();
    driver.settle_down();
    assert_eq!(driver.vhost.memory().tail_bytes, 0);
    assert!((bodies_bytes..bodies_bytes + 16 * place_count).contains(&driver.disk.bytes()));

    // The messages stay for as long as one queue has them.
    (1..200)
        .for_each(|number| _ = driver.vhost.delete_queue(None, &number.to_string(), false, false));
    driver.start_consumer("0", "c");
    assert_eq!(driver.take_all(), 32);
    driver.assert_nothing_leaks();
}

#[test]
fn a_checkpoint_has_a_shared_message_once() {
    let mut driver = Driver::new();
    driver.fan_out(50, &[]);
    driver.send(persistent("amq.fanout", "", 1));
    driver.get("7", false).unwrap();
    driver.checkpoint();
    assert!(driver.disk.bytes() < 400);
    assert!(driver.journal[0].iter().all(|record| !format!("{record:?}").contains("Message(")));

    driver.crash();
    (0..50).for_each(|number| assert_eq!(driver.drain(&number.to_string()), [1]));
    driver.assert_nothing_leaks();
}

#[test]
fn a_message_is_written_once_however_often_it_is_requeued() {
    let without_limit = [("x-queue-type", "quorum".into()), ("x-delivery-limit", Value::I32(-1))];
    for arguments in [&[][..], &[("x-queue-type", "quorum".into())], &without_limit] {
        let mut driver = Driver::new();
        driver.queue("q", arguments);
        driver.send(persistent("", "q", 1));
        driver.spill();
        for _ in 0..10 {
            let tag = driver.get("q", false).unwrap().tag;
            driver.evict_deliveries();
            assert_eq!(driver.vhost.memory().delivered_bytes, 0);
            driver.settle(tag, false, Outcome::Requeue);
            driver.spill();
            driver.spill_fronts(true);
            assert_eq!(driver.vhost.memory().front_bytes + driver.vhost.memory().tail_bytes, 0);
        }
        driver.settle_down();
        assert!(driver.disk.written_bytes < 400 + 10 * 50, "{}", driver.disk.written_bytes);
        assert!(driver.journal.concat().iter().map(Record::weigh).sum::<u64>() < 900);
        driver.crash();
        assert_eq!(driver.drain("q"), [1]);
        driver.assert_nothing_leaks();
    }
}

#[test]
fn a_committed_reject_of_an_evicted_message_outlives_a_crash() {
    for has_checkpoint in [false, true] {
        let mut driver = Driver::new();
        driver.queue("q", &TO_DEAD);
        driver.queue("dead", &[]);
        driver.send(persistent("", "q", 1));
        let (tag, channel) = (driver.get("q", false).unwrap().tag, driver.channel);
        driver.evict_deliveries();
        driver.vhost.select_transactions(channel);
        driver.pace = JournalPace::Behind;
        driver.next_turn();
        driver.settle(tag, false, Outcome::Reject);
        driver.finish(|vhost| vhost.commit(channel)).unwrap();
        if has_checkpoint {
            driver.checkpoint();
        }
        assert_eq!(driver.ready_count("dead"), 0);

        driver.pace = JournalPace::KeepingUp;
        driver.crash();
        driver.settle_down();
        assert_eq!([driver.drain("q"), driver.drain("dead")], [vec![], vec![1]]);
        driver.crash();
        driver.settle_down();
        assert!(driver.drain("q").is_empty() && driver.drain("dead").is_empty());
    }
}

#[test]
fn what_a_policy_or_a_timer_pushes_out_waits_for_the_journal() {
    let mut driver = Driver::new();
    driver.queue("q", &[TO_DEAD[0], TO_DEAD[1], ("x-max-length", Value::I32(2))]);
    driver.queue("dead", &[]);
    (0..2).for_each(|number| _ = driver.send(persistent("", "q", number)));
    driver.get("q", false).unwrap();
    driver.send(persistent("", "q", 2));
    driver.pace = JournalPace::Behind;
    driver.next_turn();
    driver.settle(1, false, Outcome::Requeue);
    assert_eq!(driver.ready_count("dead"), 0);

    (driver.pace, driver.now) = (JournalPace::KeepingUp, driver.now + 5);
    driver.settle_down();
    assert_eq!(driver.drain("dead"), [0]);
}

#[test]
fn many_readers_of_a_stream_read_one_at_a_time_and_only_what_their_connection_can_take() {
    let mut driver = Driver::with_large_runs();
    driver.queue("s", &[("x-queue-type", "stream".into())]);
    (0..2).for_each(|_| _ = driver.send(sized("", "s", MIB)));
    driver.vhost.handle_journalled(Default::default());
    driver.vhost.handle_commit(Default::default());
    driver.spill();
    driver.settle_down();
    driver.vhost.set_prefetch(driver.channel, 1, false);
    for number in 0..100 {
        let arguments = TableBuf::from_iter([("x-stream-offset", "first".into())]);
        let (queue, tag) = ("s".into(), number.to_string().into());
        let spec = ConsumerSpec { queue, tag, arguments, ..ConsumerSpec::default() };
        driver.vhost.consume(driver.channel, spec).unwrap();
    }
    driver.settle_down();
    assert!(
        driver.disk.read_bytes < 3 * MIB as u64,
        "the first has filled the connection's window"
    );

    assert_eq!(driver.take_all(), 100);
    let memory = driver.vhost.memory();
    assert!(
        memory.front_bytes + memory.delivered_bytes < 3 * MIB as u64,
        "they share what they read"
    );
    driver.spill_fronts(true);
    driver.evict_deliveries();
    assert_eq!((driver.vhost.memory().front_bytes, driver.vhost.memory().delivered_bytes), (0, 0));
    driver.settle(0, true, Outcome::Ack);
    assert_eq!(driver.take_all(), 100);
    driver.assert_nothing_leaks();
}

#[test]
fn a_stream_delivers_what_it_shared_with_a_queue_before_a_checkpoint() {
    let mut driver = Driver::new();
    driver.fan_out(1, &[("x-queue-type", "stream".into())]);
    driver.queue("q", &[]);
    driver.bind_queue("q", "amq.fanout", "", TableBuf::default());
    (0..50).for_each(|number| _ = driver.send(persistent("amq.fanout", "", number)));
    driver.checkpoint();
    driver.crash();
    let arguments = TableBuf::from_iter([("x-stream-offset", "first".into())]);
    let spec = ConsumerSpec { queue: "0".into(), tag: "c".into(), arguments, ..Default::default() };
    driver.vhost.set_prefetch(driver.channel, 100, false);
    driver.vhost.consume(driver.channel, spec).unwrap();
    assert_eq!(driver.take_all(), 50);
    driver.assert_nothing_leaks();
}

#[test]
fn a_get_that_waits_for_a_read_is_woken_if_that_is_no_longer_needed() {
    struct Bell(AtomicBool);
    impl Wake for Bell {
        fn wake(self: Arc<Self>) {
            self.0.store(true, SeqCst);
        }
    }
    let (mut driver, bell) = (Driver::new(), Arc::new(Bell(AtomicBool::new(false))));
    for queue in ["first", "second"] {
        driver.queue(queue, &[]);
        driver.send(persistent("", queue, 1));
    }
    driver.spill();
    driver.settle_down();
    assert!(driver.vhost.get(driver.channel, "first", true, Waker::noop()).is_pending());
    assert!(driver.vhost.get(driver.channel, "second", true, &bell.clone().into()).is_pending());
    assert!(driver.vhost.purge_queue(None, "second", &mut 0, Waker::noop()).is_ready());
    driver.settle_down();
    driver.vhost.effects().wakers.drain(..).for_each(Waker::wake);
    assert!(bell.0.load(SeqCst));
}

#[test]
fn entries_that_are_requeued_oldest_first_all_go_back_to_disk() {
    let mut driver = Driver::new();
    driver.queue("q", &[]);
    (0..12).for_each(|number| _ = driver.send(persistent("", "q", number)));
    for tag in Vec::from_iter((0..9).map(|_| driver.get("q", false).unwrap().tag)) {
        driver.settle(tag, false, Outcome::Requeue);
        driver.spill_fronts(true);
        assert_eq!(driver.vhost.memory().front_bytes, 0);
    }
    driver.checkpoint();
    driver.crash();
    assert_eq!(driver.drain("q"), Vec::from_iter(0..12));
    driver.assert_nothing_leaks();
}

#[test]
fn a_full_disk_keeps_in_memory_only_the_deliveries_that_are_not_on_it() {
    let mut driver = Driver::with_large_runs();
    for queue in ["stored", "fresh"] {
        driver.spill();
        driver.queue(queue, &[]);
        (0..4).for_each(|_| _ = driver.send(sized("", queue, 64 * KIB)));
    }
    for queue in ["fresh", "stored", "stored", "stored", "stored"] {
        driver.get(queue, false).unwrap();
    }
    driver.carry_out(driver.vhost.plan_eviction(0).without_writes());
    assert_eq!(driver.vhost.memory().delivered_bytes as usize / (64 * KIB), 1);
    driver.evict_deliveries();
    assert_eq!(driver.vhost.memory().delivered_bytes, 0);
}

#[test]
fn while_memory_is_short_a_channel_that_holds_many_deliveries_gets_no_more() {
    let mut driver = Driver::new();
    driver.queue("q", &[]);
    (0..10).for_each(|_| _ = driver.send(sized("", "q", 0)));
    driver.vhost.set_shortage(Shortage { unsettled_count_max: Some(3), ..Shortage::default() });
    driver.start_consumer("q", "c");
    assert_eq!(driver.take_all(), 3);
    let got = driver.vhost.get(driver.channel, "q", false, Waker::noop());
    assert!(matches!(got, Poll::Ready(Err(Refusal::Limit { max: 3, .. }))));

    driver.settle(1, false, Outcome::Ack);
    assert_eq!(driver.take_all(), 1);
    driver.vhost.set_shortage(Shortage::default());
    assert_eq!(driver.take_all(), 6);
}

#[test]
fn while_sockets_are_full_only_small_messages_are_read_and_delivered() {
    let mut driver = Driver::with_large_runs();
    for (queue, body_bytes) in [("large", MIB), ("small", KIB), ("loaded", MIB)] {
        driver.spill();
        driver.queue(queue, &[]);
        driver.send(sized("", queue, body_bytes));
    }
    driver.vhost.set_shortage(Shortage { sockets: SocketLoad::Full, ..Shortage::default() });
    ["large", "loaded", "small"].into_iter().for_each(|queue| driver.start_consumer(queue, queue));
    driver.settle_down();
    assert_eq!(driver.take_deliveries(), [("small".into(), 1)]);
    assert!(driver.disk.read_bytes < MIB as u64);

    driver.vhost.set_shortage(Shortage { sockets: SocketLoad::Heavy, ..Shortage::default() });
    assert_eq!(driver.take_all(), 2);
}

#[test]
fn a_transaction_that_cannot_fit_is_refused_and_leaves_room_for_small_ones() {
    let mut driver = Driver::with(Config { transaction_bytes_max: 8 << 20, ..Driver::config() });
    driver.queue("q", &[]);
    let [large, small] = [driver.channel, driver.vhost.open_channel(driver.connection, 2)];
    [large, small].into_iter().for_each(|channel| driver.vhost.select_transactions(channel));
    let mut publish = |channel, bytes| driver.vhost.publish(channel, sized("", "q", bytes), false);
    assert_eq!((0..8).take_while(|_| publish(large, MIB).is_ok()).count(), 5);
    assert!(publish(small, MIB / 2).is_ok());

    driver.finish(|vhost| vhost.close_channel(large));
    driver.finish(|vhost| vhost.commit(small)).unwrap();
    assert_eq!((driver.ready_count("q"), driver.ledger.transaction_bytes()), (1, 0));
}

#[test]
fn a_damaged_shared_message_is_lost_to_each_of_its_queues_and_holds_none_up() {
    let mut driver = Driver::new();
    driver.fan_out(2, &TO_DEAD);
    driver.queue("dead", &[]);
    [1, 3, 5].into_iter().for_each(|number| _ = driver.send(persistent("amq.fanout", "", number)));
    (0..3).for_each(|_| _ = driver.get("1", false));
    driver.spill();
    driver.evict_deliveries();
    driver.settle_down();
    driver.disk.damage(persistent("", "", 3).body());

    assert_eq!(driver.drain("0"), [1, 5]);
    driver.settle(0, true, Outcome::Reject);
    driver.settle_down();
    assert_eq!(driver.drain("dead"), [1, 5]);
    assert_eq!(driver.vhost.totals().counters[Counter::Damaged], 2);
    driver.assert_nothing_leaks();
}

#[test]
fn the_dead_letters_of_a_fanout_to_full_queues_are_spread_over_turns() {
    let mut driver = Driver::new();
    let full = [("x-max-length", Value::I32(0)), ("x-overflow", "reject-publish-dlx".into())];
    driver.fan_out(100, &[TO_DEAD, full].concat());
    driver.queue("dead", &[]);
    driver.next_turn();
    let channel = driver.channel;
    assert!(
        driver.vhost.publish(channel, sized("amq.fanout", "", MIB), false).unwrap().is_pending()
    );
    assert!(driver.ready_count("dead") <= 4);
    assert!(driver.finish(|vhost| vhost.finish_publish(channel)).is_refused);
    assert_eq!(driver.ready_count("dead"), 100);
}
