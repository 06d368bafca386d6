//! Flags, variables and the file, the first user, the log and the service manager.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::net::UnixDatagram;
use std::process::Command;

use arneb_testing::{Client, Letter, Login};
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{Broker, Process, arneb};

/// `arneb broker` on free ports, in a folder with these files
fn broker_in(folder: &TempDir, files: &[(&str, &str)]) -> Command {
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    let mut command = arneb();
    command.current_dir(folder).arg("broker");
    command.envs([("ARNEB_LISTEN", "127.0.0.1:0"), ("ARNEB_HTTP", "127.0.0.1:0")]);
    command
}

/// The exit status and the message of a broker that must not start
fn refusal(command: &mut Command) -> (i32, String) {
    let mut process = Process::spawn(command);
    let message = process.wait_for_log("");
    assert!(!message.contains("INFO"), "it started: {message}");
    (process.wait().code().unwrap(), message)
}

/// Starts it with a JSON log, and returns where it serves AMQP
fn start(command: &mut Command) -> (Process, Vec<SocketAddr>) {
    let process = Process::spawn(command.args(["--log-format", "json"]));
    let ready: Value = serde_json::from_str(&process.wait_for_log(r#""ready""#)).unwrap();
    let addresses = ready["amqp"].as_str().unwrap().split(',').map(|it| it.parse().unwrap());
    (process, addresses.collect())
}

fn logs_in(address: SocketAddr, user: &str, password: &str) -> bool {
    Client::connect_as(address, Login { user, password, ..Login::default() }).is_ok()
}

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let file = "frame_max = '8KiB'\nchannel_max = 1\nmax_message_size = '1KiB'\ndata_dir = 'here'";
    let mut command = broker_in(&folder, &[("a.toml", file)]);
    command.envs([("ARNEB_FRAME_MAX", "16KiB"), ("ARNEB_CHANNEL_MAX", "2")]);
    let (_process, amqp) = start(command.args(["--config", "a.toml", "--channel-max", "3"]));

    let connect = |frame_max, channel_max| {
        Client::connect_as(amqp[0], Login { frame_max, channel_max, ..Login::default() })
    };
    assert!(connect(16385, 3).is_err() && connect(16384, 4).is_err());
    let mut client = connect(16384, 3).unwrap();
    client.publish(Letter::to("q", &[0; 1025]));
    assert!(client.channel_error().contains("max size 1024"));
    assert!(folder.path().join("here/broker").is_dir());
}

#[test]
fn every_address_is_served_and_logged_with_its_real_port() {
    let folder = tempfile::tempdir().unwrap();
    let flags = ["--listen", "127.0.0.1:0", "--listen", "127.0.0.1:0", "--http", "none"];
    let (_process, amqp) = start(broker_in(&folder, &[]).args(flags));
    assert_ne!(amqp[0], amqp[1]);
    Client::connect(amqp[0]).queue("q", &[]);
    assert_eq!(Client::connect(amqp[1]).count("q"), Some(0));
}

#[test]
fn a_wrong_setting_is_named_and_nothing_is_written() {
    let folder = tempfile::tempdir().unwrap();
    for (file, problem) in [
        ("\nframe_max = 4095", "line 2: frame_max: expected a size from 4 KiB to 1 MiB"),
        (
            "max_message_size = '1GB'",
            "line 1: max_message_size: expected a size from 1 KiB to 512 MiB",
        ),
        (
            "consumer_timeout = 1800000",
            "line 1: consumer_timeout: expected a time with its unit, from 100ms to 10years, or none",
        ),
        ("default_pass = 's'", "line 1: unknown key default_pass; did you mean default_pass_file?"),
    ] {
        let refusal = refusal(broker_in(&folder, &[("a.toml", file)]).args(["--config", "a.toml"]));
        assert_eq!(refusal, (2, format!("arneb: a.toml, {problem}")));
    }
    for (flags, problem) in [
        (&["--listen", "none"][..], "no client could connect"),
        (&["--https", "127.0.0.1:0"], "needs tls_cert and tls_key"),
        (&["--tls-cert", "a", "--tls-key", "b"], "tls_cert needs an address"),
        (&["--tls-client-cert", "required"], "required arguments were not provided"),
        (&["--default-user", "admin"], "default_user needs ARNEB_DEFAULT_PASS"),
        (&["--default-pass-file", "/dev/null"], "must be one line of 1 to 4096 bytes"),
    ] {
        let (status, message) = refusal(broker_in(&folder, &[]).args(flags));
        assert!(status == 2 && message.contains(problem), "{message}");
    }
    assert!(!folder.path().join("arneb-data").exists());
}

#[test]
fn the_environment_gives_the_first_user_once_and_no_guest() {
    let folder = tempfile::tempdir().unwrap();
    for password in ["first secret", "second secret"] {
        let variables = [("ARNEB_DEFAULT_USER", "admin"), ("ARNEB_DEFAULT_PASS", password)];
        let (mut process, amqp) = start(broker_in(&folder, &[]).envs(variables));
        assert!(logs_in(amqp[0], "admin", "first secret"));
        assert!(!logs_in(amqp[0], "admin", "second secret") && !logs_in(amqp[0], "guest", "guest"));
        assert!(process.stop_with(Signal::TERM).success());
    }
}

#[test]
fn a_password_file_may_end_as_editors_end_it() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = broker_in(&folder, &[("secret", "\u{feff}pass word\r\n")]);
    command.envs([("ARNEB_DEFAULT_USER", "admin"), ("ARNEB_DEFAULT_PASS_FILE", "secret")]);
    let (_process, amqp) = start(&mut command);
    assert!(logs_in(amqp[0], "admin", "pass word"));
}

