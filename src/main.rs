//! The `arneb` command.

mod bench;
mod broker;
mod check_data;
mod completions;
mod ctl;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// OpenStack's messaging stack in one binary
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the AMQP 0-9-1 broker
    Broker(broker::Args),
    /// Report what is damaged in a data directory, or salvage it
    CheckData(check_data::Args),
    /// Measure any AMQP broker under load, and check what arrives
    Bench(bench::Args),
    /// Manage a broker with rabbitmqctl's verbs
    Ctl(arneb_ctl::Ctl),
    /// Print the tab completion script for a shell
    Completions(completions::Args),
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Broker(args) => broker::run(args),
        Command::CheckData(args) => check_data::run(args),
        Command::Bench(args) => bench::run(args),
        Command::Ctl(args) => return ctl::run(args),
        Command::Completions(args) => completions::run(args),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("arneb: {error:#}");
            ExitCode::FAILURE
        }
    }
}
