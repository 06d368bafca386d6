//! Backups, in the node's own folder unless a test says otherwise.

mod api;
mod failures;
mod records;
mod stores;

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use serde_json::{Value, json};

use super::attaching::{INSTANCE, attach};
use super::client::{Api, NO_BODY, assert_says, text};
use super::cloud::{Cloud, GIB};
use crate::harness::eventually;

/// The first and the last bytes of a volume, and some that straddle two chunks
const OFFSETS: [u64; 3] = [0, GIB / 2 - 2, GIB - 4];

fn write(cloud: &Cloud, volume_id: &str, marks: [&[u8; 4]; 3]) {
    let file = File::options().write(true).open(cloud.file_of(volume_id)).unwrap();
    OFFSETS.iter().zip(marks).for_each(|(&offset, mark)| file.write_all_at(mark, offset).unwrap());
}

#[track_caller]
fn assert_holds(cloud: &Cloud, volume_id: &str, marks: [&[u8; 4]; 3]) {
    assert_eq!(cloud.api.volume(volume_id)["status"], "available");
    let file = File::open(cloud.file_of(volume_id)).unwrap();
    for (offset, mark) in OFFSETS.into_iter().zip(marks).chain([(GIB / 4, &[0; 4])]) {
        let mut found = [1; 4];
        file.read_exact_at(&mut found, offset).unwrap();
        assert_eq!(&found, mark, "at {offset}");
    }
    assert!(file.metadata().unwrap().blocks() * 512 < GIB / 100, "its holes are gone");
}

#[track_caller]
fn begin_backup(api: &Api, volume_id: &str, mut fields: Value) -> String {
    fields["volume_id"] = volume_id.into();
    text(&api.must(202, "POST /backups", json!({"backup": fields}))["backup"]["id"])
}

#[track_caller]
fn back_up(api: &Api, volume_id: &str, fields: Value) -> String {
    let id = begin_backup(api, volume_id, fields);
    let backup = api.settled("backup", &id);
    assert_eq!(backup["status"], "available", "{backup}");
    id
}

/// Returns the volume's id once the restore has ended, well or not
#[track_caller]
fn restore(api: &Api, id: &str, fields: Value) -> String {
    let reply = api.must(202, &format!("POST /backups/{id}/restore"), json!({"restore": fields}));
    assert_eq!(api.settled("backup", id)["status"], "available");
    text(&reply["restore"]["volume_id"])
}

fn root(cloud: &Cloud) -> PathBuf {
    cloud.backend_folder("a").ancestors().nth(2).unwrap().join("backups")
}

/// Returns the files of a backup that has a container of its own, in the order of their names
fn files_of(cloud: &Cloud, id: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(root(cloud).join(&id[..2]).join(&id[2..4]).join(id));
    let mut files = Vec::from_iter(entries.into_iter().flatten().map(|it| it.unwrap().path()));
    files.sort();
    files
}

#[test]
fn each_backup_of_a_chain_restores_its_own_bytes_and_outlives_its_volume() {
    let cloud = Cloud::start();
    let api = &cloud.api;
    let source = api.create(json!({"size": 1, "name": "data", "metadata": {"owner": "Zoë"}}));
    write(&cloud, &source, [b"one ", b"two ", b"end "]);
    let full = back_up(api, &source, json!({}));
    write(&cloud, &source, [&[0; 4], b"TWO ", b"end "]);
    let next = back_up(api, &source, json!({"incremental": true}));
    api.delete("volume", &source);

    let shown = |id| api.settled("backup", id);
    assert_eq!([&full, &next].map(|id| shown(id)["has_dependent_backups"].take()), [true, false]);
    assert_eq!([&full, &next].map(|id| shown(id)["is_incremental"].take()), [false, true]);
    assert_eq!(shown(&next)["object_count"], 3, "the second mark lies in two chunks");
    let stored_bytes: u64 =
        files_of(&cloud, &full).iter().map(|it| it.metadata().unwrap().len()).sum();
    assert!(stored_bytes < GIB / 100, "its holes take {stored_bytes} bytes");

    let new = restore(api, &next, json!({}));
    assert_holds(&cloud, &new, [&[0; 4], b"TWO ", b"end "]);
    let volume = api.volume(&new);
    assert_eq!(volume["name"], "data");
    assert_eq!(volume["metadata"], json!({"owner": "Zoë", "src_backup_id": next}));

    let used = api.create(json!({"size": 2, "name": "mine"}));
    File::options()
        .write(true)
        .open(cloud.file_of(&used))
        .unwrap()
        .write_all_at(b"old!", GIB / 4)
        .unwrap();
    restore(api, &full, json!({"volume_id": used}));
    assert_holds(&cloud, &used, [b"one ", b"two ", b"end "]);
    assert_eq!(api.volume(&used)["name"], "mine");

    let made = api.create(json!({"backup_id": full, "size": 3}));
    assert_holds(&cloud, &made, [b"one ", b"two ", b"end "]);

    assert_says(
        &api.refusal(400, &format!("DELETE /backups/{full}"), NO_BODY),
        "Incremental backups exist",
    );
    [&next, &full].into_iter().for_each(|id| api.delete("backup", id));
    assert!(files_of(&cloud, &full).is_empty() && files_of(&cloud, &next).is_empty());
    cloud.assert_in_order();
}

