//! The connections that hops refer to: whether each has ended, and the calls that it is running.

use std::sync::Arc;

use arneb_core::Party;
use foldhash::HashMap;

use crate::Micros;

/// A party with the longest name, and its entry here with the table's spare capacity
const BYTES_EACH: usize = size_of::<Party>() + Party::PROGRAM_BYTES_MAX + 200;

#[derive(Default)]
pub(crate) struct Known {
    /// Keeps the address, which is the key, from being used again
    party: Arc<Party>,
    pub(crate) left_at: Option<Micros>,
    /// The calls that it has acknowledged and not answered, since the last gap
    pub(crate) running_count: u32,
    /// When it last answered a call that was delivered to it
    pub(crate) replied_at: Micros,
    /// When it last tried to, and the reply queue was missing
    pub(crate) failed_to_reply_at: Micros,
}

#[derive(Default)]
pub(crate) struct Parties(HashMap<usize, Known>);

impl Parties {
    pub(crate) fn bytes(&self) -> usize {
        self.0.len() * BYTES_EACH
    }

    /// Every party that a hop holds must have passed through here, so that its memory is counted
    pub(crate) fn meet(&mut self, party: &Arc<Party>) -> &mut Known {
        let new = || Known { party: party.clone(), ..Known::default() };
        self.0.entry(Arc::as_ptr(party).addr()).or_insert_with(new)
    }

    pub(crate) fn get(&self, party: &Arc<Party>) -> Option<&Known> {
        self.0.get(&Arc::as_ptr(party).addr())
    }

    pub(crate) fn left_at(&self, party: &Arc<Party>) -> Option<Micros> {
        self.get(party)?.left_at
    }

    /// After a gap, which may have hidden their replies
    pub(crate) fn forget_running_calls(&mut self) {
        self.0.values_mut().for_each(|known| known.running_count = 0);
    }

    /// Forgets those that neither a hop nor an open connection holds
    pub(crate) fn sweep(&mut self) {
        self.0.retain(|_, known| Arc::strong_count(&known.party) > 1);
    }
}
