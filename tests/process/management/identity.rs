//! What clients learn when they ask who the broker is. `interop/run celery` has one that acts on it.

use arneb_amqp::Method;
use arneb_testing::Client;
use serde_json::{Value, json};

use super::ctl::ctl;
use super::{Http, start};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[test]
fn clients_are_told_rabbitmqs_name_and_version_with_arnebs_beside_them() {
    let (broker, admin, _client) = start();
    let expected = ["RabbitMQ", "4.2.5", "Arneb", VERSION];
    let greeting = Client::bare(broker.amqp).unwrap().greet().unwrap();
    let Method::ConnectionStart { server_properties, .. } = greeting.method() else {
        panic!("it began with {}", greeting.method().name());
    };
    let keys = ["product", "version", "implementation", "implementation_version"];
    assert_eq!(keys.map(|key| server_properties.get(key).unwrap().as_str().unwrap()), expected);

    let overview = admin.get("overview");
    let keys = ["product_name", "product_version", "implementation", "implementation_version"];
    assert_eq!(keys.map(|key| overview[key].as_str().unwrap()), expected);
    assert_eq!(overview["disable_stats"], false);
    let challenge = Http::anonymous(&broker).call("GET overview", Value::Null);
    assert_eq!(challenge.header("www-authenticate"), Some(r#"Basic realm="RabbitMQ Management""#));
}

#[test]
fn an_operator_is_told_arnebs_name_and_version() {
    let (broker, _admin, _client) = start();
    let status = ctl(&broker, "status");
    let lines = format!("Product name: Arneb\nProduct version: {VERSION}\nRabbitMQ version: 4.2.5");
    assert!(status.contains(&lines), "{status}");
    assert!(broker.ready_line.contains(&format!("arneb_version=\"{VERSION}\"")));
}

#[test]
fn the_feature_flags_that_clients_need_are_enabled_and_no_other_can_be() {
    let (_broker, admin, _client) = start();
    let flags = admin.get("feature-flags?columns=name,state");
    for name in ["stream_queue", "quorum_queue", "rabbitmq_4.2.0"] {
        assert!(flags.as_array().unwrap().contains(&json!({"name": name, "state": "enabled"})));
        assert_eq!(admin.call(&format!("PUT feature-flags/{name}/enable"), json!({})).status, 204);
    }
    admin
        .call("PUT feature-flags/no_such_flag/enable", json!({}))
        .assert_refused(400, "unsupported");
}

#[test]
fn a_quorum_queue_shows_the_delivery_limit_that_holds() {
    let (_broker, admin, _client) = start();
    // The queue's own limit, its policy's, and what RabbitMQ 4.2.5 shows.
    for (own, given, shown) in [
        (None, None, json!(20)),
        (Some(-1), None, json!("unlimited")),
        (None, Some(-1), json!("unlimited")),
        (Some(-1), Some(7), json!(7)),
        (Some(5), Some(-1), json!(5)),
    ] {
        let mut arguments = json!({"x-queue-type": "quorum"});
        own.inspect(|&limit| arguments["x-delivery-limit"] = limit.into());
        admin.must("PUT vhosts/v", Value::Null);
        admin.must("PUT queues/v/q", json!({"durable": true, "arguments": arguments}));
        if let Some(limit) = given {
            let policy = json!({"pattern": "q", "definition": {"delivery-limit": limit}});
            admin.must("PUT policies/v/p", policy);
        }
        assert_eq!(admin.get("queues/v/q")["delivery_limit"], shown);
        assert_eq!(admin.get("queues/v")[0]["delivery_limit"], shown);
        admin.delete("vhosts/v");
    }
    admin.must("PUT queues/%2F/classic", json!({}));
    assert_eq!(admin.get("queues/%2F/classic").get("delivery_limit"), None);
}
