//! Secrets in free text: command lines, settings, XML, Python's `repr`, and JSON that is not whole.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::{MASK, Rewrite};

/// A name that has one of these in it, in any case, is a secret's. They cover oslo.utils 10.4's list
const WORDS: &str = "(?:password|passphrase|admin_?pass|new_pass|sys_pswd|secret|token|configdrive\
    |(?:encrypted|private)_key|(?:fernet|ssl|octaviaheartbeat|pacemakerremoteauth|designaterndc\
    |heatauthencryption|migrationssh|ceph(?:admin|client|manilaclient|mds|mon|rgw))key\
    |cephclusterfsid|rabbitcookie|keystonecredential|barbicansimplecryptokek|swifthashsuffix)";

/// What comes right before a secret, with `WORD` for any of [`WORDS`], and how the secret is found
const FORMS: &[(&str, Extent)] = &[
    // 'password': 'x'
    (r#"WORD[^"']*["']\s*:\s*"#, member),
    // password = x
    (r"WORD\w*\s*=\s*", argument),
    // password 'x'
    (r"WORD\w*\s+", quoted),
    // --password x
    (r"--[\w-]*WORD\w*\s+", argument),
    // password --flag x
    (r"WORD\w*\s*--?[a-z_]+\s+", argument),
    // 'password', '--flag', 'x'
    (r#"WORD\w*["']\s*,\s*'--?[a-z_]+'\s*,\s*"#, quoted),
    // <password>x</password>
    (r"<[\w:-]*WORD\w*>", |rest| bare(rest, |byte| byte == b'<')),
];

/// Where the secret is in the text that follows a form, if there is one
type Extent = fn(&[u8]) -> Option<Range<usize>>;

fn compile(pattern: &str) -> Regex {
    Regex::new(&format!("(?i-u){}", pattern.replace("WORD", WORDS))).expect("it is a pattern")
}

pub(super) fn may_hold_secret(text: &[u8]) -> bool {
    static WORD: LazyLock<Regex> = LazyLock::new(|| compile("WORD"));
    WORD.is_match(text)
}

pub(super) fn mask(text: &[u8]) -> Option<Vec<u8>> {
    static COMPILED: LazyLock<Vec<(Regex, Extent)>> =
        LazyLock::new(|| FORMS.iter().map(|&(form, extent)| (compile(form), extent)).collect());
    COMPILED.iter().fold(None, |masked, (form, extent)| {
        mask_form(masked.as_deref().unwrap_or(text), form, *extent).or(masked)
    })
}

fn mask_form(text: &[u8], form: &Regex, extent: Extent) -> Option<Vec<u8>> {
    let (mut rewrite, mut at) = (Rewrite::new(text), 0);
    while let Some(found) = form.find_at(text, at) {
        at = found.end();
        if let Some(secret) = extent(&text[at..]) {
            rewrite.replace(at + secret.start..at + secret.end, MASK);
            at += secret.end;
        }
    }
    rewrite.finish()
}

/// The inside of a string in either kind of quotes, or all that is left if it is never closed
fn quoted(rest: &[u8]) -> Option<Range<usize>> {
    // Python marks some strings with a letter.
    let letter_len = usize::from(matches!(rest.first()?, b'u' | b'b'));
    // Each layer of JSON in a string doubles the backslashes before a quote, and adds one.
    let escape_len = rest[letter_len..].iter().take_while(|&&byte| byte == b'\\').count();
    let quote = *rest.get(letter_len + escape_len).filter(|byte| b"\"'".contains(byte))?;
    let start = letter_len + escape_len + 1;
    let inside = &rest[start..];
    let is_closing = |&at: &usize| {
        let backslashes = inside[..at].iter().rev().take_while(|&&byte| byte == b'\\').count();
        // A quote in the middle of a word is part of a secret that nobody escaped.
        backslashes % (2 * escape_len + 2) == escape_len
            && !inside.get(at + 1).is_some_and(u8::is_ascii_alphanumeric)
    };
    let end = memchr::memchr_iter(quote, inside).find(is_closing);
    Some(start..start + end.map_or(inside.len(), |at| at - escape_len))
}

fn bare(rest: &[u8], is_end: impl Fn(u8) -> bool) -> Option<Range<usize>> {
    let len = rest.iter().take_while(|&&byte| !is_end(byte)).count();
    (len > 0).then_some(0..len)
}

/// As on a command line
fn argument(rest: &[u8]) -> Option<Range<usize>> {
    quoted(rest).or_else(|| bare(rest, |byte| byte.is_ascii_whitespace()))
}

/// As in a dictionary. A nested one is left to its own keys
fn member(rest: &[u8]) -> Option<Range<usize>> {
    match rest {
        [b'{', ..] | [b'n', b'u', b'l', b'l', ..] | [b'N', b'o', b'n', b'e', ..] => None,
        [b'[', items @ ..] => bare(items, |byte| byte == b']').map(|it| 1..1 + it.end),
        _ => quoted(rest).or_else(|| bare(rest, |byte| b",}\n".contains(&byte))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_hides_its_secret_and_nothing_else() {
        for form in [
            "mysql password=@ db",
            "[db]\nAdminPass2 = @\nuser = nova",
            r#"<disk secret_uuid="@" type='rbd'/>"#,
            "set auth_password '@' now",
            "openstack --os-password @ server list",
            "iscsiadm -n node.session.auth.password -v @ --op update",
            "('node.session.auth.password', '-v', u'@', '--op')",
            "<a><adminPass>@</adminPass><name>b</name></a>",
            "{'new_pass': u'@', 'token': None, 'sslkey': @, 'secrets': [@], 'name': 'b'}",
            r#"{"ratio": NaN, "CephMonKey" : "@", "name": "b"}"#,
        ] {
            let masked = mask(form.replace('@', "hunter2").as_bytes()).unwrap();
            assert_eq!(str::from_utf8(&masked).unwrap(), form.replace('@', "***"));
        }
    }

    #[test]
    fn a_quote_inside_a_secret_does_not_end_it() {
        for secret in [r#"a"b c"#, r"a\' b", "a'b"] {
            let masked = mask(format!("{{'password': '{secret}', 'a': 1}}").as_bytes());
            assert_eq!(masked.unwrap(), b"{'password': '***', 'a': 1}", "{secret}");
        }
    }

    #[test]
    fn prose_about_a_secret_is_kept() {
        assert_eq!(mask(b"The token has expired, and the password is wrong."), None);
    }
}
