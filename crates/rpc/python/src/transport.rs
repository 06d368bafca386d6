use std::time::Duration;

use arneb_rpc::Target;
use arneb_rpc::raw::{self, Message, Terms};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use tokio::runtime::Handle;

use crate::error::from_rpc;
use crate::pending::Pending;
use crate::receiving::{Listener, Server};
use crate::runtime::Runtime;
use crate::unshared::Unshared;

/// The exchange, the topic, the server, and whether it is a fanout
#[derive(FromPyObject)]
struct Address(String, String, Option<String>, bool);

/// A [`Message`]'s content and context
#[derive(FromPyObject)]
struct Texts(String, String);

/// The fields of [`Terms`], with times in seconds
#[derive(FromPyObject)]
struct Limits(Option<f64>, Option<f64>, Option<u32>, bool);

/// The two connections to a broker. Each method is the function of that name in [`raw`].
#[pyclass(frozen, module = "arneb_messaging._native")]
pub(crate) struct Transport(Unshared<(arneb_rpc::Transport, Handle)>);

#[pymethods]
impl Transport {
    #[new]
    fn new(runtime: &Runtime, url: &str) -> PyResult<Self> {
        let transport = arneb_rpc::Transport::new(url).map_err(from_rpc)?;
        Ok(Self(Unshared::new((transport, runtime.handle()?))))
    }

    fn call(&self, to: Address, texts: Texts, limits: Limits) -> PyResult<Pending> {
        let terms = limits.terms()?;
        self.spawn(|it| async move { raw::call(&it, &to.target(), texts.message(), terms).await })
    }

    fn cast(&self, to: Address, texts: Texts, limits: Limits) -> PyResult<Pending> {
        let terms = limits.terms()?;
        self.spawn(|it| async move { raw::cast(&it, &to.target(), texts.message(), terms).await })
    }

    fn notify(
        &self,
        to: Address,
        texts: Texts,
        has_envelope: bool,
        limits: Limits,
    ) -> PyResult<Pending> {
        let terms = limits.terms()?;
        self.spawn(|it| async move {
            raw::notify(&it, &to.target(), texts.message(), has_envelope, terms).await
        })
    }

    fn name_reply_queue(&self, suffix: String) -> PyResult<()> {
        raw::name_reply_queue(&self.0.get()?.0, suffix);
        Ok(())
    }

    fn serve(
        &self,
        at: Address,
        concurrency: usize,
        fanout_suffix: Option<String>,
    ) -> PyResult<Pending> {
        self.spawn(|it| async move {
            raw::serve(&it, &at.target(), concurrency, fanout_suffix).await.map(Server::new)
        })
    }

    fn listen(
        &self,
        at: Vec<Address>,
        pool: Option<String>,
        batch_size: usize,
        batch_seconds: Option<f64>,
        concurrency: usize,
    ) -> PyResult<Pending> {
        let targets: Vec<_> = at.into_iter().map(Address::target).collect();
        let wait = batch_seconds.map_or(Ok(Duration::MAX), duration)?;
        self.spawn(|it| async move {
            let listening =
                raw::listen(&it, &targets, pool.as_deref(), batch_size, wait, concurrency);
            listening.await.map(Listener::new)
        })
    }

    fn close(&self) -> PyResult<Pending> {
        self.spawn(|it| async move {
            it.close().await;
            Ok(())
        })
    }
}

impl Transport {
    fn spawn<T, F>(&self, operation: impl FnOnce(arneb_rpc::Transport) -> F) -> PyResult<Pending>
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
        F: Future<Output = Result<T, arneb_rpc::Error>> + Send + 'static,
    {
        let (transport, runtime) = self.0.get()?;
        Ok(Pending::spawn(runtime, operation(transport.clone())))
    }
}

impl Address {
    fn target(self) -> Target {
        let Self(exchange, topic, server, fanout) = self;
        let mut target = Target::new(topic).exchange(exchange);
        (target.server, target.fanout) = (server, fanout);
        target
    }
}

impl Texts {
    fn message(&self) -> Message<'_> {
        Message { content: &self.0, context: &self.1 }
    }
}

impl Limits {
    fn terms(self) -> PyResult<Terms> {
        let Self(timeout, monitor_timeout, retries, must_route) = self;
        let timeout = timeout.map_or(Ok(Duration::MAX), duration)?;
        let monitor_timeout = monitor_timeout.map(duration).transpose()?;
        Ok(Terms { timeout, monitor_timeout, retries, must_route })
    }
}

fn duration(seconds: f64) -> PyResult<Duration> {
    match seconds >= 0.0 {
        true => Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)),
        false => Err(PyValueError::new_err(format!("a timeout must be 0 or more, not {seconds}"))),
    }
}
