//! oslo.messaging's wire format, with no I/O.
//!
//! A message's body is an [`envelope`] around a JSON payload, which is a [`Request`], a [`Reply`]
//! or a [`Notification`]. Requests and notifications carry a [`Context`], and a reply may carry a
//! [`Failure`]: a Python exception. [`Versioned`], [`Timestamp`] and [`Float`] are for the values
//! inside arguments and results. A [`Head`] is the part of a payload that its transport needs.
//!
//! ```
//! use arneb_oslo::{Args, Context, Request, envelope};
//!
//! let args = Args::new(&serde_json::json!({"size": 2}))?;
//! let body = envelope::seal(&Request::new(Context::new(), "extend", args).encode());
//!
//! let request = Request::decode(&envelope::open(&body)?)?;
//! assert_eq!(request.method, "extend");
//! assert_eq!(request.args.keywords()?.take::<u32>("size")?, 2);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Messages hold live tokens and passwords. No `Debug` output or error of this crate shows a token,
//! an argument, a result or a notification's payload.

mod args;
mod compression;
mod context;
pub mod envelope;
mod error;
pub mod exceptions;
mod failure;
mod head;
mod json;
mod notification;
mod object;
mod prefixed;
mod quoting;
mod reply;
mod request;
mod time;
mod version;
mod versioned;

pub use args::{Args, ArgsBuilder, Keywords};
pub use compression::{Compression, INFLATED_BYTES_MAX};
pub use context::Context;
pub use error::{DecodeError, EncodeError};
pub use failure::{Exception, Failure};
pub use head::{Caller, Head, ID_BYTES_MAX};
pub use json::{Float, Json};
pub use notification::{Notification, Priority};
pub use reply::{Outcome, Reply};
pub use request::Request;
pub use time::{FieldTimestamp, Timestamp};
pub use version::Version;
pub use versioned::{Field, Versioned, VersionedObject};

/// Returns 32 random hex digits, the form of message ids and of generated queue names
pub fn new_id() -> String {
    uuid::Uuid::new_v4().simple().encode_lower(&mut uuid::Uuid::encode_buffer()).to_owned()
}
