//! What users, permissions, limits and policies do to clients that are connected already.

use arneb_testing::{Client, Letter, Login};
use serde_json::{Value, json};

use super::{Http, connect, start};
use crate::harness::eventually;

#[test]
fn a_revoked_write_stops_an_open_channel() {
    let (broker, admin, mut guest) = start();
    guest.queue("q", &[]);
    admin.add_user("nova", "");
    let mut nova = connect(&broker, "nova").unwrap();
    nova.select_confirms();
    assert!(nova.publish_confirmed(Letter::to("q", "before")));

    admin.permit("nova", [".*", "", ".*"]);
    nova.publish(Letter::to("q", "after"));
    assert!(nova.channel_error().contains("write access to exchange 'amq.default'"));
    assert_eq!(guest.drain_texts("q"), ["before"]);
}

#[test]
fn a_revoked_read_ends_a_running_consumer() {
    let (broker, admin, mut guest) = start();
    guest.queue("q", &[]);
    admin.add_user("nova", "");
    let mut nova = connect(&broker, "nova").unwrap();
    nova.consume("q", "c", &[]);

    admin.permit("nova", [".*", ".*", "^other$"]);
    guest.fill("q", &["after"]);
    assert!(nova.channel_error().contains("read access to queue 'q'"));
    assert!(nova.events_so_far().is_empty());
    assert_eq!(admin.get("queues/%2F/q")["consumers"], 0);
    assert_eq!(guest.drain_texts("q"), ["after"]);
}

#[test]
fn a_topic_permission_binds_an_open_channel_until_it_is_cleared() {
    let (broker, admin, _guest) = start();
    admin.add_user("nova", "");
    let mut nova = connect(&broker, "nova").unwrap();
    let topics = json!({"exchange": "amq.topic", "write": "^{username}\\.", "read": ".*"});
    admin.must("PUT topic-permissions/%2F/nova", topics);
    nova.select_confirms();
    assert!(nova.publish_confirmed(Letter::to("nova.a", "").via("amq.topic")));
    nova.publish(Letter::to("cinder.a", "").via("amq.topic"));
    assert!(nova.channel_error().contains("topic 'cinder.a'"));

    admin.delete("topic-permissions/%2F/nova/amq.topic");
    nova.select_confirms();
    assert!(nova.publish_confirmed(Letter::to("cinder.a", "").via("amq.topic")));
}

#[test]
fn whoever_loses_the_way_in_is_disconnected() {
    let (broker, admin, _guest) = start();
    for path in ["connections/username/nova", "users/nova", "permissions/%2F/nova", "vhosts/%2F"] {
        admin.add_user("nova", "");
        let mut nova = connect(&broker, "nova").unwrap();
        admin.delete(path);
        assert_eq!(nova.closing().0, 0, "{path}");
    }
}

#[test]
fn limits_refuse_the_connection_channel_or_queue_too_many() {
    let (broker, admin, _guest) = start();
    admin.add_user("nova", "");
    admin.must("PUT user-limits/nova/max-connections", json!({"value": 1}));
    let mut nova = connect(&broker, "nova").unwrap();
    assert!(connect(&broker, "nova").is_err());
    admin.delete("user-limits/nova/max-connections");
    let _second = connect(&broker, "nova").unwrap();

    admin.must("PUT user-limits/nova/max-channels", json!({"value": 3}));
    nova.open_channel(2).unwrap();
    assert!(nova.open_channel(3).is_err());

    admin.must("PUT vhost-limits/%2F/max-queues", json!({"value": 1}));
    admin.must("PUT queues/%2F/first", json!({}));
    admin.call("PUT queues/%2F/second", json!({})).assert_refused(400, "limit");
    admin.must("PUT vhost-limits/%2F/max-connections", json!({"value": 1}));
    assert!(connect(&broker, "guest").is_err());
    admin.call("PUT vhost-limits/%2F/max-fun", json!({"value": 1})).assert_refused(400, "max-fun");
}

#[test]
fn policies_reach_live_queues_and_the_operators_limit_holds() {
    let (_broker, admin, mut client) = start();
    client.queue("q", &[]);
    client.queue("dead", &[]);
    client.fill("q", &["a", "b", "c", "d"]);
    assert_eq!(client.count("q"), Some(4));

    let policy =
        |definition| json!({"pattern": "^q$", "apply-to": "queues", "definition": definition});
    let spill =
        json!({"max-length": 3, "dead-letter-exchange": "", "dead-letter-routing-key": "dead"});
    admin.must("PUT policies/%2F/p", policy(spill));
    admin.must("PUT operator-policies/%2F/cap", policy(json!({"max-length": 2})));
    eventually("the heads have died", || client.count("dead") == Some(2));
    let queue = admin.get("queues/%2F/q");
    assert_eq!((&queue["policy"], &queue["operator_policy"]), (&json!("p"), &json!("cap")));
    assert_eq!(queue["effective_policy_definition"]["max-length"], 2);

    admin.delete("policies/%2F/p");
    admin.delete("operator-policies/%2F/cap");
    client.fill("q", &["e", "f"]);
    assert_eq!(client.drain_texts("q"), ["c", "d", "e", "f"]);
    admin
        .call("PUT policies/%2F/p", policy(json!({"ha-mode": "all"})))
        .assert_refused(400, "ha-mode");
}

#[test]
fn what_the_api_has_answered_survives_a_kill() {
    let (mut broker, admin, _guest) = start();
    admin.must("PUT vhosts/v", json!({"default_queue_type": "quorum"}));
    admin.add_user("nova", "monitoring");
    admin.must("PUT user-limits/nova/max-channels", json!({"value": 5}));
    let hashed = admin.must("POST auth/hash_password", json!({"password": "changed"}));
    let hash = hashed.json()["ok"].take();
    assert_ne!(admin.get("auth/hash_password/changed")["ok"], hash, "each has its own salt");
    admin.must("PUT users/nova", json!({"password_hash": hash, "tags": ["management"]}));
    admin.must("PUT topic-permissions/v/nova", json!({"exchange": "x", "write": "a", "read": "b"}));
    admin.must("PUT policies/v/p", json!({"pattern": "", "definition": {"max-length": 7}}));
    admin.must("PUT queues/v/q", json!({"durable": true}));
    admin.must("POST bindings/v/e/amq.topic/q/q", json!({"routing_key": "#"}));
    admin.must("PUT cluster-name", json!({"name": "east"}));
    let before = admin.get("definitions");
    assert_eq!(before["users"][1]["limits"], json!({"max-channels": 5}));

    broker.crash_and_restart();
    assert_eq!(Http::user(&broker, "guest").get("definitions"), before);
    let login = Login { user: "nova", password: "changed", ..Login::default() };
    assert!(Client::connect_as(broker.amqp, login).is_ok() && connect(&broker, "nova").is_err());
    Http::user(&broker, "nova")
        .call("GET whoami", Value::Null)
        .assert_refused(401, "Not_Authorized");
}
