//! Picks a few fields out of a body, without unescaping or parsing the rest.
//!
//! The payload is JSON inside a JSON string. Parsing both layers would cost a good part of what
//! the whole call costs, so its members are found where they lie. They are walked from the back,
//! where a reply has all but its result: a large result is never read.

use std::borrow::Cow;

use memchr::{memchr, memmem, memrchr};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::{Micros, SECOND};

/// Longer names and ids are cut to this
pub(crate) const TEXT_BYTES_MAX: usize = 128;
/// Only so much of a failure is searched for its class; Python's tracebacks are far shorter
const FAILURE_BYTES_MAX: usize = 256 << 10;

/// All that the observer ever knows of a body
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Glance<'a> {
    Request(Request<'a>),
    Reply(Reply<'a>),
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Request<'a> {
    pub(crate) method: Cow<'a, str>,
    /// Like the other ids, empty if there is none. A request without one is a cast
    pub(crate) msg_id: Cow<'a, str>,
    pub(crate) reply_queue: Cow<'a, str>,
    pub(crate) request_id: Cow<'a, str>,
    pub(crate) global_request_id: Cow<'a, str>,
    /// The silence after which the caller gives up
    pub(crate) monitor: Option<Micros>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Reply<'a> {
    pub(crate) msg_id: Cow<'a, str>,
    /// False for the call monitor's keep-alives
    pub(crate) is_final: bool,
    /// The class of the exception
    pub(crate) failure: Option<Box<str>>,
}

/// `None` for a notification, and for what is foreign or malformed
pub(crate) fn glance(body: &[u8]) -> Option<Glance<'_>> {
    let mut request = Request::default();
    let (mut method, mut failure, mut ending) = (None, None, None);
    for (key, value) in Members(payload(body)?) {
        let text = || value.text().unwrap_or_default();
        match key {
            b"method" => method = value.text(),
            b"_msg_id" => request.msg_id = text(),
            b"_reply_q" => request.reply_queue = text(),
            b"_context_request_id" => request.request_id = text(),
            b"_context_global_request_id" => request.global_request_id = text(),
            b"_timeout" => request.monitor = value.seconds(),
            b"failure" => failure = Some(value),
            b"ending" => ending = Some(value),
            _ => continue,
        }
        if failure.is_some() && ending.is_some() && !request.msg_id.is_empty() {
            break;
        }
    }
    if let Some(method) = method {
        return Some(Glance::Request(Request { method, ..request }));
    }
    let failure = failure.filter(|_| !request.msg_id.is_empty())?.class();
    let is_final = failure.is_some() || ending.is_some_and(|it| it.parse() == Some(true));
    Some(Glance::Reply(Reply { msg_id: request.msg_id, is_final, failure }))
}

/// What is between the payload's braces, still escaped. The envelope's keys come in either order
fn payload(body: &[u8]) -> Option<&[u8]> {
    const KEY: &[u8] = b"\"oslo.message\"";
    let head = &body[..body.len().min(128)];
    let key_at = head.windows(KEY.len()).position(|window| window == KEY)?;
    let rest = body[key_at + KEY.len()..].trim_ascii_start().strip_prefix(b":")?;
    let rest = rest.trim_ascii().strip_prefix(b"\"{")?.strip_suffix(b"}")?;
    Some(&rest[..memrchr(b'}', rest)?])
}

/// The members of an escaped object, last first. It ends early at what makes no sense
struct Members<'a>(&'a [u8]);

impl<'a> Iterator for Members<'a> {
    type Item = (&'a [u8], Value<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        let text = self.0;
        let (mut at, mut depth, mut value_end, mut colon) = (text.len(), 0_usize, text.len(), None);
        loop {
            at = at.checked_sub(1)?;
            match text[at] {
                b'"' => {
                    let end = at.checked_sub(1)?;
                    let opening = opening_quote(&text[..end])?;
                    at = opening;
                    if let Some(colon) = colon {
                        self.0 = &text[..opening];
                        let value = Value(text[colon + 1..value_end].trim_ascii());
                        return Some((&text[opening + 1..end], value));
                    }
                }
                b'}' | b']' => depth += 1,
                b'{' | b'[' => depth = depth.checked_sub(1)?,
                b':' if depth == 0 && colon.is_none() => colon = Some(at),
                b',' if depth == 0 && colon.is_none() => value_end = at,
                _ => {}
            }
        }
    }
}

/// Finds where the string that `text` ends in began. A quote inside it has three backslashes or more
fn opening_quote(mut text: &[u8]) -> Option<usize> {
    loop {
        let at = memrchr(b'"', text)?;
        text = &text[..at];
        if !text.ends_with(br"\\") {
            return Some(at);
        }
    }
}

/// JSON that is still escaped for the envelope
#[derive(Clone, Copy)]
struct Value<'a>(&'a [u8]);

impl<'a> Value<'a> {
    fn parse<T: DeserializeOwned>(self) -> Option<T> {
        match self.0 {
            b"null" => None,
            long if long.len() > FAILURE_BYTES_MAX => None,
            plain if memchr(b'\\', plain).is_none() => serde_json::from_slice(plain).ok(),
            escaped => {
                let json: String =
                    serde_json::from_slice(&[b"\"", escaped, b"\""].concat()).ok()?;
                serde_json::from_str(&json).ok()
            }
        }
    }

    fn text(self) -> Option<Cow<'a, str>> {
        let inside = self.0.strip_prefix(br#"\""#).and_then(|rest| rest.strip_suffix(br#"\""#));
        match inside.filter(|inside| memchr(b'\\', inside).is_none()) {
            Some(plain) => Some(cut(str::from_utf8(plain).ok()?).into()),
            None => Some(cut(&self.parse::<String>()?).to_owned().into()),
        }
    }

