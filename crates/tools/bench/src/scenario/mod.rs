//! The workloads, and the ways of measuring that they share.

mod churn;
mod exchanges;
mod pingpong;
mod queues;

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use clap::ValueEnum;

use crate::check::Checker;
use crate::flow::{Amount, Flow};
use crate::meter::Meter;
use crate::session::Session;
use crate::{Error, Latency, QueueType, Report, Settings, Shape};

/// A typical oslo.messaging request
const RPC_BODY_BYTES: usize = 2048;

/// A named workload
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Scenario {
    /// 16-byte messages through one queue, without acks
    Stream16,
    /// 1 KiB messages through one queue, each acked
    Acked1k,
    /// The same, persistent and confirmed
    Durable1k,
    /// The same, through a quorum queue
    Durable1kQuorum,
    /// One persistent message at a time, until its confirm
    Confirm1,
    /// The same, into a quorum queue
    Confirm1Quorum,
    /// One 2 KiB request and its reply at a time
    Pingpong,
    /// 1 KiB messages, each to 100 queues and connections
    Fanout100,
    /// 16-byte messages through a topic exchange with 10,000 bindings
    Topic10k,
    /// 1,000 oslo.messaging servers that connect at once
    Churn,
    /// Fill a durable queue with 2 GiB, then drain it
    Backlog,
    /// The same, with a quorum queue
    BacklogQuorum,
}

impl Scenario {
    /// What `all` stands for: every scenario but the backlogs, which need gigabytes of disk
    pub fn all() -> impl Iterator<Item = Self> {
        let every = Self::value_variants().iter().copied();
        every.filter(|scenario| !matches!(scenario, Self::Backlog | Self::BacklogQuorum))
    }

    pub(crate) fn workload(self, settings: &Settings) -> Workload {
        let acked = Shape { prefetch: Some(1000), ..Shape::default() };
        let durable = Shape { persistent: true, confirms: Some(1000), ..acked };
        let quorum = Shape { queue_type: QueueType::Quorum, ..durable };
        match self {
            Self::Stream16 => {
                Workload::Pipe { shape: Shape { size: 16, ..Shape::default() }, window: 10_000 }
            }
            Self::Acked1k => Workload::Pipe { shape: acked, window: 2000 },
            Self::Durable1k => Workload::Pipe { shape: durable, window: 2000 },
            Self::Durable1kQuorum => Workload::Pipe { shape: quorum, window: 2000 },
            Self::Confirm1 => Workload::ConfirmOne(durable),
            Self::Confirm1Quorum => Workload::ConfirmOne(quorum),
            Self::Pingpong => Workload::Pingpong,
            Self::Fanout100 => Workload::Fanout,
            Self::Topic10k => Workload::Topic,
            Self::Churn => Workload::Churn,
            Self::Backlog => Workload::Backlog(Shape { size: settings.body, ..durable }),
            Self::BacklogQuorum => Workload::Backlog(Shape { size: settings.body, ..quorum }),
        }
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("no scenario is hidden").get_name())
    }
}

pub(crate) enum Workload {
    Pipe { shape: Shape, window: u64 },
    ConfirmOne(Shape),
    Backlog(Shape),
    Pingpong,
    Fanout,
    Topic,
    Churn,
}

impl Workload {
    /// Its window is 2,000 messages a queue, or enough to use every confirm, within 64 MiB
    pub(crate) fn custom(shape: Shape) -> Self {
        let confirms = shape.confirms.unwrap_or(0) * u64::from(shape.publishers);
        let wanted = confirms.max(2000 * u64::from(shape.queues));
        Self::Pipe { window: wanted.min((64 << 20) / shape.size as u64).max(1), shape }
    }

    pub(crate) fn checker(&self) -> Checker {
        match self {
            Self::Pipe { shape, .. } | Self::ConfirmOne(shape) | Self::Backlog(shape) => {
                Checker::new(shape.size, shape.publishers.into())
            }
            Self::Pingpong => Checker::new(RPC_BODY_BYTES, 2),
            Self::Churn => Checker::new(RPC_BODY_BYTES, 1),
            Self::Fanout => Checker::new(1024, 1),
            Self::Topic => Checker::new(16, 1),
        }
    }
}

