use clap::{Args, Subcommand};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Context;
use crate::Error;
use crate::output::Column;

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
pub(crate) enum Verb {
    /// Drop a queue's ready messages
    PurgeQueue { queue: String },
    /// Delete a queue and its messages
    DeleteQueue {
        queue: String,
        /// Only if it has no messages
        #[arg(long = "if-empty", short = 'e')]
        if_empty: bool,
        /// Only if it has no consumers
        #[arg(long = "if-unused", short = 'u')]
        if_unused: bool,
    },
    /// Show ready messages without changing anything (Arneb only)
    PeekMessages {
        queue: String,
        /// How many to show
        #[arg(long, default_value_t = 10, value_name = "N")]
        count: u64,
        /// How many to skip, from the head of the queue
        #[arg(long, default_value_t = 0, value_name = "N")]
        offset: u64,
        /// The most to show of each body
        #[arg(long, default_value_t = 50_000, value_name = "BYTES")]
        truncate: u64,
    },
    /// Show the ready message at one position of a queue (Arneb only)
    Peek {
        queue: String,
        /// 1 is the head
        #[arg(value_parser = clap::value_parser!(u64).range(1..))]
        position: u64,
    },
    /// Move ready messages out of a queue, each atomically (Arneb only)
    MoveMessages {
        queue: String,
        #[command(flatten)]
        destination: Destination,
        /// With --to-exchange: in place of each message's own key
        #[arg(long = "routing-key", value_name = "KEY", conflicts_with_all = ["to_queue", "replay"])]
        routing_key: Option<String>,
        /// How many to move [default: all that are ready now]
        #[arg(long, value_name = "N")]
        count: Option<u64>,
        /// Send a message that cannot be moved to the back of the queue, and go on
        #[arg(long)]
        skip: bool,
    },
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub(crate) struct Destination {
    /// Append them to this queue
    #[arg(long, value_name = "QUEUE")]
    to_queue: Option<String>,
    /// Publish them to this exchange
    #[arg(long, value_name = "EXCHANGE")]
    to_exchange: Option<String>,
    /// Send dead letters back to the queue that they died in
    #[arg(long)]
    replay: bool,
}

const PEEK_COLUMNS: &str =
    "exchange routing_key redelivered properties payload_bytes payload_encoding payload";

impl Verb {
    pub(super) fn run(self, context: &mut Context<'_>) -> Result<(), Error> {
        let (api, vhost) = (context.api, context.vhost);
        match self {
            Self::PurgeQueue { queue } => {
                context.out.say(format!("Purging queue '{queue}' in vhost '{vhost}' ..."));
                let missing = Error::if_missing(Error::not_found("queue", &queue));
                api.at(&["queues", vhost, &queue, "contents"]).delete().map_err(missing)
            }
            Self::DeleteQueue { queue, if_empty, if_unused } => {
                delete(context, &queue, if_empty, if_unused)
            }
            Self::PeekMessages { queue, count, offset, truncate } => {
                context.out.say(format!("Peeking at queue '{queue}' in vhost '{vhost}' ..."));
                context.queue(&queue)?;
                let path = ["queues", vhost, &queue, "peek"];
                let peek = api.at(&path).query("count", count).query("offset", offset);
                let messages = peek.query("truncate", truncate).get::<Vec<Value>>();
                context.out.table(&Column::list(PEEK_COLUMNS), &messages.map_err(if_not_arneb)?)
            }
            Self::Peek { queue, position } => {
                Self::PeekMessages { queue, count: 1, offset: position - 1, truncate: 64 }
                    .run(context)
            }
            Self::MoveMessages { queue, destination, routing_key, count, skip } => {
                let mut body = json!({"to": destination.json(routing_key)});
                if let Some(count) = count {
                    body["count"] = count.into();
                }
                if skip {
                    body["skip"] = true.into();
                }
                move_messages(context, &queue, &body)
            }
        }
    }
}

fn delete(
    context: &mut Context<'_>,
    queue: &str,
    if_empty: bool,
    if_unused: bool,
) -> Result<(), Error> {
    let vhost = context.vhost;
    let condition = match (if_empty, if_unused) {
        (true, true) => "if queue is empty and if queue is unused ",
        (true, false) => "if queue is empty ",
        (false, true) => "if queue is unused ",
        (false, false) => "",
    };
    context.out.say(format!("Deleting queue '{queue}' on vhost '{vhost}' {condition}..."));
    let path = ["queues", vhost, queue];
    let resource = context.api.at(&path);
    let missing = || Error::Usage(Error::not_found("queue", queue).to_string());
    // The answer to a DELETE has no count.
    let ready = resource.find()?.ok_or_else(missing)?["messages_ready"].as_u64().unwrap_or(0);
    resource.query("if-empty", if_empty).query("if-unused", if_unused).delete()?;
    let text = format!("Queue was successfully deleted with {ready} ready messages");
    context.out.result(&text, &json!({"result": "ok", "messages_ready": ready}))
}

fn move_messages(context: &mut Context<'_>, queue: &str, body: &Value) -> Result<(), Error> {
    #[derive(Deserialize)]
    struct Outcome {
        moved: u64,
        skipped: Option<u64>,
        stopped: Option<String>,
    }

    let vhost = context.vhost;
    context.out.say(format!("Moving messages from queue '{queue}' in vhost '{vhost}' ..."));
    context.queue(queue)?;
    let outcome = context.api.at(&["queues", vhost, queue, "move"]).post_and_read(body);
    let Outcome { moved, skipped, stopped } = outcome.map_err(if_not_arneb)?;
    let mut text = format!("Moved {moved} message{}", if moved == 1 { "" } else { "s" });
    let mut result = json!({"moved": moved, "stopped": stopped});
    if let Some(skipped) = skipped {
        text += &format!(", and skipped {skipped}");
        result["skipped"] = skipped.into();
    }
    context.out.result(&text, &result)?;
    match stopped {
        Some(reason) => {
            Err(Error::Failed(format!("the next message stays in the queue: {reason}")))
        }
        None => Ok(()),
    }
}

/// For a request about a queue that has just been found
fn if_not_arneb(error: Error) -> Error {
    match error {
        Error::NotTheApi { .. } | Error::Refused { status: 405, .. } => {
            Error::Failed("this broker has no such request: only Arneb has".to_owned())
        }
        error => error,
    }
}

impl Destination {
    fn json(self, routing_key: Option<String>) -> Value {
        match (self.to_queue, self.to_exchange, routing_key) {
            (Some(queue), ..) => json!({"queue": queue}),
            (_, Some(exchange), None) => json!({"exchange": exchange}),
            (_, Some(exchange), Some(key)) => json!({"exchange": exchange, "routing_key": key}),
            (None, None, _) => json!("origin"),
        }
    }
}
