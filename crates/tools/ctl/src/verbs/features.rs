//! Feature flags and deprecated features, which deployment tools look at before an upgrade.

use clap::Subcommand;
use serde_json::{Value, json};

use super::Context;
use super::lists::{Items, Listing};
use crate::Error;
use crate::cell::plain;

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
pub(crate) enum Verb {
    /// List the feature flags
    #[command(after_help = FLAGS.help())]
    ListFeatureFlags(Items),
    /// Enable a feature flag. All of Arneb's are enabled already
    EnableFeatureFlag {
        /// Its name, or `all` for those that are not experimental
        name: String,
        /// Even if it is experimental
        #[arg(long = "opt-in", alias = "experimental")]
        opt_in: bool,
    },
    /// List the deprecated features
    #[command(after_help = DEPRECATED.help())]
    ListDeprecatedFeatures {
        #[command(flatten)]
        items: Items,
        /// Only those that are in use
        #[arg(long)]
        used: bool,
    },
    /// Fail if a deprecated feature is in use
    CheckIfAnyDeprecatedFeaturesAreUsed,
}

const FLAGS: Listing =
    Listing { default: "name state", known: "name state stability provided_by desc doc_url" };
const DEPRECATED: Listing = Listing {
    default: "name deprecation_phase",
    known: "name deprecation_phase state provided_by desc doc_url",
};
const USED: &[&str] = &["deprecated-features", "used"];

impl Verb {
    pub(super) fn run(self, context: &mut Context<'_>) -> Result<(), Error> {
        let api = context.api;
        match self {
            Self::ListFeatureFlags(items) => {
                let columns = FLAGS.choose(&items)?;
                context.out.say("Listing feature flags ...");
                let mut flags: Vec<Value> = api.at(&["feature-flags"]).get()?;
                flags.sort_by_key(|flag| plain(&flag["name"]));
                context.out.table(&columns, &flags)
            }
            Self::EnableFeatureFlag { name, opt_in } => enable(context, &name, opt_in),
            Self::ListDeprecatedFeatures { items, used } => {
                let columns = DEPRECATED.choose(&items)?;
                let (path, which) = if used { (USED, " in use") } else { (&USED[..1], "") };
                context.out.say(format!("Listing deprecated features{which} ..."));
                context.out.table(&columns, &api.at(path).get::<Vec<Value>>()?)
            }
            Self::CheckIfAnyDeprecatedFeaturesAreUsed => {
                context.out.say("Checking if any deprecated features are used ...");
                let used: Vec<Value> = api.at(USED).get()?;
                let names = Vec::from_iter(used.iter().map(|feature| plain(&feature["name"])));
                if names.is_empty() {
                    return context.out.passed("Cluster reported no deprecated features in use");
                }
                let message = format!("deprecated features are in use: {}", names.join(", "));
                Err(Error::CheckFailed { message, details: json!({"deprecated_features": names}) })
            }
        }
    }
}

fn enable(context: &mut Context<'_>, name: &str, opt_in: bool) -> Result<(), Error> {
    let is_allowed = |flag: &Value| opt_in || flag["stability"] != "experimental";
    let mut flags: Vec<Value> = context.api.at(&["feature-flags"]).get()?;
    if name == "all" {
        context.out.say("Enabling all feature flags ...");
        flags.retain(is_allowed);
    } else {
        context.out.say(format!("Enabling feature flag \"{name}\" ..."));
        flags.retain(|flag| flag["name"] == name);
        match flags.first().map(is_allowed) {
            Some(true) => {}
            Some(false) => return Err(Error::Usage(format!("{name} needs --opt-in"))),
            None => return Err(Error::Usage(format!("the node has no feature flag {name:?}"))),
        }
    }
    flags.iter().filter(|flag| flag["state"] != "enabled").try_for_each(|flag| {
        context.api.at(&["feature-flags", &plain(&flag["name"]), "enable"]).put(&json!({}))
    })
}
