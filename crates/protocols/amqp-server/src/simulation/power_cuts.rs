//! Cuts the power at every write of a seeded workload.
//!
//! What comes back must be exactly the state after some request: no earlier than the last one that
//! was confirmed, and never half of one. That covers loss, alteration, order, resurrection, and the
//! atomicity of transactions and of dead-lettering.

use std::collections::{BTreeMap, BTreeSet};

use arneb_amqp::{Method, Value};
use arneb_store::SimDisk;
use arneb_testing::{Client, Letter, Reply};

use super::{Sim, Socket};

const QUEUES: [&str; 4] = ["classic", "quorum", "stream", "dead"];

/// The persistent messages of each queue that exists, unacknowledged ones included, in order
type State = BTreeMap<&'static str, Vec<u64>>;

fn body(number: u64) -> Vec<u8> {
    number.to_le_bytes().repeat(1 + (number * 29 % 70) as usize)
}

fn number(reply: &Reply) -> u64 {
    let number = u64::from_le_bytes(*reply.body.first_chunk().unwrap());
    assert_eq!(reply.body, body(number), "a message is altered");
    number
}

fn read_state(disk: &SimDisk, seed: u64) -> State {
    let mut client = Sim::boot(disk.clone(), seed).client();
    let contents = |queue| {
        let count = client.count(queue)?;
        client.prefetch(u16::MAX);
        let from_the_start = [("x-stream-offset", "first".into())];
        client.consume(queue, queue, if queue == "stream" { &from_the_start } else { &[] });
        Some((queue, (0..count).map(|_| number(&client.delivery())).collect()))
    };
    QUEUES.into_iter().filter_map(contents).collect()
}

struct Workload {
    client: Client<Socket>,
    rng: fastrand::Rng,
    state: State,
    /// By delivery tag
    unacked: BTreeMap<u64, (&'static str, u64)>,
    next_number: u64,
}

impl Workload {
    /// Makes one request, and returns whether the broker has promised that it is durable
    fn step(&mut self) -> bool {
        let queue = QUEUES[self.rng.usize(..QUEUES.len())];
        if !self.state.contains_key(queue) {
            return self.declare(queue);
        }
        match self.rng.u8(..40) {
            0..14 => self.publish(queue),
            14..16 => self.commit(queue),
            16 if queue != "stream" => self.purge(queue),
            17 => self.delete(queue),
            18..29 if queue != "stream" => self.get(queue),
            _ => self.settle(),
        }
    }

    fn declare(&mut self, queue: &'static str) -> bool {
        let (exchange, key) =
            (("x-dead-letter-exchange", "".into()), ("x-dead-letter-routing-key", "dead".into()));
        match queue {
            "classic" => self.client.queue(queue, &[exchange, key]),
            "quorum" => self.client.queue(
                queue,
                &[
                    exchange,
                    key,
                    ("x-queue-type", queue.into()),
                    ("x-delivery-limit", Value::I32(999)),
                ],
            ),
            "stream" => self.client.queue(queue, &[("x-queue-type", queue.into())]),
            _ => self.client.queue(queue, &[]),
        }
        self.state.insert(queue, Vec::new());
        true
    }

    fn new_number(&mut self) -> u64 {
        self.next_number += 1;
        self.next_number
    }

    /// To one queue, or with a copy to another
    fn publish(&mut self, queue: &'static str) -> bool {
        let number = self.new_number();
        if queue == "classic" && self.rng.u8(..4) == 0 {
            self.client.publish_confirmed(Letter::to(queue, &body(number)).transient());
            return false;
        }
        let other = QUEUES[self.rng.usize(..QUEUES.len())];
        let copies = arneb_amqp::ArrayBuf::from_iter([other.into()]);
        assert!(
            self.client.publish_confirmed(
                Letter::to(queue, &body(number))
                    .with_headers(&[("CC", Value::Array(copies.as_array()))])
            )
        );
        for queue in BTreeSet::from([queue, other]) {
            self.state.get_mut(queue).into_iter().for_each(|numbers| numbers.push(number));
        }
        true
    }

    fn commit(&mut self, queue: &'static str) -> bool {
        self.client.channel = 2;
        for _ in 0..3 {
            let number = self.new_number();
            self.client.publish(Letter::to(queue, &body(number)));
            self.state.get_mut(queue).unwrap().push(number);
        }
        self.client.must(Method::TxCommit);
        self.client.channel = 1;
        true
    }

