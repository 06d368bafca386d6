//! The `arneb` command.

mod advice;
mod allocator;
mod bench;
mod broker;
mod check_data;
mod completions;
mod ctl;
mod daemon;
mod interrupt;
mod logging;
mod man;
mod migrate;
mod rpc;
mod up;
mod volume;

use std::env;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// OpenStack's messaging stack in one binary
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the broker and the volume service, with nothing else to install
    Up(Box<up::Args>),
    /// Run the AMQP 0-9-1 broker
    Broker(Box<broker::Args>),
    /// Run one part of the volume service, on any broker
    #[command(subcommand)]
    Volume(Box<volume::Args>),
    /// Report what is damaged in a data directory, or salvage it
    CheckData(check_data::Args),
    /// Measure any AMQP broker under load, and check what arrives
    Bench(bench::Args),
    /// Manage a broker with rabbitmqctl's verbs
    Ctl(arneb_ctl::Ctl),
    /// Move definitions, streams and waiting messages from a running RabbitMQ
    Migrate(arneb_migrate::Migrate),
    /// Print the tab completion script for a shell
    Completions(completions::Args),
    /// Write the man pages
    Man(man::Args),
    /// Call OpenStack services, watch their notifications, and explain their RPC
    #[command(subcommand)]
    Rpc(rpc::Command),
}

fn main() -> ExitCode {
    if let Some(tool) = ctl::invoked_tool() {
        return ctl::run_as(tool);
    }
    let line = env::args_os().collect();
    let cli = match arneb_settings::complete(Cli::command(), line, |name| env::var_os(name)) {
        Ok(line) => Cli::parse_from(line),
        Err(error) => {
            eprintln!("arneb: {error}");
            // As clap does for a wrong flag.
            return ExitCode::from(2);
        }
    };
    let result = match cli.command {
        Command::Up(args) => up::run(*args),
        Command::Broker(args) => broker::run(*args, reread_broker_args),
        Command::Volume(args) => volume::run(*args),
        Command::CheckData(args) => check_data::run(args),
        Command::Bench(args) => bench::run(args),
        Command::Ctl(args) => return ctl::run(args),
        Command::Migrate(args) => return migrate::run(args),
        Command::Completions(args) => completions::run(args),
        Command::Man(args) => man::run(args),
        Command::Rpc(rpc::Command::Send(command)) => rpc::run(command),
        Command::Rpc(rpc::Command::Ask(question)) => return ctl::ask(question),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("arneb: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn reread_broker_args() -> anyhow::Result<broker::Args> {
    let line = arneb_settings::complete(Cli::command(), env::args_os().collect(), |name| {
        env::var_os(name)
    })?;
    match Cli::try_parse_from(line)?.command {
        Command::Broker(args) => Ok(*args),
        _ => unreachable!("the command line stays the same"),
    }
}
