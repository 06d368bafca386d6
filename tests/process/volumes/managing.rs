//! Managing what the storage has, and unmanaging.

use std::fs;

use serde_json::{Value, json};

use super::client::{NO_BODY, assert_says, items, text};
use super::cloud::Cloud;
use super::data::{assert_holds, write};

fn managing(name: &str) -> Value {
    json!({"volume": {"host": "arneb@a#a", "ref": {"source-name": name}}})
}

#[test]
fn volume_and_its_snapshot_are_unmanaged_and_come_back_with_their_bytes() {
    let cloud = Cloud::start();
    let api = &cloud.api;
    let id = api.create(json!({"size": 1}));
    write(&cloud, &id, b"old ");
    let snapshot = api.take_snapshot(&id);
    write(&cloud, &id, b"new ");
    api.must(202, &format!("POST /snapshots/{snapshot}/action"), json!({"os-unmanage": null}));
    assert_eq!(api.act(&id, json!({"os-unmanage": null})), Value::Null);

    let listed = api.get("/manageable_volumes/detail?host=arneb@a");
    let [entry] = &items(&listed["manageable-volumes"])[..] else { panic!("{listed}") };
    assert_eq!(entry["safe_to_manage"], true);
    let reply = api.must(
        202,
        "POST /manageable_volumes",
        managing(&text(&entry["reference"]["source-name"])),
    );
    let id = text(&reply["volume"]["id"]);
    assert_holds(&cloud, &id, b"new ", 1);
    let body = json!({"snapshot": {"volume_id": id, "ref": {"source-name": format!("snapshot-{snapshot}")}}});
    let snapshot = text(&api.must(202, "POST /manageable_snapshots", body)["snapshot"]["id"]);
    assert_eq!(api.settled("snapshot", &snapshot)["status"], "available");
    assert_holds(&cloud, &api.create(json!({"snapshot_id": snapshot})), b"old ", 1);
    cloud.assert_in_order();
}

#[test]
fn only_a_file_of_the_backend_that_nobody_has_is_managed_and_it_grows_to_a_whole_gib() {
    let cloud = Cloud::start();
    let (api, folder) = (&cloud.api, cloud.backend_folder("a"));
    let taken = format!("volume-{}", api.create(json!({"size": 1})));
    std::os::unix::fs::symlink(&taken, folder.join("link")).unwrap();
    for (name, why) in
        [(&*taken, "managed already"), ("../../volume.db", "nothing"), ("link", "nothing")]
    {
        assert_says(&api.refusal(400, "POST /os-volume-manage", managing(name)), why);
    }
    fs::remove_file(folder.join("link")).unwrap();

    fs::write(folder.join("disk.img"), "found").unwrap();
    api.set_quota(json!({"volumes": 1}));
    api.refusal(413, "POST /os-volume-manage", managing("disk.img"));
    api.lift_quota();
    let id = text(&api.must(202, "POST /os-volume-manage", managing("disk.img"))["volume"]["id"]);
    super::images::assert_holds(&cloud, &id, b"found");
    cloud.assert_in_order();
    api.refusal(400, "GET /manageable_volumes?host=absent", NO_BODY);
}
