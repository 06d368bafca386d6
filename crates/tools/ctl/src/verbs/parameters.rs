use clap::Subcommand;
use serde_json::{Value, json};

use super::{Context, parse_json};
use crate::Error;
use crate::output::Column;

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
pub(crate) enum Verb {
    /// Set a component's parameter in a virtual host to a JSON value
    SetParameter { component: String, name: String, value: String },
    /// Delete a component's parameter
    ClearParameter { component: String, name: String },
    /// List the parameters in a virtual host
    ListParameters,
    /// Set a parameter of the whole broker to a JSON value
    SetGlobalParameter { name: String, value: String },
    /// Delete a parameter of the whole broker
    ClearGlobalParameter { name: String },
    /// List the parameters of the whole broker
    ListGlobalParameters,
    /// Set the name that the broker announces to clients
    SetClusterName { name: String },
}

impl Verb {
    pub(super) fn run(self, context: &mut Context<'_>) -> Result<(), Error> {
        let (api, vhost) = (context.api, context.vhost);
        let body =
            |value: &str| parse_json("the value", value).map(|value| json!({"value": value}));
        let if_missing = |name: &str| Error::if_missing(Error::no_such("parameter", name));
        match self {
            // The value is echoed by rabbitmqctl but not here: a shovel's holds passwords.
            Self::SetParameter { component, name, value } => {
                context.out.say(format!(
                    "Setting runtime parameter \"{name}\" for component \"{component}\" \
                     in vhost \"{vhost}\" ..."
                ));
                let result = api.at(&["parameters", &component, vhost, &name]).put(&body(&value)?);
                result.map_err(context.if_no_vhost())
            }
            Self::ClearParameter { component, name } => {
                context.out.say(format!(
                    "Clearing runtime parameter \"{name}\" for component \"{component}\" \
                     on vhost \"{vhost}\" ..."
                ));
                api.at(&["parameters", &component, vhost, &name])
                    .delete()
                    .map_err(if_missing(&name))
            }
            Self::ListParameters => {
                context.out.say(format!("Listing runtime parameters for vhost \"{vhost}\" ..."));
                context.vhost_named(vhost)?;
                let mut rows: Vec<Value> = api.at(&["parameters"]).get()?;
                rows.retain(|row| row["vhost"] == vhost && row["component"] != "operator_policy");
                context.out.table(&Column::list("component name value"), &rows)
            }
            Self::SetGlobalParameter { name, value } => {
                context
                    .out
                    .say(format!("Setting global runtime parameter \"{name}\" to \"{value}\" ..."));
                api.at(&["global-parameters", &name]).put(&body(&value)?)
            }
            Self::ClearGlobalParameter { name } => {
                context.out.say(format!("Clearing global runtime parameter \"{name}\" ..."));
                api.at(&["global-parameters", &name]).delete().map_err(if_missing(&name))
            }
            Self::ListGlobalParameters => {
                context.out.say("Listing global runtime parameters ...");
                let rows: Vec<Value> = api.at(&["global-parameters"]).get()?;
                context.out.table(&Column::list("name value"), &rows)
            }
            Self::SetClusterName { name } => {
                context.out.say(format!("Setting cluster name to {name} ..."));
                api.at(&["cluster-name"]).put(&json!({"name": name}))
            }
        }
    }
}
