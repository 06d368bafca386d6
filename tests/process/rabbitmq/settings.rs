//! The settings that exist for RabbitMQ's keys, each by way of its key.

use arneb_amqp::Method;
use arneb_testing::{Client, Login};
use serde_json::Value;

use super::{CONF, Host, Node, PLUGINS};
use crate::harness::{Broker, Process, arneb, eventually, http_get};

fn api(node: &Node, path: &str) -> Value {
    serde_json::from_str(&http_get(node.address("http"), &format!("/api/{path}")).1).unwrap()
}

#[test]
fn the_default_user_gets_its_tags_and_permissions_and_stays_deleted() {
    let host = Host::new(
        "default_user = app\ndefault_pass = 'pass #1'\ndefault_vhost = shop\n\
         default_user_tags.monitoring = true\ndefault_permissions.configure = ^app\n\
         default_permissions.write = ^out\ndefault_permissions.read = ^in",
    );
    let node = host.start();
    assert!(node.log_in("app", "pass #1", "shop").is_ok());
    assert_eq!(host.run("rabbitmqctl list_users --silent"), "app\t[monitoring]\n");
    assert_eq!(
        host.run("rabbitmqctl list_user_permissions app --silent"),
        "shop\t^app\t^out\t^in\n"
    );
    host.run("rabbitmqctl delete_user app");
    node.stop();
    assert!(host.start().log_in("app", "pass #1", "shop").is_err());
}

#[test]
fn the_images_variables_work_for_arneb_broker_too() {
    let mut command = arneb();
    command.env("RABBITMQ_DEFAULT_USER", "app").env("RABBITMQ_DEFAULT_PASS", "ours");
    command.env("RABBITMQ_DEFAULT_VHOST", "shop");
    let broker = Broker::start_as(command, &[]);
    let app = Login { user: "app", password: "ours", vhost: "shop", ..Login::default() };
    assert!(Client::connect_as(broker.amqp, app).is_ok());
    assert_eq!(http_get(broker.http, "/api/whoami").0, 401);
}

#[test]
fn only_rabbitmq_server_gives_a_user_that_has_no_password_the_default_one() {
    let host = Host::new("");
    let mut plain = host.command("arneb");
    let mut process = Process::spawn(plain.arg("broker").env("RABBITMQ_DEFAULT_USER", "app"));
    process.wait_for_log("RABBITMQ_DEFAULT_PASS");
    assert_eq!(process.wait().code(), Some(2));
    let node = Node::start(host.server().env("RABBITMQ_DEFAULT_USER", "app"));
    assert!(node.log_in("app", "guest", "/").is_ok());
}

#[test]
fn config_takes_a_rabbitmq_conf() {
    let host = Host::new("max_message_size = 2048\nnum_acceptors.tcp = 4");
    let broker = Broker::start_with(&["--config", host.path(CONF).to_str().unwrap()]);
    let mut client = broker.client();
    client.publish(arneb_testing::Letter::to("q", &[0; 2049]));
    assert!(client.channel_error().contains("max size 2048"));
}

#[test]
fn a_folder_of_definitions_is_imported_in_order_and_no_default_user_is_made() {
    let host = Host::new("load_definitions = definitions\ndefault_user = app\ndefault_pass = ours");
    host.write("definitions/1.json", r#"{"vhosts": [{"name": "shop"}]}"#);
    host.write(
        "definitions/2.json",
        r#"{"queues": [{"name": "q", "vhost": "shop", "durable": true}]}"#,
    );
    host.write("definitions/.2.json.swp", "an editor's");
    let _node = host.start();
    assert_eq!(host.run("rabbitmqctl list_queues -p shop --silent name"), "q\n");
    assert_eq!(host.run("rabbitmqctl list_users --silent"), "");
}

#[test]
fn new_vhosts_and_passwords_get_the_configured_defaults() {
    let host = Host::new(
        "default_queue_type = quorum\npassword_hashing_module = rabbit_password_hashing_sha512",
    );
    let node = host.start();
    host.run("rabbitmqctl add_vhost later");
    host.run("rabbitmqctl add_user later password");
    for (vhost, user) in [("%2F", "guest"), ("later", "later")] {
        assert_eq!(api(&node, &format!("vhosts/{vhost}"))["default_queue_type"], "quorum");
        let user = api(&node, &format!("users/{user}"));
        assert_eq!(user["hashing_algorithm"], "rabbit_password_hashing_sha512");
    }
}

#[test]
fn only_the_listed_mechanisms_are_offered_and_taken() {
    let host = Host::new("auth_mechanisms.1 = AMQPLAIN");
    let node = host.start();
    let amqp = node.address("amqp");
    let start = Client::bare(amqp).unwrap().greet().unwrap();
    assert!(matches!(start.method(), Method::ConnectionStart { mechanisms: b"AMQPLAIN", .. }));
    for (mechanism, is_taken) in [("AMQPLAIN", true), ("PLAIN", false), ("ANONYMOUS", false)] {
        let login = Login { mechanism, ..Login::default() };
        assert_eq!(Client::connect_as(amqp, login).is_ok(), is_taken, "{mechanism}");
    }
}

#[test]
fn a_node_takes_only_so_many_connections_and_channels() {
    let host = Host::new("connection_max = 2\nchannel_max_per_node = 2");
    let node = host.start();
    let connect = || node.log_in("guest", "guest", "/");
    let (mut first, _second) = (connect().unwrap(), connect().unwrap());
    assert!(connect().err().unwrap().to_string().contains("node connection limit (2) is reached"));
    assert!(first.open_channel(2).unwrap_err().to_string().contains("on this node"));
    drop(first);
    eventually("there is room again", || connect().is_ok());
}

#[test]
fn the_http_keys_reach_both_listeners() {
    let host =
        Host::new("management.path_prefix = /mq/\nprometheus.return_per_object_metrics = true");
    host.write(PLUGINS, "[rabbitmq_management,rabbitmq_prometheus].");
    let node = host.start();
    node.log_in("guest", "guest", "/").unwrap().queue("mail", &[]);
    assert_eq!(
        ["/mq/api/whoami", "/api/whoami"].map(|it| http_get(node.address("http"), it).0),
        [200, 404]
    );
    assert!(http_get(node.address("prometheus"), "/metrics").1.contains(r#"queue="mail""#));
}
