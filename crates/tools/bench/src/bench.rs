use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::call::Declared;
use crate::check::Checker;
use crate::message::LABEL_BYTES;
use crate::progress::Progress;
use crate::scenario::{Run, Workload};
use crate::session::{Context, NEVER, Session};
use crate::{Error, Report, Scenario, Settings, Shape, Target};

/// Runs scenarios against one broker
///
/// Each run declares queues and exchanges whose names start with `bench-` and a random number, and
/// deletes them at its end, also after a failure or an interruption.
pub struct Bench {
    target: Target,
    settings: Settings,
    interrupted: Arc<AtomicBool>,
    show_progress: bool,
}

impl Bench {
    /// Also raises this process's limit on open files as far as it may, for `churn`'s sake
    pub fn new(target: Target, settings: Settings) -> Self {
        let limit = getrlimit(Resource::Nofile);
        // If this is refused and the limit then matters, the failed connect will say so.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        Self { target, settings, interrupted: Arc::default(), show_progress: false }
    }

    /// Draws live progress on standard error, if that is a terminal
    pub fn with_progress(self) -> Self {
        Self { show_progress: true, ..self }
    }

    /// A flag that, once set, makes a run clean up and return [`Error::Interrupted`]
    pub fn interrupt_flag(&self) -> Arc<AtomicBool> {
        Arc::clone(&self.interrupted)
    }

    /// Runs a named scenario
    pub fn run(&self, scenario: Scenario) -> Result<Report, Error> {
        self.run_workload(&scenario.to_string(), &scenario.workload(&self.settings))
    }

    /// Runs a shape of your own
    pub fn run_custom(&self, shape: &Shape) -> Result<Report, Error> {
        shape.validate()?;
        self.run_workload("custom", &Workload::custom(shape.clone()))
    }

    fn run_workload(&self, name: &str, workload: &Workload) -> Result<Report, Error> {
        self.settings.validate()?;
        let progress = Progress::new(name, self.show_progress);
        let context = Context {
            target: &self.target,
            stall: Duration::from_secs_f64(self.settings.stall),
            interrupted: &self.interrupted,
            progress: &progress,
        };
        let prefix = format!("bench-{:08x}", fastrand::u32(..));
        if let Some(protocol) = self.target.protocol {
            return protocol.run(context, &self.settings, (name, &prefix), workload);
        }
        let session = Session::new(context, workload.checker())?;
        let mut run = Run { session, settings: &self.settings, name, prefix: &prefix };
        progress.begin("setting up");
        let cause = match run.perform(workload) {
            Ok(report) => return Ok(report),
            Err(cause) => cause,
        };
        progress.begin("cleaning up");
        match clean_up(context, run.session.abandon(&cause)) {
            Ok(()) => Err(cause),
            Err(_) => Err(Error::LeftBehind { cause: Box::new(cause), prefix }),
        }
    }
}

/// Uses new connections, since the run's own may be closed, blocked or full of messages
fn clean_up(context: Context<'_>, declared: Declared) -> Result<(), Error> {
    let context = Context { interrupted: &NEVER, ..context };
    Session::new(context, Checker::new(LABEL_BYTES, 0))?.delete(declared)
}
