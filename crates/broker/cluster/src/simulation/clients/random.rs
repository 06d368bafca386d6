//! Random failovers under traffic, which the clients of the surviving nodes must ride out.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use arneb_amqp::Method;
use arneb_testing::{Client, Declare, Failure, Letter};
use tokio::time::sleep;

use crate::simulation::faults::seeds;
use crate::simulation::runtime::{NOBODY, spawn_for};
use crate::simulation::{Machines, Socket, World};

#[derive(Clone, Copy, Debug)]
enum Failover {
    Kill,
    Stop,
    PowerCut,
    /// For some seconds, which to the others is the same as a freeze
    Partition,
    /// The next leader is killed as it begins, where enough nodes are left for a third
    KillTwo,
    Handover,
}

impl Failover {
    const ALL: [Self; 6] =
        [Self::Kill, Self::Stop, Self::PowerCut, Self::Partition, Self::KillTwo, Self::Handover];

    async fn strike(self, machines: Arc<Machines>, leader: u16, node_count: u16) {
        let node = machines.node(leader).unwrap();
        match self {
            Self::Kill => machines.kill(leader),
            Self::Stop => node.begin_stopping(),
            Self::PowerCut => {
                machines.isolate(leader);
                machines.cut_power(leader);
            }
            Self::Partition => {
                machines.isolate(leader);
                sleep(Duration::from_millis(fastrand::u64(1000..3500))).await;
                machines.heal();
            }
            Self::KillTwo => {
                machines.kill(leader);
                while machines.leader().is_none() {
                    sleep(Duration::from_millis(1)).await;
                }
                sleep(Duration::from_millis(fastrand::u64(..40))).await;
                machines
                    .leader()
                    .filter(|_| node_count > 3)
                    .into_iter()
                    .for_each(|it| machines.kill(it));
            }
            Self::Handover => _ = node.move_leader(leader % node_count + 1).await,
        }
    }
}

/// A client that publishes to an exchange of its own. It consumes from one of its queues, and the other keeps all
struct Worker {
    name: String,
    node: u16,
    client: Client<Socket>,
    /// Whether it also sends messages that are returned, which lets a failover refuse others
    is_careless: bool,
    /// Whether each publish so far was routed. Its number is its tag, and its body
    is_routed: Vec<bool>,
    answered_tag: u64,
    acked: BTreeSet<u64>,
    delivered: BTreeSet<u64>,
    last_delivery_tag: u64,
    repeat_count: u64,
}

fn number_of(body: &[u8]) -> u64 {
    u64::from_le_bytes(*body.first_chunk().unwrap())
}

impl Worker {
    fn new(world: &World, node: u16, name: String) -> Self {
        let mut client = world.publisher(node);
        client.must(Declare::default().exchange(&name, "fanout"));
        for queue in [format!("{name}.live"), format!("{name}.kept")] {
            client.must(Declare::default().queue(&queue));
            client.bind(&queue, &name, "");
        }
        client.prefetch(fastrand::u16(1..30));
        client.consume(&format!("{name}.live"), "c", &[]);
        let (is_routed, answered_tag, acked, delivered, last_delivery_tag, repeat_count) =
            Default::default();
        let is_careless = fastrand::u8(..4) == 0;
        Self {
            name,
            node,
            client,
            is_careless,
            is_routed,
            answered_tag,
            acked,
            delivered,
            last_delivery_tag,
            repeat_count,
        }
    }

    fn publish(&mut self) -> Result<(), Failure> {
        for _ in 0..fastrand::u8(1..8) {
            let is_routed = !self.is_careless || fastrand::u8(..8) > 0;
            self.is_routed.push(is_routed);
            let body = (self.is_routed.len() as u64).to_le_bytes().repeat(fastrand::usize(1..30));
            let letter = Letter { mandatory: true, ..Letter::to("nowhere", &body) };
            self.client.try_publish([letter.via(if is_routed { &self.name } else { "" })])?;
        }
        Ok(())
    }

