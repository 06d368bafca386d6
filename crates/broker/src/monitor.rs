//! The worker that keeps time: it runs the vhosts' timers, and raises and clears the alarms.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use arneb_core::Millis;
use arneb_store::Disk;
use tracing::{info, warn};

use crate::{Alarms, Broker, machine};

const LOOK_EVERY_MS: u64 = 100;

pub(crate) struct Monitor {
    disk: Arc<dyn Disk>,
    looked_at: Millis,
}

impl Monitor {
    pub(crate) fn new(disk: Arc<dyn Disk>) -> Self {
        Self { disk, looked_at: 0 }
    }

    /// Does what is due, and returns how long until more is
    pub(crate) fn step(&mut self, broker: &Broker) -> Duration {
        let (shared, hosts) = (broker.shared(), broker.hosts());
        let now = shared.now();
        let pressure = &shared.pressure;
        let is_urgent =
            pressure.is_store_stalled() || pressure.message_bytes() > pressure.memory_bytes_max / 4;
        if now.abs_diff(self.looked_at) >= if is_urgent { 1 } else { LOOK_EVERY_MS } {
            self.looked_at = now;
            self.review_alarms(broker);
            if let Some(step_ms) = shared.clock.check() {
                warn!(step_ms, "the wall clock has been stepped; timers go on as if it had not");
            }
        }
        // From here on, any turn that sets a timer rings.
        shared.monitor_at.store(Millis::MAX, SeqCst);
        for host in hosts.iter().filter(|host| host.timeout_at.load(SeqCst) <= now) {
            host.turn().handle_timeout();
        }
        let next_at = hosts
            .iter()
            .map(|host| host.timeout_at.load(SeqCst))
            .fold(now + LOOK_EVERY_MS, Millis::min);
        shared.monitor_at.store(next_at, SeqCst);
        // Even with work left, so that waiting connections get the lock: it is not a fair one.
        Duration::from_millis(next_at.saturating_sub(now)).max(Duration::from_micros(200))
    }

    fn review_alarms(&self, broker: &Broker) {
        let (shared, pressure) = (broker.shared(), &broker.shared().pressure);
        let before = pressure.alarms();
        if let Ok(space) = self.disk.space() {
            pressure.disk_free_bytes.store(space.free_bytes, Relaxed);
        }
        // An alarm ends only a little past where it began, or it would flap.
        let margin = |bytes: u64, is_raised| if is_raised { bytes / 16 } else { 0 };

        let free_bytes_min = broker.config().disk_free_bytes_min;
        let needed_bytes = free_bytes_min
            .saturating_add(margin(free_bytes_min, before.disk) + pressure.backlog_bytes());
        let free_bytes = pressure.disk_free_bytes.load(Relaxed);
        let disk = pressure.is_store_stalled() || free_bytes < needed_bytes;

        // Blocking publishers helps only if messages are what fills the memory. Freed memory need
        // not go back to the system, so this is also what lets the alarm clear.
        let limit_bytes =
            pressure.memory_bytes_max - margin(pressure.memory_bytes_max, before.memory);
        let message_bytes = pressure.message_bytes();
        let memory = message_bytes >= limit_bytes / 4
            && machine::resident_bytes().unwrap_or(message_bytes) >= limit_bytes;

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
        if memory || before.memory {
            broker.hosts().iter().for_each(|host| host.turn().set_memory_short(memory));
        }
        if before != (Alarms { memory, disk }) {
            pressure.set_alarms(Alarms { memory, disk });
            shared.bells.segments.ring();
        }
    }
}
