//! One key with its value, and the kinds of value that there are.

use arneb_settings::Origin;

use crate::{Error, parse_size};

/// It has no `Debug`, since its value may be a password
#[derive(Clone)]
pub(crate) struct Entry {
    /// What the key is called where it is written
    pub(crate) name: String,
    pub(crate) value: String,
    pub(crate) origin: Origin,
}

impl Entry {
    pub(crate) fn error(&self, problem: impl AsRef<str>) -> Error {
        self.origin.error_about(&self.name, problem.as_ref())
    }

    /// Whether the value is this word, in any case
    pub(crate) fn is(&self, word: &str) -> bool {
        self.value.eq_ignore_ascii_case(word)
    }

    pub(crate) fn one_of<'a>(&self, words: &[&'a str]) -> Result<&'a str, Error> {
        let found = words.iter().find(|word| self.is(word));
        found.copied().ok_or_else(|| self.error(format!("expected one of {}", words.join(", "))))
    }

    pub(crate) fn boolean(&self) -> Result<bool, Error> {
        Ok(self.one_of(&["true", "false"])? == "true")
    }

    pub(crate) fn integer(&self) -> Result<u64, Error> {
        self.value.parse().map_err(|_| self.error("expected a whole number from 0"))
    }

    /// `None` for no limit
    pub(crate) fn limit(&self) -> Result<Option<u64>, Error> {
        let is_endless = ["infinity", "undefined", "unlimited"].iter().any(|word| self.is(word));
        if is_endless { Ok(None) } else { self.integer().map(Some) }
    }

    pub(crate) fn port(&self) -> Result<u16, Error> {
        self.value.parse().map_err(|_| self.error("expected a port from 0 to 65535"))
    }

    pub(crate) fn fraction(&self) -> Result<f64, Error> {
        let number = self.value.parse().ok().filter(|it: &f64| it.is_finite() && *it >= 0.0);
        number.ok_or_else(|| self.error("expected a number from 0, such as 0.6"))
    }

    /// A limit of memory or disk, where a `KB` has 1000 bytes
    pub(crate) fn size(&self) -> Result<u64, Error> {
        parse_size(&self.value).ok_or_else(|| self.error("expected a size, such as 512MB or 2GiB"))
    }

    /// One of cuttlefish's own sizes, where a `KB` has 1024 bytes
    pub(crate) fn binary_size(&self) -> Result<u64, Error> {
        let unit = self.value.strip_suffix(['B', 'b']).filter(|it| !it.ends_with('i'));
        let value = unit.map_or_else(|| self.value.clone(), |start| format!("{start}i"));
        Self { value, ..self.clone() }.size()
    }
}
