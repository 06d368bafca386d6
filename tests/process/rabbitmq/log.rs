//! The log as RabbitMQ's collectors and test harnesses read it.

use serde_json::Value;

use super::Host;
use crate::harness::eventually;

const LOG: &str = "var/log/rabbitmq/rabbit@localhost.log";

fn line_with(host: &Host, file: &str, words: &str) -> String {
    eventually("the line is in the file", || host.read(file).contains(words));
    host.read(file).lines().find(|line| line.contains(words)).unwrap().into()
}

#[test]
fn the_file_has_rabbitmqs_layout_and_tells_what_was_passed_over() {
    let host = Host::new("log.file.level = info\nhipe_compile = true");
    let node = host.start();
    assert!(node.log_in("intruder", "wrong", "/").is_err());

    let shape = line_with(&host, LOG, "intruder").replace(|it: char| it.is_ascii_digit(), "0");
    assert!(shape.starts_with("0000-00-00 00:00:00.000000+00:00 [warning] <0."), "{shape}");
    line_with(&host, LOG, "Server startup complete; 3 plugins started.");
    line_with(&host, LOG, "rabbitmq.conf, line 2: hipe_compile: passed over");
}

#[test]
fn each_output_has_its_own_level_and_format() {
    let host = Host::new(
        "log.dir = logs\nlog.file = mq.json\nlog.file.formatter = json\nlog.file.level = warning",
    );
    host.write("etc/rabbitmq/rabbitmq-env.conf", "LOG=debug");
    let node = host.start();
    let _client = node.log_in("guest", "guest", "/").unwrap();
    node.process.wait_for_log("[debug]");
    assert!(node.log_in("guest", "wrong", "/").is_err());

    let line: Value =
        serde_json::from_str(&line_with(&host, "logs/mq.json", "login refused")).unwrap();
    assert_eq!((&line["level"], &line["user"]), (&"warning".into(), &"guest".into()));
    assert!(line["msg"].is_string() && line["time"].is_string());
    assert!(!host.read("logs/mq.json").contains("ready"));
}

#[test]
fn a_start_that_fails_says_why_in_the_file_too() {
    let host = Host::new("log.file.level = info\nload_definitions = gone.json");
    host.refusal();
    assert!(line_with(&host, LOG, "gone.json").contains("[error]"));
}
