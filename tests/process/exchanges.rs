//! The exchanges that pick one queue, and the event exchange.

use std::collections::BTreeMap;

use arneb_amqp::{Method, Value};
use arneb_testing::{Client, Letter, Login, table};
use serde_json::json;

use crate::harness::Broker;
use crate::management::Http;

const KEY_COUNT: usize = 600;

/// Binds a queue to the exchange `x` for each name and binding key
pub(crate) fn spread(client: &mut Client, kind: &str, bindings: &[(&str, &str)]) {
    client.exchange("x", kind, &[]);
    for (queue, key) in bindings {
        client.queue(queue, &[]);
        client.bind(queue, "x", key);
    }
}

/// Publishes each key to `x`, and tells the one queue that it has reached
pub(crate) fn places(
    client: &mut Client,
    queues: &[&'static str],
) -> BTreeMap<String, &'static str> {
    for key in (0..KEY_COUNT).map(|number| format!("key-{number}")) {
        client.publish(Letter::to(&key, &key).via("x").transient());
    }
    let mut places = BTreeMap::new();
    for &queue in queues {
        for key in client.drain_texts(queue) {
            assert_eq!(places.insert(key, queue), None, "a message has reached two queues");
        }
    }
    assert_eq!(places.len(), KEY_COUNT);
    places
}

fn share(places: &BTreeMap<String, &str>, queue: &str) -> f64 {
    places.values().filter(|it| **it == queue).count() as f64 / KEY_COUNT as f64
}

#[test]
fn a_consistent_hash_heeds_weights_and_moves_no_key_that_it_need_not() {
    let mut broker = Broker::start();
    let mut client = broker.client();
    spread(&mut client, "x-consistent-hash", &[("a", "1"), ("b", "3")]);
    let first = places(&mut client, &["a", "b"]);
    assert!((0.18..0.32).contains(&share(&first, "a")));

    let mut client = broker.crash_and_restart();
    assert_eq!(places(&mut client, &["a", "b"]), first);

    spread(&mut client, "x-consistent-hash", &[("c", "4")]);
    let grown = places(&mut client, &["a", "b", "c"]);
    assert!((0.42..0.58).contains(&share(&grown, "c")));
    assert!(grown.iter().all(|(key, &queue)| queue == "c" || queue == first[key]));
    client.delete_queue("c");
    assert_eq!(places(&mut client, &["a", "b"]), first);
}

#[test]
fn a_consistent_hash_can_go_by_a_header_and_refuses_a_weight_that_is_no_number() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.exchange("x", "x-consistent-hash", &[("hash-header", "tenant".into())]);
    for queue in ["a", "b"] {
        client.queue(queue, &[]);
        client.bind(queue, "x", "1");
    }
    for key in (0..50).map(|number| number.to_string()) {
        client.publish(Letter::to(&key, "m").via("x").with_headers(&[("tenant", "one".into())]));
    }
    let counts = ["a", "b"].map(|queue| client.count(queue).unwrap());
    assert!(counts == [50, 0] || counts == [0, 50], "{counts:?}");

    let none = table(&[]);
    let bind = Method::QueueBind {
        queue: "a",
        exchange: "x",
        routing_key: "many",
        no_wait: false,
        arguments: none.as_table(),
    };
    assert!(client.refusal(bind).contains("PRECONDITION_FAILED"));
}

#[test]
fn the_other_pickers_give_each_message_to_one_queue_and_use_all() {
    for (kind, is_steady) in
        [("x-modulus-hash", true), ("x-random", false), ("x-local-random", false)]
    {
        let broker = Broker::start();
        let mut client = broker.client();
        spread(&mut client, kind, &[("a", ""), ("b", ""), ("c", "")]);
        let [first, second] = [(); 2].map(|()| places(&mut client, &["a", "b", "c"]));
        assert!(["a", "b", "c"].iter().all(|queue| share(&first, queue) > 0.2), "{kind}");
        assert_eq!(first == second, is_steady, "{kind}");
    }
}

#[test]
fn the_event_exchange_tells_what_happens_in_every_vhost_and_no_password() {
    let broker = Broker::start_with(&["--event-exchange"]);
    let (admin, mut listener) = (Http::user(&broker, "guest"), broker.client());
    listener.queue("events", &[]);
    for key in ["vhost.created", "queue.*", "user.created", "user.authentication.failure"] {
        listener.bind("events", "amq.rabbitmq.event", key);
    }
    listener.consume("events", "c", &[]);
    let mut expect = |key: &str, name: &str| loop {
        let event = listener.delivery();
        assert!(!format!("{:?}", event.properties()).contains("hunter2"));
        let Method::BasicDeliver { routing_key, .. } = event.method() else { panic!("{event:?}") };
        // The listener's own queue may be announced after it has been bound.
        if event.header("name") != Some("events".into()) {
            assert_eq!(
                (routing_key, event.header("name")),
                (key.as_bytes(), Some(Value::from(name)))
            );
            break;
        }
    };

    admin.must("PUT vhosts/other", json!({}));
    expect("vhost.created", "other");
    admin.must("PUT queues/other/q", json!({}));
    expect("queue.created", "q");
    admin.delete("queues/other/q");
    expect("queue.deleted", "q");
    admin.must("PUT users/nova", json!({"password": "hunter2", "tags": ""}));
    expect("user.created", "nova");
    let login = Login { user: "nova", password: "hunter2!", ..Login::default() };
    assert!(Client::connect_as(broker.amqp, login).is_err());
    expect("user.authentication.failure", "nova");
}

#[test]
fn there_is_no_event_exchange_unless_it_is_asked_for() {
    let broker = Broker::start();
    assert_eq!(broker.api("exchanges/%2F/amq.rabbitmq.event")["error"], "Object Not Found");
}
