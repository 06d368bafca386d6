//! RabbitMQ's stream protocol, on the same streams that AMQP sees.
//!
//! [`Stream`] is the protocol, for an [`arneb_session::Session`] to drive, and [`wire`] its format.
//! Each publisher and each subscription is a channel of the engine. Stored offsets and publishers'
//! last ids are marks on their stream.
//!
//! The engine keeps messages, not chunks. A sub-batch is unpacked as it arrives, so that every
//! protocol can read its records, and a chunk is made of whatever a subscription has ready.

mod batch;
mod connection;
mod open;
pub mod wire;

pub use connection::Stream;

/// Where clients are told to connect. Every node serves every stream, so by default that is where they have
#[derive(Clone, Debug, Default)]
pub struct Advertised {
    /// A name or an address
    pub host: Option<String>,
    /// Of this listener
    pub port: Option<u16>,
}
