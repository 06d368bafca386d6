//! Three or five brokers as one: openraft over each node's journal, and forwarding to the leader.
//!
//! There is one Raft group for the whole broker. Its leader serves every client, and the others
//! pass their clients' bytes on to it. [`Node`] runs one member, and [`Cluster`] is the handle
//! through which a management layer sees and changes the membership.
//!
//! Operators number the nodes, but Raft knows a *data folder*, by a random id. So a node that comes
//! back with an empty disk is a stranger that has to catch up before it may vote, and cannot take
//! back what it once promised.
//!
//! Beside Raft's own messages, each node sends the others a short report ten times a second.
//! Forming, routing, the quick election after a crash and the status are all read off those.

mod abstention;
mod answering;
mod cluster;
mod error;
mod forwarding;
mod joining;
mod leading;
mod link;
mod members;
mod node;
mod raft;
mod reports;
mod seats;
mod sightings;
#[cfg(test)]
mod simulation;
mod status;
mod steward;

pub use cluster::Cluster;
pub use error::{ChangeError, Error, Objection};
pub use forwarding::Upstream;
pub use link::{Secret, SecretError, Stream};
pub use node::{Membership, Node};
pub use seats::{Seat, Seats, SeatsError};
pub use status::{NodeStatus, Role};