#[test]
fn the_password_is_in_no_help_error_or_log() {
    let folder = tempfile::tempdir().unwrap();
    let with_password = || {
        let mut command = broker_in(&folder, &[]);
        command.env("ARNEB_DEFAULT_PASS", "hunter2").args(["--log-level", "debug"]);
        command
    };
    for flag in ["--help", "--default-pass-file=also", "--threads=0"] {
        let output = with_password().arg(flag).output().unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(!printed.is_empty() && !printed.contains("hunter2"), "{printed}");
    }
    let (process, amqp) = start(&mut with_password());
    assert!(logs_in(amqp[0], "guest", "hunter2") && !logs_in(amqp[0], "hunter2", "guest"));
    process.signal(Signal::TERM);
    let mut lines = std::iter::repeat_with(|| process.wait_for_log(""));
    let end = lines.find(|line| line.contains("hunter2") || line.contains("stopped")).unwrap();
    assert!(!end.contains("hunter2"), "{end}");
}

const DEFINITIONS: &str = r#"{
    "users": [{"name": "nova", "password": "secret", "tags": []}],
    "vhosts": [{"name": "/"}],
    "permissions": [{"user": "nova", "vhost": "/", "configure": ".*", "write": ".*", "read": ".*"}],
    "queues": [{"name": "q", "vhost": "/", "durable": true}]
}"#;

#[test]
fn definitions_are_there_for_the_first_client_and_their_users_replace_guest() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = broker_in(&folder, &[("d.json", &format!("\u{feff}{DEFINITIONS}"))]);
    let (_process, amqp) = start(command.args(["--definitions", "d.json"]));
    let nova = Login { user: "nova", password: "secret", ..Login::default() };
    assert_eq!(Client::connect_as(amqp[0], nova).unwrap().count("q"), Some(0));
    assert!(!logs_in(amqp[0], "guest", "guest"));
}

