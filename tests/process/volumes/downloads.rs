//! Downloads and uploads that take long, are cut short, or are cancelled.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use serde_json::{Value, json};

use super::attaching::{INSTANCE, attach};
use super::client::{Api, NO_BODY, action, assert_says, text};
use super::cloud::{Cloud, NODE};
use super::images::{assert_holds, contents, file_counts, from_image};
use super::peers::{MIB, PASSWORD, Peers, SERVICE_TOKEN};
use crate::harness::eventually;

/// Returns a volume whose download of `bytes` stands still after 3 of their 4 MiB
fn stalled_create(peers: &Peers, api: &Api, bytes: &[u8]) -> String {
    peers.state().stall_at = Some(3 * MIB);
    let id = api.begin_create(from_image(&peers.add_image(bytes, json!({}))));
    let progress =
        || api.get(&format!("/volumes/{id}"))["volume"]["metadata"]["arneb:progress"].take();
    eventually("the API shows how far it is", || progress() == "25%");
    id
}

fn begin_upload(api: &Api, id: &str, mut arguments: Value) -> String {
    arguments["image_name"] = "copy".into();
    let reply = api.must(202, &action(id), json!({"os-volume_upload_image": arguments}));
    text(&reply["os-volume_upload_image"]["image_id"])
}

#[test]
fn download_goes_on_from_where_it_was_after_a_kill_and_no_token_is_stored() {
    let (peers, bytes, token) = (Peers::start(), contents(4 * MIB), "member@demo");
    let mut cloud = peers.cloud(Cloud::apart, &[]);
    let id = stalled_create(&peers, &cloud.api.with_token(token), &bytes);
    if let Some(path) = cloud.database.strip_prefix("sqlite:") {
        let stored = [fs::read(path).unwrap(), fs::read(format!("{path}-wal")).unwrap()].concat();
        let stored = String::from_utf8_lossy(&stored);
        assert!(
            stored.contains(&id)
                && [token, SERVICE_TOKEN, PASSWORD].iter().all(|it| !stored.contains(it))
        );
    }
    cloud.parts[NODE].kill();
    peers.resume();
    cloud.parts[NODE].start_again();

    assert_holds(&cloud, &id, &bytes);
    assert_eq!(cloud.api.volume(&id)["metadata"], json!({}));
    assert_eq!(peers.state().downloads, [(token.into(), 0), (token.into(), 3 * MIB)]);
}

#[test]
fn download_outlasts_a_stop_a_failing_glance_and_the_users_token() {
    let (peers, bytes) = (Peers::start(), contents(4 * MIB));
    let mut cloud = peers.cloud(Cloud::start_with, &[]);
    let id = stalled_create(&peers, &cloud.api.with_token("member@demo"), &bytes);
    cloud.parts.last_mut().unwrap().stop();
    peers.resume();
    peers.state().faults.push(("GET /image", 503));
    peers.state().revoked = Some("member@demo");
    peers.state().lacks_ranges = true;
    cloud.parts.last_mut().unwrap().start_again();
    eventually("an attempt has failed", || peers.state().fault_count > 0);
    peers.state().faults.clear();

    assert_holds(&cloud, &id, &bytes);
    assert_eq!(peers.state().downloads[1..], [(SERVICE_TOKEN.into(), 0)]);
}

#[test]
fn delete_or_reset_cancels_a_download_which_holds_up_no_other_volume() {
    let (peers, bytes) = (Peers::start(), contents(4 * MIB));
    let cloud = peers.cloud(Cloud::start_with, &[]);
    let member = cloud.api.with_token("member@demo");
    let [deleted, reset] = [(); 2].map(|()| stalled_create(&peers, &member, &bytes));
    let other = member.create(json!({"size": 1}));
    attach(&member, &other, INSTANCE);

    member.must(202, &format!("DELETE /volumes/{deleted}"), NO_BODY);
    cloud.api.must(202, &action(&reset), json!({"os-reset_status": {"status": "error"}}));
    // Glance is still silent.
    assert_eq!(member.volume(&deleted), Value::Null);
    member.delete("volume", &reset);
    eventually("only the other volume is left", || file_counts(&cloud) == [1, 0]);
    cloud.assert_in_order();
}