    fn seconds(self) -> Option<Micros> {
        self.parse::<f64>().filter(|&it| it > 0.0).map(|it| (it * SECOND as f64) as Micros)
    }

    /// A failure is JSON in a string once more. `None` if there is no failure
    fn class(self) -> Option<Box<str>> {
        #[derive(Deserialize)]
        struct Failure {
            class: String,
        }
        memmem::find(self.0, br#"\""#)?;
        let failure = self.parse::<String>().and_then(|it| serde_json::from_str(&it).ok());
        Some(failure.map_or("an exception".into(), |it: Failure| cut(&it.class).into()))
    }
}

pub(crate) fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(TEXT_BYTES_MAX)]
}

#[cfg(test)]
mod tests {
    use arneb_oslo::envelope::seal;
    use fastrand::Rng;
    use serde_json::{Value, json};

    use super::*;

    fn text(rng: &mut Rng) -> String {
        let pieces =
            ["\"", "\\", "{", "}", "[", "]", ":", ",", " ", "é", "\n", "method", "_msg_id"];
        (0..rng.usize(..6)).map(|_| pieces[rng.usize(..pieces.len())]).collect()
    }

    /// Any JSON, full of what could be mistaken for the payload's own members
    fn noise(rng: &mut Rng, depth: u8) -> Value {
        match rng.u8(..if depth == 0 { 3 } else { 6 }) {
            0 => Value::Null,
            1 => rng.i32(..).into(),
            2 => text(rng).into(),
            3 => (0..rng.u8(..3)).map(|_| noise(rng, depth - 1)).collect(),
            4 => noise(rng, depth - 1).to_string().into(),
            _ => json!({"method": "secret", "_msg_id": "secret", text(rng): noise(rng, depth - 1)}),
        }
    }

    /// A body with these members in any order, spaced as Rust, Python or a person would
    fn body(rng: &mut Rng, members: Value) -> Vec<u8> {
        let (comma, colon) = [(",", ":"), (", ", ": "), ("\n,\t", " :\n")][rng.usize(..3)];
        let member = |(key, value): (&String, &Value)| format!("{}{colon}{value}", json!(key));
        let mut members: Vec<_> = members.as_object().unwrap().iter().map(member).collect();
        rng.shuffle(&mut members);
        let payload = format!("{{{}}}", members.join(comma));
        match rng.bool() {
            true => seal(&payload),
            false => {
                format!(r#"{{"oslo.message": {}, "oslo.version": "2.0"}}"#, json!(payload)).into()
            }
        }
    }

    #[test]
    fn a_request_is_read_as_a_parser_would_whatever_its_arguments_hold() {
        for rng in (0..2000).map(Rng::with_seed).collect::<Vec<_>>().iter_mut() {
            let (method, msg_id, request_id) = (text(rng), text(rng), text(rng));
            let members = json!({
                "method": method, "_msg_id": msg_id, "_reply_q": "reply_1", "_timeout": 2.5,
                "_context_request_id": request_id, "_context_global_request_id": null,
                "args": {"a": noise(rng, 3)}, "_context_roles": noise(rng, 3),
            });
            let body = body(rng, members);
            let expected = Request {
                method: method.into(),
                msg_id: msg_id.into(),
                reply_queue: "reply_1".into(),
                request_id: request_id.into(),
                global_request_id: "".into(),
                monitor: Some(2_500_000),
            };
            assert_eq!(glance(&body), Some(Glance::Request(expected)), "{}", body.escape_ascii());
        }
    }

    #[test]
    fn a_reply_gives_its_call_its_end_and_the_class_of_its_failure() {
        for rng in (0..2000).map(Rng::with_seed).collect::<Vec<_>>().iter_mut() {
            let (class, ending) = (rng.bool().then(|| text(rng)), rng.bool());
            let failure =
                class.as_ref().map(|it| json!({"class": it, "args": noise(rng, 2)}).to_string());
            let members = json!({"result": noise(rng, 3), "failure": failure, "ending": ending, "_msg_id": "1"});
            let body = body(rng, members);
            let is_final = ending || class.is_some();
            let expected = Reply { msg_id: "1".into(), is_final, failure: class.map(Into::into) };
            assert_eq!(glance(&body), Some(Glance::Reply(expected)), "{}", body.escape_ascii());
        }
    }

    #[test]
    fn a_damaged_body_never_panics() {
        for rng in (0..5000).map(Rng::with_seed).collect::<Vec<_>>().iter_mut() {
            let members =
                json!({"method": text(rng), "failure": text(rng), "_msg_id": noise(rng, 2)});
            let mut body = body(rng, members);
            for _ in 0..rng.usize(1..4) {
                let at = rng.usize(..body.len());
                match rng.bool() {
                    true => body[at] = b"\"\\{}[]:,\xff"[rng.usize(..9)],
                    false => _ = body.remove(at),
                }
            }
            if let Some(Glance::Request(request)) = glance(&body) {
                assert!(request.method.len() <= TEXT_BYTES_MAX);
            }
        }
    }

    #[test]
    fn only_requests_and_replies_are_read() {
        let notification = seal(r#"{"event_type": "volume.create", "payload": {"method": "m"}}"#);
        for body in [&notification, &seal("[]"), &seal(r#"{"method": 7}"#), &b"{\"oslo."[..]] {
            assert_eq!(glance(body), None);
        }
        let with_nan = seal(r#"{"method": "m", "args": {"x": NaN}}"#);
        let cast = Request { method: "m".into(), ..Request::default() };
        assert_eq!(glance(&with_nan), Some(Glance::Request(cast)));
    }
}
