//! `cinder.conf`, proxies, and what monitoring reads.

use std::fs;
use std::process::Stdio;

use serde_json::json;

use super::client::{NO_BODY, assert_says, text};
use super::cloud::{Cloud, new_folder, up};
use super::images::{contents, from_image};
use super::peers::{MIB, PASSWORD, Peers};
use crate::harness::{Process, http_get};

fn cinder_conf(peers: &Peers) -> String {
    format!(
        "[DEFAULT]\nhost = controller\nstorage_availability_zone = east\nkeystone = {}\n\
         default_volume_type = gold\nquota_volumes = 77\ntransport_url = rabbit://u:hidden@localhost\n\
         [keystone_authtoken]\nauth_type = password\nauth_url = $keystone\nusername = cinder\n\
         password = \"{PASSWORD}\"\nproject_name = service\nmemcached_servers = localhost\n",
        peers.url
    )
}

#[test]
fn cinder_conf_gives_the_account_and_the_host_unless_own_settings_do() {
    let (peers, etc) = (Peers::start(), new_folder());
    let path = etc.path().join("cinder.conf");
    fs::write(&path, cinder_conf(&peers)).unwrap();
    fs::create_dir(etc.path().join("cinder.conf.d")).unwrap();
    fs::write(
        etc.path().join("cinder.conf.d/zone.conf"),
        "[DEFAULT]\nstorage_availability_zone = west",
    )
    .unwrap();
    let image = peers.add_image(&contents(MIB), json!({}));
    let inherited =
        [("CINDER_CONF", path.to_str().unwrap()), ("BACKEND", "a=9 volume_backend_name=ssd")];
    for (own, host, zone) in [
        (&[][..], "controller@a#a", "west"),
        (&[("HOST", "own"), ("ZONE", "north")], "own@a#a", "north"),
    ] {
        let cloud = Cloud::up_in(new_folder(), &[&inherited, own].concat());
        cloud.api.refusal(401, "GET /volumes", NO_BODY);
        let api = cloud.api.with_token("admin@demo");
        api.create_type("gold", json!({"volume_backend_name": "ssd"}));
        let volume = api.volume(&api.create(from_image(&image)));
        assert_eq!(
            ["os-vol-host-attr:host", "availability_zone", "volume_type"].map(|key| &volume[key]),
            [host, zone, "gold"]
        );
    }
}

#[test]
fn options_that_are_not_honoured_are_named_without_their_values() {
    let (peers, folder) = (Peers::start(), new_folder());
    let start = |text: String| {
        fs::write(folder.path().join("cinder.conf"), text).unwrap();
        Process::spawn(up(&folder, &[("CINDER_CONF", "cinder.conf")]).stdout(Stdio::null()))
    };
    let process = start(cinder_conf(&peers));
    assert!(process.wait_for_log("not honour").ends_with("[DEFAULT] quota_volumes, transport_url"));
    assert!(process.wait_for_log("not honour").ends_with("[keystone_authtoken] memcached_servers"));
    drop(process);

    for (text, problem) in [
        ("[DEFAULT]\n\npassword hidden", "cinder.conf:3: expected KEY = VALUE"),
        (
            "[DEFAULT]\nosapi_volume_listen_port = x",
            "cinder.conf:2: [DEFAULT] osapi_volume_listen_port",
        ),
        (
            "[DEFAULT]\nenabled_backends = n\n[n]\nvolume_driver = netapp.Driver",
            "none of the enabled_backends",
        ),
    ] {
        let refusal = start(text.into()).wait_for_log("arneb: ");
        assert_says(&refusal, problem);
        assert!(!refusal.contains("hidden"));
    }
}

