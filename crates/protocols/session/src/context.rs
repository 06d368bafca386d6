//! What a protocol works with: the broker on one side, and the bytes to be written on the other.

use std::fmt::Display;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use arneb_core::{Message, Outcome};
use arneb_engine::{Action, Command, Config, Failure, Progress, Request, Traffic};
use arneb_gateway::{Client, Gateway};
use arneb_net::Endpoints;
use tracing::warn;

use crate::Outbox;
use crate::renewal::Renewal;

/// The label of the request with which a connection leaves its vhost
pub(crate) const LEAVE: u32 = u32::MAX;

/// What a session has, whatever its protocol
pub struct Context {
    /// The way to the broker
    pub gateway: Gateway,
    /// The two ends of the socket
    pub endpoints: Endpoints,
    /// What is to be written
    pub outbox: Outbox,
    /// The protocol moves it on, but for the step to `Closed` when the connection has left its vhost
    pub stage: Stage,
    pub(crate) task: Waker,
    pub(crate) traffic: Arc<Traffic>,
    /// While the vhost is open, but not while it is being polled
    pub(crate) client: Option<Box<Client>>,
    /// What was submitted during the poll
    pub(crate) deferred: Vec<Command>,
    /// As the last poll left it
    pub(crate) progress: Progress,
    /// Whether anything has been submitted or asked since then, and whether a request has
    pub(crate) has_news: bool,
    pub(crate) has_request: bool,
    /// The commands that have been submitted since the last poll
    pub(crate) unpolled_count: u32,
    pub(crate) is_leaving: bool,
    /// Set if its client has logged in with a token
    pub(crate) renewal: Option<Box<Renewal>>,
}

/// How far along a session is, for its deadlines
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// It has the broker's `handshake_timeout` to get past this
    Handshake,
    /// It is being served
    Open(Heartbeats),
    /// The client has a moment to answer the broker's close, or to hang up
    Closing,
    /// Only the outbox is left to write
    Closed,
}

/// How long each side may be silent, in milliseconds; zero for ever
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Heartbeats {
    /// The broker, which sends a heartbeat in time
    pub broker_ms: u32,
    /// The client, which is then taken to have gone
    pub client_ms: u32,
}

impl Heartbeats {
    /// AMQP's rule: a beat within each interval, and two intervals of silence end the connection
    pub fn every(seconds: u32) -> Self {
        let broker_ms = seconds.saturating_mul(1000);
        Self { broker_ms, client_ms: broker_ms.saturating_mul(2) }
    }

    /// How often the timer has to look
    pub(crate) fn tick(self) -> Option<Duration> {
        const TICK_MS_MIN: u32 = 25;
        let periods = [(self.broker_ms, 2), (self.client_ms, 4)].into_iter().filter(|it| it.0 > 0);
        let ms = periods.map(|(ms, tick_count)| ms / tick_count).min()?;
        Some(Duration::from_millis(ms.max(TICK_MS_MIN).into()))
    }
}

impl Context {
    pub(crate) fn new(gateway: Gateway, endpoints: Endpoints, task: Waker) -> Self {
        Self {
            gateway,
            endpoints,
            outbox: Outbox::default(),
            stage: Stage::Handshake,
            task,
            traffic: Arc::default(),
            client: None,
            deferred: Vec::new(),
            progress: Progress::Idle,
            has_news: false,
            has_request: false,
            unpolled_count: 0,
            is_leaving: false,
            renewal: None,
        }
    }

    /// What the broker was started with
    #[inline]
    pub fn config(&self) -> &Config {
        self.gateway.config()
    }

    /// Queues a command for the engine, unless the connection is leaving. The two highest labels are taken
    #[inline(always)]
    pub fn submit(&mut self, command: Command) {
        self.has_request |= matches!(command.action, Action::Request { .. }) && !self.is_leaving;
        self.submit_with(|| command);
    }

    /// The same for a publish or a settlement, through [`Client::submit_with`]
    #[inline(always)]
    pub fn submit_with(&mut self, make: impl FnOnce() -> Command) {
        if self.is_leaving {
            return;
        }
        self.has_news = true;
        self.unpolled_count += 1;
        match &mut self.client {
            Some(client) => client.submit_with(make),
            None => self.deferred.push(make()),
        }
    }

    /// Submits a request, whose reply or failure will have `label`
    pub fn ask(&mut self, channel: u16, label: u32, request: Request) {
        self.submit(Command { channel, label, action: request.answered() });
    }

    /// Submits a request of which only a failure is told, with the label zero
    pub fn tell(&mut self, channel: u16, request: Request) {
        let action = Action::Request { request: request.into(), wants_reply: false };
        self.submit(Command { channel, label: 0, action });
    }

    /// Submits a publish. [`Self::poll_publish`] must have been ready
    #[inline(always)]
    pub fn publish(&mut self, channel: u16, message: Message, mandatory: bool) {
        self.submit_with(|| Command {
            channel,
            label: 0,
            action: Action::Publish { message, mandatory },
        });
    }

    /// Submits the settlement of one delivery
    #[inline(always)]
    pub fn settle(&mut self, channel: u16, tag: u64, outcome: Outcome) {
        self.submit_with(|| Command {
            channel,
            label: 0,
            action: Action::Settle { tag, multiple: false, outcome },
        });
    }

    /// Ready if the client may begin another publish. If not, answer [`Received::Paused`](crate::Received)
    #[inline(always)]
    pub fn poll_publish(&mut self) -> Poll<()> {
        // The engine may have to tell the client that it is blocked.
        self.has_news = true;
        self.client.as_mut().map_or(Poll::Ready(()), |client| client.poll_publish())
    }

    /// Ready once the messages that have arrived in part may take `bytes` in all. Not while handling an event
    pub fn poll_unfinished(&mut self, bytes: u64) -> Poll<Result<(), Failure>> {
        self.client.as_mut().map_or(Poll::Ready(Ok(())), |client| client.poll_unfinished(bytes))
    }

    /// Has the session polled again soon
    pub fn wake(&self) {
        self.task.wake_by_ref();
    }

    /// Leaves the vhost, once all that has been submitted is carried out. Then comes
    /// [`Protocol::handle_end`](crate::Protocol::handle_end), and until then no more input
    pub fn leave(&mut self) {
        self.ask(0, LEAVE, Request::Close);
        self.is_leaving = true;
    }

    /// Closes the connection without another word to the client
    pub fn hang_up(&mut self, reason: impl Display) {
        warn!(peer = %self.endpoints.peer, "dropping a connection: {reason}");
        (self.stage, self.client, self.progress) = (Stage::Closed, None, Progress::Idle);
    }

    /// Logs why a request has failed, for a protocol whose answers are only codes
    pub fn log_refusal(&self, reason: impl Display) {
        warn!(peer = %self.endpoints.peer, reason = ?reason.to_string(), "refusing a request");
    }

    /// Logs why the broker closes the connection
    pub fn log_close(&self, reason: impl Display) {
        warn!(peer = %self.endpoints.peer, reason = ?reason.to_string(), "closing a connection");
    }
}
