//! Where the scheduler puts a volume, and what it says when it cannot.

use std::fs;

use serde_json::{Value, json};

use super::client::{Api, NO_BODY, action, assert_says, items};
use super::cloud::{Cloud, backend_of};

fn place(api: &Api, fields: Value) -> String {
    backend_of(&api.volume(&api.create(fields))).unwrap()
}

#[test]
fn pool_with_the_most_room_wins_unless_a_type_or_a_source_decides() {
    let cloud = Cloud::start_with(&[("BACKEND", "a=20,b=30")]);
    let api = &cloud.api;
    assert_eq!([8, 8, 1].map(|size| place(api, json!({"size": size}))), ["b", "b", "a"]);

    api.create_type("on-b", json!({"volume_backend_name": "b"}));
    let on_b = api.create(json!({"size": 1, "volume_type": "on-b"}));
    assert_eq!(backend_of(&api.volume(&on_b)).unwrap(), "b");
    assert_eq!(place(api, json!({"source_volid": on_b, "volume_type": "__DEFAULT__"})), "b");

    let service = json!({"host": "arneb@a", "binary": "cinder-volume"});
    api.must(200, "PUT /os-services/disable", service.clone());
    assert_eq!(place(api, json!({"size": 1})), "b");
    api.must(200, "PUT /os-services/enable", service);
    cloud.assert_in_order();
}

#[test]
fn volumes_go_to_the_zone_that_they_or_their_type_name() {
    let mut cloud = Cloud::apart(&[("ZONE", "east"), ("BACKEND", "a=100")]);
    cloud.add("node", &[("HOST", "far"), ("ZONE", "west"), ("BACKEND", "b=10")]);
    let api = &cloud.api;
    let zones = items(&api.get("/os-availability-zone")["availabilityZoneInfo"]);
    assert_eq!(Vec::from_iter(zones.iter().map(|it| &it["zoneName"])), ["east", "west"]);

    api.create_type("western", json!({"RESKEY:availability_zones": "west"}));
    for (fields, zone, host) in [
        (json!({"size": 1}), "east", "arneb@a#a"),
        (json!({"size": 1, "availability_zone": "east"}), "east", "arneb@a#a"),
        (json!({"size": 1, "availability_zone": "west"}), "west", "far@b#b"),
        (json!({"size": 1, "volume_type": "western"}), "west", "far@b#b"),
    ] {
        let volume = api.volume(&api.create(fields));
        assert_eq!([&volume["availability_zone"], &volume["os-vol-host-attr:host"]], [zone, host]);
    }

    let message = api.failure_to_create(json!({"size": 9, "availability_zone": "west"}));
    assert_says(&message, "arneb@a#a was turned away by AvailabilityZoneFilter");
    assert_says(
        &message,
        "far@b#b was turned away by CapacityFilter: it has room for 8 GiB, not 9",
    );
    let elsewhere = json!({"volume": {"size": 1, "availability_zone": "north"}});
    assert_says(&api.refusal(400, "POST /volumes", elsewhere), "east, west");
    cloud.assert_in_order();
}

#[test]
fn failure_to_schedule_names_each_pool_and_its_filter() {
    let cloud = Cloud::start_with(&[("BACKEND", "a=5,b=50,c=50")]);
    let api = &cloud.api;
    api.create_type("not-b", json!({"volume_backend_name": "s!= b"}));
    api.must(
        200,
        "PUT /os-services/disable",
        json!({"host": "arneb@c", "binary": "cinder-volume"}),
    );
    let message = api.failure_to_create(json!({"size": 6, "volume_type": "not-b"}));
    assert_says(&message, "arneb@a#a was turned away by CapacityFilter");
    assert_says(&message, "arneb@b#b was turned away by CapabilitiesFilter");
    assert_says(&message, "arneb@c#c was turned away by ServiceFilter");
}

#[test]
fn snapshots_and_extensions_need_room_too() {
    let cloud = Cloud::start_with(&[("BACKEND", "a=5")]);
    let api = &cloud.api;
    let id = api.create(json!({"size": 3}));

    let volume = api.act(&id, json!({"os-extend": {"new_size": 6}}));
    assert_eq!((&volume["status"], &volume["size"]), (&json!("available"), &json!(3)));
    assert_says(&api.message_about(&id), "CapacityFilter: it has room for 2 GiB, not 3");

    let snapshot = api.begin_snapshot(&id);
    assert_eq!(api.settled("snapshot", &snapshot)["status"], "error");
    assert_says(&api.message_about(&snapshot), "CapacityFilter");
    cloud.assert_in_order();

    api.delete("volume", &id);
    api.create(json!({"size": 5}));
    cloud.assert_in_order();
}

