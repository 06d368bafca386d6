//! Damage, kills and cancels.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use serde_json::{Value, json};

use super::{
    assert_holds, back_up, begin_backup, files_of, long_volume, restore, wait_for_chunks, write,
};
use crate::harness::eventually;
use crate::volumes::client::{NO_BODY, action, assert_says, text};
use crate::volumes::cloud::{Cloud, NODE, Settings};

/// The backup of a [`long_volume`] then takes over five seconds
const SLOW: Settings = &[("BACKEND", "a=100 volume_copy_bps_limit=64000000")];

#[test]
fn damaged_or_missing_chunk_fails_the_restore_by_its_name() {
    let cloud = Cloud::start();
    let api = &cloud.api;
    let source = api.create(json!({"size": 1}));
    write(&cloud, &source, [b"old "; 3]);
    let id = back_up(api, &source, json!({}));
    let chunk = files_of(&cloud, &id).remove(0);
    let name = chunk.file_name().unwrap().to_str().unwrap();

    File::options().write(true).open(&chunk).unwrap().write_all_at(b"rot", 20).unwrap();
    let new = restore(api, &id, json!({}));
    assert_eq!(api.volume(&new)["status"], "error_restoring");
    for about in [&new, &id] {
        assert_says(&api.message_about(about), &format!("{name} is damaged"));
    }
    api.delete("volume", &new);

    fs::remove_file(&chunk).unwrap();
    assert_says(&api.failure_to_create(json!({"backup_id": id})), &format!("{name} is missing"));
    write(&cloud, &source, [b"new "; 3]);
    restore(api, &id, json!({"volume_id": source}));
    assert_eq!(api.volume(&source)["status"], "error_restoring");
    api.act(&source, json!({"os-reset_status": {"status": "available"}}));
    assert_holds(&cloud, &source, [b"new "; 3]);
}

#[test]
fn backup_and_restore_go_on_after_a_kill() {
    let mut cloud = Cloud::apart(SLOW);
    let (api, source) = (cloud.api.clone(), long_volume(&cloud));
    let id = begin_backup(&api, &source, json!({}));
    wait_for_chunks(&cloud, &id);
    cloud.parts[NODE].kill();
    assert!(
        text(&api.get(&format!("/backups/{id}"))["backup"]["metadata"]["arneb:progress"])
            .ends_with('%')
    );
    let is_whole = |file: &PathBuf| file.extension().is_none();
    let inode = |file: PathBuf| (file.metadata().unwrap().ino(), file);
    let stored = Vec::from_iter(files_of(&cloud, &id).into_iter().filter(is_whole).map(inode));
    cloud.parts[NODE].start_again();
    assert_eq!(api.settled("backup", &id)["status"], "available");
    assert!(files_of(&cloud, &id).iter().all(is_whole));
    assert!(stored.into_iter().all(|it| inode(it.1.clone()) == it), "a chunk was stored twice");

    let new = api.begin_create(json!({"backup_id": id}));
    let file = cloud.backend_folder("a").join(format!("volume-{new}"));
    eventually("some is restored", || file.metadata().is_ok_and(|it| it.blocks() > 512));
    cloud.parts[NODE].kill();
    assert_eq!(api.get(&format!("/backups/{id}"))["backup"]["status"], "restoring");
    cloud.parts[NODE].start_again();
    assert_holds(&cloud, &new, [b"long"; 3]);
    let (restored, mut mark) = (File::open(file).unwrap(), [0; 4]);
    for cell in (1..=40).filter(|cell| *cell != 32) {
        restored.read_exact_at(&mut mark, cell << 23).unwrap();
        assert_eq!(&mark, b"cell");
    }
    cloud.assert_in_order();
}

