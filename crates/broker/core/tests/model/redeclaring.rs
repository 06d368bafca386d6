use arneb_amqp::Value;
use arneb_core::{Config, ExchangeSpec, QueueSpec};

use crate::driver::Driver;

fn driver(relaxes_redeclaration: bool) -> Driver {
    Driver::with(Config { relaxes_redeclaration, ..Driver::config() })
}

fn queue(kind: &str, more: &[(&str, i32)]) -> QueueSpec {
    let more = more.iter().map(|&(name, value)| (name, Value::I32(value)));
    let arguments = more.chain([("x-queue-type", kind.into())]).collect();
    let (durable, auto_delete) = (kind != "classic", kind == "classic");
    QueueSpec { name: "q".into(), durable, auto_delete, arguments, exclusive: false }
}

/// Whether `second` is accepted after `first`, which must stay as it is
fn fits(is_relaxed: bool, first: &QueueSpec, second: &QueueSpec) -> bool {
    let vhost = &mut driver(is_relaxed).vhost;
    vhost.declare_queue(None, first.clone(), false).unwrap();
    let fits = vhost.declare_queue(None, second.clone(), false).is_ok();
    assert_eq!(*vhost.queue_info("q").unwrap().spec, *first);
    fits
}

#[test]
fn classic_and_quorum_stand_for_each_other_only_if_relaxed() {
    let classic = queue("classic", &[("x-expires", 9000), ("x-max-priority", 3)]);
    let quorum = queue("quorum", &[("x-expires", 9000), ("x-delivery-limit", 5)]);
    for is_relaxed in [false, true] {
        assert_eq!(fits(is_relaxed, &classic, &quorum), is_relaxed);
        assert_eq!(fits(is_relaxed, &quorum, &classic), is_relaxed);
    }
}

#[test]
fn streams_and_arguments_that_both_types_have_are_still_compared() {
    assert!(!fits(true, &queue("classic", &[("x-expires", 9000)]), &queue("quorum", &[])));
    assert!(!fits(true, &queue("quorum", &[("x-delivery-limit", 5)]), &queue("quorum", &[])));
    assert!(!fits(true, &queue("stream", &[]), &queue("quorum", &[])));
    assert!(!fits(true, &queue("classic", &[]), &queue("stream", &[])));
    assert!(!fits(true, &queue("classic", &[]), &queue("unknown", &[])));
}

#[test]
fn a_relaxed_exchange_may_differ_in_its_flags_and_not_in_its_type() {
    let exchange = |kind: &str, durable: bool| ExchangeSpec {
        name: "nova".into(),
        kind: kind.into(),
        durable,
        auto_delete: !durable,
        ..ExchangeSpec::default()
    };
    for is_relaxed in [false, true] {
        let vhost = &mut driver(is_relaxed).vhost;
        vhost.declare_exchange(exchange("topic", false)).unwrap();
        assert_eq!(vhost.declare_exchange(exchange("topic", true)).is_ok(), is_relaxed);
        assert!(vhost.declare_exchange(exchange("fanout", false)).is_err());
    }
}
