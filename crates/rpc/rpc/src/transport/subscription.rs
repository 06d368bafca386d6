//! A consumer of one queue that outlives connections, and declares the queue again after each loss.

use std::sync::{Arc, Mutex};

use arneb_amqp::{Method, TableBuf, Value};
use arneb_amqp_client::{Answer, Channel, Connection, Delivery, Fault, OwnedChannel, Sink};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::warn;

use super::FAREWELL_TIME;
use super::dialer::Dialer;
use super::redialer::Redialer;
use super::topology::{Queue, QueueKind};
use crate::task::Task;
use crate::{Error, lock};

/// Dropping it closes its channel, so that whatever is unsettled goes back to the queue
pub(crate) struct Subscription {
    consumer: Arc<Consumer>,
    task: Task,
}

struct Consumer {
    redialer: Arc<Redialer>,
    dialer: Arc<Dialer>,
    queue: Queue,
    /// How many deliveries may be unsettled
    prefetch: u16,
    sink: Sink,
    position: Arc<Mutex<Option<Position>>>,
    state: Mutex<State>,
}

/// The last message that came from a stream
#[derive(Clone, Copy)]
struct Position {
    offset: i64,
    received: Instant,
}

#[derive(Default)]
struct State {
    channel: Option<Channel>,
    paused: bool,
    /// Names the present `basic.consume`; a cancelled one keeps its tag while it has deliveries
    tag: u64,
    first_consumed: Option<Instant>,
}

impl Subscription {
    /// Returns once the broker delivers to `sink`, or has refused the login or the queue
    pub(super) async fn start(
        redialer: Arc<Redialer>,
        dialer: Arc<Dialer>,
        queue: Queue,
        prefetch: u16,
        mut sink: Sink,
    ) -> Result<Self, Error> {
        let position = Arc::<Mutex<_>>::default();
        if queue.kind == QueueKind::Stream {
            let last = Arc::clone(&position);
            sink = Arc::new(move |delivery: Delivery| {
                let received = delivery.received;
                *lock(&last) = delivery.stream_offset().map(|offset| Position { offset, received });
                sink(delivery);
            });
        }
        let state = Mutex::default();
        let consumer =
            Arc::new(Consumer { redialer, dialer, queue, prefetch, sink, position, state });
        let channel = consumer.attach(true).await?;
        let task = Task::new(tokio::spawn(Arc::clone(&consumer).maintain(channel)));
        Ok(Self { consumer, task })
    }

    pub(crate) fn queue_name(&self) -> &str {
        &self.consumer.queue.name
    }

    /// Tells whether the queue survives a [`pause`](Self::pause)
    pub(crate) fn outlives_consumers(&self) -> bool {
        !self.consumer.queue.auto_delete
    }

    /// Tells whether a requeue leaves the message well short of the queue's delivery limit
    pub(crate) fn can_spare(&self, delivery: &Delivery) -> bool {
        match self.consumer.queue.kind {
            QueueKind::Classic => true,
            QueueKind::Quorum { delivery_limit } => {
                delivery.delivery_count() < (delivery_limit / 2).into()
            }
            QueueKind::Stream => false,
        }
    }

    /// Asks the broker to deliver no more; what is on its way still arrives
    pub(crate) fn pause(&self) {
        let mut state = lock(&self.consumer.state);
        if !std::mem::replace(&mut state.paused, true)
            && let Some(channel) = &state.channel
        {
            drop(channel.request(Method::BasicCancel {
                consumer_tag: &state.tag.to_string(),
                no_wait: false,
            }));
        }
    }

    pub(crate) fn resume(&self) {
        let mut state = lock(&self.consumer.state);
        if std::mem::take(&mut state.paused)
            && let Some(channel) = state.channel.clone()
        {
            // A refusal ends the channel, and the task takes it from there.
            drop(self.consumer.consume(&channel, &mut state));
        }
    }

    /// Takes one message, if the queue has one and the broker is there. Cancel safe.
    pub(crate) async fn fetch(&self) -> Option<Delivery> {
        let get = Method::BasicGet { queue: self.queue_name(), no_ack: false };
        self.channel()?.request(get).await.ok()?.into_delivery()
    }

    /// Finishes each subscription, unless the broker takes too long
    pub(crate) async fn finish_all(subscriptions: &[Self]) {
        let deadline = Instant::now() + FAREWELL_TIME;
        for subscription in subscriptions {
            _ = timeout_at(deadline, subscription.finish()).await;
        }
    }

    /// Waits until the broker has every acknowledgement, and deletes a queue that nobody will use again
    pub(super) async fn finish(&self) {
        self.pause();
        if let Some(channel) = self.channel() {
            if self.consumer.queue.disposable {
                _ = channel.request(self.consumer.queue.delete(false)).await;
            }
            _ = channel.flush().await;
        }
        self.task.abort();
    }

    fn channel(&self) -> Option<Channel> {
        lock(&self.consumer.state).channel.clone()
    }
}

