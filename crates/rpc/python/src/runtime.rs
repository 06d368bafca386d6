use std::sync::Mutex;
use std::sync::mpsc::Receiver;

use pyo3::prelude::*;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::lock;
use crate::logs::{self, Line};
use crate::unshared::Unshared;

/// The thread that does a process's I/O, for as long as this lives
///
/// Message ids are drawn only there. A forked child starts a new thread, and so a new generator,
/// where the thread that forked would repeat its parent's ids.
#[pyclass(frozen, module = "arneb_messaging._native")]
pub(crate) struct Runtime(Unshared<Running>);

struct Running {
    handle: Handle,
    lines: Mutex<Receiver<Line>>,
    _stop_on_drop: oneshot::Sender<()>,
}

#[pymethods]
impl Runtime {
    #[new]
    fn new() -> PyResult<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        let (begin_capture, lines) = logs::capture();
        let (stop, stopped) = oneshot::channel();
        std::thread::Builder::new().name("arneb-messaging".into()).spawn(move || {
            begin_capture();
            _ = runtime.block_on(stopped);
        })?;
        Ok(Self(Unshared::new(Running { handle, lines: Mutex::new(lines), _stop_on_drop: stop })))
    }

    /// Returns what has been logged since the last time
    fn take_log(&self) -> PyResult<Vec<Line>> {
        Ok(lock(&self.0.get()?.lines).try_iter().collect())
    }
}

impl Runtime {
    pub(crate) fn handle(&self) -> PyResult<Handle> {
        Ok(self.0.get()?.handle.clone())
    }
}
