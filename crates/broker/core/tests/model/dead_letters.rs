//! The dead letters that `at-least-once` holds, and those that are dropped.

use arneb_amqp::{Properties, Value};
use arneb_core::{ApplyTo, Counter, DropCause, Notice, Outcome, Pattern, PolicyKind, PolicySpec};

use crate::driver::{Driver, message};

impl Driver {
    /// Has `q`, which gets all of `amq.fanout` and dead-letters to `amq.direct`
    fn holding_dead_letters() -> Self {
        let mut driver = Self::new();
        driver.set_strategy("at-least-once");
        let arguments = [
            ("x-queue-type", "quorum".into()),
            ("x-overflow", "reject-publish".into()),
            ("x-dead-letter-exchange", "amq.direct".into()),
        ];
        driver.bound_queue("q", &arguments, "amq.fanout", "");
        driver
    }

    fn set_strategy(&mut self, strategy: &str) {
        let spec = PolicySpec {
            kind: PolicyKind::Regular,
            name: "strategy".into(),
            pattern: Pattern::new("^q$").unwrap(),
            apply_to: ApplyTo::Queues,
            priority: 0,
            definition: [("dead-letter-strategy", Value::from(strategy))].into_iter().collect(),
        };
        self.set_policy(spec);
    }

    fn bound_queue(
        &mut self,
        name: &str,
        arguments: &[(&str, Value<'_>)],
        source: &str,
        key: &str,
    ) {
        self.queue(name, arguments);
        self.bind_queue(name, source, key, Default::default());
    }

    fn publish_and_reject(&mut self, key: &str, number: u32) {
        let message = message("amq.fanout", key, Properties::default(), number);
        self.send(message);
        let tag = self.get("q", false).unwrap().tag;
        self.settle(tag, false, Outcome::Reject);
    }

    fn await_retry(&mut self) {
        self.now += 1000;
        self.settle_down();
    }
}

#[test]
fn a_letter_with_no_route_holds_up_no_other() {
    let mut driver = Driver::holding_dead_letters();
    driver.bound_queue("early", &[], "amq.direct", "early");
    for (number, key) in (0..).zip(["late", "early", "late", "early"]) {
        driver.publish_and_reject(key, number);
    }
    assert_eq!(driver.drain("early"), [1, 3]);

    driver.bound_queue("late", &[], "amq.direct", "late");
    driver.await_retry();
    assert_eq!(driver.drain("late"), [0, 2]);
    driver.crash();
    assert!(driver.drain("q").is_empty());
    driver.assert_nothing_leaks();
}

#[test]
fn letters_that_wait_behind_many_stuck_ones_all_arrive_in_order() {
    let mut driver = Driver::holding_dead_letters();
    (0..100).for_each(|number| driver.publish_and_reject("k", number));
    driver.await_retry();
    driver.bound_queue("dead", &[], "amq.direct", "k");
    driver.await_retry();
    assert_eq!(driver.drain("dead"), Vec::from_iter(0..100));
    driver.assert_nothing_leaks();
}

#[test]
fn a_full_queue_keeps_a_letter_from_no_other_and_each_gets_it_once() {
    let mut driver = Driver::holding_dead_letters();
    let limit = [("x-max-length", Value::I32(1)), ("x-overflow", "reject-publish".into())];
    driver.bound_queue("small", &limit, "amq.direct", "k");
    driver.bound_queue("roomy", &[], "amq.direct", "k");
    (0..2).for_each(|number| driver.publish_and_reject("k", number));
    assert_eq!(driver.drain("roomy"), [0, 1]);

    driver.await_retry();
    assert_eq!(driver.drain("small"), [0]);
    driver.await_retry();
    assert_eq!([driver.drain("small"), driver.drain("roomy")], [vec![1], vec![]]);
    assert_eq!(driver.vhost.memory().unsettled_bytes, 0);
}

#[test]
fn a_change_to_at_most_once_lets_go_of_held_letters() {
    let mut driver = Driver::holding_dead_letters();
    driver.publish_and_reject("nowhere", 0);
    driver.await_retry();
    assert_ne!(driver.vhost.memory().unsettled_bytes, 0);

    driver.set_strategy("at-most-once");
    driver.await_retry();
    assert_eq!(driver.vhost.memory().unsettled_bytes, 0);
}

#[test]
fn each_dropped_letter_is_counted_and_the_log_is_told_once_a_minute() {
    let full = |overflow: &'static str, exchange: &'static str| {
        let outlet = ("x-dead-letter-exchange", exchange.into());
        [("x-max-length", Value::I32(0)), ("x-overflow", overflow.into()), outlet]
    };
    for cause in [DropCause::NoRoute, DropCause::Cycle, DropCause::Refused, DropCause::Limit] {
        let mut driver = Driver::new();
        driver.queue("q", &full("drop-head", "amq.fanout"));
        match cause {
            DropCause::NoRoute => {}
            DropCause::Cycle => driver.bind_queue("q", "amq.fanout", "", Default::default()),
            DropCause::Refused => {
                driver.bound_queue("r", &full("reject-publish", ""), "amq.fanout", "")
            }
            // Each of these makes a letter for all the others.
            DropCause::Limit => (0..8).for_each(|number| {
                let arguments = full("reject-publish-dlx", "amq.fanout");
                driver.bound_queue(&format!("r{number}"), &arguments, "amq.fanout", "");
            }),
        }
        let mut causes_after = |ms| {
            driver.now += ms;
            driver.next_turn();
            driver.send(message("", "q", Properties::default(), 0));
            driver.settle_down();
            let notices = driver.vhost.effects().notices.drain(..);
            Vec::from_iter(notices.map(|notice| match notice {
                Notice::DeadLetterDropped { cause, .. } => cause,
                other => panic!("{other:?}"),
            }))
        };
        let causes = [causes_after(0), causes_after(1), causes_after(60_000)];
        assert_eq!(causes.each_ref().map(Vec::is_empty), [false, true, false]);
        let dropped_count = driver.vhost.totals().counters[Counter::DeadLetterDropped];
        if cause == DropCause::Limit {
            assert!(dropped_count > 3 * 4096, "{dropped_count}");
        } else {
            assert_eq!((&causes[0][..], dropped_count), (&[cause][..], 3));
        }
    }
}
