//! Starts, stops and settings.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, Stdio};

use arneb_testing::Client;
use serde_json::{Value, json};
use ureq::Agent;
use ureq::http::Request;

use super::client::{assert_says, items};
use super::cloud::{Cloud, GIB, NODE, Part, new_folder, up};
use crate::harness::{Process, arneb};

/// Returns the message of a process that must not start
#[track_caller]
fn refusal(command: &mut Command) -> String {
    let mut process = Process::spawn(command);
    let message = process.wait_for_log("arneb: ");
    assert!(!process.wait().success());
    message
}

#[test]
fn up_needs_no_settings_and_says_what_to_try() {
    let folder = new_folder();
    let mut command = up(&folder, &[]);
    command.stdout(File::create(folder.path().join("output")).unwrap());
    let mut part = Part::start(command);
    let api = part.api();
    let id = api.create(json!({"size": 1}));
    assert_eq!(api.volume(&id)["os-vol-host-attr:host"], "arneb@default#default");
    assert_eq!(Client::connect(part.address("amqp")).count("cinder-scheduler"), None);

    part.stop();
    let output = fs::read_to_string(folder.path().join("output")).unwrap();
    assert_says(&output, &format!("amqp://{}", part.address("amqp")));
    assert_says(&output, &format!("OS_ENDPOINT={}\n  openstack volume create", api.url()));
    part.start_again();
    api.delete("volume", &id);
}

#[test]
fn default_backend_leaves_the_broker_the_free_space_that_it_needs() {
    let folder = new_folder();
    let disk = rustix::fs::statvfs(folder.path()).unwrap();
    let mut command = up(&folder, &[]);
    command
        .arg(format!("--disk-free-limit={}", disk.f_blocks * disk.f_frsize))
        .stdout(Stdio::null());
    let part = Part::start(command);
    let pools = part.api().get("/scheduler-stats/get_pools?detail=true");
    assert_eq!(pools["pools"][0]["capabilities"]["total_capacity_gb"], 0);
}

/// Asks the management API as guest, and returns the status and the body
fn manage(part: &Part, method: &str, path: &str, body: &str) -> (u16, String) {
    let url = format!("http://guest:guest@{}/api/{path}", part.address("http"));
    let request = Request::builder().method(method).uri(url);
    let request = request.header("content-type", "application/json").body(body).unwrap();
    let agent = Agent::config_builder().proxy(None).http_status_as_error(false).build().new_agent();
    let mut reply = agent.run(request).unwrap();
    (reply.status().as_u16(), reply.body_mut().read_to_string().unwrap())
}

