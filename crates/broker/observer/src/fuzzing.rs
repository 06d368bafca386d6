//! What must hold for any input to the observer's parsers. The fuzzer and the tests both check it.

use std::collections::BTreeMap;

use arneb_oslo::{Json, envelope};
use serde_json::json;

use crate::glance::{Glance, Request, UNKNOWN_CLASS, cut, glance};
use crate::mask::mask;
use crate::{Micros, SECOND, find_msg_id, find_request_id};

type Members = BTreeMap<String, Json>;

/// Takes the input as a body, as a payload, as a token and as pasted text; panics on a wrong answer
pub fn check(input: &[u8]) {
    check_glance(input);
    mask(input);
    if let Ok(text) = str::from_utf8(input) {
        check_glance(&envelope::seal(text));
        check_mask(text);
        check_pasted(text);
    }
}

/// A glance agrees with a full parse. Returns whether both had an answer to compare
pub(crate) fn check_glance(body: &[u8]) -> bool {
    let (Some(seen), Some(members)) = (glance(body), parse(body)) else { return false };
    let shown = body.escape_ascii();
    match seen {
        Glance::Request(request) => {
            let seconds = members.get("_timeout").and_then(|it| it.parse::<f64>().ok());
            let expected = Request {
                method: text(&members, "method").into(),
                msg_id: text(&members, "_msg_id").into(),
                reply_queue: text(&members, "_reply_q").into(),
                request_id: text(&members, "_context_request_id").into(),
                global_request_id: text(&members, "_context_global_request_id").into(),
                monitor: seconds.filter(|&it| it > 0.0).map(|it| (it * SECOND as f64) as Micros),
            };
            assert!(members.contains_key("method"), "{shown}");
            assert_eq!(request, expected, "{shown}");
        }
        Glance::Reply(reply) => {
            assert_eq!(reply.msg_id, text(&members, "_msg_id"), "{shown}");
            let Ok(failure) = members["failure"].parse::<Option<String>>() else { return false };
            let is_ending = members.get("ending").is_some_and(|it| it.text() == "true");
            assert_eq!(reply.is_final, is_ending || failure.is_some(), "{shown}");
            assert_eq!(reply.failure.is_some(), failure.is_some(), "{shown}");
            if let Some(class) = reply.failure.filter(|class| &**class != UNKNOWN_CLASS)
                && let Some(Ok(failure)) = failure.map(|it| serde_json::from_str(&it))
            {
                assert_eq!(*class, text(&failure, "class"), "{shown}");
            }
        }
    }
    true
}

/// `None` also for an envelope with a third key, which only reading all of a body would show
fn parse(body: &[u8]) -> Option<Members> {
    serde_json::from_slice::<Members>(body).ok().filter(|envelope| envelope.len() <= 2)?;
    serde_json::from_str(&envelope::open(body).ok()?).ok()
}

fn text(members: &Members, key: &str) -> String {
    let text = members.get(key).and_then(|it| it.parse::<String>().ok());
    cut(&text.unwrap_or_default()).into()
}

/// Any token is masked exactly, and no text beside one uncovers it
fn check_mask(text: &str) {
    const TOKEN: &str = "gAAAAABlOfTheFuzzer";
    let body = |token: &str, beside: &str| {
        let nested = json!({"a": beside, "auth_token": token}).to_string();
        let payload = json!({"_a": beside, "_context_auth_token": token, "args": [beside, nested]});
        envelope::seal(&payload.to_string())
    };
    assert_eq!(mask(&body(text, "")), Some(body("***", "")), "{text}");
    let masked = mask(&body(TOKEN, text)).expect("there is a token");
    assert!(text.contains(TOKEN) || !String::from_utf8_lossy(&masked).contains(TOKEN), "{text}");
}

/// An id is one word of the text, and a labelled one is found whatever follows it
fn check_pasted(text: &str) {
    const ID: &str = "3f2a9c0e5b7d4e1f8a6b2c4d6e8f0a1b";
    for id in [find_msg_id(text), find_request_id(text)].into_iter().flatten() {
        assert!(!id.is_empty() && !id.contains(char::is_whitespace), "{text}");
    }
    assert_eq!(find_msg_id(&format!("message ID {ID} {text}")), Some(ID));
}

#[cfg(test)]
mod tests {
    #[test]
    fn seeded_text_breaks_no_promise() {
        let pieces = ["\"", "\\", ":", " ", "\n", "é", "auth_token", "auth_token\":\"", "req-"];
        for mut rng in (0..3000).map(fastrand::Rng::with_seed) {
            let text: String = (0..rng.u8(..9)).filter_map(|_| rng.choice(pieces)).collect();
            super::check(text.as_bytes());
        }
    }
}
