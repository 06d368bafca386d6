use arneb_control::Order;
use arneb_rabbitmq_files::Environment;
use clap::Subcommand;
use serde_json::{Value, json};

use super::survey::{is_running, members};
use super::{Context, cluster_status};
use crate::Error;
use crate::api::{Control, Way};
use crate::cell::plain;
use crate::target::socket_of;

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
pub(crate) enum Verb {
    /// Show the cluster's nodes
    ClusterStatus,
    /// Wait until this many nodes of the cluster are running
    AwaitOnlineNodes { count: usize },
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
        /// That node's NAME@HOST, or the HOST:PORT where it listens for the other nodes
        #[arg(value_name = "NODE")]
        address: String,
        /// Join even if this node has queues, messages or definitions, which are then set aside.
        /// With a node's name, they always are
        #[arg(long = "discard-data")]
        discard_data: bool,
        /// Keep the data on disk, as every node does
        #[arg(long, alias = "disk")]
        disc: bool,
    },
    /// Take a node that is not running out of the cluster
    ForgetClusterNode {
        #[arg(value_name = "NAME@HOST")]
        name: String,
    },
    /// Succeeds, since every node keeps its data on disk
    ChangeClusterNodeType {
        #[arg(value_parser = ["disc", "disk"])]
        kind: String,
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
            Self::ClusterStatus => cluster_status::run(context),
            Self::AwaitOnlineNodes { count } => await_online_nodes(context, count),
            Self::ForgetClusterNode { name } => forget(context, &name),
            Self::ChangeClusterNodeType { kind } => {
                let node = context.node_name()?;
                context.out.passed(&format!("Node {node} is already a {kind} node"))
            }
            Self::JoinCluster { address, .. } if is_name(context, &address) => {
                join_by_name(context, &address)
            }
            Self::AddNode { number, address } => {
                context.out.say(format!("Adding node {number} at {address} ..."));
                reserve(number, &address, false)
            }
            Self::ReplaceNode { number, address } => {
                context.out.say(format!("Replacing node {number} with one at {address} ..."));
                reserve(number, &address, true)
            }
            Self::JoinCluster { address, discard_data, .. } => {
                context.out.say(format!("Joining the cluster of the node at {address} ..."));
                let body = json!({"address": address, "discard_data": discard_data});
                api.at(&["cluster", "join"]).post_body(&body)?;
                context.wait_until("the node serves; its log says why it does not", || {
                    Ok(match api.way() {
                        // With no login, since the node now has the other cluster's users.
                        Way::Http(http) => http.is_healthy(),
                        Way::Control(_) => api.at(&["whoami"]).get::<Value>().is_ok(),
                    })
                })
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

fn await_online_nodes(context: &mut Context<'_>, count: usize) -> Result<(), Error> {
    let (node, seconds) = (context.node_name()?, context.timeout_seconds());
    context.out.say(format!(
        "Will wait for at least {count} nodes to join the cluster of {node}. \
         Timeout: {seconds} seconds."
    ));
    let are_enough = || Ok(members(context)?.iter().filter(|it| is_running(it)).count() >= count);
    match context.wait_until("enough nodes are running", are_enough) {
        Err(Error::TimedOut(_)) => Err(Error::TooFewNodes(count)),
        outcome => outcome,
    }
}

/// To RabbitMQ's commands, a bare word is the name of a node on this machine
fn is_name(context: &Context<'_>, node: &str) -> bool {
    node.contains('@') || context.is_rabbitmqctl() && !node.contains(':')
}

fn join_by_name(context: &mut Context<'_>, name: &str) -> Result<(), Error> {
    let control = context.api.control()?;
    let own = context.environment.cloned().map_or_else(Environment::load, Ok)?;
    // A name has no port, and there is no epmd to ask for one.
    let (name, port) = match name.rsplit_once(':') {
        Some((name, port)) => (name, Some(port.to_owned())),
        None => (name, None),
    };
    let name = own.parse_node_name(name).map_err(|it| Error::Usage(it.to_owned()))?.to_string();
    let other = own.clone().with_node_name(&name)?;
    let node = control.status()?.name;
    context.out.say(format!("Clustering node {node} with {name}"));
    if node == name {
        return Err(Error::Failed("a node cannot join itself".to_owned()));
    }
    let neighbours_port = || {
        let socket = Control::new(vec![Ok(socket_of(&other, &own)?)], context.api.timeout);
        Some(socket.status().ok()?.cluster_address?.rsplit_once(':')?.1.to_owned())
    };
    let port = port.or_else(neighbours_port).unwrap_or_else(|| other.dist_port().to_string());
    control.order(&Order::JoinCluster { address: format!("{}:{port}", other.node_name().host()) })
}

fn forget(context: &mut Context<'_>, name: &str) -> Result<(), Error> {
    let name = context.full_name(name)?;
    context.out.say(format!("Removing node {name} from the cluster"));
    let member = members(context)?.into_iter().find(|member| member["name"] == name);
    match member.ok_or_else(|| Error::Failed(format!("{name} is not in the cluster")))? {
        member if is_running(&member) => {
            Err(Error::Failed(format!("{name} is still running: stop it first, with stop_app")))
        }
        member => context.api.at(&["cluster", "nodes", &plain(&member["number"])]).delete(),
    }
}
