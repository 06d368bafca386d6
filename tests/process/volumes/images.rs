//! Volumes from images, the cache, reimaging, and image metadata.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use serde_json::{Value, json};

use super::attaching::INSTANCE;
use super::client::{action, assert_says, items, text};
use super::cloud::Cloud;
use super::peers::{MIB, Peers};
use crate::harness::eventually;

/// Random but for the first sector, where it could look like a format's header
pub(super) fn contents(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::fill(&mut bytes[512..]);
    bytes
}

pub(super) fn from_image(image: &str) -> Value {
    json!({"size": 1, "imageRef": image})
}

/// Checks that the volume begins with these bytes, and that zeros follow
#[track_caller]
pub(super) fn assert_holds(cloud: &Cloud, id: &str, bytes: &[u8]) {
    let mut held = vec![1; bytes.len() + 2 * MIB];
    File::open(cloud.file_of(id)).unwrap().read_exact_at(&mut held, 0).unwrap();
    assert!(held == [bytes, &vec![0; 2 * MIB]].concat());
}

/// Counts the files of the backend `a`, and its downloads
pub(super) fn file_counts(cloud: &Cloud) -> [usize; 2] {
    let folder = cloud.backend_folder("a");
    [folder.join("."), folder.join("../../downloads/a")]
        .map(|it| fs::read_dir(it).map_or(0, Iterator::count))
}

pub(super) fn uploaded_as_qcow2(cloud: &Cloud, bytes: &[u8]) -> String {
    let id = cloud.api.create(json!({"size": 1}));
    File::options().write(true).open(cloud.file_of(&id)).unwrap().write_all_at(bytes, 0).unwrap();
    let upload =
        json!({"os-volume_upload_image": {"image_name": "packed", "disk_format": "qcow2"}});
    let image =
        text(&cloud.api.must(202, &action(&id), upload)["os-volume_upload_image"]["image_id"]);
    assert_eq!(cloud.api.volume(&id)["status"], "available");
    cloud.api.delete("volume", &id);
    image
}

#[test]
fn volume_gets_the_disk_of_a_raw_iso_or_qcow2_image_with_or_without_a_cache() {
    let (peers, mut bytes) = (Peers::start(), contents(MIB + 777));
    bytes[0x8001..0x8006].copy_from_slice(b"CD001");
    for (backend, cached_count) in [("a=100", 3), ("a=100 image_volume_cache_enabled=false", 0)] {
        let cloud = peers.cloud(Cloud::start_with, &[("BACKEND", backend)]);
        for image in [
            peers.add_image(&bytes, json!({})),
            peers.add_image(&bytes, json!({"disk_format": "iso"})),
            uploaded_as_qcow2(&cloud, &bytes),
        ] {
            let id = cloud.api.create(json!({"size": 2, "imageRef": image}));
            assert_holds(&cloud, &id, &bytes);
            assert_eq!(fs::metadata(cloud.file_of(&id)).unwrap().len(), 2 << 30);
        }
        assert_eq!(file_counts(&cloud), [3 + cached_count, 0]);
    }
}

