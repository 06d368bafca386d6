//! Queues, exchanges, bindings and lists.

use arneb_testing::Letter;
use serde_json::{Value, json};

use super::{HOSTILE, column, escaped, start};

#[test]
fn counts_are_current() {
    let (_broker, admin, mut client) = start();
    client.queue("q", &[]);
    client.fill("q", &["a", "bb", "ccc"]);
    client.get("q").unwrap();
    let columns = "messages_ready,messages_unacknowledged,message_bytes,message_stats.publish";
    let expected = json!({
        "messages_ready": 2, "messages_unacknowledged": 1, "message_bytes": 6, "message_stats": {"publish": 3},
    });
    assert_eq!(admin.get(&format!("queues/%2F/q?columns={columns}")), expected);
    admin.delete("queues/%2F/q/contents");
    assert_eq!(admin.get("overview")["queue_totals"]["messages"], 1);
}

#[test]
fn a_queue_names_its_active_consumer_and_the_overview_its_port() {
    let (broker, admin, mut client) = start();
    client.queue("q", &[("x-single-active-consumer", arneb_amqp::Value::Bool(true))]);
    ["z", "a"].iter().for_each(|tag| client.consume("q", tag, &[]));
    let queue = admin.get("queues/%2F/q");
    assert_eq!(queue["single_active_consumer_tag"], "z");
    assert_eq!(column(&queue["consumer_details"], "active"), json!([false, true]));
    assert_eq!(admin.get("overview")["contexts"][0]["port"], broker.http.port().to_string());
}

#[test]
fn statuses_are_rabbitmqs() {
    let (_broker, admin, _client) = start();
    let topics = |exchange| json!({"exchange": exchange, "write": "", "read": ""});
    for (request, body, status) in [
        ("PUT queues/%2F/q", json!({"durable": true}), 201),
        ("PUT queues/%2F/q", json!({"durable": "true"}), 204),
        ("PUT queues/%2F/q", json!({"durable": false}), 400),
        ("PUT queues/missing/q", json!({}), 404),
        ("PUT exchanges/%2F/x", json!({"type": "odd"}), 400),
        ("POST bindings/%2F/e/missing/q/q", json!({}), 404),
        ("PUT exchanges/%2F/inner", json!({"internal": true}), 201),
        ("POST exchanges/%2F/inner/publish", json!({"routing_key": "", "payload": ""}), 400),
        ("PUT topic-permissions/%2F/guest", topics("a"), 201),
        ("PUT topic-permissions/%2F/guest", topics("b"), 204),
        ("GET topic-permissions/%2F/guest/b", Value::Null, 200),
        ("POST queues/%2F/q", json!({}), 405),
        ("DELETE queues/%2F/q", Value::Null, 204),
        ("DELETE queues/%2F/q", Value::Null, 404),
        ("GET health/checks/port-listener/1", Value::Null, 503),
        ("GET health/checks/certificate-expiration/1/Months", Value::Null, 200),
        ("GET health/checks/reached-target-cluster-size", Value::Null, 200),
        ("GET health/checks/quorum-queues-without-elected-leaders/all-vhosts", Value::Null, 200),
        ("GET health/checks/quorum-queues-without-elected-leaders/vhost/%2F", Value::Null, 200),
        ("GET no/such/thing", Value::Null, 404),
    ] {
        let answer = admin.call(request, body);
        assert_eq!(answer.status, status, "{request}: {}", answer.text);
        assert!(status < 400 || answer.json()["reason"].is_string());
    }
}

#[test]
fn a_list_is_filtered_sorted_and_paged() {
    let (_broker, admin, mut client) = start();
    for (queue, depth) in [("a.1", 2), ("a.2", 10), ("A.3", 1), ("ab", 5)] {
        client.queue(queue, &[]);
        client.fill(queue, &vec![""; depth]);
    }
    client.sync();
    let page =
        admin.get("queues?name=a.&sort=messages&sort_reverse=true&page=2&page_size=2&columns=name");
    let expected = json!({
        "items": [{"name": "A.3"}], "page": 2, "page_size": 2, "page_count": 2,
        "item_count": 1, "filtered_count": 3, "total_count": 4,
    });
    assert_eq!(page, expected);
    assert_eq!(column(&admin.get("queues?name=%5Ea.$&use_regex=true"), "name"), json!(["ab"]));
    admin.call("GET queues?page=9", Value::Null).assert_refused(400, "page_out_of_range");
}

#[test]
fn a_hostile_name_addresses_its_own_object_and_comes_back_as_it_went() {
    let (_broker, admin, mut client) = start();
    // As in RabbitMQ, a declare drops line breaks from a name.
    let name = HOSTILE.replace('\n', "");
    let path = escaped(&name);
    admin.must(&format!("PUT queues/%2F/{}", escaped(HOSTILE)), json!({}));
    admin.must(&format!("PUT exchanges/%2F/{}", escaped(HOSTILE)), json!({}));
    let between = format!("bindings/%2F/e/{path}/q");
    let binding = json!({"routing_key": "a~b %25/", "arguments": {"z": HOSTILE, "a": 1}});
    let bound = admin.must(&format!("POST {between}/{path}"), binding);
    client.publish(Letter::to("a~b %25/", "hello").via(&name));
    assert_eq!(client.drain_texts(&name), ["hello"]);

    let location = format!("{between}/{}", bound.header("location").unwrap());
    let found = admin.get(&location);
    assert_eq!((&found["source"], &found["arguments"]["z"]), (&json!(name), &json!(HOSTILE)));
    admin.delete(&location);
    assert_eq!(admin.get(&format!("{between}/{path}")), json!([]));
}

