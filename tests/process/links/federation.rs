use arneb_testing::{Client, Letter};
use serde_json::{Value, json};

use super::{define, uri, wait_for_count};
use crate::harness::{Broker, eventually};
use crate::management::{Http, column, start};

fn federate(admin: &Http, what: &str, upstream: Value) {
    define(admin, "federation-upstream", "up", upstream);
    let definition = json!({"federation-upstream-set": "all"});
    admin.must(
        "PUT policies/%2F/f",
        json!({"pattern": "^x$", "apply-to": what, "definition": definition}),
    );
}

/// Waits until the links have bound exactly these keys to the exchange `x` of their upstream
#[track_caller]
fn wait_for_keys(upstream: &Http, keys: &[&str]) {
    eventually(&format!("the upstream has the keys {keys:?}"), || {
        let bindings = upstream.call("GET exchanges/%2F/x/bindings/source", Value::Null).json();
        let relays = bindings
            .as_array()
            .into_iter()
            .flatten()
            .filter(|it| it["destination_type"] == "exchange");
        let mut found = Vec::from_iter(relays.map(|it| it["routing_key"].as_str().unwrap()));
        found.sort_unstable();
        found.dedup();
        found == keys
    });
}

fn listen(client: &mut Client, key: &str) {
    client.exchange("x", "topic", &[]);
    client.queue("q", &[]);
    client.bind("q", "x", key);
}

#[test]
fn bindings_travel_upstream_and_only_their_messages_come_back() {
    let ((up, up_admin, mut publisher), (_down, admin, mut client)) = (start(), start());
    listen(&mut client, "nova.*");
    federate(&admin, "exchanges", json!({"uri": uri(&up)}));
    wait_for_keys(&up_admin, &["nova.*"]);
    client.bind("q", "x", "cinder.*");
    wait_for_keys(&up_admin, &["cinder.*", "nova.*"]);
    for key in ["glance.a", "nova.b", "cinder.c"] {
        publisher.publish(Letter::to(key, key).via("x"));
    }
    wait_for_count(&mut client, "q", 2);
    let copies = client.drain("q");
    assert!(copies.iter().map(|it| it.text()).eq(["nova.b", "cinder.c"]));
    assert!(copies[0].header("x-received-from").is_some());
    assert_eq!(column(&admin.get("federation-links"), "status"), json!(["running"]));

    client.delete_queue("q");
    wait_for_keys(&up_admin, &[]);
    admin.delete("policies/%2F/f");
    eventually("the link has cleaned up", || up_admin.get("queues") == json!([]));
}

#[test]
fn a_message_goes_round_a_ring_once() {
    for (names, hops) in [(&["a", "b"][..], 1), (&["a", "b"], 5), (&["a", "b", "c"], 5)] {
        let ring =
            Vec::from_iter(names.iter().map(|name| Broker::start_with(&["--cluster-name", name])));
        let mut clients = Vec::from_iter(ring.iter().map(Broker::client));
        for (index, broker) in ring.iter().enumerate() {
            listen(&mut clients[index], "#");
            let upstream = json!({"uri": uri(&ring[(index + 1) % ring.len()]), "max-hops": hops});
            federate(&Http::user(broker, "guest"), "exchanges", upstream);
        }
        ring.iter().for_each(|broker| wait_for_keys(&Http::user(broker, "guest"), &["#"]));
        // Links keep the order, so a copy that looped would come before the last message.
        let mut expected = Vec::new();
        for (index, name) in names.iter().enumerate() {
            clients[index].publish(Letter::to("k", name).via("x"));
            expected.push(*name);
            clients
                .iter_mut()
                .for_each(|client| wait_for_count(client, "q", expected.len() as u32));
        }
        clients.iter_mut().for_each(|client| assert_eq!(client.drain_texts("q"), expected));
    }
}

#[test]
fn a_federated_queue_takes_messages_only_for_consumers_of_its_own() {
    let ((up, _, mut publisher), (_down, admin, mut client)) = (start(), start());
    publisher.queue("x", &[]);
    publisher.fill("x", &["a", "b"]);
    client.queue("x", &[]);
    federate(&admin, "queues", json!({"uri": uri(&up)}));
    eventually("the link runs", || admin.get("federation-links")[0]["status"] == "running");
    assert_eq!(publisher.count("x"), Some(2));

    client.consume("x", "c", &[]);
    assert_eq!([client.delivery().text(), client.delivery().text()], ["a", "b"]);
    eventually("they have left the upstream", || up.api("queues/%2F/x")["messages"] == 0);
    client.close();
    eventually("the link has stopped taking", || up.api("queues/%2F/x")["consumers"] == 0);
}
