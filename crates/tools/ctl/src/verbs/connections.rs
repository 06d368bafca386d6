use clap::Subcommand;
use serde::Deserialize;
use serde_json::json;

use super::Context;
use crate::Error;

#[derive(Subcommand)]
pub(crate) enum Verb {
    /// Close a connection
    #[command(name = "close_connection")]
    One {
        /// The `pid` or `name` that list_connections prints
        connection: String,
        /// What the client is told
        explanation: String,
    },
    /// Close the connections to a virtual host
    #[command(name = "close_all_connections")]
    All {
        /// What the clients are told
        explanation: String,
        /// Close those that this node has, to every virtual host
        #[arg(long)]
        global: bool,
        /// Close at most this many
        #[arg(long, value_name = "N", conflicts_with = "global")]
        limit: Option<usize>,
    },
    /// Close a user's connections
    #[command(name = "close_all_user_connections")]
    OfUser {
        user: String,
        /// What the clients are told
        explanation: String,
    },
}

/// One that has not logged in yet has no user or vhost
#[derive(Deserialize)]
struct Connection {
    name: String,
    user: Option<String>,
    vhost: Option<String>,
    node: Option<String>,
}

impl Verb {
    pub(super) fn run(self, context: &mut Context<'_>) -> Result<(), Error> {
        let (api, vhost) = (context.api, context.vhost);
        match self {
            Self::One { connection, explanation } => {
                context
                    .out
                    .say(format!("Closing connection {connection}, reason: {explanation}..."));
                let missing = Error::if_missing(Error::not_found("connection", &connection));
                api.at(&["connections", &connection]).reason(&explanation).delete().map_err(missing)
            }
            Self::All { explanation, global, limit } => {
                let node = global.then(|| context.node_name()).transpose()?;
                let which = if let Some(node) = &node {
                    format!("all connections to node {node} (across all vhosts)")
                } else {
                    let count = limit.map_or("all".to_owned(), |limit| limit.to_string());
                    format!("{count} connections in vhost {vhost}")
                };
                context.out.say(format!("Closing {which}, reason: {explanation}..."));
                if !global {
                    context.vhost_named(vhost)?;
                }
                let chosen = |found: &Connection| match global {
                    true => found.node == node,
                    false => found.vhost.as_deref() == Some(vhost),
                };
                let closed = close(context, chosen, limit, &explanation)?;
                let text = format!("Closed {closed} connections");
                context.out.result(&text, &json!({"result": "ok", "closed": closed}))
            }
            Self::OfUser { user, explanation } => {
                context
                    .out
                    .say(format!("Closing connections of user {user}, reason: {explanation}..."));
                let chosen = |found: &Connection| found.user.as_ref() == Some(&user);
                close(context, chosen, None, &explanation).map(drop)
            }
        }
    }
}

/// Returns how many were still there to close
fn close(
    context: &Context<'_>,
    chosen: impl Fn(&Connection) -> bool,
    limit: Option<usize>,
    explanation: &str,
) -> Result<usize, Error> {
    let api = context.api;
    let all: Vec<Connection> =
        api.at(&["connections"]).query("columns", "name,user,vhost,node").get()?;
    let close = |Connection { name, .. }| {
        api.at(&["connections", &name]).reason(explanation).delete_if_present().map(usize::from)
    };
    all.into_iter().filter(chosen).take(limit.unwrap_or(usize::MAX)).map(close).sum()
}
