//! Random faults under traffic, after which every node must hold all that was confirmed.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arneb_amqp::{Method, Value};
use arneb_testing::{Client, Declare, Failure, Letter, Reply};
use tokio::time::sleep;

use super::runtime::{NOBODY, spawn_for};
use super::{Machines, Socket, World};

/// The first is not durable, as oslo.messaging's are not
const QUEUES: [&str; 2] = ["transient", "quorum"];

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Stop,
    PowerCut,
    Blackout,
    Partition,
    /// It hears the others, and they do not hear it
    Muteness,
    EmptyDisk,
    FullDisk,
    FailedSync,
}

impl Fault {
    const ALL: [Self; 9] = [
        Self::Kill,
        Self::Stop,
        Self::PowerCut,
        Self::Blackout,
        Self::Partition,
        Self::Muteness,
        Self::EmptyDisk,
        Self::FullDisk,
        Self::FailedSync,
    ];

    fn strike(self, machines: &Machines, victim: u16, node_count: u16) {
        match self {
            Self::Kill => machines.kill(victim),
            Self::Stop => machines.node(victim).into_iter().for_each(|node| node.begin_stopping()),
            Self::PowerCut => {
                machines.isolate(victim);
                machines.cut_power(victim);
            }
            Self::Blackout => (1..=node_count).for_each(|number| machines.cut_power(number)),
            Self::Partition => machines.isolate(victim),
            Self::Muteness => (1..=node_count).for_each(|other| machines.cut(victim, other)),
            Self::EmptyDisk => machines.wipe(victim),
            Self::FullDisk => machines.disk(victim).set_free_bytes(0),
            Self::FailedSync => machines.disk(victim).fail_syncs(),
        }
    }

    fn mend(self, machines: &Machines, victim: u16) {
        match self {
            Self::FullDisk => machines.disk(victim).set_free_bytes(1 << 30),
            Self::FailedSync => {
                let exit = machines.exits.lock().unwrap().remove(&victim);
                assert!(exit.as_ref().is_none_or(|why| why.contains("cannot sync")), "{exit:?}");
                machines.cut_power(victim);
            }
            _ => {}
        }
    }
}

#[derive(Debug, Default, PartialEq)]
struct Ledger {
    published_count: u64,
    confirmed: BTreeSet<u64>,
    /// For each queue
    delivered: [BTreeSet<u64>; 2],
    acked: [BTreeSet<u64>; 2],
    /// Acknowledged, and the same leader has confirmed a later publish on that connection
    settled: [BTreeSet<u64>; 2],
}

fn body(number: u64) -> Vec<u8> {
    number.to_le_bytes().repeat(1 + (number * 37 % 120) as usize)
}

impl Ledger {
    fn work(&mut self, world: &World, number: u16) -> Result<(), Failure> {
        let routes = world.machines.node(number).map(|node| node.route.subscribe());
        let has_same_leader =
            || routes.as_ref().is_some_and(|it| it.has_changed().is_ok_and(|it| !it));
        let mut client = world.connect(number)?;
        client.call(Method::ConfirmSelect { no_wait: false })?;
        let (first, mut acked) = (self.published_count, Vec::new());
        for _ in 0..fastrand::u8(1..6) {
            let bodies: Vec<_> =
                (self.published_count..).take(fastrand::usize(1..20)).map(body).collect();
            self.published_count += bodies.len() as u64;
            client.try_publish(bodies.iter().map(|body| Letter::to("", body).via("all")))?;
            let mut confirmed_count = 0;
            while first + confirmed_count < self.published_count {
                let is_ack;
                (confirmed_count, is_ack) = client.try_confirm()?;
                assert!(is_ack);
                self.confirmed.extend(first..first + confirmed_count);
            }
            for (queue, number) in acked.drain(..).filter(|_: &(usize, u64)| has_same_leader()) {
                self.settled[queue].insert(number);
            }

            let queue = fastrand::usize(..QUEUES.len());
            for _ in 0..fastrand::u8(..16) {
                let reply =
                    client.call(Method::BasicGet { queue: QUEUES[queue], no_ack: false })?;
                if reply.method() == Method::BasicGetEmpty {
                    break;
                }
                let number = self.record(queue, &reply);
                if fastrand::u8(..8) > 0 {
                    self.acked[queue].insert(number);
                    acked.push((queue, number));
                    client.send(Method::BasicAck { delivery_tag: reply.tag(), multiple: false })?;
                }
            }
        }
        Ok(())
    }

