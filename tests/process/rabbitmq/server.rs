//! How `rabbitmq-server` starts, and when it does not.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use arneb_speakers::Speaker;
use arneb_testing::{Client, Login};
use rustix::process::{Pid, Signal, kill_process};

use super::{CONF, Host, Node, PID, PLUGINS};
use crate::harness::{Process, arneb, eventually, http_get};
use crate::protocols::{Caller, make_queue};

#[test]
fn every_file_and_variable_has_its_say_in_rabbitmqs_order() {
    let host =
        Host::new("\u{feff}channel_max = 1\r\nframe_max = 4KB # small\r\ncluster_name = first\r\n");
    host.write("etc/rabbitmq/conf.d/50-site.conf", "channel_max = $(CHANNELS)");
    host.write("etc/rabbitmq/conf.d/60-old.conf.off", "channel_max = 3");
    host.write("etc/rabbitmq/advanced.config", "[{rabbit, [{cluster_name, <<\"last\">>}]}].");
    host.write("etc/rabbitmq/rabbitmq-env.conf", "export CHANNELS=2\r\nMNESIA_BASE=$HOME/disk\r\n");
    let node = host.start();

    let connect = |frame_max, channel_max| {
        Client::connect_as(
            node.address("amqp"),
            Login { frame_max, channel_max, ..Login::default() },
        )
    };
    assert!(connect(4096, 2).is_ok() && connect(4097, 2).is_err() && connect(4096, 3).is_err());
    assert_eq!(http_get(node.address("http"), "/api/cluster-name").1, r#"{"name":"last"}"#);
    assert!(
        host.path("disk/rabbit@localhost/broker").is_dir() && host.path(".erlang.cookie").is_file()
    );
    assert!(host.path("disk/rabbit@localhost.pid").is_file());
    node.stop();
}

#[test]
fn arnebs_own_variables_and_flags_win() {
    let host = Host::new("default_vhost = theirs\ncluster_name = theirs");
    let node =
        Node::start(host.server().env("ARNEB_DEFAULT_VHOST", "ours").arg("--cluster-name=ours"));
    assert!(node.log_in("guest", "guest", "ours").is_ok());
    assert!(http_get(node.address("http"), "/api/cluster-name").1.contains("ours"));
}

#[test]
fn a_plugin_opens_its_port_and_one_that_arneb_lacks_is_named() {
    let host = Host::new("");
    host.write(PLUGINS, "[rabbitmq_prometheus].");
    let node = host.start();
    assert!(!node.ready_line.contains("http="), "{}", node.ready_line);
    assert!(http_get(node.address("prometheus"), "/metrics").1.contains("rabbitmq_queues"));

    host.write(PLUGINS, "[rabbitmq_management,\n rabbitmq_tracing].");
    assert!(
        host.refusal().contains("enabled_plugins, line 2: Arneb has no plugin rabbitmq_tracing")
    );
}

#[test]
fn a_wrong_setting_exits_with_2_and_makes_no_data_folder() {
    for (conf, words) in [
        ("\nchannel_max = plenty", "rabbitmq.conf, line 2: channel_max: expected a whole number"),
        ("heartbeat = 70000", "rabbitmq.conf, line 1: heartbeat: expected whole seconds"),
        ("auth_backends.1 = dummy", "line 1: auth_backends.1: expected one of internal, oauth2"),
        ("listeners.ssl.1 = 127.0.0.1:0\nssl_options.certfile = gone.pem", "gone.pem"),
        ("load_definitions = gone.json", "gone.json"),
        ("log.file = /dev/null/rabbit.log", "cannot write the log file"),
    ] {
        let host = Host::new(conf);
        let message = host.refusal();
        assert!(message.contains(words), "{message}");
        let detached = host.server().arg("-detached").output().unwrap();
        assert_eq!(detached.status.code(), Some(2), "{conf}");
        assert!(String::from_utf8_lossy(&detached.stderr).contains(words), "{conf}");
        assert!(!host.path("var/lib/rabbitmq/mnesia").exists());
    }
}

#[test]
fn a_folder_with_rabbitmqs_data_is_left_alone() {
    let host = Host::new("");
    host.write("var/lib/rabbitmq/mnesia/rabbit@localhost/msg_stores/vhosts/a", "a message");
    assert!(host.refusal().contains("holds RabbitMQ's data"));
    assert_eq!(
        fs::read_dir(host.path("var/lib/rabbitmq/mnesia/rabbit@localhost")).unwrap().count(),
        1
    );
}

#[test]
fn a_detached_server_goes_on_behind_its_pid_file_unless_a_setting_is_wrong() {
    /// Stops the server even if the test fails
    struct Detached(Pid);
    impl Drop for Detached {
        fn drop(&mut self) {
            _ = kill_process(self.0, Signal::TERM);
        }
    }

    let host = Host::new("heartbeat = often");
    assert_eq!(host.server().arg("-detached").output().unwrap().status.code(), Some(2));
    host.write(CONF, "");
    host.run("rabbitmq-server -detached");
    eventually("there is a pid file", || !host.read(PID).is_empty());
    let server = Detached(Pid::from_raw(host.read(PID).parse().unwrap()).unwrap());
    host.run(&format!("rabbitmqctl wait {PID}"));
    assert_eq!(rustix::process::getsid(Some(server.0)).unwrap(), server.0);
    drop(server);
    eventually("the pid file has gone", || !host.path(PID).exists());
}

#[test]
fn metrics_need_a_login_on_the_management_port_and_none_on_their_own() {
    fn anonymous_status(address: SocketAddr, path: &str) -> String {
        let (mut stream, mut start) = (TcpStream::connect(address).unwrap(), [0; 12]);
        write!(stream, "GET {path} HTTP/1.1\r\nhost: {address}\r\n\r\n").unwrap();
        stream.read_exact(&mut start).unwrap();
        String::from_utf8_lossy(&start[9..]).into()
    }

    let host = Host::new("");
    host.write(PLUGINS, "[rabbitmq_management,rabbitmq_prometheus].");
    let node = host.start();
    let ports = ["http", "prometheus"].map(|it| node.address(it));
    for path in ["", "/memory-breakdown", "/detailed", "/per-object"] {
        let path = format!("/metrics{path}");
        assert_eq!(ports.map(|it| anonymous_status(it, &path)), ["401", "200"], "{path}");
        assert_eq!(http_get(ports[0], &path).0, 200, "{path}");
    }
}

#[test]
fn a_short_cookie_and_a_user_with_the_default_password_are_warned_of() {
    let host = Host::new("default_user = app");
    let process = Process::spawn(host.server().env("RABBITMQ_ERLANG_COOKIE", "short"));
    for words in ["given no password", "short cookie"] {
        let line = process.wait_for_log(words);
        assert!(line.to_lowercase().contains("warn"), "{line}");
    }
}

#[test]
fn the_service_can_read_the_plugins_that_were_enabled_under_a_strict_umask() {
    let host = Host::new("");
    fs::remove_dir_all(host.path("etc")).unwrap();
    std::os::unix::fs::symlink(arneb().get_program(), host.path("rabbitmq-plugins")).unwrap();
    let line = "umask 077 && ./rabbitmq-plugins enable --offline rabbitmq_management";
    let mut shell = Command::new("sh");
    shell.args(["-c", line]).current_dir(host.path("")).env_clear();
    shell.env("SYS_PREFIX", host.path("")).env("HOME", host.path(""));
    assert!(shell.output().unwrap().status.success());
    let mode = |name| fs::metadata(host.path(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!(["etc", "etc/rabbitmq", PLUGINS].map(mode), [0o755, 0o755, 0o644]);
}

#[test]
fn a_running_node_serves_a_protocol_once_its_plugin_is_enabled() {
    let host = Host::new("mqtt.listeners.tcp.1 = 127.0.0.1:0");
    let node = host.start();
    let port = || {
        let overview = http_get(node.address("http"), "/api/overview").1;
        let overview: serde_json::Value = serde_json::from_str(&overview).unwrap();
        overview["listeners"].as_array()?.iter().find(|it| it["protocol"] == "mqtt")?["port"]
            .as_u64()
    };
    assert_eq!(port(), None);
    host.run("rabbitmq-plugins enable rabbitmq_mqtt");
    let (speaker, address) =
        (Speaker::Mqtt { qos: 1 }, ([127, 0, 0, 1], port().unwrap() as u16).into());
    make_queue(&mut Client::connect(node.address("amqp")), speaker);
    assert!(Caller::connect(speaker, address, arneb_speakers::Login::GUEST).deliver(1));
    host.run("rabbitmq-plugins disable rabbitmq_mqtt");
    assert_eq!(port(), None);
}
