//! Asks a queue for messages, and gathers them into batches.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arneb_amqp::{Method, TableBuf, Value};
use arneb_amqp_client::{Channel, Connection, Delivery, Fault, OwnedChannel};
use arneb_mover::{BATCH_BYTES, Source};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::{CONSUMER_TAG, Extent, Plan, count};

/// The most messages that are out of their queue at once
const WINDOW: u16 = 1000;
/// After this much silence a queue is asked whether it is empty, as it is once messages have expired
const QUIET: Duration = Duration::from_millis(250);
/// After this much silence the broker is given up
pub(super) const STALL: Duration = Duration::from_secs(60);

enum Event {
    Message(Delivery),
    /// The gets are answered, or the consumer is cancelled
    End {
        is_empty: bool,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Nothing more comes until it is asked for
    Idle,
    Consuming,
    /// An [`Event::End`] is to come
    Ending,
}

pub(crate) struct Feed<'a> {
    /// Dropped first, so that the deliveries in `events` are not given back one by one
    channel: OwnedChannel,
    events: mpsc::UnboundedReceiver<Event>,
    sender: mpsc::UnboundedSender<Event>,
    /// Its `extent` is what is left, and its `delivery_limit` goes with the first message below that
    plan: Plan<'a>,
    state: State,
    is_finished: bool,
    /// Once it is set, only what is already on its way is given
    interrupt: &'a AtomicBool,
}

impl Source for Feed<'_> {
    type Message = Delivery;
    type Error = Fault;

    async fn next_batch(&mut self) -> Result<Option<Vec<Delivery>>, Fault> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while bytes < BATCH_BYTES && (batch.is_empty() || !self.events.is_empty()) {
            match self.state {
                State::Idle if self.is_finished => break,
                State::Idle => self.ask().await?,
                State::Consuming | State::Ending => {}
            }
            match self.next_event().await? {
                Event::Message(delivery) => {
                    self.note(&delivery);
                    bytes += delivery.size();
                    batch.push(delivery);
                }
                Event::End { is_empty } => {
                    self.state = State::Idle;
                    self.is_finished |= is_empty;
                }
            }
        }
        if self.interrupt.load(Ordering::Relaxed) {
            self.finish();
        }
        Ok(Some(batch).filter(|batch| !batch.is_empty()))
    }

    fn acknowledge(&mut self, messages: &mut [Delivery]) {
        Delivery::ack_oldest(messages);
    }

    fn abandon(&mut self) {
        self.channel.close("the destination has failed");
    }
}

impl<'a> Feed<'a> {
    pub(crate) async fn open(
        source: &Connection,
        plan: Plan<'a>,
        interrupt: &'a AtomicBool,
    ) -> Result<Self, Fault> {
        let (channel, (sender, events)) = (source.open_channel().await?, mpsc::unbounded_channel());
        let sink = sender.clone();
        channel.deliver_to(Arc::new(move |delivery| _ = sink.send(Event::Message(delivery))));
        let is_finished = plan.extent.len() == 0;
        Ok(Self { channel, events, sender, plan, state: State::Idle, is_finished, interrupt })
    }

    /// Asks for no more. What is on its way still comes
    fn finish(&mut self) {
        self.is_finished = true;
        if self.state == State::Consuming {
            self.state = State::Ending;
            let cancel = Method::BasicCancel { consumer_tag: CONSUMER_TAG, no_wait: false };
            let (cancelling, sender) = (self.channel.request(cancel), self.sender.clone());
            tokio::spawn(async move {
                if cancelling.await.is_ok() {
                    _ = sender.send(Event::End { is_empty: false });
                }
            });
        }
    }

    async fn ask(&mut self) -> Result<(), Fault> {
        let window = self.plan.extent.len().min(WINDOW.into()) as u16;
        match &self.plan.extent {
            _ if self.plan.delivery_limit.is_some() => self.get(1),
            _ if self.plan.uses_gets => self.get(window),
            extent => {
                let offset = match extent {
                    Extent::Offsets(offsets) => Some(Value::I64(offsets.start.cast_signed())),
                    Extent::Count(_) => None,
                };
                consume(&self.channel, self.plan.queue, window, offset).await?;
                self.state = State::Consuming;
            }
        }
        Ok(())
    }

    fn get(&mut self, count: u16) {
        let get = Method::BasicGet { queue: self.plan.queue, no_ack: false };
        let answers = Vec::from_iter((0..count).map(|_| self.channel.request(get)));
        let sender = self.sender.clone();
        self.state = State::Ending;
        tokio::spawn(async move {
            let mut is_empty = false;
            for answer in answers {
                match answer.await.map(|it| it.into_delivery()) {
                    Ok(Some(delivery)) => _ = sender.send(Event::Message(delivery)),
                    Ok(None) => is_empty = true,
                    Err(_) => return,
                }
            }
            _ = sender.send(Event::End { is_empty });
        });
    }

    fn note(&mut self, delivery: &Delivery) {
        let returns = delivery.delivery_count().unsigned_abs();
        self.plan.delivery_limit.take_if(|limit| returns < *limit);
        match &mut self.plan.extent {
            Extent::Count(count) => *count = count.saturating_sub(1),
            Extent::Offsets(offsets) => {
                offsets.start =
                    delivery.stream_offset().map_or(offsets.start, i64::unsigned_abs) + 1
            }
        }
        if self.plan.extent.len() == 0 {
            self.finish();
        }
    }

    async fn next_event(&mut self) -> Result<Event, Fault> {
        let began = Instant::now();
        while began.elapsed() < STALL {
            tokio::select! {
                biased;
                fault = self.channel.ended() => return Err(fault),
                Some(event) = self.events.recv() => return Ok(event),
                () = sleep(QUIET) => {}
            }
            if self.state == State::Consuming && matches!(self.plan.extent, Extent::Count(_)) {
                // The answer may lie behind more deliveries than the connection holds.
                let counts = tokio::select! {
                    biased;
                    Some(event) = self.events.recv() => return Ok(event),
                    counts = count(&self.channel, self.plan.queue) => counts?,
                };
                if counts.messages == 0 {
                    self.finish();
                }
            }
        }
        Err(stalled())
    }
}

impl Extent {
    fn len(&self) -> u64 {
        match self {
            Self::Count(count) => *count,
            Self::Offsets(offsets) => offsets.end.saturating_sub(offsets.start),
        }
    }
}

/// Starts a consumer. Ask nothing else meanwhile: RabbitMQ may answer a later request first
pub(super) async fn consume(
    channel: &Channel,
    queue: &str,
    prefetch_count: u16,
    offset: Option<Value<'_>>,
) -> Result<(), Fault> {
    let arguments = TableBuf::from_iter(offset.map(|offset| ("x-stream-offset", offset)));
    channel.request(Method::BasicQos { prefetch_size: 0, prefetch_count, global: false }).await?;
    let consuming = channel.request(Method::BasicConsume {
        queue,
        consumer_tag: CONSUMER_TAG,
        no_local: false,
        no_ack: false,
        exclusive: false,
        no_wait: false,
        arguments: arguments.as_table(),
    });
    consuming.await.map(drop)
}

pub(super) fn stalled() -> Fault {
    Fault::Lost(format!("it has sent no message for {} s, though it has some", STALL.as_secs()))
}
