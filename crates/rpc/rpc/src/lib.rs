//! Write an OpenStack service in Rust, and talk to the Python ones.
//!
//! This crate does what oslo.messaging and oslo.service do, with the same messages and queues, on
//! Arneb or on RabbitMQ. It runs on tokio.
//!
//! ```
//! use std::sync::Arc;
//!
//! use arneb_rpc::{Client, Context, Failure, Incoming, Server, Target, Transport};
//!
//! arneb_rpc::interface! {
//!     #[rpc(client = EchoClient, version = "1.0")]
//!     trait Echo {
//!         call fn echo(text: String) -> String;
//!     }
//! }
//!
//! struct Parrot;
//!
//! impl Echo for Parrot {
//!     async fn echo(&self, _: &Incoming, text: String) -> Result<String, Failure> {
//!         Ok(text)
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), arneb_rpc::Error> {
//! let transport = Transport::in_memory(); // or Transport::new("rabbit://user:password@host/")?
//! let server = Server::builder(&transport, "echo", "host-1");
//! let server = server.endpoint(Arc::new(Parrot).endpoint()).start().await?;
//!
//! let echo = EchoClient::new(Client::new(&transport, Target::new("echo")));
//! assert_eq!(echo.echo(&Context::new(), "hello".into()).await?, "hello");
//! server.stop().await;
//! # Ok(()) }
//! ```
//!
//! | To | Start at |
//! |---|---|
//! | reach a broker, or test without one | [`Transport`] |
//! | declare methods once, for client and server | [`interface!`] |
//! | call and cast | [`Client`], [`Target`], [`Context`] |
//! | serve | [`Server`], [`Endpoint`] |
//! | raise and catch Python's exceptions | [`Exception`], [`exceptions`], [`Error`] |
//! | run a daemon, with hooks, periodic tasks and liveness | [`service`] |
//! | send and receive notifications | [`notify`] |
//! | bind another language | [`raw`] |
//! | exchange oslo's objects, times and odd numbers | [`Versioned`], [`Timestamp`], [`Float`], [`Json`] |
//!
//! # Logging
//!
//! Everything is logged through `tracing`, and each handler runs in a span that carries the request
//! id. No log line, error or `Debug` output of this crate holds a token, a password, an argument or
//! a result.
//!
//! # Features
//!
//! Both are on by default.
//!
//! - `launcher` adds [`service::launch`], and with it clap, toml and tracing-subscriber.
//! - `in-memory` adds [`Transport::in_memory`], a broker for tests.

mod claims;
mod client;
mod deadline;
mod error;
mod interface;
pub mod notify;
mod payload;
pub mod raw;
mod server;
pub mod service;
mod target;
mod task;
mod transport;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use arneb_oslo::{
    Args, Context, DecodeError, EncodeError, Exception, Failure, Field, FieldTimestamp, Float,
    Json, Keywords, Timestamp, Version, Versioned, VersionedObject, exceptions,
};

pub use crate::client::Client;
pub use crate::error::{BoxError, Error, Stall};
#[doc(hidden)]
pub use crate::interface::private as __private;
pub use crate::server::{Endpoint, Incoming, Server, ServerBuilder};
pub use crate::target::Target;
pub use crate::transport::{Transport, UrlError};

/// Ignores poisoning, since locks are also taken in `Drop`, where a second panic would abort
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn host_name() -> String {
    gethostname::gethostname().to_string_lossy().into_owned()
}
