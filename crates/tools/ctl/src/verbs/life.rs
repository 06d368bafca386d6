//! The verbs that give a node orders, such as to stop, and that wait for it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use arneb_control::{Order, Phase};
use clap::Subcommand;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use super::Context;
use crate::Error;

const PID_FILE_BYTES_MAX: u64 = 64;

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
pub(crate) enum Verb {
    /// Wait until the broker serves, for as long as --timeout allows
    AwaitStartup,
    /// Wait until the broker serves, and fail as soon as its process has ended
    Wait {
        /// The file in which the process's id is to appear
        #[arg(required_unless_present = "pid", conflicts_with = "pid")]
        pid_file: Option<PathBuf>,
        /// The process's id
        #[arg(short = 'P', long, value_parser = parse_pid)]
        pid: Option<Pid>,
    },
    /// Stop the broker, and keep its process
    StopApp,
    /// Read the settings again, and start the broker that stop_app has stopped
    StartApp,
    /// Take a stopped broker out of its cluster, and delete its data
    Reset,
    /// Delete a stopped broker's data, without telling its cluster
    ForceReset,
    /// Stop the broker, and wait until its process has ended
    Shutdown {
        /// Wait for the process, as is the default
        #[arg(long, overrides_with = "no_wait")]
        wait: bool,
        /// Return once the data is closed
        #[arg(long = "no-wait")]
        no_wait: bool,
    },
    /// Stop the broker and end its process
    Stop {
        /// Wait until the process whose id is in this file has ended
        pid_file: Option<PathBuf>,
        /// Succeed if no node answers
        #[arg(long)]
        idempotent: bool,
    },
    /// Admit no new clients, and keep those that are connected
    SuspendListeners,
    /// Undo suspend_listeners
    ResumeListeners,
    /// Change how much is logged, until the process ends
    SetLogLevel {
        #[arg(value_parser = ["debug", "info", "warning", "error", "critical", "none"])]
        level: String,
    },
}

impl Verb {
    pub(super) fn default_timeout_seconds(&self, is_rabbitmqctl: bool) -> Option<u32> {
        match self {
            Self::AwaitStartup if is_rabbitmqctl => Some(300),
            Self::Wait { .. } => Some(10),
            // These take as long as the data is large.
            Self::StartApp | Self::StopApp | Self::Reset | Self::ForceReset => None,
            Self::Shutdown { .. } | Self::Stop { .. } => Some(120),
            _ => Some(60),
        }
    }

    pub(super) fn run(self, context: &mut Context<'_>) -> Result<(), Error> {
        match self {
            Self::AwaitStartup => {
                // Scripts take rabbitmqctl's prompt failure for the sign that no node is running.
                if context.is_rabbitmqctl() {
                    context.phase()?;
                }
                context.wait_until("the broker serves", || Ok(context.phase()? == Phase::Serving))
            }
            Self::Wait { pid_file, pid } => wait(context, pid_file.as_deref(), pid),
            Self::StopApp => order(context, Order::StopApp, |node| {
                format!("Stopping rabbit application on node {node} ...")
            }),
            Self::StartApp => {
                order(context, Order::StartApp, |node| format!("Starting node {node} ..."))
            }
            Self::Reset => reset(context, false),
            Self::ForceReset => reset(context, true),
            Self::Shutdown { no_wait, .. } => shut_down(context, no_wait),
            Self::Stop { pid_file, idempotent } => match stop(context, pid_file.as_deref()) {
                Err(Error::Unreachable(_)) if idempotent => Ok(()),
                outcome => outcome,
            },
            Self::SetLogLevel { level } => {
                let banner = format!("Setting log level to \"{level}\" ...");
                // Arneb logs nothing that is worse than an error.
                let level = level.replace("critical", "error");
                order(context, Order::SetLogLevel { level }, |_| banner)
            }
            Self::SuspendListeners => order(context, Order::SuspendListeners, |node| {
                format!(
                    "Will suspend client connection listeners on node {node}. \
                     The node will no longer accept client connections!"
                )
            }),
            Self::ResumeListeners => order(context, Order::ResumeListeners, |node| {
                format!(
                    "Will resume client connection listeners on node {node}. \
                     The node will now accept client connections"
                )
            }),
        }
    }
}

