//! The rights that a token carries.

use serde::{Deserialize, Serialize};

use crate::Right;

/// One right on the queues and exchanges that it matches
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Scope {
    /// Which
    pub right: Right,
    /// In these vhosts
    pub vhost: Wildcard,
    /// With these names
    pub name: Wildcard,
    /// On a topic exchange, for these routing keys
    pub key: Wildcard,
}

/// Literal pieces, with any text between each two
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Wildcard(pub Vec<String>);

impl Wildcard {
    /// Whether it matches all of `text`
    pub fn matches(&self, text: &str) -> bool {
        let [first, between @ .., last] = &self.0[..] else {
            return self.0.first().is_some_and(|only| only == text);
        };
        let inside = text.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
        let skip = |rest: &'_ str, piece: &String| rest.find(piece).map(|at| at + piece.len());
        inside.is_some_and(|mut rest| {
            between
                .iter()
                .all(|piece| skip(rest, piece).inspect(|&at| rest = &rest[at..]).is_some())
        })
    }

    pub(crate) fn matches_all(&self) -> bool {
        self.0.len() > 1 && self.0.iter().all(String::is_empty)
    }

    fn in_vhost(&self, vhost: &str) -> Self {
        Self(self.0.iter().map(|piece| piece.replace("{vhost}", vhost)).collect())
    }
}

impl Scope {
    /// With `{vhost}` filled in; `None` if it is not for this vhost
    pub(crate) fn in_vhost(&self, vhost: &str) -> Option<Self> {
        self.vhost.matches(vhost).then(|| Self {
            name: self.name.in_vhost(vhost),
            key: self.key.in_vhost(vhost),
            ..self.clone()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_matches_the_whole_text_and_uses_no_byte_twice() {
        for (pattern, text, matches) in [
            ("*", "", true),
            ("a", "a", true),
            ("a", "ab", false),
            ("a*", "ba", false),
            ("a*a", "a", false),
            ("a*b*b", "ab", false),
            ("a*b*c", "a-c-b-c", true),
            ("*.b.*", "a.b.c", true),
        ] {
            let wildcard = Wildcard(pattern.split('*').map(String::from).collect());
            assert_eq!(wildcard.matches(text), matches, "{pattern} on {text}");
        }
    }
}
