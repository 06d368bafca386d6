use std::ops::Deref;
use std::sync::Arc;

use arneb_broker::Broker;
use tokio::sync::Semaphore;

/// So many slow jobs run at once, which bounds the threads and the memory that requests can take
const WORKERS_MAX: usize = 2;

/// What all requests share
#[derive(Clone)]
pub(crate) struct App(Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) broker: Broker,
    workers: Arc<Semaphore>,
}

impl App {
    pub(crate) fn new(broker: Broker) -> Self {
        Self(Arc::new(Shared { broker, workers: Arc::new(Semaphore::new(WORKERS_MAX)) }))
    }

    /// Runs work that grows with the broker's contents away from the threads that serve AMQP
    pub(crate) async fn offload<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let permit = self.workers.clone().acquire_owned().await.expect("it is never closed");
        let outcome = tokio::task::spawn_blocking(move || (work(), permit).0).await;
        outcome.unwrap_or_else(|error| std::panic::resume_unwind(Box::new(error)))
    }
}

impl Deref for App {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}
