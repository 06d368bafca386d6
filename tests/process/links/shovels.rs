use arneb_amqp::Value;
use arneb_testing::Letter;
use serde_json::json;

use super::{define, uri, wait_for_count};
use crate::harness::{Broker, eventually, http_get, number_of, numbered};
use crate::management::{Http, start};

fn shovel(from: &str, to: &str) -> serde_json::Value {
    json!({"src-uri": from, "src-queue": "in", "dest-uri": to, "dest-queue": "out", "reconnect-delay": 1})
}

#[test]
fn a_shovel_moves_all_in_order_within_a_broker_and_to_and_from_another() {
    for (pulls, pushes) in [(false, false), (true, false), (false, true)] {
        let ((here, admin, _), there) = (start(), Broker::start());
        let end = |is_remote| {
            if is_remote {
                (uri(&there), there.client())
            } else {
                ("amqp://".into(), here.client())
            }
        };
        let ((from, mut source), (to, mut destination)) = (end(pulls), end(pushes));
        source.queue("in", &[]);
        destination.queue("out", &[]);
        for number in 0..3000 {
            let body = numbered(number, if number == 7 { 300_000 } else { 20 });
            source.publish(Letter::to("in", &body).with_headers(&[("kept", Value::I32(1))]));
        }
        define(&admin, "shovel", "s", shovel(&from, &to));
        wait_for_count(&mut destination, "out", 3000);
        let moved = destination.drain("out");
        assert!(moved.iter().map(|it| number_of(&it.body)).eq(0..3000));
        assert_eq!(moved[0].header("kept"), Some(Value::I32(1)));

        eventually("it has counted them", || admin.get("shovels")[0]["forwarded"] == 3000);
        assert_eq!(admin.get("shovels")[0]["state"], "running");
        let metrics = http_get(here.http, "/metrics").1;
        assert!(
            metrics
                .lines()
                .any(|it| it.starts_with("arneb_link_messages_total") && it.ends_with(" 3000"))
        );
        admin.delete("parameters/shovel/%2F/s");
        eventually("it has gone", || admin.get("shovels") == json!([]));
        assert_eq!(source.count("in"), Some(0));
    }
}

#[test]
fn what_the_destination_refuses_stays_at_the_source() {
    let (_broker, admin, mut client) = start();
    client.queue("in", &[]);
    client
        .queue("out", &[("x-max-length", Value::I32(2)), ("x-overflow", "reject-publish".into())]);
    client.fill("in", &["a", "b", "c", "d", "e"]);
    define(&admin, "shovel", "s", shovel("amqp://", "amqp://"));
    wait_for_count(&mut client, "out", 2);
    eventually("three are left", || admin.get("queues/%2F/in")["messages"] == 3);
    let mut moved = Vec::new();
    eventually("all have moved", || {
        moved.extend(client.drain_texts("out"));
        moved.len() >= 5
    });
    moved.sort();
    assert_eq!(moved, ["a", "b", "c", "d", "e"]);
}

#[test]
fn a_shovel_can_delete_itself_after_so_many() {
    let (_broker, admin, mut client) = start();
    client.queue("in", &[]);
    client.fill("in", &["a", "b", "c"]);
    let mut value = shovel("amqp://", "amqp://");
    value["src-delete-after"] = json!(2);
    define(&admin, "shovel", "s", value);
    eventually("it has gone", || admin.get("parameters/shovel") == json!([]));
    assert_eq!(client.drain_texts("out"), ["a", "b"]);
    wait_for_count(&mut client, "in", 1);
}

#[test]
fn a_failing_shovel_tells_why_without_its_password_and_recovers() {
    let ((here, admin, mut client), (there, their_admin, mut theirs)) = (start(), start());
    client.queue("in", &[]);
    client.fill("in", &["a"]);
    define(
        &admin,
        "shovel",
        "s",
        shovel("amqp://", &format!("amqp://nova:hunter2@{}", there.amqp)),
    );
    let line = here.process.wait_for_log("has failed");
    let status = admin.get("shovels");
    assert!(status[0]["last_error"].as_str().unwrap().contains("ACCESS_REFUSED"), "{status}");
    admin.add_user("maker", "policymaker");
    let seen = Http::user(&here, "maker").get("parameters/shovel");
    for text in [line, status.to_string(), seen.to_string(), http_get(here.http, "/metrics").1] {
        assert!(!text.contains("hunter2"), "{text}");
    }

    their_admin.must("PUT users/nova", json!({"password": "hunter2", "tags": ""}));
    their_admin.permit("nova", [".*"; 3]);
    theirs.queue("out", &[]);
    wait_for_count(&mut theirs, "out", 1);
}

#[test]
fn a_wrong_definition_is_refused_with_its_cause() {
    let (_broker, admin, _client) = start();
    for (key, wrong, cause) in [
        ("src-uri", json!("http://u:hunter2@mq"), "src-uri: expected amqp://"),
        ("dest-uri", json!("amqp://u:hunter2/x@mq"), "%2F"),
        ("dest-uri", json!("amqps://u:hunter2@mq?verify=verify_none"), "cacertfile"),
        ("src-exchange", json!("x"), "Cannot specify 'src-exchange' and 'src-queue'"),
        ("src-prefetch-count", json!(-1), "src-prefetch-count"),
        ("dest-protocol", json!("amqp10"), "not 1.0"),
        ("src-qeue", json!("q"), "src-qeue"),
    ] {
        let mut value = shovel("amqp://", "amqp://");
        value[key] = wrong;
        let answer = admin.call("PUT parameters/shovel/%2F/s", json!({ "value": value }));
        answer.assert_refused(400, cause);
        assert!(!answer.text.contains("hunter2"), "{}", answer.text);
    }
}

#[test]
fn a_link_has_no_more_rights_than_its_author() {
    let (broker, admin, mut client) = start();
    admin.must("PUT vhosts/other", json!({}));
    admin.add_user("maker", "policymaker");
    let maker = Http::user(&broker, "maker");
    for (from, cause) in [
        ("amqp:///other".into(), "may not connect to vhost"),
        ("amqp://guest:guest@/other".into(), "only an administrator"),
        (format!("amqp://{}/other", broker.amqp), "only an administrator"),
    ] {
        let refusal =
            maker.call("PUT parameters/shovel/%2F/s", json!({"value": shovel(&from, "amqp://")}));
        refusal.assert_refused(400, cause);
        let refusal =
            maker.call("PUT parameters/federation-upstream/%2F/u", json!({"value": {"uri": from}}));
        refusal.assert_refused(400, cause);
    }

    ["in", "out"].iter().for_each(|queue| client.queue(queue, &[]));
    client.fill("in", &["secret"]);
    admin.permit("maker", [".*", ".*", "^out$"]);
    define(&maker, "shovel", "s", shovel("amqp://", "amqp://"));
    eventually("it is refused", || {
        admin.get("shovels")[0]["last_error"].to_string().contains("read access to queue 'in'")
    });
    assert_eq!(client.count("out"), Some(0));
}
