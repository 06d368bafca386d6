//! One, three or five brokers as one: openraft over each node's journal.
//!
//! There is one Raft group for the whole broker. Its leader routes every message, and the others
//! pass their clients' commands on to it. [`Node`] runs one member, and [`Cluster`] is the handle
//! through which a management layer sees and changes the membership.
//!
//! Operators number the nodes, but Raft knows a *data folder*, by a random id. So a node that comes
//! back with an empty disk is a stranger that has to catch up before it may vote, and cannot take
//! back what it once promised, while one that brings its disk to a new address is the same member.
//!
//! Beside Raft's own messages, each node sends the others a short report ten times a second.
//! Forming, routing, the quick election after a crash and the status are all read off those.
//!
//! Raft and the reports have a thread of their own, which never waits for a vhost. So no client's
//! request can make a healthy node look dead.

mod abstention;
mod address;
mod answering;
mod callers;
mod clients;
mod cluster;
mod discovery;
mod election;
mod error;
mod failure_detector;
mod format_level;
mod founding;
mod invitation;
mod joining;
mod judge;
mod leading;
mod link;
mod listening;
mod liveness;
mod member_list;
mod members;
mod membership;
mod node;
mod node_name;
mod petition;
mod raft;
mod readiness;
mod reports;
mod retention;
#[cfg(test)]
mod simulation;
mod standby;
mod status;

pub use address::{Address, AddressError};
pub use clients::{Entrance, Upstream};
pub use cluster::Cluster;
pub use error::{ChangeError, Error, JoinError, Objection, Stranger};
pub use invitation::{Invitation, Standing};
pub use link::{Secret, SecretError, Stream};
pub use listening::Controls;
pub use member_list::{MemberAddress, MemberList, MemberListError};
pub use membership::{Formation, Membership};
pub use node::Node;
pub use node_name::{NodeName, NodeNameError};
pub use readiness::Hindrance;
pub use standby::{Occupant, Standby};
pub use status::{NodeStatus, Role, ServiceLogin};