#[test]
fn thin_pool_takes_more_except_of_thick_types() {
    let cloud = Cloud::start_with(&[("BACKEND", "a=10"), ("THIN", "2.5")]);
    let api = &cloud.api;
    api.create_type("thick", json!({"provisioning:type": "thick"}));
    assert_says(&api.failure_to_create(json!({"size": 11, "volume_type": "thick"})), "room for 10");
    assert_says(&api.failure_to_create(json!({"size": 26})), "room for 25");
    api.create(json!({"size": 25}));
    cloud.assert_in_order();
}

#[test]
fn failed_create_moves_to_another_backend_for_three_attempts_in_all() {
    let cloud = Cloud::start_with(&[("BACKEND", "a=40,b=30,c=20,d=10")]);
    let api = &cloud.api;
    let lose_folder = |backend| fs::remove_dir_all(cloud.backend_folder(backend)).unwrap();
    lose_folder("a");
    lose_folder("b");
    let id = api.create(json!({"size": 1}));
    assert_eq!(backend_of(&api.volume(&id)).unwrap(), "c");

    api.delete("volume", &id);
    lose_folder("c");
    assert_says(&api.failure_to_create(json!({"size": 1})), "The driver of arneb@c failed");
    for backend in ["a", "b", "c"] {
        fs::create_dir(cloud.backend_folder(backend)).unwrap();
    }
    cloud.assert_in_order();
}

#[test]
fn drivers_failures_have_cinders_event_ids() {
    let cloud = Cloud::start();
    let api = &cloud.api;
    let id = api.create(json!({"size": 1}));
    let undeletable = api.take_snapshot(&id);
    let file = cloud.backend_folder("a").join(format!("snapshot-{undeletable}"));
    fs::remove_file(&file).unwrap();
    fs::create_dir(&file).unwrap();
    fs::remove_file(cloud.file_of(&id)).unwrap();

    api.must(202, &format!("DELETE /snapshots/{undeletable}"), NO_BODY);
    let snapshot = api.begin_snapshot(&id);
    let clone = api.begin_create(json!({"source_volid": id}));
    let event_id = |kind, id: &str| {
        api.settled(kind, id);
        api.get(&format!("/messages?resource_uuid={id}"))["messages"][0]["event_id"].take()
    };
    assert_eq!(event_id("snapshot", &undeletable), "VOLUME_VOLUME_SNAPSHOT_010_016");
    assert_eq!(event_id("snapshot", &snapshot), "VOLUME_VOLUME_SNAPSHOT_009_013");
    assert_eq!(event_id("volume", &clone), "VOLUME_VOLUME_008_012");
    api.act(&id, json!({"os-extend": {"new_size": 2}}));
    assert_eq!(event_id("volume", &id), "VOLUME_VOLUME_007_010");
}

#[test]
fn retype_stays_within_a_backend_and_moves_the_quota() {
    let cloud = Cloud::start_with(&[("BACKEND", "a=20,b=10")]);
    let api = &cloud.api;
    api.create_type("on-a", json!({"volume_backend_name": "a"}));
    api.create_type("on-b", json!({"volume_backend_name": "b"}));
    let id = api.create(json!({"size": 2}));
    let retype = |name| json!({"os-retype": {"new_type": name}});

    assert_says(&api.refusal(400, &action(&id), retype("on-b")), "migration");
    api.set_quota(json!({"gigabytes_on-a": 1}));
    api.refusal(413, &action(&id), retype("on-a"));
    api.must(200, "DELETE /os-quota-sets/demo", NO_BODY);
    assert_eq!(api.act(&id, retype("on-a"))["volume_type"], "on-a");
    let usage = &api.get("/os-quota-sets/demo?usage=true")["quota_set"];
    assert_eq!(
        ["on-a", "__DEFAULT__"].map(|it| &usage[format!("gigabytes_{it}")]["in_use"]),
        [2, 0]
    );
}