#[test]
fn forced_delete_cancels_a_backup_and_leaves_nothing_even_after_a_kill() {
    let mut cloud = Cloud::apart(SLOW);
    let (api, source) = (cloud.api.clone(), long_volume(&cloud));
    for is_killed in [false, true] {
        if is_killed {
            api.act(&source, json!({"os-attach": {"host_name": "compute-1"}}));
        }
        let id = begin_backup(&api, &source, json!({"force": true}));
        wait_for_chunks(&cloud, &id);
        if is_killed {
            cloud.parts[NODE].kill();
        }
        api.must(202, &format!("POST /backups/{id}/action"), json!({"os-force_delete": null}));
        assert_eq!(api.volume(&source)["status"], if is_killed { "in-use" } else { "available" });
        if is_killed {
            cloud.parts[NODE].start_again();
        }
        assert_eq!(api.settled("backup", &id), Value::Null);
        assert!(files_of(&cloud, &id).is_empty());
        let snapshot = cloud.backend_folder("a").join(format!("snapshot-{id}"));
        eventually("the temporary snapshot is gone", || !snapshot.exists());
    }
    cloud.assert_in_order();
}

#[test]
fn reset_of_either_side_cancels_and_frees_the_other() {
    let mut cloud = Cloud::apart(&[("BACKEND", "a=100")]);
    let api = cloud.api.clone();
    let [source, target] = [(); 2].map(|()| api.create(json!({"size": 1})));
    let (snapshot, id) = (api.take_snapshot(&source), back_up(&api, &source, json!({})));
    cloud.parts[NODE].kill();
    let reset = |status| json!({"os-reset_status": {"status": status}});
    let status = |kind, id: &str| api.get(&format!("/{kind}s/{id}"))[kind]["status"].take();

    let of_volume = begin_backup(&api, &source, json!({}));
    api.must(202, &action(&source), reset("available"));
    assert_eq!(status("backup", &of_volume), "error");
    let of_snapshot = begin_backup(&api, &source, json!({"snapshot_id": snapshot}));
    assert_eq!(status("snapshot", &snapshot), "backing-up");
    api.must(202, &format!("POST /backups/{of_snapshot}/action"), reset("error"));
    assert_eq!(status("snapshot", &snapshot), "available");

    api.must(
        202,
        &format!("POST /backups/{id}/restore"),
        json!({"restore": {"volume_id": target}}),
    );
    api.must(202, &format!("POST /backups/{id}/action"), reset("available"));
    assert_eq!(status("volume", &target), "error");
    let new = api.begin_create(json!({"backup_id": id}));
    api.must(202, &format!("DELETE /volumes/{new}"), NO_BODY);
    assert_eq!(status("backup", &id), "available");
}

#[test]
fn volume_that_keeps_changing_gets_no_torn_backup() {
    let cloud = Cloud::start();
    let api = &cloud.api;
    let source = api.create(json!({"size": 1}));
    api.act(&source, json!({"os-attach": {"host_name": "compute-1"}}));
    let file = File::options().write(true).open(cloud.file_of(&source)).unwrap();
    let id = std::thread::scope(|scope| {
        let backup = scope.spawn(|| {
            let id = begin_backup(api, &source, json!({"force": true}));
            api.settled("backup", &id);
            id
        });
        // At every instant, the first count is the last one or the next.
        for count in (0_u32..).take_while(|_| !backup.is_finished()) {
            [0, 1 << 29]
                .into_iter()
                .for_each(|at| file.write_all_at(&count.to_le_bytes(), at).unwrap());
        }
        backup.join().unwrap()
    });
    let backup = api.settled("backup", &id);
    if backup["status"] == "error" {
        assert_says(&text(&backup["fail_reason"]), "kept changing");
    } else {
        let copy = File::open(cloud.file_of(&restore(api, &id, json!({})))).unwrap();
        let [first, last] = [0, 1 << 29].map(|at| {
            let mut bytes = [0; 4];
            copy.read_exact_at(&mut bytes, at).map(|()| u32::from_le_bytes(bytes)).unwrap()
        });
        assert!([last, last + 1].contains(&first), "{first} and {last}");
    }
    assert_eq!(api.volume(&source)["status"], "in-use");
    cloud.assert_in_order();
}
