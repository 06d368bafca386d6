//! What a link tells of itself.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

/// A rate is taken over at least this long
const RATE_WINDOW: Duration = Duration::from_secs(5);

/// What a link is for
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// A shovel
    Shovel,
    /// A federated exchange
    Exchange,
    /// A federated queue
    Queue,
}

impl Kind {
    /// In lower case
    pub fn name(self) -> &'static str {
        match self {
            Self::Shovel => "shovel",
            Self::Exchange => "exchange",
            Self::Queue => "queue",
        }
    }
}

/// What tells a link from all others
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkKey {
    /// Its vhost
    pub vhost: Arc<str>,
    /// What it is for
    pub kind: Kind,
    /// The name of that shovel, exchange or queue
    pub name: Box<str>,
    /// The upstream's name; empty for a shovel, as is the next
    pub upstream: Box<str>,
    /// What the exchange or the queue is called there
    pub upstream_name: Box<str>,
}

impl fmt::Display for LinkKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { vhost, kind, name, upstream, .. } = self;
        match kind {
            Kind::Shovel => write!(f, "shovel {name:?} in vhost {vhost:?}"),
            _ => write!(
                f,
                "federation of {} {name:?} in vhost {vhost:?} from {upstream:?}",
                kind.name()
            ),
        }
    }
}

/// Whether a link moves messages
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// It connects for the first time
    Starting,
    /// It does, or would if there were any
    Running,
    /// It has failed, and has not been able to connect since
    Failed,
}

/// A link, now. Nothing in it holds a password
#[derive(Clone, Debug)]
pub struct Report {
    /// Which
    pub key: LinkKey,
    /// Its URIs and, of a shovel, its queues, exchanges and keys, by their keys in its parameter
    pub places: Vec<(&'static str, String)>,
    /// How it is
    pub state: State,
    /// Since when
    pub since: SystemTime,
    /// Why it last failed, even if it runs again
    pub last_error: Option<String>,
    /// How often it has failed
    pub failure_count: u64,
    /// Whether a full queue refuses what it has
    pub is_held_up: bool,
    /// The messages that it has acknowledged since it was started
    pub moved_count: u64,
    /// Those of a second, lately
    pub rate: f64,
}

/// What a link keeps up for its [`Report`]
pub(crate) struct Status {
    state: State,
    since: SystemTime,
    last_error: Option<String>,
    failure_count: u64,
    pub(crate) is_held_up: bool,
    pub(crate) moved_count: u64,
    /// Two earlier counts, the older first
    samples: [(Instant, u64); 2],
}

impl Default for Status {
    fn default() -> Self {
        Self {
            state: State::Starting,
            since: SystemTime::now(),
            last_error: None,
            failure_count: 0,
            is_held_up: false,
            moved_count: 0,
            samples: [(Instant::now(), 0); 2],
        }
    }
}

impl Status {
    pub(crate) fn handle_running(&mut self) {
        (self.state, self.since) = (State::Running, SystemTime::now());
    }

    /// Returns the state that it was in
    pub(crate) fn handle_failure(&mut self, error: String) -> State {
        if self.state != State::Failed {
            self.since = SystemTime::now();
        }
        (self.last_error, self.is_held_up) = (Some(error), false);
        self.failure_count += 1;
        std::mem::replace(&mut self.state, State::Failed)
    }

    pub(crate) fn count_moved(&mut self, count: u64) {
        self.sample();
        self.moved_count += count;
    }

    fn sample(&mut self) {
        if self.samples[1].0.elapsed() >= RATE_WINDOW {
            self.samples = [self.samples[1], (Instant::now(), self.moved_count)];
        }
    }

    pub(crate) fn report(&mut self, key: LinkKey, places: Vec<(&'static str, String)>) -> Report {
        self.sample();
        let Self {
            state,
            since,
            failure_count,
            is_held_up,
            moved_count,
            samples: [(at, before), _],
            ..
        } = *self;
        let rate = (moved_count - before) as f64 / at.elapsed().as_secs_f64().max(1.0);
        let last_error = self.last_error.clone();
        Report {
            key,
            places,
            state,
            since,
            last_error,
            failure_count,
            is_held_up,
            moved_count,
            rate,
        }
    }
}
