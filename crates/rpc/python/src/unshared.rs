use pyo3::PyResult;

use crate::error::error;

/// A value that only the process that made it may use or drop
///
/// A forked child has its parent's sockets, epoll set and locks, but not the thread that works
/// them. Dropping a connection there could take it out of the parent's epoll set, or wait for a lock
/// for ever. The process id tells, since uWSGI forks without running Python's hooks.
pub(crate) struct Unshared<T> {
    /// Gone only during the drop
    value: Option<T>,
    pid: u32,
}

impl<T> Unshared<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { value: Some(value), pid: std::process::id() }
    }

    pub(crate) fn get(&self) -> PyResult<&T> {
        let value = self.value.as_ref().filter(|_| self.pid == std::process::id());
        value.ok_or_else(|| error("delivery", "this was begun by the process that forked this one"))
    }
}

impl<T> Drop for Unshared<T> {
    fn drop(&mut self) {
        if self.pid != std::process::id() {
            std::mem::forget(self.value.take());
        }
    }
}
