//! Workloads that weigh on routing.

use std::time::Instant;

use super::{Run, per_second};
use crate::call::{Call, QueueKind};
use crate::flow::{ANY_WORD, Flow, Publisher, Route, delivery_mode};
use crate::message::EVERY_QUEUE;
use crate::{Error, Report};

const FANOUT_QUEUES: u16 = 100;
const TOPIC_QUEUES: u16 = 10;
/// Connections that make the bindings side by side
const BINDERS: usize = 50;

impl Run<'_> {
    pub(super) fn fanout(&mut self) -> Result<Report, Error> {
        let exchange = self.prefix;
        let connection = self.session.connect([Call::declare_exchange(exchange, "fanout")])?;
        self.session.settle()?;
        for name in &self.queue_names(FANOUT_QUEUES) {
            let queue = self.session.tally.checker.add_queue(EVERY_QUEUE);
            let declare = Call::declare_queue(name, QueueKind::Transient);
            let consumer = self.session.connect([declare, Call::bind(name, exchange, "")])?;
            self.session.consume(consumer, (name, queue), None)?;
        }
        self.session.settle()?;

        let route = Route::new((exchange, ""), EVERY_QUEUE, delivery_mode(false), self.body_size());
        let mut flow = Flow::new(vec![Publisher::new(0, connection, 0, None)], vec![route], 200);
        flow.copies = FANOUT_QUEUES.into();
        self.measure_flow(&mut flow, "deliveries")
    }

    pub(super) fn topic(&mut self) -> Result<Report, Error> {
        let (exchange, bindings) = (self.prefix, self.settings.bindings);
        let names = self.queue_names(TOPIC_QUEUES);
        let connection = self.session.connect([Call::declare_exchange(exchange, "topic")])?;
        let declares = names.iter().map(|name| Call::declare_queue(name, QueueKind::Transient));
        let consumer = self.session.connect(declares)?;
        for (address, name) in (0..TOPIC_QUEUES).zip(&names) {
            let queue = self.session.tally.checker.add_queue(address);
            self.session.consume(consumer, (name, queue), None)?;
        }
        let binders = (0..BINDERS).map(|_| self.session.connect([]));
        let binders = binders.collect::<Result<Vec<_>, _>>()?;
        self.session.settle()?;

        self.begin("binding");
        let start = Instant::now();
        for (first, binder) in binders.into_iter().enumerate() {
            let share = (first..bindings).step_by(BINDERS).map(Binding::nth);
            let binds = share.map(|binding| {
                Call::bind(&names[usize::from(binding.address)], exchange, &binding.pattern)
            });
            self.session.call(binder, binds.chain([Call::close()]))?;
        }
        self.session.settle()?;
        let rates = [("binds_per_second", per_second(bindings as u64, start))].into();

        let routes = (0..bindings).map(Binding::nth).map(|Binding { key, address, .. }| {
            Route::new((exchange, &key), address, delivery_mode(false), self.body_size())
        });
        let publisher = Publisher::new(0, connection, names.len(), None);
        let mut flow = Flow::new(vec![publisher], routes.collect(), 2000);
        Ok(Report { rates, ..self.measure_flow(&mut flow, "messages")? })
    }
}

/// A pattern, and a key that no other binding matches
struct Binding {
    pattern: String,
    key: String,
    address: u16,
}

impl Binding {
    /// Four in five have a wildcard, and their keys vary so that a cache of routes is no help
    fn nth(n: usize) -> Self {
        let (service, host) = (format!("svc{}", n % 100), format!("host{}", n / 100));
        let (pattern, key) = match n / 100 % 5 {
            0 => (format!("{service}.{host}.info"), format!("{service}.{host}.info")),
            1 => (format!("{service}.{host}.*"), format!("{service}.{host}.{ANY_WORD}")),
            2 => (format!("{service}.{host}.#"), format!("{service}.{host}.{ANY_WORD}.end")),
            3 => (format!("*.{host}.{service}"), format!("{ANY_WORD}.{host}.{service}")),
            _ => (format!("#.{host}.{service}"), format!("cell.{ANY_WORD}.{host}.{service}")),
        };
        Self { pattern, key, address: (n % usize::from(TOPIC_QUEUES)) as u16 }
    }
}
