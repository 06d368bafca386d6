//! A load generator for any broker of AMQP, STOMP, MQTT or the stream protocol, which checks every message that arrives.
//!
//! A [`Bench`] runs a [`Scenario`], or a [`Shape`] of your own, against a [`Target`] and returns a
//! [`Report`]. A message that is lost, repeated, reordered, misrouted or altered ends the run with
//! a [`Fault`] and no figures. One thread drives all connections through non-blocking sockets, so
//! that the rest of the machine is left to the broker.
//!
//! ```no_run
//! use arneb_bench::{Bench, Scenario, Settings, Target};
//!
//! let target = Target::new("amqp://guest:guest@127.0.0.1:5672", None)?;
//! let report = Bench::new(target, Settings::default()).run(Scenario::Acked1k)?;
//! println!("{report}");
//! # Ok::<(), arneb_bench::Error>(())
//! ```

mod bench;
mod call;
mod check;
mod error;
mod flow;
mod message;
mod meter;
mod others;
mod peer;
mod progress;
mod report;
pub mod rpc;
mod scenario;
mod seen;
mod session;
mod settings;
mod stream;
mod target;

pub use bench::Bench;
pub use check::Fault;
pub use error::Error;
pub use report::{BrokerUsage, Latency, Report};
pub use scenario::Scenario;
pub use settings::{QueueType, Settings, Shape};
pub use target::Target;
