//! The command line of `rabbitmq-server`, and what it says once it has started.

use std::env;
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use tracing::info;

const SERVER: &str = "rabbitmq-server";

const DETACHED: &str = "-detached";
/// Takes the place of [`DETACHED`] in the process that goes on
const IN_BACKGROUND: &str = "-in_background";

/// The words after the command's name: first Erlang's flags, and from the first `--` on Arneb's
pub(crate) struct Server {
    pub(super) erlang_flags: Vec<String>,
    words: Vec<OsString>,
    /// The same as a line for `arneb broker`
    pub(crate) line: Vec<OsString>,
}

impl Server {
    /// `None` unless this process was started by that name
    pub(crate) fn invoked() -> Option<Self> {
        let mut words = env::args_os();
        (Path::new(&words.next()?).file_name()? == SERVER).then(|| Self::new(words.collect()))
    }

    fn new(words: Vec<OsString>) -> Self {
        let settings =
            Vec::from_iter(words.iter().filter(|&it| it != DETACHED && it != IN_BACKGROUND));
        let is_own = |word: &&OsString| word.as_encoded_bytes().starts_with(b"--") || *word == "-h";
        let (erlang, own) =
            settings.split_at(settings.iter().position(is_own).unwrap_or(settings.len()));
        let erlang_flags = erlang.iter().map(|it| it.to_string_lossy().into()).collect();
        let start = ["arneb", "broker"].map(OsString::from).into_iter();
        let line = start.chain(own.iter().map(|&it| it.clone())).collect();
        Self { erlang_flags, words, line }
    }

    /// For the man page. clap cannot parse flags that have one dash
    pub(crate) fn manual() -> clap::Command {
        clap::Command::new(SERVER)
            .about("Run Arneb's broker from RabbitMQ's files and variables")
            .override_usage("rabbitmq-server [-detached] [FLAGS OF arneb broker]")
            .long_about(
                "Runs Arneb's broker from the RABBITMQ_* variables and from rabbitmq.conf, conf.d, \
                 advanced.config, enabled_plugins and rabbitmq-env.conf in /etc/rabbitmq.\n\n\
                 With -detached it checks its settings, and goes on in the background. The flags \
                 and variables of arneb-broker(1) win over RabbitMQ's. A wrong setting exits with 2.",
            )
    }

    /// Carries out `-detached`, and returns whether another process now runs the broker
    ///
    /// That process has no standard error, so `check` is first to find what would stop it.
    pub(crate) fn detach(&self, check: impl FnOnce() -> Result<()>) -> Result<bool> {
        if self.words.iter().any(|word| word == IN_BACKGROUND) {
            rustix::process::setsid().context("cannot leave the terminal's session")?;
        }
        if !self.words.iter().any(|word| word == DETACHED) {
            return Ok(false);
        }
        check()?;
        let mut command = Command::new(env::current_exe()?);
        command
            .arg0(SERVER)
            .args(self.words.iter().filter(|&word| word != DETACHED))
            .arg(IN_BACKGROUND);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        command.spawn().context("cannot start the broker in the background")?;
        Ok(true)
    }
}

/// Says that the broker serves, in the two lines that scripts and test harnesses wait for
pub(crate) fn announce(plugins: &[String]) {
    let count = plugins.len();
    _ = writeln!(io::stdout(), "  Starting broker... completed with {count} plugins.");
    info!("Server startup complete; {count} plugins started.");
}
