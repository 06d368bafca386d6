//! The exchanges and queues of oslo.messaging, as each mode declares them.
//!
//! A broker refuses a declaration that differs from the first, so flags and arguments here must
//! equal Python's exactly.

use std::fs::File;

use arneb_amqp::{SHORT_STRING_BYTES_MAX, TableBuf, Value};

use super::names::Suffix;
use super::options::Options;
use crate::Error;

/// What a quorum queue allows unless it is declared with a limit
const DEFAULT_DELIVERY_LIMIT: u32 = 20;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Exchange {
    pub(super) name: String,
    pub(super) kind: &'static str,
    pub(super) durable: bool,
    pub(super) auto_delete: bool,
}

/// An exchange and a routing key: where a message is sent, or what a queue is bound to
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    pub(super) exchange: Exchange,
    pub(super) key: String,
}

pub(crate) struct Queue {
    pub(super) name: String,
    pub(super) kind: QueueKind,
    pub(super) durable: bool,
    pub(super) auto_delete: bool,
    pub(super) arguments: TableBuf,
    pub(super) bindings: Vec<Address>,
    /// Nobody will use the name again, so a clean stop deletes the queue
    pub(super) disposable: bool,
    /// Keeps the queue manager from giving the name to anybody else
    _claim: Option<File>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum QueueKind {
    Classic,
    Quorum { delivery_limit: u32 },
    Stream,
}

/// Names and describes things according to a transport's options
#[derive(Clone, Copy)]
pub(crate) struct Topology<'a>(pub(super) &'a Options);

impl Topology<'_> {
    /// Returns the address of `topic`, `topic.server` or `topic.priority`
    pub(crate) fn topic(
        self,
        exchange: &str,
        topic: &str,
        suffix: Option<&str>,
    ) -> Result<Address, Error> {
        let exchange = Exchange {
            name: checked("exchange", exchange)?.into(),
            kind: "topic",
            durable: self.0.durable_queues || self.0.quorum_queue,
            auto_delete: self.0.auto_delete,
        };
        let mut key = checked("topic", topic)?.to_owned();
        if let Some(suffix) = suffix {
            key.extend([".", checked("server", suffix)?]);
        }
        checked("routing key", &key)?;
        Ok(Address { exchange, key })
    }

    /// Returns the address of every server of a topic
    pub(crate) fn fanout(self, topic: &str) -> Result<Address, Error> {
        let name = format!("{}_fanout", checked("topic", topic)?);
        checked("fanout exchange", &name)?;
        let durable = self.0.transient_quorum_queue;
        let exchange = Exchange { name, kind: "fanout", durable, auto_delete: true };
        Ok(Address { exchange, key: String::new() })
    }

    /// Returns the queue that is named after its address, which all its consumers share
    pub(crate) fn topic_queue(self, address: Address) -> Queue {
        self.shared_queue(address.key.clone(), vec![address])
    }

    pub(crate) fn pool_queue(self, pool: &str, bindings: Vec<Address>) -> Result<Queue, Error> {
        Ok(self.shared_queue(checked("pool", pool)?.into(), bindings))
    }

    /// Returns a pool's one queue, or without a pool the queue of each address
    pub(crate) fn listener_queues(
        self,
        pool: Option<&str>,
        addresses: Vec<Address>,
    ) -> Result<Vec<Queue>, Error> {
        match pool {
            Some(pool) => Ok(vec![self.pool_queue(pool, addresses)?]),
            None => Ok(addresses.into_iter().map(|address| self.topic_queue(address)).collect()),
        }
    }

    /// Returns a queue for one listener alone
    pub(crate) fn tap_queue(self, bindings: Vec<Address>) -> Result<Queue, Error> {
        self.private_queue("tap", Suffix::random(), bindings)
    }

    pub(crate) fn reply_queue(self, suffix: Option<String>) -> Result<Queue, Error> {
        self.private_queue("reply", Suffix::new(self.0, suffix)?, Vec::new())
    }

    pub(crate) fn fanout_queue(self, topic: &str, suffix: Option<String>) -> Result<Queue, Error> {
        let address = Address { key: topic.into(), ..self.fanout(topic)? };
        let name = address.exchange.name.clone();
        if !self.0.stream_fanout {
            return self.private_queue(&name, Suffix::new(self.0, suffix)?, vec![address]);
        }
        let mut arguments = TableBuf::default();
        arguments.push("x-queue-type", Value::String(b"stream"));
        if self.0.transient_queues_ttl > 0 {
            arguments.push(
                "x-max-age",
                Value::String(format!("{}s", self.0.transient_queues_ttl).as_bytes()),
            );
        }
        Ok(Queue { kind: QueueKind::Stream, arguments, ..self.queue(name, true, vec![address]) })
    }

    fn shared_queue(self, name: String, bindings: Vec<Address>) -> Queue {
        let mut queue = self.queue(name, self.0.quorum_queue, bindings);
        queue.durable |= self.0.durable_queues;
        queue.auto_delete = self.0.auto_delete;
        queue
    }

    fn private_queue(
        self,
        prefix: &str,
        suffix: Suffix,
        bindings: Vec<Address>,
    ) -> Result<Queue, Error> {
        let name = format!("{prefix}_{}", suffix.text);
        checked("queue", &name)?;
        let mut queue = self.queue(name, self.0.transient_quorum_queue, bindings);
        if self.0.transient_queues_ttl > 0 {
            queue
                .arguments
                .push("x-expires", Value::I64(i64::from(self.0.transient_queues_ttl) * 1000));
        }
        Ok(Queue { disposable: suffix.is_random, _claim: suffix.claim, ..queue })
    }

    fn queue(self, name: String, quorum: bool, bindings: Vec<Address>) -> Queue {
        let mut arguments = TableBuf::default();
        let mut kind = QueueKind::Classic;
        if self.0.ha_queues {
            arguments.push("x-ha-policy", Value::String(b"all"));
        }
        if quorum {
            arguments.push("x-queue-type", Value::String(b"quorum"));
            let limits = [
                ("x-delivery-limit", self.0.quorum_delivery_limit),
                ("x-max-in-memory-length", self.0.quorum_max_memory_length.into()),
                ("x-max-in-memory-bytes", self.0.quorum_max_memory_bytes.into()),
            ];
            for (argument, limit) in limits.into_iter().filter(|(_, limit)| *limit != 0) {
                arguments.push(argument, Value::I64(limit));
            }
            let delivery_limit = match self.0.quorum_delivery_limit {
                0 => DEFAULT_DELIVERY_LIMIT,
                // The broker takes -1 for no limit.
                limit => u32::try_from(limit).unwrap_or(u32::MAX),
            };
            kind = QueueKind::Quorum { delivery_limit };
        }
        let (durable, auto_delete, disposable) = (quorum, false, false);
        Queue { name, kind, durable, auto_delete, arguments, bindings, disposable, _claim: None }
    }
}

