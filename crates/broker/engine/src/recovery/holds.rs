//! Counts anew what refers to the bytes in the segments, since a checkpoint stores no counts.

use arneb_core::{Run, Spools};
use arneb_store::{Segments, StoreError};

use crate::Engine;
use crate::workers::{JobRunner, read_references};

/// Holds all that the checkpoint's runs and entries refer to, and frees the rest
///
/// This reads every run that refers to shared messages: about 13 bytes for each place in a queue.
pub(super) fn restore_holds(
    engine: &Engine,
    runner: &mut JobRunner,
    segments: &mut Segments,
) -> Result<Spools, StoreError> {
    let pressure = &engine.shared().pressure;
    for vhost in engine.vhosts() {
        let runs = Vec::from_iter(vhost.turn("a replay").runs().map(|(_, run)| run.clone()));
        runs.iter().try_for_each(|run| hold(run, segments))?;
    }
    runner.tidy(segments, pressure);
    Ok(Spools::new(pressure.ledger.clone(), segments.drop_unheld()?))
}

fn hold(run: &Run, segments: &mut Segments) -> Result<(), StoreError> {
    let (mut span, mut is_damaged) = (run.span(), false);
    segments.hold(span.spool, span.start..span.end);
    while span.start < span.end && !run.referred_spools().is_empty() {
        let (referred, done) = read_references(segments, span)?;
        referred.into_iter().for_each(|it| segments.hold(it.spool, it.start..it.end));
        (span.start, is_damaged) = (done.next_offset, is_damaged || done.damage.is_some());
    }
    // The disk may read those references later, and their release must not end another's hold.
    if is_damaged {
        segments.hold_whole(run.referred_spools());
    }
    Ok(())
}
