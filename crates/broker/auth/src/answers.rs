//! What a backend has answered, so that it is not asked for each message.

use std::hash::Hash;
use std::time::{Duration, Instant};

use foldhash::HashMap;

/// A right that is taken away outside the broker lasts this long at most
const YES_KEPT: Duration = Duration::from_secs(60);
/// Short, since an outage is a no too
const NO_KEPT: Duration = Duration::from_secs(1);
const COUNT_MAX: usize = 4096;

/// Recent answers, by their questions
#[derive(Clone, Debug)]
pub struct Answers<Q>(HashMap<Q, (bool, Instant)>);

impl<Q> Default for Answers<Q> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<Q: Eq + Hash> Answers<Q> {
    /// The answer, unless it has to be asked for
    pub fn get(&self, question: &Q) -> Option<bool> {
        self.0.get(question).filter(|(_, until)| Instant::now() < *until).map(|&(answer, _)| answer)
    }

    /// Notes one that has just come
    pub fn insert(&mut self, question: Q, answer: bool) {
        if self.0.len() >= COUNT_MAX {
            self.0.clear();
        }
        self.0.insert(question, (answer, Instant::now() + if answer { YES_KEPT } else { NO_KEPT }));
    }
}
