//! The observer behind the API: who sees what, the metrics, and turning it off.

use arneb_testing::{Client, Letter};
use serde_json::{Value, json};

use super::{HOSTILE, Http, column, start};
use crate::harness::{Broker, arneb};

const TOKEN: &str = "gAAAAABsecret";
const ID: &str = "3f2a9c0e5b7d4e1f8a6b2c4d6e8f0a1b";

fn envelope(payload: &Value) -> String {
    format!(r#"{{"oslo.version": "2.0", "oslo.message": {}}}"#, json!(payload.to_string()))
}

/// Leaves a call in the queue `compute`, and its reply with nowhere to go
fn call_and_reply(client: &mut Client, method: &str) -> String {
    let call = envelope(&json!({
        "method": method, "args": {"admin_password": TOKEN, "data": {"auth_password": TOKEN}},
        "_msg_id": ID, "_reply_q": "reply_1",
        "_context_auth_token": TOKEN, "_context_request_id": "req-1",
    }));
    let reply = envelope(&json!({"result": TOKEN, "failure": null, "ending": true, "_msg_id": ID}));
    client.queue("compute", &[]);
    client.publish(Letter::to("compute", &call));
    client.publish(Letter::to("reply_1", &reply));
    client.sync();
    call
}

fn ask(broker: &Broker, words: &[&str]) -> (Option<i32>, String) {
    let api = format!("--api=http://{}", broker.http);
    let output = arneb().arg("rpc").args(words).arg(api).output().unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn a_user_learns_only_of_the_vhosts_that_they_may_see_and_nobody_of_a_token() {
    let (broker, http, mut client) = start();
    call_and_reply(&mut client, "reboot");
    for (user, tag) in [("tenant", "management"), ("watcher", "monitoring")] {
        http.add_user(user, tag);
        http.delete(&format!("permissions/%2F/{user}"));
    }
    let (tenant, watcher) = (Http::user(&broker, "tenant"), Http::user(&broker, "watcher"));
    for list in ["methods", "failures", "requests", "requests/req-1", "map", "doctor"] {
        let path = format!("rpc/{list}");
        let seen = watcher.get(&path);
        assert!(seen[0].is_object() && !seen.to_string().contains(TOKEN), "{list}: {seen}");
        assert_eq!(tenant.get(&path), json!([]), "{list}");
        tenant
            .call(&format!("GET {path}?vhost=%2F"), Value::Null)
            .assert_refused(401, "virtual host");
        assert_eq!(Http::anonymous(&broker).call(&format!("GET {path}"), Value::Null).status, 401);
    }
    let why = format!("rpc/calls/{ID}");
    assert_eq!(watcher.get(&why)["verdict"], "reply-unroutable");
    assert_eq!(tenant.get(&why)["verdict"], "unknown");

    let series = r#"arneb_rpc_method_duration_seconds_bucket{vhost="/",topic="compute",method="reboot",le="+Inf"} 1"#;
    for (user, is_named) in [(watcher, true), (tenant, false), (Http::anonymous(&broker), false)] {
        let text = user.send("GET /metrics", "").text;
        assert!(text.contains("arneb_rpc_call_duration_seconds_count 1\n"), "{text}");
        assert_eq!([text.contains(series), text.contains("reboot")], [is_named; 2], "{text}");
    }

    http.delete("vhosts/%2F");
    http.must("PUT vhosts/%2F", Value::Null);
    assert_eq!(http.get("rpc/methods"), json!([]), "a new vhost inherits nothing by its name");
}

#[test]
fn a_peek_masks_the_secrets_and_a_consumer_gets_every_body_untouched() {
    let (_broker, http, mut client) = start();
    let call = call_and_reply(&mut client, "reboot");
    let malformed = [r#"{"oslo.message": "{\"method\": "#, r#"{"oslo.message": "{}}}"}"#];
    client.fill("compute", &malformed);
    client.sync();
    let peeked = http.get("queues/%2F/compute/peek");
    let masked = call.replace(TOKEN, "***");
    assert!(peeked[0]["payload"] == masked && masked != call, "{peeked}");
    assert_eq!(client.drain_texts("compute"), [&call, malformed[0], malformed[1]]);
    assert_eq!(column(&http.get("rpc/methods"), "calls"), json!([1]));
}

#[test]
fn a_peek_masks_the_secrets_in_headers() {
    let (_broker, http, mut client) = start();
    client.queue("tasks", &[]);
    let headers = [
        ("X-Auth-Token", TOKEN.into()),
        ("kwargsrepr", "{'password': 'hunter2', 'user': 'nova'}".into()),
    ];
    client.publish(Letter::to("tasks", "").with_headers(&headers));
    client.sync();
    assert_eq!(
        http.get("queues/%2F/tasks/peek")[0]["properties"]["headers"],
        json!({"X-Auth-Token": "***", "kwargsrepr": "{'password': '***', 'user': 'nova'}"})
    );
}

#[test]
fn no_method_name_can_drive_a_terminal() {
    let (broker, _, mut client) = start();
    call_and_reply(&mut client, HOSTILE);
    for words in [&["top"][..], &["trace", "req-1"], &["why", "message", "ID", ID]] {
        let (code, text) = ask(&broker, words);
        assert!(
            code == Some(0) && text.contains(r"\u{1b}[2J") && !text.contains('\u{1b}'),
            "{text}"
        );
    }
    assert_eq!(ask(&broker, &["why", "req-1"]), ask(&broker, &["trace", "req-1"]));
    let no_id = "arneb: there is no message ID in this text\n";
    assert_eq!(ask(&broker, &["why", "it timed out"]), (Some(64), no_id.into()));
}

#[test]
fn an_observer_that_is_turned_off_says_so() {
    let broker = Broker::start_with(&["--observer-memory", "none"]);
    call_and_reply(&mut broker.client(), "reboot");
    let (code, text) = ask(&broker, &["doctor"]);
    assert!(code == Some(69) && text.contains("the observer is turned off"), "{text}");
    assert!(!Http::anonymous(&broker).send("GET /metrics", "").text.contains("arneb_rpc"));
}
