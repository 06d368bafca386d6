//! Shovels and federation: the links over which the broker itself moves messages.
//!
//! A link is defined by a runtime parameter, and for federation also by a policy. [`check`] judges a
//! parameter before it is stored. [`Links::run`] keeps one task for each link that the engine's
//! parameters and policies call for, on the broker that runs alone or on a cluster's leader.
//!
//! Each link has two *ends*. An end is a client of this engine, or an AMQP connection to any
//! broker, and the link does not know which. `arneb_mover` moves the messages between them.

mod definition;
mod end;
mod error;
mod exchange_link;
mod feed;
mod forwarder;
mod link;
mod queue_link;
mod report;
mod shovel_link;
mod supervisor;

pub use definition::{COMPONENTS, Invalid, SHOVEL, check, conceal};
pub use report::{Kind, LinkKey, Report, State};
pub use supervisor::Links;
