//! A small AMQP 0-9-1 client, for any byte stream and any broker.
//!
//! [`connect`] logs in and returns a [`Connection`] with its [`Driver`], which one task must run.
//! A [`Channel`] sends the codec's methods, publishes with confirms, and passes each [`Delivery`]
//! to a [`Sink`]. Dialling, TLS and connecting again after a [`Fault`] are left to the caller.
//!
//! An operation appends its frames to the connection's output at once, under a short lock, and only
//! then waits. So operations reach the broker in the order in which they were begun, many share one
//! write, and dropping a future at any point leaves the connection sound.
//!
//! This moves one message from a queue to an exchange, and loses none if either end fails:
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use arneb_amqp::Method;
//! use arneb_amqp_client::{Confirm, Fault, Login, Publish, connect};
//!
//! # async fn run() -> Result<(), Fault> {
//! let stream = tokio::net::TcpStream::connect("127.0.0.1:5672").await?;
//! let (connection, driver) = connect(stream, &Login::new("guest", "guest", "/")).await?;
//! tokio::spawn(driver.run());
//!
//! let channel = connection.open_confirming_channel().await?;
//! let answer = channel.request(Method::BasicGet { queue: "from", no_ack: false }).await?;
//! if let Some(mut delivery) = answer.into_delivery() {
//!     let body = &Arc::new(delivery.take_body());
//!     let (routing_key, properties) = (delivery.routing_key(), delivery.encoded_properties());
//!     let publish = Publish { exchange: b"to", routing_key, mandatory: true, properties, body };
//!     if channel.publish(connection.reserve().await, publish).await? == Confirm::Accepted {
//!         delivery.ack();
//!     }
//! }
//! connection.close().await;
//! # Ok(())
//! # }
//! ```
//!
//! It has no transactions, and no consumers that do not acknowledge. As in `arneb_amqp`, a name or a
//! routing key of more than 255 bytes is a panic, so check those that come from outside.

mod batch;
mod channel;
mod connection;
mod delivery;
mod driver;
mod fault;
pub mod framing;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
mod handshake;
#[cfg(test)]
mod tests;

pub use batch::Batched;
pub use channel::{Answer, Channel, Confirm, OwnedChannel, Publish};
pub use connection::{Connection, Permit};
pub use delivery::{Delivery, Sink};
pub use driver::Driver;
pub use fault::Fault;
pub use handshake::{Login, Mechanism, Tuning, connect};
