use arneb_amqp::Properties;

use super::{RPC_BODY_BYTES, Run};
use crate::call::{Call, QueueKind};
use crate::flow::{Publisher, Route, delivery_mode};
use crate::{Error, Report};

impl Run<'_> {
    /// A client and a server, each with one connection and one queue
    pub(super) fn pingpong(&mut self) -> Result<Report, Error> {
        let queues = self.queue_names(2);
        let request = Properties {
            content_type: Some(b"application/json"),
            reply_to: Some(queues[0].as_bytes()),
            ..delivery_mode(false)
        };
        let mut sides = Vec::new();
        for (own, other, properties) in [(0, 1, request), (1, 0, delivery_mode(false))] {
            let (inbox, outbox) = (&queues[usize::from(own)], &queues[usize::from(other)]);
            let declare = Call::declare_queue(inbox, QueueKind::Transient);
            let connection = self.session.connect([declare])?;
            let queue = self.session.tally.checker.add_queue(own);
            self.session.consume(connection, (inbox, queue), None)?;
            let route = Route::new(("", outbox), other, properties, RPC_BODY_BYTES);
            sides.push((Publisher::new(own, connection, queues.len(), None), [route]));
        }
        self.session.settle()?;

        self.measure_steps("round trips", |session| {
            sides.iter_mut().try_for_each(|(publisher, route)| {
                publisher.publish(session, route, 1)?;
                session.await_deliveries(session.tally.checker.delivered + 1)
            })
        })
    }
}
