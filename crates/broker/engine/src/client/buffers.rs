//! Counts the memory that a client's protocol holds, and says when that must hold less.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};

use arneb_core::{Refusal, SocketLoad};

use super::{Client, Doorbell, Failure};
use crate::roster::Sender;
use crate::signal::WaiterId;
use crate::{ConnectionState, Engine, Profile};

/// What a protocol holds for one connection
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Buffers {
    /// Read from the socket, and not yet carried out
    pub unread_bytes: usize,
    /// To be written, less the bodies of [`Engine::sending`]
    pub unwritten_bytes: usize,
}

/// One connection's shares of an engine's memory, until it is dropped
///
/// A [`Client`] has its own. A proxy has one on its own node, whichever node leads.
pub struct Account {
    engine: Engine,
    id: WaiterId,
    doorbell: Arc<Doorbell>,
    /// `None` for a visit
    pub(super) profile: Option<Arc<Profile>>,
    buffers: Buffers,
    /// Among the arriving bytes if it has needed admission, and else among the unread ones
    unfinished_bytes: u64,
    /// Of admitted messages that are whole, until their commands have run
    finished_bytes: u64,
}

/// A client that waits for admission must itself hold nothing that others wait for
fn admitted(unfinished_bytes: u64) -> u64 {
    if unfinished_bytes > Account::UNADMITTED_BYTES_MAX { unfinished_bytes } else { 0 }
}

impl Account {
    /// So much of unfinished messages needs no admission, since a single frame can be as large
    pub const UNADMITTED_BYTES_MAX: u64 = 128 << 10;

    /// `task` is woken for an admission, and for [`Self::take_close_reason`]
    pub fn new(engine: Engine, profile: Arc<Profile>, task: Waker) -> Self {
        let mut account = Self::with_doorbell(engine, Doorbell::new(task).into());
        account.profile = Some(profile);
        account
    }

    pub(super) fn with_doorbell(engine: Engine, doorbell: Arc<Doorbell>) -> Self {
        let (profile, buffers, unfinished_bytes, finished_bytes) = Default::default();
        let id = WaiterId::new();
        Self { engine, id, doorbell, profile, buffers, unfinished_bytes, finished_bytes }
    }

    /// Counts all that it has against `engine` from now on, which has replaced its own
    pub fn move_to(&mut self, engine: &Engine) {
        if !self.engine.is(engine) {
            let Self { buffers, unfinished_bytes, finished_bytes, .. } = *self;
            self.clear();
            self.engine = engine.clone();
            self.change_buffers(buffers);
            self.set_unfinished(unfinished_bytes);
            self.engine.shared().pressure.gauges.arriving_bytes.add(finished_bytes);
            self.finished_bytes = finished_bytes;
        }
    }

    /// Why the connection has to end, if it holds memory that others wait for. Ask after each wake-up
    pub fn take_close_reason(&self) -> Option<&str> {
        self.doorbell.take_ring().then(|| self.doorbell.close_reason()).flatten()
    }

    /// Counts what the protocol holds now, and says whether that is a change
    #[inline]
    pub fn count(&mut self, mut buffers: Buffers) -> bool {
        buffers.unread_bytes += (self.unfinished_bytes - admitted(self.unfinished_bytes)) as usize;
        let has_changed = self.buffers != buffers;
        if has_changed {
            self.change_buffers(buffers);
        }
        has_changed
    }

    fn change_buffers(&mut self, after: Buffers) {
        let (shared, before) = (self.engine.shared(), mem::replace(&mut self.buffers, after));
        let (pressure, gauges) = (&shared.pressure, &shared.pressure.gauges);
        gauges.unread_bytes.change(before.unread_bytes as u64, after.unread_bytes as u64);
        gauges.unwritten_bytes.change(before.unwritten_bytes as u64, after.unwritten_bytes as u64);
        let noticed_bytes_max = match self.socket_load() {
            SocketLoad::Light => pressure.budget.heavy_socket_bytes,
            SocketLoad::Heavy => pressure.budget.socket_bytes_max,
            SocketLoad::Full => u64::MAX,
        };
        if pressure.socket_bytes() > noticed_bytes_max {
            shared.bells.monitor.ring();
        }
    }

    /// How much waits for all sockets. Unless it is light, claim room only with nothing unwritten
    #[inline]
    pub fn socket_load(&self) -> SocketLoad {
        self.engine.shared().pressure.shortage().sockets
    }

