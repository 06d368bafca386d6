use serde::Deserialize;

use crate::object::Object;
use crate::{DecodeError, Failure, Json, json, new_id};

/// A message from a server to a caller
#[derive(Clone, Debug)]
pub struct Reply {
    /// The [id](crate::Caller::msg_id) of the call
    pub msg_id: String,
    /// What it says
    pub outcome: Outcome,
}

/// What a [`Reply`] says
#[derive(Clone, Debug)]
pub enum Outcome {
    /// The method still runs
    KeepAlive,
    /// The method returned this
    Returned(Json),
    /// The method raised this
    Raised(Failure),
}

#[derive(Deserialize)]
#[serde(expecting = "a JSON object")]
struct Wire {
    #[serde(default)]
    result: Json,
    failure: Option<String>,
    #[serde(default)]
    ending: bool,
    #[serde(rename = "_msg_id")]
    msg_id: String,
}

impl Reply {
    /// Writes the payload, to be [sealed](crate::envelope::seal)
    pub fn encode(&self) -> String {
        match &self.outcome {
            Outcome::KeepAlive => encode(&self.msg_id, "null", None, false),
            Outcome::Returned(result) => Self::encode_result(&self.msg_id, result.text()),
            Outcome::Raised(failure) => Self::encode_failure(&self.msg_id, &failure.encode()),
        }
    }

    /// Writes the payload for a result that is JSON text already, and is copied unread
    pub fn encode_result(msg_id: &str, result: &str) -> String {
        encode(msg_id, result, None, true)
    }

    /// Writes the payload for an exception that is JSON text already
    pub fn encode_failure(msg_id: &str, failure: &str) -> String {
        encode(msg_id, "null", Some(failure), true)
    }

    /// Reads an [opened](crate::envelope::open) payload
    ///
    /// A result counts even without `ending`, which some servers send in a message of its own.
    pub fn decode(payload: &str) -> Result<Self, DecodeError> {
        let wire: Wire = json::from_python("reply", payload)?;
        let outcome = match wire.failure {
            Some(failure) => Outcome::Raised(Failure::decode(&failure)?),
            None if !wire.ending && wire.result.is_null() => Outcome::KeepAlive,
            None => Outcome::Returned(wire.result),
        };
        Ok(Self { msg_id: wire.msg_id, outcome })
    }

    /// Finds the call that waits for a payload that [`decode`](Self::decode) refused
    pub fn salvage_msg_id(payload: &str) -> Option<String> {
        #[derive(Deserialize)]
        struct Address {
            _msg_id: String,
        }
        json::from_python("reply", payload).ok().map(|address: Address| address._msg_id)
    }
}

fn encode(msg_id: &str, result: &str, failure: Option<&str>, ending: bool) -> String {
    let mut payload = Object::with_capacity(result.len() + 160);
    payload.raw("result", result);
    match failure {
        Some(failure) => payload.string("failure", failure),
        // Python needs this key even when it is null.
        None => payload.raw("failure", "null"),
    }
    payload.raw("ending", if ending { "true" } else { "false" });
    payload.string("_msg_id", msg_id);
    payload.string("_unique_id", &new_id());
    payload.finish()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_keep_alive_has_every_key_that_python_needs() {
        let reply = Reply { msg_id: "id".into(), outcome: Outcome::KeepAlive };
        let mut wire: Value = serde_json::from_str(&reply.encode()).unwrap();
        assert_eq!(wire["_unique_id"].take().as_str().unwrap().len(), 32);
        let expected = json!({"result": null, "failure": null, "ending": false, "_msg_id": "id", "_unique_id": null});
        assert_eq!(wire, expected);
        assert!(matches!(Reply::decode(&reply.encode()).unwrap().outcome, Outcome::KeepAlive));
    }

    #[test]
    fn a_missing_result_is_null_and_a_result_needs_no_ending() {
        for (payload, expected) in [
            (r#"{"_msg_id": "id", "failure": null, "ending": true}"#, "null"),
            (r#"{"_msg_id": "id", "failure": null, "result": [NaN]}"#, r#"["NaN"]"#),
        ] {
            let outcome = Reply::decode(payload).unwrap().outcome;
            assert!(matches!(outcome, Outcome::Returned(result) if result.text() == expected));
        }
    }

    #[test]
    fn a_bad_reply_still_names_its_call() {
        let payload = r#"{"_msg_id": "id", "failure": "not JSON", "ending": true}"#;
        assert!(Reply::decode(payload).is_err());
        assert_eq!(Reply::salvage_msg_id(payload).as_deref(), Some("id"));
    }
}
