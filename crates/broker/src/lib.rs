//! An AMQP 0-9-1 server for RabbitMQ's clients.
//!
//! [`Server`] opens a data folder and serves sockets. [`Broker`] is the handle through which a
//! management layer sees and changes what is being served. [`Replica`] is the same broker as one
//! node of a cluster.
//!
//! ```no_run
//! use arneb_broker::{Config, Server};
//!
//! # async fn run() -> Result<(), arneb_broker::Error> {
//! let mut server = Server::open("arneb-data".as_ref(), Config::default())?;
//! let address = server.listen("127.0.0.1:0".parse().unwrap())?;
//! println!("amqp://guest:guest@{address}");
//! server.run_until(async { _ = tokio::signal::ctrl_c().await }).await
//! # }
//! ```
//!
//! Inside, only `server` knows of sockets, tasks and threads. A connection is a `Session` that
//! turns bytes into bytes, and each storage worker is a `step` function, so the tests can run the
//! whole broker on a simulated disk in an order of their choosing.

mod access;
mod broker;
mod clock;
mod config;
mod error;
mod host;
pub mod identity;
mod machine;
mod monitor;
mod peers;
mod pressure;
mod replica;
mod server;
mod session;
mod shared;
mod signal;
#[cfg(any(test, feature = "fuzzing"))]
mod simulation;
mod storage;

pub use access::{
    Denied, Directory, Edit, EditError, Grants, HashAlgorithm, LoginError, PasswordHash,
    Permission, Right, TopicPermission, User, UserLimits, VhostLimits, VhostSpec,
};
pub use arneb_store::Piece;
pub use broker::{Broker, Status};
pub use clock::Clock;
pub use config::{Config, FirstUser};
pub use error::Error;
pub use host::{Host, Turn};
pub use peers::{Peer, PeerState, Tuning};
pub use pressure::Alarms;
pub use replica::{
    Batch, Body, EntryId, Incoming, LogEntry, Need, Outgoing, Position, Reign, Replica,
};
pub use server::Server;
#[cfg(any(test, feature = "fuzzing"))]
pub use simulation::fuzzing;
pub use storage::{DataReport, QueueDamage, Repairs, check_data};
