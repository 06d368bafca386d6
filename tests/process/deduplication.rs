//! Queues that drop a message whose id they have had.

use arneb_amqp::Value;
use arneb_testing::{Client, Letter};
use serde_json::json;

use crate::harness::{Broker, eventually};
use crate::management::start;

pub(crate) const ON: (&str, Value<'_>) = ("x-message-deduplication", Value::Bool(true));

/// A duplicate is confirmed like any other message
pub(crate) fn send(client: &mut Client, queue: &str, ids: &[&str]) {
    for &id in ids {
        let headers = [("x-deduplication-header", id.into())];
        assert!(client.publish_confirmed(Letter::to(queue, id).with_headers(&headers)));
    }
}

#[test]
fn each_type_of_queue_drops_duplicates_also_after_a_crash_and_a_checkpoint() {
    const TYPES: [&str; 3] = ["classic", "quorum", "stream"];
    let mut broker = Broker::start();
    let mut client = broker.client();
    client.select_confirms();
    for kind in TYPES {
        client.queue(kind, &[("x-queue-type", kind.into()), ON]);
        send(&mut client, kind, &["a", "b", "a"]);
    }
    for (restart, new) in
        [(Broker::crash_and_restart as fn(&mut Broker) -> Client, "c"), (Broker::restart, "d")]
    {
        let mut client = restart(&mut broker);
        client.select_confirms();
        TYPES.iter().for_each(|kind| send(&mut client, kind, &["b", new, "a"]));
    }
    for kind in TYPES {
        assert_eq!(broker.api(&format!("queues/%2F/{kind}"))["messages"], 4, "{kind}");
    }
}

#[test]
fn an_id_counts_after_its_message_has_gone_and_only_in_its_own_queue() {
    let (_broker, admin, mut client) = start();
    let policy = json!({"pattern": "^once", "definition": {"message-deduplication": true}});
    admin.must("PUT policies/%2F/p", policy);
    client.select_confirms();
    for (queue, expected) in [("once", 0), ("once more", 0), ("plain", 1)] {
        client.queue(queue, &[]);
        send(&mut client, queue, &["a"]);
        assert_eq!(client.drain_texts(queue), ["a"]);
        send(&mut client, queue, &["a"]);
        assert_eq!(client.count(queue), Some(expected), "{queue}");
    }
    client.fill("once", &["no id", "no id"]);
    assert_eq!(client.count("once"), Some(2));
}

#[test]
fn an_id_is_forgotten_when_its_window_ends() {
    let (_broker, _, mut client) = start();
    client.queue("q", &[ON, ("x-cache-ttl", Value::I32(50))]);
    client.select_confirms();
    eventually("the id is taken again", || {
        send(&mut client, "q", &["a"]);
        client.count("q") == Some(2)
    });
}

#[test]
fn a_message_that_was_refused_can_be_sent_again() {
    let (_broker, _, mut client) = start();
    client.queue(
        "q",
        &[ON, ("x-max-length", Value::I32(1)), ("x-overflow", "reject-publish".into())],
    );
    client.select_confirms();
    send(&mut client, "q", &["a"]);
    let headers = [("x-deduplication-header", "b".into())];
    assert!(!client.publish_confirmed(Letter::to("q", "b").with_headers(&headers)));
    assert_eq!(client.drain_texts("q"), ["a"]);
    send(&mut client, "q", &["b"]);
    assert_eq!(client.drain_texts("q"), ["b"]);
}
