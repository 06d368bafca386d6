//! The verbs, a module to a subject. Each says what it does in `rabbitmqctl`'s words, since
//! scripts match on them.

mod cluster;
mod connections;
mod definitions;
mod limits;
mod lists;
mod node;
mod parameters;
mod permissions;
mod policies;
mod queues;
mod users;
mod vhosts;

use clap::Subcommand;
use serde_json::Value;

use crate::Error;
use crate::api::Api;
use crate::output::{Column, Output};

#[derive(Subcommand)]
pub(crate) enum Verb {
    #[command(flatten)]
    Users(users::Verb),
    #[command(flatten)]
    Permissions(permissions::Verb),
    #[command(flatten)]
    Vhosts(vhosts::Verb),
    #[command(flatten)]
    Policies(policies::Verb),
    #[command(flatten)]
    Limits(limits::Verb),
    #[command(flatten)]
    Parameters(parameters::Verb),
    #[command(flatten)]
    Lists(lists::Verb),
    #[command(flatten)]
    Queues(queues::Verb),
    #[command(flatten)]
    Connections(connections::Verb),
    #[command(flatten)]
    Definitions(definitions::Verb),
    #[command(flatten)]
    Node(node::Verb),
    #[command(flatten)]
    Cluster(cluster::Verb),
}

impl Verb {
    pub(crate) fn default_timeout_seconds(&self) -> Option<u32> {
        match self {
            // These take as long as their input is large, and go on if the client gives up.
            Self::Queues(queues::Verb::MoveMessages { .. })
            | Self::Definitions(definitions::Verb::ImportDefinitions { .. }) => None,
            _ => Some(60),
        }
    }

    pub(crate) fn run(self, context: &mut Context<'_>) -> Result<(), Error> {
        match self {
            Self::Users(verb) => verb.run(context),
            Self::Permissions(verb) => verb.run(context),
            Self::Vhosts(verb) => verb.run(context),
            Self::Policies(verb) => verb.run(context),
            Self::Limits(verb) => verb.run(context),
            Self::Parameters(verb) => verb.run(context),
            Self::Lists(verb) => verb.run(context),
            Self::Queues(verb) => verb.run(context),
            Self::Connections(verb) => verb.run(context),
            Self::Definitions(verb) => verb.run(context),
            Self::Node(verb) => verb.run(context),
            Self::Cluster(verb) => verb.run(context),
        }
    }
}

pub(crate) struct Context<'a> {
    pub(crate) api: &'a Api,
    pub(crate) vhost: &'a str,
    pub(crate) out: Output<'a>,
}

impl Context<'_> {
    fn user(&self, name: &str) -> Result<Value, Error> {
        self.api.at(&["users", name]).find()?.ok_or_else(|| Error::NoSuchUser(name.to_owned()))
    }

    fn vhost_named(&self, name: &str) -> Result<Value, Error> {
        self.api.at(&["vhosts", name]).find()?.ok_or_else(|| Error::not_found(VHOST, name))
    }

    /// Prints a collection whose only possible 404 is for the vhost
    fn list_in_vhost(&mut self, path: &[&str], columns: &str) -> Result<(), Error> {
        let rows: Vec<Value> = self.api.at(path).get().map_err(self.if_no_vhost())?;
        self.out.table(&Column::list(columns), &rows)
    }

    fn if_no_vhost(&self) -> impl FnOnce(Error) -> Error + use<> {
        Error::if_missing(Error::not_found(VHOST, self.vhost))
    }
}

const VHOST: &str = "virtual host";

fn parse_json(what: &'static str, text: &str) -> Result<Value, Error> {
    serde_json::from_str(text).map_err(|cause| Error::Json { what, cause })
}
