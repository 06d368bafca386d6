//! Moving a volume between backends, by a migration or a retype.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use serde_json::{Value, json};

use super::attaching::{INSTANCE, attach};
use super::client::{NO_BODY, action, assert_says, items, text};
use super::cloud::{Cloud, NODE, backend_of};
use super::data::{assert_holds, write};
use super::peers::Peers;
use crate::harness::eventually;

const TWO_BACKENDS: (&str, &str) = ("BACKEND", "a=10,b=10");

fn volume_on_a(cloud: &Cloud) -> String {
    for name in ["a", "b"] {
        cloud.api.create_type(name, json!({"volume_backend_name": name}));
    }
    let id = cloud.api.create(json!({"size": 1, "volume_type": "a"}));
    write(cloud, &id, b"mine");
    id
}

fn retype(to: &str) -> Value {
    json!({"os-retype": {"new_type": to, "migration_policy": "on-demand"}})
}

#[track_caller]
fn assert_ended(cloud: &Cloud, id: &str, [outcome, backend, status]: [&str; 3]) {
    let volume = cloud.api.volume(id);
    let found =
        [text(&volume["migration_status"]), backend_of(&volume).unwrap(), text(&volume["status"])];
    assert_eq!(found, [outcome, backend, status]);
    cloud.assert_in_order();
    assert_eq!(cloud.api.all("volumes").len(), 1);
}

/// Begins a retype whose copy takes 8 s, with its two backends in two processes
fn slow_retype() -> (Cloud, String) {
    let mut cloud = Cloud::apart(&[("BACKEND", "a=10")]);
    cloud.add("node", &[("BACKEND", "b=10 volume_copy_bps_limit=16777216")]);
    let id = volume_on_a(&cloud);
    let file = File::options().write(true).open(cloud.file_of(&id)).unwrap();
    (0..32).for_each(|piece| file.write_all_at(b"bulk", 4096 + piece * (32 << 20)).unwrap());
    cloud.api.must(202, &action(&id), retype("b"));
    eventually("the copy has begun", || {
        let volume = cloud.api.get(&format!("/volumes/{id}"));
        volume["volume"]["metadata"]["arneb:progress"].as_str().is_some_and(|it| it != "0%")
    });
    (cloud, id)
}

#[test]
fn volume_moves_there_and_back_and_is_then_copied_like_any_other() {
    let cloud = Cloud::start_with(&[TWO_BACKENDS]);
    let (api, id) = (&cloud.api, volume_on_a(&cloud));
    assert_says(&api.refusal(400, &action(&id), json!({"os-retype": {"new_type": "b"}})), "never");
    assert_eq!(api.act(&id, retype("b"))["volume_type"], "b");
    assert_ended(&cloud, &id, ["success", "b", "available"]);
    assert_holds(&cloud, &id, b"mine", 1);

    let to_a = json!({"os-migrate_volume": {"host": "arneb@a#a", "lock_volume": true}});
    assert_says(&api.refusal(400, &action(&id), to_a.clone()), "CapabilitiesFilter");
    api.act(&id, retype("__DEFAULT__"));
    api.act(&id, to_a);
    assert_ended(&cloud, &id, ["success", "a", "available"]);

    let snapshot = api.take_snapshot(&id);
    assert_says(&api.refusal(400, &action(&id), retype("b")), "must not have snapshots");
    let backup = api.must(202, "POST /backups", json!({"backup": {"volume_id": id}}));
    let backup = text(&api.settled("backup", &text(&backup["backup"]["id"]))["id"]);
    for source in [
        json!({"snapshot_id": snapshot}),
        json!({"source_volid": id}),
        json!({"backup_id": backup}),
    ] {
        assert_holds(&cloud, &api.create(source), b"mine", 1);
    }
    api.act(&id, json!({"os-extend": {"new_size": 2}}));
    assert_holds(&cloud, &id, b"mine", 2);
    api.delete("volume", &id);
    cloud.assert_in_order();
}

