//! The requests that set a scenario up and take it down, and the record of what they declared.

use std::collections::BTreeSet;

use arneb_amqp::{Method, MethodId, ReplyCode, Table, TableBuf, Value};

/// Every connection has this one channel
pub(crate) const CHANNEL: u16 = 1;
/// oslo.messaging's default for its fanout queues
const EXPIRES_MS: i32 = 1_800_000;

#[derive(Clone, Copy)]
pub(crate) enum QueueKind {
    Transient,
    Expiring,
    Durable,
    Quorum,
}

/// Something on the broker that must be deleted in the end. Exchanges sort first, because
/// deleting one drops all its bindings at a stroke.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Resource {
    Exchange(String),
    Queue(String),
}

pub(crate) type Declared = BTreeSet<Resource>;

/// A method that the broker answers
pub(crate) struct Call {
    pub(crate) frame: Vec<u8>,
    pub(crate) reply: MethodId,
    pub(crate) declares: Option<Resource>,
    pub(crate) deletes: Option<Resource>,
}

impl Call {
    fn new(channel: u16, request: Method<'_>) -> Self {
        let (mut frame, id) = (Vec::new(), request.id());
        request.encode_frame(channel, &mut frame);
        // Of all synchronous methods, only `exchange.unbind` breaks this rule.
        let reply = MethodId { method: id.method + 1, ..id };
        Self { frame, reply, declares: None, deletes: None }
    }

    pub(crate) fn declare_queue(queue: &str, kind: QueueKind) -> Self {
        // The type is always named, since a vhost can have another default.
        let (durable, queue_type) = match kind {
            QueueKind::Transient | QueueKind::Expiring => (false, "classic"),
            QueueKind::Durable => (true, "classic"),
            QueueKind::Quorum => (true, "quorum"),
        };
        let mut arguments = TableBuf::default();
        arguments.push("x-queue-type", Value::String(queue_type.as_bytes()));
        if let QueueKind::Expiring = kind {
            arguments.push("x-expires", Value::I32(EXPIRES_MS));
        }
        let request = Method::QueueDeclare {
            queue,
            passive: false,
            durable,
            exclusive: false,
            auto_delete: false,
            no_wait: false,
            arguments: arguments.as_table(),
        };
        Self { declares: Some(Resource::Queue(queue.to_owned())), ..Self::new(CHANNEL, request) }
    }

    pub(crate) fn declare_exchange(exchange: &str, kind: &str) -> Self {
        let request = Method::ExchangeDeclare {
            exchange,
            kind,
            passive: false,
            durable: false,
            auto_delete: false,
            internal: false,
            no_wait: false,
            arguments: Table::default(),
        };
        let declares = Some(Resource::Exchange(exchange.to_owned()));
        Self { declares, ..Self::new(CHANNEL, request) }
    }

    pub(crate) fn delete(resource: Resource) -> Self {
        let (if_unused, no_wait) = (false, false);
        let request = match &resource {
            Resource::Exchange(exchange) => Method::ExchangeDelete { exchange, if_unused, no_wait },
            Resource::Queue(queue) => {
                Method::QueueDelete { queue, if_unused, if_empty: false, no_wait }
            }
        };
        let call = Self::new(CHANNEL, request);
        Self { deletes: Some(resource), ..call }
    }

    pub(crate) fn bind(queue: &str, exchange: &str, routing_key: &str) -> Self {
        let (no_wait, arguments) = (false, Table::default());
        Self::new(CHANNEL, Method::QueueBind { queue, exchange, routing_key, no_wait, arguments })
    }

    pub(crate) fn qos(prefetch_count: u16) -> Self {
        Self::new(CHANNEL, Method::BasicQos { prefetch_size: 0, prefetch_count, global: false })
    }

    /// The tag is the checker's number for the consumer
    pub(crate) fn consume(queue: &str, consumer: usize, no_ack: bool) -> Self {
        let request = Method::BasicConsume {
            queue,
            consumer_tag: &consumer.to_string(),
            no_local: false,
            no_ack,
            exclusive: false,
            no_wait: false,
            arguments: Table::default(),
        };
        Self::new(CHANNEL, request)
    }

    pub(crate) fn cancel(consumer: usize) -> Self {
        let consumer_tag = &consumer.to_string();
        Self::new(CHANNEL, Method::BasicCancel { consumer_tag, no_wait: false })
    }

    pub(crate) fn confirm_select() -> Self {
        Self::new(CHANNEL, Method::ConfirmSelect { no_wait: false })
    }

    pub(crate) fn close() -> Self {
        let code = ReplyCode::Success as u16;
        Self::new(0, Method::ConnectionClose { code, text: b"", class: 0, method: 0 })
    }
}
