use arneb_format::FormatLevel;

use crate::{Address, MemberAddress, MemberList};

/// Why a node cannot start or cannot go on
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Its data folder cannot be used
    #[error(transparent)]
    Engine(arneb_engine::Error),
    /// The others have whole copies
    #[error(
        "{0}. Empty this node's data folder and start it again: it gets the data from the others"
    )]
    Damaged(String),
    /// It does not fit the nodes that it has found. Nothing has been changed
    #[error(transparent)]
    Objection(#[from] Objection),
    /// A folder is one node's for good
    #[error("the data folder is that of node {found}, so it cannot be started as node {given}")]
    OtherNumber {
        /// What the folder says
        found: u16,
        /// What this node was told
        given: u16,
    },
    /// Its own address is taken, or is another machine's
    #[error(
        "{error}. That is the address of node {node}: is another process running as that node?"
    )]
    Listen {
        /// This node's name or number
        node: String,
        /// What the system said
        error: arneb_net::ListenError,
    },
    /// An even number is no safer than one fewer, and seven only make every confirm slower
    #[error("a new cluster has one, three or five members, and the list {0} does not")]
    Size(MemberList),
    /// Raft has stopped, usually for an error of the store
    #[error("consensus has stopped: {0}")]
    Consensus(String),
}

impl From<arneb_engine::Error> for Error {
    fn from(error: arneb_engine::Error) -> Self {
        match error.damage() {
            Some(damage) => Self::Damaged(damage.to_string()),
            None => Self::Engine(error),
        }
    }
}

impl Error {
    pub(crate) fn consensus(error: impl ToString) -> Self {
        Self::Consensus(error.to_string())
    }
}

/// What speaks against this node, in the eyes of another
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Objection {
    #[error("the node at {address} {stranger}")]
    Stranger { address: Box<Address>, stranger: Stranger },
    #[error(
        "the cluster's data has format level {found}, and this release reads up to {max}: use a newer arneb"
    )]
    NewerLevel { found: FormatLevel, max: FormatLevel },
    #[error(
        "the lists of members differ: this node has {ours}, and the node at {address} has {theirs}"
    )]
    Lists { address: Box<Address>, ours: MemberList, theirs: MemberList },
    #[error("the list of members {ours} is not the cluster's, which is {known}")]
    ChangedList { ours: MemberList, known: MemberList },
    #[error(
        "this node's data folder is in use at {address} too. If one is a copy of the other, start that on an empty folder"
    )]
    Copy { address: Box<Address> },
    #[error(
        "node number {} is in use by the member at {}: choose another, or run `arneb ctl replace_node` first",
        .member.number, .member.address
    )]
    NumberInUse { member: Box<MemberAddress> },
    #[error(
        "the data folder holds a single broker's data, which joining the cluster at {address} would replace: start this node on an empty folder"
    )]
    HasData { address: Box<Address> },
    #[error(
        "this node and the node at {address} both hold data, and a cluster can grow from only one: start the other on an empty folder"
    )]
    BothHaveData { address: Box<Address> },
    #[error(
        "the node at {address} serves another cluster, which has more of this node's peers or is older. To join that one, start this node on an empty folder"
    )]
    Rival { address: Box<Address> },
    #[error(
        "this node has been removed from the cluster, or another has taken its number: to join again, start it on an empty folder"
    )]
    Removed,
}

/// How a node at a member's address shows that it is not that member
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Stranger {
    #[error("has another cluster secret")]
    OtherSecret,
    #[error(
        "runs a release that cannot be in one cluster with this one: stop all nodes, and start them on the same release"
    )]
    OtherRelease,
    #[error("is from another cluster than this node's data folder")]
    OtherCluster,
    #[error("calls itself {0}")]
    OtherNode(String),
}

/// Why a node has not joined another cluster, or left its own. It goes on as it was
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum JoinError {
    #[error("cannot reach a node at {address}: {why}")]
    Unreachable { address: Box<Address>, why: String },
    #[error("{0} is this node's own address")]
    Itself(Box<Address>),
    #[error("only a cluster of one can join another, and this one has the members {0}")]
    NotAlone(MemberList),
    #[error(
        "this node would lose {0}. Have the other node join this one instead, or give up the data with --discard-data"
    )]
    HasData(String),
    #[error("the cluster has refused: {0}")]
    Refused(String),
}

/// Why the members or the leader were not changed
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum ChangeError {
    #[error("the cluster has no node {0}")]
    NoSuchNode(u16),
    #[error("node {} is a member already, at {}", .0.number, .0.address)]
    Taken(Box<MemberAddress>),
    #[error("a cluster has at most {} nodes", MemberList::COUNT_MAX)]
    Full,
    #[error("this node is leaving for another cluster")]
    Leaving,
    #[error("without node {0}, no majority of the members would be running")]
    NoMajority(u16),
    #[error("node {0} is not running, or has not caught up")]
    NotReady(u16),
    /// It may have been made all the same, if the leader changed meanwhile
    #[error("the change was not confirmed: {0}")]
    Unconfirmed(String),
}
