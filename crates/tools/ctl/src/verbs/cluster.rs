use std::thread::sleep;
use std::time::{Duration, Instant};

use clap::Subcommand;
use serde_json::{Value, json};

use super::Context;
use crate::Error;
use crate::api::Api;
use crate::output::Column;

/// For a node to start again in the cluster that it joins
const JOIN_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
pub(crate) enum Verb {
    /// Show each node's role, and how far it lags. It fails if no node leads
    ClusterStatus,
    /// Reserve a number for a new node, which joins when it is started on an empty folder
    AddNode {
        number: u16,
        #[arg(value_name = "HOST:PORT")]
        address: String,
    },
    /// Give a node's number to a new one at another address, once that has caught up
    ReplaceNode {
        number: u16,
        #[arg(value_name = "HOST:PORT")]
        address: String,
    },
    /// Have this cluster of one give itself up, and join the cluster of another node
    JoinCluster {
        /// Where that node listens for the other nodes
        #[arg(value_name = "HOST:PORT")]
        address: String,
        /// Join even if this node has queues, messages or definitions, which are then set aside
        #[arg(long = "discard-data")]
        discard_data: bool,
    },
    /// Take a node out of the cluster; if it is running, it stops
    RemoveNode { number: u16 },
    /// Have another node lead
    MoveLeader { number: u16 },
}

impl Verb {
    pub(super) fn run(self, context: &mut Context<'_>) -> Result<(), Error> {
        let api = context.api;
        let reserve = |number: u16, address: &str, replace: bool| {
            let body = json!({"address": address, "replace": replace});
            api.at(&["cluster", "nodes", &number.to_string()]).put(&body)
        };
        match self {
            Self::ClusterStatus => status(context),
            Self::AddNode { number, address } => {
                context.out.say(format!("Adding node {number} at {address} ..."));
                reserve(number, &address, false)
            }
            Self::ReplaceNode { number, address } => {
                context.out.say(format!("Replacing node {number} with one at {address} ..."));
                reserve(number, &address, true)
            }
            Self::JoinCluster { address, discard_data } => {
                context.out.say(format!("Joining the cluster of the node at {address} ..."));
                let body = json!({"address": address, "discard_data": discard_data});
                api.at(&["cluster", "join"]).post_body(&body)?;
                wait_until_serving(api)
            }
            Self::RemoveNode { number } => {
                context.out.say(format!("Removing node {number} ..."));
                api.at(&["cluster", "nodes", &number.to_string()]).delete()
            }
            Self::MoveLeader { number } => {
                context.out.say(format!("Moving the leader to node {number} ..."));
                api.at(&["cluster", "leader"]).put(&json!({"number": number}))
            }
        }
    }
}

/// Asks without a login, since the node now has the other cluster's users
fn wait_until_serving(api: &Api) -> Result<(), Error> {
    let (began, patience) = (Instant::now(), api.timeout.unwrap_or(JOIN_TIMEOUT));
    while !api.is_healthy() {
        if began.elapsed() > patience {
            return Err(Error::Failed("the node has yet to serve, and its log says why".into()));
        }
        sleep(Duration::from_millis(100));
    }
    Ok(())
}

fn status(context: &mut Context<'_>) -> Result<(), Error> {
    context.out.say("Cluster status ...");
    let nodes: Vec<Value> = context.api.at(&["nodes"]).get()?;
    let columns = match nodes.iter().any(|node| node["number"].is_number()) {
        true => "number name address running role lag",
        false => "name running",
    };
    context.out.table(&Column::list(columns), &nodes)?;
    // RabbitMQ has no such field, and no one leader.
    match nodes.iter().all(|node| node["leader"] == false) {
        true => {
            Err(Error::Failed("no node leads, as far as the one that was asked can tell".into()))
        }
        false => Ok(()),
    }
}