#[test]
fn wrong_keystone_url_or_password_is_logged() {
    let peers = Peers::start();
    let wrong_url = format!("{}/identity", peers.url);
    let cloud = Cloud::start_with(&[("KEYSTONE", &wrong_url)]);
    cloud.api.with_token("member@demo").refusal(503, "GET /volumes", NO_BODY);
    assert_says(&cloud.parts[0].process.wait_for_log("is Keystone's URL"), &wrong_url);

    let folder = new_folder();
    let account =
        [("KEYSTONE", &*peers.url), ("SERVICE_USER", "u"), ("SERVICE_PASSWORD", "hidden")];
    let process = Process::spawn(up(&folder, &account).stdout(Stdio::null()));
    assert!(!process.wait_for_log("cannot log in: check its user").contains("hidden"));
}

#[test]
fn links_have_cinders_form_only_in_cinders_place() {
    let public_url = ("PUBLIC_URL", "https://cloud.example");
    for (settings, paths) in [
        (&[public_url][..], ["v3/volumes", "v3/volumes"]),
        (&[public_url, ("CINDER_CONF", "cinder.conf")], ["v3/demo/volumes", "demo/volumes"]),
    ] {
        let folder = new_folder();
        fs::write(folder.path().join("cinder.conf"), "").unwrap();
        let cloud = Cloud::up_in(folder, settings);
        let id = cloud.api.create(json!({"size": 1}));
        let links = &cloud.api.get(&format!("/demo/volumes/{id}"))["volume"]["links"];
        assert_eq!(
            [0, 1].map(|n| text(&links[n]["href"])),
            paths.map(|it| format!("https://cloud.example/{it}/{id}"))
        );
    }
}

#[test]
fn links_lead_back_through_a_proxy_with_a_path_prefix() {
    let peers = Peers::start();
    let told = peers.cloud(
        Cloud::start_with,
        &[("PUBLIC_URL", "https://cloud.example/volume/v3/%(project_id)s")],
    );
    let untold = peers.cloud(Cloud::start_with, &[]);
    let prefixed = untold.api.with_header("x-forwarded-prefix", "/volume/");
    for api in [
        told.api.clone(),
        prefixed
            .with_header("x-forwarded-proto", "https")
            .with_header("x-forwarded-host", "cloud.example, inner"),
        prefixed.with_header("forwarded", "for=192.0.2.1;Proto=https;host=\"cloud.example\""),
    ] {
        let base = "https://cloud.example/volume/v3";
        assert_eq!(api.get("/")["versions"][0]["links"][0]["href"], format!("{base}/"));
        let id = api.create(json!({"size": 1}));
        let page = api.get("/volumes?limit=1");
        assert_eq!(page["volumes"][0]["links"][0]["href"], format!("{base}/volumes/{id}"));
        assert_eq!(page["volumes_links"][0]["href"], format!("{base}/volumes?limit=1&marker={id}"));
    }
    // A proxy may also leave the prefix on.
    assert_eq!(http_get(told.parts[0].address("volume_api"), "/volume/v3").0, 200);
}

#[test]
fn health_and_metrics_need_no_token_on_this_machine() {
    let cloud = Peers::start().cloud(Cloud::start_with, &[]);
    let address = cloud.parts[0].address("volume_api");
    cloud.api.create(json!({"size": 2}));
    assert_eq!(http_get(address, "/healthcheck"), (200, "OK".into()));
    let (_, page) = http_get(address, "/metrics");
    for line in [
        "arneb_volume_volumes{status=\"available\"} 1\n",
        "arneb_volume_allocated_bytes{backend=\"arneb@a\"} 2147483648\n",
        "arneb_volume_service_up{binary=\"cinder-volume\",host=\"arneb@a\"} 1\n",
        "arneb_volume_api_request_duration_seconds_count{code=\"202\"} 1\n",
    ] {
        assert_says(&page, line);
    }
    for (token, status) in [("", 401), ("member@demo", 403), ("admin@demo", 200)] {
        let request = ureq::get(format!("http://{address}/metrics")).header("via", "1.1 proxy");
        let config = request.header("x-auth-token", token).config().proxy(None);
        assert_eq!(config.http_status_as_error(false).build().call().unwrap().status(), status);
    }
}
