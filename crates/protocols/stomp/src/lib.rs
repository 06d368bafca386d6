//! STOMP 1.0 to 1.2, mapped onto queues and exchanges as RabbitMQ maps it.
//!
//! [`Stomp`] is the protocol, for an [`arneb_session::Session`] to drive, and [`frame`] its wire
//! format. A message becomes one of AMQP 0-9-1 as it arrives. Each subscription and each transaction
//! is a channel of the engine, and one more carries the other `SEND`s.

mod destination;
mod error;
pub mod frame;
mod message;
mod queues;
mod session;

pub use session::Stomp;

/// The names of the WebSocket subprotocol, the preferred one first
pub const SUBPROTOCOLS: &[&str] = &["v12.stomp", "v11.stomp", "v10.stomp"];
