//! Both attachment interfaces. iSCSI is tested in `interop/`.

use std::fs::{self, File};

use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::client::{Api, NO_BODY, action, assert_says, items, text};
use super::cloud::{Cloud, NODE};
use crate::harness::eventually;

pub(super) const INSTANCE: &str = "11111111-1111-4111-8111-111111111111";
pub(super) const OTHER_INSTANCE: &str = "22222222-2222-4222-8222-222222222222";

fn attachment(volume_id: &str, instance: &str, connector: Value) -> Value {
    json!({"attachment": {"volume_uuid": volume_id, "instance_uuid": instance, "connector": connector}})
}

pub(super) fn attach(api: &Api, volume_id: &str, instance: &str) -> String {
    let body = attachment(volume_id, instance, json!({"host": "compute-1"}));
    let id = text(&api.must(200, "POST /attachments", body)["attachment"]["id"]);
    api.must(204, &format!("POST /attachments/{id}/action"), json!({"os-complete": null}));
    id
}

/// Returns the connection's access mode
fn initialize_connection(api: &Api, volume_id: &str, host: &str) -> String {
    let body = json!({"os-initialize_connection": {"connector": {"host": host}}});
    text(&api.must(200, &action(volume_id), body)["connection_info"]["data"]["access_mode"])
}

fn attach_host(host: &str, mode: &str) -> Value {
    json!({"os-attach": {"host_name": host, "mode": mode}})
}

fn make_read_only() -> Value {
    json!({"os-update_readonly_flag": {"readonly": true}})
}

#[test]
fn attachment_goes_through_the_states_that_nova_expects() {
    let cloud = Cloud::start();
    let api = cloud.api.with_version("3.44");
    let id = api.create(json!({"size": 1}));
    let status = || text(&api.volume(&id)["status"]);

    let reserved = api.must(200, "POST /attachments", attachment(&id, INSTANCE, Value::Null));
    let path = format!("/attachments/{}", text(&reserved["attachment"]["id"]));
    assert_eq!(status(), "reserved");

    let connector = json!({"attachment": {"connector": {"host": "c1", "mountpoint": "/dev/vdb"}}});
    let info = &api.must(200, &format!("PUT {path}"), connector)["attachment"]["connection_info"];
    assert_eq!(info["driver_volume_type"], "local");
    assert_eq!(info["device_path"], cloud.file_of(&id).to_str().unwrap());
    assert_eq!(info["access_mode"], "rw");
    assert_eq!(status(), "attaching");

    api.must(204, &format!("POST {path}/action"), json!({"os-complete": null}));
    let shown = &api.volume(&id)["attachments"][0];
    assert_eq!([&shown["server_id"], &shown["device"]], [INSTANCE, "/dev/vdb"]);
    api.refusal(400, &format!("DELETE /volumes/{id}"), NO_BODY);
    api.with_version("3.41").refusal(400, &action(&id), json!({"os-extend": {"new_size": 2}}));
    assert_eq!(api.act(&id, json!({"os-extend": {"new_size": 2}}))["status"], "in-use");

    assert_eq!(api.must(200, &format!("DELETE {path}"), NO_BODY), json!({"attachments": []}));
    assert_eq!(status(), "available");
    cloud.assert_in_order();
}

#[test]
fn older_actions_attach_and_detach() {
    let cloud = Cloud::start();
    let api = cloud.api.with_version("3.0");
    let id = api.create(json!({"size": 1}));
    let after = |name: &str, arguments| text(&api.act(&id, json!({name: arguments}))["status"]);
    let connector = json!({"connector": {"initiator": "iqn.2030-01.example:c1"}});

    assert_eq!(after("os-reserve", json!({})), "attaching");
    api.refusal(400, &action(&id), json!({"os-reserve": {}}));
    assert_eq!(after("os-unreserve", json!({})), "available");
    assert_eq!(after("os-reserve", json!({})), "attaching");

    let reply = api.must(200, &action(&id), json!({"os-initialize_connection": connector}));
    assert_eq!(reply["connection_info"]["driver_volume_type"], "local");
    let path = &reply["connection_info"]["data"]["device_path"];
    assert_eq!(path, cloud.file_of(&id).to_str().unwrap());

    let attach = json!({"instance_uuid": INSTANCE, "mountpoint": "/dev/vdb"});
    assert_eq!(after("os-attach", attach), "in-use");
    assert_eq!(after("os-begin_detaching", json!({})), "detaching");
    assert_eq!(after("os-roll_detaching", json!({})), "in-use");
    assert_eq!(after("os-terminate_connection", connector), "in-use");
    assert_eq!(after("os-detach", json!({})), "available");
    api.delete("volume", &id);
}

