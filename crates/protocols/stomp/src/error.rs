//! What an `ERROR` frame says.

use std::fmt::Display;

use arneb_core::Refusal;
use arneb_engine::Failure;

/// The texts are RabbitMQ's where it has one
#[derive(Debug)]
pub(crate) struct Error {
    /// For the header `message`
    pub(crate) summary: String,
    /// For the body
    pub(crate) detail: String,
    /// RabbitMQ goes on after a frame that it has only passed over, and clients count on that
    pub(crate) closes: bool,
}

impl Error {
    #[cold]
    pub(crate) fn new(summary: &str, detail: impl Display) -> Self {
        Self { summary: summary.into(), detail: detail.to_string(), closes: false }
    }

    pub(crate) fn closing(self) -> Self {
        Self { closes: true, ..self }
    }

    pub(crate) fn bad_header(name: &str, expected: &str) -> Self {
        Self::new("Invalid header", format_args!("\"{name}\" must be {expected}\n"))
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let code = failure.code().name();
        Self::new(&code.to_lowercase(), format_args!("{code} - {failure}")).closing()
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Failure::from(refusal).into()
    }
}
