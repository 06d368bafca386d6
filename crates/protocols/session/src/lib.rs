//! What the broker's protocols share, so that each is only its frames and their meaning.
//!
//! A protocol implements [`Protocol`]: it turns bytes into the engine's commands, and the engine's
//! events into bytes, through a [`Context`]. A [`Session`] drives it by the engine's rules, with no
//! socket and no timer, so tests can run it in a simulation. [`Incoming::serve`] adds those two.
//!
//! ```text
//! socket - (TLS) - (WebSocket) - Incoming::serve - Session - Protocol
//!                                                      \- Context - gateway::Client
//! ```

mod channels;
mod connection;
mod context;
mod incoming;
mod login;
mod names;
mod outbox;
mod renewal;
mod session;
#[cfg(feature = "simulation")]
pub mod simulation;
mod websocket;

pub use channels::Channels;
pub use context::{Context, Heartbeats, Stage};
pub use incoming::Incoming;
pub use login::{Applicant, Introduction};
pub use names::generate_name;
pub use outbox::Outbox;
pub use session::{Protocol, Received, Session};
pub use websocket::{Subprotocol, WebSocket};
