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
mod rabbitmq;
mod rpc;
mod settings;
mod up;
mod volume;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use rabbitmq::Server;

/// OpenStack's messaging stack in one binary
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const ABOUT_BROKER: &str = "Run the broker";

#[derive(Subcommand)]
enum Command {
    /// Run the broker and the volume service, with nothing else to install
    Up(Box<up::Args>),
    #[command(about = ABOUT_BROKER, long_about = None)]
    Broker(Box<broker::Args>),
    /// Run one part of the volume service on any broker, or import from Cinder
    #[command(subcommand)]
    Volume(Box<volume::Command>),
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
    let server = Server::invoked();
    let command = match settings::parse(server.as_ref()) {
        Ok(command) => command,
        Err(error) => return fail(error),
    };
    let result = match command {
        Command::Up(args) => up::run(*args),
        Command::Broker(args) => {
            match server.as_ref().map_or(Ok(false), |it| it.detach(|| args.check())) {
                Ok(false) => broker::run(*args, || settings::parse_again(server.as_ref())),
                detached => detached.map(drop),
            }
        }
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
    result.map_or_else(fail, |()| ExitCode::SUCCESS)
}

fn fail(error: anyhow::Error) -> ExitCode {
    if let Some(usage) = error.downcast_ref::<clap::Error>() {
        usage.exit();
    }
    logging::last_words(&error);
    format!("{error:#}").lines().for_each(|line| eprintln!("arneb: {line}"));
    // 2 is what clap gives for a wrong flag.
    if error.is::<advice::WrongSetting>() { ExitCode::from(2) } else { ExitCode::FAILURE }
}
