//! Workloads that publish straight to queues.

use std::time::Instant;

use super::{Run, per_second};
use crate::call::Call;
use crate::flow::{Amount, Flow, Publisher, Route, delivery_mode};
use crate::meter::Meter;
use crate::session::{Connection, ConnectionId, TICK};
use crate::{Error, Fault, Report, Shape};

/// The most that the check of the prefetch may leave unacked
const PREFETCH_CHECK_BYTES_MAX: usize = 16 << 20;

impl Run<'_> {
    pub(super) fn pipe(&mut self, shape: &Shape, window: u64) -> Result<Report, Error> {
        let mut flow = self.start_publishers(shape, window)?;
        let consumers = self.start_consumers(shape)?;
        if let ([consumer], 1, Some(prefetch @ 1..)) =
            (&consumers[..], shape.queues, shape.prefetch)
            && usize::from(prefetch) * shape.size <= PREFETCH_CHECK_BYTES_MAX
        {
            self.check_prefetch(&mut flow, *consumer, prefetch)?;
        }
        flow.rate = shape.rate;
        self.measure_flow(&mut flow, "messages")
    }

    /// No consumer runs until the end, since its ack could stand in for the write to disk
    pub(super) fn confirm_one(&mut self, shape: &Shape) -> Result<Report, Error> {
        let mut flow = self.start_publishers(shape, 1)?;
        flow.copies = 0;
        let one = Amount::Messages(1);
        let report = self.measure_steps("messages", |session| flow.run(session, one))?;
        self.drain(shape, flow.sent)?;
        Ok(report)
    }

    pub(super) fn backlog(&mut self, shape: &Shape) -> Result<Report, Error> {
        let total = (self.settings.mib << 20).div_ceil(shape.size as u64);
        let mut flow = self.start_publishers(shape, u64::MAX)?;
        flow.copies = 0;

        self.begin("filling");
        let (meter, start) = (Meter::start(self.settings.pid)?, Instant::now());
        flow.run(&mut self.session, Amount::Messages(total))?;
        let (fill, start) = (per_second(total, start), Instant::now());
        self.drain(shape, total)?;
        let rates = [("fill_per_second", fill), ("drain_per_second", per_second(total, start))];
        Ok(Report { rates: rates.into(), ..self.report(meter, total, "messages")? })
    }

    fn drain(&mut self, shape: &Shape, total: u64) -> Result<(), Error> {
        self.begin("draining");
        self.start_consumers(shape)?;
        self.session.await_deliveries(total)
    }

    /// Also declares the queues
    fn start_publishers(&mut self, shape: &Shape, window: u64) -> Result<Flow, Error> {
        let queues = self.queue_names(shape.queues);
        let mut publishers = Vec::new();
        for number in 0..shape.publishers {
            let share = queues.iter().skip(number.into()).step_by(shape.publishers.into());
            let declares = share.map(|queue| Call::declare_queue(queue, shape.queue_kind()));
            let select = shape.confirms.map(|_| Call::confirm_select());
            let connection = self.session.connect(declares.chain(select))?;
            publishers.push(Publisher::new(number, connection, queues.len(), shape.confirms));
        }
        self.session.settle()?;
        let properties = delivery_mode(shape.persistent);
        let routes = (0..shape.queues)
            .zip(&queues)
            .map(|(address, queue)| Route::new(("", queue), address, properties, shape.size));
        Ok(Flow::new(publishers, routes.collect(), window))
    }

    /// Pairs connections with queues, going round the fewer of them until none is left out
    fn start_consumers(&mut self, shape: &Shape) -> Result<Vec<ConnectionId>, Error> {
        let names = self.queue_names(shape.queues);
        let checker = &mut self.session.tally.checker;
        let queues: Vec<_> = (0..shape.queues)
            .zip(&names)
            .map(|(address, name)| (name.as_str(), checker.add_queue(address)))
            .collect();
        let connections = (0..shape.consumers).map(|_| self.session.connect([]));
        let connections = connections.collect::<Result<Vec<_>, _>>()?;
        let pairs = connections.iter().cycle().zip(queues.iter().cycle());
        for (&connection, &queue) in pairs.take(connections.len().max(queues.len())) {
            self.session.consume(connection, queue, shape.prefetch)?;
        }
        self.session.settle().map(|()| connections)
    }

    /// Holds back the acks of a full prefetch, and requires the broker to hold back the next
    /// message. A broker that ignores the prefetch has less to do, and would look faster.
    fn check_prefetch(
        &mut self,
        flow: &mut Flow,
        consumer: ConnectionId,
        prefetch: u16,
    ) -> Result<(), Error> {
        let session = &mut self.session;
        session.connection(consumer).0.peer.acks = false;
        flow.copies = 0;
        flow.run(session, Amount::Messages(u64::from(prefetch) + 1))?;
        flow.copies = 1;
        session.await_deliveries(prefetch.into())?;
        let start = Instant::now();
        while start.elapsed() < TICK {
            session.note_progress(Instant::now());
            session.exchange_frames(TICK, "a delivery")?;
        }
        if session.tally.checker.delivered > prefetch.into() {
            return Err(Fault::PrefetchExceeded { prefetch }.into());
        }
        let (Connection { stream, peer, .. }, _) = session.connection(consumer);
        peer.acks = true;
        peer.ack_latest(true, &mut stream.output);
        stream.flush()?;
        session.await_deliveries(flow.sent)
    }
}
