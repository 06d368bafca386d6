//! An import changes neither the policy that a queue gets, nor its type.

use arneb_testing::Letter;
use serde_json::{Value, json};

use super::{Http, column, start};

/// A queue of each type, named for it
fn queues() -> Value {
    let queue = |kind| json!({"name": kind, "arguments": {"x-queue-type": kind}});
    json!(["classic", "quorum", "stream"].map(queue))
}

fn policy(name: &str, priority: i64, definition: Value) -> Value {
    json!({"name": name, "pattern": "", "priority": priority, "definition": definition})
}

#[test]
fn a_mirroring_policy_stays_with_classic_queues_through_a_restart_and_an_export() {
    let (mut broker, admin, mut client) = start();
    let capped = policy("ha-cap", 0, json!({"ha-mode": "all", "max-length": 1}));
    let file = json!({
        "rabbit_version": "3.13.7",
        "queues": queues(),
        "policies": [policy("ha-all", 0, json!({"ha-mode": "all", "max-length-bytes": 2}))],
        "parameters": [{"component": "operator_policy", "name": "ha-cap", "value": capped}],
    });
    admin.must("POST definitions/%2F", file);
    client.select_confirms();
    for queue in ["classic", "quorum"] {
        (0..3).for_each(|_| assert!(client.publish_confirmed(Letter::to(queue, "a"))));
    }

    let mut client = broker.crash_and_restart();
    assert_eq!(["classic", "quorum"].map(|queue| client.count(queue)), [Some(1), Some(3)]);
    let admin = Http::user(&broker, "guest");
    admin.must("PUT vhosts/copy", Value::Null);
    admin.must("POST definitions/copy", admin.get("definitions/%2F"));
    for list in ["queues/%2F", "queues/copy"].map(|path| admin.get(path)) {
        assert_eq!(column(&list, "policy"), json!(["ha-all", null, null]));
        assert_eq!(column(&list, "operator_policy"), json!(["ha-cap", null, null]));
    }
}

#[test]
fn each_queue_gets_the_policy_that_the_exporting_release_gave_it() {
    let (_broker, admin, _client) = start();
    let (locator, in_memory) =
        (json!({"queue-leader-locator": "balanced"}), json!({"max-in-memory-length": 5}));
    for (version, definition, expected) in [
        ("3.13.7", json!({"ha-mode": "exactly", "ha-params": 2}), ["p", "cap", "cap"]),
        ("3.13.7", json!({"federation-upstream-set": "all"}), ["p", "p", "p"]),
        ("3.13.7", json!({"shards-per-node": 2, "routing-key": "k"}), ["p", "p", "p"]),
        ("3.13.7", locator.clone(), ["cap", "p", "p (streams)"]),
        ("3.9.9", locator.clone(), ["cap", "cap", "p"]),
        ("4.2.5", locator, ["p", "p", "p"]),
        ("3.9.9", json!({"message-ttl": 1}), ["p", "cap", "cap"]),
        ("3.10.8", json!({"message-ttl": 1}), ["p", "p", "cap"]),
        ("3.10.8", in_memory.clone(), ["p", "p (quorum queues)", "cap"]),
        ("3.12.13", in_memory, ["cap", "p", "cap"]),
    ] {
        let policies =
            [policy("p", 1, definition.clone()), policy("cap", 0, json!({"max-length-bytes": 1}))];
        admin.must("PUT vhosts/v", Value::Null);
        let file = json!({"rabbit_version": version, "queues": queues(), "policies": policies});
        admin.must("POST definitions/v", file);
        let policies = column(&admin.get("queues/v"), "policy");
        assert_eq!(policies, json!(expected), "{version} {definition}");
        let of_exchange = admin.get("exchanges/v/amq.topic")["policy"].take();
        assert!(of_exchange.as_str().unwrap().starts_with('p'), "{version} {definition}");
        admin.delete("vhosts/v");
    }
}

#[test]
fn a_tie_that_rabbitmq_may_have_settled_otherwise_is_reported_once() {
    let (_broker, admin, _client) = start();
    let policies =
        [("b", 1), ("a", 2)].map(|(name, max)| policy(name, 0, json!({"max-length": max})));
    let answer =
        admin.must("POST definitions/%2F", json!({"queues": queues(), "policies": policies}));
    let warning = "queue 'classic' in vhost '/' gets policy 'a', but RabbitMQ may have given it 'b', \
        which has the same priority";
    assert_eq!(answer.json()["warnings"], json!([warning]));
    assert_eq!(column(&admin.get("queues/%2F"), "policy"), json!(["a", "a", null]));
}

/// Imports the queue `q` in the vhost `v`. Returns its type, and the warnings
fn import_queue(
    admin: &Http,
    mut file: Value,
    mut vhost: Value,
    mut queue: Value,
) -> (Value, String) {
    (vhost["name"], queue["vhost"], queue["name"]) = ("v".into(), "v".into(), "q".into());
    (file["vhosts"], file["queues"]) = (json!([vhost]), json!([queue]));
    let warnings = admin.must("POST definitions", file).text;
    let kind = admin.get("queues/v/q")["type"].take();
    admin.delete("vhosts/v");
    (kind, warnings)
}

fn quorum_by_default() -> Value {
    json!({"metadata": {"default_queue_type": "quorum"}})
}

#[test]
fn a_queue_gets_the_type_that_rabbitmqs_import_gives_it() {
    let (_broker, admin, _client) = start();
    let stream = json!({"type": "quorum", "arguments": {"x-queue-type": "stream"}});
    for (vhost, queue, expected, warned_of) in [
        (json!({}), json!({"type": "quorum"}), "classic", "queue 'q'"),
        (json!({}), stream, "stream", "queue 'q'"),
        (quorum_by_default(), json!({"type": "classic"}), "quorum", "queue 'q'"),
        (quorum_by_default(), json!({"type": "quorum"}), "quorum", ""),
        (json!({"default_queue_type": "quorum"}), json!({}), "classic", "default_queue_type"),
    ] {
        let (kind, warnings) = import_queue(&admin, json!({}), vhost, queue);
        assert_eq!(kind, expected);
        assert!(warnings.contains(warned_of), "{warnings}");
        assert_eq!(warnings.is_empty(), warned_of.is_empty(), "{warnings}");
    }
}

#[test]
fn a_queue_that_rabbitmqctl_exported_keeps_its_type_though_the_default_has_changed() {
    let (_broker, admin, _client) = start();
    let undefined = json!({"type": "quorum", "arguments": {"x-queue-type": "undefined"}});
    for (vhost, queue, expected) in [
        (quorum_by_default(), json!({"type": "rabbit_classic_queue"}), "classic"),
        (json!({}), undefined, "quorum"),
        // No export has this, so somebody has edited the file.
        (json!({}), json!({"type": "quorum"}), "classic"),
    ] {
        let heading = json!({"rabbitmq_version": "3.13.7"});
        let (kind, warnings) = import_queue(&admin, heading, vhost, queue);
        assert!(kind == expected && warnings.contains("queue 'q'"), "{kind}: {warnings}");
    }
}
