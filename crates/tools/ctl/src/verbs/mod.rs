//! The verbs, a module to a subject. Each says what it does in `rabbitmqctl`'s words, since
//! scripts match on them.

mod alarms;
mod checks;
mod cluster;
mod cluster_status;
mod connections;
mod context;
mod definitions;
mod eval;
mod features;
mod life;
mod limits;
mod links;
mod lists;
mod parameters;
mod permissions;
pub(crate) mod plugins;
mod policies;
mod queues;
mod replicas;
mod status;
mod survey;
mod unsupported;
mod upgrade;
mod users;
mod vhosts;

use clap::Subcommand;
use serde_json::Value;

use crate::Error;
use crate::tool::Tool;
pub(crate) use context::Context;

#[derive(Subcommand)]
pub(crate) enum Verb {
    #[command(flatten)]
    Users(users::Verb),
    #[command(flatten)]
    Permissions(permissions::Verb),
    #[command(flatten)]
    Vhosts(vhosts::Verb),
    #[command(flatten)]
    Policies(policies::Verb),
    #[command(flatten)]
    Limits(limits::Verb),
    #[command(flatten)]
    Parameters(parameters::Verb),
    #[command(flatten)]
    Lists(lists::Verb),
    #[command(flatten)]
    Links(links::Verb),
    #[command(flatten)]
    Queues(queues::Verb),
    #[command(flatten)]
    Connections(connections::Verb),
    #[command(flatten)]
    Definitions(definitions::Verb),
    #[command(flatten)]
    Cluster(cluster::Verb),
    #[command(flatten)]
    Status(status::Verb),
    #[command(flatten)]
    Life(life::Verb),
    #[command(flatten)]
    Checks(checks::Verb),
    #[command(flatten)]
    Alarms(alarms::Verb),
    #[command(flatten)]
    Features(features::Verb),
    #[command(flatten)]
    Upgrade(upgrade::Verb),
    #[command(flatten)]
    Replicas(replicas::Verb),
    #[command(flatten)]
    Eval(eval::Verb),
    #[command(flatten)]
    Unsupported(unsupported::Verb),
}

impl Verb {
    pub(crate) fn default_timeout_seconds(&self, is_rabbitmqctl: bool) -> Option<u32> {
        match self {
            // These take as long as their input is large, and go on if the client gives up.
            Self::Queues(queues::Verb::MoveMessages { .. })
            | Self::Definitions(definitions::Verb::ImportDefinitions { .. }) => None,
            Self::Life(verb) => verb.default_timeout_seconds(is_rabbitmqctl),
            Self::Cluster(cluster::Verb::AwaitOnlineNodes { .. }) => Some(300),
            Self::Upgrade(upgrade::Verb::AwaitOnlineQuorumPlusOne) => Some(120),
            _ => Some(60),
        }
    }

    /// Whether the help of `tool` lists the verb `name`
    pub(crate) fn belongs_to(name: &str, tool: Tool) -> bool {
        let is_replicas = replicas::Verb::has_subcommand(name);
        let is_for_streams = name.contains("replica") || name.contains("stream");
        let is_for_both = ["grow", "shrink", "metadata_store_status"].contains(&name);
        match tool {
            Tool::Ctl => !is_replicas,
            Tool::Diagnostics => {
                ["list_", "check_"].iter().any(|start| name.starts_with(start))
                    || name.ends_with("status")
                    || ["alarms", "wait"].contains(&name)
                    || checks::Verb::has_subcommand(name)
                    || status::Verb::has_subcommand(name)
            }
            Tool::Upgrade => upgrade::Verb::has_subcommand(name),
            Tool::Queues => is_replicas && !is_for_streams || name == "peek",
            Tool::Streams => is_replicas && is_for_streams || is_for_both,
            Tool::Plugins => false,
        }
    }

    pub(crate) fn run(self, context: &mut Context<'_>) -> Result<(), Error> {
        match self {
            Self::Users(verb) => verb.run(context),
            Self::Permissions(verb) => verb.run(context),
            Self::Vhosts(verb) => verb.run(context),
            Self::Policies(verb) => verb.run(context),
            Self::Limits(verb) => verb.run(context),
            Self::Parameters(verb) => verb.run(context),
            Self::Lists(verb) => verb.run(context),
            Self::Links(verb) => verb.run(context),
            Self::Queues(verb) => verb.run(context),
            Self::Connections(verb) => verb.run(context),
            Self::Definitions(verb) => verb.run(context),
            Self::Cluster(verb) => verb.run(context),
            Self::Status(verb) => verb.run(context),
            Self::Life(verb) => verb.run(context),
            Self::Checks(verb) => verb.run(context),
            Self::Alarms(verb) => verb.run(context),
            Self::Features(verb) => verb.run(context),
            Self::Upgrade(verb) => verb.run(context),
            Self::Replicas(verb) => verb.run(context),
            Self::Eval(verb) => verb.run(context),
            Self::Unsupported(verb) => Err(verb.refusal()),
        }
    }
}

const VHOST: &str = "virtual host";

fn parse_json(what: &'static str, text: &str) -> Result<Value, Error> {
    serde_json::from_str(text).map_err(|cause| Error::Json { what, cause })
}
