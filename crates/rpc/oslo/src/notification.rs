use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::head::short;
use crate::prefixed::WithContext;
use crate::{Context, DecodeError, Head, Json, Timestamp, json, new_id};

/// How much a notification matters; each priority of a topic has its own queue
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Priority {
    /// A record for auditors
    Audit,
    /// Detail for developers
    Debug,
    /// An ordinary event; nearly all notifications have this priority
    Info,
    /// Something may be wrong
    Warn,
    /// An operation failed
    Error,
    /// The service is in trouble
    Critical,
    /// A frequent measurement
    Sample,
}

impl Priority {
    /// Every priority
    pub const ALL: [Self; 7] = [
        Self::Audit,
        Self::Debug,
        Self::Info,
        Self::Warn,
        Self::Error,
        Self::Critical,
        Self::Sample,
    ];

    /// Returns the name in lower case, as in routing keys
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Audit => "audit",
            Self::Debug => "debug",
            Self::Info => "info",
            Self::Warn => "warn",
            Self::Error => "error",
            Self::Critical => "critical",
            Self::Sample => "sample",
        }
    }
}

impl FromStr for Priority {
    type Err = DecodeError;

    fn from_str(text: &str) -> Result<Self, DecodeError> {
        let known = Self::ALL.into_iter().find(|known| known.as_str().eq_ignore_ascii_case(text));
        known.ok_or_else(|| {
            let names = Self::ALL.map(Self::as_str).join(", ");
            DecodeError::invalid("priority", format!("expected one of {names}"))
        })
    }
}

impl fmt::Display for Priority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// An event that a service announces to whoever listens
#[derive(Clone, Debug)]
pub struct Notification {
    /// A UUID, the same on every topic that the notification goes to
    pub message_id: String,
    /// Who sent it, such as `volume.host1`
    pub publisher_id: Option<String>,
    /// What happened, such as `volume.create.end`
    pub event_type: String,
    /// How much it matters
    pub priority: Priority,
    /// The details
    pub payload: Json,
    /// When it was sent
    pub timestamp: Timestamp,
    /// Stays the same when a message is published again, so that a listener can spot the duplicate
    pub unique_id: Option<String>,
    /// On whose behalf it happened
    pub context: Context,
}

#[derive(Serialize, Deserialize)]
#[serde(expecting = "a JSON object")]
struct Wire<'a> {
    message_id: Cow<'a, str>,
    publisher_id: Option<Cow<'a, str>>,
    event_type: Cow<'a, str>,
    priority: String,
    #[serde(default)]
    payload: Cow<'a, Json>,
    timestamp: String,
    /// [`Head`] writes it
    #[serde(skip_serializing)]
    _unique_id: Option<String>,
}

impl Notification {
    /// Returns a notification with fresh ids and the present time
    pub fn new(context: Context, priority: Priority, event_type: &str, payload: Json) -> Self {
        Self {
            message_id: uuid::Uuid::new_v4().to_string(),
            publisher_id: None,
            event_type: event_type.into(),
            priority,
            payload,
            timestamp: Timestamp::now(),
            unique_id: Some(new_id()),
            context,
        }
    }

    /// Writes the payload, with the context [redacted](Context::redacted)
    pub fn encode(&self) -> String {
        let message = json::to_text(&Wire {
            message_id: self.message_id.as_str().into(),
            publisher_id: self.publisher_id.as_deref().map(Cow::from),
            event_type: self.event_type.as_str().into(),
            priority: self.priority.as_str().to_ascii_uppercase(),
            payload: Cow::Borrowed(&self.payload),
            timestamp: self.timestamp.to_notification_form(),
            _unique_id: None,
        });
        let head = Head { unique_id: self.unique_id.clone(), caller: None };
        head.encode(&message, self.context.redacted().encoded())
    }

    /// Reads an [opened](crate::envelope::open) payload
    pub fn decode(payload: &str) -> Result<Self, DecodeError> {
        let WithContext::<Wire<'_>>(wire, context) = json::from_python("notification", payload)?;
        Ok(Self {
            message_id: wire.message_id.into_owned(),
            publisher_id: wire.publisher_id.map(Cow::into_owned),
            event_type: wire.event_type.into_owned(),
            priority: wire.priority.parse()?,
            payload: wire.payload.into_owned(),
            timestamp: wire.timestamp.parse()?,
            unique_id: wire._unique_id.map(|id| short("_unique_id", id)).transpose()?,
            context,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_notification_is_written_as_it_was_read_but_for_the_token() {
        let mut sent = json!({
            "message_id": "m", "publisher_id": "dns.a", "event_type": "zone.create", "priority": "WARN",
            "payload": {"ttl": 60}, "timestamp": "2031-05-06 07:08:09", "_unique_id": "u",
            "_context_project_id": "p", "_context_auth_token": "secret",
        });
        let notification = Notification::decode(&sent.to_string()).unwrap();
        assert_eq!(notification.priority, Priority::Warn);
        sent.as_object_mut().unwrap().remove("_context_auth_token");
        assert_eq!(serde_json::from_str::<Value>(&notification.encode()).unwrap(), sent);
    }
}
