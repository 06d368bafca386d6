use std::collections::BTreeMap;

use clap::Subcommand;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Context;
use crate::Error;
use crate::output::Column;

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
#[expect(clippy::enum_variant_names, reason = "these are the names of the verbs")]
pub(crate) enum Verb {
    /// Set some of a user's limits
    SetUserLimits {
        user: String,
        /// A JSON object with max-connections, max-channels or both
        definition: String,
    },
    /// Lift one of a user's limits, or all
    ClearUserLimits {
        user: String,
        #[arg(value_parser = ["max-connections", "max-channels", "all"])]
        limit: String,
    },
    /// Show a user's limits
    ListUserLimits {
        /// Whose limits
        #[arg(long, default_value = "guest", conflicts_with = "global")]
        user: String,
        /// List the limits of every user
        #[arg(long)]
        global: bool,
    },
    /// Replace a virtual host's limits
    SetVhostLimits {
        /// A JSON object with max-connections, max-queues or both
        definition: String,
    },
    /// Lift a virtual host's limits
    ClearVhostLimits,
    /// Show a virtual host's limits
    ListVhostLimits {
        /// List the limits of every virtual host
        #[arg(long)]
        global: bool,
    },
}

type Limits = BTreeMap<String, i64>;

/// Whom limits are for. The API sets and deletes them one at a time.
struct Holder<'a> {
    collection: &'static str,
    name: &'a str,
    known: [&'static str; 2],
}

impl Verb {
    pub(super) fn run(self, context: &mut Context<'_>) -> Result<(), Error> {
        let vhost = context.vhost;
        match self {
            Self::SetUserLimits { user, definition } => {
                context.out.say(format!(
                    "Setting user limits to \"{definition}\" for user \"{user}\" ..."
                ));
                context.user(&user)?;
                Holder::user(&user).set(context, &definition).map(drop)
            }
            Self::ClearUserLimits { user, limit } => {
                let all = limit == "all";
                let which =
                    if all { "all limits".to_owned() } else { format!("\"{limit}\" limit") };
                context.out.say(format!("Clearing {which} for user \"{user}\" ..."));
                context.user(&user)?;
                Holder::user(&user).clear(context, |name| all || name == limit).map(drop)
            }
            Self::ListUserLimits { global: true, .. } => {
                context.out.say("Listing limits for all users ...");
                list_all(context, "user-limits", "user limits=value")
            }
            Self::ListUserLimits { user, .. } => {
                context.out.say(format!("Listing limits for user \"{user}\" ..."));
                context.user(&user)?;
                context.out.document(&json!(Holder::user(&user).get(context)?))
            }
            Self::SetVhostLimits { definition } => {
                context.out.say(format!(
                    "Setting vhost limits to \"{definition}\" for vhost \"{vhost}\" ..."
                ));
                context.vhost_named(vhost)?;
                let limits = Holder::vhost(vhost).set(context, &definition)?;
                Holder::vhost(vhost).clear(context, |name| !limits.contains_key(name)).map(drop)
            }
            Self::ClearVhostLimits => {
                context.out.say(format!("Clearing vhost \"{vhost}\" limits ..."));
                match Holder::vhost(vhost)
                    .clear(context, |_| true)
                    .map_err(context.if_no_vhost())?
                {
                    0 => Err(Error::Failed(format!("virtual host {vhost:?} has no limits"))),
                    _ => Ok(()),
                }
            }
            Self::ListVhostLimits { global: true } => {
                context.out.say("Listing limits for all vhosts ...");
                list_all(context, "vhost-limits", "vhost limits=value")
            }
            Self::ListVhostLimits { global: false } => {
                context.out.say(format!("Listing limits for vhost \"{vhost}\" ..."));
                let limits = Holder::vhost(vhost).get(context).map_err(context.if_no_vhost())?;
                context.out.document(&json!(limits))
            }
        }
    }
}

fn list_all(context: &mut Context<'_>, collection: &str, columns: &str) -> Result<(), Error> {
    let mut rows: Vec<Value> = context.api.at(&[collection]).get()?;
    rows.retain(|row| row["value"].as_object().is_some_and(|limits| !limits.is_empty()));
    context.out.table(&Column::list(columns), &rows)
}

impl<'a> Holder<'a> {
    fn user(name: &'a str) -> Self {
        Self { collection: "user-limits", name, known: ["max-connections", "max-channels"] }
    }

    fn vhost(name: &'a str) -> Self {
        Self { collection: "vhost-limits", name, known: ["max-connections", "max-queues"] }
    }

    fn get(&self, context: &Context<'_>) -> Result<Limits, Error> {
        #[derive(Deserialize)]
        struct Entry {
            value: Limits,
        }
        let entries: Vec<Entry> = context.api.at(&[self.collection, self.name]).get()?;
        Ok(entries.into_iter().flat_map(|entry| entry.value).collect())
    }

    /// Checks the whole definition first, so that a bad one changes nothing
    fn set(&self, context: &Context<'_>, definition: &str) -> Result<Limits, Error> {
        let limits: Limits = serde_json::from_str(definition).map_err(|cause| {
            Error::Failed(format!("the limits must be a JSON object of integers: {cause}"))
        })?;
        if let Some(unknown) = limits.keys().find(|name| !self.known.contains(&name.as_str())) {
            let known = self.known.join(" and ");
            return Err(Error::Failed(format!("unknown limit {unknown:?}: there are {known}")));
        }
        for (limit, value) in &limits {
            context.api.at(&[self.collection, self.name, limit]).put(&json!({"value": value}))?;
        }
        Ok(limits)
    }

    /// Returns how many it lifted
    fn clear(&self, context: &Context<'_>, chosen: impl Fn(&str) -> bool) -> Result<usize, Error> {
        let mut limits = self.get(context)?;
        limits.retain(|limit, _| chosen(limit));
        for limit in limits.keys() {
            context.api.at(&[self.collection, self.name, limit]).delete()?;
        }
        Ok(limits.len())
    }
}
