//! Long-running services, as oslo.service and Nova's and Cinder's managers have them.
//!
//! A [`Manager`] holds a service's state and says what it does. A [`Service`] runs one: its RPC
//! server, its [`Periodic`] tasks and its liveness reports. [`launch`] is the whole `main` of a
//! program that is one service; a program with several starts each [`Service`] itself.
//!
//! ```
//! use std::sync::Arc;
//! use std::time::Duration;
//!
//! use arneb_rpc::service::{Identity, Manager, Periodic, Service};
//! use arneb_rpc::{BoxError, Context, Endpoint, Transport, Version};
//!
//! struct Janitor;
//!
//! impl Janitor {
//!     async fn sweep(self: Arc<Self>, _: Context) -> Result<(), BoxError> {
//!         Ok(())
//!     }
//! }
//!
//! impl Manager for Janitor {
//!     fn endpoints(self: Arc<Self>) -> Vec<Endpoint> {
//!         vec![Endpoint::new(Version::new(1, 0))]
//!     }
//!
//!     fn periodic_tasks(&self) -> Vec<Periodic<Self>> {
//!         vec![Periodic::new("sweep", Duration::from_secs(600), Self::sweep)]
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), BoxError> {
//! let identity = Identity::new("shop-janitor", "janitor");
//! let service = Service::builder(&Transport::in_memory(), identity).start(Janitor).await?;
//! service.stop().await;
//! # Ok(()) }
//! ```

#[cfg(feature = "launcher")]
mod config;
#[cfg(feature = "launcher")]
mod launcher;
mod liveness;
mod periodic;
mod signals;

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::task::JoinSet;
use tracing::{info, warn};

#[cfg(feature = "launcher")]
pub use self::launcher::{NoSettings, Setup, launch};
pub use self::liveness::{Liveness, Report};
pub use self::periodic::Periodic;
pub use self::signals::{Signal, Signals};
use crate::server::DEFAULT_STOP_TIMEOUT;
use crate::task::{Worker, drain};
use crate::{BoxError, Endpoint, Server, ServerBuilder, Transport};

/// Which service this is
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// The kind of service, such as `cinder-volume`
    pub binary: String,
    /// The topic that it serves
    pub topic: String,
    /// Its name among the topic's servers
    pub host: String,
}

impl Identity {
    /// Returns an identity whose host is the machine's name
    pub fn new(binary: impl Into<String>, topic: impl Into<String>) -> Self {
        Self { binary: binary.into(), topic: topic.into(), host: crate::host_name() }
    }

    /// Sets the host
    #[must_use]
    pub fn host(self, host: impl Into<String>) -> Self {
        Self { host: host.into(), ..self }
    }
}

/// What a service does. Only [`endpoints`](Self::endpoints) is required.
pub trait Manager: Send + Sync + Sized + 'static {
    /// Returns the interfaces to serve: the main one, and any others
    fn endpoints(self: Arc<Self>) -> Vec<Endpoint>;

    /// Returns the work to repeat; to disable a task, leave it out
    fn periodic_tasks(&self) -> Vec<Periodic<Self>> {
        Vec::new()
    }

    /// Runs before any request is taken, like `init_host`. An error stops the start.
    fn before_start(&self) -> impl Future<Output = Result<(), BoxError>> + Send {
        ready(Ok(()))
    }

    /// Runs once requests are taken, and before any periodic task. An error stops the start.
    fn after_start(&self) -> impl Future<Output = Result<(), BoxError>> + Send {
        ready(Ok(()))
    }

    /// Runs when requests and periodic tasks have finished, if [`before_start`](Self::before_start) succeeded
    fn after_stop(&self) -> impl Future<Output = ()> + Send {
        ready(())
    }

    /// Runs when [`launch`] gets SIGHUP, to drop caches or read files again. An error is logged.
    fn reload(&self) -> impl Future<Output = Result<(), BoxError>> + Send {
        ready(Ok(()))
    }

    /// Tells whether the service can do its job; while it can't, no report is made and it looks down
    fn is_working(&self) -> bool {
        true
    }

    /// Records a sign of life, usually in a database row: at the start, and at each [interval](Liveness)
    fn report(&self, report: Report) -> impl Future<Output = Result<(), BoxError>> + Send {
        drop(report);
        ready(Ok(()))
    }
}

