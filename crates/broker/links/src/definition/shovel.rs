//! A shovel's parameter.

use arneb_amqp::Properties;
use arneb_amqp::json::Arguments;
use serde::Deserialize;
use serde_json::Value;

use super::{AckMode, Invalid, Name, Uris, parse, prefetch_default, reconnect_delay_default};

#[derive(Clone, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) struct Shovel {
    #[serde(default)]
    src_protocol: Protocol,
    pub(crate) src_uri: Uris,
    pub(crate) src_queue: Option<Name>,
    #[serde(default)]
    pub(crate) src_queue_args: Arguments,
    #[serde(default)]
    pub(crate) src_predeclared: bool,
    pub(crate) src_exchange: Option<Name>,
    pub(crate) src_exchange_key: Option<Name>,
    #[serde(default)]
    pub(crate) src_consumer_args: Arguments,
    pub(crate) src_consumer_name: Option<Name>,
    #[serde(default = "prefetch_default", alias = "prefetch-count")]
    pub(crate) src_prefetch_count: u16,
    #[serde(default, alias = "delete-after")]
    pub(crate) src_delete_after: DeleteAfter,

    #[serde(default)]
    dest_protocol: Protocol,
    pub(crate) dest_uri: Uris,
    pub(crate) dest_queue: Option<Name>,
    #[serde(default)]
    pub(crate) dest_queue_args: Arguments,
    #[serde(default)]
    pub(crate) dest_predeclared: bool,
    pub(crate) dest_exchange: Option<Name>,
    pub(crate) dest_exchange_key: Option<Name>,
    #[serde(default, alias = "add-forward-headers")]
    pub(crate) dest_add_forward_headers: bool,
    #[serde(default)]
    pub(crate) dest_add_timestamp_header: bool,
    #[serde(alias = "publish-properties")]
    pub(crate) dest_publish_properties: Option<Overrides>,

    #[serde(default)]
    ack_mode: AckMode,
    /// In seconds. With zero it never connects again
    #[serde(default = "reconnect_delay_default")]
    pub(crate) reconnect_delay: u32,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Protocol {
    #[default]
    Amqp091,
    /// This broker, whatever host the URI names
    Local,
}

/// When a shovel has done its work, and deletes itself
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) enum DeleteAfter {
    #[default]
    Never,
    /// As many messages as its queue has when it connects
    QueueLength,
    Count(u64),
}

impl TryFrom<Value> for DeleteAfter {
    type Error = &'static str;

    fn try_from(json: Value) -> Result<Self, Self::Error> {
        match json.as_str() {
            Some("never") => Ok(Self::Never),
            Some("queue-length") => Ok(Self::QueueLength),
            _ => json.as_u64().map(Self::Count).ok_or("expected never, queue-length or a number"),
        }
    }
}

/// The properties that every message gets in place of its own
#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Overrides {
    content_type: Option<Name>,
    content_encoding: Option<Name>,
    delivery_mode: Option<u8>,
    priority: Option<u8>,
    correlation_id: Option<Name>,
    reply_to: Option<Name>,
    expiration: Option<Name>,
    message_id: Option<Name>,
    timestamp: Option<u64>,
    #[serde(rename = "type")]
    kind: Option<Name>,
    user_id: Option<Name>,
    app_id: Option<Name>,
    cluster_id: Option<Name>,
}

impl Overrides {
    pub(crate) fn apply<'a>(&'a self, own: Properties<'a>) -> Properties<'a> {
        let bytes = |text: &'a Option<Name>| text.as_ref().map(|it| it.0.as_bytes());
        Properties {
            content_type: bytes(&self.content_type).or(own.content_type),
            content_encoding: bytes(&self.content_encoding).or(own.content_encoding),
            headers: own.headers,
            delivery_mode: self.delivery_mode.or(own.delivery_mode),
            priority: self.priority.or(own.priority),
            correlation_id: bytes(&self.correlation_id).or(own.correlation_id),
            reply_to: bytes(&self.reply_to).or(own.reply_to),
            expiration: bytes(&self.expiration).or(own.expiration),
            message_id: bytes(&self.message_id).or(own.message_id),
            timestamp: self.timestamp.or(own.timestamp),
            kind: bytes(&self.kind).or(own.kind),
            user_id: bytes(&self.user_id).or(own.user_id),
            app_id: bytes(&self.app_id).or(own.app_id),
            cluster_id: bytes(&self.cluster_id).or(own.cluster_id),
        }
    }
}

impl Shovel {
    pub(crate) fn parse(value: &Value) -> Result<Self, Invalid> {
        if ["src-protocol", "dest-protocol"].iter().any(|&key| value[key] == "amqp10") {
            return Err(Invalid::Unsupported("Arneb's shovels speak AMQP 0-9-1, and not 1.0"));
        }
        let mut shovel: Self = parse(value)?;
        for (protocol, uris) in [
            (shovel.src_protocol, &mut shovel.src_uri),
            (shovel.dest_protocol, &mut shovel.dest_uri),
        ] {
            uris.0.iter_mut().for_each(|uri| _ = uri.host.take_if(|_| protocol == Protocol::Local));
        }
        let has_no_name = |queue: &Option<Name>| queue.as_ref().is_some_and(|it| it.0.is_empty());
        Err(Invalid::Wrong(
            match (&shovel.src_queue, &shovel.src_exchange) {
                (None, None) => "Must specify 'src-exchange' or 'src-queue'",
                (Some(_), Some(_)) => "Cannot specify 'src-exchange' and 'src-queue'",
                _ if shovel.dest_queue.is_some() && shovel.dest_exchange.is_some() => {
                    "Cannot specify 'dest-exchange' and 'dest-queue'"
                }
                _ if has_no_name(&shovel.src_queue) || has_no_name(&shovel.dest_queue) => {
                    "'src-queue' and 'dest-queue' cannot be empty"
                }
                _ => return Ok(shovel),
            }
            .into(),
        ))
    }
}
