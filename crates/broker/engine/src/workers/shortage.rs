//! Holds back deliveries while consumers settle or read too little, and ends connections that hang.

use std::sync::atomic::Ordering::Relaxed;

use arneb_core::{Millis, Shortage, SocketLoad};
use foldhash::HashMap;
use tracing::warn;

use crate::roster::Sender;
use crate::signal::WaiterId;
use crate::{ConnectionState, Engine};

/// The most that one unsettled delivery keeps in memory
const DELIVERY_BYTES_MAX: u64 = 352;
/// However many channels there are, each may have so many deliveries
const UNSETTLED_COUNT_MIN: u64 = 16;
/// As RabbitMQ's `send_timeout`
const STUCK_MS: u64 = 30_000;
/// A connection that moves less than this in that time is stuck
const PROGRESS_BYTES_MIN: u64 = 256 << 10;

/// Brings the shortage up to date, and tells the vhosts of a change
pub(super) fn review(engine: &Engine) {
    let (pressure, budget) = (&engine.shared().pressure, &engine.shared().pressure.budget);
    let before = pressure.shortage();
    // Each ends only once there is an eighth more room than where it began, or it would flap.
    let is_over = |bytes: u64, max: u64, was_over| bytes > max - if was_over { max / 8 } else { 0 };

    let was_short = before.unsettled_count_max.is_some();
    let is_short = is_over(pressure.unsettled_bytes(), budget.unsettled_bytes_max, was_short);
    let unsettled_count_max = is_short.then(|| {
        let channel_count = engine.roster().channel_count.max(1).next_power_of_two();
        let count = budget.spare_unsettled_bytes / DELIVERY_BYTES_MAX / channel_count;
        count.max(UNSETTLED_COUNT_MIN) as usize
    });
    let bytes = pressure.socket_bytes() + pressure.gauges.output_bytes.get();
    let sockets = if is_over(bytes, budget.socket_bytes_max, before.sockets == SocketLoad::Full) {
        SocketLoad::Full
    } else if is_over(bytes, budget.heavy_socket_bytes, before.sockets != SocketLoad::Light) {
        SocketLoad::Heavy
    } else {
        SocketLoad::Light
    };

    let shortage = Shortage { unsettled_count_max, sockets };
    if shortage != before && pressure.set_shortage(shortage) {
        engine.vhosts().iter().for_each(|vhost| drop(vhost.unprompted_turn("a shortage")));
        engine.shared().bells.monitor.ring();
    }
}

/// The connections that hold memory which others wait for
#[derive(Default)]
pub(super) struct StuckWatch {
    /// For each, the bytes that it had moved when it last made progress, and when that was
    seen: HashMap<WaiterId, (u64, Millis)>,
}

impl StuckWatch {
    /// Closes those that neither read what is held for them, nor finish the messages that they have begun
    pub(super) fn review(&mut self, engine: &Engine) {
        let (now, pressure) = (engine.shared().now(), &engine.shared().pressure);
        let are_sockets_full = match pressure.shortage().sockets {
            SocketLoad::Light => false,
            SocketLoad::Heavy => pressure.alarms().memory,
            SocketLoad::Full => true,
        };
        let is_arrival_full =
            pressure.gauges.arriving_bytes.get() >= pressure.budget.arriving_bytes_max;
        let before = std::mem::take(&mut self.seen);
        if !are_sockets_full && !is_arrival_full {
            return;
        }
        let roster = engine.roster();
        let readers =
            roster.iter().filter(|(_, it)| are_sockets_full && it.owes_reading.load(Relaxed));
        let readers = readers.map(|(id, it)| {
            let reason = "memory is short, and it has not read for 30 seconds";
            (id, &it.profile, &it.doorbell, it.sent_bytes(), reason)
        });
        let senders = (roster.senders.iter())
            .filter(|(_, it)| is_arrival_full && it.doorbell.state() == ConnectionState::Running);
        let senders = senders.map(|(&id, Sender { profile, doorbell })| {
            let reason = "memory is short, and it has left a message unfinished for 30 seconds";
            (id, profile, doorbell, profile.traffic.received_bytes.load(Relaxed), reason)
        });
        for (id, profile, doorbell, moved_bytes, reason) in readers.chain(senders) {
            let last = before.get(&id).filter(|it| it.0.abs_diff(moved_bytes) < PROGRESS_BYTES_MIN);
            match last.copied().unwrap_or((moved_bytes, now)) {
                (_, at) if now.abs_diff(at) >= STUCK_MS => {
                    warn!(peer = %profile.endpoints.peer, "closing a connection: {reason}");
                    doorbell.ring_to_close(reason);
                }
                seen => _ = self.seen.insert(id, seen),
            }
        }
    }
}
