//! The accounts that all vhosts of a node share, and that any thread may change by dropping a value.

use std::mem;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::{Message, Span};

/// What refers to messages on disk, and the memory that sockets and transactions take
#[derive(Debug, Default)]
pub struct Ledger {
    holds: Mutex<HoldChanges>,
    sending_bytes: AtomicU64,
    transaction_bytes: AtomicU64,
}

/// For the driver to pass on to its store, all of `added` first
#[derive(Debug, Default)]
pub struct HoldChanges {
    /// Messages on disk to which one more thing refers
    pub added: Vec<Span>,
    /// Those to which one fewer does
    pub released: Vec<Span>,
}

impl Ledger {
    /// What has changed since the last call. Take it before each [`DiskJob::Discard`](crate::DiskJob)
    pub fn take_hold_changes(&self) -> HoldChanges {
        mem::take(&mut self.holds())
    }

    /// The size of the messages that are [`Sending`], each counted once
    pub fn sending_bytes(&self) -> u64 {
        self.sending_bytes.load(Relaxed)
    }

    /// The memory that open transactions take
    pub fn transaction_bytes(&self) -> u64 {
        self.transaction_bytes.load(Relaxed)
    }

    pub(crate) fn hold(&self, span: Span) {
        span.add_to(&mut self.holds().added);
    }

    pub(crate) fn release(&self, span: Span) {
        span.add_to(&mut self.holds().released);
    }

    fn holds(&self) -> MutexGuard<'_, HoldChanges> {
        self.holds.lock().expect("no holder of the lock panics")
    }
}

/// A message whose body is written to a socket from where it is. It counts until this is dropped
pub struct Sending(Message);

impl Sending {
    /// Counts a message, unless it is on its way to another socket too
    pub fn new(message: Message, ledger: &Arc<Ledger>) -> Self {
        if message.share(ledger).socket_count.fetch_add(1, Relaxed) == 0 {
            ledger.sending_bytes.fetch_add(message.size() as u64, Relaxed);
        }
        Self(message)
    }
}

impl AsRef<[u8]> for Sending {
    fn as_ref(&self) -> &[u8] {
        self.0.body()
    }
}

impl Drop for Sending {
    fn drop(&mut self) {
        let stub = self.0.stub().expect("`new` has shared it");
        if stub.socket_count.fetch_sub(1, Relaxed) == 1 {
            stub.ledger.sending_bytes.fetch_sub(self.0.size() as u64, Relaxed);
        }
    }
}

/// Counts among [`Ledger::transaction_bytes`] until it is dropped
pub(crate) struct Reservation {
    ledger: Arc<Ledger>,
    pub(crate) bytes: u64,
}

impl Reservation {
    pub(crate) fn new(ledger: &Arc<Ledger>, bytes: u64) -> Self {
        ledger.transaction_bytes.fetch_add(bytes, Relaxed);
        Self { ledger: ledger.clone(), bytes }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.ledger.transaction_bytes.fetch_sub(self.bytes, Relaxed);
    }
}
