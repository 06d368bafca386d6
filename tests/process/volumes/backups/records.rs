//! Exported and imported records.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{assert_holds, back_up, files_of, restore, write};
use crate::volumes::client::{Api, assert_says, text};
use crate::volumes::cloud::{Cloud, new_folder};

const IMPORT: &str = "POST /backups/import_record";
const OTHER_ID: &str = "11111111-1111-4111-8111-111111111111";

fn export(api: &Api, id: &str) -> Value {
    api.get(&format!("/backups/{id}/export_record"))
}

/// Returns the record with another id, and with `changes`
fn altered(exported: &Value, changes: Value) -> Value {
    let url = text(&exported["backup-record"]["backup_url"]);
    let mut record: Value = serde_json::from_slice(&BASE64_STANDARD.decode(url).unwrap()).unwrap();
    record["id"] = OTHER_ID.into();
    record.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let mut altered = exported.clone();
    altered["backup-record"]["backup_url"] = BASE64_STANDARD.encode(record.to_string()).into();
    altered
}

#[test]
fn records_take_a_chain_to_another_cloud_in_any_order() {
    let store = new_folder();
    let settings = [("BACKEND", "a=9"), ("BACKUPS", store.path().to_str().unwrap())];
    let [old, new] = [(); 2].map(|()| Cloud::start_with(&settings));
    let source = old.api.create(json!({"size": 1}));
    let full = back_up(&old.api, &source, json!({"container": "nightly/db"}));
    write(&old, &source, [b"kept"; 3]);
    let next = back_up(&old.api, &source, json!({"incremental": true, "name": "Monday"}));

    // As a terminal wraps it.
    let mut record = export(&old.api, &next);
    let url = &mut record["backup-record"]["backup_url"];
    *url = format!("{}\r\n{}\n", &text(url)[..76], &text(url)[76..]).into();
    assert_eq!(new.api.must(201, IMPORT, record.clone())["backup"]["name"], "Monday");
    assert_says(&new.api.refusal(400, IMPORT, record), "already exists");
    assert_says(
        &new.api.refusal(400, &format!("POST /backups/{next}/restore"), json!({"restore": {}})),
        &full,
    );
    new.api.must(201, IMPORT, export(&old.api, &full));
    assert_holds(&new, &restore(&new.api, &next, json!({})), [b"kept"; 3]);
}

#[test]
fn record_reaches_no_other_projects_data() {
    let cloud = Cloud::start();
    let (owner, stranger) = (&cloud.api, &cloud.api.with_token("me:other"));
    let source = owner.create(json!({"size": 1}));
    write(&cloud, &source, [b"mine"; 3]);
    let id = back_up(owner, &source, json!({}));
    let (record, files) = (export(owner, &id), files_of(&cloud, &id));
    let own = export(stranger, &back_up(stranger, &stranger.create(json!({"size": 1})), json!({})));

    for (record, problem) in [
        (altered(&record, json!({})), "another project's backup"),
        (altered(&own, json!({"parent_id": id})), "which its project does not have"),
        (altered(&own, json!({"parent_id": OTHER_ID})), "which its project does not have"),
    ] {
        stranger.must(201, IMPORT, record);
        let restore = format!("POST /backups/{OTHER_ID}/restore");
        assert_says(&stranger.refusal(400, &restore, json!({"restore": {}})), problem);
        assert_eq!(owner.settled("backup", &id)["has_dependent_backups"], false);
        stranger.delete("backup", OTHER_ID);
        assert_eq!(files_of(&cloud, &id), files);
    }

    // Within a project two records share the data, which goes with the last.
    owner.must(201, IMPORT, altered(&record, json!({})));
    owner.delete("backup", &id);
    assert_holds(&cloud, &restore(owner, OTHER_ID, json!({})), [b"mine"; 3]);
    owner.delete("backup", OTHER_ID);
    assert!(files_of(&cloud, &id).is_empty());
}

#[test]
fn record_that_leads_out_of_its_place_or_is_none_is_refused() {
    let cloud = Cloud::start();
    let api = &cloud.api;
    let source = api.create(json!({"size": 1}));
    let record = export(api, &back_up(api, &source, json!({})));
    let prefix = format!("volume_{source}_20270101000000_backup_{OTHER_ID}");
    for (changes, problem) in [
        (json!({"container": "../volumes/a"}), "container"),
        (json!({"container": "/"}), "container"),
        (json!({"container": null}), "container"),
        (json!({"service_metadata": "volume"}), "service_metadata"),
        (json!({"service_metadata": format!("../{prefix}")}), "service_metadata"),
        (json!({"service_metadata": prefix[..prefix.len() - 1]}), "service_metadata"),
        (json!({"volume_id": OTHER_ID}), "service_metadata"),
        (json!({"id": "../x"}), "id"),
        (json!({"size": 0}), "size"),
        (json!({"display_name": "\0"}), "parse"),
    ] {
        assert_says(&api.refusal(400, IMPORT, altered(&record, changes)), problem);
    }
    for (key, value, problem) in [
        ("backup_url", "%", "Base64"),
        ("backup_url", "W10=", "parse"),
        ("backup_service", "cinder.backup.drivers.gcs.GoogleBackupDriver", "driver"),
    ] {
        let mut record = altered(&record, json!({}));
        record["backup-record"][key] = value.into();
        assert_says(&api.refusal(400, IMPORT, record), problem);
    }
    assert_eq!(api.all("backups").len(), 1);
}