/// Says what `banner` makes of the node's name, and gives the order
pub(super) fn order(
    context: &mut Context<'_>,
    order: Order,
    banner: impl FnOnce(&str) -> String,
) -> Result<(), Error> {
    let control = context.api.control()?;
    context.out.say(banner(&control.status()?.name));
    control.order(&order)
}

fn reset(context: &mut Context<'_>, force: bool) -> Result<(), Error> {
    if context.api.control()?.status()?.phase != Phase::Stopped {
        return Err(Error::Usage("the broker must be stopped first, with stop_app".to_owned()));
    }
    let doing = if force { "Forcefully resetting" } else { "Resetting" };
    order(context, Order::Reset { force }, |node| format!("{doing} node {node} ..."))
}

fn wait(context: &mut Context<'_>, file: Option<&Path>, pid: Option<Pid>) -> Result<(), Error> {
    if let Some(file) = file {
        context.out.say(format!("Waiting for pid file '{}' to appear", file.display()));
    }
    context.wait_until("the broker serves", || {
        let Some(pid) = file.map_or(Ok(pid), read_pid)? else { return Ok(false) };
        if has_ended(pid) {
            return Err(Error::Failed(format!("process {pid} is not running")));
        }
        match context.phase() {
            Err(error) if error.may_pass() => Ok(false),
            phase => Ok(phase? == Phase::Serving),
        }
    })?;
    let node = context.node_name()?;
    context.out.say(format!("Applications 'rabbit_and_plugins' are running on node '{node}'"));
    Ok(())
}

fn shut_down(context: &mut Context<'_>, no_wait: bool) -> Result<(), Error> {
    let control = context.api.control()?;
    let pid = control.status()?.pid;
    order(context, Order::Shutdown, |node| {
        format!("Shutting down RabbitMQ node {node} running at PID {pid}")
    })?;
    let pid = pid.try_into().ok().and_then(Pid::from_raw);
    await_end(context, pid.filter(|_| control.is_on_this_machine() && !no_wait))
}

fn stop(context: &mut Context<'_>, file: Option<&Path>) -> Result<(), Error> {
    // Now, since the node removes the file as it ends.
    let pid = file.map_or(Ok(None), read_pid)?;
    order(context, Order::Shutdown, |node| format!("Stopping and halting node {node} ..."))?;
    await_end(context, pid)
}

fn await_end(context: &Context<'_>, pid: Option<Pid>) -> Result<(), Error> {
    context.wait_until("the process has ended", || Ok(pid.is_none_or(has_ended)))
}

/// `None` if the file is missing or has yet to be filled
fn read_pid(path: &Path) -> Result<Option<Pid>, Error> {
    let unusable = |reason| Error::File { path: path.to_owned(), reason };
    match File::open(path).and_then(|file| io::read_to_string(file.take(PID_FILE_BYTES_MAX))) {
        Ok(text) if text.trim().is_empty() => Ok(None),
        Ok(text) => parse_pid(&text).map(Some).map_err(unusable),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(unusable(error.to_string())),
    }
}

fn parse_pid(text: &str) -> Result<Pid, String> {
    let pid = text.trim().parse().ok().filter(|&pid| pid > 0).and_then(Pid::from_raw);
    pid.ok_or_else(|| "expected a process's id".to_owned())
}

/// Also if its parent has yet to collect it, since that parent may be waiting for this command
fn has_ended(pid: Pid) -> bool {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    test_kill_process(pid) == Err(Errno::SRCH) || status.contains("\nState:\tZ")
}