#[test]
fn snapshot_is_backed_up_as_it_was_and_builds_on_no_later_backup() {
    let cloud = Cloud::start();
    let api = &cloud.api;
    let source = api.create(json!({"size": 1}));
    write(&cloud, &source, [b"old "; 3]);
    let snapshot = api.take_snapshot(&source);
    write(&cloud, &source, [b"new "; 3]);
    back_up(api, &source, json!({}));
    let incremental =
        json!({"backup": {"volume_id": source, "snapshot_id": snapshot, "incremental": true}});
    assert_says(&api.refusal(400, "POST /backups", incremental), "No backups available");

    let id = back_up(api, &source, json!({"snapshot_id": snapshot}));
    let snapshot = api.settled("snapshot", &snapshot);
    assert_eq!(snapshot["status"], "available");
    assert_eq!(api.settled("backup", &id)["data_timestamp"], snapshot["created_at"]);
    assert_holds(&cloud, &restore(api, &id, json!({})), [b"old "; 3]);
}

#[test]
fn volume_in_use_needs_force_and_keeps_no_temporary_snapshot() {
    let cloud = Cloud::start();
    let api = &cloud.api;
    let source = api.create(json!({"size": 1}));
    let attachment = attach(api, &source, INSTANCE);
    api.send(&format!("POST /attachments/{attachment}/action"), json!({"os-complete": null}));
    write(&cloud, &source, [b"live"; 3]);
    assert_says(
        &api.refusal(400, "POST /backups", json!({"backup": {"volume_id": source}})),
        "force flag",
    );

    let id = back_up(api, &source, json!({"force": true}));
    assert_eq!(api.volume(&source)["status"], "in-use");
    assert_holds(&cloud, &restore(api, &id, json!({})), [b"live"; 3]);
    cloud.assert_in_order();
}

#[test]
fn incremental_follows_an_extension_and_the_image_metadata_comes_back() {
    let cloud = Cloud::start();
    let api = &cloud.api;
    let source = api.create(json!({"size": 1}));
    back_up(api, &source, json!({}));
    api.act(&source, json!({"os-extend": {"new_size": 2}}));
    let set = json!({"os-set_image_metadata": {"metadata": {"hw_disk_bus": "scsi"}}});
    api.must(200, &format!("POST /volumes/{source}/action"), set);
    File::options()
        .write(true)
        .open(cloud.file_of(&source))
        .unwrap()
        .write_all_at(b"tail", GIB)
        .unwrap();

    let new = restore(api, &back_up(api, &source, json!({"incremental": true})), json!({}));
    let (volume, mut tail) = (api.volume(&new), [0; 4]);
    File::open(cloud.file_of(&new)).unwrap().read_exact_at(&mut tail, GIB).unwrap();
    assert_eq!(&tail, b"tail");
    assert_eq!((&volume["size"], &volume["bootable"]), (&json!(2), &json!("true")));
    assert_eq!(volume["volume_image_metadata"], json!({"hw_disk_bus": "scsi"}));
}

/// Returns a volume whose backup has 40 chunks of data
fn long_volume(cloud: &Cloud) -> String {
    let id = cloud.api.create(json!({"size": 1}));
    let file = File::options().write(true).open(cloud.file_of(&id)).unwrap();
    (1..=40).for_each(|cell| file.write_all_at(b"cell", cell << 23).unwrap());
    file.write_all_at(&[0; 4], GIB / 4).unwrap();
    write(cloud, &id, [b"long"; 3]);
    id
}

fn wait_for_chunks(cloud: &Cloud, id: &str) {
    eventually("some chunks are stored", || files_of(cloud, id).len() > 8);
}
