//! `arneb bench`

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use arneb_bench::{Bench, Report, Scenario, Settings, Shape, Target};
use clap::builder::{PossibleValue, PossibleValuesParser};
use clap::{Subcommand, ValueEnum};

use crate::interrupt;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub(crate) struct Args {
    /// The scenarios to run, one after another
    #[arg(required = true, value_name = "SCENARIO", value_delimiter = ',', value_parser = names())]
    scenarios: Vec<String>,
    #[command(flatten)]
    options: Options,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Run a shape of your own
    Custom {
        #[command(flatten)]
        shape: Shape,
        #[command(flatten)]
        options: Options,
    },
    /// Measure RPC calls and casts, as server, client or both; prints one line of JSON
    Rpc(arneb_bench::rpc::Settings),
}

#[derive(clap::Args)]
struct Options {
    /// The broker: amqp[s]://USER:PASSWORD@HOST:PORT/VHOST, each part percent-encoded. The schemes
    /// amqp10, stomp, mqtt and stream run stream16, acked1k, durable1k and backlog in those protocols
    #[arg(
        long,
        env = "ARNEB_URL",
        hide_env_values = true,
        default_value = "amqp://127.0.0.1:5672"
    )]
    url: String,
    /// For amqps: the PEM certificates to trust, in place of the system's
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Print one line of JSON for each scenario
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    settings: Settings,
}

fn names() -> PossibleValuesParser {
    let all = PossibleValue::new("all").help("Every scenario but the backlogs");
    let each = Scenario::value_variants().iter().filter_map(Scenario::to_possible_value);
    PossibleValuesParser::new(each.chain([all]))
}

pub(crate) fn run(args: Args) -> Result<()> {
    match args.command {
        Some(Command::Custom { shape, options }) => {
            options.print(&options.bench()?.run_custom(&shape)?)
        }
        Some(Command::Rpc(settings)) => Ok(arneb_bench::rpc::run(&settings, &mut io::stdout())?),
        None => {
            let bench = args.options.bench()?;
            let mut scenarios = args.scenarios.iter().flat_map(|name| {
                Scenario::from_str(name, false).map_or(Scenario::all().collect(), |one| vec![one])
            });
            scenarios.try_for_each(|scenario| {
                args.options.print(&bench.run(scenario).context(scenario)?)
            })
        }
    }
}

impl Options {
    fn bench(&self) -> Result<Bench> {
        let target = Target::new(&self.url, self.ca_file.as_deref())?;
        let bench = Bench::new(target, self.settings.clone()).with_progress();
        interrupt::watch(&bench.interrupt_flag())?;
        Ok(bench)
    }

    fn print(&self, report: &Report) -> Result<()> {
        let text = if self.json { serde_json::to_string(report)? } else { report.to_string() };
        Ok(writeln!(io::stdout(), "{text}")?)
    }
}
