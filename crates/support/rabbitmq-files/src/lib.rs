//! Reads RabbitMQ's configuration files and variables as RabbitMQ does.
//!
//! [`Environment`] says what a node is called and where its files are. [`EnabledPlugins`] is the
//! file of that name.

mod environment;
mod erlang;
mod plugins;

pub use arneb_settings::Error;
pub use environment::{Cookie, Environment, NodeName};
pub use plugins::{EnabledPlugins, MissingPlugin, Plugin};
