//! What a cluster stores about itself. The engine keeps these as bytes, and does not look inside.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use bytes::Bytes;
use minicbor::{Decode, Encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::encoding::write;
use crate::{EntryId, FormatError};

/// Comes before the CBOR. In format 1 these began with any number, but never with this spelling of zero
const MARKER: [u8; 2] = [0x80, 0x00];

/// A value that is stored as bytes inside a record of the log
pub trait Opaque: Encode<()> + for<'b> Decode<'b, ()> + DeserializeOwned {
    /// Its stored form
    fn to_bytes(&self) -> Bytes {
        let mut bytes = MARKER.to_vec();
        write(self, &mut bytes);
        bytes.into()
    }

    /// Reads what any release has written
    fn from_bytes(bytes: &[u8]) -> Result<Self, FormatError> {
        match bytes.strip_prefix(&MARKER) {
            Some(cbor) => Ok(minicbor::decode(cbor)?),
            None => Ok(postcard::from_bytes(bytes)?),
        }
    }
}

impl Opaque for LocalState {}
impl Opaque for Members {}
impl Opaque for ClusterNote {}

/// What a node keeps about itself alone
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode, Deserialize)]
pub struct LocalState {
    /// Of its data folder
    #[n(0)]
    pub id: u64,
    /// What `--node` says
    #[n(1)]
    pub number: u16,
    /// The list that it last joined with, which may go on being used after the members change
    #[n(2)]
    pub member_list: Vec<MemberAddress>,
    /// Its last vote
    #[n(3)]
    pub vote: Option<Vote>,
    /// The cluster that it has chosen, even if it has none of its data yet
    #[n(4)]
    #[serde(skip)]
    pub cluster_id: Option<u64>,
}

/// A node's vote in one term
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode, Deserialize)]
pub struct Vote {
    /// The term
    #[n(0)]
    pub term: u64,
    /// The candidate's id
    #[n(1)]
    pub voted_for: Option<u64>,
    /// Whether the candidate is known to have won
    #[n(2)]
    pub is_committed: bool,
}

/// A member's number and where it listens
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Deserialize)]
pub struct MemberAddress {
    /// What `--node` says there
    #[n(0)]
    pub number: u16,
    /// Where the other nodes reach it. With a `name`, only its port counts
    #[n(1)]
    pub socket: SocketAddr,
    /// Its host name, unless it has been given by an IP address
    #[n(2)]
    #[serde(skip)]
    pub name: Option<String>,
    /// Such as `rabbit@mq1`, if it has been given one
    #[n(3)]
    #[serde(skip)]
    pub node_name: Option<String>,
}

/// A cluster's members, by the ids of their data folders
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode, Deserialize)]
pub struct Members {
    /// One set, or two while the voters are being changed
    #[n(0)]
    pub voters: Vec<BTreeSet<u64>>,
    /// Voters and learners
    #[n(1)]
    pub addresses: BTreeMap<u64, MemberAddress>,
}

/// What every node keeps beside the broker's state
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode, Deserialize)]
pub struct ClusterNote {
    /// Random, and chosen when the cluster is founded
    #[n(0)]
    pub cluster_id: u64,
    /// The entry that last changed the members
    #[n(1)]
    pub members_entry: Option<EntryId>,
    /// The members
    #[n(2)]
    pub members: Members,
}
