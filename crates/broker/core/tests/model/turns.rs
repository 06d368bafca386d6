//! Each large request takes many turns, and each of those journals little.

use std::task::Waker;

use arneb_amqp::{Properties, TableBuf, Value};
use arneb_core::{Outcome, Output, QueueSpec, Record};

use crate::driver::{Driver, message, number};
use crate::policies::policy;

const WORK_PER_TURN: usize = 50;
const COUNT: u32 = 1000;

pub(crate) fn persistent() -> Properties<'static> {
    Properties { delivery_mode: Some(Properties::PERSISTENT), ..Properties::default() }
}

impl Driver {
    /// Its channel holds `COUNT` messages of `q`, whose dead letters go to `dead`
    fn holding(arguments: &[(&str, Value<'_>)]) -> Self {
        let mut driver = Self::with_turns_of(WORK_PER_TURN);
        let outlet =
            [("x-dead-letter-exchange", "".into()), ("x-dead-letter-routing-key", "dead".into())];
        driver.queue("q", &[arguments, &outlet].concat());
        driver.queue("dead", &[]);
        for number in 0..COUNT {
            driver.send(message("", "q", persistent(), number));
            driver.get("q", false).unwrap();
        }
        driver
    }

    /// Has `COUNT` queues, each bound to `amq.fanout`
    fn wide() -> Self {
        let mut driver = Self::with_turns_of(WORK_PER_TURN);
        for name in (0..COUNT).map(|number| number.to_string()) {
            driver.queue(&name, &[]);
            driver.bind_queue(&name, "amq.fanout", "", TableBuf::default());
        }
        driver
    }

    /// Makes a request about `COUNT` things, none of whose turns may journal more than it is allowed
    fn assert_spread(&mut self, request: impl FnOnce(&mut Self)) {
        self.next_turn();
        let entry_count = self.journal.len();
        request(self);
        self.settle_down();
        let size = |record: &Record| match record {
            Record::Enqueue { places, .. } => places.len(),
            Record::Settle { seqs, .. } => seqs.clone().count(),
            Record::Intend { steps, .. } => steps.len(),
            _ => 1,
        };
        let sizes = self.journal[entry_count..].iter().map(|it| it.iter().map(size).sum::<usize>());
        let (sum, max) = (sizes.clone().sum::<usize>(), sizes.max().unwrap());
        assert!(sum >= COUNT as usize && max <= 3 * WORK_PER_TURN, "{max} of {sum} in one turn");
    }
}

#[test]
fn a_settlement_of_many_is_spread_over_turns() {
    for (outcome, ready_counts) in
        [(Outcome::Ack, [0, 0]), (Outcome::Reject, [0, COUNT]), (Outcome::Requeue, [COUNT, 0])]
    {
        let mut driver = Driver::holding(&[("x-queue-type", "quorum".into())]);
        driver.assert_spread(|driver| driver.settle(0, true, outcome));
        driver.crash();
        assert_eq!(["q", "dead"].map(|it| driver.ready_count(it)), ready_counts.map(u64::from));
    }
}

#[test]
fn a_closing_connection_is_spread_over_turns() {
    let mut driver =
        Driver::holding(&[("x-queue-type", "quorum".into()), ("x-delivery-limit", Value::U8(0))]);
    driver.assert_spread(|driver| driver.vhost.disconnect(driver.connection));
    driver.crash();
    assert_eq!(driver.drain("dead"), Vec::from_iter(0..COUNT));
}

#[test]
fn a_commit_is_spread_over_turns() {
    let mut driver = Driver::holding(&[]);
    let channel = driver.channel;
    driver.vhost.select_transactions(channel);
    driver.settle(0, true, Outcome::Reject);
    (0..COUNT).for_each(|number| _ = driver.send(message("", "q", persistent(), number)));
    driver.assert_spread(|driver| driver.finish(|vhost| vhost.commit(channel)).unwrap());
    assert_eq!(["q", "dead"].map(|it| driver.ready_count(it)), [u64::from(COUNT); 2]);
}

#[test]
fn a_purge_among_deliveries_is_spread_over_turns() {
    let mut driver = Driver::holding(&[]);
    driver.send(message("", "q", persistent(), COUNT));
    driver.get("q", false).unwrap();
    driver.settle(COUNT.into(), true, Outcome::Requeue);
    let mut count = 0;
    let mut purge =
        |vhost: &mut arneb_core::Vhost| vhost.purge_queue(None, "q", &mut count, Waker::noop());
    driver.assert_spread(|driver| driver.finish(&mut purge).unwrap());
    driver.crash();
    assert_eq!((count, driver.drain("q")), (COUNT.into(), vec![COUNT]));
}

#[test]
fn a_wide_fanout_and_the_deletion_of_its_vhost_are_spread_over_turns() {
    let mut driver = Driver::wide();
    driver.assert_spread(|driver| _ = driver.send(message("amq.fanout", "", persistent(), 0)));
    assert_eq!(driver.vhost.totals().ready_count, u64::from(COUNT));
    driver.assert_spread(|driver| driver.vhost.clear());
    assert_eq!(driver.vhost.totals().queue_count, 0);
}

#[test]
fn a_queue_with_many_bindings_is_deleted_over_many_turns() {
    let mut driver = Driver::with_turns_of(WORK_PER_TURN);
    driver.queue("q", &[]);
    for key in 0..COUNT + 100 {
        driver.bind_queue("q", "amq.direct", &key.to_string(), TableBuf::default());
    }
    driver.assert_spread(|driver| _ = driver.vhost.delete_queue(None, "q", false, false).unwrap());
    driver.crash();
    assert!(!driver.vhost.has_queue("q"));
}

#[test]
fn a_policy_reaches_many_queues_over_many_turns() {
    let mut driver = Driver::wide();
    driver.send(message("amq.fanout", "", persistent(), 0));
    let empty = policy("p", 0, &[("max-length", Value::I64(0))]);
    driver.assert_spread(|driver| driver.set_policy(empty));
    assert_eq!(driver.vhost.totals().ready_count, 0);
}

#[test]
fn a_snapshot_is_of_one_moment_however_the_vhost_changes_while_it_is_taken() {
    let mut driver = Driver::wide();
    driver.send(message("amq.fanout", "", persistent(), 0));
    let mut turn_count = 0;
    while !driver.advance_checkpoint() {
        driver.send(message("amq.fanout", "", persistent(), 1));
        driver.vhost.delete_queue(None, &turn_count.to_string(), false, false).unwrap();
        let name = format!("new-{turn_count}").into();
        let spec = QueueSpec { name, durable: true, ..QueueSpec::default() };
        driver.vhost.declare_queue(None, spec, false).unwrap();
        turn_count += 1;
    }
    assert!(turn_count > 10);
    driver.journal.truncate(1);
    driver.crash();
    let totals = driver.vhost.totals();
    assert_eq!([totals.queue_count as u64, totals.ready_count], [u64::from(COUNT); 2]);
}

#[test]
fn no_newer_message_overtakes_a_requeue_that_takes_many_turns() {
    let mut driver = Driver::holding(&[]);
    driver.send(message("", "q", persistent(), COUNT));
    let holder = driver.channel;
    driver.channel = driver.vhost.open_channel(driver.connection, 2);
    driver.next_turn();
    assert!(driver.vhost.close_channel(holder).is_pending());
    driver.start_consumer("q", "c");
    driver.finish(|vhost| vhost.close_channel(holder));
    driver.settle_down();

    let mut outputs = Vec::new();
    driver.vhost.poll_outputs(driver.connection, true, &mut outputs);
    let numbers = outputs.iter().map(|output| match output {
        Output::Deliver(_, delivery) => number(&delivery.message),
        other => panic!("{other:?} is no delivery"),
    });
    assert_eq!(Vec::from_iter(numbers), Vec::from_iter(0..=COUNT));
}

#[test]
fn a_streams_filter_passes_over_only_so_many_messages_in_a_turn() {
    let mut driver = Driver::with_turns_of(WORK_PER_TURN);
    driver.queue("s", &[("x-queue-type", "stream".into())]);
    for number in 0..=COUNT {
        let value = if number == COUNT { "wanted" } else { "other" };
        let headers = TableBuf::from_iter([("x-stream-filter-value", value.into())]);
        let properties = Properties { headers: Some(headers.as_table()), ..persistent() };
        driver.send(message("", "s", properties, number));
    }
    driver.crash();
    driver.vhost.set_prefetch(driver.channel, 1, false);
    let arguments = [("x-stream-offset", "first".into()), ("x-stream-filter", "wanted".into())];
    let arguments = TableBuf::from_iter(arguments);
    let spec = arneb_core::ConsumerSpec { queue: "s".into(), arguments, ..Default::default() };
    driver.vhost.consume(driver.channel, spec).unwrap();
    assert_eq!(driver.take_deliveries().len(), 0);
    driver.settle_down();
    assert_eq!(driver.take_deliveries().len(), 1);
}
