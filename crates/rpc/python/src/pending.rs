//! A future that Python waits for, as a thread or as a green thread.

use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use crate::error::{error, from_rpc};
use crate::lock;
use crate::unshared::Unshared;

/// Makes the Python value, once there is a thread with the GIL to do it
type Outcome = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

/// An operation under way, which one thread waits for. Dropping it cancels the operation.
#[pyclass(frozen, module = "arneb_messaging._native")]
pub(crate) struct Pending(Unshared<Mutex<State>>);

enum State {
    Running(Pin<Box<dyn Future<Output = Outcome> + Send>>),
    Done(Outcome),
    Gone,
}

impl Pending {
    /// Takes a future that needs no runtime, which the waiting thread polls itself
    pub(crate) fn new<T>(future: impl Future<Output = PyResult<T>> + Send + 'static) -> Self
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let future = async {
            let result = future.await;
            Box::new(|py: Python<'_>| result?.into_py_any(py)) as Outcome
        };
        Self(Unshared::new(Mutex::new(State::Running(Box::pin(future)))))
    }

    /// Runs a future on the runtime, so that the waiting thread is woken only for its end
    pub(crate) fn spawn<T>(
        runtime: &Handle,
        future: impl Future<Output = Result<T, arneb_rpc::Error>> + Send + 'static,
    ) -> Self
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let task = AbortOnDropHandle::new(runtime.spawn(future));
        Self::new(async { task.await.map_err(|panic| error("delivery", panic))?.map_err(from_rpc) })
    }
}

#[pymethods]
impl Pending {
    /// Blocks this thread, without the GIL, for at most so long. Returns whether the operation is done.
    fn wait(&self, py: Python<'_>, milliseconds: u32) -> PyResult<bool> {
        let state = self.0.get()?;
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        if lock(state).poll(&waker) {
            return Ok(true);
        }
        let end = Instant::now() + Duration::from_millis(milliseconds.into());
        Ok(py.detach(|| {
            while let Some(left) = end.checked_duration_since(Instant::now()) {
                thread::park_timeout(left);
                if lock(state).poll(&waker) {
                    return true;
                }
            }
            false
        }))
    }

    /// Returns whether the operation is done. If not, `bell` rings with `token` when it may be.
    fn poll(&self, bell: &Bell, token: u64) -> PyResult<bool> {
        let waker = Waker::from(Arc::new(Ring { bell: Arc::clone(bell.0.get()?), token }));
        Ok(lock(self.0.get()?).poll(&waker))
    }

    /// Returns or raises the outcome of an operation that is done
    fn result(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let state = std::mem::replace(&mut *lock(self.0.get()?), State::Gone);
        match state {
            State::Done(outcome) => outcome(py),
            State::Running(_) | State::Gone => {
                Err(error("delivery", "the operation was cancelled"))
            }
        }
    }

    /// Gives the operation up now, since a traceback may keep this object for long
    fn cancel(&self) {
        if let Ok(state) = self.0.get() {
            *lock(state) = State::Gone;
        }
    }
}

impl State {
    fn poll(&mut self, waker: &Waker) -> bool {
        if let Self::Running(future) = self {
            match future.as_mut().poll(&mut Context::from_waker(waker)) {
                Poll::Ready(outcome) => *self = Self::Done(outcome),
                Poll::Pending => return false,
            }
        }
        true
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// One descriptor through which any number of operations wake an event loop
#[pyclass(frozen, module = "arneb_messaging._native")]
pub(crate) struct Bell(Unshared<Arc<Rings>>);

struct Rings {
    /// A byte is written to `writer` whenever this stops being empty
    tokens: Mutex<Vec<u64>>,
    reader: UnixStream,
    writer: UnixStream,
}

#[pymethods]
impl Bell {
    #[new]
    fn new() -> PyResult<Self> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        writer.set_nonblocking(true)?;
        Ok(Self(Unshared::new(Arc::new(Rings { tokens: Mutex::default(), reader, writer }))))
    }

    /// Returns the descriptor, which is readable when there are tokens to take
    fn fileno(&self) -> PyResult<RawFd> {
        Ok(self.0.get()?.reader.as_raw_fd())
    }

    /// Returns the tokens that it has rung with since the last time
    fn take(&self) -> PyResult<Vec<u64>> {
        let rings = self.0.get()?;
        // Reading comes first, or it could swallow the byte of a token that is not taken here.
        _ = (&rings.reader).read(&mut [0; 64]);
        Ok(std::mem::take(&mut lock(&rings.tokens)))
    }
}

struct Ring {
    bell: Arc<Rings>,
    token: u64,
}

impl Wake for Ring {
    fn wake(self: Arc<Self>) {
        let is_first = {
            let mut tokens = lock(&self.bell.tokens);
            tokens.push(self.token);
            tokens.len() == 1
        };
        if is_first {
            // It fails only if the socket is full, and then the reader wakes anyway.
            _ = (&self.bell.writer).write(&[0]);
        }
    }
}
