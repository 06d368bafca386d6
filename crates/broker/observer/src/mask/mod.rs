//! Hides the passwords, tokens and keys in a message that is about to be shown.
//!
//! It hides what oslo.utils keeps out of logs: `json` does the work of its `mask_dict_password`,
//! and `text` that of its `mask_password`. All other bytes stay as they are.

mod json;
mod text;

use std::borrow::Cow;
use std::ops::Range;

use arneb_core::Message;
use arneb_oslo::{Compression, DecodeError};
use serde_json::Value;

const MASK: &[u8] = b"***";
/// How many layers of JSON inside a JSON string are looked into. A deeper one is masked whole
const LAYERS_MAX: usize = 8;
/// kombu's compressions other than gzip and bzip2
const UNREADABLE: [&str; 3] = ["application/x-brotli", "application/x-lzma", "application/zstd"];

/// The body, with `***` for each secret
///
/// A compressed body that holds a secret comes back decompressed. That uses up `allowance_bytes`,
/// and a body that they do not suffice for is masked whole. So is one in a compression that kombu
/// has and Arneb cannot read.
pub fn mask_body<'a>(message: &'a Message, allowance_bytes: &mut usize) -> Cow<'a, [u8]> {
    let (body, headers) = (message.body(), message.properties().headers.unwrap_or_default());
    let name = headers.get(Compression::HEADER).and_then(|name| name.as_str());
    let compression = name.and_then(|name| Compression::from_header(name).ok());
    let masked = match compression.map(|it| it.inflate_within(body, *allowance_bytes)) {
        None if name.is_some_and(|name| UNREADABLE.contains(&name)) => Some(MASK.into()),
        None => mask(body),
        Some(Ok(inflated)) => {
            *allowance_bytes -= inflated.len();
            mask(&inflated)
        }
        Some(Err(error)) => {
            // It may have cost all that was left, but the bodies after it should have their chance.
            *allowance_bytes /= 2;
            if error == DecodeError::TooLarge { Some(MASK.into()) } else { mask(body) }
        }
    };
    masked.map_or(body.into(), Cow::from)
}

/// The value, with `***` for each secret in it
pub fn mask_value(value: Value) -> Value {
    match mask(value.to_string().as_bytes()) {
        Some(masked) => serde_json::from_slice(&masked).unwrap_or_default(),
        None => value,
    }
}

/// `None` if there is nothing to hide
pub(crate) fn mask(body: &[u8]) -> Option<Vec<u8>> {
    mask_layer(body, 0)
}

/// `layer` counts the JSON strings that `bytes` came out of
fn mask_layer(bytes: &[u8], layer: usize) -> Option<Vec<u8>> {
    if !text::may_hold_secret(bytes) {
        None
    } else if layer > LAYERS_MAX {
        Some(MASK.into())
    } else if json::is_json(bytes) {
        json::mask(bytes, |string| mask_layer(string, layer + 1))
    } else {
        text::mask(bytes)
    }
}

/// A copy of some bytes, made from front to back, in which ranges are replaced
struct Rewrite<'a> {
    original: &'a [u8],
    /// What `original[..copied]` has become
    output: Vec<u8>,
    copied: usize,
}

impl<'a> Rewrite<'a> {
    fn new(original: &'a [u8]) -> Self {
        Self { original, output: Vec::new(), copied: 0 }
    }

    fn replace(&mut self, range: Range<usize>, with: &[u8]) {
        self.output.extend_from_slice(&self.original[self.copied..range.start]);
        self.output.extend_from_slice(with);
        self.copied = range.end;
    }

    /// `None` if nothing was replaced
    fn finish(mut self) -> Option<Vec<u8>> {
        (self.copied > 0).then(|| {
            self.output.extend_from_slice(&self.original[self.copied..]);
            self.output
        })
    }
}

#[cfg(test)]
mod tests {
    use arneb_amqp::{Properties, TableBuf, Value};
    use arneb_oslo::envelope::seal;
    use serde_json::json;

    use super::*;

    fn body(token: &str) -> Vec<u8> {
        let nested = json!({"auth_token": token}).to_string();
        let args = json!({"auth_token": null, "context": nested, "name": "auth_token"});
        seal(&json!({"_context_auth_token": token, "args": args, "method": "m"}).to_string())
    }

    #[test]
    fn a_token_is_masked_at_every_depth_and_the_rest_is_kept() {
        for token in ["gAAAAABl", "", r#"with "quotes" and \"#, r#""auth_token": "x"#] {
            assert_eq!(mask(&body(token)), Some(body("***")), "{token}");
        }
        assert_eq!(mask(br#"{"auth_token": null}"#), None);
    }

    #[test]
    fn a_body_that_is_cut_short_anywhere_shows_no_part_of_a_token() {
        let whole = body(r#"Z"Z\Z Z"#);
        for len in 0..whole.len() {
            let cut = &whole[..len];
            let shown = mask(cut).unwrap_or(cut.into());
            assert!(!shown.contains(&b'Z'), "{}", shown.escape_ascii());
        }
    }

    #[test]
    fn a_key_that_names_a_secret_hides_any_value_but_an_object() {
        let value = |text: &str, number, list| {
            json!({
                "adminPass": text, "admin_password": text, "X-Auth-Token": text, "secret_uuid": text,
                "data": [{"auth_password": number, "auth_username": "nova", "private_keys": list}],
                "token": {"name": "token", "passphrase": text, "url": "http://glance?token="},
                "failure": format!("ran: login --password {text} --user nova"),
            })
        };
        assert_eq!(
            mask_value(value("hunter2", json!(1234), json!(["a", {"b": "]"}]))),
            value("***", json!("***"), json!("***"))
        );
    }

    #[test]
    fn what_cannot_be_looked_into_is_masked_whole() {
        assert_eq!(mask(br#"["\ud800 token=a", "b"]"#).unwrap(), br#"["***", "b"]"#);
        let wrap = |text: &str| {
            (0..=LAYERS_MAX).fold(text.into(), |it: String, _| json!([it]).to_string())
        };
        assert_eq!(mask(wrap("a token").as_bytes()).unwrap(), wrap("***").as_bytes());
    }

    fn compressed(name: &str, body: &[u8]) -> Message {
        let headers: TableBuf = [(Compression::HEADER, Value::from(name))].into_iter().collect();
        let properties = Properties { headers: Some(headers.as_table()), ..Properties::default() };
        Message::new(b"", b"q", &properties, &properties.to_vec(), body).unwrap()
    }

    #[test]
    fn compression_hides_no_token() {
        let deflated = Compression::Gzip.deflate(&body("gAAAAABl"));
        let message = compressed(Compression::Gzip.header(), &deflated);
        let mut allowance_bytes = body("gAAAAABl").len();
        assert_eq!(mask_body(&message, &mut allowance_bytes), body("***"));
        assert_eq!(mask_body(&message, &mut allowance_bytes), MASK);
    }

    #[test]
    fn a_body_that_kombu_compressed_in_another_way_is_masked_whole() {
        assert_eq!(mask_body(&compressed("application/zstd", b"opaque"), &mut 1000), MASK);
        assert_eq!(mask_body(&compressed("none", b"plain"), &mut 1000), &b"plain"[..]);
    }
}
