//! The worker that keeps time: it runs the vhosts' timers and tasks, and looks after the alarms.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use arneb_core::{ChangeNumber, Millis, SocketLoad, TaskId};
use arneb_store::Disk;
use tracing::warn;

use super::alarms;
use super::shortage::{self, StuckWatch};
use crate::Engine;

const LOOK_EVERY_MS: u64 = 100;
/// While large reads wait for the sockets, which may take only a moment
const FULL_SOCKETS_LOOK_EVERY_MS: u64 = 5;
const WATCH_EVERY_MS: u64 = 1000;

pub(crate) struct Monitor {
    disk: Arc<dyn Disk>,
    looked_at: Millis,
    stuck: StuckWatch,
    watched_at: Millis,
    /// What was committed when the streams were last served
    committed: ChangeNumber,
}

impl Monitor {
    pub(crate) fn new(disk: Arc<dyn Disk>) -> Self {
        let (stuck, committed) = (StuckWatch::default(), ChangeNumber::NONE);
        Self { disk, looked_at: 0, stuck, watched_at: 0, committed }
    }

    /// Gives a turn to each vhost that has something due, and returns how long until more is
    pub(crate) fn step(&mut self, engine: &Engine) -> Duration {
        let (shared, pressure) = (engine.shared(), &engine.shared().pressure);
        let now = shared.now();
        let is_urgent = pressure.is_store_stalled()
            || pressure.drainable_bytes() > pressure.budget.limit_bytes / 4;
        if now.abs_diff(self.looked_at) >= if is_urgent { 1 } else { LOOK_EVERY_MS } {
            self.looked_at = now;
            alarms::review(engine, &*self.disk);
            if let Some(step_ms) = shared.clock.check() {
                warn!(step_ms, "the wall clock has been stepped; timers go on as if it had not");
            }
        }
        shortage::review(engine);
        if now.abs_diff(self.watched_at) >= WATCH_EVERY_MS {
            self.watched_at = now;
            self.stuck.review(engine);
            engine.close_expired();
        }
        if std::mem::replace(&mut self.committed, shared.log.committed()) != self.committed {
            shared.serve_streams();
        }
        // From here on, any turn that sets a timer rings.
        shared.monitor_at.store(Millis::MAX, SeqCst);
        let vhosts = engine.vhosts();
        for vhost in vhosts.iter().filter(|vhost| vhost.timeout_at.load(SeqCst) <= now) {
            vhost.unprompted_turn("timers and tasks").handle_timeout();
        }
        let latest = match pressure.shortage().sockets {
            _ if empty_departed(engine) | engine.publish_announcements() => now,
            SocketLoad::Full => now + FULL_SOCKETS_LOOK_EVERY_MS,
            SocketLoad::Light | SocketLoad::Heavy => now + LOOK_EVERY_MS,
        };
        let next_at = vhosts.iter().map(|it| it.timeout_at.load(SeqCst)).fold(latest, Millis::min);
        shared.monitor_at.store(next_at, SeqCst);
        Duration::from_millis(next_at.saturating_sub(now))
    }
}

/// Gives a turn to each deleted vhost that is not yet empty. Says whether any needs another at once
pub(crate) fn empty_departed(engine: &Engine) -> bool {
    let mut has_tasks = false;
    for vhost in engine.departed_vhosts() {
        let mut turn = vhost.turn("the deletion of a vhost");
        let tasks = TaskId::default()..turn.next_task();
        let is_idle = turn.run_tasks(tasks).is_ready() && !turn.has_tasks();
        // Its clients may hold deliveries, and leave tasks as they go.
        let is_empty = is_idle && turn.totals().channel_count == 0;
        drop(turn);
        if is_empty {
            engine.forget_departed(&vhost);
        }
        has_tasks |= !is_idle;
    }
    has_tasks
}
