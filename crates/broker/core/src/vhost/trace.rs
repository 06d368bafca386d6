//! RabbitMQ's firehose: a copy of each publish and each delivery for `amq.rabbitmq.trace`.

use std::sync::Arc;

use arneb_amqp::{ArrayBuf, Properties, Table, TableBuf, Value};

use super::work::work_of_bytes;
use super::{Chore, Routes, Sender, Vhost};
use crate::{ChannelKey, ConnectionKey, Delivery, Message};

pub(super) const TRACE_EXCHANGE: &str = "amq.rabbitmq.trace";

/// What a trace says of the connection that published or got a message
#[derive(Debug, Default)]
pub struct Identity {
    /// Who logged in; empty for the operator
    pub user: Arc<str>,
    /// Empty for the management API
    pub connection_name: Box<str>,
}

impl Vhost {
    /// Says what traces are to call a connection
    pub fn identify(&mut self, key: ConnectionKey, identity: Identity) {
        self.connections[key].identity = identity;
    }

    /// Begins tracing, with the name of the node for the header `node`, or with `None` ends it
    pub fn set_tracing(&mut self, node: Option<Arc<str>>) {
        self.tracing_node = node;
    }

    #[inline(always)]
    pub(super) fn is_traced(&self) -> bool {
        self.tracing_node.is_some()
    }

    #[cold]
    pub(super) fn trace_publish(&mut self, channel: ChannelKey, message: &Message, to: &Routes) {
        let names = to.queues.iter().map(|&key| Value::from(&*self.queues[key].spec.name));
        let names: ArrayBuf = names.collect();
        let key = [b"publish.", message.exchange()].concat();
        let routed = ("routed_queues", Value::Array(names.as_array()));
        self.trace(channel, &key, message, message.properties(), routed);
        self.do_chores();
    }

    /// `from` is the queue's name, or the address of a direct reply. Leaves a chore
    #[cold]
    pub(super) fn trace_delivery(&mut self, channel: ChannelKey, from: &[u8], delivery: &Delivery) {
        let Delivery { message, stamp, redelivered, .. } = delivery;
        // A trace of a trace would be delivered and traced in turn, without end.
        if message.exchange() == TRACE_EXCHANGE.as_bytes() {
            return;
        }
        let stamped = stamp.map(|stamp| stamp.apply(message));
        let properties = stamped.as_deref().and_then(|bytes| Properties::decode(bytes).ok());
        let properties = properties.unwrap_or_else(|| message.properties());
        let redelivered = ("redelivered", Value::I32((*redelivered).into()));
        self.trace(channel, &[b"deliver.", from].concat(), message, properties, redelivered);
        // Each copy counts at once, which bounds the memory that one turn's copies take.
        self.deliveries_left = self.deliveries_left.saturating_sub(work_of_bytes(message.size()));
    }

    /// Leaves a chore
    fn trace(
        &mut self,
        channel: ChannelKey,
        routing_key: &[u8],
        message: &Message,
        properties: Properties<'_>,
        particular: (&str, Value<'_>),
    ) {
        let channel = &self.channels[channel];
        let Identity { user, connection_name } = &self.connections[channel.connection].identity;
        let keys = [message.routing_key()].into_iter().chain(message.copy_keys());
        let keys: ArrayBuf = keys.map(Value::String).collect();
        let describe = |properties: Properties<'_>| {
            let properties: TableBuf = properties.fields().collect();
            TableBuf::from_iter([
                ("exchange_name", Value::String(message.exchange())),
                ("routing_keys", Value::Array(keys.as_array())),
                ("properties", Value::Table(properties.as_table())),
                ("node", self.tracing_node.as_deref().unwrap_or_default().into()),
                ("vhost", (*self.name).into()),
                ("connection", (**connection_name).into()),
                ("channel", Value::I32(channel.number.into())),
                ("user", (**user).into()),
                particular,
            ])
        };
        let mut headers = describe(properties);
        // The message's headers lie two tables deeper here, which can be past `TABLE_DEPTH_MAX`.
        if Table::decode(headers.as_table().as_bytes()).is_err() {
            headers = describe(Properties { headers: None, ..properties });
        }
        // The prefix can take a long name past what a routing key holds.
        let routing_key = &routing_key[..routing_key.len().min(u8::MAX.into())];
        let copy = message.body_with(TRACE_EXCHANGE.as_bytes(), routing_key, headers.as_table());
        self.chores.push_back(Chore::Trace(copy));
    }

    /// Leaves chores
    #[cold]
    pub(super) fn publish_trace(&mut self, copy: &Message) {
        let exchange = self.exchange_names[TRACE_EXCHANGE.as_bytes()];
        self.route_and_enqueue(exchange, copy, Sender::Broker);
    }
}
