//! The keys that a transport adds to a payload, whatever else the payload holds.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Number;

use crate::object::Object;
use crate::{DecodeError, json, new_id};

/// The longest id, method or reply queue in a request: the longest name that AMQP has
pub const ID_BYTES_MAX: usize = 255;
/// Room for a head with ids of the usual length
const HEAD_BYTES: usize = 256;

/// What tells a message from all others, and says where its reply goes
///
/// It is all that must be read of a request or a notification to deliver it.
#[derive(Clone, Debug)]
pub struct Head {
    /// Stays the same when a message is published again, so that a receiver can spot the duplicate
    pub unique_id: Option<String>,
    /// Who waits for the reply; only a call has one
    pub caller: Option<Caller>,
}

/// Where a call's reply goes
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    /// The id that the reply must repeat
    pub msg_id: String,
    /// The queue that the caller reads
    pub reply_queue: String,
    /// The silence after which the caller gives up, if it monitors the call
    pub monitor_timeout: Option<Duration>,
}

#[derive(Deserialize)]
#[serde(expecting = "a JSON object")]
pub(crate) struct HeadWire {
    pub(crate) _msg_id: Option<String>,
    pub(crate) _reply_q: Option<String>,
    pub(crate) _timeout: Option<Number>,
    pub(crate) _unique_id: Option<String>,
}

impl Head {
    /// Returns a head with a fresh unique id
    pub fn new(caller: Option<Caller>) -> Self {
        Self { unique_id: Some(new_id()), caller }
    }

    /// Writes a payload, to be [sealed](crate::envelope::seal), with its keys in Python's order
    ///
    /// `message` and `context` are the texts of two JSON objects, which are copied unread. The keys
    /// of `context` have their prefix `_context_` already.
    pub fn encode(&self, message: &str, context: &str) -> String {
        let mut payload = Object::with_capacity(message.len() + HEAD_BYTES + context.len());
        payload.extend(message);
        if let Some(Caller { msg_id, reply_queue, monitor_timeout }) = &self.caller {
            payload.string("_msg_id", msg_id);
            payload.string("_reply_q", reply_queue);
            match monitor_timeout {
                Some(timeout) => payload.raw("_timeout", &timeout.as_secs_f64().to_string()),
                None => payload.raw("_timeout", "null"),
            }
        }
        if let Some(unique_id) = &self.unique_id {
            payload.string("_unique_id", unique_id);
        }
        payload.extend(context);
        payload.finish()
    }

    /// Reads the head of an [opened](crate::envelope::open) payload, and checks that the rest is JSON
    pub fn decode(payload: &str) -> Result<Self, DecodeError> {
        json::from_python::<HeadWire>("message", payload)?.check()
    }
}

impl HeadWire {
    pub(crate) fn check(self) -> Result<Head, DecodeError> {
        let caller = match (self._msg_id, self._reply_q) {
            (None, _) => None,
            (Some(_), None) => return Err(DecodeError::Missing("_reply_q".into())),
            (Some(msg_id), Some(reply_queue)) => Some(Caller {
                msg_id: short("_msg_id", msg_id)?,
                reply_queue: short("_reply_q", reply_queue)?,
                monitor_timeout: (self._timeout)
                    .and_then(|seconds| Duration::try_from_secs_f64(seconds.as_f64()?).ok())
                    .filter(|timeout| !timeout.is_zero()),
            }),
        };
        let unique_id = self._unique_id.map(|id| short("_unique_id", id)).transpose()?;
        Ok(Head { unique_id, caller })
    }
}

impl Caller {
    /// Finds who to tell about a payload that could not be decoded
    pub fn salvage(payload: &str) -> Option<Self> {
        #[derive(Deserialize)]
        struct Address {
            _msg_id: String,
            _reply_q: String,
        }
        let address: Address = json::from_python("request", payload).ok()?;
        Some(Self {
            msg_id: short("_msg_id", address._msg_id).ok()?,
            reply_queue: short("_reply_q", address._reply_q).ok()?,
            monitor_timeout: None,
        })
    }

    /// Returns how often this caller needs a keep-alive while the method runs
    pub fn keep_alive_interval(&self) -> Option<Duration> {
        // The floor keeps a tiny timeout from turning a server into a flood.
        self.monitor_timeout.map(|timeout| (timeout / 2).max(Duration::from_millis(50)))
    }
}

pub(crate) fn short(what: &str, text: String) -> Result<String, DecodeError> {
    match text.len() {
        0..=ID_BYTES_MAX => Ok(text),
        _ => Err(DecodeError::invalid(what, format!("longer than {ID_BYTES_MAX} bytes"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_head_goes_between_the_message_and_the_context_and_leaves_both_as_they_are() {
        let monitor_timeout = Some(Duration::from_secs(4));
        let caller = Caller { msg_id: "m".into(), reply_queue: "q".into(), monitor_timeout };
        let head = Head { unique_id: Some("u".into()), caller: Some(caller) };
        let payload = head.encode(r#"{"args": [NaN, "\ud800"]}"#, r#"{"_context_a": 1e999}"#);
        let ids = r#""_msg_id": "m", "_reply_q": "q", "_timeout": 4, "_unique_id": "u""#;
        assert_eq!(payload, format!(r#"{{"args": [NaN, "\ud800"], {ids}, "_context_a": 1e999}}"#));
        assert_eq!(Head::decode(&payload).unwrap().caller, head.caller);
    }
}
