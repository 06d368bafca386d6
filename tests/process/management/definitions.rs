//! Importing definitions. `interop/run definitions` moves them between real brokers.

use std::fs;

use serde_json::{Value, json};

use super::ctl::ctl;
use super::{Http, column, connect, start};

/// In the shapes of RabbitMQ 3.8, with its mirroring and some plugins
fn old_export(hash: &Value) -> Value {
    json!({
        "rabbit_version": "3.8.2",
        "users": [{"name": "nova", "password_hash": hash, "tags": "monitoring,management"}],
        "vhosts": [{"name": "/"}],
        "permissions": [{"user": "nova", "vhost": "/", "configure": ".*", "write": ".*", "read": ".*"}],
        "parameters": [{"component": "shovel", "vhost": "/", "name": "out", "value": {"src-uri": "amqp://u:hunter2@", "src-protocol": "amqp10"}}],
        "policies": [
            {"vhost": "/", "name": "ha", "pattern": "", "definition": {"ha-mode": "all"}},
            {"vhost": "/", "name": "ttl", "pattern": "q", "priority": 1, "definition": {"ha-mode": "all", "message-ttl": 5}},
        ],
        "queues": [{"name": "q", "vhost": "/", "durable": true, "auto_delete": false, "arguments": {}}],
        "exchanges": [{"name": "hash", "vhost": "/", "type": "x-recent-history", "arguments": []}],
        "bindings": [
            {"source": "hash", "vhost": "/", "destination": "q", "destination_type": "queue", "routing_key": "1"},
            {"source": "amq.topic", "vhost": "/", "destination": "q", "destination_type": "queue", "routing_key": "#"},
        ],
    })
}

#[test]
fn an_old_export_imports_and_ctl_names_what_is_left_out() {
    let (broker, admin, _client) = start();
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("old.json");
    fs::write(&file, old_export(&admin.get("users/guest")["password_hash"]).to_string()).unwrap();
    let said = ctl(&broker, &format!("import_definitions {}", file.display()));
    assert!(!said.contains("hunter2"), "{said}");
    for left_out in [
        "shovel parameter 'out'",
        "ha-mode of policy 'ha'",
        "ha-mode of policy 'ttl'",
        "x-recent-history",
        "from 'hash'",
    ] {
        assert!(said.contains(left_out), "no {left_out} in {said}");
    }

    assert_eq!(connect(&broker, "nova").unwrap().count("q"), Some(0));
    assert_eq!(admin.get("users/nova")["tags"], json!(["monitoring", "management"]));
    assert_eq!(admin.get("queues/%2F/q")["effective_policy_definition"], json!({"message-ttl": 5}));
    assert_eq!(column(&admin.get("definitions")["bindings"], "source"), json!(["amq.topic"]));
}

#[test]
fn one_fault_anywhere_and_nothing_is_imported() {
    let (_broker, admin, _client) = start();
    let (before, hash) =
        (admin.get("definitions"), admin.get("users/guest")["password_hash"].take());
    for (place, value, named) in [
        ("/bindings/1/destination", json!("typo"), "typo"),
        ("/queues/0/arguments", json!({"x-message-ttl": "soon"}), "x-message-ttl"),
        ("/queues/0/durable", json!(7), "queues[0]"),
        ("/queues/0/vhost", json!("nowhere"), "nowhere"),
        ("/permissions/0/read", json!("("), "permissions[0]"),
        ("/permissions/0/user", json!("nobody"), "nobody"),
        ("/users/0/password_hash", json!("short"), "user 'nova'"),
        ("/policies/1/definition", json!({"max-lenght": 1}), "max-lenght"),
    ] {
        let mut file = old_export(&hash);
        *file.pointer_mut(place).unwrap() = value;
        admin.call("POST definitions", file).assert_refused(400, named);
        assert_eq!(admin.get("definitions"), before, "{place}");
    }
}

#[test]
fn an_export_by_rabbitmqctl_imports_with_its_pairs_and_loose_ends() {
    let (_broker, admin, _client) = start();
    let file = json!({
        "rabbitmq_version": "4.2.5",
        "vhosts": [{"name": "v", "limits": [["max-queues", 500]]}],
        "bindings": [{"vhost": "v", "source": "amq.topic", "destination": "inner", "destination_type": "exchange"}],
    });
    let warnings = admin.must("POST definitions", file).json()["warnings"].take();
    assert!(warnings[0].as_str().unwrap().contains("no exchange 'inner'"), "{warnings}");
    assert_eq!(admin.get("vhost-limits/v")[0]["value"], json!({"max-queues": 500}));
}

#[test]
fn one_vhosts_export_furnishes_another() {
    let (_broker, admin, mut client) = start();
    client.queue("q", &[("x-queue-type", "quorum".into())]);
    client.exchange("x", "topic", &[]);
    client.bind("q", "x", "a.#");
    admin.must("PUT vhost-limits/%2F/max-queues", json!({"value": 5}));
    admin.must("PUT vhosts/copy", json!({}));
    let original = admin.get("definitions/%2F");
    assert_eq!(admin.call("POST definitions/copy", original.clone()).status, 204);
    let copy = admin.get("definitions/copy");
    for list in ["queues", "exchanges", "bindings", "parameters"] {
        assert_eq!((&copy[list], copy[list].as_array().unwrap().len()), (&original[list], 1));
    }
}

#[test]
fn a_policy_that_a_later_one_in_the_file_outranks_drops_nothing() {
    let (mut broker, admin, mut client) = start();
    client.queue("q", &[]);
    client.fill("q", &["a", "b", "c"]);
    client.sync();
    let policies = json!([
        {"name": "short", "pattern": "", "priority": 0, "definition": {"max-length": 1}},
        {"name": "long", "pattern": "q", "priority": 1, "definition": {"max-length": 9}},
    ]);
    admin.must("POST definitions/%2F", json!({"policies": policies}));
    assert_eq!(client.count("q"), Some(3));

    let mut client = broker.crash_and_restart();
    assert_eq!(Http::user(&broker, "guest").get("queues/%2F/q")["policy"], "long");
    assert_eq!(client.drain_texts("q"), ["a", "b", "c"]);
}
