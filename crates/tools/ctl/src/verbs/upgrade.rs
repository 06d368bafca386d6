//! The verbs of a rolling upgrade.

use arneb_control::Order;
use clap::Subcommand;

use super::Context;
use super::life::order;
use super::survey::{Survey, members};
use crate::Error;

const QUORUM_CHECK: &[&str] = &["node-is-quorum-critical"];

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
pub(crate) enum Verb {
    /// Close the node's clients, admit none, and have another node lead
    Drain,
    /// Undo drain
    Revive,
    /// Fail if no majority would be left without this node
    CheckIfNodeIsQuorumCritical,
    /// Wait until a majority would be left without this node
    AwaitOnlineQuorumPlusOne,
    /// Fail while this node is joining, and has yet to catch up
    CheckIfNewQuorumQueueReplicasHaveFinishedInitialSync,
    /// Check that the node serves. No queue has mirrors to wait for, or a leader of its own to move
    #[command(visible_aliases = [
        "await_online_synchronized_mirror",
        "check_if_node_is_mirror_sync_critical",
    ])]
    PostUpgrade,
}

impl Verb {
    pub(super) fn run(self, context: &mut Context<'_>) -> Result<(), Error> {
        match self {
            Self::Drain => order(context, Order::Drain, |node| {
                format!(
                    "Will put node {node} into maintenance mode. \
                     The node will no longer serve any client traffic!"
                )
            }),
            Self::Revive => order(context, Order::Revive, |node| {
                format!("Will put node {node} back into regular operating mode.")
            }),
            Self::CheckIfNodeIsQuorumCritical => check_quorum(context),
            Self::AwaitOnlineQuorumPlusOne => {
                context.out.say(format!(
                    "Will wait for a quorum + 1 of nodes to be online for all quorum queues \
                     and streams for {} seconds...",
                    context.timeout_seconds()
                ));
                if members(context)?.len() == 1 {
                    return context.out.passed(
                        "Target node seems to be the only one in a single node cluster, \
                         the command does not apply",
                    );
                }
                let is_spare = || context.is_healthy(QUORUM_CHECK);
                context.wait_until("a majority would be left without this node", is_spare)
            }
            Self::CheckIfNewQuorumQueueReplicasHaveFinishedInitialSync => {
                let survey = Survey::take(context)?;
                let node = &survey.name;
                if survey.node()["role"] == "joining" {
                    return Err(Error::Failed(format!("node {node} has yet to catch up")));
                }
                context
                    .out
                    .passed(&format!("Node {node} reported no queues with promotable replicas"))
            }
            Self::PostUpgrade => {
                context.require_health(&["virtual-hosts"])?;
                context.out.say("Nothing is left to do");
                Ok(())
            }
        }
    }
}

fn check_quorum(context: &mut Context<'_>) -> Result<(), Error> {
    let node = context.node_name()?;
    context
        .out
        .say(format!("Checking if node {node} is critical for quorum of any queues/streams ..."));
    if members(context)?.len() == 1 {
        return context.out.passed(&format!(
            "Node {node} seems to be the only one in a single node cluster, the check does not apply"
        ));
    }
    context.require_health(QUORUM_CHECK)?;
    context.out.passed(&format!("Node {node} reported no queues/streams with minimum quorum"))
}
