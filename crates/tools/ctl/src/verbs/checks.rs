//! The health checks that probes run.

use std::io;
use std::net::{IpAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use arneb_control::Phase;
use clap::Subcommand;
use serde_json::json;

use super::Context;
use super::survey::Survey;
use crate::Error;
use crate::cell::plain;

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
pub(crate) enum Verb {
    /// Check that the node answers
    Ping,
    /// Fail unless the broker has started, and has not been stopped
    CheckRunning,
    /// Say whether the broker is running
    IsRunning,
    /// Say whether the broker is starting
    IsBooting,
    /// Fail unless the node has a listener on this port
    CheckPortListener { port: u16 },
    /// Fail unless the node has a listener for this protocol, such as amqp or http
    CheckProtocolListener { protocol: String },
    /// Connect to each of the node's listeners
    CheckPortConnectivity {
        /// In place of each listener's own address
        #[arg(long, value_name = "HOST")]
        address: Option<String>,
    },
    /// Fail if the node's certificate expires soon
    CheckCertificateExpiration {
        /// How soon, in --unit
        #[arg(long, default_value_t = 4, value_name = "N")]
        within: u16,
        /// The unit of --within
        #[arg(long, default_value = "weeks", value_parser = ["days", "weeks", "months", "years"])]
        unit: String,
    },
    /// Fail unless every virtual host serves, and its disk syncs
    #[command(visible_aliases = ["node_health_check", "reconcile_vhosts"])]
    CheckVirtualHosts,
    /// Fail unless the node has read its users, virtual hosts and topology
    #[command(visible_alias = "check_if_metadata_store_is_initialized_with_data")]
    CheckIfMetadataStoreIsInitialized,
    /// Fail unless every node of the cluster is running
    HasReachedTargetClusterSize,
    /// Fail unless the queues have a leader, which is the same for all
    CheckForQuorumQueuesWithoutAnElectedLeader {
        /// A regular expression for their names
        pattern: Option<String>,
        /// In every virtual host
        #[arg(long = "across-all-vhosts")]
        across_all_vhosts: bool,
    },
}

impl Verb {
    pub(super) fn run(self, context: &mut Context<'_>) -> Result<(), Error> {
        let node = context.node_name()?;
        let passed = match self {
            Self::Ping => {
                let answer = json!({"result": "ok", "message": "Ping succeeded"});
                return context.out.result("Ping succeeded", &answer);
            }
            Self::CheckRunning => {
                context.out.say(format!("Checking if RabbitMQ is running on node {node} ..."));
                match context.phase()? {
                    Phase::Serving => describe(&node, Phase::Serving),
                    phase => return Err(Error::Failed(describe(&node, phase))),
                }
            }
            Self::IsRunning => return tell_phase(context, &node, Phase::Serving),
            Self::IsBooting => return tell_phase(context, &node, Phase::Starting),
            Self::CheckPortListener { port } => listens(context, &node, "port", &port.to_string())?,
            Self::CheckProtocolListener { protocol } => {
                listens(context, &node, "protocol", &protocol)?
            }
            Self::CheckPortConnectivity { address } => connect_to_all(context, address)?,
            Self::CheckCertificateExpiration { within, unit } => {
                context.out.say(format!(
                    "Checking certificate expiration for all certificates on node {node} ..."
                ));
                context.require_health(&["certificate-expiration", &within.to_string(), &unit])?;
                format!("No certificates are expiring within {within} {unit}.")
            }
            Self::CheckVirtualHosts => {
                context.out.say(format!("Checking if all vhosts are running on node {node} ..."));
                context.require_health(&["virtual-hosts"])?;
                format!("Node {node} reported all vhosts as running")
            }
            Self::CheckIfMetadataStoreIsInitialized => {
                context.out.say(format!(
                    "Checking if metadata store on node {node} has finished initializing ..."
                ));
                context.require_health(&["metadata-store", "initialized", "with-data"])?;
                format!("Metadata store on node {node} has completed its initialization")
            }
            Self::HasReachedTargetClusterSize => {
                context.out.say(format!(
                    "Checking if target cluster size has been reached on node {node} ..."
                ));
                context.require_health(&["reached-target-cluster-size"])?;
                format!("Target cluster size has been reached on node {node}")
            }
            Self::CheckForQuorumQueuesWithoutAnElectedLeader { pattern, across_all_vhosts } => {
                let mut check = vec!["quorum-queues-without-elected-leaders"];
                match across_all_vhosts {
                    true => check.push("all-vhosts"),
                    false => check.extend(["vhost", context.vhost]),
                }
                check.extend(pattern.iter().flat_map(|pattern| ["pattern", pattern]));
                context.require_health(&check).map_err(context.if_no_vhost())?;
                format!("Node {node} reported all quorum queues as having elected leaders")
            }
        };
        context.out.passed(&passed)
    }
}

fn describe(node: &str, phase: Phase) -> String {
    match phase {
        Phase::Serving => format!("RabbitMQ on node {node} is fully booted and running"),
        Phase::Starting => format!("RabbitMQ on node {node} is booting"),
        Phase::Stopped => format!("RabbitMQ on node {node} is not running"),
    }
}

fn tell_phase(context: &mut Context<'_>, node: &str, asked: Phase) -> Result<(), Error> {
    context.out.say(format!("Asking node {node} for its status ..."));
    let phase = context.phase()?;
    let text = describe(node, phase);
    context.out.result(&text, &json!({"result": phase == asked, "message": text}))
}

/// `kind` is `port` or `protocol`
fn listens(context: &mut Context<'_>, node: &str, kind: &str, what: &str) -> Result<String, Error> {
    let place = if kind == "port" { "on" } else { "for" };
    context
        .out
        .say(format!("Asking node {node} if there's an active listener {place} {kind} {what} ..."));
    match context.require_health(&[&format!("{kind}-listener"), what]) {
        Err(Error::CheckFailed { details, .. }) => {
            let message = format!("No listener for {kind} {what} is active on node {node}");
            Err(Error::CheckFailed { message, details })
        }
        outcome => {
            outcome.map(|()| format!("A listener for {kind} {what} is running on node {node}."))
        }
    }
}

fn connect_to_all(context: &mut Context<'_>, address: Option<String>) -> Result<String, Error> {
    let survey = Survey::take(context)?;
    let node = &survey.name;
    context.out.say(format!("Testing TCP connections to all active listeners on node {node} ..."));
    let is_here = context.api.control().is_ok_and(|control| control.is_on_this_machine());
    let mut ports = Vec::new();
    for listener in survey.listeners(survey.node()) {
        let host = match plain(&listener["interface"]).parse::<IpAddr>() {
            Ok(ip) if is_here || !(ip.is_loopback() || ip.is_unspecified()) => ip.to_string(),
            _ => node.split_once('@').map_or(&**node, |(_, host)| host).to_owned(),
        };
        let (host, port) = (address.as_ref().unwrap_or(&host), plain(&listener["port"]));
        connect(host, &port, context.api.timeout.unwrap_or(Duration::MAX)).map_err(|error| {
            Error::Failed(format!("cannot connect to port {port} of {host}: {error}"))
        })?;
        ports.push(port);
    }
    Ok(format!("Successfully connected to ports {} on node {node}", ports.join(", ")))
}

fn connect(host: &str, port: &str, timeout: Duration) -> io::Result<()> {
    let mut outcome = Err(io::ErrorKind::NotFound.into());
    for address in (host, port.parse().map_err(io::Error::other)?).to_socket_addrs()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, timeout).map(drop));
    }
    outcome
}
