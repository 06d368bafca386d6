//! Reads RabbitMQ's configuration files and variables as RabbitMQ does.
//!
//! [`Environment`] says what a node is called and where its files are. [`EnabledPlugins`] is the
//! file of that name. A [`Mapping`] is all of that, with `rabbitmq.conf` and `advanced.config`, as
//! values for the settings of `arneb broker`.

mod conf;
mod environment;
mod erlang;
mod flags;
pub mod logins;
mod mapping;
mod plugins;
mod size;

pub use arneb_settings::Error;
pub use environment::{Cookie, Environment, NodeName};
pub use mapping::Mapping;
pub use plugins::{EnabledPlugins, MissingPlugin, Plugin};
pub use size::parse_size;
