//! Keeps a backend that hangs from holding anybody up.

use std::error::Error;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::timeout;
use tracing::{info, warn};

/// Half of what a client has for its whole handshake
const DEADLINE: Duration = Duration::from_secs(5);
/// Each takes a socket
const CONCURRENT_COUNT_MAX: usize = 32;

/// Why a backend has given no answer. The text holds no password
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Outage(pub(crate) String);

impl Outage {
    /// With its causes, of which the last usually says most
    pub(crate) fn of(error: impl Error) -> Self {
        let causes = std::iter::successors(error.source(), |&cause| cause.source());
        Self(causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}")))
    }
}

pub(crate) struct Guard {
    name: &'static str,
    pub(crate) deadline: Duration,
    turns: Semaphore,
    /// While it hangs, one caller at a time finds out whether that is over
    probe: Semaphore,
    is_hanging: AtomicBool,
    is_failing: AtomicBool,
}

impl Guard {
    pub(crate) fn new(name: &'static str, own_timeout: Option<Duration>) -> Self {
        Self {
            name,
            deadline: own_timeout.map_or(DEADLINE, |it| it.min(DEADLINE)),
            turns: Semaphore::new(CONCURRENT_COUNT_MAX),
            probe: Semaphore::new(1),
            is_hanging: AtomicBool::new(false),
            is_failing: AtomicBool::new(false),
        }
    }

    pub(crate) fn is_hanging(&self) -> bool {
        self.is_hanging.load(Relaxed)
    }

    /// The log is told when the backend begins to fail, and when it has recovered
    pub(crate) async fn run<T>(
        &self,
        work: impl Future<Output = Result<T, Outage>>,
    ) -> Result<T, Outage> {
        let silence = || Outage(format!("it gives no answer within {:?}", self.deadline));
        let _probe = self
            .is_hanging()
            .then(|| self.probe.try_acquire())
            .transpose()
            .map_err(|_| silence())?;
        let in_turn = async {
            let _turn = self.turns.acquire().await;
            work.await
        };
        let outcome = timeout(self.deadline, in_turn).await;
        self.is_hanging.store(outcome.is_err(), Relaxed);
        let outcome = outcome.unwrap_or_else(|_| Err(silence()));
        match (&outcome, self.is_failing.swap(outcome.is_err(), Relaxed)) {
            (Err(outage), false) => {
                warn!("{} fails, so it lets nobody in: {}", self.name, outage.0.escape_debug())
            }
            (Ok(_), true) => info!("{} answers again", self.name),
            _ => {}
        }
        outcome
    }
}
