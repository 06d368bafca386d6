//! Hides the tokens in a body that is about to be shown.

use std::borrow::Cow;

use arneb_core::Message;
use arneb_oslo::{Compression, DecodeError};
use memchr::{memchr_iter, memmem};

const KEY: &[u8] = b"auth_token";
const MASK: &[u8] = b"***";
/// kombu's compressions other than gzip and bzip2
const UNREADABLE: [&str; 3] = ["application/x-brotli", "application/x-lzma", "application/zstd"];

/// The body, with `***` for the value of each JSON key that ends in `auth_token`, however nested
///
/// A compressed body that holds a token comes back decompressed. That uses up `allowance_bytes`,
/// and a body that they do not suffice for is masked whole. So is one in a compression that kombu
/// has and Arneb cannot read.
pub fn mask_tokens<'a>(message: &'a Message, allowance_bytes: &mut usize) -> Cow<'a, [u8]> {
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

/// `None` if there is nothing to hide
pub(crate) fn mask(body: &[u8]) -> Option<Vec<u8>> {
    let (mut masked, mut copied) = (Vec::new(), 0);
    for at in memmem::find_iter(body, KEY).map(|at| at + KEY.len()) {
        if at > copied
            && let Some((start, len)) = string_value(&body[at..])
        {
            masked.extend([&body[copied..at + start], MASK].concat());
            copied = at + start + len;
        }
    }

    (copied > 0).then(|| [&masked, &body[copied..]].concat())
}

/// Where the text of a string value begins after its key's last letter, and its length
fn string_value(after_key: &[u8]) -> Option<(usize, usize)> {
    // Each layer of JSON in a string doubles the backslashes before a quote, and adds one.
    let depth = after_key.iter().take_while(|&&byte| byte == b'\\').count();
    let quote = after_key.get(..=depth).filter(|quote| quote.ends_with(b"\""))?;
    let rest = after_key[quote.len()..].trim_ascii_start().strip_prefix(b":")?;
    let value = rest.trim_ascii_start().strip_prefix(quote)?;
    let is_closing = |&at: &usize| {
        let backslashes = value[..at].iter().rev().take_while(|&&byte| byte == b'\\').count();
        backslashes % (2 * depth + 2) == depth
    };
    let len = memchr_iter(b'"', value).find(is_closing).map_or(value.len(), |at| at - depth);
    Some((after_key.len() - value.len(), len))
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
        assert_eq!(mask(br#"{"auth_token" : "cut sh"#).unwrap(), br#"{"auth_token" : "***"#);
        assert_eq!(mask(br#"{"auth_token": null}"#), None);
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
        assert_eq!(mask_tokens(&message, &mut allowance_bytes), body("***"));
        assert_eq!(mask_tokens(&message, &mut allowance_bytes), MASK);
    }

    #[test]
    fn a_body_that_kombu_compressed_in_another_way_is_masked_whole() {
        assert_eq!(mask_tokens(&compressed("application/zstd", b"opaque"), &mut 1000), MASK);
        assert_eq!(mask_tokens(&compressed("none", b"plain"), &mut 1000), &b"plain"[..]);
    }
}
