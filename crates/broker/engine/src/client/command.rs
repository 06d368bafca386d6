//! What a client asks of the engine.

use std::sync::Arc;

use arneb_amqp::TableBuf;
use arneb_auth::{Pass, Right};
use arneb_core::{
    Binding, ConsumerSpec, Credit, Destination, ExchangeSpec, Import, Membership, Message, Move,
    Outcome, Policy, PolicyKind, QueueSpec, Will,
};
use serde::{Deserialize, Serialize};

/// One thing to do. A client's commands are carried out in the order of their submission
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Command {
    /// The number that the client has given the channel, or zero for none
    ///
    /// A command for a channel that has failed is dropped.
    pub channel: u16,
    /// Comes back with the command's reply or failure, and means nothing to the engine
    pub label: u32,
    /// What to do
    pub action: Action,
}

/// What a command does. Many publishes and settlements share a turn, and a request ends one
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Action {
    /// Routes a message. Ask [`Client::poll_publish`](crate::Client::poll_publish) before reading it
    Publish {
        /// The message
        message: Message,
        /// Whether it is to be returned if no queue gets it
        mandatory: bool,
    },
    /// Settles deliveries
    Settle {
        /// The delivery; with `multiple`, zero stands for all
        tag: u64,
        /// Whether the earlier ones are meant too
        multiple: bool,
        /// What becomes of them
        outcome: Outcome,
    },
    /// Anything else
    Request {
        /// What is asked for
        request: Box<Request>,
        /// If not, only a failure is told
        wants_reply: bool,
    },
}

/// A request. Unless another is named, its [`Reply`](crate::Reply) is `Done`
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the fields are those of the vhost's method")]
pub enum Request {
    /// Does nothing, so its reply keeps a place among the others
    Ping,
    /// Is answered once all that was done so far is committed, in a cluster by a majority
    Sync,
    /// Closes every channel, and deletes the client's exclusive queues. Nothing may follow
    Close,
    /// For a proxy that has come from another leader. Gives `Bookmark`, once that is committed
    FindBookmark,
    /// Goes on under another token of the same user, which the protocol has had verified
    Renew(Arc<Pass>),
    OpenChannel,
    /// The same for a channel that was open at another leader, whose delivery tags go on rising
    ReopenChannel {
        last_tag: u64,
    },
    /// Is answered after the channel's last confirm, and even if the channel has failed
    CloseChannel,
    SelectConfirms,
    SelectTransactions,
    Commit,
    Rollback,
    SetPrefetch {
        count: u16,
        shared: bool,
    },
    /// Gives `Available`
    SetCredit(Credit),
    SelectSequences,
    SetWill(Option<Will>),
    /// Needs `right` on the queue, if one is given
    Join {
        membership: Membership,
        right: Option<Right>,
    },
    StandDown,
    Modify {
        tag: u64,
        headers: TableBuf,
        outcome: Outcome,
    },
    /// Gives `Consumer`
    Consume(ConsumerSpec),
    /// The same for a consumer of another leader, which is cancelled if its queue has gone
    ConsumeAgain(ConsumerSpec),
    /// Starts the consumer of direct replies, which the routing key `address` reaches. Gives `Consumer`
    ConsumeReplies {
        spec: ConsumerSpec,
        address: Box<str>,
    },
    /// Gives `Consumer`
    Cancel {
        tag: Arc<str>,
    },
    /// Requeues all of the channel's deliveries
    Recover,
    /// Gives `Got`
    Get {
        queue: Box<str>,
        no_ack: bool,
    },
    CheckExchange {
        name: Box<str>,
    },
    /// Gives `Changed`, as do the next three
    DeclareExchange(ExchangeSpec),
    DeleteExchange {
        name: Box<str>,
        if_unused: bool,
    },
    Bind(Binding),
    Unbind(Binding),
    /// Gives `Queue`, as does the next
    CheckQueue {
        name: Box<str>,
    },
    DeclareQueue {
        spec: QueueSpec,
        server_named: bool,
    },
    /// Gives `Removed`, as does the next
    DeleteQueue {
        name: Box<str>,
        if_unused: bool,
        if_empty: bool,
    },
    Purge {
        queue: Box<str>,
    },
    /// Fails as a publish of this message would for its exchange and the user's rights
    CheckPublish(Message),
    /// Gives `Description`
    DescribeQueue {
        name: Box<str>,
    },
    /// Gives `Bindings`
    ListBindings {
        source: Box<str>,
        destination: Option<Destination>,
    },
    SetExpiry {
        queue: Box<str>,
        expiry_ms: Option<u64>,
    },
    /// Needs the right to read the queue
    SetMark {
        queue: Box<str>,
        name: Box<str>,
        value: Option<u128>,
    },
    /// Needs `right` on the queue. Gives `Marks`
    GetMarks {
        queue: Box<str>,
        name: Box<str>,
        is_prefix: bool,
        right: Right,
    },
    SendRetained(Binding),
    /// Deletes the queue in which a will waits. That needs no right, since it was made with none
    RevokeWill {
        queue: Box<str>,
    },
    /// Moves as many messages as one turn allows. Gives `Moved`
    ///
    /// This and the rest are for visits, which never leave their node.
    #[serde(skip)]
    Move {
        order: Move,
        count_max: u64,
    },
    /// For the operator alone, as are the rest. Gives `Imported`
    #[serde(skip)]
    Import(Import),
    /// This and the next give `Changed`: here, whether any is new
    #[serde(skip)]
    SetPolicies(Vec<Policy>),
    #[serde(skip)]
    ClearPolicy {
        kind: PolicyKind,
        name: Box<str>,
    },
}

