//! Which policy a queue gets, and how that meets the queue's own arguments.

use arneb_amqp::{Properties, Value};
use arneb_core::{ApplyTo, Pattern, Policy, PolicyError, PolicyKind, PolicySpec};

use crate::driver::{Driver, message};
use crate::must_end;

pub(crate) fn policy(name: &str, priority: i64, definition: &[(&str, Value<'_>)]) -> PolicySpec {
    PolicySpec {
        kind: PolicyKind::Regular,
        name: name.into(),
        pattern: Pattern::new(".*").unwrap(),
        apply_to: ApplyTo::All,
        priority,
        definition: definition.iter().copied().collect(),
    }
}

impl Driver {
    fn policy_of(&self, queue: &str) -> Option<Box<str>> {
        self.vhost.queue_info(queue).unwrap().policy?.policy.clone()
    }

    /// Returns whether the queue took it
    fn offer(&mut self, queue: &str) -> bool {
        let message = message("", queue, Properties::default(), 0);
        !self.send(message).is_refused
    }
}

#[test]
fn a_queue_passes_over_a_policy_with_a_key_that_its_type_lacks() {
    let mut driver = Driver::new();
    let kinds = ["classic", "quorum", "stream"];
    kinds.iter().for_each(|&kind| driver.queue(kind, &[("x-queue-type", kind.into())]));
    let size = ("max-length-bytes", Value::I64(1000));
    driver.set_policy(policy("ttl", 1, &[size, ("message-ttl", Value::I64(1000))]));
    driver.set_policy(policy("retries", 2, &[size, ("delivery-limit", Value::I64(3))]));

    let expected = [Some("ttl".into()), Some("retries".into()), None];
    assert_eq!(kinds.map(|kind| driver.policy_of(kind)), expected);
    driver.crash();
    assert_eq!(kinds.map(|kind| driver.policy_of(kind)), expected);
}

#[test]
fn a_policys_overflow_prevails_on_a_quorum_queue_alone() {
    let mut driver = Driver::new();
    driver.set_policy(policy(
        "p",
        0,
        &[("max-length", Value::I64(1)), ("overflow", "reject-publish".into())],
    ));
    for (kind, takes_a_third) in [("classic", true), ("quorum", false)] {
        driver.queue(kind, &[("x-queue-type", kind.into()), ("x-overflow", "drop-head".into())]);
        assert_eq!([(); 3].map(|()| driver.offer(kind)), [true, true, takes_a_third], "{kind}");
    }
}

#[test]
fn a_policy_lengthens_a_streams_retention() {
    let mut driver = Driver::new();
    driver.set_policy(policy(
        "p",
        0,
        &[("max-age", "1h".into()), ("max-length-bytes", Value::I64(1000))],
    ));
    let own = [("x-max-age", "1s".into()), ("x-max-length-bytes", Value::I64(1))];
    driver.queue("s", &[own[0], own[1], ("x-queue-type", "stream".into())]);
    driver.offer("s");
    driver.crash();
    for (minutes, kept_count) in [(59, 1), (2, 0)] {
        driver.now += minutes * 60_000;
        driver.settle_down();
        assert_eq!(driver.vhost.queue_info("s").unwrap().ready_count, kept_count);
    }
}

#[test]
fn a_policy_takes_the_values_that_rabbitmqs_does() {
    for (key, value, is_taken) in [
        ("message-ttl", i64::MAX, true),
        ("expires", i64::MAX, true),
        ("expires", 0, false),
        ("initial-cluster-size", 0, true),
        ("stream-filter-size-bytes", 15, false),
        ("stream-filter-size-bytes", 256, false),
        ("stream-max-segment-size-bytes", 3_000_000_001, false),
    ] {
        let outcome = Policy::new(policy("p", 0, &[(key, Value::I64(value))]));
        assert_eq!(
            !matches!(outcome, Err(PolicyError::BadValue { .. })),
            is_taken,
            "{key} {value}"
        );
    }
}

#[test]
fn very_many_policies_are_replayed_with_one_look_at_each_queue() {
    must_end(|| {
        let mut driver = Driver::new();
        (0..100).for_each(|number| driver.queue(&format!("q{number}"), &[]));
        let definition = [("max-length", Value::I64(1))];
        let policies = (0..10_000).map(|number| policy(&format!("p{number}"), number, &definition));
        let policies: Vec<_> = policies.map(|spec| Policy::new(spec).unwrap()).collect();
        assert_eq!(driver.vhost.set_policies(&policies), Ok(10_000));
        let one_more = Policy::new(policy("one more", 0, &definition)).unwrap();
        assert!(driver.vhost.set_policies(&[one_more]).is_err());

        driver.crash();
        assert_eq!(driver.policy_of("q0"), Some("p9999".into()));
    });
}