impl Consumer {
    async fn maintain(self: Arc<Self>, mut channel: OwnedChannel) {
        let mut resumed_from = None;
        loop {
            tokio::select! {
                fault = channel.ended() => {
                    if channel.connection().is_open() {
                        warn!(queue = self.queue.name, "subscribing again: {fault}");
                        sleep(self.dialer.url.options.backoff(1)).await;
                    }
                }
                Some(before) = self.find_new_stream(channel.connection(), resumed_from) => {
                    warn!(queue = self.queue.name, "the stream was lost and has begun anew");
                    *lock(&self.position) = Some(before);
                }
            }
            drop(channel);
            resumed_from = *lock(&self.position);
            match self.attach(false).await {
                Ok(attached) => channel = attached,
                Err(_closed) => return,
            }
        }
    }

    /// Returns where to go on from, if the stream is not the one that `last` came from
    ///
    /// A stream that was deleted counts from zero again, and a consumer that resumes at its old
    /// offset would hear nothing for as many messages. The first one newer than `last` shows it.
    async fn find_new_stream(
        &self,
        connection: &Connection,
        last: Option<Position>,
    ) -> Option<Position> {
        let last = last?;
        let (sender, mut deliveries) = mpsc::unbounded_channel();
        let sink = Arc::new(move |delivery| _ = sender.send(delivery));
        let channel = open(connection, 1, sink).await.ok()?;
        // Rounded down, so that it takes in nothing that came before `last` did.
        let age = match last.received.elapsed().as_secs() {
            0 => "next".into(),
            seconds => format!("{seconds}s"),
        };
        let arguments = TableBuf::from_iter([("x-stream-offset", age.as_str().into())]);
        self.request_deliveries(&channel, "probe", &arguments).await.ok()?;
        let first = deliveries.recv().await?;
        // Before `first` is dropped, since giving it back would only bring the next.
        drop(channel);
        let offset = first.stream_offset().filter(|offset| *offset <= last.offset)?;
        Some(Position { offset: offset.saturating_sub(1), received: first.received })
    }

    /// Only the first time is a refusal an error: later on there is nobody to tell
    async fn attach(&self, is_first: bool) -> Result<OwnedChannel, Error> {
        let mut failures = 0;
        loop {
            let connection = self.redialer.connection().await?;
            match self.try_attach(&connection).await {
                Ok(channel) => return Ok(channel),
                Err(fault) if is_first && fault.is_final() => {
                    return Err(Error::Refused(fault.to_string()));
                }
                Err(_) if !connection.is_open() => {}
                Err(fault) => {
                    warn!(queue = self.queue.name, "cannot subscribe: {fault}");
                    failures += 1;
                    sleep(self.dialer.url.options.backoff(failures)).await;
                }
            }
        }
    }

    async fn try_attach(&self, connection: &Connection) -> Result<OwnedChannel, Fault> {
        self.queue.declare(connection).await?;
        let channel = open(connection, self.prefetch, Arc::clone(&self.sink)).await?;
        let consuming = {
            let mut state = lock(&self.state);
            state.channel = Some(channel.clone());
            (!state.paused).then(|| self.consume(&channel, &mut state))
        };
        if let Some(consuming) = consuming {
            consuming.await?;
            lock(&self.state).first_consumed.get_or_insert_with(Instant::now);
        }
        Ok(channel)
    }

    fn consume(
        &self,
        channel: &Channel,
        state: &mut State,
    ) -> impl Future<Output = Result<Answer, Fault>> + use<> {
        let mut arguments = TableBuf::default();
        if self.queue.kind == QueueKind::Stream {
            // With no offset to go on from, all that came since the first start is still unseen.
            // An age needs no agreement between clocks, and is rounded up so as to miss nothing.
            let age =
                state.first_consumed.map(|start| format!("{}s", start.elapsed().as_secs() + 1));
            let offset = match *lock(&self.position) {
                Some(last) => Value::I64(last.offset.saturating_add(1)),
                None => Value::String(age.as_deref().unwrap_or("next").as_bytes()),
            };
            arguments.push("x-stream-offset", offset);
        } else if self.dialer.url.options.enable_cancel_on_failover {
            arguments.push("x-cancel-on-ha-failover", Value::Bool(true));
        }
        state.tag += 1;
        self.request_deliveries(channel, &state.tag.to_string(), &arguments)
    }

    fn request_deliveries(
        &self,
        channel: &Channel,
        consumer_tag: &str,
        arguments: &TableBuf,
    ) -> impl Future<Output = Result<Answer, Fault>> + use<> {
        channel.request(Method::BasicConsume {
            queue: &self.queue.name,
            consumer_tag,
            no_local: false,
            no_ack: false,
            exclusive: false,
            no_wait: false,
            arguments: arguments.as_table(),
        })
    }
}

async fn open(
    connection: &Connection,
    prefetch_count: u16,
    sink: Sink,
) -> Result<OwnedChannel, Fault> {
    let channel = connection.open_channel().await?;
    channel.deliver_to(sink);
    channel.request(Method::BasicQos { prefetch_size: 0, prefetch_count, global: false }).await?;
    Ok(channel)
}
