//! The broker's HTTP port: RabbitMQ's management API.

mod api;
mod app;
mod caller;
mod error;
mod listing;
mod request;
mod server;
mod table;

pub use server::serve;
