use std::io;

use arneb_amqp_client::Fault;
use arneb_ctl::Escaped;

/// Why a run, or the move of one queue, failed. No variant holds a password
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message says what it means")]
pub enum Error {
    #[error("{flag}: {problem}")]
    Usage { flag: &'static str, problem: String },
    #[error("{flag}: {cause}")]
    Api { flag: &'static str, cause: arneb_ctl::Error },
    #[error("--to is not an Arneb that can take a migration")]
    NotArneb,
    #[error("--from and --to are the same broker")]
    SameBroker,
    #[error("no AMQP connection to the source: {}. Name its address with --from-amqp", Escaped(.0))]
    NoAmqp(String),
    #[error("{}. Give the user of --from permission to read there", Escaped(.0))]
    NoAccess(String),
    #[error("the source: {}", Escaped(&.0.to_string()))]
    Source(Fault),
    #[error("the queue is full at the target")]
    Full,
    #[error("its messages may not fit in the {0} bytes that the queue at the target has left")]
    MayNotFit(u64),
    #[error("the queue at the target {0}, so it might not keep these messages. Delete it there")]
    Weaker(&'static str),
    #[error("it ends before what was copied earlier, so it has been made anew. Delete the copy")]
    StreamRemade,
    #[error("Arneb would refuse the definitions, so nothing can move")]
    Refused,
    #[error("not everything has moved; what is left is still at the source")]
    Unfinished,
    #[error("interrupted; run it again for the rest")]
    Interrupted,
    #[error("cannot write the output: {0}")]
    Output(#[from] io::Error),
    #[error("cannot start: {0}")]
    Runtime(io::Error),
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::Source(fault)
    }
}

impl Error {
    /// The status with which an API has refused a request
    pub(crate) fn status(&self) -> Option<u16> {
        match self {
            Self::Api { cause: arneb_ctl::Error::Refused { status, .. }, .. } => Some(*status),
            _ => None,
        }
    }

    /// Whether it is about one queue, so that the others may still move
    pub(crate) fn spares_others(&self) -> bool {
        matches!(
            self,
            Self::Source(_)
                | Self::Full
                | Self::MayNotFit(_)
                | Self::Weaker(_)
                | Self::StreamRemade
        ) || matches!(self.status(), Some(400..500))
    }

    /// 2 if the command line is wrong, and otherwise 1
    pub fn exit_status(&self) -> u8 {
        match self {
            Self::Usage { .. } | Self::SameBroker => 2,
            Self::Api {
                cause: arneb_ctl::Error::Url(_) | arneb_ctl::Error::File { .. }, ..
            } => 2,
            _ => 1,
        }
    }
}
