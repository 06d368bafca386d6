use clap::{Args, Subcommand};
use serde_json::{Map, Value};

use super::{Context, VHOST};
use crate::Error;

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
pub(crate) enum Verb {
    /// Create a virtual host, unless it exists
    AddVhost {
        name: String,
        #[command(flatten)]
        metadata: Metadata,
    },
    /// Delete a virtual host and everything in it
    DeleteVhost { name: String },
    /// Change a virtual host's description, tags or default queue type
    UpdateVhostMetadata {
        name: String,
        #[command(flatten)]
        metadata: Metadata,
    },
    /// Replace a virtual host's tags
    SetVhostTags { name: String, tags: Vec<String> },
    /// Have every deletion of a virtual host refused
    EnableVhostDeletionProtection { name: String },
    /// Let a virtual host be deleted again
    DisableVhostDeletionProtection { name: String },
    /// Copy what a virtual host publishes and delivers to its exchange amq.rabbitmq.trace
    TraceOn,
    /// Undo trace_on
    TraceOff,
    /// Check that a virtual host is running, as each is for as long as the broker is
    RestartVhost,
}

#[derive(Args, Default)]
pub(crate) struct Metadata {
    /// Free text
    #[arg(long)]
    description: Option<String>,
    /// Separated by commas
    #[arg(long)]
    tags: Option<String>,
    /// The type of a queue that is declared without one
    #[arg(long, value_name = "TYPE", value_parser = ["classic", "quorum", "stream"])]
    default_queue_type: Option<String>,
}

impl Verb {
    pub(super) fn run(self, context: &mut Context<'_>) -> Result<(), Error> {
        let api = context.api;
        match self {
            Self::AddVhost { name, metadata } => {
                context.out.say(format!("Adding vhost \"{name}\" ..."));
                match api.at(&["vhosts", &name]).find()? {
                    Some(_) => Ok(()),
                    None => api.at(&["vhosts", &name]).put(&metadata.over(&Value::Null)),
                }
            }
            Self::DeleteVhost { name } => {
                context.out.say(format!("Deleting vhost \"{name}\" ..."));
                let missing = Error::if_missing(Error::not_found(VHOST, &name));
                api.at(&["vhosts", &name]).delete().map_err(missing)
            }
            Self::UpdateVhostMetadata { name, metadata } => {
                context.out.say(format!("Updating metadata of vhost \"{name}\" ..."));
                api.at(&["vhosts", &name]).put(&metadata.over(&context.vhost_named(&name)?))
            }
            Self::SetVhostTags { name, tags } => {
                let listed = tags.join(", ");
                context
                    .out
                    .say(format!("Setting tags for virtual host \"{name}\" to [{listed}] ..."));
                let metadata = Metadata { tags: Some(tags.join(",")), ..Metadata::default() };
                api.at(&["vhosts", &name]).put(&metadata.over(&context.vhost_named(&name)?))
            }
            Self::EnableVhostDeletionProtection { name } => {
                context.out.say(format!(
                    "Protecting virtual host \"{name}\" from removal by updating its metadata..."
                ));
                context.vhost_named(&name)?;
                api.at(&["vhosts", &name, "deletion", "protection"]).post()
            }
            Self::DisableVhostDeletionProtection { name } => {
                context.out.say(format!(
                    "Removing deletion protection from virtual host \"{name}\" \
                     by updating its metadata..."
                ));
                context.vhost_named(&name)?;
                api.at(&["vhosts", &name, "deletion", "protection"]).delete()
            }
            Self::TraceOn => trace(context, true),
            Self::TraceOff => trace(context, false),
            Self::RestartVhost => {
                let (vhost, node) = (context.vhost, context.node_name()?);
                context.out.say(format!("Trying to restart vhost '{vhost}' on node '{node}' ..."));
                context.vhost_named(vhost)?;
                context.require_health(&["virtual-hosts"])?;
                context.out.passed(&format!("Vhost '{vhost}' is already running on node '{node}'"))
            }
        }
    }
}

fn trace(context: &mut Context<'_>, is_on: bool) -> Result<(), Error> {
    let vhost = context.vhost;
    let (doing, done) = if is_on { ("Starting", "enabled") } else { ("Stopping", "disabled") };
    context.out.say(format!("{doing} tracing for vhost \"{vhost}\" ..."));
    let mut body = Metadata::default().over(&context.vhost_named(vhost)?);
    body["tracing"] = is_on.into();
    context.api.at(&["vhosts", vhost]).put(&body)?;
    context.out.passed(&format!("Trace {done} for vhost {vhost}"))
}

impl Metadata {
    /// The body of a PUT, in which whatever was not given stays as it is in `current`
    fn over(self, current: &Value) -> Value {
        let given = [
            ("description", self.description),
            ("tags", self.tags),
            ("default_queue_type", self.default_queue_type),
        ];
        let fields = given.into_iter().filter_map(|(key, value)| {
            Some((key.to_owned(), value.map(Value::from).or_else(|| current.get(key).cloned())?))
        });
        Map::from_iter(fields).into()
    }
}
