//! Closing images in the background.
//!
//! To close an image gives up its lock and its watch, each of which waits for the cluster's disks.

use std::collections::HashSet;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;

/// The names of a pool's images that are being closed
#[derive(Default)]
pub(crate) struct Closing {
    names: Mutex<HashSet<String>>,
    changed: Condvar,
}

/// Takes a name off the list when it is dropped
struct Entry {
    closing: Arc<Closing>,
    name: String,
}

impl Closing {
    /// Drops `image` on a thread of its own, or here if there can be no more threads
    pub(crate) fn begin(self: &Arc<Self>, name: &str, image: impl Send + 'static) {
        self.names.lock().unwrap_or_else(PoisonError::into_inner).insert(name.into());
        // A tuple drops its fields in their order.
        let parts = (image, Entry { closing: Arc::clone(self), name: name.into() });
        _ = thread::Builder::new().name("rbd-close".into()).spawn(move || drop(parts));
    }

    /// Returns once no image of this name is being closed
    pub(crate) fn wait_for(&self, name: &str) {
        let names = self.names.lock().unwrap_or_else(PoisonError::into_inner);
        drop(self.changed.wait_while(names, |names| names.contains(name)));
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.closing.names.lock().unwrap_or_else(PoisonError::into_inner).remove(&self.name);
        self.closing.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{self, Receiver, Sender};

    use super::*;

    struct SlowImage {
        may_close: Receiver<()>,
        closed: Sender<()>,
    }

    impl Drop for SlowImage {
        fn drop(&mut self) {
            self.may_close.recv().unwrap();
            self.closed.send(()).unwrap();
        }
    }

    #[test]
    fn only_the_next_use_of_the_same_image_waits_for_its_close() {
        let ((allow, may_close), (closed, is_closed)) = (mpsc::channel(), mpsc::channel());
        let closing = Arc::new(Closing::default());
        closing.begin("a", SlowImage { may_close, closed });
        closing.wait_for("b");

        thread::spawn(move || allow.send(()));
        closing.wait_for("a");
        is_closed.try_recv().unwrap();
    }
}
