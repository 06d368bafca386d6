//! The link between a job's thread and its lease.

use std::fmt::Display;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use arneb_rpc::{Timestamp, Transport};
use tokio::runtime::Handle;
use tracing::warn;

use crate::db::{self, Tx};
use crate::driver::{Error, Mark, Progress, Result, Supervisor};
use crate::model::{Lease, Standing};
use crate::outbox::Outbox;
use crate::{Backbone, lock};

/// A job stops this long before its lease expires, since another node's clock may be ahead
const CLOCK_SKEW_MAX: Duration = Duration::from_secs(3);

/// Holds a lease for one attempt at an operation
pub(super) struct Holder {
    backbone: Backbone,
    runtime: Handle,
    publisher_id: String,
    pub(super) lease: Lease,
    state: Mutex<State>,
}

struct State {
    /// Never returns to `Held`
    standing: Standing,
    /// When the last claim or renewal that succeeded was asked for
    renewed_at: Instant,
    /// When the job last showed that it is alive
    checked_at: Instant,
}

impl Holder {
    pub(super) fn new(
        backbone: &Backbone,
        publisher_id: &str,
        lease: Lease,
        claimed_at: Instant,
    ) -> Self {
        Self {
            backbone: backbone.clone(),
            runtime: Handle::current(),
            publisher_id: publisher_id.into(),
            lease,
            state: Mutex::new(State {
                standing: Standing::Held,
                renewed_at: claimed_at,
                checked_at: claimed_at,
            }),
        }
    }

    pub(super) async fn renew(&self, percent: u8) {
        let (lease, asked_at) = (self.lease.clone(), Instant::now());
        let renew = move |tx: &Tx| lease.renew(tx, percent, Timestamp::now());
        match self.backbone.database.write(renew).await {
            Ok(standing) => {
                lock(&self.state).renewed_at = asked_at;
                if standing != Standing::Held {
                    self.stop(standing);
                }
            }
            Err(error) => warn!(%error, "a lease could not be renewed"),
        }
    }

    /// For how long the job has not checked or reported
    pub(super) fn silence(&self) -> Duration {
        lock(&self.state).checked_at.elapsed()
    }

    /// Returns the progress of work that tidies up, and so goes on after a cancel
    pub(super) fn tidying(self: &Arc<Self>) -> Progress {
        Progress::resume(Arc::new(Tidying(Arc::clone(self))), None, Mark::default())
    }

    /// Notes that the job is alive, and fails unless the lease is fresh and stands as `allowed`
    fn check_standing(&self, allowed: &[Standing]) -> Result<()> {
        let mut state = lock(&self.state);
        state.checked_at = Instant::now();
        let is_fresh = state.renewed_at.elapsed() + CLOCK_SKEW_MAX < Lease::TERM;
        if allowed.contains(&state.standing) && is_fresh { Ok(()) } else { Err(Error::Stopped) }
    }

    /// Makes every further check fail
    pub(super) fn stop(&self, standing: Standing) {
        lock(&self.state).standing = standing;
    }

    /// Runs a write if the lease is still held, and blocks until it has committed
    pub(super) fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Tx, &Outbox) -> db::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (backbone, publisher_id) = (self.backbone.clone(), self.publisher_id.clone());
        let lease = self.lease.clone();
        let fenced = move |tx: &Tx, outbox: &Outbox| match lease.standing(tx)? {
            Standing::Held => work(tx, outbox).map(Ok),
            standing => Ok(Err(standing)),
        };
        let written = self.wait(async move { backbone.write(&publisher_id, fenced).await })?;
        written.map_err(|standing| {
            self.stop(standing);
            Error::Stopped
        })
    }

    pub(super) fn transport(&self) -> &Transport {
        &self.backbone.transport
    }

    /// Blocks until `work` ends, whose failure is transient. `Handle::block_on` would panic if the
    /// runtime ended meanwhile.
    pub(super) fn wait<T: Send + 'static, E: Display + Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, E>> + Send + 'static,
    ) -> Result<T> {
        let (caller, outcome) = mpsc::channel();
        self.runtime.spawn(async move { caller.send(work.await).is_ok() });
        outcome.recv().map_err(|_| Error::Stopped)?.map_err(Error::transient)
    }
}

impl Supervisor for Holder {
    fn check(&self) -> Result<()> {
        self.check_standing(&[Standing::Held])
    }

    fn is_cancelled(&self) -> bool {
        lock(&self.state).standing == Standing::Cancelled
    }

    fn save(&self, mark: Mark) -> Result<()> {
        let lease = self.lease.clone();
        self.write(move |tx, _| lease.save(tx, mark).map(drop))
    }
}

struct Tidying(Arc<Holder>);

impl Supervisor for Tidying {
    fn check(&self) -> Result<()> {
        self.0.check_standing(&[Standing::Held, Standing::Cancelled])
    }

    fn is_cancelled(&self) -> bool {
        false
    }

    /// The operation's mark belongs to its own work
    fn save(&self, _: Mark) -> Result<()> {
        self.check()
    }
}
