//! The verbs whose columns, or "info items", the user chooses.

use clap::{Args, Subcommand};
use serde_json::Value;

use super::Context;
use crate::Error;
use crate::output::Column;

#[derive(Subcommand)]
pub(crate) enum Verb {
    /// List the virtual hosts
    #[command(name = "list_vhosts", after_help = VHOSTS.help())]
    Vhosts(Items),
    /// List the queues in a virtual host
    #[command(name = "list_queues", after_help = QUEUES.help())]
    Queues {
        #[command(flatten)]
        items: Items,
        #[command(flatten)]
        choice: QueueChoice,
    },
    /// List the exchanges in a virtual host
    #[command(name = "list_exchanges", after_help = EXCHANGES.help())]
    Exchanges(Items),
    /// List the bindings in a virtual host
    #[command(name = "list_bindings", after_help = BINDINGS.help())]
    Bindings(Items),
    /// List the consumers in a virtual host
    #[command(name = "list_consumers", after_help = CONSUMERS.help())]
    Consumers(Items),
    /// List the connections
    #[command(name = "list_connections", after_help = CONNECTIONS.help())]
    Connections(Items),
    /// List the channels
    #[command(name = "list_channels", after_help = CHANNELS.help())]
    Channels(Items),
}

#[derive(Args)]
pub(crate) struct Items {
    /// The columns to print
    #[arg(value_name = "ITEM", value_delimiter = ',')]
    items: Vec<String>,
}

#[derive(Args)]
pub(crate) struct QueueChoice {
    /// Only those that are available
    #[arg(long)]
    online: bool,
    /// Only those that are not
    #[arg(long)]
    offline: bool,
    /// Only those that this node leads
    #[arg(long)]
    local: bool,
}

impl QueueChoice {
    fn apply(&self, context: &Context<'_>, queues: &mut Vec<Value>) -> Result<(), Error> {
        let node = self.local.then(|| context.node_name()).transpose()?;
        if self.online || self.offline || self.local {
            queues.retain(|queue| {
                let is_asked_for =
                    if queue["state"] == "down" { self.offline } else { self.online };
                is_asked_for || node.as_ref().is_some_and(|node| queue["node"] == *node)
            });
        }
        Ok(())
    }
}

pub(super) struct Listing {
    pub(super) default: &'static str,
    /// In the form of [`Column::list`]. The API has no Erlang pids, so names stand in for them.
    pub(super) known: &'static str,
}

const VHOSTS: Listing = Listing {
    default: "name",
    known: "name tracing description tags default_queue_type cluster_state",
};
const QUEUES: Listing = Listing {
    default: "name messages",
    known: "name durable auto_delete exclusive type state arguments policy operator_policy
        effective_policy_definition messages messages_ready messages_unacknowledged messages_ram
        messages_ready_ram messages_unacknowledged_ram messages_persistent message_bytes
        message_bytes_ready message_bytes_unacknowledged message_bytes_ram message_bytes_persistent
        delivery_limit head_message_timestamp consumers consumer_utilisation consumer_capacity
        exclusive_consumer_tag memory leader members online pid=node",
};
const EXCHANGES: Listing = Listing {
    default: "name type",
    known: "name type durable auto_delete internal arguments policy",
};
const BINDINGS: Listing = Listing {
    default: "source_name source_kind destination_name destination_kind routing_key arguments",
    known: "source_name=source source_kind destination_name=destination
        destination_kind=destination_type routing_key arguments",
};
const CONSUMERS: Listing = Listing {
    default: "queue_name channel_pid consumer_tag ack_required prefetch_count active arguments",
    known: "queue_name=queue/name channel_pid=channel_details/name consumer_tag ack_required
        prefetch_count active activity_status arguments",
};
const CONNECTIONS: Listing = Listing {
    default: "user peer_host peer_port state",
    known: "pid=name name user vhost state host port peer_host peer_port protocol auth_mechanism
        channels channel_max frame_max timeout client_properties connected_at recv_oct recv_cnt
        send_oct send_cnt send_pend ssl ssl_protocol ssl_key_exchange ssl_cipher ssl_hash
        peer_cert_subject peer_cert_issuer peer_cert_validity",
};
const CHANNELS: Listing = Listing {
    default: "pid user consumer_count messages_unacknowledged",
    known: "pid=name connection=connection_details/name name number user vhost state transactional
        confirm consumer_count prefetch_count messages_unacknowledged messages_unconfirmed
        messages_uncommitted acks_uncommitted",
};

impl Verb {
    pub(super) fn run(self, context: &mut Context<'_>) -> Result<(), Error> {
        let vhost = context.vhost;
        let (columns, path, saying): (_, &[&str], _) = match &self {
            Self::Vhosts(items) => (VHOSTS.choose(items)?, &["vhosts"], "vhosts ...".to_owned()),
            Self::Queues { items, .. } => {
                (QUEUES.choose(items)?, &["queues", vhost], format!("queues for vhost {vhost} ..."))
            }
            Self::Exchanges(items) => {
                let saying = format!("exchanges for vhost {vhost} ...");
                (EXCHANGES.choose(items)?, &["exchanges", vhost], saying)
            }
            Self::Bindings(items) => {
                let saying = format!("bindings for vhost {vhost}...");
                (BINDINGS.choose(items)?, &["bindings", vhost], saying)
            }
            Self::Consumers(items) => {
                let saying = format!("consumers in vhost {vhost} ...");
                (CONSUMERS.choose(items)?, &["consumers", vhost], saying)
            }
            Self::Connections(items) => {
                (CONNECTIONS.choose(items)?, &["connections"], "connections ...".to_owned())
            }
            Self::Channels(items) => {
                (CHANNELS.choose(items)?, &["channels"], "channels ...".to_owned())
            }
        };
        if let (Self::Queues { .. }, Some(timeout)) = (&self, context.api.timeout) {
            context.out.say(format!("Timeout: {:.1} seconds ...", timeout.as_secs_f64()));
        }
        context.out.say(format!("Listing {saying}"));

        let keys = columns.iter().filter_map(|column| column.pointer.split('/').nth(1));
        let keys = Vec::from_iter(keys.chain(["node", "state"]));
        let resource = context.api.at(path).query("columns", keys.join(","));
        let mut rows: Vec<Value> = resource.get().map_err(context.if_no_vhost())?;
        if let Self::Queues { choice, .. } = &self {
            choice.apply(context, &mut rows)?;
        }
        if let Self::Bindings(_) = self {
            for row in rows.iter_mut().filter_map(Value::as_object_mut) {
                row.insert("source_kind".to_owned(), "exchange".into());
            }
        }
        context.out.table(&columns, &rows)
    }
}

impl Listing {
    pub(super) fn choose(&self, Items { items }: &Items) -> Result<Vec<Column>, Error> {
        let items = if items.is_empty() { self.default.to_owned() } else { items.join(" ") };
        let column = |item: &str| {
            let found = Column::list(self.known).into_iter().find(|column| column.item == item);
            found.ok_or_else(|| Error::Usage(format!("unknown item {item:?}. {}", self.help())))
        };
        items.split_whitespace().map(column).collect()
    }

    pub(super) fn help(&self) -> String {
        let known: Vec<_> =
            Column::list(self.known).into_iter().map(|column| column.item).collect();
        format!("Items: {} [default: {}]", known.join(", "), self.default)
    }
}