    fn purge(&mut self, queue: &'static str) -> bool {
        let purged = self.client.must(Method::QueuePurge { queue, no_wait: false });
        self.state
            .get_mut(queue)
            .unwrap()
            .retain(|&number| self.unacked.values().any(|&it| it == (queue, number)));
        purged.method() != Method::QueuePurgeOk { message_count: 0 }
    }

    fn delete(&mut self, queue: &'static str) -> bool {
        self.client.delete_queue(queue);
        self.state.remove(queue);
        self.unacked.retain(|_, (from, _)| *from != queue);
        true
    }

    fn get(&mut self, queue: &'static str) -> bool {
        self.unacked
            .extend(self.client.get(queue).map(|reply| (reply.tag(), (queue, number(&reply)))));
        false
    }

    fn settle(&mut self) -> bool {
        let Some(tag) = self.rng.choice(self.unacked.keys().copied().collect::<Vec<_>>()) else {
            return false;
        };
        let (queue, number) = self.unacked.remove(&tag).unwrap();
        let choice = self.rng.u8(..3);
        if choice == 0 {
            self.client.reject(tag, true);
            return false;
        }
        // The model knows a message by its number, so that stands in a queue only once.
        let is_rejected =
            choice == 1 && self.state.get("dead").is_none_or(|dead| !dead.contains(&number));
        if is_rejected {
            self.client.reject(tag, false)
        } else {
            self.client.ack(tag)
        }
        let numbers = self.state.get_mut(queue).unwrap();
        let was_persistent = numbers.extract_if(.., |&mut other| other == number).count() > 0;
        if let Some(dead) =
            self.state.get_mut("dead").filter(|_| is_rejected && was_persistent && queue != "dead")
        {
            dead.push(number);
        }
        false
    }
}

/// Runs one life of a broker on `disk`, and returns one of the cuts and how many were tried
fn live(disk: SimDisk, seed: u64, life: u64) -> (SimDisk, usize) {
    let state = read_state(&disk.cut_power(), seed);
    disk.take_cuts();
    // In the second life a commit or a purge takes several turns, and so several changes.
    let sim = Sim::boot_with_turns_of(if life == 0 { 4096 } else { 2 }, disk.clone(), seed);
    let mut client = sim.client();
    client.open_channel(2).unwrap();
    client.must(Method::TxSelect);
    client.channel = 1;
    client.select_confirms();

    // From the last state that was promised to the latest.
    let mut allowed = vec![state.clone()];
    let rng = fastrand::Rng::with_seed(seed << 8 | life);
    let mut workload =
        Workload { client, rng, state, unacked: BTreeMap::new(), next_number: life * 1000 };
    let mut cuts = Vec::new();
    for step in 0..110 {
        let mut check = |cut: SimDisk, allowed: &[State]| {
            cuts.push(cut.cut_power());
            let found = read_state(&cut, seed);
            assert!(
                allowed.contains(&found),
                "seed {seed}, life {life}, step {step}: {found:?} is none of {allowed:#?}"
            );
        };
        let is_promised = workload.step();
        allowed.push(workload.state.clone());
        disk.take_cuts().into_iter().for_each(|cut| check(cut, &allowed));
        if is_promised {
            allowed.drain(..allowed.len() - 1);
            check(disk.cut_power(), &allowed);
        }
        sim.pass_time(workload.rng.u64(..300));
        (0..workload.rng.u8(..4)).for_each(|_| _ = sim.step());
        disk.take_cuts().into_iter().for_each(|cut| check(cut, &allowed));
    }
    let count = cuts.len();
    (cuts.swap_remove(workload.rng.usize(count / 2..count)), count)
}

#[test]
fn a_power_cut_at_any_write_loses_and_alters_nothing_that_was_confirmed() {
    let seeds = std::env::var("ARNEB_TEST_SEEDS").map_or(2, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let mut disk = SimDisk::new(seed);
        for life in 0..2 {
            let cut_count;
            (disk, cut_count) = live(disk, seed, life);
            assert!(cut_count > 200, "the workload reaches the disk");
        }
    }
}
