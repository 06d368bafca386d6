use std::borrow::Cow;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Number;

use crate::context::Prefixed;
use crate::{Args, Context, DecodeError, Json, Version, json, new_id};

/// The longest id, method or reply queue in a request: the longest name that AMQP has
pub const ID_BYTES_MAX: usize = 255;

/// A call or a cast
#[derive(Clone, Debug)]
pub struct Request {
    /// The method's name
    pub method: String,
    /// Its keyword arguments
    pub args: Args,
    /// The interface version that the sender needs; none means 1.0
    pub version: Option<Version>,
    /// Which of the server's interfaces is meant; `""` is a namespace like any other
    pub namespace: Option<String>,
    /// Stays the same when a message is published again, so that a server can spot the duplicate
    pub unique_id: Option<String>,
    /// Who waits for the reply; a request without one is a cast
    pub caller: Option<Caller>,
    /// Who is asking
    pub context: Context,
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

#[derive(Serialize, Deserialize)]
#[serde(expecting = "a JSON object")]
struct Wire<'a> {
    method: Cow<'a, str>,
    #[serde(default, deserialize_with = "object")]
    args: Cow<'a, Args>,
    #[serde(default, deserialize_with = "not_null", skip_serializing_if = "Option::is_none")]
    version: Option<Version>,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<Cow<'a, str>>,
    #[serde(rename = "_msg_id", skip_serializing_if = "Option::is_none")]
    msg_id: Option<Cow<'a, str>>,
    #[serde(rename = "_reply_q", skip_serializing_if = "Option::is_none")]
    reply_queue: Option<Cow<'a, str>>,
    /// Absent from a cast, and null in a call that isn't monitored
    #[serde(rename = "_timeout", skip_serializing_if = "Option::is_none")]
    monitor_seconds: Option<Option<Number>>,
    #[serde(rename = "_unique_id", skip_serializing_if = "Option::is_none")]
    unique_id: Option<Cow<'a, str>>,
    #[serde(flatten)]
    context: Prefixed,
}

impl Request {
    /// Returns a cast with a fresh unique id
    pub fn new(context: Context, method: impl Into<String>, args: Args) -> Self {
        let (method, unique_id) = (method.into(), Some(new_id()));
        Self { method, args, version: None, namespace: None, unique_id, caller: None, context }
    }

    /// Writes the payload, to be [sealed](crate::envelope::seal)
    pub fn encode(&self) -> String {
        let caller = self.caller.as_ref();
        json::to_text(&Wire {
            method: self.method.as_str().into(),
            args: Cow::Borrowed(&self.args),
            version: self.version,
            namespace: self.namespace.as_deref().map(Cow::from),
            msg_id: caller.map(|caller| caller.msg_id.as_str().into()),
            reply_queue: caller.map(|caller| caller.reply_queue.as_str().into()),
            monitor_seconds: caller.map(|caller| caller.monitor_timeout.and_then(seconds)),
            unique_id: self.unique_id.as_deref().map(Cow::from),
            context: Prefixed(self.context.clone()),
        })
    }

    /// Reads an [opened](crate::envelope::open) payload
    pub fn decode(payload: &str) -> Result<Self, DecodeError> {
        let wire: Wire<'_> = json::from_python("request", payload)?;
        let caller = match (wire.msg_id, wire.reply_queue) {
            (None, _) => None,
            (Some(_), None) => return Err(DecodeError::Missing("_reply_q".into())),
            (Some(msg_id), Some(reply_queue)) => Some(Caller {
                msg_id: short("_msg_id", msg_id)?,
                reply_queue: short("_reply_q", reply_queue)?,
                monitor_timeout: (wire.monitor_seconds.flatten())
                    .and_then(|seconds| Duration::try_from_secs_f64(seconds.as_f64()?).ok())
                    .filter(|timeout| !timeout.is_zero()),
            }),
        };
        Ok(Self {
            method: short("method", wire.method)?,
            args: wire.args.into_owned(),
            version: wire.version,
            namespace: wire.namespace.map(Cow::into_owned),
            unique_id: wire.unique_id.map(|id| short("_unique_id", id)).transpose()?,
            caller,
            context: wire.context.0,
        })
    }
}

impl Caller {
    /// Finds who to tell about a payload that [`Request::decode`] refused
    pub fn salvage(payload: &str) -> Option<Self> {
        #[derive(Deserialize)]
        struct Address {
            _msg_id: String,
            _reply_q: String,
        }
        let address: Address = json::from_python("request", payload).ok()?;
        Some(Self {
            msg_id: short("_msg_id", address._msg_id.into()).ok()?,
            reply_queue: short("_reply_q", address._reply_q.into()).ok()?,
            monitor_timeout: None,
        })
    }

    /// Returns how often this caller needs a keep-alive while the method runs
    pub fn keep_alive_interval(&self) -> Option<Duration> {
        // The floor keeps a tiny timeout from turning a server into a flood.
        self.monitor_timeout.map(|timeout| (timeout / 2).max(Duration::from_millis(50)))
    }
}

