//! Numbers the words of an exchange's patterns, for as long as any pattern has them.

use foldhash::HashMap;
use slab::Slab;
use smallvec::SmallVec;

pub(super) type WordKey = u32;

#[derive(Debug, Default)]
pub(super) struct Vocabulary {
    /// A short word lies in the table itself, so finding it follows no pointer
    keys: HashMap<SmallVec<[u8; 16]>, WordKey>,
    use_counts: Slab<usize>,
}

impl Vocabulary {
    #[inline]
    pub(super) fn find(&self, word: &[u8]) -> Option<WordKey> {
        self.keys.get(word).copied()
    }

    pub(super) fn add_use(&mut self, word: &[u8]) -> WordKey {
        let key = *self.keys.entry(word.into()).or_insert_with(|| {
            self.use_counts.insert(0).try_into().expect("memory ends before 2^32 words")
        });
        self.use_counts[key as usize] += 1;
        key
    }

    /// Panics if the word is not in use
    pub(super) fn remove_use(&mut self, word: &[u8]) -> WordKey {
        let key = self.keys[word];
        let use_count = &mut self.use_counts[key as usize];
        *use_count -= 1;
        if *use_count == 0 {
            self.use_counts.remove(key as usize);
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
