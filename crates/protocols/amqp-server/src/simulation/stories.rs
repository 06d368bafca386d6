use std::sync::Arc;

use arneb_amqp::Method;
use arneb_store::Disk;
use arneb_testing::{Declare, Letter};

use super::Sim;

#[test]
fn a_confirm_waits_for_the_sync_on_every_type_of_queue() {
    for kind in ["classic", "quorum", "stream"] {
        let sim = Sim::new(1);
        let mut client = sim.client();
        client.queue("cinder-volume", &[("x-queue-type", kind.into())]);
        client.select_confirms();
        client.publish(Letter::to("cinder-volume", "create_volume"));
        assert!(!client.stream.has_output(), "nothing is confirmed before the disk has synced");

        assert_eq!(client.try_confirm().unwrap(), (1, true));
        assert_eq!(sim.cut_power_and_restart().client().count("cinder-volume"), Some(1));
    }
}

#[test]
fn a_queue_delivers_at_once_and_a_stream_only_what_is_committed() {
    for (kind, is_immediate) in [("classic", true), ("stream", false)] {
        let sim = Sim::new(1);
        let mut client = sim.client();
        client.queue("q", &[("x-queue-type", kind.into())]);
        client.prefetch(1);
        client.consume("q", "c", &[]);
        client.fill("q", &["m"]);
        assert_eq!(client.stream.has_output(), is_immediate);
        assert_eq!(client.delivery().text(), "m");
    }
}

#[test]
fn an_identical_declare_writes_nothing_but_waits_for_the_first() {
    let sim = Sim::new(1);
    let (mut first, mut second) = (sim.client(), sim.client());
    let declare = Declare { durable: true, ..Declare::default() }.queue("q");
    first.send(declare).unwrap();
    let changes = sim.machinery.borrow().0.changes();
    second.send(declare).unwrap();

    assert_eq!(sim.machinery.borrow().0.changes(), changes);
    assert!(!first.stream.has_output() && !second.stream.has_output());
    assert!(matches!(second.event().unwrap().method(), Method::QueueDeclareOk { .. }));
}

#[test]
fn a_failed_sync_stops_the_broker_and_confirms_nothing() {
    let sim = Sim::new(1);
    let mut client = sim.client();
    client.queue("q", &[]);
    client.select_confirms();
    sim.wait();
    sim.disk.fail_syncs();
    client.fill("q", &["m"]);

    assert!(std::iter::repeat_with(|| sim.try_step()).take(3).any(|step| {
        step.is_err_and(
            |error| matches!(error, arneb_engine::Error::Store(error) if error.is_fatal()),
        )
    }));
    assert!(!client.stream.has_output());
}

#[test]
fn guest_works_only_from_loopback() {
    let sim = Sim::new(1);
    for peer in ["127.0.0.2:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
        sim.client_from(peer).unwrap();
    }
    // No socket is opened: this is only what the session is told.
    assert!(
        sim.client_from("192.0.2.1:1").err().unwrap().to_string().contains("403: ACCESS_REFUSED")
    );
}

#[test]
fn a_backlog_that_is_taken_whole_and_given_back_returns_to_disk() {
    let sim = Sim::new(1);
    let mut client = sim.client();
    client.queue("q", &[]);
    let bodies: Vec<_> = (0..200).map(|number| format!("{number:100}")).collect();
    bodies.iter().for_each(|body| client.publish(Letter::to("q", body)));
    while client.get("q").is_some() {}
    assert!(sim.engine.status().message_bytes > 20_000);

    client.must(Method::BasicRecover { requeue: true });
    sim.wait();
    assert!(sim.engine.status().message_bytes < 3000);
    assert_eq!(client.drain_texts("q"), bodies);
    sim.wait();
    assert!(sim.disk.list().unwrap().iter().all(|name| !name.starts_with("segment")));
}

