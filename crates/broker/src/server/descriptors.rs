//! Shares out the process's file descriptors.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use crate::machine;

/// Counts the sockets of all listeners against the process's limit
pub(crate) struct Descriptors {
    pub(crate) max: u64,
    kept_for_segments: u64,
    socket_count: AtomicU64,
}

impl Descriptors {
    /// For the journal, the runtime, and whatever else runs in the process
    const KEPT_FOR_FILES: u64 = 56;
    /// So that an operator can still get in to see what has happened
    const KEPT_FOR_MANAGEMENT: u64 = 16;

    /// The limit is the process's, and a cluster's node has one broker after another
    pub(crate) fn of_process() -> Arc<Self> {
        static ALL: LazyLock<Arc<Descriptors>> = LazyLock::new(|| {
            Arc::new(Descriptors {
                max: machine::descriptors_max(),
                kept_for_segments: arneb_store::LocalDisk::descriptor_share(),
                socket_count: AtomicU64::new(0),
            })
        });
        ALL.clone()
    }

    /// Counts one more socket, unless there are `max` already
    pub(super) fn take(self: &Arc<Self>, max: u64) -> Option<Permit> {
        let add = |count| (count < max).then_some(count + 1);
        self.socket_count.fetch_update(Relaxed, Relaxed, add).ok().map(|_| Permit(self.clone()))
    }

    pub(crate) fn socket_count(&self) -> u64 {
        self.socket_count.load(Relaxed)
    }

    pub(crate) fn socket_count_max(&self) -> u64 {
        self.max - (Self::KEPT_FOR_FILES + self.kept_for_segments).min(self.max / 2)
    }

    pub(crate) fn client_count_max(&self) -> u64 {
        self.socket_count_max() - Self::KEPT_FOR_MANAGEMENT.min(self.socket_count_max() / 4)
    }
}

/// One socket's share of the limit, until it is dropped
pub(super) struct Permit(Arc<Descriptors>);

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.socket_count.fetch_sub(1, Relaxed);
    }
}
