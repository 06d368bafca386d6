//! Shares out the process's file descriptors.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::process::{Resource, getrlimit};

/// Counts the sockets of all listeners against the process's limit of open files
pub struct Descriptors {
    max: u64,
    kept_for_store: AtomicU64,
    socket_count: AtomicU64,
}

impl Descriptors {
    /// For the journal, the runtime, and whatever else runs in the process
    const KEPT_FOR_FILES: u64 = 56;
    /// So that an operator can still get in to see what has happened
    const KEPT_FOR_MANAGEMENT: u64 = 16;

    /// The process has one count. Its limit is read at the first call, so raise that before
    pub fn of_process() -> &'static Self {
        static ALL: LazyLock<Descriptors> = LazyLock::new(|| Descriptors {
            max: getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX),
            kept_for_store: AtomicU64::new(0),
            socket_count: AtomicU64::new(0),
        });
        &ALL
    }

    /// Keeps `count` descriptors from all listeners, in place of what an earlier call kept
    pub fn keep_for_store(&self, count: u64) {
        self.kept_for_store.store(count, Relaxed);
    }

    /// How many files the process may have open
    pub fn max(&self) -> u64 {
        self.max
    }

    /// How many of the sockets that it counts are open
    pub fn socket_count(&self) -> u64 {
        self.socket_count.load(Relaxed)
    }

    /// The socket count at which every listener refuses connections
    pub fn socket_count_max(&self) -> u64 {
        self.max - (Self::KEPT_FOR_FILES + self.kept_for_store.load(Relaxed)).min(self.max / 2)
    }

    /// The socket count at which only operators and a cluster's nodes still get in
    pub fn client_count_max(&self) -> u64 {
        self.socket_count_max() - Self::KEPT_FOR_MANAGEMENT.min(self.socket_count_max() / 4)
    }

    /// Counts a socket that the broker itself dials, unless clients would be refused by now
    pub fn take_for_dialling(&'static self) -> Option<Permit> {
        self.take(self.client_count_max())
    }

    /// Counts one more socket, unless there are `max` already
    pub(super) fn take(&'static self, max: u64) -> Option<Permit> {
        let add = |count| (count < max).then_some(count + 1);
        self.socket_count.fetch_update(Relaxed, Relaxed, add).ok().map(|_| Permit(self))
    }
}

/// One socket's share of the limit, until it is dropped
pub struct Permit(&'static Descriptors);

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.socket_count.fetch_sub(1, Relaxed);
    }
}
