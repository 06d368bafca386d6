//! A block storage service with Cinder's API, built on `arneb-rpc`.
//!
//! The [`Api`] checks a request, writes it down and casts to a [`Scheduler`], which claims space in
//! a pool and casts to that pool's [`Node`], which calls its [`Driver`](driver::Driver). The three
//! may share a process or not; all that they have in common is a [`Backbone`].
//!
//! The database is the only authority, and a message is only a nudge: each part also looks for work
//! that it has not been told of.
//!
//! ```
//! use arneb_rpc::Transport;
//! use arneb_volume::driver::{FileDriver, FileSettings};
//! use arneb_volume::{Api, Auth, Backbone, DatabaseUrl, Node, Scheduler};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), arneb_rpc::BoxError> {
//! # let folder = tempfile::tempdir()?;
//! # let folder = folder.path();
//! let database = DatabaseUrl::sqlite(folder.join("volume.db"));
//! let backbone = Backbone::open(&database, Transport::in_memory()).await?;
//! let (host, backend) = ("storage-1".parse()?, "fast".parse()?);
//!
//! let scheduler = Scheduler::start(&backbone, &host).await?;
//! let driver = FileDriver::open(folder, &backend, FileSettings::default())?;
//! let node = Node::start(&backbone, &host, &backend, &"nova".parse()?, driver).await?;
//! let api = Api::bind("127.0.0.1:0".parse()?, Auth::none()).await?.serve(&backbone);
//!
//! api.stop().await;
//! tokio::join!(scheduler.stop(), node.stop());
//! # Ok(()) }
//! ```

mod api;
mod backbone;
mod backup;
mod db;
pub mod driver;
mod error;
pub mod import;
mod log_level;
mod luks;
mod model;
mod name;
mod node;
mod outbox;
mod peers;
mod rpc;
mod scheduler;
mod summary;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ring::rand::{SecureRandom, SystemRandom};

pub use arneb_net::{ServerTls, ServerTlsConfig};

pub use crate::api::{Api, ApiSettings, Auth, BoundApi, PublicUrl};
pub use crate::backbone::Backbone;
pub use crate::backup::{
    BackupSettings, BackupStore, Compression, S3Settings, StoreSettings, SwiftLogin, SwiftSettings,
};
pub use crate::db::{DatabaseError, DatabaseUrl};
pub use crate::error::Error;
pub use crate::log_level::LogControl;
pub use crate::name::Name;
pub use crate::node::{ImageSettings, Node, NodeOptions};
pub use crate::peers::{Account, Endpoint, Login, Named, PeerSettings, Peers};
pub use crate::scheduler::Scheduler;

/// How long a part that stops waits for the requests that it has taken
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// Ignores poisoning, since locks are also taken in `Drop`, where a second panic would abort
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Returns bytes that are fit for a secret
fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("the system gives random bytes");
    bytes
}
