use clap::Subcommand;
use serde_json::Value;

use super::Context;
use crate::Error;
use crate::cell::plain;
use crate::output::Column;

const SHOVEL_COLUMNS: &str = "name vhost type state node source_uri=src_uri source_queue=src_queue \
    source_exchange=src_exchange destination_uri=dest_uri destination_queue=dest_queue \
    destination_exchange=dest_exchange forwarded last_changed=timestamp termination_reason=reason";
const FEDERATION_COLUMNS: &str = "id vhost type exchange upstream_exchange queue upstream_queue \
    upstream uri status forwarded last_changed=timestamp error";

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
pub(crate) enum Verb {
    /// List the shovels of every virtual host, and how each is
    ShovelStatus,
    /// Have a shovel connect anew
    RestartShovel { name: String },
    /// Delete a shovel
    DeleteShovel { name: String },
    /// List the federation links of every virtual host, and how each is
    FederationStatus {
        /// Only those that have failed
        #[arg(long)]
        only_down: bool,
    },
    /// Have a federation link connect anew
    RestartFederationLink {
        /// As federation_status shows it
        id: String,
    },
}

impl Verb {
    pub(super) fn run(self, context: &mut Context<'_>) -> Result<(), Error> {
        let (api, vhost) = (context.api, context.vhost);
        let if_missing = |name: &str| Error::if_missing(Error::no_such("shovel", name));
        match self {
            Self::ShovelStatus => {
                context.out.say("Shovel status ...");
                context
                    .out
                    .table(&Column::list(SHOVEL_COLUMNS), &api.at(&["shovels"]).get::<Vec<_>>()?)
            }
            Self::RestartShovel { name } => {
                context
                    .out
                    .say(format!("Restarting dynamic Shovel {name} in virtual host {vhost}"));
                api.at(&["shovels", "vhost", vhost, &name, "restart"])
                    .delete()
                    .map_err(if_missing(&name))
            }
            Self::DeleteShovel { name } => {
                context.out.say(format!("Deleting shovel {name} in vhost {vhost}"));
                api.at(&["shovels", "vhost", vhost, &name]).delete().map_err(if_missing(&name))
            }
            Self::FederationStatus { only_down } => {
                context.out.say("Listing federation links ...");
                let mut links: Vec<Value> = api.at(&["federation-links"]).get()?;
                links.retain(|link| !only_down || link["status"] == "error");
                context.out.table(&Column::list(FEDERATION_COLUMNS), &links)
            }
            Self::RestartFederationLink { id } => {
                context.out.say(format!("Restarting federation link {id} ..."));
                let links: Vec<Value> = api.at(&["federation-links"]).get()?;
                let link = links.iter().find(|link| link["id"] == id);
                let link = link.ok_or_else(|| Error::no_such("federation link", &id))?;
                let (vhost, node) = (plain(&link["vhost"]), plain(&link["node"]));
                api.at(&["federation-links", "vhost", &vhost, &id, &node, "restart"]).delete()
            }
        }
    }
}
