//! A small blocking AMQP client for tests, over any stream of bytes.
//!
//! It hides nothing: a test can send any method or any bytes, and sees every reply as it came.
//! The short-hands panic where the broker does not do as asked; [`Client::call`] does not.

mod client;
mod declare;
mod reply;
mod requests;

pub use client::{Client, Failure, Login};
pub use declare::Declare;
pub use reply::Reply;
pub use requests::{Arguments, Letter, table};
