use std::fmt;

use fancy_regex::{Regex, RegexBuilder};

/// A regular expression over names, for policies and permissions
///
/// As in RabbitMQ it is not anchored, and it may look ahead and behind.
#[derive(Clone)]
pub struct Pattern {
    source: Box<str>,
    /// `None` for the usual spellings of "everything", which then cost nothing to compile or run
    regex: Option<Box<Regex>>,
}

/// Why some text is no [`Pattern`]
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PatternError {
    /// It is longer than [`Pattern::BYTES_MAX`]
    #[error("a pattern of {0} bytes is longer than the limit of {max}", max = Pattern::BYTES_MAX)]
    TooLong(usize),
    /// It is not a regular expression
    #[error("invalid regular expression '{pattern}': {reason}")]
    Invalid {
        /// The text
        pattern: String,
        /// What is wrong with it
        reason: String,
    },
}

impl Pattern {
    /// The longest pattern
    pub const BYTES_MAX: usize = 16 << 10;
    /// A match that needs more backtracking than this counts as a miss
    const BACKTRACKS_MAX: usize = 100_000;

    /// Compiles `source`
    pub fn new(source: &str) -> Result<Self, PatternError> {
        let regex = match source {
            "" | ".*" | "^.*" => None,
            _ if source.len() > Self::BYTES_MAX => return Err(PatternError::TooLong(source.len())),
            _ => match RegexBuilder::new(source).backtrack_limit(Self::BACKTRACKS_MAX).build() {
                Ok(regex) => Some(Box::new(regex)),
                Err(error) => {
                    return Err(PatternError::Invalid {
                        pattern: source.into(),
                        reason: error.to_string(),
                    });
                }
            },
        };
        Ok(Self { source: source.into(), regex })
    }

    /// The source of a pattern that matches `text` letter for letter
    pub fn escape(text: &str) -> String {
        fancy_regex::escape(text).into()
    }

    /// The text that it was made from
    pub fn as_str(&self) -> &str {
        &self.source
    }

    /// Whether it matches anywhere in `name`
    pub fn is_match(&self, name: &str) -> bool {
        self.regex.as_ref().is_none_or(|regex| regex.is_match(name).unwrap_or(false))
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.fmt(f)
    }
}

impl serde::Serialize for Pattern {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.source)
    }
}

impl<'de> serde::Deserialize<'de> for Pattern {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_look_ahead_of_openstack_deployments_works() {
        let pattern = Pattern::new(r"^(?!(amq\.)|(.*_fanout_)|(reply_)).*").unwrap();
        assert!(pattern.is_match("cinder-volume"));
        assert!(!pattern.is_match("scheduler_fanout_3f2a"));
    }
}
