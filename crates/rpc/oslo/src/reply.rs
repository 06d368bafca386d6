use std::borrow::Cow;

use serde::{Deserialize, Serialize};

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

#[derive(Serialize, Deserialize)]
#[serde(expecting = "a JSON object")]
struct Wire<'a> {
    #[serde(default)]
    result: Cow<'a, Json>,
    /// Python needs this key even when it is null
    failure: Option<String>,
    #[serde(default)]
    ending: bool,
    #[serde(rename = "_msg_id")]
    msg_id: Cow<'a, str>,
    #[serde(rename = "_unique_id", skip_deserializing)]
    unique_id: String,
}

impl Reply {
    /// Writes the payload, to be [sealed](crate::envelope::seal)
    pub fn encode(&self) -> String {
        let (result, failure) = match &self.outcome {
            Outcome::KeepAlive => (Cow::default(), None),
            Outcome::Returned(result) => (Cow::Borrowed(result), None),
            Outcome::Raised(failure) => (Cow::default(), Some(failure.encode())),
        };
        let ending = !matches!(self.outcome, Outcome::KeepAlive);
        let msg_id = self.msg_id.as_str().into();
        json::to_text(&Wire { result, failure, ending, msg_id, unique_id: new_id() })
    }

    /// Reads an [opened](crate::envelope::open) payload
    ///
    /// A result counts even without `ending`, which some servers send in a message of its own.
    pub fn decode(payload: &str) -> Result<Self, DecodeError> {
        let wire: Wire<'_> = json::from_python("reply", payload)?;
        let outcome = match wire.failure {
            Some(failure) => Outcome::Raised(Failure::decode(&failure)?),
            None if !wire.ending && wire.result.is_null() => Outcome::KeepAlive,
            None => Outcome::Returned(wire.result.into_owned()),
        };
        Ok(Self { msg_id: wire.msg_id.into_owned(), outcome })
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
