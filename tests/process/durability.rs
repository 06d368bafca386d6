use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::mpsc;
use std::thread;

use arneb_amqp::Method;
use arneb_testing::{Client, Declare, Letter};
use rustix::process::Signal;

use crate::harness::{Broker, eventually, number_of, numbered};

#[test]
fn only_what_is_durable_survives_a_kill() {
    let mut broker = Broker::start();
    let mut client = broker.client();
    client.must(Declare::default().queue("transient"));
    client.exchange("x", "topic", &[]);
    for queue in ["kept", "deleted"] {
        client.queue(queue, &[]);
        client.bind(queue, "x", "a.*");
    }
    client.delete_queue("deleted");
    client.select_confirms();
    assert!(client.publish_confirmed(Letter::to("a.b", "transient").via("x").transient()));
    assert!(client.publish_confirmed(Letter::to("a.b", "persistent").via("x")));

    let mut client = broker.crash_and_restart();
    client.publish(Letter::to("a.c", "routed anew").via("x"));
    assert_eq!([client.count("transient"), client.count("deleted")], [None, None]);
    assert_eq!(client.drain_texts("kept"), ["persistent", "routed anew"]);
}

/// Publishes to every queue until the broker is gone, and returns the numbers that were confirmed
fn flood(mut client: Client, first: u64, progress: &mpsc::Sender<()>) -> std::ops::Range<u64> {
    const BATCH: u64 = 20;
    client.select_confirms();
    let (mut sent, mut confirmed) = (0, 0);
    loop {
        let bodies: Vec<_> = (first + sent..)
            .take(BATCH as usize)
            .map(|n| numbered(n, (n * 7919 % 6000) as usize))
            .collect();
        _ = client.try_publish(bodies.iter().map(|body| Letter::to("", body).via("amq.fanout")));
        sent += BATCH;
        while sent - confirmed > 4 * BATCH {
            let Ok((tag, is_ack)) = client.try_confirm() else { return first..first + confirmed };
            assert!(is_ack);
            confirmed = tag;
        }
        _ = progress.send(());
    }
}

/// Acknowledges until the broker is gone, and returns the numbers that it may have done so for
fn consume(mut client: Client) -> Vec<u64> {
    client.prefetch(30);
    client.consume("live", "c", &[]);
    let deliveries = std::iter::from_fn(|| {
        let delivery = client.event().ok()?;
        _ = client.send(Method::BasicAck { delivery_tag: delivery.tag(), multiple: false });
        Some(number_of(&delivery.body))
    });
    deliveries.collect()
}

#[test]
fn no_confirmed_message_is_lost_or_altered_by_kills_under_load() {
    let mut broker = Broker::start_with(&["--backlog-memory", "1MiB"]);
    let mut client = broker.client();
    for (queue, kind) in [("live", "classic"), ("classic", "classic"), ("quorum", "quorum")] {
        client.queue(queue, &[("x-queue-type", kind.into())]);
        client.bind(queue, "amq.fanout", "");
    }
    let mut rng = fastrand::Rng::with_seed(1);
    let (mut confirmed, mut consumed) = (BTreeSet::new(), BTreeSet::new());
    for round in 0..6 {
        let (publisher, consumer, (sender, progress)) =
            (broker.client(), broker.client(), mpsc::channel());
        thread::scope(|scope| {
            let flooding = scope.spawn(move || flood(publisher, round * 1_000_000, &sender));
            let consuming = scope.spawn(|| consume(consumer));
            // Some rounds are long enough to be killed during or after a checkpoint.
            let batch_count = rng.usize(10..if round % 3 == 1 { 500 } else { 50 });
            progress.iter().nth(batch_count).expect("the broker confirms until it is killed");
            broker.kill();
            confirmed.extend(flooding.join().unwrap());
            consumed.extend(consuming.join().unwrap());
        });
        client = broker.start_again();
    }

    for (number, queue) in (2..).zip(["live", "classic", "quorum"]) {
        let count = client.count(queue).unwrap();
        client.open_channel(number).unwrap();
        client.consume(queue, "c", &[]);
        let take = |_| {
            let delivery = client.delivery();
            client.ack(delivery.tag());
            number_of(&delivery.body)
        };
        let mut numbers: Vec<_> = (0..count).map(take).collect();
        assert!(numbers.is_sorted_by(|a, b| a < b), "{queue} is in order, with nothing twice");
        numbers.extend(consumed.iter().filter(|_| queue == "live"));
        assert_eq!(
            confirmed.difference(&numbers.into_iter().collect()).next(),
            None,
            "{queue} has lost this"
        );
    }
}

#[test]
fn a_backlog_goes_to_disk_and_the_space_comes_back() {
    let broker = Broker::start_with(&["--backlog-memory", "1MiB"]);
    let mut client = broker.client();
    client.queue("q", &[]);
    for number in 0..2000 {
        let letter = numbered(number, 10_000);
        let letter = Letter::to("q", &letter);
        client.publish(if number % 2 == 0 { letter } else { letter.transient() });
    }
    client.sync();
    eventually("the backlog is on disk", || broker.segment_bytes() > 18_000_000);

    client.prefetch(100);
    client.consume("q", "c", &[]);
    for number in 0..2000 {
        let delivery = client.delivery();
        assert_eq!(number_of(&delivery.body), number);
        client.ack(delivery.tag());
    }
    eventually("the space is back", || {
        broker.segment_bytes() == 0 && broker.files("journal").len() <= 3
    });
}

#[test]
fn a_signal_stops_it_cleanly_and_only_then_is_redelivery_exact() {
    let mut broker = Broker::start();
    let mut client = broker.client();
    client.queue("q", &[]);
    client.fill("q", &["out", "never delivered"]);
    client.get("q").unwrap();
    for signal in [Signal::TERM, Signal::INT] {
        broker.process.signal(signal);
        let (channel, code, text) = client.closing();
        assert_eq!((channel, code), (0, 320), "{text}");
        drop(client);
        broker.process.wait_for_log("stopped");
        broker.stop();
        client = broker.start_again();
    }
    let flags = |client: &mut Client| [(); 2].map(|()| client.get("q").unwrap().is_redelivered());
    assert_eq!(flags(&mut client), [true, false]);
    assert_eq!(flags(&mut broker.crash_and_restart()), [true, true]);
}

#[test]
fn a_second_broker_on_the_same_folder_is_refused() {
    let broker = Broker::start();
    assert!(broker.refusal_to_start().contains("another broker is using"));
}

#[test]
fn a_newer_format_is_refused_and_left_alone() {
    let mut broker = Broker::start();
    broker.stop();
    let path = &broker.files("manifest")[0];
    let mut bytes = fs::read(path).unwrap();
    bytes[8] = 200;
    let crc = crc32fast::hash(&bytes[..20]);
    bytes[20..24].copy_from_slice(&crc.to_le_bytes());
    fs::write(path, &bytes).unwrap();

    assert!(broker.refusal_to_start().contains("manifest has format version 200"));
    assert_eq!(fs::read(path).unwrap(), bytes);
}

#[test]
fn data_files_are_private_to_their_owner() {
    let mut broker = Broker::start();
    let mut client = broker.client();
    client.queue("q", &[]);
    client.publish(Letter::to("q", &numbered(0, 2 << 20)));
    client.close();
    broker.stop();

    assert!(!broker.files("segment").is_empty());
    for path in
        broker.files("").into_iter().chain([broker.data_dir(), broker.data_dir().join("broker")])
    {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
}
