//! Raises and clears the alarms.

use std::sync::atomic::Ordering::Relaxed;

use arneb_core::Announcement;
use arneb_store::Disk;
use tracing::{info, warn};

use crate::{Alarms, Engine, machine};

pub(super) fn review(engine: &Engine, disk: &dyn Disk) {
    let (shared, pressure) = (engine.shared(), &engine.shared().pressure);
    let before = pressure.alarms();
    if let Ok(space) = disk.space() {
        pressure.disk_free_bytes.store(space.free_bytes, Relaxed);
    }
    // An alarm clears only once there is 6% more room than where it was raised, or it would flap.
    let margin = |bytes: u64, is_raised| if is_raised { bytes / 16 } else { 0 };

    let moved = *pressure.moved_limits.lock();
    let free_bytes_min = moved.disk_free_bytes_min.unwrap_or(engine.config().disk_free_bytes_min);
    let needed_bytes = free_bytes_min
        .saturating_add(margin(free_bytes_min, before.disk) + pressure.unstored_bytes());
    let free_bytes = pressure.disk_free_bytes.load(Relaxed);
    let disk = pressure.is_store_stalled() || free_bytes < needed_bytes;

    // Only what falls while publishers are blocked counts, which is what lets the alarm clear.
    let limit_bytes = moved.memory_bytes_max.unwrap_or(pressure.budget.limit_bytes);
    let limit_bytes = limit_bytes - margin(limit_bytes, before.memory);
    let message_bytes = pressure.drainable_bytes();
    // An operator moves the limit below the process's size in order to block publishers.
    let counts_process = message_bytes >= limit_bytes / 4 || moved.memory_bytes_max.is_some();
    let memory = message_bytes >= limit_bytes / 4 * 3
        || counts_process && machine::resident_bytes() >= Some(limit_bytes);

    match (before.disk, disk) {
        (false, true) => warn!(free_bytes, needed_bytes, "disk alarm: publishers are blocked"),
        (true, false) => info!(free_bytes, "the disk alarm has cleared"),
        _ => {}
    }
    match (before.memory, memory) {
        (false, true) => {
            warn!(message_bytes, limit_bytes, "memory alarm: publishers are blocked")
        }
        (true, false) => info!(message_bytes, "the memory alarm has cleared"),
        _ => {}
    }
    for (resource, was_raised, is_raised) in
        [("memory", before.memory, memory), ("disk", before.disk, disk)]
    {
        if was_raised != is_raised {
            let key = if is_raised { "alarm.set" } else { "alarm.cleared" };
            let headers = [("source", resource.into()), ("node", engine.node_name().into())];
            engine.announce(|| Announcement::new(key, headers));
        }
    }
    if before != (Alarms { memory, disk }) {
        pressure.set_alarms(Alarms { memory, disk });
        shared.log.wake_all();
        shared.bells.segments.ring();
    }
}
