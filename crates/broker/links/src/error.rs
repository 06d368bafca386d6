//! Why a link stops.

use arneb_amqp::ReplyCode;
use arneb_amqp_client::Fault;
use arneb_engine::Failure;

/// No variant holds a password
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Local(#[from] Failure),
    #[error(transparent)]
    Remote(#[from] Fault),
    #[error("cannot connect to {uri}: {cause}")]
    Unreachable { uri: String, cause: String },
    #[error("the queue that it consumes from was deleted")]
    Cancelled,
    #[error("the queue that it publishes to is gone")]
    Returned,
    #[error("a message's properties are malformed")]
    Malformed,
    #[error("the name of its queue at the upstream would be longer than 253 bytes")]
    LongName,
    #[error(
        "with max-hops above 1, loops are found by name: give this cluster one with set_cluster_name"
    )]
    Nameless,
}

impl Error {
    pub(crate) fn is_not_found(&self) -> bool {
        match self {
            Self::Local(failure) => failure.code() == ReplyCode::NotFound,
            Self::Remote(Fault::Refused { code, .. }) => *code == ReplyCode::NotFound as u16,
            _ => false,
        }
    }
}
