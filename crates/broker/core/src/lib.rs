//! A virtual host as a state machine: exchanges, queues, channels and consumers.
//!
//! This crate has no socket, disk, thread or clock. Its driver tells a [`Vhost`] the time, calls
//! the method for each request, and then carries out the [`Effects`]: it journals the [`Record`]s
//! as one atomic entry, runs the [`DiskJob`]s in order, and wakes the connections that have
//! [`Output`] to send. [`Vhost`] has the whole contract.
//!
//! Durable state is nothing but records. A [`Snapshot`] turns a vhost into them, and
//! [`Vhost::replay`] turns them back.
//!
//! A message is in memory only as a cache. [`Vhost::spill`] moves entries to [`Run`]s on disk, or
//! leaves them with a stub in place of their message. A message that several entries share is written
//! once, and the [`Ledger`] tells the driver for how long its bytes are needed.

mod arguments;
mod backlog;
mod channel;
mod consumer;
mod counters;
mod death;
mod digest;
mod effects;
mod entry;
mod exchange;
mod frame;
mod held_letters;
mod info;
mod ledger;
mod loader;
mod memory;
mod message;
mod notice;
mod observation;
mod pattern;
mod policy;
mod queue;
mod record;
mod refusal;
mod retries;
mod routing;
mod spec;
mod spools;
mod stub;
mod table;
mod transaction;
mod unacked;
mod vhost;

pub use arguments::{ArgumentGuide, ArgumentReview, review_arguments, type_name};
pub use backlog::{BacklogImage, Run, StoredRun, Stretch};
pub use channel::{ChannelKey, ConnectionKey, Delivery, Outcome, Output, ShortMillis, Stamp};
pub use consumer::ConsumerSpec;
pub use counters::{BodySizes, Counter, Counters};
pub use death::Reason;
pub use effects::{DiskJob, Effects, Load, Read};
pub use entry::{Entry, StoredContent, StoredEntry};
pub use frame::Frame;
pub use info::{Amount, AppliedPolicy, ChannelInfo, ConsumerInfo, ExchangeInfo, QueueInfo, Totals};
pub use ledger::{HoldChanges, Ledger, Sending};
pub use loader::{Loader, Stubs};
pub use memory::{Memory, Shortage, SocketLoad};
pub use message::{Dialect, Draft, Foreign, Mark, Message};
pub use notice::{DropCause, Notice};
pub use observation::{Arrival, Held, Line, Observation, Party, Publication, Spot};
pub use pattern::{Pattern, PatternError};
pub use policy::{
    ApplyTo, Federation, Policy, PolicyEffect, PolicyError, PolicyKind, PolicyOutcome,
    PolicyPreview, PolicySpec,
};
pub use record::{ChangeNumber, Intention, Place, QueueId, Record};
pub use refusal::{Refusal, Resource};
pub use routing::HopLimit;
pub use spec::{Binding, Destination, ExchangeSpec, QueueSpec, QueueType};
pub use spools::Spools;
pub use stub::{Address, Outline, Span};
pub use vhost::{
    Announcement, Bindings, Bookmark, Config, Credit, DIRECT_REPLY_TO, EVENT_EXCHANGE, Got,
    Identity, Import, Imported, JournalPace, Listing, Membership, Move, MoveTarget, Moved,
    Obstacle, ProxyId, Published, QueueDescription, QueueStatus, ReplayError, Replayed, Snapshot,
    SpillPlan, Takeover, TaskId, Trial, Vhost, Will,
};

/// A moment, in milliseconds since 1970, by a clock that never steps
pub type Millis = u64;

/// The moment that never comes
const NEVER: Millis = Millis::MAX;