fn checked<'a>(what: &str, name: &'a str) -> Result<&'a str, Error> {
    match name.len() {
        0 => Err(Error::InvalidTarget(format!("the {what} is empty"))),
        1..=SHORT_STRING_BYTES_MAX => Ok(name),
        _ => {
            Err(Error::InvalidTarget(format!("the {what} is over {SHORT_STRING_BYTES_MAX} bytes")))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::url::Url;
    use super::*;

    /// Describes the topic queue and the fanout queue of a mode, each with its exchange
    fn declared(query: &str) -> [String; 2] {
        let url: Url = format!("rabbit://?{query}").parse().unwrap();
        let topology = Topology(&url.options);
        let topic = topology.topic_queue(topology.topic("x", "t", None).unwrap());
        [topic, topology.fanout_queue("t", None).unwrap()].map(|queue| {
            let exchange = &queue.bindings[0].exchange;
            let flags = [
                (exchange.durable, "durable-exchange"),
                (exchange.auto_delete, "auto-delete-exchange"),
                (queue.durable, "durable"),
                (queue.auto_delete, "auto-delete"),
            ];
            let flags = flags.into_iter().filter(|flag| flag.0).map(|flag| flag.1.to_owned());
            let arguments = queue.arguments.as_table().iter().map(|(name, value)| {
                let value = value
                    .as_str()
                    .map_or_else(|| value.as_integer().unwrap().to_string(), Into::into);
                format!("{}={value}", name.escape_ascii())
            });
            flags.chain(arguments).collect::<Vec<_>>().join(" ")
        })
    }

    #[test]
    fn each_mode_declares_what_python_declares() {
        let transient = "auto-delete-exchange x-expires=1800000";
        assert_eq!(declared(""), ["", transient]);
        assert_eq!(declared("amqp_durable_queues=1"), ["durable-exchange durable", transient]);
        assert_eq!(declared("amqp_auto_delete=1"), ["auto-delete-exchange auto-delete", transient]);
        assert_eq!(
            declared("rabbit_ha_queues=1&rabbit_transient_queues_ttl=0"),
            ["x-ha-policy=all", "auto-delete-exchange x-ha-policy=all"]
        );
        assert_eq!(
            declared("rabbit_quorum_queue=1&rabbit_quorum_delivery_limit=3"),
            ["durable-exchange durable x-queue-type=quorum x-delivery-limit=3", transient]
        );
        assert_eq!(
            declared("rabbit_quorum_queue=1&rabbit_quorum_delivery_limit=-1")[0],
            "durable-exchange durable x-queue-type=quorum x-delivery-limit=-1"
        );
        assert_eq!(
            declared("rabbit_transient_quorum_queue=1"),
            [
                "",
                "durable-exchange auto-delete-exchange durable x-queue-type=quorum x-expires=1800000"
            ]
        );
        assert_eq!(
            declared("rabbit_transient_quorum_queue=1&rabbit_stream_fanout=1"),
            [
                "",
                "durable-exchange auto-delete-exchange durable x-queue-type=stream x-max-age=1800s"
            ]
        );
    }
}
