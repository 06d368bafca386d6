//! The handle that the broker holds, and the thread behind it.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, UNIX_EPOCH};
use std::{io, mem};

use arneb_core::Observation;
use tracing::warn;

use crate::inbox::Batch;
use crate::tracker::Tracker;
use crate::{
    Budget, Coverage, Edge, Explanation, Finding, HopReport, MethodReport, Micros, Scope, Survey,
    Tally, VhostId, doctor,
};

/// Under traffic the thread takes batches at this pace, so that no message pays for a wake-up
const PACE: Duration = Duration::from_millis(4);

/// Follows the RPC of one broker. Dropping it ends its thread
///
/// A question first catches up with all that has been submitted, so it blocks for a moment.
pub struct Observer {
    shared: Arc<Shared>,
    /// Started by the first observation, so a broker that carries no RPC has none
    thread: OnceLock<io::Result<JoinHandle<()>>>,
    vhost_count: AtomicU64,
}

struct Shared {
    budget: Budget,
    /// Time is counted from here, so that setting the clock makes no call late
    origin: (Instant, Micros),
    inbox: Mutex<Batch>,
    /// With the spare batch. Taken before `inbox`, never after
    tracker: Mutex<(Tracker, Batch)>,
    must_stop: AtomicBool,
}

impl Observer {
    /// An observer that takes about `memory_bytes` at most
    pub fn new(memory_bytes: usize) -> Self {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as Micros;
        let budget = Budget::new(memory_bytes);
        let shared = Shared {
            budget,
            origin: (Instant::now(), now),
            inbox: Mutex::default(),
            tracker: Mutex::new((Tracker::new(budget, now), Batch::default())),
            must_stop: AtomicBool::new(false),
        };
        Self { shared: Arc::new(shared), thread: OnceLock::new(), vhost_count: AtomicU64::new(0) }
    }

    /// Begins the time that it answers for. Call it when the broker starts to serve
    pub fn begin(&self) {
        let tracker = &mut self.shared.catch_up().0;
        (tracker.hops.all_since, tracker.hops.failed_since) = (tracker.now, tracker.now);
    }

    /// Says that what it has seen of the calls so far may mislead, so their open verdicts become unknown
    pub fn note_gap(&self) {
        let tracker = &mut self.shared.catch_up().0;
        tracker.handle_gap(tracker.now, 0);
    }

    /// Names a new vhost
    pub fn add_vhost(&self) -> VhostId {
        VhostId(self.vhost_count.fetch_add(1, Relaxed))
    }

    /// Takes what one turn of a vhost observed, or drops and counts it. Call it in their order
    pub fn submit(&self, vhost_id: VhostId, observations: &mut Vec<Observation>) {
        let mut inbox = lock(&self.shared.inbox);
        let was_empty = inbox.is_empty();
        inbox.add(
            self.shared.now(),
            vhost_id,
            observations.drain(..),
            self.shared.budget.batch_bytes,
        );
        drop(inbox);
        observations.shrink_to(256);
        if was_empty && let Ok(thread) = self.thread.get_or_init(|| self.spawn()) {
            thread.thread().unpark();
        }
    }

    fn spawn(&self) -> io::Result<JoinHandle<()>> {
        let shared = self.shared.clone();
        let run = move || {
            while !shared.must_stop.load(SeqCst) {
                drop(shared.catch_up());
                thread::sleep(PACE);
                thread::park();
            }
        };
        let spawned = thread::Builder::new().name("arneb-observer".into()).spawn(run);
        spawned
            .inspect_err(|error| warn!("the observer has no thread, and will miss calls: {error}"))
    }

    fn ask<T>(&self, question: impl FnOnce(&Tracker) -> T) -> T {
        question(&self.shared.catch_up().0)
    }

    /// What became of the call with this `_msg_id`
    pub fn why(&self, scope: Scope<'_>, msg_id: &str) -> Explanation {
        self.ask(|tracker| tracker.why(scope, msg_id))
    }

    /// The hops whose context has this request id or global request id, oldest first
    pub fn trace(&self, scope: Scope<'_>, request_id: &str) -> Vec<HopReport> {
        self.ask(|tracker| tracker.trace(scope, request_id))
    }

    /// The latest calls that failed or raised an exception, newest first
    pub fn failures(&self, scope: Scope<'_>, count_max: usize) -> Vec<Explanation> {
        self.ask(|tracker| tracker.failures(scope, count_max))
    }

    /// The first hop of each of the latest requests, newest first
    pub fn requests(&self, scope: Scope<'_>, count_max: usize) -> Vec<HopReport> {
        self.ask(|tracker| tracker.requests(scope, count_max))
    }

    /// The figures of each method, the busiest first; or `only` those of one name, with their history
    pub fn methods(&self, scope: Scope<'_>, only: Option<&str>) -> Vec<MethodReport> {
        self.ask(|tracker| tracker.methods.report(scope, tracker.now, only))
    }

    /// The figures of all vhosts together, deleted ones too
    pub fn totals(&self) -> Tally {
        self.ask(|tracker| tracker.methods.totals.clone())
    }

    /// Which service calls which, the busiest first
    pub fn map(&self, scope: Scope<'_>) -> Vec<Edge> {
        self.ask(|tracker| tracker.map(scope))
    }

    /// How far back the answers reach
    pub fn coverage(&self) -> Coverage {
        self.ask(Tracker::coverage)
    }

    /// The known faults that one vhost has
    pub fn doctor(&self, vhost_id: VhostId, survey: &Survey) -> Vec<Finding> {
        doctor::examine(survey, &self.ask(|tracker| tracker.history(vhost_id)))
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        self.shared.must_stop.store(true, SeqCst);
        if let Some(Ok(thread)) = self.thread.take() {
            thread.thread().unpark();
            _ = thread.join();
        }
    }
}

impl Shared {
    fn now(&self) -> Micros {
        self.origin.1 + self.origin.0.elapsed().as_micros() as Micros
    }

    fn catch_up(&self) -> MutexGuard<'_, (Tracker, Batch)> {
        let mut guard = lock(&self.tracker);
        let (tracker, batch) = &mut *guard;
        // Read under the lock, so that all that happened before this time is in the batch.
        let now = {
            let mut inbox = lock(&self.inbox);
            mem::swap(&mut *inbox, batch);
            self.now()
        };
        tracker.handle_batch(batch, now);
        guard
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder panics")
}