#[test]
fn second_attachment_needs_multiattach_or_the_same_instance() {
    let cloud = Cloud::start();
    let api = &cloud.api;
    let plain = api.create(json!({"size": 1}));
    attach(api, &plain, INSTANCE);
    let second = attachment(&plain, OTHER_INSTANCE, Value::Null);
    assert_says(&api.refusal(400, "POST /attachments", second), "multiattach");
    attach(api, &plain, INSTANCE);

    api.create_type("shared", json!({"multiattach": "<is> True"}));
    let shared = api.create(json!({"size": 1, "volume_type": "shared"}));
    let attachments = [INSTANCE, OTHER_INSTANCE].map(|instance| attach(api, &shared, instance));
    for (attachment, status) in attachments.iter().zip(["in-use", "available"]) {
        api.must(200, &format!("DELETE /attachments/{attachment}"), NO_BODY);
        assert_eq!(api.volume(&shared)["status"], status);
    }
}

#[test]
fn read_only_volume_is_attached_for_reading_only() {
    let cloud = Cloud::start();
    let api = &cloud.api;
    let id = api.create(json!({"size": 1}));
    for (flag, shown) in [(false, "False"), (true, "True")] {
        let volume = api.act(&id, json!({"os-update_readonly_flag": {"readonly": flag}}));
        assert_eq!(volume["metadata"]["readonly"], shown);
    }
    let for_writing = json!({"attachment": {"volume_uuid": id, "mode": "rw"}});
    assert_says(&api.refusal(400, "POST /attachments", for_writing), "read-only");
    let shown = api.get(&format!("/attachments/{}", attach(api, &id, INSTANCE)));
    assert_eq!(shown["attachment"]["connection_info"]["access_mode"], "ro");
}

#[test]
fn detach_is_finished_though_the_api_and_the_node_die_during_it() {
    let mut cloud = Cloud::apart(&[("BACKEND", "a=10")]);
    let api = cloud.api.clone();
    let id = api.create(json!({"size": 1}));
    let line = format!("DELETE /attachments/{}", attach(&api, &id, INSTANCE));

    cloud.parts[NODE].kill();
    std::thread::scope(|scope| {
        scope.spawn(|| api.try_send(&line, NO_BODY));
        eventually("the detach has begun", || api.volume(&id)["status"] == "detaching");
        cloud.parts[0].kill();
    });
    [0, NODE].into_iter().for_each(|part| cloud.parts[part].start_again());
    eventually("the detach has ended", || api.volume(&id)["status"] == "available");
    assert_eq!(items(&api.get("/attachments")["attachments"]).len(), 0);
}

/// Nova asks again after 504, and takes 404 for success
#[test]
fn detach_that_times_out_gets_504_and_can_be_repeated() {
    let cloud = Cloud::apart(&[("BACKEND", "a=10")]);
    let api = &cloud.api;
    let [id, older] = [(); 2].map(|()| api.create(json!({"size": 1})));
    let delete = format!("DELETE /attachments/{}", attach(api, &id, INSTANCE));
    initialize_connection(api, &older, "c1");
    let attachment = &api.act(&older, attach_host("c1", "rw"))["attachments"][0]["attachment_id"];
    let older_detach = json!({"os-detach": {"attachment_id": attachment}});

    cloud.parts[NODE].process.signal(Signal::STOP);
    std::thread::scope(|scope| {
        scope.spawn(|| api.refusal(504, &delete, NO_BODY));
        api.refusal(504, &action(&older), older_detach.clone());
    });
    assert_eq!(api.volume(&id)["status"], "detaching");

    cloud.parts[NODE].process.signal(Signal::CONT);
    assert!(matches!(api.send(&delete, NO_BODY).0, 200 | 404));
    assert_eq!(api.volume(&id)["status"], "available");
    assert_eq!(api.act(&older, older_detach)["status"], "available");
    // It would be refused if the connection were still there.
    api.act(&older, make_read_only());
}

