use serde::{Deserialize, Deserializer};
use serde_json::Number;

use crate::head::{HeadWire, short};
use crate::object::Object;
use crate::prefixed::WithContext;
use crate::{Args, Caller, Context, DecodeError, Head, Json, Version, json, new_id};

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

#[derive(Deserialize)]
struct Wire {
    method: String,
    #[serde(default, deserialize_with = "object")]
    args: Args,
    #[serde(default, deserialize_with = "not_null")]
    version: Option<Version>,
    namespace: Option<String>,
    _msg_id: Option<String>,
    _reply_q: Option<String>,
    _timeout: Option<Number>,
    _unique_id: Option<String>,
}

impl Request {
    /// Returns a cast with a fresh unique id
    pub fn new(context: Context, method: impl Into<String>, args: Args) -> Self {
        let (method, unique_id) = (method.into(), Some(new_id()));
        Self { method, args, version: None, namespace: None, unique_id, caller: None, context }
    }

    /// Writes the payload, to be [sealed](crate::envelope::seal)
    pub fn encode(&self) -> String {
        let head = Head { unique_id: self.unique_id.clone(), caller: self.caller.clone() };
        let message =
            Self::encode_message(&self.method, &self.args, self.namespace.as_deref(), self.version);
        head.encode(&message, self.context.encoded())
    }

    /// Writes what is asked for, which [`Head::encode`] completes to a payload
    pub fn encode_message(
        method: &str,
        args: &Args,
        namespace: Option<&str>,
        version: Option<Version>,
    ) -> String {
        let mut message = Object::with_capacity(args.text().len() + 128);
        message.string("method", method);
        message.raw("args", args.text());
        if let Some(namespace) = namespace {
            message.string("namespace", namespace);
        }
        if let Some(version) = version {
            message.string("version", &version.to_string());
        }
        message.finish()
    }

    /// Reads an [opened](crate::envelope::open) payload
    pub fn decode(payload: &str) -> Result<Self, DecodeError> {
        let WithContext(wire, context) = json::from_python("request", payload)?;
        let Wire { method, args, version, namespace, _msg_id, _reply_q, _timeout, _unique_id } =
            wire;
        let Head { unique_id, caller } =
            HeadWire { _msg_id, _reply_q, _timeout, _unique_id }.check()?;
        let method = short("method", method)?;
        Ok(Self { method, args, version, namespace, unique_id, caller, context })
    }
}

fn object<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Args, D::Error> {
    let args = Args::from_json(Json::deserialize(deserializer)?);
    args.ok_or_else(|| serde::de::Error::custom("`args` is not an object"))
}

fn not_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Version>, D::Error> {
    Version::deserialize(deserializer).map(Some)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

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
