//! What crosses the broker.

use arneb_testing::Client;
use serde_json::{Value, json};

use super::client::text;
use super::cloud::Cloud;

/// Returns a client whose queue gets a copy of what is sent with these keys
fn tap(cloud: &Cloud, bindings: &[(&str, &str)]) -> Client {
    let mut client = cloud.amqp();
    client.queue("tap", &[]);
    bindings.iter().for_each(|(exchange, key)| client.bind("tap", exchange, key));
    client.consume("tap", "tap", &[]);
    client
}

fn next_message(tap: &mut Client) -> Value {
    let envelope: Value = serde_json::from_slice(&tap.delivery().body).unwrap();
    serde_json::from_str(&text(&envelope["oslo.message"])).unwrap()
}

#[test]
fn create_and_delete_are_cinders_casts() {
    let cloud = Cloud::start();
    let mut casts =
        tap(&cloud, &[("openstack", "cinder-scheduler"), ("openstack", "cinder-volume.arneb@a")]);
    let id = cloud.api.create(json!({"size": 2}));

    let [to_scheduler, to_node] = [(); 2].map(|()| next_message(&mut casts));
    for (message, version) in [(&to_scheduler, "1.2"), (&to_node, "1.4")] {
        assert_eq!([&message["method"], &message["version"]], ["create_volume", version]);
        assert_eq!(message["args"]["volume_id"], *id);
        assert_eq!(message["args"]["request_spec"]["volume_properties"]["size"], 2);
        assert_eq!(message["_context_project_id"], "demo");
        assert!(!message.to_string().contains("me:demo"), "the token is sent along");
    }
    assert_eq!(to_scheduler["_context_request_id"], to_node["_context_request_id"]);
    let retry = json!({"num_attempts": 1, "hosts": ["arneb@a#a"]});
    assert_eq!(to_node["args"]["filter_properties"]["retry"], retry);

    casts.bind("tap", "cinder-scheduler_fanout", "");
    cloud.api.delete("volume", &id);
    // The report from the node's start may be this late.
    let mut messages = std::iter::repeat_with(|| next_message(&mut casts))
        .filter(|it| it["_context_project_id"] == "demo");
    let [delete, report] = [(); 2].map(|()| messages.next().unwrap());
    assert_eq!(
        [&delete["method"], &report["method"]],
        ["delete_volume", "update_service_capabilities"]
    );
    assert_eq!(delete["args"], json!({"volume_id": id, "unmanage_only": false}));
    assert_eq!(report["args"]["host"], "arneb@a");
    assert_eq!(report["args"]["capabilities"]["pools"][0]["free_capacity_gb"], 1000);
}

#[test]
fn each_step_is_announced_if_notifications_are_on() {
    let cloud = Cloud::start_with(&[("BACKEND", "a=10"), ("NOTIFY", "true")]);
    let api = &cloud.api;
    let mut events = tap(&cloud, &[("openstack", "notifications.*")]);
    let id = api.create(json!({"size": 1}));
    api.take_snapshot(&id);
    api.act(&id, json!({"os-extend": {"new_size": 2}}));
    api.delete("volume", &id);

    let expected = "volume.create.start volume.create.end snapshot.create.start \
        snapshot.create.end volume.resize.start volume.resize.end volume.delete.start \
        snapshot.delete.start snapshot.delete.end volume.delete.end";
    for event_type in expected.split(' ') {
        let event = next_message(&mut events);
        assert_eq!([&event["event_type"], &event["publisher_id"]], [event_type, "volume.arneb@a"]);
        assert_eq!([&event["payload"]["volume_id"], &event["payload"]["tenant_id"]], [&id, "demo"]);
    }
    api.failure_to_create(json!({"size": 11}));
    let event = next_message(&mut events);
    assert_eq!([&event["event_type"], &event["priority"]], ["scheduler.create_volume", "ERROR"]);
}
