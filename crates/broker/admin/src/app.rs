use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::SystemTime;

use arneb_cluster::Cluster;
use arneb_core::Millis;
use arneb_engine::Engine;
use tokio::sync::{Semaphore, watch};

use crate::api::nodes::facts;
use crate::bulk::Bulk;
use crate::deployment::Deployment;
use crate::metrics::Scrapes;
use crate::outsiders::Outsiders;
use crate::rates::Rates;

/// So many slow jobs run at once, which bounds the threads and the memory that requests can take
const WORKERS_MAX: usize = 2;

/// What all requests share
#[derive(Clone)]
pub(crate) struct App(Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) engine: Engine,
    /// `None` if the broker runs alone
    pub(crate) cluster: Option<Cluster>,
    deployment: watch::Receiver<Deployment>,
    pub(crate) rates: Rates,
    pub(crate) scrapes: Scrapes,
    pub(crate) bulk: Bulk,
    pub(crate) outsiders: Outsiders,
    workers: Arc<Semaphore>,
}

impl App {
    pub(crate) fn new(
        engine: Engine,
        cluster: Option<Cluster>,
        deployment: watch::Receiver<Deployment>,
    ) -> Self {
        Self(Arc::new(Shared {
            rates: Rates::new(&engine, cluster.as_ref()),
            engine,
            cluster,
            deployment,
            scrapes: Scrapes::default(),
            bulk: Bulk::default(),
            outsiders: Outsiders::default(),
            workers: Arc::new(Semaphore::new(WORKERS_MAX)),
        }))
    }

    /// As it is now
    pub(crate) fn deployment(&self) -> Deployment {
        self.deployment.borrow().clone()
    }

    /// Tells the cluster's other nodes how this one is now
    pub(crate) fn introduce(&self) {
        if let Some(cluster) = &self.cluster {
            // The borrow lasts until they are told, so that older facts never overtake newer ones.
            cluster.introduce(facts(&cluster.member_address().name(), &self.deployment.borrow()));
        }
    }

    /// Runs work that grows with the broker's contents away from the threads that serve AMQP
    pub(crate) async fn offload<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let permit = self.workers.clone().acquire_owned().await.expect("it is never closed");
        blocking(move || (work(), permit).0).await
    }
}

pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.unwrap_or_else(|error| std::panic::resume_unwind(Box::new(error)))
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder panics")
}

pub(crate) fn now() -> Millis {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as Millis
}

impl Deref for App {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

/// Where the system tells
pub(crate) fn open_file_count() -> Option<u64> {
    Some(std::fs::read_dir("/dev/fd").ok()?.count() as u64)
}
