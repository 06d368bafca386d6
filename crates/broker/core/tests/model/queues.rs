//! A priority queue with dead letters, against a sorted set. Spills, evictions, checkpoints, the size of a turn
//! and the pace of the disk must make no difference that a client can see.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::task::Waker;

use arneb_amqp::{Properties, Value};
use arneb_core::{ConsumerSpec, Delivery, Outcome, Output};
use proptest::prelude::*;
use proptest::{collection, option, sample};

use crate::driver::{Driver, body_len, message, number};

#[derive(Clone, Debug)]
enum Step {
    Publish {
        priority: u8,
        is_persistent: bool,
        /// A consumer waits for it, if the queue is empty
        is_awaited: bool,
        /// Another queue gets it too
        is_shared: bool,
    },
    Get,
    /// Starts a consumer, lets it have what it may, and cancels it
    Consume {
        prefetch: u16,
    },
    Settle {
        which: sample::Index,
        multiple: bool,
        outcome: Outcome,
    },
    Purge,
    CloseChannel,
    Spill,
    SpillFronts {
        with_entries: bool,
    },
    EvictDeliveries,
    /// Takes one message from that other queue
    GetOther,
    RunJob,
    Checkpoint,
    AdvanceCheckpoint,
    Crash,
}

fn step() -> impl Strategy<Value = Step> {
    let outcome =
        sample::select(&[Outcome::Ack, Outcome::Requeue, Outcome::Requeue, Outcome::Reject]);
    prop_oneof![
        24 => (0..3_u8, prop::bool::weighted(0.8), any::<[bool; 2]>()).prop_map(|(priority, is_persistent, [is_awaited, is_shared])| Step::Publish { priority, is_persistent, is_awaited, is_shared }),
        8 => Just(Step::Get),
        2 => (1..6_u16).prop_map(|prefetch| Step::Consume { prefetch }),
        8 => (any::<sample::Index>(), prop::bool::weighted(0.2), outcome).prop_map(|(which, multiple, outcome)| Step::Settle { which, multiple, outcome }),
        1 => Just(Step::Purge),
        1 => Just(Step::CloseChannel),
        5 => Just(Step::Spill),
        4 => any::<bool>().prop_map(|with_entries| Step::SpillFronts { with_entries }),
        4 => Just(Step::EvictDeliveries),
        3 => Just(Step::GetOther),
        3 => Just(Step::RunJob),
        3 => Just(Step::Checkpoint),
        6 => Just(Step::AdvanceCheckpoint),
        2 => Just(Step::Crash),
    ]
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Item {
    priority: Reverse<u8>,
    number: u32,
    is_persistent: bool,
    is_redelivered: bool,
}

#[derive(Default)]
struct Model {
    length_max: Option<u8>,
    ready: BTreeSet<Item>,
    unacked: BTreeMap<u64, Item>,
    dead: Vec<Item>,
    other: VecDeque<Item>,
}

impl Model {
    fn handle_delivery(&mut self, delivery: &Delivery) {
        let item = self.ready.pop_first().expect("the model has one too");
        assert_eq!(
            (number(&delivery.message), delivery.redelivered),
            (item.number, item.is_redelivered)
        );
        self.unacked.insert(delivery.tag, Item { is_redelivered: true, ..item });
    }

    fn requeue_all(&mut self) {
        self.ready.extend(std::mem::take(&mut self.unacked).into_values());
    }

    fn trim(&mut self) {
        while self.length_max.is_some_and(|max| self.ready.len() > max.into()) {
            self.dead.extend(self.ready.pop_first());
        }
    }
}

fn start_consumer(driver: &mut Driver, prefetch: u16) {
    let spec = ConsumerSpec { queue: "q".into(), tag: "c".into(), ..Default::default() };
    driver.vhost.set_prefetch(driver.channel, prefetch, false);
    driver.vhost.consume(driver.channel, spec).unwrap();
}

fn end_consumer(driver: &mut Driver, prefetch: u16, model: &mut Model) {
    driver.settle_down();
    driver.vhost.cancel(driver.channel, "c");
    let mut outputs = Vec::new();
    driver.vhost.poll_outputs(driver.connection, true, &mut outputs);
    assert_eq!(outputs.len(), model.ready.len().min(prefetch.into()));
    for output in outputs {
        let Output::Deliver(_, delivery) = output else { panic!("{output:?}") };
        model.handle_delivery(&delivery);
    }
}

fn apply(step: Step, count: u32, driver: &mut Driver, model: &mut Model) {
    let channel = driver.channel;
    match step {
        Step::Publish { priority, is_persistent, is_awaited, is_shared } => {
            let is_awaited = is_awaited && model.ready.is_empty();
            if is_awaited {
                start_consumer(driver, 1);
            }
            let properties = Properties {
                priority: Some(priority),
                delivery_mode: Some(1 + u8::from(is_persistent)),
                ..Default::default()
            };
            driver.send(message(if is_shared { "amq.fanout" } else { "" }, "q", properties, count));
            let priority = Reverse(priority.min(1));
            let item = Item { priority, number: count, is_persistent, is_redelivered: false };
            model.ready.insert(item);
            model.other.extend(is_shared.then_some(item));
            if is_awaited {
                end_consumer(driver, 1, model);
            }
        }
        Step::Get => match driver.get("q", false) {
            Some(delivery) => model.handle_delivery(&delivery),
            None => assert!(model.ready.is_empty()),
        },
        Step::Consume { prefetch } => {
            start_consumer(driver, prefetch);
            end_consumer(driver, prefetch, model);
        }
        Step::Settle { .. } if model.unacked.is_empty() => {}
        Step::Settle { which, multiple, outcome } => {
            let tag = *model.unacked.keys().nth(which.index(model.unacked.len())).unwrap();
            driver.settle(tag, multiple, outcome);
            let settled = model
                .unacked
                .extract_if(if multiple { 0..=tag } else { tag..=tag }, |_, _| true)
                .map(|(_, item)| item);
            match outcome {
                Outcome::Ack => settled.for_each(drop),
                Outcome::Requeue | Outcome::Retry => model.ready.extend(settled),
                Outcome::Reject => model.dead.extend(settled),
            }
        }
        Step::Purge => {
            let mut count = 0;
            driver.finish(|vhost| vhost.purge_queue(None, "q", &mut count, Waker::noop())).unwrap();
            assert_eq!(count, std::mem::take(&mut model.ready).len() as u64);
        }
        Step::CloseChannel => {
            driver.finish(|vhost| vhost.close_channel(channel));
            driver.channel = driver.vhost.open_channel(driver.connection, 1);
            model.requeue_all();
        }
        Step::Spill => driver.spill(),
        Step::SpillFronts { with_entries } => driver.spill_fronts(with_entries),
        Step::EvictDeliveries => driver.evict_deliveries(),
        Step::GetOther => assert_eq!(
            driver.get("other", true).map(|delivery| number(&delivery.message)),
            model.other.pop_front().map(|item| item.number)
        ),
        Step::RunJob => _ = driver.run_job(),
        Step::Checkpoint => driver.checkpoint(),
        Step::AdvanceCheckpoint => _ = driver.advance_checkpoint(),
        Step::Crash => {
            // Letters that a crash finds held are sent in another order.
            driver.settle_down();
            driver.crash();
            model.requeue_all();
            let survivors = model.ready.iter().filter(|item| item.is_persistent);
            model.ready = survivors.map(|&item| Item { is_redelivered: true, ..item }).collect();
            model.dead.retain(|item| item.is_persistent);
            model.other.retain(|item| item.is_persistent);
        }
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_queue_behaves_as_a_sorted_set(work_per_turn in sample::select(&[1, 2, 5, 4096, 4096]), length_max in option::weighted(0.6, 0..12_u8), steps in collection::vec(step(), 0..200)) {
        // A limit acts between the turns of a requeue, and the model makes that in one step.
        let length_max = length_max.filter(|_| work_per_turn > 5);
        let (mut driver, mut model) = (Driver::with_turns_of(work_per_turn), Model { length_max, ..Model::default() });
        let mut arguments = vec![
            ("x-max-priority", Value::U8(1)),
            ("x-dead-letter-exchange", "".into()),
            ("x-dead-letter-routing-key", "dead".into()),
        ];
        arguments.extend(length_max.map(|max| ("x-max-length", Value::U8(max))));
        driver.queue("q", &arguments);
        driver.queue("dead", &[]);
        driver.queue("other", &[]);
        for queue in ["q", "other"] {
            driver.bind_queue(queue, "amq.fanout", "", Default::default());
        }

        for (count, step) in (0..).zip(steps) {
            driver.next_turn();
            apply(step, count, &mut driver, &mut model);
            // A head that is on disk is dropped only once it has been read.
            if length_max.is_some() {
                driver.settle_down();
                model.trim();
            }
            let info = driver.vhost.queue_info("q").unwrap();
            prop_assert_eq!([info.ready_count, info.unacked_count], [model.ready.len() as u64, model.unacked.len() as u64]);
            prop_assert_eq!(info.ready_bytes as usize, model.ready.iter().map(|item| body_len(item.number)).sum::<usize>());
        }
        prop_assert!(driver.drain("q").into_iter().eq(model.ready.iter().map(|item| item.number)));
        driver.settle_down();
        prop_assert!(driver.drain("other").into_iter().eq(model.other.iter().map(|item| item.number)));
        prop_assert!(driver.drain("dead").into_iter().eq(model.dead.iter().map(|item| item.number)));
        driver.assert_nothing_leaks();
    }
}

#[test]
fn a_quorum_queue_does_not_expire_while_a_message_is_out() {
    let mut driver = Driver::new();
    driver.queue("q", &[("x-queue-type", "quorum".into()), ("x-expires", Value::I32(1000))]);
    driver.send(message("", "q", Properties::default(), 1));
    let tag = driver.get("q", false).unwrap().tag;
    driver.now += 5000;
    driver.settle_down();
    assert!(driver.vhost.has_queue("q"));

    driver.now += 900;
    driver.next_turn();
    driver.settle(tag, false, Outcome::Requeue);
    driver.now += 999;
    driver.settle_down();
    assert!(driver.vhost.has_queue("q"), "its time runs from when the message came back");
    driver.now += 1;
    driver.settle_down();
    assert!(!driver.vhost.has_queue("q"));
}