#[test]
fn image_metadata_and_bootable_pass_through_snapshots_and_clones() {
    let peers = Peers::start();
    let cloud = peers.cloud(Cloud::start_with, &[]);
    let api = &cloud.api;
    api.create_type("fast", json!({}));
    let image = peers.add_image(
        &contents(MIB),
        json!({"hw_disk_bus": "scsi", "cinder_img_volume_type": "fast"}),
    );
    let id = api.create(from_image("cirros"));
    let mut expected = json!({
        "image_id": image, "image_name": "cirros", "disk_format": "raw", "container_format": "bare",
        "size": "1048576", "min_disk": "0", "hw_disk_bus": "scsi", "cinder_img_volume_type": "fast",
        "os_type": "linux",
    });
    let set = json!({"os-set_image_metadata": {"metadata": {"os_type": "linux"}}});
    assert_eq!(api.must(200, &action(&id), set)["metadata"], expected);
    let snapshot = api.take_snapshot(&id);
    let devices = json!([{"source_type": "snapshot", "boot_index": 0, "snapshot_id": snapshot}]);
    let of_server = peers.add_image(&[], json!({"block_device_mapping": devices.to_string()}));
    for source in
        [json!({"snapshot_id": snapshot}), json!({"source_volid": id}), from_image(&of_server)]
    {
        let copy = api.volume(&api.create(source));
        assert_eq!(
            [&copy["volume_image_metadata"], &copy["bootable"], &copy["volume_type"]],
            [&expected, &json!("true"), &json!("fast")]
        );
    }

    let unset = json!({"os-unset_image_metadata": {"key": "os_type"}});
    api.must(200, &action(&id), unset.clone());
    api.refusal(404, &action(&id), unset);
    expected.as_object_mut().unwrap().remove("os_type");
    assert_eq!(
        api.must(200, &action(&id), json!({"os-show_image_metadata": null}))["metadata"],
        expected
    );
    assert_eq!(
        items(&api.get("/volumes?glance_metadata=%7B'os_type':'linux'%7D")["volumes"]).len(),
        3
    );
}

#[test]
fn image_that_cannot_do_is_refused_at_once() {
    let (peers, bytes) = (Peers::start(), contents(MIB));
    let cloud = peers.cloud(Cloud::start_with, &[]);
    for (fields, reason) in [
        (json!({"status": "deactivated"}), "not active"),
        (json!({"min_disk": 2}), "2 GiB"),
        (json!({"size": (1 << 30) + 1}), "2 GiB"),
        (json!({"virtual_size": u64::MAX}), "needs a volume"),
        (json!({"size": null}), "no data"),
        (json!({"disk_format": "vmdk"}), "vmdk"),
        (json!({"container_format": "compressed"}), "compressed"),
        (json!({"img_signature": "AAAA"}), "signature"),
        (json!({"cinder_encryption_key_id": "1"}), "encrypted images"),
    ] {
        let body = json!({"volume": from_image(&peers.add_image(&bytes, fields))});
        assert_says(&cloud.api.refusal(400, "POST /volumes", body), reason);
    }
    for (status, reference) in [(400, "../../v3/auth/tokens"), (400, "unknown"), (409, "cirros")] {
        cloud.api.refusal(status, "POST /volumes", json!({"volume": from_image(reference)}));
    }
    peers.state().faults.push(("GET /image", 502));
    assert_says(
        &cloud.api.refusal(503, "POST /volumes", json!({"volume": from_image("cirros")})),
        "Glance",
    );
    cloud.api.refusal(
        400,
        "POST /volumes",
        json!({"volume": {"imageRef": "a", "source_volid": INSTANCE}}),
    );
    assert!(cloud.api.all("volumes").is_empty());
}

#[test]
fn image_whose_bytes_are_not_as_declared_fails_with_the_reason_and_leaves_nothing() {
    let (peers, bytes) = (Peers::start(), contents(MIB));
    let cloud = peers.cloud(Cloud::start_with, &[]);
    let image = uploaded_as_qcow2(&cloud, &bytes);
    let packed = peers.state().images[&image].1.clone();
    let changed =
        |offset: usize, byte| [&packed[..offset], &[byte], &packed[offset + 1..]].concat();
    let (qcow2, md5) = (json!({"disk_format": "qcow2"}), "900150983cd24fb0d6963f7d28e17f72");
    for (bytes, fields, reason) in [
        (bytes.clone(), json!({"os_hash_value": "00"}), "hash"),
        (b"abd".into(), json!({"os_hash_value": null, "checksum": md5}), "hash"),
        (packed.clone(), json!({}), "holds qcow2"),
        (bytes.clone(), qcow2.clone(), "another format"),
        (changed(15, 200), qcow2.clone(), "backing file"),
        (changed(79, 4), qcow2.clone(), "data file"),
        ([&changed(28, 0x80)[..39], &[4], &packed[40..]].concat(), qcow2.clone(), "virtual size"),
        (packed[..packed.len() / 2].into(), qcow2.clone(), "no cluster"),
    ] {
        assert_says(
            &cloud.api.failure_to_create(from_image(&peers.add_image(&bytes, fields))),
            reason,
        );
    }
    eventually("nothing is left", || file_counts(&cloud) == [0, 0]);
    cloud.api.create(from_image(
        &peers.add_image(b"abc", json!({"os_hash_value": null, "checksum": md5})),
    ));
}

