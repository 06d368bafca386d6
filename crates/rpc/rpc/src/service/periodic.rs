use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use arneb_oslo::Context;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, error, info_span};

use crate::BoxError;
use crate::deadline::DURATION_MAX;
use crate::task::unless_panics;

/// What oslo.service takes a spacing of zero for
const DEFAULT_SPACING: Duration = Duration::from_secs(60);
/// The share of its spacing by which a run may be late, so that hosts that start together drift apart
const JITTER: f64 = 0.05;

type Running = Pin<Box<dyn Future<Output = Result<(), BoxError>> + Send>>;

/// Work that a [`Manager`](super::Manager) `M` does again and again
///
/// Runs keep to multiples of the spacing, plus up to 5% of jitter, and never overlap: those that a
/// slow run has missed are left out. Each task runs on its own, so a slow one delays no other. An
/// error or a panic is logged, and the task stays.
pub struct Periodic<M> {
    name: &'static str,
    spacing: Duration,
    run_immediately: bool,
    run: Box<dyn Fn(Arc<M>, Context) -> Running + Send + Sync>,
}

impl<M> Periodic<M> {
    /// Returns a task whose first run is one spacing after the start; a spacing of zero means a minute
    ///
    /// Each run gets an administrator's context with a request id of its own.
    pub fn new<F>(
        name: &'static str,
        spacing: Duration,
        run: impl Fn(Arc<M>, Context) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let spacing = if spacing.is_zero() { DEFAULT_SPACING } else { spacing.min(DURATION_MAX) };
        let run = Box::new(move |manager, context| Box::pin(run(manager, context)) as Running);
        Self { name, spacing, run_immediately: false, run }
    }

    /// Has the first run start with the service
    #[must_use]
    pub fn run_immediately(self) -> Self {
        Self { run_immediately: true, ..self }
    }

    pub(super) async fn repeat(self, manager: Arc<M>, stopping: CancellationToken) {
        let mut due = Instant::now();
        if self.run_immediately {
            self.run_once(&manager).await;
        }
        loop {
            let now = Instant::now();
            let passed = (now - due).as_nanos() % self.spacing.as_nanos();
            due = now + self.spacing - Duration::from_nanos_u128(passed);
            let jitter = self.spacing.mul_f64(JITTER * fastrand::f64());
            tokio::select! {
                biased;
                () = stopping.cancelled() => return,
                () = sleep_until(due + jitter) => self.run_once(&manager).await,
            }
        }
    }

    async fn run_once(&self, manager: &Arc<M>) {
        let context = Context::new().with("is_admin", true);
        let span = info_span!("periodic", task = self.name, request_id = context.request_id());
        let running = unless_panics(async { (self.run)(Arc::clone(manager), context).await });
        match running.instrument(span.clone()).await {
            Some(Ok(())) => {}
            Some(Err(error)) => {
                error!(parent: &span, error = error.to_string(), "a periodic task failed")
            }
            None => error!(parent: &span, "a periodic task panicked"),
        }
    }
}

impl<M> fmt::Debug for Periodic<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Periodic")
            .field("name", &self.name)
            .field("spacing", &self.spacing)
            .finish_non_exhaustive()
    }
}
