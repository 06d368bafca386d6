//! Servers and listeners, and what they receive. Each method is that of its namesake in [`raw`].

use std::sync::{Arc, Mutex};

use arneb_rpc::raw::{self, Inbox};
use pyo3::prelude::*;

use crate::error::error;
use crate::lock;
use crate::pending::Pending;
use crate::unshared::Unshared;

/// Defines a class around an [`Inbox`], since a Python class can't be generic
macro_rules! inbox {
    ($class:ident, $item:ty, $convert:expr) => {
        #[pyclass(frozen, module = "arneb_messaging._native")]
        pub(crate) struct $class(Unshared<Arc<Inbox<$item>>>);

        impl $class {
            pub(crate) fn new(inbox: Inbox<$item>) -> Self {
                Self(Unshared::new(Arc::new(inbox)))
            }
        }

        #[pymethods]
        impl $class {
            fn next(&self) -> PyResult<Pending> {
                let inbox = Arc::clone(self.0.get()?);
                Ok(Pending::new(async move { Ok(inbox.next().await.map($convert)) }))
            }

            fn stop(&self) -> PyResult<()> {
                self.0.get().map(|inbox| inbox.stop())
            }

            fn finished(&self) -> PyResult<Pending> {
                let inbox = Arc::clone(self.0.get()?);
                Ok(Pending::new(async move {
                    inbox.finished().await;
                    Ok(())
                }))
            }
        }
    };
}

inbox!(Server, raw::Job, |job| Job(Held::new(job)));
inbox!(Listener, Vec<raw::Notice>, |batch| {
    batch.into_iter().map(|notice| Notice(Held::new(notice))).collect::<Vec<_>>()
});

/// A value that Python can use up, while it still has the object
struct Held<T>(Unshared<Mutex<Option<T>>>);

impl<T> Held<T> {
    fn new(value: T) -> Self {
        Self(Unshared::new(Mutex::new(Some(value))))
    }

    fn with<R>(&self, action: impl FnOnce(&mut T) -> R) -> PyResult<R> {
        let outcome = lock(self.0.get()?).as_mut().map(action);
        outcome.ok_or_else(|| error("delivery", "the message is settled already"))
    }

    /// Only the first time has an effect
    fn finish(&self, action: impl FnOnce(T)) -> PyResult<()> {
        if let Some(value) = lock(self.0.get()?).take() {
            action(value);
        }
        Ok(())
    }
}

#[pyclass(frozen, module = "arneb_messaging._native")]
pub(crate) struct Job(Held<raw::Job>);

#[pymethods]
impl Job {
    fn take_payload(&self) -> PyResult<String> {
        self.0.with(raw::Job::take_payload)
    }

    /// Returns why the job must not run, if so
    fn check(&self) -> PyResult<Option<String>> {
        self.0.with(|job| job.check().err().map(|why| why.to_string()))
    }

    /// Its result is that of `check`
    fn start(&self) -> PyResult<Pending> {
        let starting = self.0.with(raw::Job::start)?;
        Ok(Pending::new(async { Ok(starting.await.err().map(|why| why.to_string())) }))
    }

    fn reject(&self) -> PyResult<()> {
        self.0.with(raw::Job::reject)
    }

    fn succeed(&self, result: String) -> PyResult<()> {
        self.0.finish(|job| job.succeed(result))
    }

    fn fail(&self, failure: String) -> PyResult<()> {
        self.0.finish(|job| job.fail(failure))
    }

    /// Drops the job
    fn release(&self) -> PyResult<()> {
        self.0.finish(drop)
    }
}

#[pyclass(frozen, module = "arneb_messaging._native")]
pub(crate) struct Notice(Held<raw::Notice>);

#[pymethods]
impl Notice {
    fn take_payload(&self) -> PyResult<String> {
        self.0.with(raw::Notice::take_payload)
    }

    fn has_envelope(&self) -> PyResult<bool> {
        self.0.with(|notice| notice.has_envelope())
    }

    fn ack(&self) -> PyResult<()> {
        self.0.finish(raw::Notice::ack)
    }

    fn reject(&self) -> PyResult<()> {
        self.0.finish(raw::Notice::reject)
    }

    /// Drops the notice
    fn release(&self) -> PyResult<()> {
        self.0.finish(drop)
    }
}
