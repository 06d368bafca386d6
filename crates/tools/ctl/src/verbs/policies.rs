use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::{Context, parse_json};
use crate::Error;
use crate::output::Column;

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
pub(crate) enum Verb {
    /// Create or replace a policy
    SetPolicy(Policy),
    /// Delete a policy
    ClearPolicy { name: String },
    /// List the policies in a virtual host
    ListPolicies,
    /// Create or replace an operator policy, which caps what policies and arguments ask for
    SetOperatorPolicy(Policy),
    /// Delete an operator policy
    ClearOperatorPolicy { name: String },
    /// List the operator policies in a virtual host
    ListOperatorPolicies,
    /// List the policies that mirror classic queues, which Arneb refuses as RabbitMQ 4 does
    ListPoliciesWithClassicQueueMirroring,
    /// List the operator policies that mirror classic queues
    ListOperatorPoliciesWithClassicQueueMirroring,
    /// Fail if any policy mirrors classic queues
    #[command(visible_alias = "remove_classic_queue_mirroring_from_policies")]
    CheckIfClusterHasClassicQueueMirroringPolicy,
}

#[derive(Args)]
pub(crate) struct Policy {
    name: String,
    /// A regular expression for the names that it applies to
    pattern: String,
    /// A JSON object, such as '{"max-length": 1000}'
    definition: String,
    /// Of the policies that match, only the highest applies
    #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
    priority: i64,
    /// all, exchanges, queues, classic_queues, quorum_queues or streams
    #[arg(long, default_value = "all", value_name = "KIND")]
    apply_to: String,
}

const COLUMNS: &str = "vhost name pattern apply-to definition priority";

impl Verb {
    pub(super) fn run(self, context: &mut Context<'_>) -> Result<(), Error> {
        let vhost = context.vhost;
        match self {
            Self::SetPolicy(policy) => policy.set(context, "policies", "policy"),
            Self::SetOperatorPolicy(policy) => {
                policy.set(context, "operator-policies", "operator policy override")
            }
            Self::ClearPolicy { name } => clear(context, "policies", "policy", &name),
            Self::ClearOperatorPolicy { name } => {
                clear(context, "operator-policies", "operator policy", &name)
            }
            Self::ListPolicies => {
                context.out.say(format!("Listing policies for vhost \"{vhost}\" ..."));
                context.list_in_vhost(&["policies", vhost], COLUMNS)
            }
            Self::ListOperatorPolicies => {
                context
                    .out
                    .say(format!("Listing operator policy overrides for vhost \"{vhost}\" ..."));
                context.list_in_vhost(&["operator-policies", vhost], COLUMNS)
            }
            Self::ListPoliciesWithClassicQueueMirroring => {
                context.out.say("Listing policies with classic queue mirroring ...");
                context.out.table(&Column::list(COLUMNS), &mirroring(context, "policies")?)
            }
            Self::ListOperatorPoliciesWithClassicQueueMirroring => {
                context.out.say("Listing operator policies with classic queue mirroring ...");
                context.out.table(&Column::list(COLUMNS), &mirroring(context, "operator-policies")?)
            }
            Self::CheckIfClusterHasClassicQueueMirroringPolicy => {
                context.out.say("Checking if cluster has any classic queue mirroring policy ...");
                for collection in ["policies", "operator-policies"] {
                    if let Some(policy) = mirroring(context, collection)?.first() {
                        let name = &policy["name"];
                        return Err(Error::Failed(format!("policy {name} mirrors classic queues")));
                    }
                }
                context
                    .out
                    .passed("Cluster reported no policies that enable classic queue mirroring")
            }
        }
    }
}

fn mirroring(context: &Context<'_>, collection: &str) -> Result<Vec<Value>, Error> {
    let mut policies: Vec<Value> = context.api.at(&[collection]).get()?;
    policies.retain(|policy| policy["definition"].get("ha-mode").is_some());
    Ok(policies)
}

impl Policy {
    fn set(self, context: &mut Context<'_>, collection: &str, kind: &str) -> Result<(), Error> {
        let (Self { name, pattern, definition, priority, apply_to }, vhost) = (self, context.vhost);
        context.out.say(format!(
            "Setting {kind} \"{name}\" for pattern \"{pattern}\" to \"{definition}\" \
             with priority \"{priority}\" for vhost \"{vhost}\" ..."
        ));
        let body = json!({
            "pattern": pattern,
            "definition": parse_json("the definition", &definition)?,
            "priority": priority,
            "apply-to": apply_to,
        });
        context.api.at(&[collection, vhost, &name]).put(&body).map_err(context.if_no_vhost())
    }
}

fn clear(
    context: &mut Context<'_>,
    collection: &str,
    kind: &'static str,
    name: &str,
) -> Result<(), Error> {
    let vhost = context.vhost;
    context.out.say(format!("Clearing {kind} \"{name}\" on vhost \"{vhost}\" ..."));
    let missing = Error::if_missing(Error::no_such(kind, name));
    context.api.at(&[collection, vhost, name]).delete().map_err(missing)
}
