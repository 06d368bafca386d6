//! Requests that are wrong, odd, or for what is not there.

use fastrand::Rng;
use serde_json::{Value, json};

use super::client::{Api, NO_BODY, action, assert_says, items, text};
use super::cloud::Cloud;

#[test]
fn size_is_a_whole_number_from_one() {
    let cloud = Cloud::start();
    let api = &cloud.api;
    let id = api.create(json!({"size": "1"}));
    let sizes =
        json!([0, -1, 1.5, "1.5", "", "one", null, true, [1], 1_u64 << 31, 1_u64 << 63, 1e99]);
    for size in items(&sizes) {
        api.refusal(400, "POST /volumes", json!({"volume": {"size": size}}));
        api.refusal(400, &action(&id), json!({"os-extend": {"new_size": size}}));
    }
    api.refusal(400, &action(&id), json!({"os-extend": {"new_size": 1}}));

    let reply = api.exchange("POST /volumes", r#"{"volume": {"size": 2147483647}}"#).unwrap();
    assert_eq!(
        (reply.status().as_u16(), &reply.body()["overLimit"]["retryAfter"]),
        (413, &json!("0"))
    );
    assert_eq!(reply.headers()["retry-after"], "0");
    assert_eq!(api.all("volumes").len(), 1);
    cloud.assert_in_order();
}

#[test]
fn odd_names_stay_names() {
    let cloud = Cloud::start();
    let api = &cloud.api;
    let long = "é".repeat(255);
    for name in [
        "../../x",
        "a'; DROP TABLE volumes; --",
        "$(id) `id` -rf",
        "?1 $1 %_\\",
        "卷\n\u{1b}🙂",
        &long,
    ] {
        let id = api.create(json!({"size": 1, "name": name, "metadata": {name: name}}));
        let encoded: String = name.bytes().map(|byte| format!("%{byte:02X}")).collect();
        for filter in ["name", "name~"] {
            let found = items(&api.get(&format!("/volumes?{filter}={encoded}"))["volumes"]);
            assert_eq!(
                Vec::from_iter(found.iter().map(|it| [&it["id"], &it["name"]])),
                [[&*id, name]]
            );
        }
        assert_eq!(api.get(&format!("/volumes/{id}/metadata/{encoded}"))["meta"][name], name);
        api.refusal(404, &format!("GET /volumes/{encoded}"), NO_BODY);
    }
    for name in [json!(long + "é"), json!("a\0b"), json!(7)] {
        api.refusal(400, "POST /volumes", json!({"volume": {"size": 1, "name": name}}));
    }
    api.refusal(400, "GET /volumes?name=%00", NO_BODY);
    cloud.assert_in_order();
}

#[test]
fn malformed_requests_get_cinders_codes() {
    let cloud = Cloud::start();
    let api = &cloud.api;
    let status = |api: &Api, body: &str| api.exchange("POST /volumes", body).unwrap().status();
    for body in ["", "{", "[]", "null", r#"{"volume": []}"#, &"[".repeat(1000)] {
        assert_eq!(status(api, body), 400, "{body}");
    }
    assert_eq!(status(&api.with_header("content-type", "text/xml"), "<volume/>"), 415);

    api.with_version("3.72").refusal(406, "GET /volumes", NO_BODY);
    api.with_version("three").refusal(400, "GET /volumes", NO_BODY);
    api.with_version("3.26").refusal(404, "GET /attachments", NO_BODY);
    // A script whose variable is empty must not get the list.
    api.refusal(404, "GET /volumes/", NO_BODY);
    api.refusal(404, "POST /limits", json!({}));
    api.refusal(400, "POST /volumes", json!({"volume": {"snapshot_id": "no UUID"}}));
    let unforced =
        json!({"snapshot": {"volume_id": api.create(json!({"size": 1})), "force": false}});
    api.refusal(400, "POST /snapshots", unforced.clone());
    api.with_version("3.65").must(202, "POST /snapshots", unforced);
    api.refusal(400, "GET /another-project/volumes", NO_BODY);
    api.refusal(404, "POST /volumes", json!({"volume": {"size": 1, "volume_type": "absent"}}));
    for query in ["limit=-1", "limit=x", "sort=secret", "sort=size:up", "colour=red", "metadata=x"]
    {
        api.refusal(400, &format!("GET /volumes?{query}"), NO_BODY);
    }

    let reply = api.with_version("3.44").exchange("GET /demo/volumes", "").unwrap();
    assert_eq!(reply.headers()["openstack-api-version"], "volume 3.44");
    assert!(reply.headers()["x-openstack-request-id"].as_bytes().starts_with(b"req-"));
}

#[test]
fn what_is_left_out_is_refused_by_name() {
    let cloud = Cloud::start();
    let api = &cloud.api;
    let id = api.create(json!({"size": 1}));
    for (line, body, feature) in [
        ("GET /consistencygroups".into(), NO_BODY, "consistency groups"),
        ("PUT /os-services/failover".into(), json!({"host": "arneb@a"}), "replication"),
        (action(&id), json!({"os-extend_volume_completion": {}}), "Nova"),
    ] {
        assert_says(&api.refusal(501, &line, body), feature);
    }
    for (field, feature) in [("imageRef", "images"), ("source_replica", "replication")] {
        let refusal = api.refusal(400, "POST /volumes", json!({"volume": {"size": 1, field: id}}));
        assert_says(&refusal, feature);
    }
}

#[test]
fn requests_are_refused_where_cinder_refuses_them_and_in_its_words() {
    let cloud = Cloud::start();
    let api = &cloud.api;
    let said = api.refusal(400, "POST /volumes", json!({"volume": {"size": 0}}));
    assert_eq!(
        said,
        "Invalid input for field/attribute size. Value: 0. 0 is less than the minimum of 1"
    );
    let id = api.create(json!({"size": 1}));
    let revert = json!({"revert": {"snapshot_id": api.take_snapshot(&id)}});
    api.act(&id, json!({"os-extend": {"new_size": 2}}));
    assert_says(&api.refusal(400, &action(&id), revert), "must be equal to the snapshot size");
}

/// Replaces one value somewhere in `body`
fn spoil(body: &mut Value, odd_values: &[Value], rng: &mut Rng) {
    match body
        .as_object_mut()
        .filter(|_| rng.u8(..6) > 0)
        .and_then(|it| rng.choice(it.values_mut()))
    {
        Some(inner) => spoil(inner, odd_values, rng),
        None => *body = rng.choice(odd_values).unwrap().clone(),
    }
}

#[test]
fn no_value_in_any_field_makes_the_service_fail() {
    let cloud = Cloud::start();
    let api = &cloud.api;
    let id = api.create(json!({"size": 1}));
    let snapshot = api.take_snapshot(&id);
    let kind = text(&api.get("/types/default")["volume_type"]["id"]);
    api.must(202, "POST /group_types", json!({"group_type": {"name": "g"}}));
    let new_group =
        json!({"group": {"group_type": "g", "volume_types": [kind], "availability_zone": "nova"}});
    let group = text(&api.must(202, "POST /groups", new_group.clone())["group"]["id"]);
    let (pairs, connector) = (json!({"a": "b"}), json!({"host": "c1", "initiator": "i"}));
    let mut requests = vec![
        (
            "POST /volumes".into(),
            json!({"volume": {"size": 1, "metadata": pairs, "volume_type": kind, "availability_zone": "nova", "snapshot_id": null, "source_volid": null}}),
        ),
        (
            "POST /snapshots".into(),
            json!({"snapshot": {"volume_id": id, "force": true, "metadata": pairs}}),
        ),
        (
            "POST /attachments".into(),
            json!({"attachment": {"volume_uuid": id, "instance_uuid": id, "mode": "rw", "connector": connector}}),
        ),
        (
            "POST /types".into(),
            json!({"volume_type": {"name": "t", "is_public": true, "extra_specs": pairs}}),
        ),
        (format!("POST /types/{kind}/action"), json!({"addProjectAccess": {"project": "p"}})),
        (format!("PUT /volumes/{id}"), json!({"volume": {"name": "n", "metadata": pairs}})),
        (format!("PUT /snapshots/{snapshot}/metadata/a"), json!({"meta": pairs})),
        (
            format!("POST /snapshots/{snapshot}/action"),
            json!({"os-reset_status": {"status": "error"}}),
        ),
        ("PUT /os-quota-sets/other".into(), json!({"quota_set": {"volumes": 1, "gigabytes": 1}})),
        ("PUT /os-services/enable".into(), json!({"host": "arneb@a", "binary": "cinder-volume"})),
        (
            "POST /volumes".into(),
            json!({"volume": {"size": 1, "group_id": group}, "OS-SCH-HNT:scheduler_hints": {"same_host": id}}),
        ),
        ("POST /groups".into(), new_group),
        (
            format!("PUT /groups/{group}"),
            json!({"group": {"add_volumes": id, "remove_volumes": ""}}),
        ),
        ("POST /groups/action".into(), json!({"create-from-src": {"source_group_id": group}})),
        (
            "POST /group_snapshots".into(),
            json!({"group_snapshot": {"group_id": group, "name": "n"}}),
        ),
        (
            "POST /qos-specs".into(),
            json!({"qos_specs": {"name": "q", "consumer": "both", "read_iops_sec": 1}}),
        ),
        (
            "POST /volume-transfers".into(),
            json!({"transfer": {"volume_id": id, "no_snapshots": true}}),
        ),
        (
            "POST /manageable_volumes".into(),
            json!({"volume": {"host": "arneb@a", "ref": {"source-name": "x"}}}),
        ),
        (
            "POST /backups".into(),
            json!({"backup": {"volume_id": id, "container": "c", "incremental": false}}),
        ),
        ("PUT /default-types/other".into(), json!({"default_type": {"volume_type": kind}})),
        (
            "PUT /os-services/get-log".into(),
            json!({"binary": "*", "server": "arneb", "prefix": ""}),
        ),
    ];
    let actions = json!([
        {"os-extend": {"new_size": 2}}, {"os-retype": {"new_type": "t", "migration_policy": "never"}},
        {"revert": {"snapshot_id": snapshot}}, {"os-set_bootable": {"bootable": true}},
        {"os-initialize_connection": {"connector": connector}}, {"os-attach": {"host_name": "c1", "mode": "ro"}},
        {"os-migrate_volume": {"host": "arneb@a", "lock_volume": true}}, {"os-migrate_volume_completion": {"new_volume": id}},
        {"os-force_detach": {"connector": connector, "attachment_id": null}},
        {"os-reset_status": {"status": "available", "attach_status": "detached"}},
    ]);
    requests.extend(items(&actions).into_iter().map(|body| (action(&id), body)));
    let odd_values = json!([null, true, -1, 0.5, i64::MAX, u64::MAX, "", " ", "x".repeat(256), id, [], [[]], {}, {"": null}]);

    let mut rng = Rng::with_seed(1);
    for (line, mut body) in requests.into_iter().cycle().take(930) {
        spoil(&mut body, &items(&odd_values), &mut rng);
        let (status, reply) = api.send(&line, body.clone());
        assert!(status < 500, "{line} {body} got {reply}");
    }
}
