//! Makes each flag of a command an environment variable and a key of a TOML file.
//!
//! A setting is declared once, as a clap argument of a command that flattens [`ConfigFile`]. The
//! argument's id is its key, and a dot in the id puts the key in a table:
//!
//! | Id | Variable | In the file |
//! |---|---|---|
//! | `data_dir` | `ARNEB_DATA_DIR` | `data_dir = "…"` |
//! | `volume.api` | `ARNEB_VOLUME_API` | `api = "…"` under `[volume]` |
//!
//! [`complete`] adds to a command line what the variables and the file say, so clap alone parses
//! values, fills in defaults and checks which flags need each other. [`value`] has the parsers for
//! sizes, durations and addresses.

mod error;
mod file;
mod setting;
mod text;
pub mod value;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::Command;
use clap::parser::ValueSource;

pub use error::{Error, Origin};
use setting::Setting;
pub use text::read_text;

const CONFIG: &str = "config";

/// The flag `--config`. Every other flag of a command that has it is a setting
#[derive(clap::Args, Debug)]
pub struct ConfigFile {
    /// A TOML file of settings. Each flag, such as --log-level, is also a variable
    /// (ARNEB_LOG_LEVEL) and a key of this file (log_level), in that order of precedence
    #[arg(id = CONFIG, long, value_name = "FILE")]
    pub path: Option<PathBuf>,
}

/// Values for one setting that come from another program's files or variables
#[derive(Clone, Debug)]
pub struct Given {
    /// The setting's key
    pub key: String,
    /// Each as it would be typed after the flag
    pub values: Vec<OsString>,
    /// What it is called where it is written
    pub name: String,
    /// Where that is
    pub origin: Origin,
}

/// The settings from another program's files, which are below all of Arneb's own
#[derive(Debug, Default)]
pub struct Foreign {
    /// A key may come several times, if its setting is a list
    pub settings: Vec<Given>,
    /// Whether the file of `--config` is one of those files, and so is not TOML
    pub has_config: bool,
}

/// Returns `line` with a flag added for each setting that only a variable or the file gives
///
/// `environment` looks up a variable, and an empty one counts as unset. The whole file is checked,
/// also what is overridden. What is wrong with `line` itself is left for clap to report.
pub fn complete(
    command: Command,
    line: Vec<OsString>,
    environment: impl Fn(&str) -> Option<OsString>,
) -> Result<Vec<OsString>, Error> {
    complete_with(command, line, environment, |_, _| Ok(Foreign::default()))
}

/// As [`complete`], with one more layer. `foreign` is given the subcommand's name and `--config`
pub fn complete_with(
    command: Command,
    mut line: Vec<OsString>,
    environment: impl Fn(&str) -> Option<OsString>,
    foreign: impl FnOnce(&str, Option<&Path>) -> Result<Foreign, Error>,
) -> Result<Vec<OsString>, Error> {
    let mut root = command.ignore_errors(true);
    let Ok(matches) = root.try_get_matches_from_mut(&line) else { return Ok(line) };
    let (mut command, mut matches) = (&root, &matches);
    while let Some((name, inner)) = matches.subcommand() {
        let Some(subcommand) = command.find_subcommand(name) else { return Ok(line) };
        (command, matches) = (subcommand, inner);
    }
    let (config, settings): (Vec<_>, Vec<_>) =
        Setting::all(command).partition(|setting| setting.key() == CONFIG);
    let [config] = &config[..] else { return Ok(line) };

    let variable = |setting: &Setting| environment(&setting.variable()).filter(|it| !it.is_empty());
    let path = matches.get_one(CONFIG).cloned().or_else(|| variable(config).map(PathBuf::from));
    let foreign = foreign(command.get_name(), path.as_deref())?;
    let mut in_file = foreign_flags(&foreign.settings, &settings)?;
    if let Some(path) = path.filter(|_| !foreign.has_config) {
        in_file.extend(file::read(&path, &settings)?);
    }
    for setting in &settings {
        if matches.value_source(setting.key()) == Some(ValueSource::CommandLine) {
            continue;
        }
        match variable(setting) {
            Some(value) => {
                let wrong = |problem| Origin::Variable(setting.variable()).error(problem);
                line.extend(setting.flag(&value).map_err(wrong)?);
            }
            None => line.extend(in_file.remove(setting.key()).unwrap_or_default()),
        }
    }
    Ok(line)
}

fn foreign_flags<'a>(given: &[Given], settings: &[Setting<'a>]) -> Result<file::Flags<'a>, Error> {
    let mut flags = file::Flags::new();
    for Given { key, values, name, origin } in given {
        let wrong = |problem: &str| origin.error_about(name, problem);
        let setting = settings.iter().find(|setting| setting.key() == key);
        let setting = setting.ok_or_else(|| wrong("this command has no such setting"))?;
        for value in values {
            let flag = setting.flag(value).map_err(|problem| wrong(&problem))?;
            flags.entry(setting.key()).or_default().extend(flag);
        }
    }
    Ok(flags)
}