/// A running [`Manager`]. Dropping it cancels everything at once; [`stop`](Self::stop) lets work finish.
#[derive(Debug)]
#[must_use = "a service stops when it is dropped"]
pub struct Service<M> {
    manager: Arc<M>,
    server: Server,
    periodic: Worker,
}

/// Sets a [`Service`] up
#[derive(Debug)]
#[must_use]
pub struct ServiceBuilder {
    identity: Identity,
    server: ServerBuilder,
    liveness: Liveness,
    stop_timeout: Duration,
}

impl Service<()> {
    /// Begins a service that serves the identity's topic under the name of its host
    pub fn builder(transport: &Transport, identity: Identity) -> ServiceBuilder {
        let server = Server::builder(transport, &identity.topic, &identity.host);
        ServiceBuilder {
            identity,
            server,
            liveness: Liveness::default(),
            stop_timeout: DEFAULT_STOP_TIMEOUT,
        }
    }
}

impl<M: Manager> Service<M> {
    /// Returns the manager
    pub fn manager(&self) -> &Arc<M> {
        &self.manager
    }

    /// Lets running requests and periodic tasks finish, and then runs [`Manager::after_stop`]
    pub async fn stop(self) {
        tokio::join!(self.server.stop(), self.periodic.stop());
        self.manager.after_stop().await;
    }
}

impl ServiceBuilder {
    /// Changes the RPC server's settings, or gives it further endpoints, which come before the manager's
    pub fn server(self, change: impl FnOnce(ServerBuilder) -> ServerBuilder) -> Self {
        Self { server: change(self.server), ..self }
    }

    /// Sets how often [`Manager::report`] runs
    pub fn liveness(self, liveness: Liveness) -> Self {
        Self { liveness, ..self }
    }

    /// Sets how long [`Service::stop`] waits for requests and periodic tasks: 60 seconds by default
    pub fn stop_timeout(self, stop_timeout: Duration) -> Self {
        Self { stop_timeout, server: self.server.stop_timeout(stop_timeout), ..self }
    }

    /// Runs the manager's start hooks, and returns once it serves
    pub async fn start<M: Manager>(self, manager: M) -> Result<Service<M>, BoxError> {
        let Self { identity, server, liveness, stop_timeout } = self;
        let manager = Arc::new(manager);
        manager.before_start().await?;
        let server = match serve(server, &manager).await {
            Ok(server) => server,
            Err(error) => {
                manager.after_stop().await;
                return Err(error);
            }
        };
        info!(binary = identity.binary, topic = identity.topic, host = identity.host, "serving");

        let mut periodic = manager.periodic_tasks();
        if !liveness.report_interval.is_zero() {
            periodic.push(reporter(identity, liveness.report_interval));
        }
        let periodic = Worker::spawn(|stopping| {
            let repeat = |task: Periodic<M>| task.repeat(Arc::clone(&manager), stopping.clone());
            let tasks: JoinSet<()> = periodic.into_iter().map(repeat).collect();
            async move {
                stopping.cancelled().await;
                drain(tasks, stop_timeout).await;
            }
        });
        Ok(Service { manager, server, periodic })
    }
}

async fn serve<M: Manager>(server: ServerBuilder, manager: &Arc<M>) -> Result<Server, BoxError> {
    let server = Arc::clone(manager)
        .endpoints()
        .into_iter()
        .fold(server, ServerBuilder::endpoint)
        .start()
        .await?;
    if let Err(error) = manager.after_start().await {
        server.stop().await;
        return Err(error);
    }
    Ok(server)
}

fn reporter<M: Manager>(identity: Identity, interval: Duration) -> Periodic<M> {
    let count = AtomicU64::new(1);
    let report = move |manager: Arc<M>, _| {
        let report = manager.is_working().then(|| Report {
            identity: identity.clone(),
            count: count.fetch_add(1, Ordering::Relaxed),
        });
        async move {
            let Some(report) = report else {
                warn!("not working, so not reporting: the service will look down");
                return Ok(());
            };
            manager.report(report).await
        }
    };
    Periodic::new("report", interval, report).run_immediately()
}
