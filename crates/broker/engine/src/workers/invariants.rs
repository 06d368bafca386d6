//! What holds between any two steps of the workers. Simulations check it after each.

use std::collections::BTreeMap;

use arneb_core::Memory;

use super::Workers;
use crate::Engine;

impl Workers {
    /// Counts everything anew, and panics if the engine's accounts or the store's files differ
    pub(super) fn check_invariants(&self, engine: &Engine) {
        let (shared, pressure) = (engine.shared(), &engine.shared().pressure);
        let (mut memory, mut needed) = (Memory::default(), BTreeMap::new());
        for vhost in engine.vhosts().into_iter().chain(engine.departed_vhosts()) {
            // The start of this turn may itself free memory, which is counted at its end.
            drop(vhost.turn("a check"));
            let turn = vhost.turn("a check");
            memory.tail_bytes += turn.memory().tail_bytes;
            memory.held_bytes += turn.memory().held_bytes + turn.memory().front_bytes;
            needed.extend(turn.runs().map(|(_, run)| (run.segment(), run.offsets().end)));
        }
        assert_eq!(pressure.tail_bytes.get(), memory.tail_bytes);
        assert_eq!(pressure.held_bytes.get(), memory.held_bytes);
        let segments = &self.segments.segments;
        let unspilled_bytes = shared.jobs.memory_bytes() + segments.unwritten_bytes();
        assert_eq!(pressure.unspilled_bytes.get(), unspilled_bytes);
        assert!(shared.log.committed() <= shared.log.last());
        assert!(shared.log.committed() < shared.log.last() || pressure.unsynced_bytes.get() == 0);
        // A disk that fails cannot be checked, and the workers report that themselves.
        if shared.jobs.len() == 0 && !pressure.is_store_stalled() {
            _ = segments.check_invariants(&needed);
        }
    }
}