    /// Reads until every publish is answered, and every one that was acked has been delivered
    fn catch_up(&mut self) -> Result<(), Failure> {
        while self.answered_tag < self.is_routed.len() as u64
            || !self.acked.is_subset(&self.delivered)
        {
            let event = self.client.event()?;
            match event.method() {
                Method::BasicAck { delivery_tag, multiple } => {
                    let answered = self.answer(delivery_tag, multiple);
                    self.acked.extend(answered.filter(|&tag| self.is_routed[tag as usize - 1]));
                }
                Method::BasicNack { delivery_tag, multiple, .. } => {
                    assert!(self.is_careless, "{} has had a nack", self.name);
                    _ = self.answer(delivery_tag, multiple);
                }
                Method::BasicDeliver { delivery_tag, redelivered, .. } => {
                    self.handle_delivery(number_of(&event.body), delivery_tag, redelivered);
                    self.client
                        .send(Method::BasicAck { delivery_tag, multiple: fastrand::bool() })?;
                }
                Method::BasicReturn { .. } => {
                    assert!(!self.is_routed[number_of(&event.body) as usize - 1])
                }
                other => panic!("{} is sent {other:?}", self.name),
            }
        }
        Ok(())
    }

    fn answer(&mut self, tag: u64, multiple: bool) -> std::ops::RangeInclusive<u64> {
        let first = std::mem::replace(&mut self.answered_tag, tag) + 1;
        assert!(
            tag == first || multiple && tag > first,
            "publish {first} is due, and {tag} is answered"
        );
        assert!(tag <= self.is_routed.len() as u64);
        first..=tag
    }

    fn handle_delivery(&mut self, number: u64, tag: u64, redelivered: bool) {
        assert_eq!(std::mem::replace(&mut self.last_delivery_tag, tag) + 1, tag);
        let is_newest = self.delivered.last().is_none_or(|&last| last < number);
        let is_new = self.delivered.insert(number);
        assert!(is_new == is_newest, "message {number} has been overtaken");
        assert!(is_new || redelivered, "message {number} came twice, unmarked");
        self.repeat_count += u64::from(!is_new);
    }

    fn assert_kept(&self, reader: &mut Client<Socket>) {
        let queue = format!("{}.kept", self.name);
        let count = reader.count(&queue).unwrap();
        reader.consume(&queue, &queue, &[]);
        let kept = Vec::from_iter((0..count).map(|_| number_of(&reader.delivery().body)));
        assert!(
            kept.is_sorted_by(|a, b| a < b),
            "{queue} has some twice, or out of order: {kept:?}"
        );
        assert!(
            self.acked.iter().all(|it| kept.binary_search(it).is_ok()),
            "{queue} has lost some"
        );
    }
}

/// Returns how many deliveries were repeats
fn run(seed: u64) -> u64 {
    let node_count = if seed.is_multiple_of(2) { 3 } else { 5 };
    let (world, mut workers, mut cut_off) =
        (World::formed(seed, node_count), Vec::<Worker>::new(), Vec::new());
    for round in 0..4 {
        for node in 1..=node_count {
            if workers.iter().all(|worker| worker.node != node) {
                workers.push(Worker::new(&world, node, format!("{node}-{round}")));
            }
        }
        let (leader, failover) =
            (world.leader().member_address.number, fastrand::choice(Failover::ALL).unwrap());
        println!("seed {seed}: {failover:?} of node {leader}");
        let (machines, (done, mut is_done)) =
            (world.machines.clone(), tokio::sync::oneshot::channel::<()>());
        spawn_for(NOBODY, async move {
            sleep(Duration::from_millis(fastrand::u64(..100))).await;
            failover.strike(machines, leader, node_count).await;
            sleep(Duration::from_millis(100)).await;
            done.send(()).unwrap();
        });
        while is_done.try_recv().is_err() {
            for step in [Worker::publish, Worker::catch_up] {
                cut_off.extend(workers.extract_if(.., |worker| {
                    let Err(failure) = step(worker) else { return false };
                    let is_stopping = matches!(failover, Failover::Stop) && worker.node == leader;
                    assert!(
                        is_stopping || world.machines.node(worker.node).is_none(),
                        "{}: {failure}",
                        worker.name
                    );
                    true
                }));
            }
        }
        if matches!(failover, Failover::Stop) {
            world.wait_until("the node has stopped", || world.machines.node(leader).is_none());
        }
        cut_off.extend(workers.extract_if(.., |worker| world.machines.node(worker.node).is_none()));
        world.restore();
    }
    let mut reader = world.connect(1).unwrap();
    workers.iter().chain(&cut_off).for_each(|worker| worker.assert_kept(&mut reader));
    workers.iter().chain(&cut_off).map(|worker| worker.repeat_count).sum()
}

#[test]
fn across_failovers_each_publish_is_answered_once_and_kept_once_in_order_and_repeats_are_marked() {
    assert!(seeds().map(run).sum::<u64>() > 0, "no failover has struck a delivery");
}
