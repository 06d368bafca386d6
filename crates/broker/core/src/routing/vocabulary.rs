//! Numbers the words of an exchange's patterns, for as long as any pattern has them.

use foldhash::HashMap;
use slotmap::{SlotMap, new_key_type};

new_key_type! { pub(super) struct WordKey; }

#[derive(Debug, Default)]
pub(super) struct Vocabulary {
    keys: HashMap<Box<[u8]>, WordKey>,
    use_counts: SlotMap<WordKey, usize>,
}

impl Vocabulary {
    #[inline]
    pub(super) fn find(&self, word: &[u8]) -> Option<WordKey> {
        self.keys.get(word).copied()
    }

    pub(super) fn add_use(&mut self, word: &[u8]) -> WordKey {
        let key = *self.keys.entry(word.into()).or_insert_with(|| self.use_counts.insert(0));
        self.use_counts[key] += 1;
        key
    }

    /// Panics if the word is not in use
    pub(super) fn remove_use(&mut self, word: &[u8]) -> WordKey {
        let key = self.keys[word];
        self.use_counts[key] -= 1;
        if self.use_counts[key] == 0 {
            self.use_counts.remove(key);
            self.keys.remove(word);
        }
        key
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_is_forgotten_with_its_last_use() {
        let mut vocabulary = Vocabulary::default();
        let key = vocabulary.add_use(b"compute");
        assert_eq!(vocabulary.add_use(b"compute"), key);
        assert_ne!(vocabulary.add_use(b"volume"), key);

        vocabulary.remove_use(b"compute");
        assert_eq!(vocabulary.find(b"compute"), Some(key));
        vocabulary.remove_use(b"compute");
        assert_eq!(vocabulary.find(b"compute"), None);
        assert_eq!(vocabulary.use_counts.len(), 1);
    }
}