/// Writes whole seconds as an integer, as Python's callers do
fn seconds(duration: Duration) -> Option<Number> {
    match duration.subsec_nanos() {
        0 => Some(duration.as_secs().into()),
        _ => Number::from_f64(duration.as_secs_f64()),
    }
}

pub(crate) fn short(what: &str, text: Cow<'_, str>) -> Result<String, DecodeError> {
    match text.len() {
        0..=ID_BYTES_MAX => Ok(text.into_owned()),
        _ => Err(DecodeError::invalid(what, format!("longer than {ID_BYTES_MAX} bytes"))),
    }
}

fn object<'de, 'a, D: Deserializer<'de>>(deserializer: D) -> Result<Cow<'a, Args>, D::Error> {
    let args = Args::from_json(Json::deserialize(deserializer)?);
    args.map(Cow::Owned).ok_or_else(|| serde::de::Error::custom("`args` is not an object"))
}

fn not_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Version>, D::Error> {
    Version::deserialize(deserializer).map(Some)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn encoded(request: &Request) -> Value {
        serde_json::from_str(&request.encode()).unwrap()
    }

    #[test]
    fn a_call_survives_being_passed_on_with_unknown_context_keys() {
        let call = json!({
            "method": "resize", "args": {"gib": 3}, "version": "2.4", "namespace": "",
            "_msg_id": "m", "_reply_q": "reply_q", "_timeout": 4, "_unique_id": "u",
            "_context_request_id": "req-1", "_context_catalog": [{"type": "image"}], "_context_x": null,
        });
        let request = Request::decode(&call.to_string()).unwrap();
        assert_eq!(request.context.request_id(), Some("req-1"));
        assert_eq!(
            request.caller.as_ref().unwrap().keep_alive_interval(),
            Some(Duration::from_secs(2))
        );
        assert_eq!(encoded(&request), call);
    }

    #[test]
    fn unset_keys_are_left_out_except_a_calls_monitor_timeout() {
        let mut request = Request::decode(r#"{"method": "m", "unknown": 1}"#).unwrap();
        assert_eq!(encoded(&request), json!({"method": "m", "args": {}}));
        request.caller = Caller::salvage(r#"{"_msg_id": "m", "_reply_q": "q"}"#);
        assert_eq!(encoded(&request).get("_timeout"), Some(&Value::Null));
    }

    #[test]
    fn a_cast_in_the_form_of_2015_is_read() {
        let payload = r#"{"_context_tenant": "p", "version": "1.15", "_unique_id": "u",
            "_context_timestamp": "2015-01-02T03:04:05.678901", "method": "delete_volume",
            "_context_user": null, "args": {"volume_id": "v", "unmanage_only": false}}"#;
        let body = format!(r#"{{"oslo.message": {}, "oslo.version": "2.0"}}"#, json!(payload));
        let request = Request::decode(&crate::envelope::open(body.as_bytes()).unwrap()).unwrap();
        assert_eq!((request.version, &request.caller), (Some(Version::new(1, 15)), &None));
        assert_eq!(request.context.get("tenant"), Some(&json!("p")));
        assert_eq!(request.args.keywords().unwrap().take::<String>("volume_id").unwrap(), "v");
    }

    #[test]
    fn a_bad_call_names_its_fault_and_its_caller_can_be_told() {
        for (key, value, fault) in [
            ("args", json!(null), "`args` is not an object"),
            ("version", json!(null), "invalid type: null"),
            ("version", json!("one"), "MAJOR.MINOR"),
            ("method", json!(7), "expected a string"),
            ("_unique_id", json!("x".repeat(256)), "longer than 255 bytes"),
        ] {
            let mut call = json!({"method": "m", "_msg_id": "id", "_reply_q": "q"});
            call[key] = value;
            let error = Request::decode(&call.to_string()).unwrap_err().to_string();
            assert!(error.contains(fault), "{error}");
            assert_eq!(Caller::salvage(&call.to_string()).unwrap().msg_id, "id");
        }
    }

    #[test]
    fn deep_nesting_is_an_error_and_not_a_stack_overflow() {
        let deep = "[".repeat(100_000) + &"]".repeat(100_000);
        assert!(Request::decode(&format!(r#"{{"method": "m", "_context_x": {deep}}}"#)).is_err());
        let request = Request::decode(&format!(r#"{{"method": "m", "args": {{"x": {deep}}}}}"#));
        assert!(request.unwrap().args.parse::<Value>().is_err());
    }

    #[test]
    fn debug_shows_no_token_and_no_argument() {
        let payload =
            r#"{"method": "m", "args": {"pass": "secret"}, "_context_auth_token": "secret"}"#;
        assert!(!format!("{:?}", Request::decode(payload).unwrap()).contains("secret"));
    }
}
