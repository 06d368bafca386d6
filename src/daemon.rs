//! What the commands that serve have in common: a log, a runtime, signals and a service manager.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result};
use arneb_settings::{ConfigFile, value};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{info, warn};

use crate::{advice, allocator, logging};

/// How much longer systemd waits for a start after each [`notify_waiting`]
pub(crate) const EXTENSION: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Process")]
pub(crate) struct Args {
    #[command(flatten)]
    config: ConfigFile,
    /// The threads that serve connections [default: half the cores]
    #[arg(long, value_name = "COUNT", value_parser = value::count(1..=1024_usize))]
    threads: Option<usize>,
    #[command(flatten)]
    pub(crate) log: logging::Args,
}

/// Sets the process up, and runs `serve` to its end
pub(crate) fn run(args: &Args, serve: impl Future<Output = Result<()>>) -> Result<()> {
    logging::start(&args.log).map_err(advice::wrong_setting)?;
    raise_open_files_limit();
    allocator::turn_off_fast_bins();
    // Parsing the settings has left half a MiB free.
    allocator::release_free_memory();
    let threads = args.threads.unwrap_or(std::thread::available_parallelism()?.get().div_ceil(2));
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.worker_threads(threads).enable_all().build()?.block_on(serve)?;
    info!("stopped");
    Ok(())
}

/// Catches SIGTERM and Ctrl-C from now on, and completes at the first
pub(crate) fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// A file with this process's id. Dropping it removes the file
pub(crate) struct PidFile(PathBuf);

impl PidFile {
    pub(crate) fn write(path: &Path) -> Result<Self> {
        let write = || {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::write(path, std::process::id().to_string())
        };
        write().with_context(|| format!("cannot write the pid file {}", path.display()))?;
        Ok(Self(path.into()))
    }
}

impl Drop for PidFile {
    fn drop(&mut self) {
        // One that stays is no worse than after a crash.
        _ = fs::remove_file(&self.0);
    }
}

/// Tells systemd, if it started this process, that clients are served
pub(crate) fn notify_ready() {
    if let Err(error) = sd_notify::notify(&[NotifyState::Ready]) {
        warn!("cannot tell the service manager that this is ready: {error}");
    }
}

/// Sets the line that `systemctl status` shows
pub(crate) fn notify_status(status: &str) {
    // A failure is logged by `notify_ready`.
    _ = sd_notify::notify(&[NotifyState::Status(status)]);
}

/// Says what this process waits for, and asks systemd not to end a start meanwhile
pub(crate) fn notify_waiting(status: &str) {
    _ = sd_notify::notify(&[
        NotifyState::Status(status),
        NotifyState::ExtendTimeoutUsec(EXTENSION.as_micros() as u32),
    ]);
}

/// The usual soft limit of 1024 is there for programs that use `select`
fn raise_open_files_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // With the lower limit a server still works, for fewer clients.
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
