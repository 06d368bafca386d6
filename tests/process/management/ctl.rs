//! `arneb ctl` on Arneb. `interop/run ctl` compares each verb with rabbitmqctl.

use std::process::Output;

use arneb_testing::{Client, Login};

use super::start;
use crate::harness::{Broker, arneb};

fn run(broker: &Broker, line: &str) -> Output {
    let api = format!("http://guest:guest@{}", broker.http);
    arneb().args(["ctl", "--silent", "--api", &api]).args(line.split(' ')).output().unwrap()
}

/// Runs a verb that must succeed, and returns only the data that it prints
#[track_caller]
pub(super) fn ctl(broker: &Broker, line: &str) -> String {
    let output = run(broker, line);
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_deployment_script_sets_a_service_up() {
    let (broker, _admin, _client) = start();
    for line in [
        "await_startup",
        "add_vhost cell1",
        "add_user nova first",
        "change_password nova second",
        "set_user_tags nova monitoring",
        "set_permissions -p cell1 nova .* .* .*",
        r#"set_policy -p cell1 cap ^q {"max-length":2} --apply-to queues"#,
    ] {
        ctl(&broker, line);
    }
    let login = Login { user: "nova", password: "second", vhost: "cell1", ..Login::default() };
    let mut nova = Client::connect_as(broker.amqp, login).unwrap();
    nova.queue("q", &[]);
    nova.fill("q", &["a", "b", "c"]);
    nova.sync();
    assert_eq!(ctl(&broker, "list_users"), "guest\t[administrator]\nnova\t[monitoring]\n");
    assert_eq!(ctl(&broker, "list_queues -p cell1 name messages policy"), "q\t2\tcap\n");
    assert!(ctl(&broker, "status").contains(broker.data_dir().to_str().unwrap()));
}

#[test]
fn a_vhost_outlives_every_deletion_while_it_is_protected() {
    let (broker, _admin, _client) = start();
    ctl(&broker, "add_vhost v");
    ctl(&broker, "enable_vhost_deletion_protection v");
    assert_eq!(run(&broker, "delete_vhost v").status.code(), Some(69));
    ctl(&broker, "disable_vhost_deletion_protection v");
    ctl(&broker, "delete_vhost v");
    assert_eq!(run(&broker, "enable_vhost_deletion_protection v").status.code(), Some(65));
}

#[test]
fn a_name_of_dots_is_refused_and_nothing_changes() {
    let (broker, _admin, mut client) = start();
    for queue in [".", "..", "contents"] {
        client.queue(queue, &[]);
        client.fill(queue, &["a"]);
    }
    client.sync();
    for line in ["purge_queue .", "delete_queue ..", "purge_queue -p .. contents", "delete_vhost ."]
    {
        assert_eq!(run(&broker, line).status.code(), Some(64), "{line}");
    }
    assert_eq!(ctl(&broker, "list_queues"), ".\t1\n..\t1\ncontents\t1\n");
}

#[test]
fn messages_are_peeked_at_moved_and_purged() {
    let (broker, _admin, mut client) = start();
    ["q", "to"].iter().for_each(|queue| client.queue(queue, &[]));
    client.fill("q", &["a", "b\u{1b}", "c"]);
    client.sync();
    let peeked = ctl(&broker, "peek_messages q --offset 1 --count 1");
    assert!(peeked.ends_with("\t2\tstring\tb\\u{1b}\n"), "{peeked}");
    ctl(&broker, "move_messages q --to-queue to --count 2");
    ctl(&broker, "purge_queue q");
    assert_eq!(client.drain_texts("to"), ["a", "b\u{1b}"]);
    assert_eq!(client.count("q"), Some(0));
}
