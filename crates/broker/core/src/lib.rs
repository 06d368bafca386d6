//! A virtual host as a state machine: exchanges, queues, channels and consumers.
//!
//! This crate has no socket, disk, thread or clock. Its driver tells a [`Vhost`] the time, calls
//! the method for each request, and then carries out the [`Effects`]: it journals the [`Record`]s
//! as one atomic entry, runs the [`DiskJob`]s in order, and wakes the connections that have
//! [`Output`] to send. [`Vhost`] has the whole contract.
//!
//! Durable state is nothing but records. A [`Snapshot`] turns a vhost into them, and
//! [`Vhost::replay`] turns them back.

mod arguments;
mod backlog;
mod channel;
mod consumer;
mod counters;
mod death;
mod effects;
mod entry;
mod exchange;
mod info;
mod message;
mod notice;
mod observation;
mod pattern;
mod policy;
mod queue;
mod record;
mod refusal;
mod routing;
mod spec;
mod table;
mod transaction;
mod unacked;
mod vhost;

pub use backlog::{BacklogImage, Run, StoredRun, Stretch};
pub use channel::{ChannelKey, ConnectionKey, Delivery, Outcome, Output, Stamp};
pub use consumer::ConsumerSpec;
pub use counters::{Counter, Counters};
pub use death::Reason;
pub use effects::{DiskJob, Effects, Memory, Read};
pub use entry::Entry;
pub use info::{AppliedPolicy, ChannelInfo, ConsumerInfo, ExchangeInfo, QueueInfo, Totals};
pub use message::{Draft, Message};
pub use notice::{DropCause, Notice};
pub use observation::{Arrival, Held, Line, Observation, Party, Publication, Spot};
pub use pattern::{Pattern, PatternError};
pub use policy::{ApplyTo, Policy, PolicyError, PolicyKind, PolicySpec};
pub use record::{ChangeNumber, Intention, Place, QueueId, Record};
pub use refusal::{Refusal, Resource};
pub use spec::{Binding, Destination, ExchangeSpec, QueueSpec, QueueType};
pub use vhost::{
    Bindings, Config, DIRECT_REPLY_TO, Got, JournalPace, Listing, MoveTarget, Moved, Published,
    QueueStatus, ReplayError, Replayed, Snapshot, SpillPlan, TaskId, Vhost,
};

/// A moment, in milliseconds since 1970, by a clock that never steps
pub type Millis = u64;

/// The moment that never comes
const NEVER: Millis = Millis::MAX;