#[test]
fn migration_goes_on_after_a_kill_of_each_end_and_nothing_else_touches_the_volume() {
    let (mut cloud, id) = slow_retype();
    let body = json!({"attachment": {"volume_uuid": id, "instance_uuid": INSTANCE}});
    assert_says(&cloud.api.refusal(400, "POST /attachments", body), "migrating");
    assert_says(&cloud.api.refusal(400, &format!("DELETE /volumes/{id}"), NO_BODY), "migrating");
    assert_eq!(cloud.api.get("/limits")["limits"]["absolute"]["totalVolumesUsed"], 1);
    for part in [NODE, NODE + 1] {
        cloud.parts[part].kill();
        cloud.parts[part].start_again();
    }
    assert_ended(&cloud, &id, ["success", "b", "available"]);
    assert_holds(&cloud, &id, b"mine", 1);
}

#[test]
fn migration_that_is_cancelled_leaves_the_source_whole_and_nothing_behind() {
    let (cloud, id) = slow_retype();
    let volume = cloud.api.act(&id, json!({"os-reset_status": {"status": "available"}}));
    assert_eq!(volume["volume_type"], "a");
    assert_ended(&cloud, &id, ["error", "a", "available"]);
    assert_holds(&cloud, &id, b"mine", 1);
}

#[test]
fn migration_that_fails_leaves_the_source_whole_and_says_why() {
    let cloud = Cloud::start_with(&[TWO_BACKENDS]);
    let id = volume_on_a(&cloud);
    // An extension that was cut short leaves such a file, which the target has no room for.
    let file = File::options().write(true).open(cloud.file_of(&id)).unwrap();
    file.set_len(2 << 30).unwrap();
    cloud.api.act(&id, retype("b"));
    file.set_len(1 << 30).unwrap();
    assert_ended(&cloud, &id, ["error", "a", "available"]);
    assert_says(&cloud.api.message_about(&id), "migrate volume:");
    assert_holds(&cloud, &id, b"mine", 1);
}

#[test]
fn attached_volume_moves_through_novas_swap() {
    let peers = Peers::start();
    let cloud = peers.cloud(Cloud::start_with, &[TWO_BACKENDS]);
    let (api, id) = (&cloud.api, volume_on_a(&cloud));
    let old = attach(api, &id, INSTANCE);
    let begin = || {
        api.must(202, &action(&id), retype("b"));
        eventually("Nova is asked", || !peers.state().swaps.is_empty());
        let [server, volume, target] = peers.state().swaps.remove(0);
        assert_eq!([&*server, &volume], [INSTANCE, &id]);
        api.must(202, &action(&id), json!({"os-begin_detaching": null}));
        target
    };
    let end = |target: &str, error| json!({"os-migrate_volume_completion": {"new_volume": target, "error": error}});

    peers.state().faults.push(("PUT /compute", 409));
    api.act(&id, retype("b"));
    assert_ended(&cloud, &id, ["error", "a", "in-use"]);
    peers.state().faults.clear();

    let target = begin();
    let member = api.with_token("member@demo");
    member.refusal(404, &format!("GET /volumes/{target}"), NO_BODY);
    assert_eq!(items(&member.get("/volumes")["volumes"]).len(), 1);
    assert_says(&api.refusal(400, &action(&id), end(&target, false)), "no server has been swapped");
    api.must(200, &action(&id), end(&target, true));
    assert_ended(&cloud, &id, ["error", "a", "in-use"]);

    let target = begin();
    let new = attach(api, &target, INSTANCE);
    let path = |attachment| {
        text(
            &api.get(&format!("/attachments/{attachment}"))["attachment"]["connection_info"]["device_path"],
        )
    };
    fs::rename(path(&old), path(&new)).unwrap();
    api.must(200, &format!("DELETE /attachments/{old}"), NO_BODY);
    assert_eq!(api.must(200, &action(&id), end(&target, false))["save_volume_id"], id);
    assert_ended(&cloud, &id, ["success", "b", "in-use"]);
    assert_eq!(api.volume(&id)["attachments"][0]["attachment_id"], new);
    assert_holds(&cloud, &id, b"mine", 1);
}