impl Request {
    /// Makes it an action that is answered
    pub fn answered(self) -> Action {
        Action::Request { request: self.into(), wants_reply: true }
    }

    /// Whether carrying it out a second time does no harm, where the first may have succeeded
    pub fn is_safe_to_repeat(&self) -> bool {
        !matches!(
            self,
            Self::Commit
                | Self::Get { no_ack: true, .. }
                | Self::DeleteExchange { .. }
                | Self::DeleteQueue { .. }
                | Self::Purge { .. }
                | Self::Move { .. }
                | Self::Import(_)
        )
    }

    /// What the log calls it
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Ping | Self::Sync => "a ping",
            Self::Close => "closing a connection",
            Self::FindBookmark => "finding a bookmark",
            Self::Renew(_) => "renewing a token",
            Self::OpenChannel | Self::ReopenChannel { .. } => "opening a channel",
            Self::CloseChannel => "closing a channel",
            Self::SelectConfirms | Self::SelectTransactions | Self::SetPrefetch { .. } => {
                "setting up a channel"
            }
            Self::SetCredit(_) => "giving credit",
            Self::SelectSequences | Self::SetWill(_) | Self::RevokeWill { .. } => {
                "setting up a session"
            }
            Self::Join { .. } | Self::StandDown => "changing a group",
            Self::Modify { .. } => "a settlement",
            Self::CheckPublish(_) => "checking a publish",
            Self::DescribeQueue { .. } | Self::ListBindings { .. } => "describing a queue",
            Self::SetExpiry { .. } => "changing a queue's expiry",
            Self::SetMark { .. } | Self::GetMarks { .. } => "using marks",
            Self::SendRetained(_) => "sending retained messages",
            Self::Commit => "a commit",
            Self::Rollback => "a rollback",
            Self::Consume(_) | Self::ConsumeAgain(_) | Self::ConsumeReplies { .. } => {
                "starting a consumer"
            }
            Self::Cancel { .. } => "cancelling a consumer",
            Self::Recover => "a recover",
            Self::Get { .. } => "a get",
            Self::CheckExchange { .. } | Self::DeclareExchange(_) => "declaring an exchange",
            Self::DeleteExchange { .. } => "deleting an exchange",
            Self::Bind(_) => "a bind",
            Self::Unbind(_) => "an unbind",
            Self::CheckQueue { .. } | Self::DeclareQueue { .. } => "declaring a queue",
            Self::DeleteQueue { .. } => "deleting a queue",
            Self::Purge { .. } => "a purge",
            Self::Move { .. } => "moving messages",
            Self::Import(_) => "importing messages",
            Self::SetPolicies(_) | Self::ClearPolicy { .. } => "changing policies",
        }
    }

    /// What must be committed before it is answered, where `keeps_all` as in a cluster
    pub(super) fn promise(&self, keeps_all: bool) -> Promise {
        match self {
            // A mark that is told must not be lost: a publisher would skip what comes before it.
            Self::Sync | Self::FindBookmark | Self::GetMarks { .. } => Promise::Everything,
            Self::Commit | Self::Move { .. } | Self::Import(_) | Self::SetMark { .. } => {
                Promise::OwnChanges
            }
            Self::Purge { .. } => Promise::Purge,
            Self::DeclareExchange(ExchangeSpec { durable: false, .. })
            | Self::DeclareQueue { spec: QueueSpec { durable: false, .. }, .. }
            | Self::CheckQueue { .. }
                if !keeps_all =>
            {
                Promise::Nothing
            }
            Self::DeclareExchange(_)
            | Self::DeleteExchange { .. }
            | Self::Bind(_)
            | Self::Unbind(_)
            | Self::CheckQueue { .. }
            | Self::DeclareQueue { .. }
            | Self::DeleteQueue { .. }
            | Self::SetExpiry { .. }
            | Self::SetPolicies(_)
            | Self::ClearPolicy { .. } => Promise::Topology,
            _ => Promise::Nothing,
        }
    }
}

/// What a reply tells its client to be durable
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Promise {
    Nothing,
    /// The vhost's queues, exchanges, bindings and policies. A request that changed nothing waits
    /// too, since another client's equal one may not be durable yet
    Topology,
    /// The same, and the messages that were settled one by one
    Purge,
    OwnChanges,
    Everything,
}
