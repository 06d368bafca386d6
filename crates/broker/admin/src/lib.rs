//! The broker's HTTP port: RabbitMQ's management API, metrics for Prometheus, and a web console.
//!
//! An [`Admin`] answers requests, and [`import_definitions`] loads a definitions file.
//!
//! A listing works on copies from the engine, away from the threads that serve AMQP. A change is a
//! request of an [`arneb_engine::Visit`], so it follows the same rules as one over AMQP.

mod api;
mod app;
mod bulk;
mod caller;
mod console;
mod definitions;
mod deployment;
mod error;
mod forms;
mod listing;
mod metrics;
mod migration;
mod outsiders;
mod prefix;
mod rates;
mod relay;
mod request;
mod server;
mod sessions;
mod sign_in;
mod site;

use arneb_amqp::json as table;
pub use axum::http::HeaderValue;
pub use definitions::{DEFINITIONS_BYTES_MAX, DefinitionsError, import_definitions};
pub use deployment::{Carrier, Deployment, Protocol, VolumeReporter};
pub use server::{Admin, HttpPort};
