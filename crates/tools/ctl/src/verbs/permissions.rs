use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::{Context, VHOST};
use crate::Error;
use crate::cell::plain;
use crate::output::Column;

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
pub(crate) enum Verb {
    /// Set a user's permissions in a virtual host
    SetPermissions(Grant),
    /// Set a user's permissions in every virtual host that exists
    SetPermissionsGlobally(Grant),
    /// Revoke a user's permissions in a virtual host
    ClearPermissions { user: String },
    /// List the permissions in a virtual host
    ListPermissions,
    /// List a user's permissions in every virtual host
    ListUserPermissions { user: String },
    /// Limit the routing keys that a user may publish and bind with on a topic exchange
    SetTopicPermissions { user: String, exchange: String, write: String, read: String },
    /// Lift a user's topic permissions, on one exchange or on all
    ClearTopicPermissions { user: String, exchange: Option<String> },
    /// List the topic permissions in a virtual host
    ListTopicPermissions,
    /// List a user's topic permissions in every virtual host
    ListUserTopicPermissions { user: String },
}

#[derive(Args)]
pub(crate) struct Grant {
    user: String,
    /// A regular expression for the names that the user may declare and delete
    configure: String,
    /// The same for publishing
    write: String,
    /// The same for consuming
    read: String,
}

impl Verb {
    pub(super) fn run(self, context: &mut Context<'_>) -> Result<(), Error> {
        let (api, vhost) = (context.api, context.vhost);
        let whose = |user: &str| format!("for user \"{user}\" in vhost \"{vhost}\" ...");
        match self {
            Self::SetPermissions(grant) => {
                context.out.say(format!("Setting permissions {}", whose(&grant.user)));
                require(context, &grant.user)?;
                api.at(&["permissions", vhost, &grant.user]).put(&grant.body())
            }
            Self::SetPermissionsGlobally(grant) => {
                let user = &grant.user;
                context.out.say(format!(
                    "Setting permissions for user \"{user}\" in all virtual hosts ..."
                ));
                context.user(user)?;
                api.at(&["vhosts"]).get::<Vec<Value>>()?.iter().try_for_each(|vhost| {
                    api.at(&["permissions", &plain(&vhost["name"]), user]).put(&grant.body())
                })
            }
            Self::ClearPermissions { user } => {
                context.out.say(format!("Clearing permissions {}", whose(&user)));
                require(context, &user)?;
                api.at(&["permissions", vhost, &user]).delete_if_present().map(drop)
            }
            Self::ListPermissions => {
                context.out.say(format!("Listing permissions for vhost \"{vhost}\" ..."));
                let path = ["vhosts", vhost, "permissions"];
                context.list_in_vhost(&path, "user configure write read")
            }
            Self::ListUserPermissions { user } => {
                context.out.say(format!("Listing permissions for user \"{user}\" ..."));
                list_for_user(context, &user, "permissions", "vhost configure write read")
            }
            Self::SetTopicPermissions { user, exchange, write, read } => {
                let whose = whose(&user);
                context.out.say(format!("Setting topic permissions on \"{exchange}\" {whose}"));
                require(context, &user)?;
                let body = json!({"exchange": exchange, "write": write, "read": read});
                api.at(&["topic-permissions", vhost, &user]).put(&body)
            }
            Self::ClearTopicPermissions { user, exchange } => {
                let on =
                    exchange.as_ref().map(|name| format!("on \"{name}\" ")).unwrap_or_default();
                context.out.say(format!("Clearing topic permissions {on}{}", whose(&user)));
                require(context, &user)?;
                let mut path = vec!["topic-permissions", vhost, &user];
                path.extend(exchange.as_deref());
                api.at(&path).delete_if_present().map(drop)
            }
            Self::ListTopicPermissions => {
                context.out.say(format!("Listing topic permissions for vhost \"{vhost}\" ..."));
                let path = ["vhosts", vhost, "topic-permissions"];
                context.list_in_vhost(&path, "user exchange write read")
            }
            Self::ListUserTopicPermissions { user } => {
                context.out.say(format!("Listing topic permissions for user \"{user}\" ..."));
                // rabbitmqctl prints none for this one verb.
                context.out.omit_headers();
                list_for_user(context, &user, "topic-permissions", "vhost exchange write read")
            }
        }
    }
}

impl Grant {
    fn body(&self) -> Value {
        json!({"configure": self.configure, "write": self.write, "read": self.read})
    }
}

/// The API's own refusal does not say whether the user or the vhost is missing
fn require(context: &Context<'_>, user: &str) -> Result<(), Error> {
    context.user(user)?;
    let vhost = context.api.at(&["vhosts", context.vhost]).find()?;
    vhost.map(drop).ok_or_else(|| Error::no_such(VHOST, context.vhost))
}

fn list_for_user(
    context: &mut Context<'_>,
    user: &str,
    collection: &str,
    columns: &str,
) -> Result<(), Error> {
    let rows = context.api.at(&["users", user, collection]).get::<Vec<Value>>();
    let rows = rows.map_err(Error::if_missing(Error::NoSuchUser(user.to_owned())))?;
    context.out.table(&Column::list(columns), &rows)
}
