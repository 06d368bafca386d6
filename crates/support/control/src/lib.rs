//! How a command reaches a running node with no account, and what it can order there.
//!
//! An [`Endpoint`] is the node's control socket, which file permissions guard, or its cluster port,
//! which the cluster's secret guards. Whoever gets through is the *local administrator*. Both speak
//! HTTP/1.1:
//!
//! | Request | Answer |
//! |---|---|
//! | `GET /node` | a [`NodeStatus`], in every phase |
//! | `POST /node` with an [`Order`] | 204 once it is done, or 409 with a [`Refusal`] |
//! | any other | the management API's, or 503 with the [`Refusal`] `not_running` while no broker runs |

mod endpoint;
mod messages;
mod socket;

pub use endpoint::{ConnectError, Endpoint, Stream};
pub use messages::{ListenerStatus, NODE_PATH, NodeStatus, Order, Phase, Refusal};
pub use socket::ControlSocket;
