//! AMQP 1.0, mapped onto queues and exchanges as RabbitMQ maps it.
//!
//! [`Amqp10`] is the protocol, for an [`arneb_session::Session`] to drive. Each link is a channel of
//! the engine, so it has confirms and credit of its own and fails alone. A session of AMQP 1.0 is
//! only the numbering and the window that its links share, and the engine knows nothing of it.

mod address;
mod connection;
mod fault;
mod filter;
mod open;

pub use connection::Amqp10;
