use std::fmt;
use std::sync::Arc;

use arneb_amqp::ReplyCode;

use crate::QueueType;

/// A queue or an exchange, as an error names it
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resource(Box<(&'static str, String, Arc<str>)>);

impl Resource {
    /// Names a queue
    pub fn queue(name: impl Into<String>, vhost: &Arc<str>) -> Self {
        Self(Box::new(("queue", name.into(), vhost.clone())))
    }

    /// Names an exchange
    pub fn exchange(name: impl Into<String>, vhost: &Arc<str>) -> Self {
        Self(Box::new(("exchange", name.into(), vhost.clone())))
    }

    /// `queue` or `exchange`, and its name
    pub fn kind_and_name(&self) -> (&'static str, &str) {
        (self.0.0, &self.0.1)
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, name, vhost) = &*self.0;
        write!(f, "{kind} '{name}' in vhost '{vhost}'")
    }
}

/// Why a request was turned down
///
/// The texts are RabbitMQ's to the letter, Erlang terms and all, because clients match on them.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's text says what it is")]
pub enum Refusal {
    #[error("no {0}")]
    NotFound(Resource),

    #[error("{kind} name '{name}' contains reserved prefix 'amq.*'")]
    ReservedName { kind: &'static str, name: Box<str> },
    #[error("operation not permitted on the default exchange")]
    DefaultExchange,
    #[error("deletion of system {0} not allowed")]
    SystemExchange(Resource),
    #[error("cannot publish to internal {0}")]
    InternalExchange(Resource),
    #[error("{0} in exclusive use")]
    InExclusiveUse(Resource),

    #[error(
        "cannot obtain exclusive access to locked {0}. It could be originally declared on another \
         connection or the exclusive property value does not match that of the original declaration."
    )]
    Locked(Resource),
    #[error(
        "cannot obtain access to locked {0}. basic.get operations are not supported by \
         <<\"quorum\">> queues with single active consumer"
    )]
    GetBesideSingleActiveConsumer(Resource),

    #[error("inequivalent arg '{argument}' for {resource}: {difference}")]
    Inequivalent { argument: &'static str, resource: Resource, difference: String },
    #[error("invalid arg '{argument}' for {resource}: {fault}")]
    BadArgument { argument: &'static str, resource: Resource, fault: String },
    #[error("invalid arg '{argument}' for {resource} of queue type rabbit_{kind}_queue")]
    ArgumentOfOtherType { argument: &'static str, resource: Resource, kind: QueueType },
    #[error("invalid type '{kind}' for arg '{argument}' in {resource}")]
    BadExchangeName { argument: &'static str, resource: Resource, kind: &'static str },
    #[error("invalid property '{property}' for {resource}")]
    BadProperty { property: &'static str, resource: Resource },
    #[error("Cannot declare a server-named queue for type rabbit_{0}_queue")]
    ServerNamed(QueueType),
    #[error("Invalid value for  x-stream-filter-size-bytes")]
    BadFilterSize,
    #[error("Exceeded max value for x-stream-max-segment-size-bytes")]
    BadSegmentSize,
    #[error("{} exchange type '{}'", if .0.is_empty() { "invalid" } else { "unknown" }, .0)]
    UnknownExchangeType(Box<str>),
    #[error("Invalid argument, 'x-delayed-type' must be an existing exchange type")]
    BadDelayedType,
    #[error("Argument x-max-hops missing, or not an integer")]
    NoMaxHops,
    #[error("hash-header and hash-property are mutually exclusive")]
    TwoHashSubjects,
    #[error("Unsupported property: {0}")]
    BadHashProperty(String),
    #[error("The binding key must be an integer: <<\"{0}\">>")]
    WeightNotInteger(Box<str>),
    #[error("The binding key must be greater than 0")]
    WeightNotPositive,
    #[error("Non empty binding '{0}' key not permitted")]
    BindingKeyNotEmpty(Box<str>),
    #[error(
        "Invalid x-match field value <<\"{0}\">>; expected all, any, all-with-x, or any-with-x"
    )]
    BadMatchValue(String),
    #[error("Invalid x-match field type {kind} (value {value}); expected longstr")]
    BadMatchType { kind: &'static str, value: String },
    #[error("invalid expiration '{text}': {fault}")]
    BadExpiration { text: String, fault: String },
    #[error("invalid message: {{unacceptable_type_in_header,\"{header}\",{kind}}}")]
    BadKeysHeader { header: &'static str, kind: &'static str },
    #[error("{0} in use")]
    InUse(Resource),
    #[error("{0} not empty")]
    NotEmpty(Resource),
    #[error("unknown delivery tag {0}")]
    UnknownDeliveryTag(u64),
    #[error("consumer prefetch count is not set for stream {0}")]
    StreamNeedsPrefetch(Resource),
    #[error("channel is not transactional")]
    NotTransactional,
    #[error("partial tx completion")]
    PartialCommit,
    #[error("reply consumer cannot acknowledge")]
    ReplyConsumerAcks,
    #[error("reply consumer already set")]
    SecondReplyConsumer,
    #[error("cannot declare queue '{name}': queue limit in vhost '{vhost}' ({max}) is reached")]
    QueueLimit { name: Box<str>, vhost: Arc<str>, max: usize },
    #[error("the limit of {max} {what} is reached")]
    Limit { what: &'static str, max: usize },

    #[error("attempt to reuse consumer tag '{0}'")]
    ReusedConsumerTag(Arc<str>),

    #[error("{0} does not support global qos")]
    GlobalQos(Resource),
    #[error(
        "cannot delete {resource}. queue.delete operations with {flag} flag set are not supported \
         by quorum queues"
    )]
    ConditionalQuorumDelete { resource: Resource, flag: &'static str },
    #[error("automatic acknowledgement not supported by stream {0}")]
    StreamNeedsAcks(Resource),
    #[error("{method} not supported by stream queues {resource}")]
    NotForStreams { method: &'static str, resource: Resource },
}

impl Refusal {
    /// The code with which to close the channel or the connection
    pub fn code(&self) -> ReplyCode {
        match self {
            Self::NotFound(_) => ReplyCode::NotFound,
            Self::ReservedName { .. }
            | Self::DefaultExchange
            | Self::SystemExchange(_)
            | Self::InternalExchange(_)
            | Self::InExclusiveUse(_) => ReplyCode::AccessRefused,
            Self::Locked(_) | Self::GetBesideSingleActiveConsumer(_) => ReplyCode::ResourceLocked,
            Self::ReusedConsumerTag(_) => ReplyCode::NotAllowed,
            Self::GlobalQos(_)
            | Self::ConditionalQuorumDelete { .. }
            | Self::StreamNeedsAcks(_)
            | Self::NotForStreams { .. } => ReplyCode::NotImplemented,
            _ => ReplyCode::PreconditionFailed,
        }
    }
}
