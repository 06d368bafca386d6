//! `arneb check-data`

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use arneb_engine::{DataReport, QueueDamage, Repairs, check_data};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The data directory of a broker that is not running
    #[arg(value_name = "DIR")]
    data_dir: PathBuf,
    /// Keep all that can be read and drop the rest, so that the broker starts again
    #[arg(long)]
    salvage: bool,
    /// Make a cluster's node a broker that runs alone, for when a majority is gone for good
    #[arg(long)]
    detach: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let report =
        check_data(&args.data_dir, Repairs { salvage: args.salvage, detach: args.detach })?;
    let out = &mut io::stdout().lock();
    if args.json {
        writeln!(out, "{}", serde_json::to_string(&report)?)?;
    } else {
        print(&report, &args, out)?;
    }
    ensure!(
        args.salvage || report.is_whole(),
        "the data is damaged: copy it, and run this again with --salvage"
    );
    Ok(())
}

fn print(report: &DataReport, args: &Args, out: &mut impl Write) -> io::Result<()> {
    for damage in &report.damaged_files {
        writeln!(out, "{damage}")?;
    }
    if !report.damaged_files.is_empty() {
        writeln!(
            out,
            "What was recorded there is lost: messages or definitions may be missing, and acknowledged messages may be back."
        )?;
    }
    if let Some(dropped) = &report.dropped_end {
        writeln!(out, "{dropped}. If a crash tore that write, none of it was confirmed.")?;
    }
    for misfit in &report.misfit_records {
        writeln!(out, "{}", misfit.replace(char::is_control, "?"))?;
    }
    for QueueDamage { vhost, queue, lost_count, damage } in &report.damaged_queues {
        let place = damage.as_ref().map(|damage| format!(" ({damage})")).unwrap_or_default();
        writeln!(out, "queue {queue:?} in vhost {vhost:?} has lost {lost_count} messages{place}")?;
    }
    if report.is_of_cluster && args.detach && (report.is_whole() || args.salvage) {
        writeln!(out, "Detached: this is now the data of a broker that runs alone.")?;
    }
    let verdict = match (report.is_whole(), args.salvage) {
        (true, _) => "Nothing is damaged",
        (false, true) => "Salvaged",
        (false, false) => "Readable",
    };
    writeln!(
        out,
        "{verdict}: {} queues with {} messages.",
        report.queue_count, report.message_count
    )
}
