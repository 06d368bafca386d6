//! A protocol's way to the engine that serves: its own, or whichever node's leads a cluster.
//!
//! A protocol holds a [`Gateway`], takes a [`Login`] through it, and gets a [`Client`], which is
//! driven as the engine's is. For a broker that runs alone, that is all there is to it.
//!
//! In a cluster the client is a *proxy*. It stays on the node that has the socket, and keeps a
//! transcript of what it has set up and of the commands that are not yet committed. When the
//! node's [`Hub`] is told of another [`Leader`], the proxy opens a client there and goes on from
//! its transcript.
//!
//! ```text
//!            a follower                                     the leader
//! session - proxy -+                                +- agent - engine::Client
//! session - proxy -+- Uplink ===== one link ===== --+- agent - engine::Client
//!                                                session - proxy - engine::Client
//! ```
//!
//! [`Uplink::carry`] and [`serve_uplink`] drive the two ends of a link. All else is free of I/O.

mod client;
mod feeder;
mod gateway;
mod hub;
mod link;
mod login;
mod proxy;
mod transcript;

pub use client::Client;
pub use gateway::Gateway;
pub use hub::{Hub, Leader};
pub use link::{Uplink, serve_uplink};
pub use login::{Credentials, Login, LoginFailure, Proof};
