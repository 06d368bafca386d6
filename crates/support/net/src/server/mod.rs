//! From a listening port to a task for each connection.

mod acceptor;
mod descriptors;
mod endpoints;
#[cfg(feature = "http")]
mod http;
mod listener;
mod proxy;
mod socket;

pub use acceptor::{Accept, Acceptor};
pub use descriptors::{Descriptors, Permit};
pub use endpoints::Endpoints;
pub use listener::{ListenError, Listener};
pub use socket::Socket;
