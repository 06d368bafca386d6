//! Judges the keys that no setting stands for.

mod table;

use super::log::level_in;
use super::{Mapper, Result};
use crate::Error;
use crate::conf::{Entry, words};
use table::{Kind, RULES, Rule};

/// So many wrong keys are named at once
const NAMED_COUNT_MAX: usize = 20;

impl Mapper<'_> {
    pub(super) fn judge_the_rest(&mut self) -> Result {
        let mut rules = Vec::new();
        for (patterns, rule) in RULES {
            rules.extend(patterns.split_whitespace().flat_map(expand).map(|it| (it, rule)));
        }
        let mut errors = Vec::new();
        for (key, entry) in self.conf.take_rest() {
            let words = words(&key);
            let verdict = match rules.iter().find(|(pattern, _)| matches(pattern, &words)) {
                Some((_, rule)) => self.apply(rule, &entry),
                None => Err(self.unknown(&key, &entry, rules.iter().map(|(pattern, _)| pattern))),
            };
            errors.extend(verdict.err());
            if errors.len() == NAMED_COUNT_MAX {
                break;
            }
        }
        if errors.is_empty() { Ok(()) } else { Err(Error::Several(errors)) }
    }

    fn apply(&mut self, rule: &Rule, entry: &Entry) -> Result {
        let reason = match *rule {
            Rule::Passed(kind, reason) => check(kind, entry).map(|()| reason)?,
            Rule::Lacking { unless, .. } if unless.iter().any(|word| entry.is(word)) => {
                table::HOLDS
            }
            Rule::Lacking { what, unless: [] } => return Err(entry.error(format!("Arneb {what}"))),
            Rule::Lacking { what, unless: [harmless, ..] } => {
                return Err(entry.error(format!("Arneb {what}, so this can only be {harmless}")));
            }
            // Enabling it would have stopped the start, so RabbitMQ would ignore the key too.
            Rule::OfPlugin if self.node.is_some() => "its plugin is not enabled",
            Rule::OfPlugin => return Err(entry.error("it belongs to a plugin that Arneb lacks")),
        };
        self.pass_over(entry, reason);
        Ok(())
    }

    fn unknown<'a>(
        &'a self,
        key: &str,
        entry: &Entry,
        patterns: impl Iterator<Item = &'a String>,
    ) -> Error {
        const NAMED_CHARS_MAX: usize = 80;
        let [key, name] =
            [key, &entry.name].map(|it| String::from_iter(it.chars().take(NAMED_CHARS_MAX)));
        let known = self.conf.asked.iter().chain(patterns).filter(|it| !it.ends_with("**"));
        let lowercase = key.to_lowercase();
        let (start, last_word) = lowercase.rsplit_once('.').unwrap_or((&lowercase, "1"));
        // A name of the user's own, as in `listeners.tcp.NAME`, is like any other.
        let guesses = known.map(|pattern| match pattern.strip_suffix(".*") {
            Some(prefix) => (strsim::sorensen_dice(start, prefix), format!("{prefix}.{last_word}")),
            None => (strsim::sorensen_dice(&lowercase, pattern), pattern.clone()),
        });
        entry.origin.error(match guesses.max_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((0.6.., nearest)) => format!("unknown key {name}; did you mean {nearest}?"),
            _ => format!("unknown key {name}"),
        })
    }
}

fn check(kind: Kind, entry: &Entry) -> Result {
    match kind {
        Kind::Any => Ok(()),
        Kind::Boolean => entry.boolean().map(drop),
        Kind::Integer if entry.is("off") => Ok(()),
        Kind::Integer => entry.limit().map(drop),
        Kind::Fraction => entry.fraction().map(drop),
        Kind::Size => entry.binary_size().map(drop),
        Kind::Level => level_in(entry).map(drop),
        Kind::OneOf(words) => entry.one_of(words).map(drop),
    }
}

/// `a.{b,c}` is `a.b` and `a.c`
fn expand(pattern: &str) -> Vec<String> {
    let braces =
        pattern.split_once('{').and_then(|(start, rest)| Some((start, rest.split_once('}')?)));
    let Some((start, (choices, end))) = braces else { return vec![pattern.into()] };
    choices.split(',').flat_map(|choice| expand(&format!("{start}{choice}{end}"))).collect()
}

/// `*` is any one word, and a last `**` is one or more
fn matches(pattern: &str, words: &[String]) -> bool {
    let mut words = words.iter();
    for part in pattern.split('.') {
        match (part, words.next()) {
            ("**", Some(_)) => return true,
            (part, Some(word)) if part == "*" || part == word => {}
            _ => return false,
        }
    }
    words.next().is_none()
}
