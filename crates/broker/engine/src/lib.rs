//! The broker behind every protocol: its vhosts, their store, and the rules for all clients.
//!
//! A protocol logs a user in, opens a [`Client`], submits [`Command`]s and polls for [`Event`]s.
//! Rights, limits, back-pressure, confirms and the wait for a majority all happen in between. A
//! [`Visit`] is a client for one who would rather await each answer, as the HTTP API does. To
//! look at a vhost, ask its [`VhostHandle`] for a copy.
//!
//! [`Standalone`] runs an [`Engine`] alone, and [`Replica`] as one node of a cluster. Nothing here
//! knows of sockets. Each worker is a `step` function, so that tests can run them in any order.
//!
//! Only this crate can lock a vhost:
//!
//! ```compile_fail,E0624
//! fn purge(vhost: &std::sync::Arc<arneb_engine::VhostHandle>) {
//!     vhost.turn("a purge").clear();
//! }
//! ```
//!
//! # Locks
//!
//! A thread takes these in this order, and never two of the same rank:
//!
//! 1. One vhost, in `VhostHandle::turn`. A thread that waits for it holds no lock of this list.
//! 2. `Shared::gate`. Turns and edits share it, and the start of a snapshot has it alone.
//! 3. The catalog of users and vhosts.
//! 4. The roster of connections.
//! 5. Any other: the log of changes, the cluster's log, the job queue, the ledger, a list of waiters.
//!
//! A `Replica` also has `arrival` and then `crew`, which only its blocking methods take. They keep a
//! rebuild apart from a checkpoint's transfer, and no turn or worker needs them. What consensus
//! calls on its own thread takes no lock before the third.

mod budget;
mod bulletin;
mod client;
mod clock;
mod commit;
mod config;
mod data_dir;
mod defaults;
mod engine;
mod error;
mod herald;
pub mod identity;
mod inspect;
mod machine;
mod pressure;
mod recovery;
mod rehearsal;
mod replica;
mod roster;
mod shared;
mod signal;
#[cfg(feature = "simulation")]
pub mod simulation;
mod standalone;
mod timing;
mod vhost;
mod workers;

pub use arneb_store::Piece;
pub use bulletin::Bulletin;
pub use client::{
    Account, Action, Buffers, Client, Command, Confirm, Event, Failure, Peeked, Progress, Proxied,
    Reply, Request, Sink, Standing, Visit,
};
pub use clock::Clock;
pub use config::{Config, FirstUser, Internals, Mechanism};
pub use data_dir::{DataDirLock, delete_data, set_data_aside};
pub use defaults::Defaults;
pub use engine::{Engine, Status};
pub use error::Error;
pub use pressure::{AlarmLimits, Alarms};
pub use recovery::{DataReport, QueueDamage, Repairs, check_data};
pub use rehearsal::Rehearsal;
pub use replica::{Incoming, Need, Outgoing, Reign, Replica};
pub use roster::{Connection, ConnectionState, Profile, Traffic, Tuning};
pub use standalone::Standalone;
pub use timing::TurnTimes;
pub use vhost::VhostHandle;
