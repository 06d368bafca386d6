//! What Prometheus scrapes.

use arneb_amqp::Value;
use arneb_testing::Letter;
use serde_json::json;

use super::{HOSTILE, Http, escaped, start};

#[track_caller]
fn assert_has(page: &str, sample: &str) {
    assert!(page.lines().any(|line| line == sample), "no {sample} in\n{page}");
}

#[test]
fn sums_need_no_login_and_name_nothing() {
    let (broker, _admin, mut client) = start();
    client.queue("private", &[]);
    client.fill("private", &["a", "bb", "ccc"]);
    client.get("private").unwrap();
    let page = Http::anonymous(&broker).send("GET /metrics", "").text;
    assert_has(&page, "rabbitmq_queue_messages_ready 2");
    assert_has(&page, "rabbitmq_queue_messages_unacked 1");
    assert_has(&page, "rabbitmq_queue_messages_bytes 6");
    assert_has(&page, "rabbitmq_connections 1");
    assert_has(&page, r#"rabbitmq_global_messages_received_total{protocol="amqp091"} 3"#);
    assert!(!page.contains("private"));
}

#[test]
fn each_object_is_for_monitors_and_its_name_stays_a_label() {
    let (broker, admin, _client) = start();
    admin.must(&format!("PUT vhosts/{}", escaped(HOSTILE)), json!({}));
    admin.must(&format!("PUT queues/{}/q", escaped(HOSTILE)), json!({}));
    let label = concat!(r#"<b>\"a\\\"/../%2F?#"#, "\u{1b}", r"[2J\né");
    let page = admin.send("GET /metrics/per-object", "").text;
    assert_has(&page, &format!(r#"rabbitmq_queue_messages{{vhost="{label}",queue="q"}} 0"#));

    admin.add_user("nova", "management");
    for http in [Http::anonymous(&broker), Http::user(&broker, "nova")] {
        assert_eq!(http.send("GET /metrics/per-object", "").status, 401);
    }
}

#[test]
fn a_deleted_vhost_takes_nothing_from_a_counter() {
    let (_broker, admin, _client) = start();
    admin.must("PUT vhosts/v", json!({}));
    admin.must("PUT queues/v/q", json!({}));
    assert_has(&admin.send("GET /metrics", "").text, "rabbitmq_queues_created_total 1");
    admin.delete("vhosts/v");
    let page = admin.send("GET /metrics", "").text;
    assert_has(&page, "rabbitmq_queues_created_total 1");
    assert_has(&page, "rabbitmq_queues 0");
}

#[test]
fn each_request_is_counted_in_the_histogram_of_turns() {
    let (_broker, admin, mut client) = start();
    let turn_count = || {
        let page = admin.send("GET /metrics", "").text;
        let prefix = r#"arneb_turn_duration_seconds_bucket{le="+Inf"} "#;
        let count = page.lines().find_map(|line| line.strip_prefix(prefix)).unwrap();
        assert_has(&page, &format!("arneb_turn_duration_seconds_count {count}"));
        count.parse::<u64>().unwrap()
    };
    let before = turn_count();
    (0..100).for_each(|_| client.queue("q", &[]));
    assert!(turn_count() >= before + 100);
}

#[test]
fn publishes_are_counted_by_size_by_copy_and_by_their_answer() {
    let (broker, _admin, mut client) = start();
    client.queue("roomy", &[]);
    client
        .queue("full", &[("x-max-length", Value::I32(1)), ("x-overflow", "reject-publish".into())]);
    for queue in ["roomy", "full"] {
        client.bind(queue, "amq.fanout", "");
    }
    client.publish(Letter::to("nowhere", &[0; 100]).via("amq.direct"));
    client.select_confirms();
    let mut publish = || client.publish_confirmed(Letter::to("", &[0; 101]).via("amq.fanout"));
    assert_eq!([publish(), publish()], [true, false]);

    let page = Http::anonymous(&broker).send("GET /metrics", "").text;
    for (family, value) in [
        ("global_publishers", 1),
        ("global_messages_received_total", 3),
        ("global_messages_received_confirm_total", 2),
        ("global_messages_confirmed_total", 1),
        ("global_messages_routed_total", 4),
        ("message_size_bytes_sum", 302),
        ("auth_attempts_succeeded_total", 1),
    ] {
        assert_has(&page, &format!(r#"rabbitmq_{family}{{protocol="amqp091"}} {value}"#));
    }
    assert_has(&page, r#"rabbitmq_message_size_bytes_bucket{protocol="amqp091",le="100"} 1"#);
    assert_has(&page, r#"rabbitmq_message_size_bytes_bucket{protocol="amqp091",le="1000"} 3"#);
}

#[test]
fn details_are_those_of_the_families_and_vhosts_that_are_asked_for() {
    let (_broker, admin, mut client) = start();
    client.queue("here", &[]);
    client.fill("here", &["a"]);
    admin.must("PUT vhosts/v", json!({}));
    admin.must("PUT queues/v/there", json!({}));
    let ask = |query| admin.send(&format!("GET /metrics/detailed?{query}"), "").text;

    let page = ask("family=queue_coarse_metrics&family=unknown&vhost=%2F");
    assert_has(&page, r#"rabbitmq_detailed_queue_messages{vhost="/",queue="here"} 1"#);
    assert!(!page.contains("there") && !page.contains("queue_consumers"), "{page}");
    let page = ask("family=queue_consumer_count&family=queue_metrics&family=vhost_status");
    assert_eq!(page.matches(r#"queue_consumers{vhost="v",queue="there"} 0"#).count(), 1);
    assert_has(&page, r#"rabbitmq_cluster_vhost_status{vhost="v"} 1"#);
}

#[test]
fn details_need_no_login_only_for_as_long_as_guest_could_log_in() {
    let (broker, admin, _client) = start();
    let status = |http: &Http| http.send("GET /metrics/detailed", "").status;
    let anonymous = Http::anonymous(&broker);
    assert_eq!(status(&anonymous), 200);
    assert_eq!(status(&anonymous.with("x-forwarded-for", "192.0.2.1")), 401);
    admin.add_user("nova", "management");
    assert_eq!(status(&Http::user(&broker, "nova")), 401);

    admin.must("PUT users/guest", json!({"password": "another", "tags": "administrator"}));
    assert_eq!(status(&anonymous), 401);
}
