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
//!
//! Raft and the reports have a thread of their own, which never waits for a vhost. So no client's
//! request can make a healthy node look dead.

mod abstention;
mod addresses;
mod answering;
mod clients;
mod cluster;
mod election;
mod error;
mod failure_detector;
mod format_level;
mod joining;
mod leading;
mod link;
mod members;
mod node;
mod raft;
mod reports;
mod retention;
#[cfg(test)]
mod simulation;
mod status;

pub use addresses::{MemberAddress, MemberList, MemberListError};
pub use clients::Upstream;
pub use cluster::Cluster;
pub use error::{ChangeError, Error, Objection};
pub use link::{Secret, SecretError, Stream};
pub use node::{Membership, Node};
pub use status::{NodeStatus, Role};