    fn record(&mut self, queue: usize, reply: &Reply) -> u64 {
        let number = u64::from_le_bytes(*reply.body.first_chunk().unwrap());
        assert!(reply.body == body(number), "message {number} is altered");
        assert!(!self.settled[queue].contains(&number), "message {number} is back");
        assert!(
            self.delivered[queue].insert(number) || reply.is_redelivered(),
            "message {number} came twice, unmarked"
        );
        number
    }

    /// What the leader holds, which is given back to it
    fn inventory(&mut self, mut client: Client<Socket>) -> Vec<BTreeSet<u64>> {
        let mut all = Vec::new();
        for (index, queue) in QUEUES.into_iter().enumerate() {
            let held: BTreeSet<_> = std::iter::from_fn(|| client.get(queue))
                .map(|it| self.record(index, &it))
                .collect();
            let lost = &(&self.confirmed - &self.acked[index]) - &held;
            assert!(lost.is_empty(), "{queue} has lost {lost:?}");
            all.push(held);
        }
        let count = client.count("stream").unwrap();
        client.prefetch(u16::MAX);
        client.consume("stream", "all", &[("x-stream-offset", "first".into())]);
        let number = |reply: Reply| u64::from_le_bytes(*reply.body.first_chunk().unwrap());
        let logged: BTreeSet<_> = (0..count).map(|_| number(client.delivery())).collect();
        assert!(
            logged.len() == count as usize && self.confirmed.is_subset(&logged),
            "the stream is not whole"
        );
        all.push(logged);
        all
    }
}

fn declare(client: &mut Client<Socket>) {
    client.must(Declare::default().exchange("all", "fanout"));
    client.must(Declare::default().queue("transient"));
    client.queue(
        "quorum",
        &[("x-queue-type", "quorum".into()), ("x-delivery-limit", Value::I32(-1))],
    );
    client.queue("stream", &[("x-queue-type", "stream".into())]);
    ["transient", "quorum", "stream"].into_iter().for_each(|queue| client.bind(queue, "all", ""));
}

/// Returns what the clients saw, and how long it all took
fn run(seed: u64) -> (Ledger, Duration) {
    let node_count = if seed % 4 == 3 { 5 } else { 3 };
    let (world, mut ledger) = (World::formed(seed, node_count), Ledger::default());
    let began = world.now();
    declare(&mut world.connect(1).unwrap());
    for _ in 0..6 {
        let leader = world.leader().member_address.number;
        let victim = if fastrand::bool() { leader } else { fastrand::u16(1..=node_count) };
        let (fault, machines) =
            (fastrand::choice(Fault::ALL).unwrap(), Arc::clone(&world.machines));
        println!("seed {seed}: {fault:?} of node {victim}, while node {leader} leads");
        let struck_by = world.now() + Duration::from_millis(300);
        spawn_for(NOBODY, async move {
            sleep(Duration::from_millis(fastrand::u64(..290))).await;
            fault.strike(&machines, victim, node_count);
        });
        let mut rounds_left = fastrand::u8(..8);
        while world.now() < struck_by || rounds_left > 0 {
            rounds_left -= u8::from(world.now() >= struck_by).min(rounds_left);
            _ = ledger.work(&world, fastrand::u16(1..=node_count));
            world.pass(10);
        }
        if matches!(fault, Fault::Stop) {
            world.wait_until("the node has stopped", || world.machines.node(victim).is_none());
        }
        fault.mend(&world.machines, victim);
        world.restore();
        assert_eq!(*world.machines.exits.lock().unwrap(), Default::default());
    }

    let mut inventories = BTreeSet::new();
    for number in 1..=node_count {
        world.runtime.run_until(world.leader().move_leader(number)).unwrap();
        world.restore();
        inventories.insert(ledger.inventory(world.connect(number).unwrap()));
    }
    assert_eq!(inventories.len(), 1, "the nodes differ");
    assert!(ledger.confirmed.len() > 100);
    (ledger, world.now() - began)
}

/// `ARNEB_TEST_SEEDS=100` searches further, and `ARNEB_TEST_SEED=42` replays one
pub(super) fn seeds() -> Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    number("ARNEB_TEST_SEED")
        .map_or(0..number("ARNEB_TEST_SEEDS").unwrap_or(4), |seed| seed..seed + 1)
}

#[test]
fn no_fault_loses_a_confirmed_message_or_lets_the_nodes_differ() {
    seeds().for_each(|seed| drop(run(seed)));
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(run(1000), run(1000));
}
