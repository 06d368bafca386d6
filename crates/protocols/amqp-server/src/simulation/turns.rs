//! Requests that take many turns, beside other clients and a slow journal.

use std::sync::Arc;

use arneb_amqp::Method;
use arneb_auth::{Edit, VhostSpec};
use arneb_engine::simulation::Simulated;
use arneb_engine::{Clock, Config, Error, Internals};
use arneb_format::FormatLevel;
use arneb_store::SimDisk;
use arneb_testing::{Client, Letter};

use super::{SIZES, Sim, Socket, config};

/// Its client holds `count` messages of `q`, each of `bytes`, whose dead letters go to `dead`
fn holding(sim: &Sim, count: usize, bytes: usize) -> Client<Socket> {
    let mut client = sim.client();
    client.queue("dead", &[]);
    client.queue(
        "q",
        &[("x-dead-letter-exchange", "".into()), ("x-dead-letter-routing-key", "dead".into())],
    );
    for _ in 0..count {
        client.publish(Letter::to("q", &vec![0; bytes]));
        client.get("q").unwrap();
    }
    sim.wait();
    client
}

const REJECT_ALL: Method<'_> =
    Method::BasicNack { delivery_tag: 0, multiple: true, requeue: false };

#[test]
fn another_client_is_served_between_the_turns_of_a_large_request() {
    let sim = Sim::boot_with_turns_of(10, SimDisk::new(1), 1);
    let (mut large, mut other) = (holding(&sim, 100, 1), sim.client());
    let mut frame = Vec::new();
    REJECT_ALL.encode_frame(1, &mut frame);
    assert_eq!(large.stream.session.receive(&frame), frame.len());
    assert!(large.stream.session.must_yield());

    assert!(other.count("dead").is_some_and(|count| (1..10).contains(&count)));
    assert_eq!(large.count("dead"), Some(100));
}

#[test]
fn a_count_takes_in_what_a_consumer_that_has_just_gone_was_holding() {
    let sim = Sim::boot_with_turns_of(10, SimDisk::new(1), 1);
    let (mut worker, mut counter) = (sim.client(), sim.client());
    for queue in ["first", "second"] {
        worker.queue(queue, &[]);
        worker.consume(queue, queue, &[]);
        for _ in 0..100 {
            counter.publish(Letter::to(queue, "m"));
            worker.delivery();
        }
    }
    drop(worker);
    assert_eq!(counter.count("second"), Some(100));
}

#[test]
fn a_client_that_settles_is_held_to_the_pace_of_the_journal() {
    let roomy = Config { backlog_memory_bytes: 1 << 30, ..config() };
    let sim = Sim::boot_with(SimDisk::new(1), 1, roomy, 0);
    let mut client = holding(&sim, 40, 1 << 20);
    client.send(REJECT_ALL).unwrap();
    assert!(!client.stream.has_output() && client.stream.session.is_paused());
    let unsynced_bytes = sim.machinery.borrow().0.unsynced_bytes();
    assert!((1..20 << 20).contains(&unsynced_bytes), "{unsynced_bytes} bytes wait for the journal");
    assert_eq!(client.count("dead"), Some(40));
}

#[test]
fn a_deleted_vhost_is_emptied_in_the_background_and_its_name_is_free_at_once() {
    let sim = Sim::boot_with_turns_of(10, SimDisk::new(1), 1);
    let mut client = holding(&sim, 100, 100);
    (0..100).for_each(|number| client.queue(&number.to_string(), &[]));
    sim.edit(Edit::DeleteVhost("/".into()));
    sim.edit(Edit::PutVhost(Arc::new(VhostSpec { name: "/".into(), ..VhostSpec::default() })));
    assert!(client.closing().2.contains("vhost '/' is deleted"));
    sim.wait();
    assert_eq!(sim.engine.status().message_bytes, 0);
    assert_eq!(sim.cut_power_and_restart().engine.vhost("/").unwrap().totals().queue_count, 0);
}

#[test]
fn data_of_a_later_format_level_is_refused() {
    let later = FormatLevel(FormatLevel::NEWEST.0 + 1);
    let internals = Internals { format_level: later, ..config().internals };
    for is_checkpointed in [false, true] {
        let sim = Sim::boot_with(SimDisk::new(1), 1, Config { internals, ..config() }, 0);
        if is_checkpointed {
            sim.wait()
        } else {
            while sim.step() {}
        }
        let opened = Simulated::open(&sim.disk.cut_power(), SIZES, config(), Clock::system());
        assert!(matches!(opened, Err(Error::NewerLevel { found, .. }) if found == later));
    }
}

#[test]
fn a_long_settlement_puts_little_ahead_of_another_clients_confirm() {
    let internals = Internals { work_per_turn: 16, ..config().internals };
    let roomy = Config { backlog_memory_bytes: 1 << 30, internals, ..config() };
    let sim = Sim::boot_with(SimDisk::new(1), 1, roomy, 0);
    let mut client = holding(&sim, 60, 64 << 10);
    client.send(REJECT_ALL).unwrap();
    let unsynced_bytes = sim.machinery.borrow().0.unsynced_bytes();
    assert!((1..1 << 20).contains(&unsynced_bytes), "{unsynced_bytes} bytes wait for the journal");
    assert_eq!(client.count("dead"), Some(60));
}