#[test]
fn neither_an_import_nor_an_administrator_cuts_the_service_off_its_broker() {
    let mut cloud = Cloud::up_in(new_folder(), &[("BACKEND", "a=10")]);
    let part = &mut cloud.parts[0];
    let (_, old_definitions) = manage(part, "GET", "definitions", "");
    part.stop();
    part.start_again();
    let own_user = manage(part, "GET", "users/arneb-volume", "");

    assert_eq!(manage(part, "POST", "definitions", &old_definitions).0, 204);
    let with_own_user = r#"{"users": [{"name": "arneb-volume", "password": "other", "tags": []}]}"#;
    let (status, warnings) = manage(part, "POST", "definitions", with_own_user);
    assert_eq!(status, 200);
    assert_says(&warnings, "skipped user 'arneb-volume'");
    for (method, path, body) in [
        ("PUT", "users/arneb-volume", r#"{"password": "other", "tags": ""}"#),
        ("DELETE", "users/arneb-volume", ""),
        ("DELETE", "permissions/volume/arneb-volume", ""),
        ("DELETE", "vhosts/volume", ""),
    ] {
        let (status, reason) = manage(part, method, path, body);
        assert_eq!(status, 400, "{method} {path}");
        assert_says(&reason, "own service needs");
    }
    assert_eq!(manage(part, "GET", "users/arneb-volume", ""), own_user);

    // Unlike a create, an attach cannot do without the broker.
    let id = cloud.api.create(json!({"size": 1}));
    let attachment = json!({"attachment": {"volume_uuid": id, "connector": {"host": "c1"}}});
    cloud.api.must(200, "POST /attachments", attachment);
}

#[test]
fn create_sent_the_moment_that_the_api_answers_succeeds() {
    let mut cloud = Cloud::up_in(new_folder(), &[("BACKEND", "a=10,b=100")]);
    for _ in 0..3 {
        // Only the backend that starts last has room.
        cloud.api.create(json!({"size": 11}));
        cloud.parts[0].kill();
        cloud.parts[0].start_again();
    }
    cloud.assert_in_order();
}

#[test]
fn one_file_sets_the_broker_and_the_volumes() {
    let folder = new_folder();
    let file = "data_dir = 'kept'\n[volume]\nhost = 'h1'\nzone = 'z1'\nbackend = ['a=1', 'b=5']\nthin = 2\n";
    fs::write(folder.path().join("arneb.toml"), file).unwrap();
    let mut command = up(&folder, &[]);
    command
        .args(["--config", "arneb.toml"])
        .stdout(File::create(folder.path().join("output")).unwrap());
    let part = Part::start(command);
    let id = part.api().create(json!({"size": 10, "availability_zone": "z1"}));
    assert_eq!(part.api().volume(&id)["os-vol-host-attr:host"], "h1@b#b");
    assert!(folder.path().join(format!("kept/volumes/b/volume-{id}")).exists());
}

#[test]
fn wrong_settings_are_refused_before_anything_is_written() {
    let folder = new_folder();
    for (setting, cause) in [
        (("API", "0.0.0.0:0"), "only on loopback"),
        (("KEYSTONE", "keystone.example"), "must look like"),
        (("BACKEND", "../a=1"), "is no name"),
        (("BACKEND", "a=0"), "from 1"),
        (("BACKEND", "a=1,a=2"), "given twice"),
        (("BACKEND", "a,b"), "each need their room"),
        (("BACKEND", "none"), "needs a backend"),
        (("THIN", "0.5"), "from 1"),
    ] {
        assert_says(&refusal(&mut up(&folder, &[setting])), cause);
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn port_that_is_taken_is_named_with_its_flag() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let flags = ["--listen", "--http", "--volume-api"];
    for flag in flags {
        let (folder, mut command) = (new_folder(), arneb());
        let address_of = |it| if it == flag { &address } else { "127.0.0.1:0" };
        command.current_dir(&folder).arg("up").args(flags.map(|it| [it, address_of(it)]).concat());
        let message = refusal(&mut command);
        assert_says(&message, &format!("cannot listen on {address}: Address already in use"));
        assert_says(&message, &format!("Give another address with {flag}"));
    }
}

#[test]
fn folder_that_cannot_be_written_is_named_with_its_flag() {
    let folder = new_folder();
    // Not even root may write there.
    let message = refusal(up(&folder, &[]).current_dir("/proc/sys"));
    assert_says(&message, "cannot write in /proc/sys: give another folder with --data-dir");
}

#[test]
fn backend_has_one_node_and_one_folder() {
    let backend = [("BACKEND", "a=10")];
    let mut cloud = Cloud::apart(&backend);
    assert_says(&refusal(&mut cloud.command("node", &backend)), "another node is serving");
    let mut elsewhere = cloud.command("node", &backend);
    elsewhere.args(["--data-dir", "elsewhere"]);
    assert_says(&refusal(&mut elsewhere), "other storage");

    cloud.api.create(json!({"size": 1}));
    cloud.parts[1..].iter_mut().for_each(Part::stop);
    let services = items(&cloud.api.get("/os-services")["services"]);
    assert_eq!(Vec::from_iter(services.iter().map(|it| &it["state"])), ["down"; 3]);
    assert_says(&refusal(&mut elsewhere), "other storage");
}

#[test]
fn folder_takes_another_host_name_only_when_it_has_no_volumes() {
    let mut cloud = Cloud::apart(&[("BACKEND", "a=10")]);
    let renamed = [("BACKEND", "a=10"), ("HOST", "renamed")];
    let id = cloud.api.create(json!({"size": 1}));
    cloud.parts[NODE].stop();
    assert_says(&refusal(&mut cloud.command("node", &renamed)), "storage of arneb@a");

    cloud.parts[NODE].start_again();
    cloud.api.delete("volume", &id);
    cloud.parts[NODE].kill();
    cloud.add("node", &renamed);
    let id = cloud.api.create(json!({"size": 1}));
    assert_eq!(cloud.api.volume(&id)["os-vol-host-attr:host"], "renamed@a#a");
}

#[test]
fn node_whose_disk_is_not_mounted_is_refused() {
    let backend = [("BACKEND", "a=10")];
    let mut cloud = Cloud::apart(&backend);
    let [kept, lost] = [(); 2].map(|()| cloud.api.create(json!({"size": 1})));
    cloud.parts[NODE].stop();
    let [folder, unmounted] = ["a", "unmounted"].map(|name| cloud.backend_folder(name));
    fs::rename(&folder, &unmounted).unwrap();
    assert_says(&refusal(&mut cloud.command("node", &backend)), "is its disk mounted?");

    fs::rename(&unmounted, &folder).unwrap();
    fs::remove_file(cloud.file_of(&lost)).unwrap();
    cloud.parts[NODE].start_again();
    [kept, lost].iter().for_each(|id| cloud.api.delete("volume", id));
    cloud.assert_in_order();
}

/// `scripts/write-fixtures` had release 0.1.0 write it, up to the middle of a create. It never changes.
#[test]
fn database_of_the_first_schema_opens() {
    let folder = new_folder();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/volume-schema-1");
    let data = folder.path().join("arneb-data");
    fs::create_dir_all(data.join("volumes/a")).unwrap();
    fs::copy(fixture.join("volume.db"), data.join("volume.db")).unwrap();
    fs::copy(fixture.join("storage-id"), data.join("volumes/.a.id")).unwrap();
    for line in fs::read_to_string(fixture.join("files.txt")).unwrap().lines() {
        let (name, gib) = line.split_once(' ').unwrap();
        let file = File::create(data.join("volumes/a").join(name)).unwrap();
        file.set_len(gib.parse::<u64>().unwrap() * GIB).unwrap();
    }
    let cloud = Cloud::up_in(folder, &[("BACKEND", "a=100")]);
    let api = &cloud.api;
    cloud.assert_in_order();

    let describe = |it: &Value| {
        json!([it["name"], it["status"], it["size"], it["volume_type"], it["metadata"]])
    };
    let volumes = api.all("volumes");
    let expected = json!([
        ["unfinished", "available", 1, "__DEFAULT__", {}],
        ["too large", "error", 500, "__DEFAULT__", {}],
        ["attached", "in-use", 2, "gold", {"tag": "é"}],
    ]);
    assert_eq!(volumes.iter().map(describe).collect::<Value>(), expected);
    assert_eq!(api.all("snapshots")[0]["volume_id"], volumes[2]["id"]);
    assert_eq!(api.all("attachments")[0]["connection_info"]["driver_volume_type"], "local");
    assert_eq!(api.get("/os-quota-sets/demo")["quota_set"]["volumes_gold"], 7);
    assert_eq!(api.get("/os-quota-class-sets/default")["quota_class_set"]["snapshots"], 8);
    let types = api.get("/types?is_public=false");
    let private = types["volume_types"][0]["id"].as_str().unwrap();
    let access = api.get(&format!("/types/{private}/os-volume-type-access"));
    assert_eq!(access["volume_type_access"][0]["project_id"], "other");
}
