//! What each tag may see and do.

use serde_json::{Value, json};

use super::{Http, column, connect, start};

const TAGS: [&str; 5] = ["none", "management", "policymaker", "monitoring", "administrator"];

#[test]
fn each_tag_opens_what_it_opens_in_rabbitmq_and_no_more() {
    let (broker, admin, _client) = start();
    admin.must("PUT vhosts/other", json!({}));
    admin.must("PUT queues/other/q", json!({}));
    TAGS.iter().for_each(|tag| admin.add_user(tag, tag));
    let policy = json!({"pattern": "p", "definition": {"max-length": 1}, "apply-to": "queues"});
    let rights = json!({"configure": "", "write": "", "read": ""});
    let get = json!({"count": 1, "ackmode": "ack_requeue_true"});
    let (all, monitors) = (&TAGS[1..], &TAGS[3..]);
    let (policymakers, administrators) = (&["policymaker", "administrator"][..], &TAGS[4..]);
    for (request, body, allowed) in [
        ("GET whoami", Value::Null, all),
        ("GET overview", Value::Null, all),
        ("GET health/checks/alarms", Value::Null, all),
        ("PUT queues/%2F/q", json!({}), all),
        ("GET policies/%2F", Value::Null, all),
        ("GET nodes", Value::Null, monitors),
        ("GET connections/username/guest", Value::Null, monitors),
        ("GET vhost-limits/other", Value::Null, monitors),
        ("GET vhosts/other/connections", Value::Null, monitors),
        ("PUT policies/%2F/p", policy.clone(), policymakers),
        ("POST policies/%2F/p/preview", json!({"policy": null}), policymakers),
        ("POST operator-policies/%2F/p/preview", json!({"policy": null}), administrators),
        ("POST routing/%2F/amq.topic", json!({"routing_key": "k"}), all),
        ("POST routing/other/amq.topic", json!({"routing_key": "k"}), administrators),
        ("GET arguments", Value::Null, all),
        ("POST arguments", json!({"type": "stream", "arguments": {}}), all),
        ("POST rpc/find", json!({"text": "req-1"}), all),
        ("GET global-parameters", Value::Null, policymakers),
        ("GET parameters", Value::Null, policymakers),
        ("PUT global-parameters/g", json!({"value": 1}), policymakers),
        ("GET queues/other", Value::Null, administrators),
        ("GET queues/other/q", Value::Null, administrators),
        ("GET queues/other/q/bindings", Value::Null, administrators),
        ("GET exchanges/other/amq.topic", Value::Null, administrators),
        ("GET bindings/other", Value::Null, administrators),
        ("GET bindings/other/e/amq.default/q/q/q", Value::Null, administrators),
        ("GET routing/other", Value::Null, administrators),
        ("GET policies/other", Value::Null, administrators),
        ("PUT policies/other/p", policy.clone(), administrators),
        ("PUT operator-policies/%2F/p", policy, administrators),
        ("GET users", Value::Null, administrators),
        ("GET users/guest", Value::Null, administrators),
        ("PUT users/new", json!({"tags": ""}), administrators),
        ("PUT permissions/%2F/new", rights, administrators),
        ("GET permissions", Value::Null, administrators),
        ("GET topic-permissions", Value::Null, administrators),
        ("PUT user-limits/new/max-channels", json!({"value": 9}), administrators),
        ("PUT vhost-limits/%2F/max-queues", json!({"value": 9}), administrators),
        ("PUT parameters/vhost-limits/%2F/limits", json!({"value": {}}), administrators),
        ("PUT cluster-name", json!({"name": "c"}), administrators),
        ("PUT vhosts/new", json!({}), administrators),
        ("DELETE vhosts/new", Value::Null, administrators),
        ("DELETE users/new", Value::Null, administrators),
        ("DELETE connections/username/guest", Value::Null, administrators),
        ("GET definitions", Value::Null, administrators),
        ("POST definitions", json!({}), administrators),
        // No tag stands in for a permission.
        ("GET queues/other/q/peek", Value::Null, &[]),
        ("POST queues/other/q/get", get, &[]),
        ("POST queues/other/q/move", json!({"to": "origin"}), &[]),
        ("DELETE queues/other/q/contents", Value::Null, &[]),
        ("DELETE queues/other/q", Value::Null, &[]),
    ] {
        assert_eq!(Http::anonymous(&broker).call(request, body.clone()).status, 401, "{request}");
        for tag in TAGS {
            let status = Http::user(&broker, tag).call(request, body.clone()).status;
            let expected = if allowed.contains(&tag) { 200..=204 } else { 401..=401 };
            assert!(expected.contains(&status), "{request} as {tag}: {status}");
        }
    }
}

