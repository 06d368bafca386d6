//! What monitoring and provisioning tools read of the API. The suite `monitoring` asks RabbitMQ too.

use arneb_testing::Letter;
use serde_json::{Value, json};

use super::start;

#[test]
fn a_binding_has_the_key_that_rabbitmq_gives_it() {
    let (_broker, admin, mut client) = start();
    client.queue("pdf", &[]);
    let path = "bindings/%2F/e/amq.headers/q/pdf";
    let form = json!({"routing_key": "k", "arguments": {"x-match": "all", "n": 1}});
    assert_eq!(admin.must(&format!("POST {path}"), form).header("location"), Some("pdf/k~D79veA"));
    assert_eq!(admin.get(path)[0]["properties_key"], "k~D79veA");
    admin.delete(&format!("{path}/k~D79veA"));
    assert_eq!(admin.get(path), json!([]));
}

#[test]
fn a_queue_tells_what_is_persistent_and_whether_its_consumers_keep_up() {
    let (_broker, admin, mut client) = start();
    client.queue("q", &[]);
    client.publish(Letter::to("q", "kept"));
    client.publish(Letter::to("q", "passing").transient());
    client.get("q").unwrap();
    let fields =
        "messages_persistent,message_bytes_persistent,messages_ready_ram,consumer_capacity";
    assert_eq!(
        admin.get(&format!("queues/%2F/q?columns={fields}")),
        json!({"messages_persistent": 1, "message_bytes_persistent": 4, "messages_ready_ram": 1, "consumer_capacity": 0.0})
    );

    client.queue("served", &[]);
    client.consume("served", "tag", &[]);
    assert_eq!(admin.get("queues/%2F/served")["consumer_utilisation"], 1.0);
}

#[test]
fn the_parts_of_a_nodes_memory_add_up() {
    let (_broker, admin, _client) = start();
    let name = admin.get("nodes")[0]["name"].take();
    let memory = admin.get(&format!("nodes/{}/memory", name.as_str().unwrap()))["memory"].take();
    let sum: u64 = memory.as_object().unwrap().values().filter_map(Value::as_u64).sum();
    assert!(sum > 0 && memory["total"]["rss"] == sum, "{memory}");
    assert_eq!(admin.call("GET nodes/nobody/memory", Value::Null).status, 404);
}

#[test]
fn tracing_stays_as_it_is_until_a_put_or_an_import_names_it() {
    let (_broker, admin, _client) = start();
    let is_traced_after = |request, body| {
        admin.must(request, body);
        admin.get("vhosts/v")["tracing"] == true
    };
    assert!(is_traced_after("PUT vhosts/v", json!({"tracing": true})));
    assert!(is_traced_after("PUT vhosts/v", json!({"description": "ours"})));
    assert!(!is_traced_after("PUT vhosts/v", json!({"tracing": false})));
    assert!(is_traced_after(
        "POST definitions",
        json!({"vhosts": [{"name": "v", "tracing": true}]})
    ));
}

#[test]
fn a_refusal_begins_with_the_words_that_clients_match_on() {
    let (_broker, admin, _client) = start();
    let rights = json!({"configure": "", "write": "", "read": ""});
    for (request, body, words) in [
        (
            "PUT policies/%2F/p",
            json!({"pattern": "", "definition": {"odd": 1}}),
            "Validation failed",
        ),
        ("PUT policies/%2F/p", json!({"pattern": "(", "definition": {}}), "Validation failed"),
        ("PUT vhost-limits/%2F/odd", json!({"value": 1}), "Validation failed"),
        ("PUT queues/nowhere/q", json!({}), "vhost_not_found"),
        ("PUT permissions/%2F/nobody", rights, "vhost_or_user_not_found"),
    ] {
        let reason = admin.call(request, body).json()["reason"].take();
        assert!(reason.as_str().unwrap().starts_with(words), "{request}: {reason}");
    }
}