#[test]
fn image_is_downloaded_once_and_its_cache_serves_only_those_who_may_see_it() {
    let (peers, bytes) = (Peers::start(), contents(MIB));
    let cloud = peers.cloud(Cloud::start_with, &[]);
    let [owner, stranger] = ["member@demo", "member@other"].map(|it| cloud.api.with_token(it));
    let image = peers.add_image(&bytes, json!({}));
    for id in [(); 3].map(|()| owner.begin_create(from_image(&image))) {
        assert_holds(&cloud, &id, &bytes);
        owner.delete("volume", &id);
    }
    assert_eq!(peers.state().downloads, [("member@demo".into(), 0)]);
    stranger.refusal(400, "POST /volumes", json!({"volume": from_image(&image)}));
    let entry =
        fs::read_dir(cloud.backend_folder("a")).unwrap().next().unwrap().unwrap().file_name();
    let entry = entry.to_str().unwrap().strip_prefix("volume-").unwrap();
    stranger.refusal(404, "POST /volumes", json!({"volume": {"source_volid": entry}}));

    // The id, and even the hash, of an image that has been purged can be claimed by anybody.
    let hash = peers.state().images[&image].0["os_hash_value"].clone();
    peers.add_image(&contents(MIB), json!({"id": image, "owner": "other", "os_hash_value": hash}));
    assert_says(&stranger.failure_to_create(from_image(&image)), "hash");
}

#[test]
fn cache_evicts_the_least_recently_used_and_takes_only_room_that_the_pool_has() {
    let peers = Peers::start();
    let cloud =
        peers.cloud(Cloud::start_with, &[("BACKEND", "a=6 image_volume_cache_max_size_gb=2")]);
    let images = [(); 3].map(|()| peers.add_image(&contents(MIB), json!({})));
    for (index, download_count) in [(0, 1), (1, 2), (0, 2), (2, 3), (0, 3)] {
        cloud.api.delete("volume", &cloud.api.create(from_image(&images[index])));
        assert_eq!(peers.state().downloads.len(), download_count);
    }
    let allocated = || {
        cloud.api.get("/scheduler-stats/get_pools?detail=true")["pools"][0]["capabilities"]["allocated_capacity_gb"].take()
    };
    eventually("the evicted image is gone", || allocated() == 2);
    assert_eq!(file_counts(&cloud), [2, 0]);
    cloud.api.create(json!({"size": 4, "imageRef": images[1]}));
    assert_eq!(allocated(), 6);
}

#[test]
fn cached_images_are_no_volumes_and_follow_their_storage_to_a_new_host_name() {
    let (peers, bytes) = (Peers::start(), contents(MIB));
    let mut cloud = peers.cloud(Cloud::apart, &[]);
    let image = peers.add_image(&bytes, json!({}));
    let use_image = |cloud: &Cloud| {
        let id = cloud.api.create(from_image(&image));
        assert_holds(cloud, &id, &bytes);
        cloud.api.delete("volume", &id);
        peers.state().downloads.len()
    };
    assert_eq!(use_image(&cloud), 1);

    cloud.parts.pop().unwrap().stop();
    peers.add_node(&mut cloud, &[("HOST", "new")]);
    assert_eq!(use_image(&cloud), 1);

    cloud.parts.pop().unwrap().stop();
    fs::remove_dir_all(cloud.backend_folder("a").parent().unwrap()).unwrap();
    peers.add_node(&mut cloud, &[("HOST", "new")]);
    assert_eq!(use_image(&cloud), 2, "other storage has none of them");
}