#[test]
fn volume_is_attached_and_detached_while_its_snapshot_is_copied() {
    let cloud = Cloud::start();
    let api = &cloud.api;
    let id = api.create(json!({"size": 1}));
    let (snapshot, folder) = (api.take_snapshot(&id), cloud.backend_folder("a"));
    // A copy from a pipe lasts until the pipe has a writer.
    let pipe = folder.join(format!("snapshot-{snapshot}"));
    fs::remove_file(&pipe).unwrap();
    mkfifoat(CWD, &pipe, Mode::RUSR | Mode::WUSR).unwrap();
    let copy = api.begin_create(json!({"snapshot_id": snapshot}));
    eventually("the copy has begun", || folder.join(format!("volume-{copy}.partial")).exists());

    api.must(200, &format!("DELETE /attachments/{}", attach(api, &id, INSTANCE)), NO_BODY);
    assert_eq!(api.get(&format!("/volumes/{copy}"))["volume"]["status"], "creating");
    let _writer = File::options().read(true).write(true).open(pipe).unwrap();
    assert_eq!(api.volume(&copy)["status"], "error");
}

#[test]
fn older_connection_is_closed_when_the_last_attachment_is_deleted() {
    let cloud = Cloud::start();
    let api = &cloud.api;
    let id = api.create(json!({"size": 1}));
    api.act(&id, json!({"os-reserve": {}}));
    assert_eq!(initialize_connection(api, &id, "c1"), "rw");
    let attachment =
        text(&api.act(&id, attach_host("c1", "rw"))["attachments"][0]["attachment_id"]);

    api.must(200, &format!("DELETE /attachments/{attachment}"), NO_BODY);
    api.act(&id, make_read_only());
    assert_eq!(initialize_connection(api, &id, "c1"), "ro", "the old connection is still open");
}

#[test]
fn detach_spares_the_connection_of_a_client_that_is_attaching() {
    let cloud = Cloud::start();
    let api = &cloud.api;
    api.create_type("shared", json!({"multiattach": "<is> True"}));
    let id = api.create(json!({"size": 1, "volume_type": "shared"}));
    let first = attach(api, &id, INSTANCE);
    api.act(&id, attach_host("a", "rw"));
    api.act(&id, json!({"os-reserve": {}}));
    initialize_connection(api, &id, "b");

    api.must(200, &format!("DELETE /attachments/{first}"), NO_BODY);
    assert_eq!(api.act(&id, json!({"os-detach": {}}))["status"], "attaching");
    assert_says(&api.refusal(400, &action(&id), attach_host("b", "ro")), "writable connection");

    assert_eq!(api.act(&id, json!({"os-unreserve": {}}))["status"], "available");
    api.act(&id, make_read_only());
}

#[test]
fn older_actions_honour_read_only_or_refuse_it() {
    let cloud = Cloud::start();
    let api = &cloud.api;
    api.create_type("shared", json!({"multiattach": "<is> True"}));
    let id = api.create(json!({"size": 1, "volume_type": "shared"}));
    assert_eq!(initialize_connection(api, &id, "reader"), "rw");
    for body in [make_read_only(), attach_host("reader", "ro")] {
        assert_says(&api.refusal(400, &action(&id), body), "writable connection");
    }
    api.act(&id, json!({"os-terminate_connection": {"connector": {"host": "reader"}}}));

    api.act(&id, attach_host("reader", "ro"));
    assert_eq!(initialize_connection(api, &id, "reader.example"), "ro");
    assert_says(&api.refusal(400, &action(&id), attach_host("reader", "rw")), "other mode");

    api.act(&id, json!({"os-reserve": {}}));
    assert_eq!(initialize_connection(api, &id, "writer"), "rw");
    api.act(&id, attach_host("writer", "rw"));
    api.act(&id, attach_host("second reader", "ro"));
    assert_eq!(initialize_connection(api, &id, "second reader"), "ro");
}
