//! The workloads of one publisher, one queue and one consumer, in the protocols beside AMQP 0-9-1.

mod amqp10;
mod driver;
mod mqtt;
mod nats;
mod stomp;
mod stream;

use std::fmt::Display;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use crate::flow::Amount;
use crate::meter::Meter;
use crate::scenario::{Workload, per_second, report};
use crate::session::Context;
use crate::{Error, Latency, QueueType, Report, Settings, Shape, Target};
use driver::{Driver, Tally};

const UNIT: &str = "messages";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Other {
    Amqp10,
    Stomp,
    Mqtt,
    Stream,
    Nats,
}

/// What one connection is for
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// It also makes the queue, unless a consumer has to
    Publisher,
    Consumer,
    /// It removes the queue
    Janitor,
}

/// What a client needs to know
#[derive(Clone, Copy)]
struct Job<'a> {
    target: &'a Target,
    shape: &'a Shape,
    /// The queue's, the topic's or the stream's
    name: &'a str,
    role: Role,
}

/// One end of a connection, with no socket
trait Client {
    /// Writes its first bytes
    fn greet(&mut self, out: &mut Vec<u8>);

    /// Handles the frame at the start of `input`, and returns its length; `None` if it is not whole
    fn receive(
        &mut self,
        input: &[u8],
        out: &mut Vec<u8>,
        tally: &mut Tally,
    ) -> Result<Option<usize>, Error>;

    /// Whether it is set up for its role or, as a janitor, done
    fn is_ready(&self) -> bool;

    /// How many messages the protocol lets it publish now
    fn room(&self) -> u64 {
        u64::MAX
    }

    /// Writes so many messages. `body` appends the next one's
    fn publish(&mut self, count: u64, out: &mut Vec<u8>, body: &mut dyn FnMut(&mut Vec<u8>));

    /// Writes what answers all the frames of a read at once
    fn finish_read(&mut self, _out: &mut Vec<u8>) {}
}

fn unreadable(error: impl Display) -> Error {
    Error::Unreadable(error.to_string())
}

impl Other {
    fn client<'a>(self, job: Job<'a>) -> Box<dyn Client + 'a> {
        match self {
            Self::Amqp10 => Box::new(amqp10::Amqp10::new(job)),
            Self::Stomp => Box::new(stomp::Stomp::new(job)),
            Self::Mqtt => Box::new(mqtt::Mqtt::new(job)),
            Self::Nats => Box::new(nats::Nats::new(job)),
            Self::Stream => Box::new(stream::Stream::new(job)),
        }
    }

    /// The shape as this protocol can have it, and the window; none for a backlog
    fn adapt(self, workload: &Workload) -> Result<(Shape, Option<u64>), Error> {
        let refuse =
            |what: &str| Err(Error::Settings(format!("{what} can be measured only in AMQP 0-9-1")));
        let (mut shape, window) = match workload {
            Workload::Pipe { shape, window } => (shape.clone(), Some(*window)),
            Workload::Backlog(shape) if !matches!(self, Self::Mqtt | Self::Nats) => {
                (shape.clone(), None)
            }
            _ => return refuse("this scenario"),
        };
        if [shape.publishers, shape.consumers, shape.queues] != [1; 3]
            || shape.rate.is_some()
            || shape.queue_type != QueueType::Classic
        {
            return refuse("a rate, a quorum queue, or more than one publisher, consumer or queue");
        }
        if self == Self::Nats && (shape.prefetch.is_some() || shape.confirms.is_some()) {
            return Err(Error::Settings("core NATS has no acknowledgements or confirms".into()));
        }
        // MQTT has one QoS for both ends, and a stream confirms all.
        let is_qos_1 = self == Self::Mqtt && (shape.prefetch.is_some() || shape.confirms.is_some());
        if is_qos_1 || self == Self::Stream {
            shape.confirms =
                Some(if is_qos_1 { mqtt::WINDOW_MAX } else { stream::UNCONFIRMED_MAX });
        }
        let window_max = if is_qos_1 { mqtt::WINDOW_MAX } else { u64::MAX };
        Ok((shape, window.map(|window| window.min(window_max))))
    }

    pub(crate) fn run(
        self,
        context: Context<'_>,
        settings: &Settings,
        (scenario, queue): (&str, &str),
        workload: &Workload,
    ) -> Result<Report, Error> {
        static NEVER: AtomicBool = AtomicBool::new(false);
        let (shape, window) = self.adapt(workload)?;
        let client =
            |role| self.client(Job { target: context.target, shape: &shape, name: queue, role });
        context.progress.begin("setting up");
        let mut driver = Driver::new(context, &shape)?;
        driver.connect(client(Role::Publisher))?;
        let measured = match window {
            Some(window) => driver.connect(client(Role::Consumer)).and_then(|()| {
                pipe(&mut driver, scenario, settings, settings.window.unwrap_or(window))
            }),
            None => backlog(&mut driver, scenario, settings, client(Role::Consumer)),
        };
        drop(driver);
        context.progress.begin("cleaning up");
        let cleaned = Driver::new(Context { interrupted: &NEVER, ..context }, &shape)
            .and_then(|mut it| it.connect(client(Role::Janitor)));
        match (measured, cleaned) {
            (Ok(report), cleaned) => cleaned.map(|()| report),
            (Err(cause), Ok(())) => Err(cause),
            (Err(cause), Err(_)) => {
                Err(Error::LeftBehind { cause: cause.into(), prefix: queue.into() })
            }
        }
    }
}

fn pipe(
    driver: &mut Driver<'_>,
    scenario: &str,
    settings: &Settings,
    window: u64,
) -> Result<Report, Error> {
    let time = Duration::from_secs_f64(settings.seconds);
    driver.context.progress.begin("warming up");
    driver.flow(Amount::For(time / 5), Some(window))?;
    driver.context.progress.begin("measuring");
    driver.tally.latency_us.reset();
    let meter = Meter::start(settings.pid)?;
    let count = driver.flow(Amount::For(time), Some(window))?;
    Ok(Report {
        latency_us: Some(Latency::of(&driver.tally.latency_us)),
        ..report(meter, count, UNIT, [scenario, &driver.tally.server])?
    })
}

fn backlog<'a>(
    driver: &mut Driver<'a>,
    scenario: &str,
    settings: &Settings,
    consumer: Box<dyn Client + 'a>,
) -> Result<Report, Error> {
    let total = (settings.mib << 20).div_ceil(settings.body as u64);
    driver.context.progress.begin("filling");
    let (meter, start) = (Meter::start(settings.pid)?, Instant::now());
    driver.flow(Amount::Messages(total), None)?;
    let (fill, start) = (per_second(total, start), Instant::now());
    driver.context.progress.begin("draining");
    driver.connect(consumer)?;
    driver.flow(Amount::Messages(0), Some(1))?;
    let rates = [("fill_per_second", fill), ("drain_per_second", per_second(total, start))];
    Ok(Report {
        rates: rates.into(),
        ..report(meter, total, UNIT, [scenario, &driver.tally.server])?
    })
}
