use std::fmt;
use std::str::FromStr;

use crate::Error;

/// A host and a backend together must fit in the 255 bytes of a queue's name
const BYTES_MAX: usize = 100;

/// The name of a host, a backend or a zone, which is safe in a path and in a queue's name
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name(String);

impl Name {
    /// Returns its text
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let is_plain = text.len() <= BYTES_MAX
            && text.starts_with(|first: char| first.is_ascii_alphanumeric())
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._:-".contains(&byte));
        if is_plain { Ok(Self(text.into())) } else { Err(Error::Name(text.into())) }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn name_cannot_leave_its_folder_or_split_a_host() {
        for bad in ["", "..", "../a", "a/b", "-a", "a@b", "a#b", "a b", "ä", &"a".repeat(101)] {
            assert!(bad.parse::<Name>().is_err(), "{bad}");
        }
        assert!("rbd:node-1.example_2".parse::<Name>().is_ok());
    }
}
