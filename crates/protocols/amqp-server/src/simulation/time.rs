//! Steps of the wall clock.

use std::sync::atomic::Ordering::Relaxed;

use arneb_amqp::Value;
use arneb_testing::Letter;

use super::{Sim, config};

const DAY_MS: i64 = 86_400_000;

#[test]
fn a_step_of_the_wall_clock_moves_no_timer() {
    for step_ms in [DAY_MS, -900_000] {
        let sim = Sim::new(1);
        let mut client = sim.client();
        client.queue("unused", &[("x-expires", Value::I32(60_000))]);
        client.queue("brief", &[("x-message-ttl", Value::I32(60_000))]);
        client.queue("held", &[]);
        client.queue("out", &[]);
        client.exchange("later", "x-delayed-message", &[("x-delayed-type", "fanout".into())]);
        client.bind("out", "later", "");
        ["brief", "held"].into_iter().for_each(|queue| client.fill(queue, &["m"]));
        let delay = [("x-delay", Value::I32(60_000))];
        client.publish(Letter::to("", "m").via("later").with_headers(&delay));
        let held = client.get("held").unwrap();
        let vhost = sim.engine.vhost("/").unwrap();

        sim.wall_step_ms.store(step_ms, Relaxed);
        sim.wait();
        assert!(vhost.queue("unused").is_ok());
        assert_eq!((client.count("brief"), client.count("out")), (Some(1), Some(0)));
        client.ack(held.tag());

        sim.pass_time(60_000);
        sim.wait();
        assert!(vhost.queue("unused").is_err());
        assert_eq!((client.count("brief"), client.count("out")), (Some(0), Some(1)));
    }
}

#[test]
fn clients_name_and_are_told_moments_by_the_wall_clock() {
    let sim = Sim::new(1);
    let mut client = sim.client();
    client.queue("dead", &[]);
    let to_dead =
        [("x-dead-letter-exchange", "".into()), ("x-dead-letter-routing-key", "dead".into())];
    client.queue("q", &[to_dead[0], to_dead[1], ("x-max-length", Value::I32(0))]);
    client.queue("s", &[("x-queue-type", "stream".into())]);
    client.fill("s", &["old"]);
    sim.wall_step_ms.store(DAY_MS, Relaxed);
    sim.wait();
    let seconds = (sim.clock.load(Relaxed) + DAY_MS as u64) / 1000;
    client.fill("s", &["new"]);
    client.fill("q", &["m"]);

    let letter = client.get("dead").unwrap();
    let Some(Value::Array(deaths)) = letter.header("x-death") else { panic!("{letter:?}") };
    let Some(Value::Table(death)) = deaths.iter().next() else { panic!("{letter:?}") };
    assert_eq!(death.get("time"), Some(Value::Timestamp(seconds)));
    client.prefetch(1);
    client.consume("s", "c", &[("x-stream-offset", Value::Timestamp(seconds - 1))]);
    assert_eq!(client.delivery().text(), "new");
}

#[test]
fn a_step_of_the_wall_clock_moves_no_deadline_across_a_restart() {
    // The step while it runs, and how far the wall clock has moved at the restart.
    for (step_ms, downtime_ms) in [(DAY_MS, 20_000), (-900_000, 20_000), (0, -900_000)] {
        let sim = Sim::new(1);
        let mut client = sim.client();
        client.queue("q", &[("x-message-ttl", Value::I32(60_000))]);
        client.fill("q", &["m"]);
        sim.wall_step_ms.store(step_ms, Relaxed);
        sim.wait();

        let sim = Sim::boot_with(sim.disk.cut_power(), 0, config(), step_ms + downtime_ms);
        let mut client = sim.client();
        sim.pass_time((55_000 - downtime_ms.max(0)) as u64);
        assert_eq!(client.count("q"), Some(1), "{step_ms}");
        sim.pass_time(6000);
        assert_eq!(client.count("q"), Some(0), "{step_ms}");
    }
}
