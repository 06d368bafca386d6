//! What holds between any two steps of the workers. Simulations check it after each.

use arneb_core::{Memory, Span};

use super::Workers;
use crate::Engine;
use crate::pressure::Gauges;

impl Workers {
    /// Counts everything anew, and panics if the engine's accounts or the store's files differ
    pub(super) fn check_invariants(&self, engine: &Engine) {
        let (shared, pressure) = (engine.shared(), &engine.shared().pressure);
        let (counted, mut spans) = (Gauges::default(), Vec::new());
        for vhost in engine.vhosts().into_iter().chain(engine.departed_vhosts()) {
            // The start of this turn may itself free memory, which is counted at its end.
            drop(vhost.turn("a check"));
            let turn = vhost.turn("a check");
            counted.follow(Memory::default(), turn.memory());
            spans.extend(turn.runs().map(|(_, run)| run.span()));
            spans.extend(turn.evicted_entries().filter_map(|(_, entry)| entry.evicted_to()));
        }
        assert_eq!(pressure.gauges.of_vhosts(), counted.of_vhosts());
        let segments = &self.segments.segments;
        let unspilled_bytes = shared.jobs.memory_bytes() + segments.unwritten_bytes();
        assert_eq!(pressure.gauges.unspilled_bytes.get(), unspilled_bytes);
        assert!(shared.log.committed() <= shared.log.last());
        let unsynced_bytes = pressure.gauges.unsynced_bytes.get();
        assert!(shared.log.committed() < shared.log.last() || unsynced_bytes == 0);
        // A disk that fails cannot be checked, and the workers report that themselves.
        if shared.jobs.len() == 0 && !pressure.is_store_stalled() {
            for Span { spool, start, end } in spans {
                assert!(segments.is_held(spool, start..end), "{spool}: {start}..{end} is freed");
            }
            _ = segments.check_invariants();
        }
    }
}
