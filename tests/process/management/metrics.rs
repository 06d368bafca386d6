//! What Prometheus scrapes.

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
