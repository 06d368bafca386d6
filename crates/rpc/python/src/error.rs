//! The one exception of this module, which Python turns into those of oslo.messaging.

use arneb_rpc::Stall;
use pyo3::PyErr;
use pyo3::exceptions::PyException;

pyo3::create_exception!(
    arneb_messaging._native,
    Error,
    PyException,
    "Its arguments are a kind, and a text that holds no secret."
);

pub(crate) fn error(kind: &'static str, text: impl ToString) -> PyErr {
    Error::new_err((kind, text.to_string()))
}

pub(crate) fn from_rpc(cause: arneb_rpc::Error) -> PyErr {
    use arneb_rpc::Error::{Connect, Timeout, Unroutable, Url};
    let kind = match &cause {
        Timeout { stall: Stall::NoReply { msg_id } | Stall::NoKeepAlive { msg_id }, .. } => {
            // The rabbit driver's words, which operators search their logs for.
            return error(
                "timeout",
                format!("Timed out waiting for a reply to message ID {msg_id}"),
            );
        }
        Timeout { .. } => "timeout",
        Unroutable { .. } => "unroutable",
        Url(_) => "configuration",
        Connect(_) => "connect",
        _ => "delivery",
    };
    error(kind, cause)
}