/// One run of one workload
pub(crate) struct Run<'a> {
    pub(crate) session: Session<'a>,
    pub(crate) settings: &'a Settings,
    pub(crate) name: &'a str,
    /// Starts the name of every queue and exchange
    pub(crate) prefix: &'a str,
}

impl Run<'_> {
    pub(crate) fn perform(&mut self, workload: &Workload) -> Result<Report, Error> {
        let report = match workload {
            Workload::Pipe { shape, window } => self.pipe(shape, *window),
            Workload::ConfirmOne(shape) => self.confirm_one(shape),
            Workload::Backlog(shape) => self.backlog(shape),
            Workload::Pingpong => self.pingpong(),
            Workload::Fanout => self.fanout(),
            Workload::Topic => self.topic(),
            Workload::Churn => self.churn(),
        }?;
        self.session.finish().map(|()| report)
    }

    fn begin(&self, phase: &str) {
        self.session.context.progress.begin(phase);
    }

    fn body_size(&self) -> usize {
        self.session.tally.checker.bodies.size()
    }

    fn queue_names(&self, count: u16) -> Vec<String> {
        (0..count).map(|queue| format!("{}.{queue}", self.prefix)).collect()
    }

    /// Warms up, then measures from the first publish to the last delivery
    fn measure_flow(&mut self, flow: &mut Flow, unit: &'static str) -> Result<Report, Error> {
        let time = Duration::from_secs_f64(self.settings.seconds);
        flow.window = self.settings.window.unwrap_or(flow.window);
        self.begin("warming up");
        flow.run(&mut self.session, Amount::For(time / 5))?;

        self.begin("measuring");
        self.session.tally.latency_us.reset();
        let (sent_before, meter) = (flow.sent, Meter::start(self.settings.pid)?);
        flow.run(&mut self.session, Amount::For(time))?;
        let report = self.report(meter, (flow.sent - sent_before) * flow.copies, unit)?;
        Ok(Report { latency_us: Some(Latency::of(&self.session.tally.latency_us)), ..report })
    }

    /// Warms up, then times one `step` after another
    fn measure_steps(
        &mut self,
        unit: &'static str,
        mut step: impl FnMut(&mut Session<'_>) -> Result<(), Error>,
    ) -> Result<Report, Error> {
        let time = Duration::from_secs_f64(self.settings.seconds);
        self.begin("warming up");
        let start = Instant::now();
        while start.elapsed() < time / 5 {
            step(&mut self.session)?;
        }

        self.begin("measuring");
        let mut latency_us = hdrhistogram::Histogram::new_from(&self.session.tally.latency_us);
        let (meter, start) = (Meter::start(self.settings.pid)?, Instant::now());
        while latency_us.is_empty() || start.elapsed() < time {
            let before = Instant::now();
            step(&mut self.session)?;
            latency_us.saturating_record(before.elapsed().as_micros() as u64);
        }
        let report = self.report(meter, latency_us.len(), unit)?;
        Ok(Report { latency_us: Some(Latency::of(&latency_us)), ..report })
    }

    fn report(&self, meter: Meter, count: u64, unit: &'static str) -> Result<Report, Error> {
        report(meter, count, unit, [self.name, &self.session.tally.server])
    }
}

/// Stops the meter. The report has no latencies and no further rates yet
pub(crate) fn report(
    meter: Meter,
    count: u64,
    unit: &'static str,
    [scenario, server]: [&str; 2],
) -> Result<Report, Error> {
    let reading = meter.stop(count)?;
    Ok(Report {
        scenario: scenario.into(),
        server: server.into(),
        unit,
        count,
        seconds: reading.seconds,
        per_second: count as f64 / reading.seconds,
        latency_us: None,
        bench_cores: reading.own_cores,
        broker: reading.broker,
        rates: BTreeMap::new(),
    })
}

pub(crate) fn per_second(count: u64, since: Instant) -> f64 {
    count as f64 / since.elapsed().as_secs_f64()
}
