use std::time::Duration;

use arneb_amqp::Properties;
use serde_json::json;

use super::{Cloud, SCOPE};
use crate::{Observer, Verdict};

const MEMORY: usize = 1 << 20;

#[test]
fn a_flood_of_method_names_displaces_neither_a_failure_nor_an_open_call_nor_a_real_method() {
    let mut cloud = Cloud::with_memory(MEMORY);
    let server = cloud.serve("compute");
    cloud.call("nowhere", "failed");
    cloud.call("compute", "slow");
    ["good", "better"].iter().for_each(|id| cloud.round_trip(server, id, "reboot"));
    for number in 0..5000 {
        cloud.round_trip(server, &number.to_string(), &format!("{number:-<200}"));
        assert!(cloud.tracker.coverage().memory_bytes < MEMORY * 3 / 4);
    }
    cloud.assert_verdict("failed", Verdict::Unroutable, "");
    cloud.assert_verdict("slow", Verdict::Pending, "");
    cloud.assert_verdict("4999", Verdict::Answered, "");
    cloud.assert_verdict(
        "good",
        Verdict::Unknown,
        "every failed one since 2027-01-15T08:00:00.000Z",
    );
    assert!(cloud.why("good").window.since.starts_with("2027-01-15T08:00:04"));

    let methods = cloud.methods();
    assert_eq!(methods.iter().map(|it| it.tally.calls).sum::<u64>(), 5004);
    assert_eq!([&methods[0].method, &methods[1].method], ["(other)", "reboot"]);
}

#[test]
fn a_flood_of_failures_from_ever_new_connections_is_bounded_too() {
    let mut cloud = Cloud::with_memory(MEMORY);
    cloud.bound_queue("nova", "compute", "compute");
    for number in 0..5000 {
        cloud.api = cloud.connect("script", number);
        cloud.call(["compute", "nowhere"][number as usize % 2], &number.to_string());
        cloud.cast(cloud.api, ["nova", &number.to_string()], "lost");
        cloud.disconnect(cloud.api);
        cloud.wait(1);
        assert!(cloud.tracker.coverage().memory_bytes < MEMORY * 3 / 4);
    }
    cloud.assert_verdict("4999", Verdict::Unroutable, "");
    cloud.wait_out_the_timeout();
    assert_eq!(cloud.observe().methods.totals.open, 0);
    assert_eq!(cloud.tracker.hops.spots.len(), 0);
    assert_eq!(cloud.tracker.failures(SCOPE, 3).len(), 3);
}

#[test]
fn foreign_messages_are_not_even_handed_over() {
    let mut cloud = Cloud::new();
    cloud.serve("compute");
    for body in [&b""[..], b"{", br#"{"method": "reboot"}"#, b"\x78\x9c"] {
        cloud.publish_body(cloud.api, ["nova", "compute"], &Properties::default(), body);
    }
    assert!(cloud.vhost.effects().observations.is_empty());
}

#[test]
fn an_observer_drops_and_counts_what_it_has_no_room_for_and_then_goes_on() {
    let (mut cloud, observer) = (Cloud::new(), Observer::new(MEMORY));
    let scope = &[(observer.add_vhost(), "/")];
    (0..1000).for_each(|id| cloud.call("nowhere", &id.to_string()));
    observer.submit(scope[0].0, &mut cloud.vhost.effects().observations);
    let (seen, dropped) = (observer.totals().calls, observer.coverage().dropped);
    assert!(seen > 100 && dropped > 100 && seen + dropped == 1000, "{seen} and {dropped}");
    assert_eq!(observer.why(scope, "999").verdict, Verdict::Unknown);

    // A call in the very microsecond that a gap ends in is doubted too.
    std::thread::sleep(Duration::from_micros(2));
    cloud.call("nowhere", "next");
    observer.submit(scope[0].0, &mut cloud.vhost.effects().observations);
    assert_eq!(observer.why(scope, "next").verdict, Verdict::Unroutable);
}

#[test]
fn one_message_larger_than_a_batch_is_no_gap_but_a_second_is() {
    let mut cloud = Cloud::with_memory(MEMORY);
    let server = cloud.serve("compute");
    let large = json!({"args": "x".repeat(cloud.budget.batch_bytes)});
    cloud.call_with("compute", "1", large.clone());
    cloud.ack(server);
    cloud.assert_verdict("1", Verdict::Pending, "is working on it");
    assert_eq!(cloud.tracker.dropped_count, 0);

    ["2", "3"].iter().for_each(|id| cloud.call_with("nowhere", id, large.clone()));
    cloud.call("nowhere", "4");
    assert_eq!(cloud.observe().dropped_count, 2, "the second, and the small one after it");
}
