//! Each holder of messages keeps to its share of the memory limit, and no alarm feeds itself.

use std::io::Write;

use arneb_amqp::{Method, Properties, encode_body_frames, encode_header_frame};
use arneb_engine::Config;
use arneb_store::{Disk, SimDisk, Sizes};
use arneb_testing::{Client, Letter};

use super::{Sim, Socket, config};

const KIB: usize = 1 << 10;
const LIMIT_BYTES: u64 = 4 << 20;

impl Sim {
    fn with_small_limit() -> Self {
        let sizes = Sizes { file_bytes: 64 << 10, reserve_bytes: 512 << 10 };
        let (memory_bytes_max, backlog_memory_bytes) = (Some(LIMIT_BYTES), LIMIT_BYTES);
        let config = Config { memory_bytes_max, backlog_memory_bytes, ..config() };
        Self::boot_sized(sizes, SimDisk::new(1), 1, config, 0)
    }

    fn with_large_limit() -> Self {
        Self::boot_with(
            SimDisk::new(1),
            1,
            Config { memory_bytes_max: Some(1 << 30), ..config() },
            0,
        )
    }

    fn message_bytes(&self) -> u64 {
        self.engine.status().message_bytes
    }

    fn segments(&self) -> Vec<u64> {
        let names = self.disk.list().unwrap().into_iter().filter(|it| it.starts_with("segment"));
        names.map(|name| self.disk.open(&name).unwrap().size().unwrap()).collect()
    }

    fn publisher(&self) -> Client<Socket> {
        let mut client = self.client();
        client.select_confirms();
        client
    }
}

fn fill(publisher: &mut Client<Socket>, queue: &str, count: usize, body_bytes: usize) {
    let body = vec![7; body_bytes];
    (0..count).for_each(|_| assert!(publisher.publish_confirmed(Letter::to(queue, &body))));
}

/// The frames of a publish to `q`
fn frames(body_bytes: usize) -> Vec<u8> {
    let (mut out, properties) = (Vec::new(), Properties::default().to_vec());
    Method::BasicPublish { exchange: b"", routing_key: b"q", mandatory: false, immediate: false }
        .encode_frame(1, &mut out);
    encode_header_frame(1, &properties, body_bytes, &mut out);
    encode_body_frames(1, &vec![7; body_bytes], 128 << 10, &mut out);
    out
}

#[test]
fn a_consumer_can_hold_more_than_the_limit_and_blocks_nobody() {
    let sim = Sim::with_small_limit();
    let (mut publisher, mut hoarder) = (sim.publisher(), sim.client());
    hoarder.queue("q", &[]);
    hoarder.consume("q", "c", &[]);
    for _ in 0..200 {
        fill(&mut publisher, "q", 1, 32 * KIB);
        hoarder.delivery();
        assert!(sim.message_bytes() < LIMIT_BYTES / 4);
    }
    drop(hoarder);
    sim.wait();
    assert!(sim.message_bytes() < LIMIT_BYTES / 16, "what was requeued has gone back to disk");
    assert!(
        sim.segments().iter().sum::<u64>() < 201 * 32 * KIB as u64,
        "and was not written again"
    );
    assert_eq!(publisher.drain("q").len(), 200);
}

#[test]
fn a_consumer_that_hoards_small_messages_is_paused_and_another_is_not() {
    let sim = Sim::boot_with(
        SimDisk::new(1),
        1,
        Config { memory_bytes_max: Some(128 << 10), ..config() },
        0,
    );
    let (mut publisher, mut hoarder, mut other) = (sim.publisher(), sim.client(), sim.client());
    hoarder.queue("q", &[]);
    fill(&mut publisher, "q", 400, 8);
    hoarder.consume("q", "c", &[]);
    let taken_count = std::iter::from_fn(|| hoarder.event().ok()).count();
    assert!((150..300).contains(&taken_count), "{taken_count}");

    other.consume("q", "c", &[]);
    for _ in taken_count..400 {
        let tag = other.delivery().tag();
        other.ack(tag);
    }
    fill(&mut publisher, "q", 1, 8);
}

#[test]
fn a_backlog_that_is_rejected_from_disk_puts_little_ahead_of_a_confirm() {
    let sim = Sim::with_large_limit();
    let mut client = sim.publisher();
    client.queue("dead", &[]);
    client.queue(
        "q",
        &[("x-dead-letter-exchange", "".into()), ("x-dead-letter-routing-key", "dead".into())],
    );
    fill(&mut client, "q", 40, 256 * KIB);
    client.consume("q", "c", &[]);
    (0..40).for_each(|_| drop(client.delivery()));
    sim.wait();
    client.send(Method::BasicNack { delivery_tag: 0, multiple: true, requeue: false }).unwrap();
    for _ in 0..200 {
        sim.pass_time(5);
        sim.machinery.borrow_mut().0.step_without_journal().unwrap();
    }
    let unsynced_bytes = sim.machinery.borrow().0.unsynced_bytes();
    assert!(
        (1 << 20..2 << 20).contains(&unsynced_bytes),
        "{unsynced_bytes} bytes wait for the journal"
    );
    sim.wait();
    assert_eq!(client.count("dead"), Some(40));
}

