//! The keys of `rabbitmq.conf`, gathered from all the files that can set them.

mod classic;
mod entry;
mod files;
mod syntax;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

pub(crate) use entry::Entry;

use crate::Error;

const KEY_COUNT_MAX: usize = 10_000;

/// The keys that nothing has taken yet. A dot within one of a key's words is written `\.`
#[derive(Default)]
pub(crate) struct Conf {
    /// With the place of each among all that were set
    entries: BTreeMap<String, (usize, Entry)>,
    set_count: usize,
    /// Those that have been read
    pub(crate) files: Vec<PathBuf>,
    /// The keys that were asked for, from which one is suggested for a key that is unknown
    pub(crate) asked: BTreeSet<String>,
}

impl Conf {
    /// The last value of a key wins
    fn set(&mut self, key: String, entry: Entry) -> Result<(), Error> {
        self.set_count += 1;
        if self.set_count > KEY_COUNT_MAX {
            return Err(entry.origin.error("there are more than 10,000 keys"));
        }
        self.entries.insert(key, (self.set_count, entry));
        Ok(())
    }

    /// Whether there is this key, or one that begins with it and a dot
    pub(crate) fn has(&self, prefix: &str) -> bool {
        self.first_under(prefix).is_some()
    }

    /// The first such key that was set. It is not taken
    pub(crate) fn first_under(&self, prefix: &str) -> Option<Entry> {
        self.under(prefix).min_by_key(|(place, _)| place).map(|(_, entry)| entry.clone())
    }

    /// All such keys, which are not taken
    pub(crate) fn peek_list(&self, prefix: &str) -> Vec<Entry> {
        self.under(prefix).map(|(_, entry)| entry.clone()).collect()
    }

    fn under(&self, prefix: &str) -> impl Iterator<Item = &(usize, Entry)> {
        self.entries.iter().filter(move |(key, _)| rest_of(key, prefix).is_some()).map(|(_, it)| it)
    }

    pub(crate) fn take(&mut self, key: &str) -> Option<Entry> {
        self.asked.insert(key.into());
        self.entries.remove(key).map(|(_, entry)| entry)
    }

    /// Takes each `PREFIX.NAME`, and returns it with its name. Numbers come in their order
    pub(crate) fn take_each(&mut self, prefix: &str) -> Vec<(String, Entry)> {
        self.asked.insert(format!("{prefix}.*"));
        let name = |key: &str| {
            let name = rest_of(key, prefix)?.strip_prefix('.')?;
            (words(name).len() == 1 && !name.is_empty()).then(|| name.replace("\\.", "."))
        };
        let taken = self.entries.extract_if(.., |key, _| name(key).is_some());
        let mut taken = Vec::from_iter(taken.filter_map(|(key, it)| Some((name(&key)?, it))));
        taken.sort_by_key(|(name, (place, _))| (name.parse::<u64>().ok(), *place));
        taken.into_iter().map(|(name, (_, entry))| (name, entry)).collect()
    }

    /// Takes the key and all that are under it, and returns each with what follows `prefix`
    pub(crate) fn take_under(&mut self, prefix: &str) -> Vec<(String, Entry)> {
        let taken = self.entries.extract_if(.., |key, _| rest_of(key, prefix).is_some());
        taken.map(|(key, (_, entry))| (key[prefix.len()..].into(), entry)).collect()
    }

    /// As [`Self::take_each`], where the names mean nothing
    pub(crate) fn take_list(&mut self, prefix: &str) -> Vec<Entry> {
        self.take_each(prefix).into_iter().map(|(_, entry)| entry).collect()
    }

    /// Takes all that is left, in the order in which it was set
    pub(crate) fn take_rest(&mut self) -> Vec<(String, Entry)> {
        let mut rest = Vec::from_iter(std::mem::take(&mut self.entries));
        rest.sort_by_key(|(_, (place, _))| *place);
        rest.into_iter().map(|(key, (_, entry))| (key, entry)).collect()
    }
}

/// What follows the whole words `prefix` in `key`: nothing, or a dot and more
fn rest_of<'a>(key: &'a str, prefix: &str) -> Option<&'a str> {
    key.strip_prefix(prefix).filter(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// The words of a key, with `_` for an escaped dot
pub(crate) fn words(key: &str) -> Vec<String> {
    key.replace("\\.", "_").split('.').map(String::from).collect()
}
