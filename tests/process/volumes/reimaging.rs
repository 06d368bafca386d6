//! What a reimage leaves of a volume, however it ends.

use std::fs;

use serde_json::{Value, json};

use super::client::{NO_BODY, action, assert_says};
use super::cloud::{Cloud, NODE};
use super::images::{assert_holds, contents, from_image, uploaded_as_qcow2};
use super::peers::{MIB, Peers};
use crate::harness::eventually;

fn reimage(image: &str) -> Value {
    json!({"os-reimage": {"image_id": image}})
}

#[test]
fn reimage_leaves_none_of_the_old_bytes_and_keeps_them_if_the_image_is_bad() {
    let (peers, old, new) = (Peers::start(), contents(2 * MIB), contents(MIB));
    let cloud = peers.cloud(Cloud::start_with, &[]);
    let first = peers.add_image(&old, json!({"old": "yes"}));
    let (second, bad) =
        (peers.add_image(&new, json!({})), peers.add_image(&new, json!({"os_hash_value": "0"})));
    let ids = [(); 2].map(|()| cloud.api.create(from_image(&first)));
    let snapshot = cloud.api.take_snapshot(&ids[1]);
    for id in &ids {
        assert_eq!(cloud.api.act(id, reimage(&bad))["status"], "error");
        assert_holds(&cloud, id, &old);
        let volume = cloud.api.act(id, reimage(&second));
        assert_eq!(
            [&volume["status"], &volume["volume_image_metadata"]["old"]],
            [&json!("available"), &NO_BODY]
        );
        assert_holds(&cloud, id, &new);
    }
    assert_holds(&cloud, &cloud.api.create(json!({"snapshot_id": snapshot})), &old);
}

#[test]
fn qcow2_image_that_is_damaged_past_its_header_erases_nothing() {
    let (peers, old) = (Peers::start(), contents(MIB));
    let cloud =
        peers.cloud(Cloud::start_with, &[("BACKEND", "a=100 image_volume_cache_enabled=false")]);
    let whole = uploaded_as_qcow2(&cloud, &old);
    let packed = peers.state().images[&whole].1.clone();
    let cut = peers.add_image(&packed[..packed.len() / 2], json!({"disk_format": "qcow2"}));
    let id = cloud.api.create(from_image(&whole));

    assert_eq!(cloud.api.act(&id, reimage(&cut))["status"], "error");
    assert_says(&cloud.api.message_about(&id), "no cluster");
    assert_holds(&cloud, &id, &old);
}

#[test]
fn reimage_that_fails_after_the_old_disk_has_gone_leaves_a_blank_one() {
    let peers = Peers::start();
    let cloud = peers.cloud(Cloud::start_with, &[]);
    let image = peers.add_image(&contents(MIB), json!({}));
    let id = cloud.api.create(from_image(&image));
    let mut files = fs::read_dir(cloud.backend_folder("a")).unwrap().map(|it| it.unwrap().path());
    fs::remove_file(files.find(|it| *it != cloud.file_of(&id)).expect("the cached disk")).unwrap();

    assert_eq!(cloud.api.act(&id, reimage(&image))["status"], "error");
    assert_holds(&cloud, &id, &[]);
}

#[test]
fn reimage_that_is_cancelled_after_the_old_disk_has_gone_leaves_a_blank_one() {
    let peers = Peers::start();
    let mut cloud = peers.cloud(Cloud::apart, &[]);
    if cloud.has_instant_copies() {
        return;
    }
    let image = peers.add_image(&contents(5 * MIB), json!({}));
    let id = cloud.api.create(from_image(&image));
    cloud.parts[NODE].stop();
    peers.add_node(&mut cloud, &[("BACKEND", "a=100 volume_copy_bps_limit=1")]);
    let file = cloud.file_of(&id);
    cloud.api.must(202, &action(&id), reimage(&image));
    eventually("the old disk has gone", || !file.exists());

    cloud.api.must(202, &action(&id), json!({"os-reset_status": {"status": "available"}}));
    eventually("there is a disk", || file.exists());
    assert_holds(&cloud, &id, &[]);
}