#[test]
fn very_many_publishers_that_each_add_little_wait_for_the_journal_too() {
    let sim = Sim::with_small_limit();
    let mut publishers = Vec::from_iter((0..100).map(|_| sim.publisher()));
    publishers[0].queue("q", &[]);
    publishers.iter_mut().for_each(|it| it.publish(Letter::to("q", &[7; 32 * KIB])));
    assert!(sim.machinery.borrow().0.unsynced_bytes() < LIMIT_BYTES / 4);
    publishers.iter_mut().for_each(|it| assert_eq!(it.try_confirm().unwrap(), (1, true)));
}

#[test]
fn a_transaction_that_cannot_fit_is_refused_and_blocks_nobody() {
    let sim = Sim::with_small_limit();
    let (mut large, mut other) = (sim.client(), sim.publisher());
    large.queue("q", &[]);
    large.must(Method::TxSelect);
    (0..7).for_each(|_| large.publish(Letter::to("q", &[7; 100 * KIB])));
    sim.wait();
    fill(&mut other, "q", 1, 8);

    (0..4).for_each(|_| large.publish(Letter::to("q", &[7; 100 * KIB])));
    assert!(large.channel_error().contains("bytes in all open transactions"));
    assert_eq!(other.count("q"), Some(1));
    assert!(sim.message_bytes() < KIB as u64);
}

#[test]
fn large_messages_wait_for_room_to_arrive_and_one_that_is_left_unfinished_is_dropped() {
    let sim = Sim::with_small_limit();
    let (mut stalled, mut waiting, mut small) = (sim.client(), sim.publisher(), sim.publisher());
    small.queue("q", &[]);
    stalled.stream.write_all(&frames(600 * KIB)[..200 * KIB]).unwrap();
    waiting.stream.write_all(&frames(600 * KIB)).unwrap();
    sim.wait();
    assert!(waiting.try_confirm().is_err());
    fill(&mut small, "q", 1, 100 * KIB);

    (0..8).for_each(|_| sim.wait());
    assert!(stalled.closing().2.contains("left a message unfinished for 30 seconds"));
    assert_eq!(waiting.try_confirm().unwrap(), (1, true));
}

#[test]
fn consumers_that_do_not_read_are_closed_once_they_hold_all_that_sockets_may() {
    let sim = Sim::with_small_limit();
    let mut publisher = sim.publisher();
    publisher.queue("q", &[]);
    fill(&mut publisher, "q", 20, 300 * KIB);
    sim.wait();
    let mut stuck = Vec::from_iter((0..20).map(|_| sim.client()));
    stuck.iter_mut().for_each(|client| client.consume("q", "c", &[]));
    let pass = |seconds: u64, stuck: &mut [Client<Socket>]| {
        for _ in 0..seconds * 2 {
            sim.pass_time(500);
            while sim.step() {}
            stuck.iter_mut().for_each(|client| client.stream.run());
            assert!(sim.message_bytes() < LIMIT_BYTES / 2);
        }
    };
    pass(25, &mut stuck);
    assert_eq!(sim.engine.connections().len(), 21);
    fill(&mut publisher, "q", 1, 8);
    pass(8, &mut stuck);
    assert!(sim.engine.connections().len() < 21);
    assert!(stuck[0].closing().2.contains("has not read for 30 seconds"));
}

#[test]
fn the_memory_alarm_blocks_publishers_and_clears_as_consumers_read() {
    let sim = Sim::with_small_limit();
    let mut publisher = sim.publisher();
    publisher.queue("q", &[]);
    // Messages this small are never held back, so each of these sockets comes to hold one.
    let mut slow = Vec::from_iter((0..60).map(|_| sim.client()));
    slow.iter_mut().for_each(|client| client.consume("q", "c", &[]));
    let mut is_blocked = || {
        publisher.publish(Letter::to("q", &[7; 60 * KIB]));
        slow.iter_mut().for_each(|client| client.stream.run());
        sim.pass_time(100);
        publisher.event().unwrap().method() == Method::ConnectionBlocked { reason: "low on memory" }
    };
    assert!((0..60).any(|_| is_blocked()));

    slow.iter_mut().for_each(|client| drop(client.events_so_far()));
    sim.wait();
    assert_eq!(publisher.event().unwrap().method(), Method::ConnectionUnblocked);
}

