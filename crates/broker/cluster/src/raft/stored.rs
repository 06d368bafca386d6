//! What a node stores for Raft, between openraft's types and those of the format.

use std::net::{Ipv4Addr, SocketAddr};

use arneb_engine::Replica;
use arneb_format::{self as format, EntryId, Opaque, Position};
use bytes::Bytes;
use openraft::StoredMembership;
use openraft::type_config::alias::StoredMembershipOf;

use super::{Members, Types, Vote, entry_id, flush, log_id};
use crate::{MemberAddress, MemberList};

/// What a node keeps about itself alone
#[derive(Debug, Default)]
pub(crate) struct Local {
    pub(crate) id: u64,
    pub(crate) number: u16,
    /// The list that it last joined with, which may go on being used after the members change
    pub(crate) member_list: MemberList,
    pub(crate) vote: Option<Vote>,
    /// The cluster that it has chosen, even if it has none of its data yet
    pub(crate) cluster_id: Option<u64>,
}

impl Local {
    pub(crate) fn load(replica: &Replica) -> Option<Self> {
        Self::decode(&replica.local())
    }

    /// Returns once the change is durable
    pub(crate) async fn change(replica: &Replica, change: impl FnOnce(&mut Self)) {
        replica.change_local(|bytes| {
            let mut local = Self::decode(bytes).unwrap_or_default();
            change(&mut local);
            local.encode()
        });
        flush(replica).await;
    }

    fn encode(&self) -> Bytes {
        let vote = self.vote.map(|vote| format::Vote {
            term: vote.leader_id.term,
            voted_for: Some(vote.leader_id.voted_for),
            is_committed: vote.committed,
        });
        let member_list = self.member_list.iter().map(|&member| member.into()).collect();
        let Self { id, number, cluster_id, .. } = *self;
        format::LocalState { id, number, member_list, vote, cluster_id }.to_bytes()
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let stored: format::LocalState = (!bytes.is_empty()).then(|| decode(bytes))?;
        let vote = stored.vote.and_then(|vote| {
            Some(Vote { committed: vote.is_committed, ..Vote::new(vote.term, vote.voted_for?) })
        });
        let member_list = stored.member_list.into_iter().map(MemberAddress::from).collect();
        let format::LocalState { id, number, cluster_id, .. } = stored;
        Some(Self { id, number, member_list, vote, cluster_id })
    }
}

/// What every node keeps beside the engine's state
#[derive(Debug, Default)]
pub(crate) struct Note {
    /// Random, and chosen when the cluster is founded
    pub(crate) cluster_id: u64,
    pub(crate) members: StoredMembershipOf<Types>,
}

impl Note {
    pub(crate) fn of(position: &Position) -> Self {
        let format::ClusterNote { cluster_id, members_entry, members } = decode(&position.note);
        let members = StoredMembership::new(members_entry.map(log_id), live_members(members));
        Self { cluster_id, members }
    }

    pub(crate) fn at(&self, id: EntryId) -> Position {
        let note = format::ClusterNote {
            cluster_id: self.cluster_id,
            members_entry: self.members.log_id().map(entry_id),
            members: stored_members(self.members.membership()),
        };
        Position { id, note: note.to_bytes() }
    }
}

pub(super) fn encode_members(members: &Members) -> Bytes {
    stored_members(members).to_bytes()
}

pub(super) fn decode_members(bytes: &[u8]) -> Members {
    live_members(decode(bytes))
}

fn stored_members(members: &Members) -> format::Members {
    let addresses = members.nodes().map(|(&id, &address)| (id, address.into())).collect();
    format::Members { voters: members.get_joint_config().clone(), addresses }
}

fn live_members(format::Members { voters, addresses }: format::Members) -> Members {
    if voters.is_empty() {
        return Members::default();
    }
    let addresses = addresses.into_iter().map(|(id, address)| (id, address.into()));
    let addresses: std::collections::BTreeMap<u64, MemberAddress> = addresses.collect();
    Members::new(voters, addresses).expect("Raft has accepted these members")
}

fn decode<T: Opaque>(bytes: &[u8]) -> T {
    T::from_bytes(bytes).expect("its checksum holds, and its format level has been checked")
}

impl From<MemberAddress> for format::MemberAddress {
    fn from(MemberAddress { number, address, node_name }: MemberAddress) -> Self {
        let name = address.socket().is_none().then(|| address.host().into());
        let port_alone = SocketAddr::from((Ipv4Addr::UNSPECIFIED, address.port()));
        let socket = address.socket().unwrap_or(port_alone);
        Self { number, socket, name, node_name: node_name.map(String::from) }
    }
}

impl From<format::MemberAddress> for MemberAddress {
    fn from(stored: format::MemberAddress) -> Self {
        let format::MemberAddress { number, socket, name, node_name } = stored;
        let named = |name| format!("{name}:{}", socket.port()).parse().expect("it was an address");
        let node_name = node_name.map(|name| name.parse().expect("it was a name"));
        Self { number, address: name.map_or_else(|| socket.into(), named), node_name }
    }
}
