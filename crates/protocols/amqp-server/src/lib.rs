//! An AMQP 0-9-1 server for RabbitMQ's clients, in front of an [`Engine`](arneb_engine::Engine).
//!
//! [`Server`] opens a data folder and serves sockets, and [`serve`] serves one socket.
//!
//! ```no_run
//! use arneb_amqp_server::Server;
//! use arneb_engine::Config;
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let mut server = Server::open("arneb-data".as_ref(), Config::default())?;
//! let address = server.listen("127.0.0.1:0".parse()?)?;
//! println!("amqp://guest:guest@{address}");
//! Ok(server.run_until(async { _ = tokio::signal::ctrl_c().await }).await?)
//! # }
//! ```
//!
//! [`Amqp`] is the protocol: it turns frames into the engine's commands and its events into frames.
//! It has no socket, so the tests can run the whole broker in a simulation.

mod server;
mod session;
#[cfg(any(test, feature = "fuzzing"))]
mod simulation;

pub use server::{Server, serve};
pub use session::Amqp;
#[cfg(any(test, feature = "fuzzing"))]
pub use simulation::fuzzing;