#[test]
fn a_client_that_declares_without_waiting_is_held_to_the_pace_of_the_journal() {
    let sim = Sim::new(1);
    let mut client = sim.client();
    client.queue("q", &[]);
    for number in 0..600 {
        let (routing_key, arguments) = (&number.to_string(), Default::default());
        let (queue, exchange, no_wait) = ("q", "amq.direct", true);
        client
            .send(Method::QueueBind { queue, exchange, routing_key, no_wait, arguments })
            .unwrap();
    }
    let (last, committed) = sim.machinery.borrow().0.changes();
    assert!(last.0 - committed.0 <= 256);

    client.publish(Letter::to("599", "m").via("amq.direct"));
    assert_eq!(client.count("q"), Some(1));
}

#[test]
fn a_channel_tells_how_many_publishes_wait_for_their_confirms() {
    let sim = Sim::new(0);
    let mut client = sim.client();
    client.queue("q", &[]);
    client.select_confirms();
    let unconfirmed_count = || sim.engine.connections()[0].unconfirmed_count(1);

    client.fill("q", &["a", "b"]);
    assert_eq!(unconfirmed_count(), 2);
    client.try_confirm().unwrap();
    assert_eq!(unconfirmed_count(), 0);
}

#[test]
fn expiry_into_a_durable_queue_is_held_to_the_pace_of_the_journal() {
    let sim = Sim::new(1);
    let mut client = sim.client();
    client.queue("dead", &[]);
    client.queue(
        "q",
        &[
            ("x-message-ttl", arneb_amqp::Value::I32(60_000)),
            ("x-dead-letter-exchange", "".into()),
            ("x-dead-letter-routing-key", "dead".into()),
        ],
    );
    client.select_confirms();
    (0..40).for_each(|_| _ = client.publish_confirmed(Letter::to("q", &vec![0; 1 << 20])));
    sim.wait();
    sim.pass_time(60_000);
    // A journal whose sync is slow: only the other workers get on.
    for _ in 0..1000 {
        sim.pass_time(1);
        sim.machinery.borrow_mut().0.step_without_journal().unwrap();
    }
    let unsynced_bytes = sim.machinery.borrow().0.unsynced_bytes();
    assert!(unsynced_bytes < 32 << 20, "{unsynced_bytes} bytes wait for the journal");

    sim.wait();
    assert_eq!(client.count("dead"), Some(40));
}

#[test]
fn a_broker_that_is_dropped_with_disk_jobs_queued_is_freed() {
    let get = Method::BasicGet { queue: "q", no_ack: true };
    for request in [get, Method::QueuePurge { queue: "q", no_wait: true }] {
        let sim = Sim::new(1);
        let mut client = sim.client();
        client.queue("q", &[]);
        (0..200).for_each(|number| client.publish(Letter::to("q", &format!("{number:100}"))));
        sim.wait();
        for _ in 0..200 {
            client.send(request).unwrap();
            client.stream.has_output();
        }
        assert!(sim.machinery.borrow().0.job_count() > 0, "no worker has had a step");

        let (vhost, clock) = (Arc::downgrade(&sim.engine.vhosts()[0]), Arc::downgrade(&sim.clock));
        drop((client, sim));
        assert_eq!((vhost.strong_count(), clock.strong_count()), (0, 0));
    }
}

#[test]
fn a_restart_takes_from_a_quorum_queue_only_what_had_expired_behind_a_live_message() {
    let sim = Sim::new(1);
    let mut client = sim.client();
    client.queue("q", &[("x-queue-type", "quorum".into())]);
    client.publish(Letter::to("q", "live"));
    let mut urgent = Letter::to("q", "expired").with_priority(9);
    urgent.properties.expiration = Some(b"0");
    (0..4).for_each(|_| client.publish(urgent));
    assert_eq!(client.count("q"), Some(3), "after two of high priority, the oldest is next");
    sim.wait();

    let sim = sim.cut_power_and_restart();
    sim.wait();
    let mut client = sim.client();
    assert_eq!(client.count("q"), Some(1));
    assert_eq!(client.drain_texts("q"), ["live"]);
}
