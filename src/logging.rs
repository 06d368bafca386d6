//! The log of a command that serves: one line for each event, on standard error.

use std::io::{self, Write};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Logs")]
pub(crate) struct Args {
    /// How each line is written
    #[arg(long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    log_format: Format,
    /// The least that is logged
    #[arg(long, value_name = "LEVEL", default_value = "info", ignore_case = true)]
    log_level: Level,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Level {
    Error,
    #[value(alias = "warning")]
    Warn,
    Info,
    Debug,
}

pub(crate) fn start(args: &Args) {
    let level = match args.log_level {
        Level::Error => LevelFilter::ERROR,
        Level::Warn => LevelFilter::WARN,
        Level::Info => LevelFilter::INFO,
        Level::Debug => LevelFilter::DEBUG,
    };
    // openraft logs every request that fails, while the cluster says once what that comes to.
    let raft_level = if level == LevelFilter::DEBUG { LevelFilter::INFO } else { LevelFilter::OFF };
    let filter = Targets::new().with_default(level).with_target("openraft", raft_level);
    let log = tracing_subscriber::fmt()
        .with_writer(|| OneLine(io::stderr()))
        .with_max_level(level)
        .with_target(false)
        // A failed write would be reported by `eprintln`, which panics when nobody reads the log.
        .log_internal_errors(false);
    match args.log_format {
        Format::Text => log.finish().with(filter).init(),
        Format::Json => log.json().flatten_event(true).finish().with(filter).init(),
    }
}

/// Takes one event a write, and keeps the names in it from ending its line or acting on a terminal
///
/// The escapes are JSON's, so they serve both formats.
struct OneLine<W>(W);

impl<W: Write> Write for OneLine<W> {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let mut line = Vec::with_capacity(event.len());
        for character in String::from_utf8_lossy(event.trim_ascii_end()).chars() {
            let reorders = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if character.is_control() || reorders {
                write!(line, "\\u{:04x}", u32::from(character))?;
            } else {
                write!(line, "{character}")?;
            }
        }
        line.push(b'\n');
        self.0.write_all(&line).map(|()| event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