#[test]
fn dots_are_names_and_an_empty_name_addresses_no_other_object() {
    let (_broker, admin, mut client) = start();
    for queue in [".", "..", "q"] {
        client.queue(queue, &[]);
        client.fill(queue, &["a"]);
    }
    client.sync();
    admin.delete("queues/%2F/%2E%2E/contents");
    admin.delete("queues/%2F/.");
    for path in ["queues/%2F/q//", "queues/%2F//contents", "queues/%2F/../%2F/q"] {
        assert_eq!(admin.call(&format!("DELETE {path}"), Value::Null).status, 404, "{path}");
    }
    assert_eq!([".", "..", "q"].map(|queue| client.count(queue)), [None, Some(0), Some(1)]);
    assert_eq!(admin.get("exchanges/%2F//")["name"], "");
    assert_eq!(admin.get("bindings/%2F/e//q/q/")[0]["routing_key"], "q");
}

#[test]
fn a_plus_in_a_bindings_key_stands_for_a_space() {
    let (_broker, admin, mut client) = start();
    client.queue("q", &[]);
    ["a *", "a+*"].iter().for_each(|key| client.bind("q", "amq.topic", key));
    let between = "bindings/%2F/e/amq.topic/q/q";
    assert_eq!(column(&admin.get(between), "properties_key"), json!(["a+%2A", "a%2B%2A"]));
    admin.delete(&format!("{between}/a+*"));
    assert_eq!(column(&admin.get(between), "routing_key"), json!(["a+*"]));
}

#[test]
fn a_header_narrows_a_list_to_one_vhost() {
    let (_broker, admin, mut client) = start();
    client.queue("here", &[]);
    admin.must("PUT vhosts/other", json!({}));
    admin.must("PUT queues/other/there", json!({}));
    let narrowed = admin.with("x-vhost", "other");
    assert_eq!(column(&narrowed.get("queues"), "name"), json!(["there"]));
    assert_eq!(column(&narrowed.get("queues/%2F"), "name"), json!(["here"]));
    assert_eq!(narrowed.get("connections"), json!([]));
}

#[test]
fn bad_requests_are_refused_with_their_cause() {
    let (_broker, admin, _client) = start();
    let long = "n".repeat(256);
    admin.call(&format!("PUT queues/%2F/{long}"), json!({})).assert_refused(400, "255");
    admin.call("PUT queues/%2F/%0A", json!({})).assert_refused(400, "needs a name");
    admin.call("PUT queues/%2F/%FF", json!({})).assert_refused(400, "UTF-8");
    admin.call("PUT queues/%2F/q", json!({"durable": 3})).assert_refused(400, "durable");
    admin.send("PUT /api/queues/%2F/q", "{\n,}").assert_refused(400, "line 2");
    let deep = format!(r#"{{"arguments": {}"#, "[".repeat(10_000));
    admin.send("PUT /api/queues/%2F/q", &deep).assert_refused(400, "recursion limit");
    let huge = admin.with("content-length", "1000000000");
    for request in ["PUT queues/%2F/q", "POST definitions", "POST exchanges/%2F/amq.topic/publish"]
    {
        huge.call(request, Value::Null).assert_refused(413, "limit");
    }
    let refusal = admin.call("PUT parameters/mqtt-bridge/%2F/s", json!({"value": {}}));
    refusal.assert_refused(400, "has no component");
    let refusal = admin.call("PUT users/u", json!({"password": 123456, "tags": ""}));
    assert!(refusal.status == 400 && !refusal.text.contains("123456"));
    assert_eq!(admin.get("queues"), json!([]));
}

#[test]
fn a_large_exchange_crowds_no_other_route_out_of_the_graph() {
    let (_broker, admin, mut client) = start();
    for number in 0..100 {
        admin.must(&format!("PUT queues/%2F/q{number}"), json!({}));
        client.bind(&format!("q{number}"), "amq.direct", "k");
    }
    client.queue("z", &[("x-dead-letter-exchange", "gone".into())]);
    client.bind("z", "amq.topic", "b");
    client.bind("z", "amq.topic", "a");

    let graph = admin.get("routing/%2F");
    assert_eq!(
        (&graph["route_count"], graph["routes"].as_array().unwrap().len()),
        (&json!(102), 81)
    );
    assert_eq!(graph["nodes"][0]["routes_left_out"], 21);
    let graph = admin.get("routing/%2F?name=Z");
    assert_eq!(column(&graph["nodes"], "name"), json!(["amq.topic", "gone", "z"]));
    assert_eq!(column(&graph["nodes"], "type"), json!(["topic", null, "classic"]));
    let routes = json!([
        {"from": 0, "to": 2, "kind": "binding", "keys": ["a", "b"], "key_count": 2},
        {"from": 2, "to": 1, "kind": "dead-letter", "keys": [], "key_count": 0},
    ]);
    assert_eq!(graph["routes"], routes);
}
