//! Groups, and their snapshots.

use serde_json::{Value, json};

use super::attaching::{INSTANCE, attach};
use super::client::{Api, NO_BODY, assert_says, items, text};
use super::cloud::{Cloud, NODE, backend_of};
use super::data::{assert_holds, write};

fn new_group(api: &Api, volume_type: &str) -> String {
    api.send("POST /group_types", json!({"group_type": {"name": "plain"}}));
    let body = json!({"group": {"group_type": "plain", "volume_types": [volume_type]}});
    text(&api.must(202, "POST /groups", body)["group"]["id"])
}

fn members(api: &Api, group: &str) -> Vec<String> {
    assert_eq!(api.settled("group", group)["status"], "available");
    items(&api.get(&format!("/groups/{group}?list_volume=true"))["group"]["volumes"])
        .iter()
        .map(text)
        .collect()
}

fn snapshot_of(group: &str) -> Value {
    json!({"group_snapshot": {"group_id": group}})
}

fn delete(api: &Api, group: &str) {
    api.must(
        202,
        &format!("POST /groups/{group}/action"),
        json!({"delete": {"delete-volumes": true}}),
    );
    assert_eq!(api.settled("group", group), Value::Null);
}

#[test]
fn group_shares_a_backend_and_is_copied_and_deleted_as_one() {
    let cloud = Cloud::start_with(&[("BACKEND", "a=20,b=20")]);
    let api = &cloud.api;
    let group = new_group(api, "__DEFAULT__");
    let ids = [(); 2].map(|()| api.create(json!({"size": 1, "group_id": group})));
    assert_eq!(backend_of(&api.volume(&ids[0])), backend_of(&api.volume(&ids[1])));
    let elsewhere = json!({"group": {"add_volumes": api.create(json!({"size": 1}))}});
    assert_says(
        &api.refusal(400, &format!("PUT /groups/{group}"), elsewhere),
        "the group's backend",
    );
    assert_says(&api.refusal(400, &format!("DELETE /volumes/{}", ids[0]), NO_BODY), "group");

    ids.iter().for_each(|id| write(&cloud, id, b"old "));
    let snapshot =
        text(&api.must(202, "POST /group_snapshots", snapshot_of(&group))["group_snapshot"]["id"]);
    assert_eq!(api.settled("group_snapshot", &snapshot)["status"], "available");
    ids.iter().for_each(|id| write(&cloud, id, b"new "));
    for (source, mark) in [
        (json!({"group_snapshot_id": snapshot}), b"old "),
        (json!({"source_group_id": group}), b"new "),
    ] {
        let copy = text(
            &api.must(202, "POST /groups/action", json!({"create-from-src": source}))["group"]["id"],
        );
        let copies = members(api, &copy);
        assert_eq!(copies.len(), 2);
        copies.iter().for_each(|id| assert_holds(&cloud, id, mark, 1));
        delete(api, &copy);
    }

    let removal = json!({"delete": {"delete-volumes": true}});
    assert_says(&api.refusal(400, &format!("POST /groups/{group}/action"), removal), "snapshots");
    api.delete("group_snapshot", &snapshot);
    api.must(202, &format!("PUT /groups/{group}"), json!({"group": {"remove_volumes": ids[0]}}));
    delete(api, &group);
    assert_eq!(ids.map(|id| api.volume(&id).is_null()), [false, true]);
    cloud.assert_in_order();
}

#[test]
fn group_snapshot_is_of_one_instant_or_else_refused() {
    let mut cloud = Cloud::apart(&[("BACKEND", "a=20")]);
    let api = cloud.api.clone();
    let group = new_group(&api, "__DEFAULT__");
    let ids = [(); 2].map(|()| api.create(json!({"size": 1, "group_id": group})));
    cloud.parts[NODE].kill();
    let snapshot =
        text(&api.must(202, "POST /group_snapshots", snapshot_of(&group))["group_snapshot"]["id"]);
    let body = json!({"attachment": {"volume_uuid": ids[0], "instance_uuid": INSTANCE}});
    assert_says(&api.refusal(400, "POST /attachments", body), "group that is being copied");
    cloud.parts[NODE].start_again();
    assert_eq!(api.settled("group_snapshot", &snapshot)["status"], "available");

    ids.iter().for_each(|id| _ = attach(&api, id, INSTANCE));
    assert_says(&api.refusal(400, "POST /group_snapshots", snapshot_of(&group)), "in one instant");
    assert_eq!(api.all("snapshots").len(), 2);
}

#[test]
fn group_counts_against_the_quota_and_fails_if_no_backend_meets_its_types() {
    let cloud = Cloud::start();
    let api = &cloud.api;
    api.create_type("nowhere", json!({"volume_backend_name": "z"}));
    api.set_quota(json!({"groups": 1}));
    let group = new_group(api, "nowhere");
    assert_eq!(api.settled("group", &group)["status"], "error");
    assert_says(&api.message_about(&group), "None meets all of its volume types");
    let body = json!({"group": {"group_type": "plain", "volume_types": ["__DEFAULT__"]}});
    assert_says(&api.refusal(413, "POST /groups", body), "GroupLimitExceeded");
}