#[test]
fn small_backlogs_share_segments_and_a_survivor_keeps_no_dead_bytes() {
    let sim = Sim::with_small_limit();
    let mut publisher = sim.publisher();
    let queues = Vec::from_iter((0..100).map(|number| number.to_string()));
    queues.iter().for_each(|queue| publisher.queue(queue, &[]));
    (0..4).for_each(|_| queues.iter().for_each(|queue| fill(&mut publisher, queue, 1, 4 * KIB)));
    sim.wait();
    assert!(sim.segments().len() < 30);

    queues.iter().skip(1).filter(|it| !it.ends_with('0')).for_each(|it| publisher.delete_queue(it));
    (0..2).for_each(|_| sim.wait());
    assert!(sim.segments().iter().sum::<u64>() < 2 * 10 * 4 * 4 * KIB as u64);
    assert_eq!(sim.cut_power_and_restart().client().drain("90").len(), 4);
}

#[test]
fn a_disk_alarm_clears_when_a_part_of_each_segment_has_died() {
    let sim = Sim::with_small_limit();
    let mut publisher = sim.publisher();
    let queues = Vec::from_iter((0..50).map(|number| number.to_string()));
    queues.iter().for_each(|queue| publisher.queue(queue, &[]));
    (0..20).for_each(|_| queues.iter().for_each(|queue| fill(&mut publisher, queue, 1, 2 * KIB)));
    sim.wait();
    sim.disk.set_free_bytes(0);
    sim.wait();
    assert!(sim.engine.status().alarms.disk);

    queues.iter().step_by(4).for_each(|queue| publisher.delete_queue(queue));
    (0..3).for_each(|_| sim.wait());
    assert!(!sim.engine.status().alarms.disk);
    assert_eq!(publisher.drain("1").len(), 20);
}

#[test]
fn on_a_full_disk_a_requeue_holds_up_no_acknowledgement() {
    let sim = Sim::with_small_limit();
    let (mut publisher, mut consumer) = (sim.publisher(), sim.client());
    for queue in ["q", "other"] {
        publisher.queue(queue, &[]);
        publisher.bind(queue, "amq.fanout", "");
    }
    for _ in 0..8 {
        assert!(publisher.publish_confirmed(Letter::to("q", &[7; 50 * KIB]).via("amq.fanout")));
    }
    sim.disk.set_free_bytes(0);
    (0..5).for_each(|_| publisher.publish(Letter::to("other", &[7; 50 * KIB])));
    sim.wait();
    consumer.consume("q", "c", &[]);
    (0..8).for_each(|_| drop(consumer.delivery()));
    consumer.send(Method::BasicNack { delivery_tag: 8, multiple: false, requeue: true }).unwrap();
    consumer.send(Method::BasicAck { delivery_tag: 7, multiple: true }).unwrap();
    assert_eq!(consumer.delivery().tag(), 9);
    assert!(sim.engine.status().alarms.disk);
}

#[test]
fn a_publisher_that_waits_for_confirms_is_told_that_the_disk_is_full() {
    let sim = Sim::with_large_limit();
    let mut publisher = sim.publisher();
    publisher.queue("q", &[]);
    sim.disk.set_free_bytes(0);
    publisher.publish(Letter::to("q", &[7; 900 * KIB]));
    sim.wait();
    let blocked = Method::ConnectionBlocked { reason: "low on disk" };
    assert_eq!(publisher.event().unwrap().method(), blocked);

    sim.disk.set_free_bytes(1 << 30);
    sim.wait();
    let events = publisher.events_so_far();
    assert!(events.iter().any(|event| event.method() == Method::ConnectionUnblocked));
    assert!(events.iter().any(|event| matches!(event.method(), Method::BasicAck { .. })));
}

#[test]
fn on_a_full_disk_a_consumer_gets_what_lies_behind_expired_messages() {
    let sim = Sim::with_large_limit();
    let mut client = sim.publisher();
    client.queue("dead", &[]);
    client.queue(
        "q",
        &[("x-dead-letter-exchange", "".into()), ("x-dead-letter-routing-key", "dead".into())],
    );
    let mut letter = Letter::to("q", &[7; 256 * KIB]);
    letter.properties.expiration = Some(b"6000");
    (0..12).for_each(|_| assert!(client.publish_confirmed(letter)));
    fill(&mut client, "q", 1, 8);
    sim.wait();
    sim.disk.set_free_bytes(0);
    sim.wait();
    client.consume("q", "c", &[]);
    assert_eq!(client.delivery().body.len(), 8);
}
