use std::future::poll_fn;
use std::sync::Mutex;

use tokio::sync::mpsc;

use crate::lock;
use crate::task::Worker;

/// What a server or a listener has taken from the broker, for any thread to pick up
///
/// Its methods need no runtime. Dropping it ends the server or the listener as a crash would.
pub struct Inbox<T> {
    worker: Worker,
    /// Holds at most one item for each of the worker's slots
    items: Mutex<mpsc::UnboundedReceiver<T>>,
}

impl<T> Inbox<T> {
    pub(crate) fn new(worker: Worker, items: mpsc::UnboundedReceiver<T>) -> Self {
        Self { worker, items: Mutex::new(items) }
    }

    /// Waits for the next item, or returns `None` after [`stop`](Self::stop)
    ///
    /// Cancel safe. Only one thread or task may wait at a time.
    pub async fn next(&self) -> Option<T> {
        tokio::select! {
            biased;
            item = poll_fn(|context| lock(&self.items).poll_recv(context)) => item,
            () = self.worker.stopping.cancelled() => None,
        }
    }

    /// Takes no more from the broker, and gives back what has not been picked up
    pub fn stop(&self) {
        self.worker.stopping.cancel();
        let mut items = lock(&self.items);
        items.close();
        while items.try_recv().is_ok() {}
    }

    /// Waits until, after [`stop`](Self::stop), every item is done with and the broker knows it
    pub async fn finished(&self) {
        self.worker.finished().await;
    }
}
