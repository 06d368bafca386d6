//! From a verified token's claims to a user's name, tags and rights.

use std::time::SystemTime;

use arneb_auth::{Basis, Pass, Right, Scope, Wildcard};
use arneb_rabbitmq_files::logins::Oauth2;
use percent_encoding::percent_decode_str;
use serde_json::Value;

/// How far the issuer's clock may be ahead. A token's end has no such allowance
const SKEW_SECONDS: f64 = 60.0;

pub(super) fn check_start(claims: &Value) -> Result<(), String> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
    let is_early = claims["nbf"].as_f64().is_some_and(|start| start > now + SKEW_SECONDS);
    if is_early { Err("it is not valid yet".into()) } else { Ok(()) }
}

pub(super) fn pass_of(claims: &Value, settings: &Oauth2) -> Option<Pass> {
    let keys =
        settings.preferred_username_claims.iter().map(String::as_str).chain(["sub", "client_id"]);
    let user = keys.filter_map(|key| claims[key].as_str()).find(|name| !name.is_empty())?;
    let mut words = Vec::new();
    for key in ["scope", "authorization.permissions.scopes"]
        .into_iter()
        .chain(settings.additional_scopes_keys.iter().map(String::as_str))
    {
        collect_words(claims, key, &settings.resource_server_id, &mut words);
    }
    let meanings = words.into_iter().flat_map(|word| {
        let alias = settings.scope_aliases.iter().find(|(alias, _)| alias == word);
        alias.map_or(word, |(_, scopes)| scopes).split_whitespace()
    });
    let (mut tags, mut scopes) = (Vec::new(), Vec::new());
    for word in meanings {
        match word.strip_prefix(&settings.scope_prefix).and_then(|it| it.split_once(':')) {
            Some(("tag", tag)) => tags.push(tag.into()),
            Some((right, patterns)) => scopes.extend(scope(right, patterns, claims)),
            None => {}
        }
    }
    let expires_at = (claims["exp"].as_f64()? * 1000.0) as u64;
    Some(Pass { user: user.into(), tags, basis: Basis::Token { scopes, expires_at } })
}

/// `path` is a claim's name, or else names with dots between them, each of which may lead into a list
fn collect_words<'a>(value: &'a Value, path: &str, server_id: &str, words: &mut Vec<&'a str>) {
    match value {
        Value::Array(items) => {
            items.iter().for_each(|item| collect_words(item, path, server_id, words))
        }
        Value::String(text) if path.is_empty() => words.extend(text.split_whitespace()),
        Value::Object(fields) => {
            let (first, rest) = match path {
                "" => (server_id, ""),
                _ if fields.contains_key(path) => (path, ""),
                _ => path.split_once('.').unwrap_or((path, "")),
            };
            fields
                .get(first)
                .into_iter()
                .for_each(|inner| collect_words(inner, rest, server_id, words));
        }
        _ => {}
    }
}

/// `patterns` is `VHOST/NAME` or `VHOST/NAME/KEY`
fn scope(right: &str, patterns: &str, claims: &Value) -> Option<Scope> {
    let right = [Right::Configure, Right::Write, Right::Read]
        .into_iter()
        .find(|it| it.to_string() == right)?;
    let (vhost, name, key) = match Vec::from_iter(patterns.split('/'))[..] {
        [vhost, name] => (vhost, name, "*"),
        [vhost, name, key] => (vhost, name, key),
        _ => return None,
    };
    let [vhost, name, key] = [vhost, name, key].map(|pattern| wildcard(pattern, claims));
    Some(Scope { right, vhost, name, key })
}

/// A claim is filled in after the split, so a `*` in it stands for itself
fn wildcard(pattern: &str, claims: &Value) -> Wildcard {
    let fill = |piece: &str| {
        let texts = claims
            .as_object()
            .into_iter()
            .flatten()
            .filter_map(|(key, it)| Some((key, it.as_str()?)));
        let piece = percent_decode_str(piece).decode_utf8_lossy().into_owned();
        texts
            .filter(|_| pattern.contains('{'))
            .fold(piece, |piece, (key, text)| piece.replace(&format!("{{{key}}}"), text))
    };
    Wildcard(pattern.split('*').map(fill).collect())
}
