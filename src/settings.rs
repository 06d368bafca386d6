//! Parses the command line, together with the variables and files that stand in for its flags.

use std::env;
use std::ffi::OsString;

use anyhow::Result;
use arneb_rabbitmq_files::Mapping;
use arneb_settings::Foreign;
use clap::{Args, CommandFactory, FromArgMatches};

use crate::advice::wrong_setting;
use crate::rabbitmq::{self, Server};
use crate::{ABOUT_BROKER, Cli, Command, broker};

/// Reads everything afresh. A request for help comes back as a [`clap::Error`]
pub(crate) fn parse(server: Option<&Server>) -> Result<Command> {
    let line = server.map_or_else(|| env::args_os().collect(), |server| server.line.clone());
    let mut mapping = Mapping::default();
    let variable = |name: &str| env::var_os(name);
    let grammar = grammar_for(&line);
    let line = arneb_settings::complete_with(grammar.clone(), line, variable, |command, config| {
        if !["broker", "up"].contains(&command) {
            return Ok(Foreign::default());
        }
        let theirs = config.filter(|path| rabbitmq::is_rabbitmqs(path));
        mapping = rabbitmq::read(server, theirs)?;
        mapping.files.extend(config.filter(|_| theirs.is_none()).map(Into::into));
        Ok(Foreign { settings: mapping.settings.clone(), has_config: theirs.is_some() })
    });
    let mut matches = grammar.try_get_matches_from(line.map_err(wrong_setting)?)?;
    let mut command = Cli::from_arg_matches_mut(&mut matches)?.command;
    let (setup, daemon) = match &mut command {
        Command::Broker(args) => (&mut args.setup, &mut args.daemon),
        Command::Up(args) => (&mut args.broker, &mut args.daemon),
        _ => return Ok(command),
    };
    rabbitmq::apply(mapping, server.is_some(), setup, daemon).map_err(wrong_setting)?;
    Ok(command)
}

/// For `arneb broker` it has no other subcommand, so that a broker never loads the code of their flags
fn grammar_for(line: &[OsString]) -> clap::Command {
    if line.get(1).is_none_or(|word| word != "broker") {
        return Cli::command();
    }
    let broker = broker::Args::augment_args(clap::Command::new("broker"));
    clap::Command::new("arneb").subcommand(broker.about(ABOUT_BROKER).long_about(None))
}

/// For a later start of the broker in this process
pub(crate) fn parse_again(server: Option<&Server>) -> Result<broker::Args> {
    match parse(server)? {
        Command::Broker(args) => Ok(*args),
        _ => unreachable!("the command line stays the same"),
    }
}
