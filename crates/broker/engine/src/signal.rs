//! How threads and tasks wake each other.

use std::mem;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;
use std::thread::Thread;

use foldhash::HashMap;
use parking_lot::Mutex;

/// Wakes a worker's thread. It costs no system call while that thread is busy
#[derive(Default)]
pub(crate) struct Bell(OnceLock<Thread>);

impl Bell {
    /// Makes the calling thread the one that is woken
    pub(crate) fn attach(&self) {
        self.0.get_or_init(std::thread::current);
    }

    pub(crate) fn ring(&self) {
        self.0.get().into_iter().for_each(Thread::unpark);
    }
}

/// Tasks that wait for some progress. Each enlists, checks its condition again, and then sleeps
#[derive(Default)]
pub(crate) struct Waiters(Mutex<HashMap<WaiterId, Waker>>);

/// Keeps a task from being enlisted twice
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct WaiterId(u64);

impl WaiterId {
    pub(crate) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

impl Waiters {
    pub(crate) fn enlist(&self, id: WaiterId, waker: &Waker) {
        self.0.lock().insert(id, waker.clone());
    }

    pub(crate) fn withdraw(&self, id: WaiterId) {
        self.0.lock().remove(&id);
    }

    pub(crate) fn wake_all(&self) {
        let waiters = mem::take(&mut *self.0.lock());
        waiters.into_values().for_each(Waker::wake);
    }
}
