use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use tokio::sync::{Notify, Semaphore, SemaphorePermit};

use crate::lock;

/// What a lock guards
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Key {
    /// The bytes of a volume or a snapshot
    Disk(String),
    /// The ways in to a volume
    Exports(String),
    /// The background task for an operation, or for a volume's connections
    Task(String),
}

impl Key {
    pub(super) fn disk_id(&self) -> Option<String> {
        match self {
            Self::Disk(id) => Some(id.clone()),
            _ => None,
        }
    }
}

/// A lock for each key. Several are taken in one step, so no two holders can wait for each other.
#[derive(Default)]
pub(super) struct Locks {
    held: Mutex<HashSet<Key>>,
    released: Notify,
}

pub(super) struct Held {
    locks: Arc<Locks>,
    keys: Vec<Key>,
}

impl Locks {
    pub(super) fn try_take(self: &Arc<Self>, keys: &[Key]) -> Option<Held> {
        let mut held = lock(&self.held);
        keys.iter().all(|key| !held.contains(key)).then(|| {
            held.extend(keys.iter().cloned());
            Held { locks: Arc::clone(self), keys: keys.to_vec() }
        })
    }

    /// Takes the locks and a place in `lane`, and holds neither while it waits for the other
    ///
    /// Cancel safe
    pub(super) async fn take<'a>(
        self: &Arc<Self>,
        keys: &[Key],
        lane: &'a Semaphore,
    ) -> (Held, SemaphorePermit<'a>) {
        loop {
            let place = lane.acquire().await.expect("a lane is never closed");
            if let Some(held) = self.try_take(keys) {
                return (held, place);
            }
            drop(place);
            self.wait_until_free(keys).await;
        }
    }

    async fn wait_until_free(&self, keys: &[Key]) {
        loop {
            let released = self.released.notified();
            if keys.iter().all(|key| !lock(&self.held).contains(key)) {
                return;
            }
            released.await;
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let mut held = lock(&self.locks.held);
        self.keys.iter().for_each(|key| _ = held.remove(key));
        self.locks.released.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Waker};

    use super::*;

    #[test]
    fn waiter_holds_neither_its_locks_nor_a_place() {
        let (locks, lane) = (Arc::new(Locks::default()), Semaphore::new(1));
        let keys = [Key::Disk("a".into())];
        let mut waiter = pin!(locks.take(&keys, &lane));
        let mut poll = || waiter.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready();

        let place = lane.try_acquire().unwrap();
        assert!(!poll());
        let held = locks.try_take(&keys).expect("it holds the lock");
        drop(place);
        assert!(!poll());
        assert_eq!(lane.available_permits(), 1);
        drop(held);
        assert!(poll());
    }
}
