//! The verbs with which RabbitMQ places the copies of a queue.
//!
//! Every member of Arneb's cluster keeps every queue, so each verb finds that its goal holds, or
//! that it cannot be reached.

use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::Context;
use super::survey::{is_running, members};
use crate::Error;
use crate::cell::plain;
use crate::output::Column;

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
pub(crate) enum Verb {
    /// Check that a node keeps a quorum queue, as every member of the cluster does
    AddMember {
        #[command(flatten)]
        replica: Replica,
        /// Every member votes once it has caught up
        #[arg(long, value_parser = ["voter", "promotable"])]
        membership: Option<String>,
    },
    /// Check that a node keeps a stream, as every member of the cluster does
    AddReplica(Replica),
    /// Check that a node keeps all queues and streams
    Grow {
        #[arg(value_name = "NODE")]
        member: String,
        /// Which of the matching queues
        #[arg(value_parser = ["all", "even"])]
        strategy: Option<String>,
        #[command(flatten)]
        patterns: Patterns,
    },
    /// Check that a node keeps no quorum queue of this name, which holds once it has been forgotten
    DeleteMember(Replica),
    /// Check that a node keeps no stream of this name, which holds once it has been forgotten
    DeleteReplica(Replica),
    /// Check that a node keeps no queue or stream
    Shrink {
        #[arg(value_name = "NODE")]
        member: String,
        /// Print only errors
        #[arg(long = "errors-only")]
        errors_only: bool,
    },
    /// Name the node that leads all queues, so that there is nothing to spread
    Rebalance {
        #[arg(value_parser = ["all", "classic", "quorum", "stream"], default_value = "all")]
        kind: String,
        #[command(flatten)]
        patterns: Patterns,
    },
    /// List the nodes that keep a quorum queue
    QuorumStatus { queue: String },
    /// List the nodes that keep a stream
    StreamStatus { queue: String },
    /// List the nodes that keep the users, the virtual hosts and the topology
    #[command(visible_alias = "coordinator_status")]
    MetadataStoreStatus,
}

#[derive(Args)]
pub(crate) struct Replica {
    queue: String,
    #[arg(value_name = "NODE")]
    member: String,
}

/// What holds for all queues holds for any that these choose
#[derive(Args)]
pub(crate) struct Patterns {
    /// A regular expression for the virtual hosts
    #[arg(long, value_name = "PATTERN")]
    vhost_pattern: Option<String>,
    /// A regular expression for the queues
    #[arg(long, value_name = "PATTERN")]
    queue_pattern: Option<String>,
    /// Print only errors
    #[arg(long)]
    errors_only: bool,
}

impl Verb {
    pub(super) fn run(self, context: &mut Context<'_>) -> Result<(), Error> {
        let members = members(context)?;
        // RabbitMQ's API has neither field, and there a member need not keep a queue.
        if members.iter().any(|member| member.get("leader").is_none()) {
            return Err(Error::Failed("this verb works only on Arneb".to_owned()));
        }
        let is_member = |context: &Context<'_>, name: &str| {
            context.full_name(name).map(|name| members.iter().any(|it| it["name"] == name))
        };
        match &self {
            Self::AddMember { replica: Replica { queue, .. }, .. }
            | Self::DeleteMember(Replica { queue, .. })
            | Self::QuorumStatus { queue } => require_type(context, queue, "quorum")?,
            Self::AddReplica(Replica { queue, .. })
            | Self::DeleteReplica(Replica { queue, .. })
            | Self::StreamStatus { queue } => require_type(context, queue, "stream")?,
            _ => {}
        }
        match self {
            Self::AddMember { replica: Replica { member, .. }, .. }
            | Self::AddReplica(Replica { member, .. })
            | Self::Grow { member, .. } => {
                if !is_member(context, &member)? {
                    return Err(Error::Usage(format!("{member} is not a member of the cluster")));
                }
                context.out.say(format!("Node {member} keeps every queue already"));
            }
            Self::DeleteMember(Replica { member, .. })
            | Self::DeleteReplica(Replica { member, .. })
            | Self::Shrink { member, .. } => {
                if is_member(context, &member)? {
                    return Err(Error::Failed(format!(
                        "every member keeps every queue: take {member} out with forget_cluster_node"
                    )));
                }
                context.out.say(format!("Node {member} keeps no queue"));
            }
            Self::Rebalance { .. } => {
                let leader = members.iter().find(|member| member["leader"] == true);
                let leader = leader.ok_or_else(|| Error::Failed("no node leads".to_owned()))?;
                context.out.say(format!("Node {} leads every queue", plain(&leader["name"])));
            }
            Self::StreamStatus { .. } => list(context, &members, "role node lag")?,
            Self::QuorumStatus { .. } | Self::MetadataStoreStatus => {
                list(context, &members, "Node_Name=node Raft_State=state Membership=vote Lag=lag")?;
            }
        }
        Ok(())
    }
}

fn require_type(context: &Context<'_>, queue: &str, wanted: &str) -> Result<(), Error> {
    match plain(&context.queue(queue)?["type"]) {
        found if found == wanted => Ok(()),
        found => Err(Error::Failed(format!("{queue:?} is a {found} queue, not a {wanted} queue"))),
    }
}

/// An underscore in the name of a column stands for a space
fn list(context: &mut Context<'_>, members: &[Value], columns: &str) -> Result<(), Error> {
    let row = |member: &Value| {
        let (state, role) = match (member["leader"] == true, is_running(member)) {
            (true, _) => ("leader", "writer"),
            (false, true) => ("follower", "replica"),
            (false, false) => ("noproc", "replica"),
        };
        let vote = if member["role"] == "joining" { "promotable" } else { "voter" };
        let lag = member["lag"].as_u64().unwrap_or(0);
        json!({"node": member["name"], "state": state, "role": role, "vote": vote, "lag": lag})
    };
    let mut columns = Column::list(columns);
    columns.iter_mut().for_each(|column| column.item = column.item.replace('_', " "));
    context.out.table(&columns, &Vec::from_iter(members.iter().map(row)))
}
