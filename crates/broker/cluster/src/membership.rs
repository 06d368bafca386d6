//! What an operator says of a node.

use std::net::SocketAddr;

use crate::{MemberAddress, MemberList, Secret};

/// What makes a broker a node, or lets it become one
#[derive(Clone, Debug)]
pub struct Membership {
    /// This node
    pub member_address: MemberAddress,
    /// How it finds the others
    pub formation: Formation,
    /// What they share
    pub secret: Secret,
    /// Where it listens for the others, if not on its own address
    pub listen: Option<SocketAddr>,
}

/// How a node finds its cluster
#[derive(Clone, Debug)]
pub enum Formation {
    /// All members, of which a majority founds the cluster
    Listed(MemberList),
    /// Peers, whose cluster an empty node joins. If they have none, it founds one alone
    Discovered(MemberList),
}

impl Membership {
    /// Whether it has no word of any other node, and so can run as a single broker until it joins or is joined
    pub fn may_stand_alone(&self) -> bool {
        let me = self.member_address.address;
        matches!(&self.formation, Formation::Discovered(peers) if peers.iter().all(|it| it.address == me))
    }
}
