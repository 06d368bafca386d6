//! The log of a command that serves: one line for each event, on the console, in a file or in journald.

mod file;
mod journald;
mod layout;
mod period;

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};

use anyhow::{Context, Result, anyhow};
use arneb_settings::value::{OrNone, count, or_none, size};
use clap::ValueEnum;
use tracing::error;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, Registry, reload};

use file::{LogFile, Rotation};
use journald::Journald;
use layout::Layout;
use period::Period;

/// The target of the error that ends the process, which `main` prints on standard error by itself
const LAST_WORDS: &str = "last_words";

/// The filter of each output, for [`set_level`]
static FILTERS: OnceLock<Vec<reload::Handle<Targets, Registry>>> = OnceLock::new();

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
    /// Which of the standard streams gets the log
    #[arg(long, value_name = "STREAM", default_value = "stderr", ignore_case = true)]
    log_console: Console,
    /// A file that gets the log as well. It is made again if it is renamed or removed
    #[arg(long, value_name = "FILE")]
    pub(crate) log_file: Option<PathBuf>,
    /// The file's format [default: --log-format]
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    log_file_format: Option<Format>,
    /// The file's level [default: --log-level]
    #[arg(long, value_name = "LEVEL", ignore_case = true)]
    log_file_level: Option<Level>,
    /// The size at which a new file is begun, or none
    #[arg(long, value_name = "SIZE", default_value = "none")]
    #[arg(value_parser = or_none(size(1..=1 << 60)))]
    log_file_size: OrNone<u64>,
    /// When a new file is begun, in UTC: $H0 is hourly, $D0 daily, $W1D0 weekly, $M1D0 monthly; or none
    #[arg(long, value_name = "WHEN", default_value = "none", value_parser = or_none(Period::parse))]
    log_file_period: OrNone<Period>,
    /// How many of the old files are kept, as FILE.0, FILE.1 and so on
    #[arg(long, value_name = "COUNT", default_value = "5", value_parser = count(0..=10_000_u16))]
    log_file_count: u16,
    /// Compress the old files with gzip
    #[arg(long)]
    log_file_compress: bool,
    /// Send the log to journald as well, with each line's priority
    #[arg(long)]
    log_journald: bool,
    /// The level for journald [default: --log-level]
    #[arg(long, value_name = "LEVEL", ignore_case = true)]
    log_journald_level: Option<Level>,
    /// What was passed over in RabbitMQ's files, to be logged first
    #[arg(skip)]
    pub(crate) notes: Vec<String>,
    /// What is not safe in them
    #[arg(skip)]
    pub(crate) warnings: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
    Rabbitmq,
    RabbitmqJson,
}

#[derive(Clone, Copy, ValueEnum)]
enum Level {
    None,
    Error,
    #[value(alias = "warning")]
    Warn,
    Info,
    Debug,
}

#[derive(Clone, Copy, ValueEnum)]
enum Console {
    Stderr,
    Stdout,
    None,
}

type Output = Box<dyn Layer<Registry> + Send + Sync>;

/// Fails as [`start`] would, and logs nothing
pub(crate) fn check(args: &Args) -> Result<()> {
    open_outputs(args).map(drop)
}

fn open_outputs(args: &Args) -> Result<Vec<(Output, Targets)>> {
    let &Args { log_format: format, log_level: level, .. } = args;
    let console = match args.log_console {
        Console::Stderr => Some(output(format, || OneLine(io::stderr()))),
        Console::Stdout => Some(output(format, || OneLine(io::stdout()))),
        Console::None => None,
    };
    let quiet_at_the_end = filter(level).with_target(LAST_WORDS, LevelFilter::OFF);
    let mut outputs = Vec::from_iter(console.map(|it| (it, quiet_at_the_end)));
    if let Some(path) = &args.log_file {
        let rotation = Rotation {
            bytes_max: args.log_file_size.0,
            period: args.log_file_period.0,
            kept_count: args.log_file_count,
            compresses: args.log_file_compress,
        };
        let file = LogFile::open(path, rotation)
            .with_context(|| format!("cannot write the log file {}", path.display()))?;
        let file = output(args.log_file_format.unwrap_or(format), Mutex::new(OneLine(file)));
        outputs.push((file, filter(args.log_file_level.unwrap_or(level))));
    }
    if args.log_journald {
        let journald: Output = Box::new(Journald::new().context("cannot log to journald")?);
        outputs.push((journald, filter(args.log_journald_level.unwrap_or(level))));
    }
    Ok(outputs)
}

pub(crate) fn start(args: &Args) -> Result<()> {
    let outputs = open_outputs(args)?;
    let changeable = |(output, filter): (Output, Targets)| {
        let (filter, handle) = reload::Layer::new(filter);
        (output.with_filter(filter), handle)
    };
    let (outputs, handles): (Vec<_>, _) = outputs.into_iter().map(changeable).unzip();
    FILTERS.get_or_init(|| handles);
    if !outputs.is_empty() {
        tracing_subscriber::registry().with(outputs).init();
    }
    args.notes.iter().for_each(|note| tracing::info!("{note}"));
    args.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    Ok(())
}

/// Gives every output the level that `--log-level` calls `name`
pub(crate) fn set_level(name: &str) -> Result<()> {
    let level = Level::from_str(name, true).map_err(|_| anyhow!("there is no level {name:?}"))?;
    for handle in FILTERS.get().into_iter().flatten() {
        handle.modify(|targets| *targets = at_level(targets.clone(), level))?;
    }
    Ok(())
}

/// Tells the log file and journald why the process ends
pub(crate) fn last_words(error: &anyhow::Error) {
    error!(target: LAST_WORDS, "{error:#}");
}

fn output(format: Format, writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static) -> Output {
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(writer)
        .with_target(false)
        // A failed write would be reported by `eprintln`, which panics when nobody reads the log.
        .log_internal_errors(false);
    match format {
        Format::Text => layer.boxed(),
        Format::Json => layer.json().flatten_event(true).boxed(),
        Format::Rabbitmq => layer.event_format(Layout::Plain).boxed(),
        Format::RabbitmqJson => layer.event_format(Layout::Json).boxed(),
    }
}

fn filter(level: Level) -> Targets {
    at_level(Targets::new(), level)
}

fn at_level(targets: Targets, level: Level) -> Targets {
    let level = match level {
        Level::None => LevelFilter::OFF,
        Level::Error => LevelFilter::ERROR,
        Level::Warn => LevelFilter::WARN,
        Level::Info => LevelFilter::INFO,
        Level::Debug => LevelFilter::DEBUG,
    };
    // openraft logs every request that fails, while the cluster says once what that comes to.
    let raft_level = if level == LevelFilter::DEBUG { LevelFilter::INFO } else { LevelFilter::OFF };
    targets.with_default(level).with_target("openraft", raft_level)
}

/// Takes one event a write, and keeps the names in it from ending its line or acting on a terminal
///
/// The escapes are JSON's, so they serve every format.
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
