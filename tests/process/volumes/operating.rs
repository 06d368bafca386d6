//! Hints, default types, clusters and log levels.

use serde_json::json;

use super::client::{NO_BODY, assert_says, items, text};
use super::cloud::{Cloud, NODE, backend_of};

#[test]
fn hints_put_a_volume_beside_another_or_apart_from_it() {
    let cloud = Cloud::start_with(&[("BACKEND", "a=100,b=10")]);
    let api = &cloud.api;
    let request = |hints| json!({"volume": {"size": 1}, "OS-SCH-HNT:scheduler_hints": hints});
    let create =
        |hints| api.volume(&text(&api.must(202, "POST /volumes", request(hints))["volume"]["id"]));
    let first = create(json!({}));
    let apart = create(json!({"different_host": first["id"]}));
    let beside = create(json!({"same_host": [apart["id"]]}));
    assert_eq!([&first, &apart, &beside].map(|it| backend_of(it).unwrap()), ["a", "b", "b"]);
    let nowhere = create(json!({"different_host": [first["id"], apart["id"]]}));
    assert_says(&api.message_about(&text(&nowhere["id"])), "the scheduler hints");
    assert_says(&api.refusal(400, "POST /volumes", request(json!({"query": "x"}))), "hint query");
}

#[test]
fn project_has_a_default_type_of_its_own() {
    let cloud = Cloud::start();
    let api = &cloud.api;
    api.create_type("gold", json!({}));
    let set =
        api.must(200, "PUT /default-types/demo", json!({"default_type": {"volume_type": "gold"}}));
    let type_of_new = |token| {
        let api = api.with_token(token);
        api.volume(&api.create(json!({"size": 1})))["volume_type"].take()
    };
    let type_id = text(&set["default_type"]["volume_type_id"]);
    assert_says(&api.refusal(400, &format!("DELETE /types/{type_id}"), NO_BODY), "default");
    assert_eq!(["me:demo", "me:other"].map(type_of_new), ["gold", "__DEFAULT__"]);
    api.must(204, "DELETE /default-types/demo", NO_BODY);
    assert_eq!(type_of_new("me:demo"), "__DEFAULT__");
}

#[test]
fn cluster_shows_its_nodes_and_is_disabled_as_one() {
    let mut cloud = Cloud::apart(&[("BACKEND", "a=10 cluster=east")]);
    let api = cloud.api.clone();
    assert_eq!(api.volume(&api.create(json!({"size": 1})))["cluster_name"], "east@a#a");
    let state = || {
        let cluster = &api.get("/clusters/east@a")["cluster"];
        json!([cluster["state"], cluster["num_hosts"], cluster["num_down_hosts"]])
    };
    assert_eq!(state(), json!(["up", 1, 0]));
    api.must(200, "PUT /clusters/disable", json!({"name": "east@a", "disabled_reason": "repairs"}));
    assert_says(&api.failure_to_create(json!({"size": 1})), "disabled");
    assert_eq!(api.get("/clusters?disabled=false")["clusters"], json!([]));
    cloud.parts[NODE].stop();
    assert_eq!(state(), json!(["down", 1, 1]));
}

#[test]
fn log_level_of_one_process_is_changed_while_it_runs() {
    let cloud = Cloud::apart(&[("BACKEND", "a=10")]);
    let api = cloud.api.clone();
    api.must(202, "PUT /os-services/set-log", json!({"level": "debug", "binary": "cinder-volume"}));
    let levels = items(&api.must(200, "PUT /os-services/get-log", json!({}))["log_levels"]);
    let levels = Vec::from_iter(
        levels.iter().map(|it| format!("{} {}", text(&it["binary"]), text(&it["levels"]["arneb"]))),
    );
    assert_eq!(levels, ["cinder-api INFO", "cinder-scheduler INFO", "cinder-volume DEBUG"]);
    api.create(json!({"size": 1}));
    cloud.parts[NODE].process.wait_for_log("DEBUG");
    api.refusal(400, "PUT /os-services/set-log", json!({"level": "loud"}));
}
