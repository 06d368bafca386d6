//! RabbitMQ's commands: the same verbs under its names, with its flags and its exit statuses.

use std::ffi::OsString;
use std::io::Write;

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, Subcommand};
use serde_json::json;

use crate::output::Output;
use crate::target::NamedTarget;
use crate::text::SafeJson;
use crate::verbs::{Context, Verb, plugins};
use crate::{Error, Flags};

const VERSION: &str = "version";

/// One of RabbitMQ's commands
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "`Tool::name` says which each is")]
pub enum Tool {
    Ctl,
    Diagnostics,
    Plugins,
    Upgrade,
    Queues,
    Streams,
}

/// A command line of a [`Tool`] that has been parsed
pub struct Invocation {
    target: NamedTarget,
    flags: Flags,
    task: Task,
}

enum Task {
    Version,
    Verb(Verb),
    Plugins(plugins::Verb),
}

impl Tool {
    /// Every one
    pub const ALL: [Self; 6] =
        [Self::Ctl, Self::Diagnostics, Self::Plugins, Self::Upgrade, Self::Queues, Self::Streams];

    /// The name of its program
    pub fn name(self) -> &'static str {
        match self {
            Self::Ctl => "rabbitmqctl",
            Self::Diagnostics => "rabbitmq-diagnostics",
            Self::Plugins => "rabbitmq-plugins",
            Self::Upgrade => "rabbitmq-upgrade",
            Self::Queues => "rabbitmq-queues",
            Self::Streams => "rabbitmq-streams",
        }
    }

    fn about(self) -> &'static str {
        match self {
            Self::Ctl => "Manage an Arneb node",
            Self::Diagnostics => "Inspect an Arneb node, and check its health",
            Self::Plugins => "Choose which of RabbitMQ's plugins an Arneb node stands in for",
            Self::Upgrade => "Take an Arneb node through a rolling upgrade",
            Self::Queues => "Show which nodes keep Arneb's quorum queues",
            Self::Streams => "Show which nodes keep Arneb's streams",
        }
    }

    /// Its flags and verbs. It takes the verbs of the other tools too, and does not list them
    pub fn command(self) -> Command {
        let command = Flags::augment_args(NamedTarget::augment_args(Command::new(self.name())));
        let command = match self {
            Self::Plugins => plugins::Verb::augment_subcommands(command),
            _ => Verb::augment_subcommands(command).mut_subcommands(|verb| {
                if Verb::belongs_to(verb.get_name(), self) { verb } else { verb.hide(true) }
            }),
        };
        let version = "Print the release of RabbitMQ that Arneb answers as";
        command
            .about(self.about())
            .long_about(None)
            .args_override_self(true)
            .subcommand(Command::new(VERSION).about(version))
            .arg(Arg::new(VERSION).long(VERSION).action(ArgAction::SetTrue).help(version))
    }

    /// Parses a command line, without the program's name
    pub fn parse(self, mut words: Vec<OsString>) -> Result<Invocation, clap::Error> {
        let mut command = self.command();
        // RabbitMQ takes a verb's own flags before it too.
        if let Some(place) = place_of_verb(&command, &words) {
            words[..=place].rotate_right(1);
        }
        let line = [self.name().into()].into_iter().chain(words);
        let matches = command.try_get_matches_from_mut(line)?;
        Ok(Invocation {
            target: NamedTarget::from_arg_matches(&matches)?,
            flags: Flags::from_arg_matches(&matches)?,
            task: self.task(&matches).map_err(|error| error.format(&mut command))?,
        })
    }

    fn task(self, matches: &ArgMatches) -> Result<Task, clap::Error> {
        if matches.get_flag(VERSION) || matches.subcommand_name() == Some(VERSION) {
            return Ok(Task::Version);
        }
        match self {
            Self::Plugins => plugins::Verb::from_arg_matches(matches).map(Task::Plugins),
            _ => Verb::from_arg_matches(matches).map(Task::Verb),
        }
    }
}

/// The index of the first word that is neither a flag nor a flag's value, if it names a verb
fn place_of_verb(command: &Command, words: &[OsString]) -> Option<usize> {
    let takes_value = |word: &str| {
        let of_verbs = command.get_subcommands().flat_map(Command::get_arguments);
        let mut flags = command.get_arguments().chain(of_verbs);
        let flag = flags.find(|flag| {
            flag.get_long().is_some_and(|long| word == format!("--{long}"))
                || flag.get_short().is_some_and(|short| word == format!("-{short}"))
        });
        flag.is_some_and(|flag| flag.get_action().takes_values())
    };
    let mut place = 0;
    loop {
        match words.get(place)?.to_str()? {
            "--" => return None,
            flag if flag.starts_with('-') => place += 1 + usize::from(takes_value(flag)),
            word => return command.find_subcommand(word).map(|_| place),
        }
    }
}

impl Invocation {
    /// Carries it out. `version` is the release of RabbitMQ that Arneb answers as
    pub fn run(self, version: &str, out: &mut dyn Write) -> Result<(), Error> {
        let Self { target, flags, task } = self;
        let mut out = Output::new(out, flags.style);
        let default_seconds = match &task {
            Task::Version => {
                return out
                    .result(version, &json!({"result": "ok", "value": {"version": version}}));
            }
            Task::Verb(verb) => verb.default_timeout_seconds(true),
            Task::Plugins(_) => Some(60),
        };
        let (api, environment) = &target.open(flags.timeout_or(default_seconds))?;
        let mut context = Context { api, vhost: &flags.vhost, out, environment: Some(environment) };
        match task {
            Task::Verb(verb) => verb.run(&mut context)?,
            Task::Plugins(verb) => verb.run(&mut context, environment, version)?,
            Task::Version => {}
        }
        if context.out.owes_json() {
            context
                .out
                .json(&json!({"result": "ok", "node": environment.node_name().to_string()}))?;
        }
        Ok(())
    }

    /// Returns what turns an error of this invocation into the text for standard error
    pub fn error_format(&self) -> fn(&Error) -> String {
        match self.flags.style.is_json() {
            true => |error| SafeJson(&error.to_json()).to_string(),
            false => |error| format!("Error: {error}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(tool: Tool, line: &str) -> Result<Invocation, clap::Error> {
        tool.parse(line.split_whitespace().map(OsString::from).collect())
    }

    #[test]
    fn no_verb_has_a_flag_that_clashes_with_a_common_one() {
        Tool::ALL.into_iter().for_each(|tool| tool.command().debug_assert());
    }

    #[test]
    fn flags_may_come_before_their_verb_and_twice() {
        for (tool, line) in [
            (Tool::Plugins, "--offline -q enable rabbitmq_management -q"),
            (Tool::Ctl, "-p status --priority 1 -n stop set_policy a b {} -p status"),
            (Tool::Diagnostics, "--formatter json -p status node_health_check"),
        ] {
            let invocation = parse(tool, line).unwrap_or_else(|error| panic!("{line}: {error}"));
            assert!(invocation.flags.style.is_json() == line.contains("json"), "{line}");
            assert!((invocation.flags.vhost == "status") == line.contains("-p"), "{line}");
        }
    }

    #[test]
    fn a_line_without_a_known_verb_is_a_usage_error() {
        for line in ["", "-q", "-n", "no_such_verb", "list_users --online", "enable a"] {
            assert!(parse(Tool::Ctl, line).is_err_and(|error| error.use_stderr()), "{line}");
        }
    }
}
