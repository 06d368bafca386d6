use serde_json::json;

use super::{Cloud, SCOPE};
use crate::{Kind, VhostId};

#[test]
fn a_trace_has_every_hop_of_its_request_in_order() {
    let mut cloud = Cloud::new();
    let scheduler = cloud.serve("scheduler");
    cloud.cast(cloud.api, ["nova", "scheduler"], "select");
    cloud.call_with("scheduler", "other", json!({"_context_request_id": "req-2"}));
    cloud.bound_queue("nova", "compute.host", "compute.host");
    cloud.wait(10);
    cloud.cast(scheduler, ["nova", "compute.host"], "build");
    cloud.wait(30);
    let compute = cloud.serve("compute");
    cloud.exchange("scheduler_fanout", "fanout");
    cloud.bound_queue("scheduler_fanout", "", "scheduler_fanout_1");
    cloud.consume(scheduler, "scheduler_fanout_1");
    cloud.cast(compute, ["scheduler_fanout", ""], "update");
    let global = json!({"_context_request_id": "req-3", "_context_global_request_id": "req-1"});
    cloud.call_with("compute", "1", global);
    cloud.wait(5);
    cloud.reply(compute, "1");

    let trace = cloud.observe().trace(SCOPE, "req-1");
    let hops = trace
        .iter()
        .map(|it| (&*it.from, &*it.to, it.kind, it.offset_ms, it.queued_ms, it.reply_ms));
    let expected = [
        ("nova-api", "nova-scheduler", Kind::Cast, 0.0, Some(0.0), None),
        ("nova-scheduler", "nova-compute", Kind::Cast, 10.0, Some(30.0), None),
        ("nova-compute", "nova-scheduler", Kind::Fanout, 40.0, Some(0.0), None),
        ("nova-api", "nova-compute", Kind::Call, 40.0, Some(0.0), Some(5.0)),
    ];
    assert_eq!(Vec::from_iter(hops), expected);
    assert!(cloud.tracker.trace(&[(VhostId(2), "other")], "req-1").is_empty());
    let busiest = &cloud.tracker.map(SCOPE)[0];
    assert_eq!((&*busiest.to, busiest.calls, busiest.casts), ("nova-scheduler", 1, 1));
}

#[test]
fn services_in_one_process_are_told_apart_by_their_topics() {
    let mut cloud = Cloud::new();
    let all = cloud.connect("arneb", 5);
    for topic in ["ironic.scheduler", "volume"] {
        cloud.serve_as(all, topic);
        cloud.cast(all, ["nova", &format!("{topic}.host")], "create");
    }
    let trace = cloud.observe().trace(SCOPE, "req-1");
    let ends = Vec::from_iter(trace.iter().map(|hop| [&hop.from, &hop.to]));
    assert_eq!(ends, [["arneb", "ironic.scheduler"], ["ironic.scheduler", "volume"]]);
}

#[test]
fn a_method_has_its_rate_percentiles_and_history() {
    let mut cloud = Cloud::new();
    let server = cloud.serve("compute");
    (1..=100).for_each(|id| cloud.call("compute", &id.to_string()));
    for id in 1..=100 {
        cloud.wait(10);
        cloud.reply(server, &id.to_string());
    }
    cloud.wait(4000);
    let reboot = |cloud: &mut Cloud| {
        let tracker = cloud.observe();
        tracker.methods.report(SCOPE, tracker.now, Some("reboot")).remove(0)
    };
    let method = reboot(&mut cloud);
    let latency = method.latency_ms.unwrap();
    assert_eq!([latency.p50, latency.p90, latency.p99, latency.max], [500.0, 900.0, 990.0, 1000.0]);
    assert_eq!((method.rate, method.history.unwrap()[0].mean_ms), (20.0, 505.0));
    cloud.wait(600_000);
    let method = reboot(&mut cloud);
    assert_eq!((method.rate, method.history.unwrap().len()), (0.0, 0));
}
