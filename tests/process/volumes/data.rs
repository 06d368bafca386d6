//! The bytes of volumes, snapshots and clones.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};

use serde_json::json;

use super::client::{NO_BODY, action, assert_says};
use super::cloud::{Cloud, GIB, NODE};

const OFFSETS: [u64; 3] = [0, GIB / 2 + 1, GIB - 4];

pub(super) fn write(cloud: &Cloud, volume_id: &str, mark: &[u8; 4]) {
    let file = File::options().write(true).open(cloud.file_of(volume_id)).unwrap();
    OFFSETS.iter().for_each(|&offset| file.write_all_at(mark, offset).unwrap());
}

#[track_caller]
pub(super) fn assert_holds(cloud: &Cloud, volume_id: &str, mark: &[u8; 4], size_gib: u64) {
    let file = File::open(cloud.file_of(volume_id)).unwrap();
    let read = |offset| {
        let mut bytes = [1; 4];
        file.read_exact_at(&mut bytes, offset).map(|()| bytes).unwrap()
    };
    assert_eq!(OFFSETS.map(read), [*mark; 3]);
    assert_eq!([4, GIB / 4, size_gib * GIB - 8].map(read), [[0; 4]; 3]);
    let metadata = file.metadata().unwrap();
    assert_eq!(metadata.len(), size_gib * GIB);
    assert!(metadata.blocks() * 512 < GIB / 100, "its holes are gone");
    assert_eq!(metadata.mode() & 0o077, 0, "others can read it");
}

#[test]
fn copies_hold_the_bytes_of_their_moment_and_outlive_their_source() {
    let cloud = Cloud::start();
    let api = &cloud.api;
    let source = api.create(json!({"size": 1}));
    assert_holds(&cloud, &source, &[0; 4], 1);

    write(&cloud, &source, b"old ");
    let snapshot = api.take_snapshot(&source);
    write(&cloud, &source, b"new ");
    let restored = api.create(json!({"snapshot_id": snapshot, "size": 2}));
    let clone = api.create(json!({"source_volid": source}));
    write(&cloud, &source, b"last");
    cloud.assert_in_order();

    assert_says(&api.refusal(400, &format!("DELETE /volumes/{source}"), NO_BODY), "snapshots");
    api.delete("volume", &source);
    assert_holds(&cloud, &restored, b"old ", 2);
    assert_holds(&cloud, &clone, b"new ", 1);
    cloud.assert_in_order();
}

#[test]
fn revert_goes_to_the_latest_snapshot_and_extend_keeps_the_bytes() {
    let cloud = Cloud::start();
    let api = &cloud.api;
    let id = api.create(json!({"size": 1}));
    let earlier = api.take_snapshot(&id);
    write(&cloud, &id, b"old ");
    let latest = api.take_snapshot(&id);
    write(&cloud, &id, b"new ");

    let refusal = api.refusal(400, &action(&id), json!({"revert": {"snapshot_id": earlier}}));
    assert_says(&refusal, "latest snapshot");
    assert_eq!(api.act(&id, json!({"revert": {"snapshot_id": latest}}))["status"], "available");
    assert_holds(&cloud, &id, b"old ", 1);

    assert_eq!(api.act(&id, json!({"os-extend": {"new_size": 3}}))["size"], 3);
    assert_holds(&cloud, &id, b"old ", 3);
    api.delete("snapshot", &latest);
    cloud.assert_in_order();
}

#[test]
fn copy_that_could_be_torn_is_refused_and_a_source_holds_still() {
    let mut cloud = Cloud::apart(&[("BACKEND", "a=100")]);
    let api = cloud.api.clone();
    let [attached, source] = [(); 2].map(|()| api.create(json!({"size": 1})));
    let pools = api.get("/scheduler-stats/get_pools?detail=true");
    let has_reflink = pools["pools"][0]["capabilities"]["online_copy_support"] == true;
    let attach = json!({"os-attach": {"host_name": "compute-1"}});

    api.act(&attached, attach.clone());
    for (line, body) in [
        ("POST /snapshots", json!({"snapshot": {"volume_id": attached, "force": true}})),
        ("POST /volumes", json!({"volume": {"source_volid": attached}})),
    ] {
        if has_reflink {
            api.must(202, line, body);
        } else {
            assert_says(&api.refusal(400, line, body), "no reflink");
        }
    }

    cloud.parts[NODE].kill();
    api.begin_create(json!({"source_volid": source}));
    let mut changes = vec![
        (format!("DELETE /volumes/{source}"), NO_BODY),
        (action(&source), json!({"os-extend": {"new_size": 2}})),
    ];
    changes.extend((!has_reflink).then(|| (action(&source), attach.clone())));
    for (line, body) in changes {
        assert_says(&api.refusal(400, &line, body), "is being copied");
    }
    cloud.parts[NODE].start_again();
    cloud.assert_in_order();
    assert_eq!(api.act(&source, attach)["status"], "in-use");
}