#[test]
fn upload_sends_the_bytes_and_the_properties_that_an_image_may_inherit() {
    let (peers, bytes) = (Peers::start(), contents(MIB));
    let cloud = peers.cloud(Cloud::start_with, &[]);
    let member = cloud.api.with_token("member@demo");
    cloud.api.create_type("stored", json!({"image_service:store_id": "cheap"}));
    let source =
        peers.add_image(&bytes, json!({"hw_disk_bus": "scsi", "os_glance_failed_import": "x"}));
    let id = member.create(json!({"size": 1, "imageRef": source, "volume_type": "stored"}));
    let sly = json!({"metadata": {"visibility": "public", "owner": "other", "locations": "x"}});
    member.must(200, &action(&id), json!({"os-set_image_metadata": sly}));
    for (status, key, value) in [
        (403, "visibility", "public"),
        (400, "disk_format", "vmdk"),
        (400, "container_format", "compressed"),
    ] {
        member.refusal(
            status,
            &action(&id),
            json!({"os-volume_upload_image": {"image_name": "copy", key: value}}),
        );
    }

    let image = begin_upload(&member, &id, json!({}));
    assert_eq!(member.volume(&id)["status"], "available");
    let (record, sent) = peers.state().images[&image].clone();
    assert!(sent[..MIB] == bytes);
    let expected = json!({
        "id": image, "name": "copy", "status": "active", "owner": "demo", "size": 1 << 30,
        "disk_format": "raw", "container_format": "bare", "visibility": "private",
        "protected": false, "stores": "cheap", "hw_disk_bus": "scsi",
    });
    assert_eq!(record, expected);
}

#[test]
fn upload_that_is_refused_or_cancelled_leaves_no_image() {
    let peers = Peers::start();
    let cloud = peers.cloud(Cloud::start_with, &[]);
    let (api, id) = (&cloud.api, cloud.api.create(json!({"size": 1})));
    peers.state().faults = vec![("POST /image", 413)];
    api.must(413, &action(&id), json!({"os-volume_upload_image": {"image_name": "copy"}}));
    peers.state().faults = vec![("PUT /image", 403)];
    begin_upload(api, &id, json!({"disk_format": "qcow2", "protected": true}));
    assert_eq!(api.volume(&id)["status"], "available");
    assert_says(&api.message_about(&id), "Glance answered 403");
    eventually("the image is gone", || peers.state().images.is_empty());

    peers.state().faults.clear();
    peers.state().stall_at = Some(0);
    begin_upload(api, &id, json!({}));
    api.refusal(400, &format!("DELETE /volumes/{id}"), NO_BODY);
    api.act(&id, json!({"os-reset_status": {"status": "available"}}));
    eventually("the image is gone", || peers.state().images.is_empty());
    peers.resume();
    api.delete("volume", &id);
}

#[test]
fn upload_is_finished_after_a_kill() {
    let peers = Peers::start();
    let mut cloud = peers.cloud(Cloud::start_with, &[]);
    let id = cloud.api.create(json!({"size": 1}));
    peers.state().stall_at = Some(0);
    let image = begin_upload(&cloud.api, &id, json!({"disk_format": "qcow2"}));
    cloud.parts.last_mut().unwrap().kill();
    peers.resume();
    cloud.parts.last_mut().unwrap().start_again();
    assert_eq!(cloud.api.volume(&id)["status"], "available");
    assert_eq!(peers.state().images[&image].0["status"], "active");
}

#[test]
fn snapshot_that_is_being_copied_shows_how_far_it_is_and_a_delete_cancels_it() {
    let cloud = Cloud::start_with(&[("BACKEND", "a=10 volume_copy_bps_limit=65536")]);
    let pools = cloud.api.get("/scheduler-stats/get_pools?detail=true");
    if pools["pools"][0]["capabilities"]["online_copy_support"] == true {
        // With reflink no copy takes time.
        return;
    }
    let id = cloud.api.create(json!({"size": 1}));
    let file = File::options().write(true).open(cloud.file_of(&id)).unwrap();
    (0..64).for_each(|piece| file.write_all_at(&[7; 1 << 16], piece << 24).unwrap());
    let snapshot = cloud.api.begin_snapshot(&id);
    eventually("the API shows how far it is", || {
        let shown = &cloud.api.get(&format!("/snapshots/{snapshot}"))["snapshot"];
        shown["status"] == "creating" && shown["os-extended-snapshot-attributes:progress"] != "0%"
    });
    cloud.api.delete("snapshot", &snapshot);
    cloud.assert_in_order();
}
