//! What the API says of backups, and what it refuses.

use serde_json::json;

use super::{back_up, begin_backup};
use crate::harness::http_get;
use crate::volumes::client::{NO_BODY, action, assert_says, items};
use crate::volumes::cloud::{Cloud, NODE};
use crate::volumes::peers::Peers;

#[test]
fn fields_come_with_their_versions() {
    let cloud = Cloud::start();
    let api = &cloud.api;
    let volume = api.create(json!({"size": 1}));
    let id = back_up(
        api,
        &volume,
        json!({"name": "a", "metadata": {"k": "v"}, "availability_zone": "nova"}),
    );
    let path = format!("/backups/{id}");
    for (key, since) in
        [("os-backup-project-attr:project_id", 18), ("metadata", 43), ("user_id", 56)]
    {
        let has =
            |minor| api.with_version(&format!("3.{minor}")).get(&path)["backup"].get(key).is_some();
        assert_eq!([since - 1, since].map(has), [false, true], "{key}");
    }
    let (update, change) =
        (format!("PUT {path}"), json!({"backup": {"name": "b", "metadata": {"n": "1"}}}));
    api.with_version("3.8").refusal(404, &update, change.clone());
    api.with_version("3.42").refusal(400, &update, change.clone());
    assert_eq!(api.must(200, &update, change)["backup"]["name"], "b");
    assert_eq!(api.get(&path)["backup"]["metadata"], json!({"n": "1"}));
    let in_zone = json!({"backup": {"volume_id": volume, "availability_zone": "nova"}});
    api.with_version("3.50").refusal(400, "POST /backups", in_zone);
    api.with_version("3.46").refusal(
        400,
        "POST /volumes",
        json!({"volume": {"backup_id": id, "size": 1}}),
    );

    let count = |query| api.get(&format!("/backups?with_count=true&{query}"))["count"].take();
    assert_eq!(["name=b", "name=a", "status=available&sort=name"].map(count), [1, 0, 1]);
    let (_, page) = http_get(cloud.parts[0].address("volume_api"), "/metrics");
    assert_says(&page, "arneb_volume_backups{status=\"available\"} 1\n");
    assert_says(&page, "arneb_volume_service_up{binary=\"cinder-backup\",host=\"arneb\"} 1\n");
}

#[test]
fn quotas_count_backups_at_their_volumes_size() {
    let cloud = Cloud::start();
    let api = &cloud.api;
    let volume = api.create(json!({"size": 2}));
    let id = back_up(api, &volume, json!({}));
    let usage = || {
        let usage = &api.get("/os-quota-sets/demo?usage=true")["quota_set"];
        ["backups", "backup_gigabytes"].map(|key| usage[key]["in_use"].clone())
    };
    assert_eq!(usage(), [1, 2]);
    assert_eq!(api.get("/limits")["limits"]["absolute"]["totalBackupGigabytesUsed"], 2);
    for (limits, exception) in [
        (json!({"backups": 1}), "BackupLimitExceeded"),
        (json!({"backups": 2, "backup_gigabytes": 3}), "VolumeBackupSizeExceedsAvailableQuota"),
    ] {
        api.set_quota(limits);
        assert_says(
            &api.refusal(413, "POST /backups", json!({"backup": {"volume_id": volume}})),
            exception,
        );
    }
    api.set_quota(json!({"volumes": 1}));
    api.refusal(413, &format!("POST /backups/{id}/restore"), json!({"restore": null}));
    api.delete("backup", &id);
    assert_eq!(usage(), [0, 0]);
}

#[test]
fn wrong_requests_are_refused_and_a_source_holds_still() {
    let mut cloud = Cloud::apart(&[("BACKEND", "a=5")]);
    let api = cloud.api.clone();
    let [small, large] = [1, 2].map(|size| api.create(json!({"size": size})));
    let (snapshot, id) = (api.take_snapshot(&small), back_up(&api, &large, json!({})));
    for (mut fields, problem) in [
        (json!({"snapshot_id": snapshot}), "does not match"),
        (json!({"container": "../up"}), "relative path"),
        (json!({"container": "/etc"}), "relative path"),
        (json!({"availability_zone": "mars"}), "mars"),
        (json!({"colour": "red"}), "colour"),
    ] {
        fields["volume_id"] = json!(large);
        assert_says(&api.refusal(400, "POST /backups", json!({"backup": fields})), problem);
    }
    let restore = format!("POST /backups/{id}/restore");
    assert_says(&api.refusal(400, &restore, json!({"restore": {"volume_id": small}})), "too small");
    api.refusal(400, "POST /volumes", json!({"volume": {"backup_id": id, "size": 1}}));
    assert_says(&api.failure_to_create(json!({"backup_id": id})), "CapacityFilter");
    assert_eq!(api.get(&format!("/backups/{id}"))["backup"]["status"], "available");

    cloud.parts[NODE].kill();
    let begun = begin_backup(&api, &large, json!({}));
    assert_eq!(api.get(&format!("/volumes/{large}"))["volume"]["status"], "backing-up");
    for (line, body) in [
        (format!("DELETE /backups/{begun}"), NO_BODY),
        (format!("DELETE /volumes/{large}"), NO_BODY),
        (action(&large), json!({"os-attach": {"host_name": "compute-1"}})),
        (restore, json!({"restore": {"volume_id": large}})),
        ("POST /backups".into(), json!({"backup": {"volume_id": large}})),
    ] {
        api.refusal(400, &line, body);
    }
}

#[test]
fn member_sees_only_its_projects_backups_and_no_records() {
    let cloud = Peers::start().cloud(Cloud::start_with, &[]);
    let [member, stranger] =
        ["member@demo", "member@other"].map(|token| cloud.api.with_token(token));
    let id = back_up(&member, &member.create(json!({"size": 1})), json!({}));
    assert!(stranger.all("backups").is_empty());
    stranger.refusal(404, &format!("POST /backups/{id}/restore"), json!({"restore": {}}));
    stranger.refusal(404, "POST /volumes", json!({"volume": {"backup_id": id}}));
    stranger.refusal(404, &format!("DELETE /backups/{id}"), NO_BODY);
    member.refusal(403, &format!("GET /backups/{id}/export_record"), NO_BODY);
    member.refusal(403, "POST /backups/import_record", json!({"backup-record": {}}));
    member.refusal(403, &format!("POST /backups/{id}/action"), json!({"os-force_delete": {}}));
}

#[test]
fn without_an_enabled_backup_service_there_are_no_backups() {
    let (with, without) =
        (Cloud::start(), Cloud::start_with(&[("BACKEND", "a=9"), ("BACKUPS", "none")]));
    with.api.must(
        200,
        "PUT /os-services/disable",
        json!({"host": "arneb", "binary": "cinder-backup"}),
    );
    for (cloud, service_count) in [(with, 1), (without, 0)] {
        let api = &cloud.api;
        assert_eq!(
            items(&api.get("/os-services?binary=cinder-backup")["services"]).len(),
            service_count
        );
        let body = json!({"backup": {"volume_id": api.create(json!({"size": 1}))}});
        assert_says(&api.refusal(503, "POST /backups", body), "cinder-backup");
    }
}
