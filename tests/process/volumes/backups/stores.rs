//! Which store a node has. `interop/run volume-backups` has the real S3, Swift and Ceph.

use std::fs;
use std::process::Stdio;

use serde_json::json;

use super::{assert_holds, back_up, restore, write};
use crate::harness::Process;
use crate::volumes::client::{assert_says, text};
use crate::volumes::cloud::{Cloud, Part, backend_of, new_folder, up};

#[test]
fn cinder_conf_gives_the_folder_and_the_compression() {
    let etc = new_folder();
    let (path, store) = (etc.path().join("cinder.conf"), etc.path().join("backup"));
    let conf = format!(
        "[DEFAULT]\nstate_path = {}\nbackup_driver = cinder.backup.drivers.posix.PosixBackupDriver\n\
         backup_compression_algorithm = GZIP\n",
        etc.path().display()
    );
    fs::write(&path, conf).unwrap();
    let cloud = Cloud::start_with(&[("BACKEND", "a=9"), ("CINDER_CONF", path.to_str().unwrap())]);
    let source = cloud.api.create(json!({"size": 1}));
    write(&cloud, &source, [b"data", &[0; 4], &[0; 4]]);
    back_up(&cloud.api, &source, json!({"container": "c"}));
    let files = fs::read_dir(store.join("c")).unwrap().map(|it| it.unwrap().path());
    let manifest = files.max_by_key(|it| it.to_str().unwrap().ends_with("_metadata")).unwrap();
    assert_says(&fs::read_to_string(manifest).unwrap(), "\"compression\":\"zlib\"");
}

#[test]
fn wrong_store_stops_the_start_and_shows_no_secret() {
    let folder = new_folder();
    for (store, problem) in [
        ("tape", "none, folder, nfs, s3, swift or ceph"),
        ("s3 hidden", "expected OPTION=VALUE"),
        ("s3", "needs backup_s3_endpoint_url"),
        ("s3 backup_s3_store_secret_key=hidden", "ARNEB_VOLUME_BACKUP_SECRET"),
        ("swift backup_swift_url=http://u:hidden@127.0.0.1/v1/AUTH_", "Swift's URL"),
        ("folder backup_compression_algorithm=rar", "expected zstd"),
        ("ceph rbd_pool=x", "no option rbd_pool"),
    ] {
        let process = Process::spawn(up(&folder, &[("BACKUPS", store)]).stdout(Stdio::null()));
        let refusal = process.wait_for_log("arneb: ");
        assert_says(&refusal, problem);
        assert!(!refusal.contains("hidden"));
    }
}

#[test]
fn backup_in_one_nodes_folder_is_restored_by_that_node() {
    let mut cloud = Cloud::apart(&[("BACKEND", "a=9")]);
    let source = cloud.api.create(json!({"size": 1}));
    let mut other = cloud.command("node", &[("HOST", "other"), ("BACKEND", "b=1000")]);
    other.args(["--data-dir", "other-data"]);
    cloud.parts.push(Part::start(other));
    let api = &cloud.api;
    write(&cloud, &source, [b"here"; 3]);
    let id = back_up(api, &source, json!({}));
    assert_holds(&cloud, &restore(api, &id, json!({})), [b"here"; 3]);

    let far = api.volume(&api.create(json!({"size": 1})));
    assert_eq!(backend_of(&far).unwrap(), "b");
    let body = json!({"restore": {"volume_id": text(&far["id"])}});
    assert_says(&api.refusal(503, &format!("POST /backups/{id}/restore"), body), "reaches both");
}