#[test]
fn definitions_without_users_leave_guest_and_keep_the_messages_of_the_last_run() {
    let folder = tempfile::tempdir().unwrap();
    let files = [("d.json", r#"{"queues": [{"name": "q", "vhost": "/", "durable": true}]}"#)];
    for count in 0..2 {
        let (mut process, amqp) = start(broker_in(&folder, &files).arg("--definitions=d.json"));
        let mut client = Client::connect(amqp[0]);
        assert_eq!(client.count("q"), Some(count));
        client.fill("q", &["kept"]);
        client.close();
        assert!(process.stop_with(Signal::TERM).success());
    }
}

#[test]
fn a_chosen_first_user_is_made_beside_those_of_the_definitions() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = broker_in(&folder, &[("d.json", DEFINITIONS)]);
    command.envs([("ARNEB_DEFAULT_USER", "admin"), ("ARNEB_DEFAULT_PASS", "ours")]);
    let (_process, amqp) = start(command.args(["--definitions", "d.json"]));
    assert!(logs_in(amqp[0], "admin", "ours") && logs_in(amqp[0], "nova", "secret"));
}

#[test]
fn broken_definitions_stop_the_start_and_leave_no_guest_behind() {
    let folder = tempfile::tempdir().unwrap();
    let with = |text: &str| {
        let mut command = broker_in(&folder, &[("d.json", text)]);
        command.args(["--definitions", "d.json"]);
        command
    };
    let (status, message) = refusal(&mut with(&DEFINITIONS.replace("[]}],", "[]}]")));
    assert!(status == 2 && message.contains("d.json") && message.contains("line 3"), "{message}");
    let (_process, amqp) = start(&mut with(DEFINITIONS));
    assert!(logs_in(amqp[0], "nova", "secret") && !logs_in(amqp[0], "guest", "guest"));
}

#[test]
fn a_typo_in_the_first_definitions_does_not_use_up_the_new_folders_guest() {
    let folder = tempfile::tempdir().unwrap();
    refusal(broker_in(&folder, &[("d.json", "{,}")]).arg("--definitions=d.json"));
    let (_process, amqp) =
        start(broker_in(&folder, &[("d.json", "{}")]).arg("--definitions=d.json"));
    assert!(logs_in(amqp[0], "guest", "guest"));
}

#[test]
fn a_default_user_that_comes_too_late_is_reported() {
    let folder = tempfile::tempdir().unwrap();
    assert!(start(&mut broker_in(&folder, &[])).0.stop_with(Signal::TERM).success());
    let variables = [("ARNEB_DEFAULT_USER", "admin"), ("ARNEB_DEFAULT_PASS", "late")];
    Process::spawn(broker_in(&folder, &[]).envs(variables))
        .wait_for_log("default user is not made");
}

#[test]
fn a_name_from_a_client_stays_text_in_either_log() {
    let vhost = "a\nINFO forged\u{1b}[2J\u{9b}\u{202e}z";
    for format in ["text", "json"] {
        let folder = tempfile::tempdir().unwrap();
        let process = Process::spawn(broker_in(&folder, &[]).args(["--log-format", format]));
        let ready = process.wait_for_log("ready");
        let mut words = ready.split([' ', '=', '"']);
        let amqp = words.find_map(|word| word.parse().ok()).unwrap();
        assert!(Client::connect_as(amqp, Login { vhost, ..Login::default() }).is_err());

        let line = process.wait_for_log("forged");
        assert!(line.contains("WARN") && line.contains("z not found") && line.is_ascii(), "{line}");
        assert_eq!(serde_json::from_str::<Value>(&line).is_ok(), format == "json");
    }
}

#[test]
fn systemd_is_told_when_clients_can_connect_and_its_reload_does_no_harm() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(std::time::Duration::from_mins(1))).unwrap();
    let mut command = arneb();
    command.env("NOTIFY_SOCKET", path);
    let mut broker = Broker::start_as(command, &[]);

    let mut message = [0; 64];
    let len = systemd.recv(&mut message).unwrap();
    assert_eq!(&message[..len], b"READY=1\n");
    broker.process.signal(Signal::HUP);
    broker.process.wait_for_log("SIGHUP");
    broker.client().close();
    broker.stop();
}

#[test]
fn the_packaged_file_starts_a_broker() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/arneb.toml");
    Broker::start_with(&["--config", file]).client().close();
}
