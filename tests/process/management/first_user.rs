//! What a start does once users have been deleted. `configuration` has the very first start.

use std::path::Path;
use std::process::Stdio;

use arneb_testing::{Client, Login};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Http, PASSWORD, column};
use crate::harness::{Process, address_in, arneb};

/// Runs `broker` or `up` on a folder, shows `visit` its HTTP port and its log, and stops it
fn run(verb: &str, folder: &Path, default_user: Option<&str>, visit: impl FnOnce(&Http, &str)) {
    let mut command = arneb();
    command.args([verb, "--listen=127.0.0.1:0", "--http=127.0.0.1:0", "--data-dir"]).arg(folder);
    command.env("ARNEB_VOLUME_API", "127.0.0.1:0").stdout(Stdio::null());
    if let Some(name) = default_user {
        command.args(["--default-user", name]).env("ARNEB_DEFAULT_PASS", PASSWORD);
    }
    let (mut process, mut log) = (Process::spawn(&mut command), String::new());
    while !log.contains(" ready ") {
        log += &format!("{}\n", process.wait_for_log(""));
    }
    let ready_line = log.lines().last().unwrap();
    let http = Http { address: address_in(ready_line, "http"), headers: String::new() };
    let amqp_takes_guest = Client::connect_as(address_in(ready_line, "amqp"), Login::default());
    assert_eq!(amqp_takes_guest.is_ok(), logs_in(&http, "guest"));
    visit(&http, &log);
    assert!(process.stop_with(Signal::TERM).success());
}

fn logs_in(http: &Http, name: &str) -> bool {
    http.as_user(name).call("GET whoami", Value::Null).status == 200
}

#[test]
fn a_deleted_guest_stays_deleted_and_a_default_user_is_the_way_back_in() {
    for verb in ["broker", "up"] {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        run(verb, folder, None, |http, _| http.as_user("guest").delete("users/guest"));
        run(verb, folder, None, |http, log| {
            assert!(!logs_in(http, "guest"));
            assert!(log.contains("start with --default-user"), "{log}");
        });
        run(verb, folder, Some("admin"), |http, log| {
            assert_eq!(
                column(&http.as_user("admin").get("users/admin/permissions"), "vhost"),
                json!(["/"])
            );
            assert!(log.contains("no administrator was left"), "{log}");
        });
        run(verb, folder, Some("another"), |http, _| {
            assert!(logs_in(http, "admin") && !logs_in(http, "another"));
        });
    }
}

#[test]
fn a_default_user_that_has_lost_its_tag_or_its_password_gets_it_back() {
    for (change, tags) in [
        (json!({"password": "other", "tags": "admin"}), json!(["admin", "administrator"])),
        (json!({"password_hash": "", "tags": "administrator"}), json!(["administrator"])),
    ] {
        let folder = tempfile::tempdir().unwrap();
        run("broker", folder.path(), Some("ops"), |http, _| {
            http.as_user("ops").must("PUT users/ops", change);
        });
        run("broker", folder.path(), Some("ops"), |http, _| {
            assert_eq!(http.as_user("ops").get("users/ops")["tags"], tags);
        });
    }
}

#[test]
fn the_volume_services_own_user_cannot_be_the_default_user() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = arneb();
    command.current_dir(&folder).args(["up", "--default-user=arneb-volume", "--http=none"]);
    command.args(["--listen=127.0.0.1:0", "--volume-api=127.0.0.1:0"]);
    let mut process = Process::spawn(command.env("ARNEB_DEFAULT_PASS", PASSWORD));
    process.wait_for_log("the volume service's own user");
    assert!(!process.wait().success());
}