    /// Whether a client has so much unread, of which `copied_bytes` are its own, that its requests must wait
    ///
    /// Deliveries alone never come to this, so a client that reads only between writes is safe.
    #[inline]
    pub fn is_backed_up(&self, bytes: u64, copied_bytes: u64) -> bool {
        const REPLY_BYTES_MAX: u64 = 4 << 20;
        /// Above a window of deliveries that are copied
        const SCARCE_BYTES_MAX: u64 = 1 << 20;
        bytes > SCARCE_BYTES_MAX
            && (bytes > self.engine.config().body_bytes_max + REPLY_BYTES_MAX
                || copied_bytes > SCARCE_BYTES_MAX && self.socket_load() == SocketLoad::Full)
    }

    /// Notes whether it is the broker that keeps the connection from finishing its messages
    #[inline]
    pub fn set_paused(&self, is_paused: bool) {
        self.doorbell.set_state(if is_paused {
            ConnectionState::Flow
        } else {
            ConnectionState::Running
        });
    }

    /// Whether so many connections are paused with much unread that each should read only a little
    #[inline]
    pub fn must_read_little(&self) -> bool {
        let pressure = &self.engine.shared().pressure;
        pressure.gauges.unread_bytes.get() > pressure.budget.unread_bytes_max
    }

    /// Ready once its messages that are still arriving may take `bytes` in all
    ///
    /// A client that has been admitted for one cannot wait for another, and may be refused.
    pub fn poll_unfinished(&mut self, bytes: u64) -> Poll<Result<(), Failure>> {
        let (pressure, before) = (&self.engine.shared().pressure, self.unfinished_bytes);
        let (gauge, max) = (&pressure.gauges.arriving_bytes, pressure.budget.arriving_bytes_max);
        if bytes <= before {
            self.set_unfinished(bytes);
            return Poll::Ready(Ok(()));
        }
        if admitted(before) > 0 && gauge.get() >= 2 * max {
            let (what, max) = ("bytes in unfinished messages", 2 * max as usize);
            return Poll::Ready(Err(Refusal::Limit { what, max }.into()));
        }
        let needs_admission = admitted(before) == 0 && admitted(bytes) > 0;
        if needs_admission && gauge.get() >= max {
            pressure.unadmitted.enlist(self.id, &self.doorbell.clone().into());
            if gauge.get() >= max {
                return Poll::Pending;
            }
        }
        self.set_unfinished(bytes);
        Poll::Ready(Ok(()))
    }

    /// What is no longer unfinished counts on among the finished bytes
    fn set_unfinished(&mut self, bytes: u64) {
        let before = admitted(mem::replace(&mut self.unfinished_bytes, bytes));
        let after = admitted(bytes);
        self.engine.shared().pressure.gauges.arriving_bytes.add(after.saturating_sub(before));
        self.finished_bytes += before.saturating_sub(after);
        if let Some(profile) = self.profile.clone().filter(|_| (before == 0) != (after == 0)) {
            let senders = &mut self.engine.roster().senders;
            match after {
                0 => senders.remove(&self.id),
                _ => senders.insert(self.id, Sender { profile, doorbell: self.doorbell.clone() }),
            };
        }
    }

    /// The size of the admitted messages that are whole, and still count as arriving
    #[inline]
    pub fn finished_bytes(&self) -> u64 {
        self.finished_bytes
    }

    /// Lowers [`Self::finished_bytes`] to what the commands that are left can hold of them
    pub fn release_finished(&mut self, left_bytes: u64) {
        let (pressure, bytes) =
            (&self.engine.shared().pressure, self.finished_bytes.saturating_sub(left_bytes));
        self.finished_bytes -= bytes;
        let before = pressure.gauges.arriving_bytes.subtract(bytes);
        if (before - bytes + 1..=before).contains(&pressure.budget.arriving_bytes_max) {
            pressure.unadmitted.wake_all();
        }
    }

    fn clear(&mut self) {
        self.change_buffers(Buffers::default());
        self.set_unfinished(0);
        self.release_finished(0);
        self.engine.shared().pressure.unadmitted.withdraw(self.id);
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.clear();
    }
}

impl Client {
    /// Its shares of the engine's memory
    #[inline]
    pub fn account(&self) -> &Account {
        &self.account
    }

    /// Counts what the protocol holds now. Call it whenever the connection comes to rest
    #[inline]
    pub fn count_buffers(&mut self, buffers: Buffers) {
        let unwritten_bytes = buffers.unwritten_bytes + self.held.bytes();
        if self.account.count(Buffers { unwritten_bytes, ..buffers })
            && let Some(connection) = &self.connection
        {
            connection.owes_reading.store(buffers.unwritten_bytes > 0, Relaxed);
        }
    }

    /// As [`Account::poll_unfinished`]
    pub fn poll_unfinished(&mut self, bytes: u64) -> Poll<Result<(), Failure>> {
        let before = self.account.finished_bytes;
        let admission = self.account.poll_unfinished(bytes);
        self.pacing.handle_arrival(self.account.finished_bytes - before);
        admission
    }
}
