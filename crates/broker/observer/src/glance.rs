//! Picks a few fields out of a body, without unescaping or parsing the rest.
//!
//! The payload is JSON inside a JSON string. Parsing both layers would cost a good part of what
//! the whole call costs, so its members are found where they lie. They are walked from the back,
//! where a reply has all but its result: a large result is never walked.

use std::borrow::Cow;

use memchr::{memchr, memmem, memrchr};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::{Micros, SECOND};

/// Longer names and ids are cut to this
pub(crate) const TEXT_BYTES_MAX: usize = 128;
/// Only so much of a failure is searched for its class; Python's tracebacks are far shorter
const FAILURE_BYTES_MAX: usize = 256 << 10;
/// Stands for the class of a failure that cannot be read
pub(crate) const UNKNOWN_CLASS: &str = "an exception";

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
    let [mut method, mut msg_id, mut reply_queue, mut monitor] = [None; 4];
    let [mut request_id, mut global_request_id, mut failure, mut ending] = [None; 4];
    for (key, value) in Members(payload(body).filter(|it| !has_disguise(it))?) {
        let field = match key {
            b"method" => &mut method,
            b"_msg_id" => &mut msg_id,
            b"_reply_q" => &mut reply_queue,
            b"_timeout" => &mut monitor,
            b"_context_request_id" => &mut request_id,
            b"_context_global_request_id" => &mut global_request_id,
            b"failure" => &mut failure,
            b"ending" => &mut ending,
            _ => continue,
        };
        // Of a repeated key the last counts, as in Python.
        field.get_or_insert(value);
        if method.is_none() && failure.and(ending).and(msg_id).is_some() {
            break;
        }
    }
    let [msg_id, reply_queue, request_id, global_request_id] =
        [msg_id, reply_queue, request_id, global_request_id]
            .map(|field| field.and_then(Value::text).unwrap_or_default());
    if let Some(method) = method {
        let (method, monitor) = (method.text()?, monitor.and_then(Value::seconds));
        let request =
            Request { method, msg_id, reply_queue, request_id, global_request_id, monitor };
        return Some(Glance::Request(request));
    }
    let failure = failure.filter(|_| !msg_id.is_empty())?.class();
    let is_final = failure.is_some() || ending.is_some_and(|it| it.parse() == Some(true));
    Some(Glance::Reply(Reply { msg_id, is_final, failure }))
}

/// What is between the payload's braces, still escaped. The envelope's keys come in either order
fn payload(body: &[u8]) -> Option<&[u8]> {
    const VERSION: &[&str] = &[r#""oslo.version""#, ":", r#""2.0""#];
    let members = before(after(body, &["{"])?, &["}"])?;
    let message = match after(members, VERSION) {
        Some(rest) => after(rest, &[","])?,
        None => before(before(members, VERSION)?, &[","])?,
    };
    before(after(message, &[r#""oslo.message""#, ":", "\"{"])?, &["}\""])
}

/// What follows these tokens at the start, however they are spaced
fn after<'a>(text: &'a [u8], tokens: &[&str]) -> Option<&'a [u8]> {
    tokens.iter().try_fold(text, |rest, it| rest.trim_ascii_start().strip_prefix(it.as_bytes()))
}

/// What precedes these tokens at the end
fn before<'a>(text: &'a [u8], tokens: &[&str]) -> Option<&'a [u8]> {
    tokens.iter().try_rfold(text, |rest, it| rest.trim_ascii_end().strip_suffix(it.as_bytes()))
}

/// Tells whether a `\u` escape of either layer stands for punctuation or for a letter of a key.
/// No peer writes one, and the walk would take it for other text
fn has_disguise(payload: &[u8]) -> bool {
    memmem::find_iter(payload, br"\u00").any(|at| {
        let backslashes = payload[..=at].iter().rev().take_while(|&&byte| byte == b'\\').count();
        let digits = payload.get(at + 4..at + 6).and_then(|it| str::from_utf8(it).ok());
        let byte = digits.and_then(|it| u8::from_str_radix(it, 16).ok());
        backslashes % 4 != 0
            && byte.is_some_and(|it| it.is_ascii_alphanumeric() || br#"_"\{}[]:,"#.contains(&it))
    })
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
        Some(failure.map_or(UNKNOWN_CLASS.into(), |it: Failure| cut(&it.class).into()))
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
    use crate::fuzzing::check_glance;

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
    fn a_damaged_body_is_read_as_a_parser_would_or_not_at_all() {
        let mut compared_count = 0;
        for rng in &mut (0..10_000).map(Rng::with_seed).collect::<Vec<_>>() {
            let kind = ["method", "ending"][rng.usize(..2)];
            let members =
                json!({kind: text(rng), "failure": null, "_msg_id": "1", "args": noise(rng, 2)});
            let mut body = body(rng, members);
            for _ in 0..rng.usize(1..3) {
                let at = rng.usize(..body.len());
                match rng.u8(..4) {
                    0 => body[at] = b"\"\\{}[]:,\xff"[rng.usize(..9)],
                    1 => _ = body.remove(at),
                    layer => {
                        let escape =
                            format!("{}u{:04x}", r"\".repeat(layer as usize - 1), body[at]);
                        body.splice(at..=at, escape.bytes());
                    }
                }
            }
            compared_count += usize::from(check_glance(&body));
        }
        assert!(compared_count > 500, "only {compared_count} were both valid and read");
    }

    #[test]
    fn an_argument_is_never_taken_for_the_method() {
        let disguised_braces = r#"{"oslo.version": "2.0", "oslo.message":
            "{\"args\": \u007b\"method\": \"secret\"\u007d}"}"#;
        let bare = r#"{"method": "m", "args": {"oslo.message": "{\"method\": \"secret\"}"}}"#;
        assert_eq!([disguised_braces, bare].map(|it| glance(it.as_bytes())), [None, None]);
    }

    #[test]
    fn the_last_of_a_repeated_key_counts_and_escapes_in_text_are_harmless() {
        let body =
            seal(r#"{"method": "first", "args": {"a": "\\u0022 \u003c"}, "method": "\u00e9"}"#);
        let cast = Request { method: "é".into(), ..Request::default() };
        assert_eq!(glance(&body), Some(Glance::Request(cast)));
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
