use arneb_amqp::Method;
use arneb_testing::{Client, Letter};

use super::{Sim, Socket};

/// Publishes until the broker blocks or stalls the publisher for good, and returns what it confirmed
fn fill(sim: &Sim, publisher: &mut Client<Socket>) -> Vec<String> {
    let mut confirmed = Vec::new();
    for number in 0..1000 {
        let body = format!("{number:300}");
        publisher.publish(Letter::to("q", &body));
        // A checkpoint may make room again.
        let answer = publisher.try_confirm().or_else(|_| {
            sim.wait();
            publisher.try_confirm()
        });
        match answer {
            Ok((_, is_ack)) => confirmed.extend(is_ack.then_some(body)),
            Err(_) => return confirmed,
        }
        sim.pass_time(10);
    }
    panic!("the disk never filled");
}

fn sim_with_queue(seed: u64) -> (Sim, Client<Socket>) {
    let sim = Sim::new(seed);
    let mut publisher = sim.client();
    publisher.queue("q", &[]);
    publisher.select_confirms();
    sim.wait();
    (sim, publisher)
}

#[test]
fn a_disk_that_fills_blocks_publishers_and_the_alarm_clears_as_the_queue_drains() {
    for seed in 0..5 {
        let (sim, mut publisher) = sim_with_queue(seed);
        sim.disk.set_free_bytes(80_000);
        let confirmed = fill(&sim, &mut publisher);
        assert!(confirmed.len() > 100 && sim.engine.status().alarms.disk);

        assert!(sim.client().drain_texts("q").starts_with(&confirmed));
        sim.wait();
        assert!(!sim.engine.status().alarms.disk);
        assert_eq!(publisher.try_confirm().unwrap(), (confirmed.len() as u64 + 1, true));
    }
}

#[test]
fn a_disk_that_is_suddenly_full_gives_no_false_confirm() {
    for seed in 0..20 {
        let (sim, mut publisher) = sim_with_queue(seed);
        let mut confirmed: Vec<_> =
            (0..seed * 3).map(|number| format!("early {number:300}")).collect();
        confirmed
            .iter()
            .for_each(|body| assert!(publisher.publish_confirmed(Letter::to("q", body))));
        sim.disk.set_free_bytes(0);
        confirmed.extend(fill(&sim, &mut publisher));

        // Even a restart on the full disk serves consumers.
        assert!(
            sim.cut_power_and_restart().client().drain_texts("q").starts_with(&confirmed),
            "seed {seed}"
        );
        assert!(sim.client().drain_texts("q").starts_with(&confirmed), "seed {seed}");

        sim.disk.set_free_bytes(1 << 20);
        sim.wait();
        assert!(publisher.try_confirm().unwrap().1);
        assert!(publisher.publish_confirmed(Letter::to("q", "afterwards")));
        assert_eq!(
            sim.cut_power_and_restart().client().drain_texts("q").last().unwrap(),
            "afterwards"
        );
    }
}

#[test]
fn a_blocked_publisher_is_told_so_and_told_when_it_is_over() {
    let (sim, mut publisher) = sim_with_queue(1);
    sim.disk.set_free_bytes(9000);
    sim.wait();
    publisher.fill("q", &["m"]);
    assert_eq!(
        publisher.event().unwrap().method(),
        Method::ConnectionBlocked { reason: "low on disk" }
    );

    sim.disk.set_free_bytes(1 << 20);
    sim.wait();
    assert_eq!(publisher.event().unwrap().method(), Method::ConnectionUnblocked);
    assert_eq!(publisher.try_confirm().unwrap(), (1, true));
}
