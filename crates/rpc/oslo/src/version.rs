use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::DecodeError;

/// The version of an interface or of an object: `MAJOR.MINOR`, and rarely `.REVISION`
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Version {
    /// Rises when old senders stop working
    pub major: u32,
    /// Rises when something is added
    pub minor: u32,
    /// Rises when something is added on a stable branch
    pub revision: u32,
}

impl Version {
    /// What a request or an endpoint without a version has
    pub const DEFAULT: Self = Self::new(1, 0);

    /// Returns `major.minor`
    pub const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor, revision: 0 }
    }

    /// Reads `"3.12"` or `"3.12.1"`, also at compile time
    pub const fn parse(text: &str) -> Option<Self> {
        let mut parts = [0; 3];
        let (mut count, mut rest) = (0, text);
        loop {
            let mut length = 0;
            while length < rest.len() && rest.as_bytes()[length].is_ascii_digit() {
                length += 1;
            }
            let (digits, tail) = rest.split_at(length);
            let Ok(part) = u32::from_str_radix(digits, 10) else { return None };
            parts[count] = part;
            count += 1;
            match (tail.as_bytes(), count) {
                ([], 2 | 3) => {
                    return Some(Self { major: parts[0], minor: parts[1], revision: parts[2] });
                }
                ([b'.', ..], 1 | 2) => rest = tail.split_at(1).1,
                _ => return None,
            }
        }
    }

    /// Tells whether an implementation of this version can serve a request for `wanted`
    pub const fn supports(self, wanted: Self) -> bool {
        self.major == wanted.major
            && (self.minor > wanted.minor
                || self.minor == wanted.minor && self.revision >= wanted.revision)
    }
}

impl FromStr for Version {
    type Err = DecodeError;

    fn from_str(text: &str) -> Result<Self, DecodeError> {
        Self::parse(text)
            .ok_or_else(|| DecodeError::invalid("version", "expected MAJOR.MINOR, such as 1.0"))
    }
}

impl TryFrom<String> for Version {
    type Error = DecodeError;

    fn try_from(text: String) -> Result<Self, DecodeError> {
        text.parse()
    }
}

impl From<Version> for String {
    fn from(version: Version) -> Self {
        version.to_string()
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.revision {
            0 => write!(f, "{}.{}", self.major, self.minor),
            revision => write!(f, "{}.{}.{revision}", self.major, self.minor),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_has_two_or_three_numbers() {
        for good in ["1.0", "3.12", "2.5.1"] {
            assert_eq!(good.parse::<Version>().unwrap().to_string(), good);
        }
        for bad in ["", "1", "1.", ".1", "1.x", "1.2.3.4", "1.-2", "1.+2", "1.99999999999", "1.é"]
        {
            assert_eq!(Version::parse(bad), None, "{bad}");
        }
    }

    #[test]
    fn a_version_supports_its_own_major_up_to_itself() {
        let supports =
            |wanted| Version::parse("2.10.1").unwrap().supports(Version::parse(wanted).unwrap());
        assert!(["2.0", "2.9.7", "2.10", "2.10.1"].into_iter().all(supports));
        assert!(!["1.0", "3.0", "2.11", "2.10.2"].into_iter().any(supports));
    }
}
