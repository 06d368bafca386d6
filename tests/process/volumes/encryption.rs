//! Encrypted types and their keys. The suite `volume-luks` of `interop/` has QEMU open such volumes.

use std::fs::{self, File};
use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::attaching::{INSTANCE, attach};
use super::client::{NO_BODY, action, assert_says, text};
use super::cloud::Cloud;
use super::images::contents;
use super::peers::{MIB, Peers};
use crate::harness::eventually;

fn with_encrypted_type(peers: &Peers, provider: &str) -> (Cloud, String) {
    let cloud = peers.cloud(Cloud::start_with, &[]);
    cloud.api.create_type("secret", json!({}));
    let path = format!(
        "/types/{}/encryption",
        text(&cloud.api.get("/types?name=secret")["volume_types"][0]["id"])
    );
    let specs = json!({"provider": provider, "control_location": "front-end", "cipher": "aes-xts-plain64", "key_size": 256});
    cloud.api.must(200, &format!("POST {path}"), json!({"encryption": specs}));
    (cloud, path)
}

fn secret(more: Value) -> Value {
    let mut fields = json!({"size": 1, "volume_type": "secret"});
    fields.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    fields
}

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|it| it == part)
}

#[test]
fn key_is_only_in_barbican_and_goes_with_the_last_volume_or_backup_that_needs_it() {
    let peers = Peers::start();
    let (cloud, path) = with_encrypted_type(&peers, "luks");
    let api = &cloud.api.with_token("member@demo");
    let id = api.create(secret(json!({})));
    let key_id = text(&api.get(&format!("/volumes/{id}/encryption"))["encryption_key_id"]);
    let (owner, key) = peers.state().keys[&key_id].clone();
    assert_eq!((&*owner, key.len()), ("demo", 32));
    cloud.api.refusal(400, &format!("DELETE {path}/provider"), NO_BODY);

    let clone = api.create(json!({"snapshot_id": api.take_snapshot(&id)}));
    let backup = text(
        &api.must(202, "POST /backups", json!({"backup": {"volume_id": clone}}))["backup"]["id"],
    );
    api.settled("backup", &backup);
    let restored = api.create(json!({"backup_id": backup}));
    assert_eq!(api.volume(&restored)["encryption_key_id"], key_id);
    let other = api.create(secret(json!({})));
    assert_eq!(peers.state().keys.len(), 2);
    api.must(
        202,
        &format!("POST /backups/{backup}/restore"),
        json!({"restore": {"volume_id": other}}),
    );
    eventually("the overwritten volume's key is gone", || peers.state().keys.keys().eq([&key_id]));

    let data_dir = cloud.backend_folder("a").ancestors().nth(2).unwrap().to_owned();
    let stored = ["volume.db", "volume.db-wal"]
        .map(|name| fs::read(data_dir.join(name)).unwrap_or_default())
        .concat();
    let in_hex = String::from_iter(key.iter().map(|byte| format!("{byte:02x}")));
    assert!(
        ![&key[..], in_hex.as_bytes(), BASE64_STANDARD.encode(&key).as_bytes()]
            .iter()
            .any(|it| contains(&stored, it))
    );

    [id, clone, restored, other].iter().for_each(|id| api.delete("volume", id));
    // Once a later key has gone, the deletions of those volumes have had their turn.
    api.delete("volume", &api.create(secret(json!({}))));
    eventually("only the backup's key is left", || peers.state().keys.keys().eq([&key_id]));
    api.delete("backup", &backup);
    eventually("that is gone too", || peers.state().keys.is_empty());
}

#[test]
fn image_reaches_the_disk_only_encrypted_and_nova_is_told_so() {
    let peers = Peers::start();
    let (cloud, _) = with_encrypted_type(&peers, "luks");
    let (api, bytes) = (&cloud.api, contents(MIB));
    let image = peers.add_image(&bytes, json!({}));
    let id = api.create(secret(json!({"imageRef": image})));
    let start = || {
        let mut start = vec![0; 3 * MIB];
        File::open(cloud.file_of(&id)).unwrap().read_exact(&mut start).unwrap();
        assert!(start.starts_with(b"LUKS\xba\xbe") && !contains(&start, &bytes[1024..1056]));
        assert!(!contains(&start[2 * MIB..], &[0; 16]), "the image's zeros were not written");
        start
    };
    let first = start();
    assert_eq!(api.act(&id, json!({"os-reimage": {"image_id": image}}))["status"], "available");
    assert!(start() != first);
    cloud.assert_in_order();
    let attachment = api.get(&format!("/attachments/{}", attach(api, &id, INSTANCE)));
    assert_eq!(attachment["attachment"]["connection_info"]["encrypted"], true);
}

#[test]
fn what_would_leave_a_volume_unreadable_or_plain_is_refused() {
    let peers = Peers::start();
    let (cloud, path) = with_encrypted_type(&peers, "plain");
    let api = &cloud.api;
    let refusal = |status, fields| api.refusal(status, "POST /volumes", json!({"volume": fields}));
    assert_says(&refusal(400, secret(json!({}))), "than luks");
    api.must(200, &format!("PUT {path}/provider"), json!({"encryption": {"provider": "luks"}}));
    peers.state().faults.push(("POST /key-manager", 503));
    assert_says(&refusal(503, secret(json!({}))), "Barbican");
    peers.state().faults = vec![("GET /key-manager", 403)];
    assert_says(&api.failure_to_create(secret(json!({}))), "key could not be read");
    peers.state().faults.clear();

    let (plain, id) = (api.create(json!({"size": 1})), api.create(secret(json!({}))));
    assert_says(&refusal(400, secret(json!({"source_volid": plain}))), "must be encrypted if");
    assert_says(
        &refusal(400, json!({"source_volid": id, "volume_type": "__DEFAULT__"})),
        "must be encrypted if",
    );
    for (line, body) in [
        (action(&plain), json!({"os-retype": {"new_type": "secret"}})),
        (action(&id), json!({"os-volume_upload_image": {"image_name": "copy"}})),
        (action(&id), json!({"os-unmanage": null})),
        ("POST /volume-transfers".into(), json!({"transfer": {"volume_id": id}})),
    ] {
        assert_says(&api.refusal(400, &line, body), "encrypt");
    }
}
