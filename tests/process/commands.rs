//! The commands that use the control socket: `arneb ctl`, and RabbitMQ's names for it.
//! `interop/run deployers` takes them through whole deployments.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Output;

use arneb_testing::{Client, Login};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Broker, arneb, eventually};

/// Where commands run. It has no cookie, so none of them goes beyond the control socket
struct Machine {
    root: TempDir,
    data_dir: PathBuf,
}

impl Machine {
    fn of(broker: &Broker) -> Self {
        Self { data_dir: broker.data_dir(), ..Self::without_node() }
    }

    fn without_node() -> Self {
        let root = tempfile::tempdir().unwrap();
        Self { data_dir: root.path().join("data"), root }
    }

    /// `''` is an empty word
    fn run(&self, line: &str) -> Output {
        let mut words = line.split(' ').map(|word| if word == "''" { "" } else { word });
        let mut command = arneb();
        command.arg0(words.next().unwrap()).args(words).env_clear();
        command.env("HOME", self.root.path()).env("SYS_PREFIX", self.root.path());
        command.env("ARNEB_DATA_DIR", &self.data_dir).output().unwrap()
    }

    #[track_caller]
    fn prints(&self, line: &str) -> String {
        let Output { status, stdout, stderr } = self.run(line);
        assert!(status.success(), "{line}: {}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.prints(&format!("{line} --formatter json"))).unwrap()
    }

    /// Returns the error
    #[track_caller]
    fn fails(&self, line: &str, code: i32) -> String {
        let Output { status, stderr, .. } = self.run(line);
        let error = String::from_utf8(stderr).unwrap();
        assert_eq!(status.code(), Some(code), "{line}: {error}");
        error
    }
}

#[test]
fn the_local_administrator_needs_no_account_and_leaves_none() {
    let broker = Broker::start();
    let machine = Machine::of(&broker);
    machine.prints("arneb ctl delete_user guest");
    machine.fails(&format!("arneb ctl --api http://guest:guest@{} list_users", broker.http), 77);
    for line in
        ["add_vhost cell1", "add_user nova secret", "set_permissions -p cell1 nova .* .* .*"]
    {
        machine.prints(&format!("rabbitmqctl {line}"));
    }
    let login = Login { user: "nova", password: "secret", vhost: "cell1", ..Login::default() };
    let mut nova = Client::connect_as(broker.amqp, login).unwrap();
    nova.queue("q", &[]);
    nova.fill("q", &["a"]);
    nova.sync();
    machine.prints("arneb ctl purge_queue -p cell1 q");
    assert_eq!(nova.count("q"), Some(0));
    assert_eq!(machine.prints("arneb ctl -s list_users"), "nova\t[]\n");
    assert_eq!(machine.prints("arneb ctl -s list_permissions -p cell1"), "nova\t.*\t.*\t.*\n");
}

#[test]
fn a_password_is_judged_although_the_socket_takes_no_login() {
    let broker = Broker::start();
    let machine = Machine::of(&broker);
    let hash = machine.prints("rabbitmqctl -q hash_password secret");
    machine.prints(&format!("rabbitmqctl add_user nova {} --pre-hashed-password", hash.trim()));
    machine.prints("rabbitmqctl add_user keyless ''");
    machine.prints("rabbitmqctl authenticate_user nova secret");
    for login in ["nova other", "nova ''", "keyless ''", "nobody secret"] {
        machine.fails(&format!("rabbitmqctl authenticate_user {login}"), 65);
    }
}

#[test]
fn a_verb_for_the_node_never_goes_to_the_socket_when_an_api_is_named() {
    let broker = Broker::start();
    let machine = Machine::of(&broker);
    let error = machine.fails(&format!("arneb ctl --api http://{} stop_app", broker.http), 64);
    assert!(error.contains("--data-dir"), "{error}");
    machine.prints("rabbitmq-diagnostics check_running");
}

#[test]
fn a_stopped_broker_answers_pings_and_keeps_its_data_until_it_is_reset() {
    let mut broker = Broker::start();
    let machine = Machine::of(&broker);
    machine.prints("rabbitmqctl add_vhost kept");
    machine.fails("rabbitmqctl reset", 64);
    machine.prints("rabbitmqctl stop_app");
    machine.prints("rabbitmq-diagnostics ping");
    machine.fails("rabbitmq-diagnostics check_running", 69);
    machine.fails("rabbitmqctl list_vhosts", 64);
    machine.prints("rabbitmqctl start_app");
    assert_eq!(machine.prints("rabbitmqctl -s list_vhosts"), "/\nkept\n");

    for verb in ["stop_app", "reset", "start_app"] {
        machine.prints(&format!("rabbitmqctl {verb}"));
    }
    assert_eq!(machine.prints("rabbitmqctl -s list_vhosts"), "/\n");
    machine.prints("rabbitmqctl shutdown");
    assert!(broker.process.has_ended() && broker.process.wait().success());
}

#[test]
fn an_alarm_fails_its_checks_in_json_on_standard_error() {
    let broker = Broker::start();
    let (machine, check) = (Machine::of(&broker), "rabbitmq-diagnostics check_local_alarms");
    machine.prints("rabbitmqctl set_disk_free_limit 900000GB");
    eventually("the check fails", || !machine.run(check).status.success());
    let error = machine.fails(&format!("{check} --formatter json"), 69);
    let error: Value = serde_json::from_str(&error).unwrap();
    assert_eq!(
        (&error["result"], &error["alarms"][0]["resource"]),
        (&json!("error"), &json!("disk"))
    );
    assert_eq!(machine.json("rabbitmqctl cluster_status")["alarms"], error["alarms"]);

    machine.prints("rabbitmqctl set_disk_free_limit 2MiB");
    eventually("the check passes", || machine.run(check).status.success());
    machine.prints("rabbitmqctl set_vm_memory_high_watermark absolute 3GB");
    let status = machine.json("rabbitmqctl status");
    assert_eq!(status["disk_free_limit"], 2 << 20);
    assert_eq!(status["vm_memory_high_watermark_limit"], 3_000_000_000_u64);
}

#[test]
fn the_log_level_changes_while_the_broker_runs() {
    let broker = Broker::start();
    let machine = Machine::of(&broker);
    for line in ["set_log_level none", "suspend_listeners", "set_log_level info", "stop_app"] {
        machine.prints(&format!("rabbitmqctl {line}"));
    }
    let [first, next] = [(); 2].map(|()| broker.process.wait_for_log("has given an order"));
    assert!(first.contains("SetLogLevel") && next.contains("StopApp"), "{first}\n{next}");
}

#[test]
fn a_verb_for_replicas_succeeds_only_where_its_goal_holds() {
    let broker = Broker::start();
    let machine = Machine::of(&broker);
    machine.prints("rabbitmqctl update_vhost_metadata / --default-queue-type quorum");
    broker.client().queue("q", &[]);
    let members = machine.json("rabbitmq-queues quorum_status q");
    let node = members[0]["Node Name"].as_str().unwrap();
    machine.prints(&format!("rabbitmq-queues add_member q {node}"));
    machine.fails(&format!("rabbitmq-queues delete_member q {node}"), 69);
    machine.fails(&format!("rabbitmq-streams add_replica q {node}"), 69);
    machine.fails(&format!("rabbitmq-queues add_member missing {node}"), 65);
    machine.fails("rabbitmq-queues add_member q rabbit@elsewhere", 64);
    machine.prints("rabbitmq-queues shrink rabbit@elsewhere");
}

#[test]
fn each_formatter_keeps_a_name_in_its_cell() {
    let broker = Broker::start();
    let machine = Machine::of(&broker);
    assert_eq!(machine.json("rabbitmqctl add_vhost é,\"\n")["result"], "ok");
    let list = |format| machine.prints(&format!("rabbitmqctl -q list_vhosts --formatter {format}"));
    assert_eq!(list("csv"), "\"name\"\n\"/\"\n\"é,\"\"\\n\"\n");
    let table = "┌───────┐\n│ name  │\n├───────┤\n│ /     │\n│ é,\"\\n │\n└───────┘\n";
    assert_eq!(list("pretty_table"), table);
    assert!(machine.prints("rabbitmqctl report").contains("Listing queues for vhost é,\"\\n ..."));
}

#[test]
fn with_no_node_the_statuses_are_rabbitmqs_and_nothing_is_made() {
    let machine = Machine::without_node();
    assert_eq!(machine.prints("rabbitmqctl --version"), "4.2.5\n");
    assert!(machine.prints("/usr/sbin/rabbitmq-upgrade help").contains("drain"));
    machine.fails("rabbitmqctl no_such_verb", 64);
    machine.fails("arneb ctl no_such_verb", 2);
    for verb in ["status", "await_startup", "shutdown", "wait --pid 2147483647"] {
        machine.fails(&format!("rabbitmqctl {verb}"), 69);
    }
    machine.prints("rabbitmqctl stop --idempotent");
    assert!(machine.fails("rabbitmqctl force_boot", 69).contains("force_boot is not supported"));
    assert!(!machine.fails("rabbitmqctl eval f(\"hunter2\").", 69).contains("hunter2"));
    assert_eq!(fs::read_dir(&machine.root).unwrap().count(), 0);
}

#[test]
fn a_plugin_that_arneb_lacks_is_refused_by_name_and_can_be_disabled() {
    let machine = Machine::without_node();
    let file = machine.root.path().join("etc/rabbitmq/enabled_plugins");
    machine.prints("rabbitmq-plugins --offline enable rabbitmq_prometheus");
    let before = "% Ours\n[rabbitmq_top, rabbitmq_management].\n";
    fs::write(&file, before).unwrap();
    let error = machine.fails("rabbitmq-plugins enable rabbitmq_prometheus rabbitmq_tracing", 70);
    assert!(error.contains("no plugin rabbitmq_tracing"), "{error}");
    machine.fails("rabbitmq-plugins enable --online rabbitmq_prometheus", 64);
    assert_eq!(fs::read_to_string(&file).unwrap(), before);

    let enabled = || machine.prints("rabbitmq-plugins list -E -m -q");
    assert_eq!(enabled(), "rabbitmq_management\nrabbitmq_top\n");
    machine.prints("rabbitmq-plugins disable rabbitmq_top rabbitmq_management_agent");
    assert_eq!(enabled(), "", "the management plugin needs its agent");
}
