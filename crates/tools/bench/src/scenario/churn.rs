use super::{RPC_BODY_BYTES, Run};
use crate::call::{Call, QueueKind};
use crate::flow::{Publisher, Route, delivery_mode};
use crate::message::EVERY_QUEUE;
use crate::meter::Meter;
use crate::{Error, Report};

impl Run<'_> {
    /// Each agent sets up what an oslo.messaging server does: the topic's shared queue, a queue
    /// for its host, and a queue of its own on the topic's fanout exchange. It counts once it has
    /// had a message on the last two.
    pub(super) fn churn(&mut self) -> Result<Report, Error> {
        let (agents, topic) = (self.settings.agents, self.prefix);
        let fanout = &format!("{topic}_fanout");
        let route = |to: (&str, &str), address| {
            Route::new(to, address, delivery_mode(false), RPC_BODY_BYTES)
        };
        let mut routes = vec![route((fanout, ""), EVERY_QUEUE)];
        // No message has this address.
        let shared = self.session.tally.checker.add_queue(agents);
        let connection = self.session.connect([])?;
        self.session.settle()?;

        self.begin("connecting");
        let meter = Meter::start(self.settings.pid)?;
        for agent in 0..agents {
            let (host, copy) = (&format!("{topic}.host{agent}"), &format!("{fanout}_{agent}"));
            let queues = [
                (topic, QueueKind::Transient, topic, "topic"),
                (host, QueueKind::Transient, topic, "topic"),
                (copy, QueueKind::Expiring, fanout, "fanout"),
            ];
            let calls = queues.into_iter().flat_map(|(queue, kind, exchange, exchange_kind)| {
                [
                    Call::declare_exchange(exchange, exchange_kind),
                    Call::declare_queue(queue, kind),
                    Call::bind(queue, exchange, queue),
                ]
            });
            let consumer = self.session.connect(calls)?;
            let checker = &mut self.session.tally.checker;
            let (for_all, for_host) = (checker.add_queue(EVERY_QUEUE), checker.add_queue(agent));
            for queue in [(copy.as_str(), for_all), (host, for_host), (topic, shared)] {
                self.session.consume(consumer, queue, None)?;
            }
            routes.push(route((topic, host), agent));
        }
        self.session.settle()?;

        let mut publisher = Publisher::new(0, connection, agents.into(), None);
        publisher.publish(&mut self.session, &routes, routes.len() as u64)?;
        self.session.await_deliveries(2 * u64::from(agents))?;
        self.report(meter, agents.into(), "agents")
    }
}