#[test]
fn lists_hold_only_what_is_the_users_own() {
    let (broker, admin, _guest) = start();
    admin.must("PUT vhosts/other", json!({}));
    admin.must("PUT queues/other/hidden", json!({}));
    admin.must("PUT queues/%2F/seen", json!({}));
    admin.add_user("nova", "management");
    let (nova, _own) = (Http::user(&broker, "nova"), connect(&broker, "nova").unwrap());

    assert_eq!(column(&nova.get("vhosts"), "name"), json!(["/"]));
    assert_eq!(column(&nova.get("queues"), "name"), json!(["seen"]));
    assert_eq!(column(&nova.get("connections"), "user"), json!(["nova"]));
    assert_eq!(column(&nova.get("channels"), "user"), json!(["nova"]));
    assert_eq!(nova.get("overview")["object_totals"]["queues"], 1);
    assert_eq!(column(&admin.get("queues"), "name"), json!(["seen", "hidden"]));
    assert_eq!(column(&admin.get("connections?sort=user"), "user"), json!(["guest", "nova"]));
}

#[test]
fn a_monitor_sees_every_vhosts_totals_and_clients_but_only_its_own_objects() {
    let (broker, admin, mut guest) = start();
    admin.must("PUT vhosts/other", json!({}));
    admin.must("PUT queues/other/hidden", json!({}));
    guest.queue("seen", &[]);
    guest.consume("seen", "guests", &[]);
    ["monitoring", "management"].iter().for_each(|tag| admin.add_user(tag, tag));
    let (monitor, manager) = (Http::user(&broker, "monitoring"), Http::user(&broker, "management"));

    assert_eq!(column(&monitor.get("vhosts"), "name"), json!(["/", "other"]));
    assert_eq!(monitor.get("overview")["object_totals"]["queues"], 2);
    for list in ["queues", "exchanges", "bindings"] {
        let own = admin.get(&format!("{list}/%2F?columns=vhost"));
        assert_eq!(monitor.get(&format!("{list}?columns=vhost")), own, "{list}");
    }
    assert_eq!(column(&monitor.get("consumers"), "consumer_tag"), json!(["guests"]));
    assert_eq!(manager.get("consumers"), json!([]));
}

#[test]
fn permissions_bind_the_api_as_they_bind_a_client() {
    let (broker, admin, mut client) = start();
    client.queue("theirs", &[]);
    client.fill("theirs", &["secret"]);
    admin.add_user("nova", "administrator");
    admin.permit("nova", ["^nova"; 3]);
    let nova = Http::user(&broker, "nova");
    nova.must("PUT queues/%2F/nova", json!({}));
    let way_out = json!({"arguments": {"x-dead-letter-exchange": "amq.topic"}});
    for (request, body, right) in [
        ("PUT queues/%2F/new", json!({}), "configure"),
        ("PUT queues/%2F/nova2", way_out, "write"),
        ("PUT exchanges/%2F/new", json!({}), "configure"),
        ("DELETE queues/%2F/theirs", Value::Null, "configure"),
        ("DELETE queues/%2F/theirs/contents", Value::Null, "read"),
        ("GET queues/%2F/theirs/peek", Value::Null, "read"),
        ("POST queues/%2F/theirs/move", json!({"to": {"queue": "nova"}}), "read"),
        ("POST queues/%2F/nova/move", json!({"to": {"queue": "theirs"}}), "write"),
        ("POST bindings/%2F/e/amq.topic/q/nova", json!({}), "read"),
        (
            "POST exchanges/%2F/amq.default/publish",
            json!({"routing_key": "nova", "payload": ""}),
            "write",
        ),
    ] {
        nova.call(request, body).assert_refused(401, &format!("{right} access to"));
    }
    assert_eq!(client.drain_texts("theirs"), ["secret"]);
}
