use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use crate::lock;

/// A lock for each id. Several are taken in one step, so no two holders can wait for each other.
#[derive(Default)]
pub(super) struct Locks {
    held: Mutex<HashSet<String>>,
    released: Notify,
}

pub(super) struct Held {
    locks: Arc<Locks>,
    ids: Vec<String>,
}

impl Locks {
    pub(super) fn try_take(self: &Arc<Self>, ids: &[String]) -> Option<Held> {
        let mut held = lock(&self.held);
        ids.iter().all(|id| !held.contains(id)).then(|| {
            held.extend(ids.iter().cloned());
            Held { locks: Arc::clone(self), ids: ids.to_vec() }
        })
    }

    /// Cancel safe
    pub(super) async fn take(self: &Arc<Self>, ids: &[String]) -> Held {
        loop {
            let released = self.released.notified();
            match self.try_take(ids) {
                Some(held) => return held,
                None => released.await,
            }
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let mut held = lock(&self.locks.held);
        self.ids.iter().for_each(|id| _ = held.remove(id));
        self.locks.released.notify_waiters();
    }
}
