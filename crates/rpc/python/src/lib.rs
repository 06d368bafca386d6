//! `arneb_messaging._native`: [`arneb_rpc::raw`] for Python, and nothing of oslo.messaging.
//!
//! Three rules keep the interpreter safe:
//!
//! - One thread, the [`Runtime`](runtime::Runtime)'s, does all I/O and never touches Python. So
//!   heartbeats don't need the GIL, and the interpreter can end at any moment.
//! - No method waits. It returns a [`Pending`](pending::Pending), and Python chooses how to wait for
//!   that: as a thread, without the GIL, or as a green thread.
//! - A forked child neither uses nor drops what its parent made: see [`Unshared`](unshared::Unshared).

#![cfg(feature = "extension")]

mod error;
mod logs;
mod pending;
mod receiving;
mod runtime;
mod transport;
mod unshared;

use std::sync::{Mutex, MutexGuard, PoisonError};

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::error::Error;
    #[pymodule_export]
    use crate::pending::{Bell, Pending};
    #[pymodule_export]
    use crate::receiving::{Job, Listener, Notice, Server};
    #[pymodule_export]
    use crate::runtime::Runtime;
    #[pymodule_export]
    use crate::transport::Transport;
}

/// Ignores poisoning, since what these locks guard is whole at every moment
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
