//! What moves with the leader: links, the keys of a hash, and the ids that queues have had.

use std::collections::BTreeSet;

use arneb_testing::{Client, Letter};
use rustix::process::Signal;
use serde_json::json;

use super::{AMQP_PORT, Cluster, start};
use crate::deduplication::{ON, send};
use crate::exchanges::{places, spread};
use crate::harness::{eventually, number_of, numbered};

/// The machine of the broker at the links' other end
const FAR: u8 = 9;
const ROUND_COUNT: u64 = 6;
const BURST: u64 = 300;

fn publish_burst(mut client: Client, round: u64, targets: &[(&str, &str)]) {
    client.select_confirms();
    for number in round * BURST..(round + 1) * BURST {
        for (exchange, key) in targets {
            client.publish(Letter::to(key, &numbered(number, 100)).via(exchange));
        }
    }
    let mut confirmed = 0;
    while confirmed < BURST * targets.len() as u64 {
        let (tag, is_ack) = client.try_confirm().unwrap();
        assert!(is_ack);
        confirmed = tag;
    }
}

#[test]
fn shovels_and_federation_lose_nothing_across_kills_of_either_end_and_failovers() {
    let (mut cluster, mut rng) = (Cluster::formed(), fastrand::Rng::with_seed(21));
    let (mut far, far_address) = (start(&mut cluster.alone(FAR)), cluster.address(FAR, AMQP_PORT));
    let (mut near_client, mut far_client) = (cluster.client(1), Client::connect(far_address));
    ["to pull", "pushed"].iter().for_each(|queue| far_client.queue(queue, &[]));
    ["to push", "pulled"].iter().for_each(|queue| near_client.queue(queue, &[]));
    spread(&mut near_client, "fanout", &[("federated", "")]);

    // A small prefetch keeps the links busy until the kill.
    let uri = format!("amqp://{far_address}");
    for (name, from, to) in [("pull", &*uri, "amqp://"), ("push", "amqp://", &uri)] {
        let value = json!({
            "src-uri": from, "src-queue": format!("to {name}"), "src-prefetch-count": 3,
            "dest-uri": to, "dest-queue": format!("{name}ed"), "reconnect-delay": 1,
        });
        cluster.ctl(
            1,
            &format!("set_parameter shovel {name} {}", value.to_string().replace(' ', "\\u0020")),
        );
    }
    let upstream = json!({"uri": uri, "prefetch-count": 3, "reconnect-delay": 1});
    cluster.ctl(1, &format!("set_parameter federation-upstream far {upstream}"));
    cluster.ctl(1, r#"set_policy f ^x$ {"federation-upstream":"far"}"#);

    for round in 0..ROUND_COUNT {
        eventually("the links run", || {
            let (shovels, links) = (cluster.api(2, "shovels"), cluster.api(3, "federation-links"));
            [&shovels[0]["state"], &shovels[1]["state"], &links[0]["status"]] == ["running"; 3]
        });
        publish_burst(cluster.client(rng.u16(1..=3)), round, &[("", "to push")]);
        publish_burst(Client::connect(far_address), round, &[("", "to pull"), ("x", "")]);
        let (kills_far, kills_leader) =
            [(true, false), (false, true), (true, true)][(round % 3) as usize];
        if kills_leader {
            cluster.kill(cluster.leader());
        }
        if kills_far {
            far.stop_with(Signal::KILL);
            far = start(&mut cluster.alone(FAR));
        }
        cluster.restore();
    }

    for (queue, address) in
        [("pulled", cluster.amqp(1)), ("federated", cluster.amqp(2)), ("pushed", far_address)]
    {
        let (mut client, mut arrived) = (Client::connect(address), BTreeSet::new());
        eventually(&format!("all have reached {queue}"), || {
            arrived.extend(client.drain(queue).iter().map(|it| number_of(&it.body)));
            arrived.iter().copied().eq(0..ROUND_COUNT * BURST)
        });
    }
}

#[test]
fn a_failover_keeps_the_keys_of_a_hash_and_the_ids_that_a_queue_has_had() {
    let mut cluster = Cluster::formed();
    let (leader, follower) = (cluster.leader(), cluster.follower());
    let mut client = cluster.client(leader);
    spread(&mut client, "x-consistent-hash", &[("a", "1"), ("b", "2")]);
    let before = places(&mut client, &["a", "b"]);
    client.queue("q", &[ON]);
    client.select_confirms();
    send(&mut client, "q", &["first"]);

    cluster.kill(leader);
    cluster.restore();
    let mut client = cluster.client(follower);
    assert_eq!(places(&mut client, &["a", "b"]), before);
    client.select_confirms();
    send(&mut client, "q", &["first", "second"]);
    assert_eq!(client.drain_texts("q"), ["first", "second"]);
}
