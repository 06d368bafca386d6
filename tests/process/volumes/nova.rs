//! What the service tells Nova, and what it asks.

use serde_json::{Value, json};

use super::attaching::{INSTANCE, OTHER_INSTANCE, attach};
use super::client::{NO_BODY, action, assert_says};
use super::cloud::Cloud;
use super::images::contents;
use super::peers::{MIB, Peers};
use crate::harness::eventually;

/// Waits for so many events, and returns them by server
fn take_events(peers: &Peers, count: usize) -> Vec<Value> {
    eventually("Nova has been told", || peers.state().events.len() >= count);
    let mut events = std::mem::take(&mut peers.state().events);
    events.sort_by_key(|event| event["server_uuid"].to_string());
    events
}

fn event(name: &str, version: &str, server: &str, volume: &str, status: &str) -> Value {
    let version = format!("compute {version}");
    json!({"name": name, "version": version, "server_uuid": server, "tag": volume, "status": status})
}

#[test]
fn each_server_hears_of_an_extension_even_if_nova_was_down_and_the_service_killed() {
    let peers = Peers::start();
    let mut cloud = peers.cloud(Cloud::start_with, &[]);
    cloud.api.create_type("shared", json!({"multiattach": "<is> True"}));
    let id = cloud.api.create(json!({"size": 1, "volume_type": "shared"}));
    let mut servers = [INSTANCE, OTHER_INSTANCE];
    servers.sort();
    for server in [INSTANCE, INSTANCE, OTHER_INSTANCE] {
        attach(&cloud.api, &id, server);
    }
    peers.state().faults.push(("POST /compute", 503));
    let volume = cloud.api.act(&id, json!({"os-extend": {"new_size": 2}}));
    assert_eq!([&volume["status"], &volume["size"]], [&json!("in-use"), &json!(2)]);
    eventually("the user is told", || cloud.api.get("/messages")["messages"][1].is_object());
    cloud.parts[0].kill();
    assert_eq!(peers.state().events, [] as [Value; 0]);
    peers.state().faults.clear();
    cloud.parts[0].start_again();

    assert_says(&cloud.api.message_about(&id), "Nova is not available");
    assert_eq!(
        take_events(&peers, 2),
        servers.map(|it| event("volume-extended", "2.51", it, &id, "completed"))
    );
}

#[test]
fn server_that_is_rebuilt_hears_how_the_reimage_ended() {
    let peers = Peers::start();
    let cloud = peers.cloud(Cloud::start_with, &[]);
    let id = cloud.api.create(json!({"size": 1}));
    cloud.api.must(
        200,
        "POST /attachments",
        json!({"attachment": {"volume_uuid": id, "instance_uuid": INSTANCE}}),
    );
    for (fields, status, outcome) in
        [(json!({}), "reserved", "completed"), (json!({"os_hash_value": "0"}), "error", "failed")]
    {
        let image = peers.add_image(&contents(MIB), fields);
        cloud.api.refusal(400, &action(&id), json!({"os-reimage": {"image_id": image}}));
        let volume = cloud
            .api
            .act(&id, json!({"os-reimage": {"image_id": image, "reimage_reserved": true}}));
        assert_eq!(volume["status"], status);
        assert_eq!(
            take_events(&peers, 1),
            [event("volume-reimaged", "2.93", INSTANCE, &id, outcome)]
        );
    }
}

#[test]
fn user_deletes_an_attachment_only_once_nova_has_let_go_of_it() {
    let peers = Peers::start();
    let cloud = peers.cloud(Cloud::start_with, &[]);
    let member = cloud.api.with_token("member@demo");
    let id = member.create(json!({"size": 1}));
    let attachment = attach(&member, &id, INSTANCE);
    let delete = format!("DELETE /attachments/{attachment}");
    peers.state().attachments.insert(INSTANCE.into(), attachment);
    member.refusal(409, &delete, NO_BODY);
    member.refusal(409, &action(&id), json!({"os-detach": {}}));
    // None of these says that the server is gone.
    for (fault, status) in [(500, 503), (404, 503), (403, 409)] {
        peers.state().faults = vec![("GET /compute", fault)];
        assert_says(&member.refusal(status, &delete, NO_BODY), INSTANCE);
    }
    peers.state().faults.clear();

    peers.state().attachments.insert(INSTANCE.into(), "another".into());
    member.must(200, &delete, NO_BODY);
    attach(&member, &id, OTHER_INSTANCE);
    assert_eq!(member.act(&id, json!({"os-detach": {}}))["status"], "available");
}
