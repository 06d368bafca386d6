//! How other threads reach a client.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Arc, OnceLock};
use std::task::{Wake, Waker};

use crate::ConnectionState;

/// Wakes a client's task, and tells that from a wake-up by its socket, which needs no turn
pub(crate) struct Doorbell {
    task: Waker,
    has_rung: AtomicBool,
    have_rights_changed: AtomicBool,
    close_reason: OnceLock<Box<str>>,
    /// What the client shows of itself
    state: AtomicU8,
}

impl Doorbell {
    pub(super) fn new(task: Waker) -> Self {
        Self {
            task,
            has_rung: AtomicBool::new(false),
            have_rights_changed: AtomicBool::new(false),
            close_reason: OnceLock::new(),
            state: AtomicU8::new(ConnectionState::Running as u8),
        }
    }

    pub(crate) fn ring_for_rights(self: &Arc<Self>) {
        self.have_rights_changed.store(true, SeqCst);
        self.wake_by_ref();
    }

    pub(crate) fn ring_to_close(self: &Arc<Self>, reason: &str) {
        self.close_reason.get_or_init(|| reason.into());
        self.wake_by_ref();
    }

    #[inline]
    pub(super) fn take_ring(&self) -> bool {
        self.has_rung.load(Relaxed) && self.has_rung.swap(false, SeqCst)
    }

    pub(super) fn take_rights_change(&self) -> bool {
        self.have_rights_changed.load(SeqCst) && self.have_rights_changed.swap(false, SeqCst)
    }

    pub(super) fn close_reason(&self) -> Option<&str> {
        self.close_reason.get().map(|reason| &**reason)
    }

    #[inline]
    pub(crate) fn state(&self) -> ConnectionState {
        use ConnectionState::{Blocked, Flow, Running};
        [Running, Flow, Blocked][usize::from(self.state.load(Relaxed))]
    }

    pub(super) fn set_state(&self, state: ConnectionState) {
        self.state.store(state as u8, Relaxed);
    }
}

impl Wake for Doorbell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.has_rung.swap(true, SeqCst) {
            self.task.wake_by_ref();
        }
    }
}
