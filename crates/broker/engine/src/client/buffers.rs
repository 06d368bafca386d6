//! Counts the memory that a client's protocol holds, and says when that must hold less.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use arneb_core::{Refusal, SocketLoad};

use super::{Client, Failure};

/// What a protocol holds for one connection
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Buffers {
    /// Read from the socket, and not yet parsed
    pub unread_bytes: usize,
    /// To be written, less the bodies of [`Engine::sending`](crate::Engine::sending)
    pub unwritten_bytes: usize,
}

/// A client's shares of the engine's gauges
#[derive(Default)]
pub(super) struct Counted {
    buffers: Buffers,
    /// Among the arriving bytes if it has needed admission, and else among the unread ones
    unfinished_bytes: u64,
    /// Of messages that are whole, until their commands have run
    pub(super) finished_bytes: u64,
}

/// A client that waits for admission must itself hold nothing that others wait for
fn admitted(unfinished_bytes: u64) -> u64 {
    if unfinished_bytes > Client::UNADMITTED_BYTES_MAX { unfinished_bytes } else { 0 }
}

impl Client {
    /// So much of unfinished messages needs no admission, since a single frame can be as large
    pub const UNADMITTED_BYTES_MAX: u64 = 128 << 10;

    /// Counts what the protocol holds now. Call it whenever the connection comes to rest
    #[inline]
    pub fn count_buffers(&mut self, buffers: Buffers) {
        let unadmitted_bytes =
            self.counted.unfinished_bytes - admitted(self.counted.unfinished_bytes);
        let counted = Buffers {
            unread_bytes: buffers.unread_bytes + unadmitted_bytes as usize,
            unwritten_bytes: buffers.unwritten_bytes + self.held.bytes(),
        };
        if self.counted.buffers != counted {
            self.change_buffers(counted);
            if let Some(connection) = &self.connection {
                connection.owes_reading.store(buffers.unwritten_bytes > 0, Relaxed);
            }
        }
    }

    fn change_buffers(&mut self, after: Buffers) {
        let (shared, before) =
            (self.engine.shared(), mem::replace(&mut self.counted.buffers, after));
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
        let (pressure, before) = (&self.engine.shared().pressure, self.counted.unfinished_bytes);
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
            pressure.unadmitted.enlist(self.id, &self.waker);
            if gauge.get() >= max {
                return Poll::Pending;
            }
        }
        self.set_unfinished(bytes);
        Poll::Ready(Ok(()))
    }

    /// What is no longer unfinished counts on until the client's commands have run
    fn set_unfinished(&mut self, bytes: u64) {
        let before = admitted(mem::replace(&mut self.counted.unfinished_bytes, bytes));
        let after = admitted(bytes);
        self.engine.shared().pressure.gauges.arriving_bytes.add(after.saturating_sub(before));
        self.pacing.handle_arrival(before.saturating_sub(after));
        self.counted.finished_bytes += before.saturating_sub(after);
        if let Some(connection) = &self.connection {
            connection.owes_sending.store(after > 0, Relaxed);
        }
    }

    pub(super) fn release_finished(&mut self) {
        let pressure = &self.engine.shared().pressure;
        let bytes = mem::take(&mut self.counted.finished_bytes);
        let before = pressure.gauges.arriving_bytes.subtract(bytes);
        if (before - bytes + 1..=before).contains(&pressure.budget.arriving_bytes_max) {
            pressure.unadmitted.wake_all();
        }
    }

    pub(super) fn release_buffers(&mut self) {
        self.change_buffers(Buffers::default());
        self.set_unfinished(0);
        self.release_finished();
    }
}
