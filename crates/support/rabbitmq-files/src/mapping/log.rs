//! Where the log goes, in which format, and how much of it.

use std::path::PathBuf;

use super::{Mapper, Result, as_is};
use crate::conf::Entry;

/// RabbitMQ's levels, and Arneb's for each. Arneb has nothing graver than an error
const LEVELS: [(&str, &str); 9] = [
    ("debug", "debug"),
    ("info", "info"),
    ("notice", "warn"),
    ("warning", "warn"),
    ("error", "error"),
    ("critical", "error"),
    ("alert", "error"),
    ("emergency", "error"),
    ("none", "none"),
];

#[derive(Default)]
struct Outputs {
    /// `stdout` or `stderr`
    console: Option<&'static str>,
    file: Option<PathBuf>,
    has_journald: bool,
}

impl Mapper<'_> {
    pub(super) fn log(&mut self) -> Result {
        let is_mentioned = self.conf.has("log");
        let Outputs { console, file, has_journald } = self.outputs()?;
        if self.node.is_none() && !is_mentioned {
            return Ok(());
        }
        self.give_default("log_console", console.unwrap_or("none"));
        self.give_all("log_file", None, file);
        self.give_default("log_journald", has_journald.to_string());
        if self.node.is_some() {
            self.give_default("log_unknown_users", "true");
        }

        let default = self.conf.take("log.default.level");
        let default = default.as_ref().map_or(Ok("info"), level_in)?;
        let wishes = self.variable("LOG")?.map(|entry| entry.value).unwrap_or_default();
        let wishes = Vec::from_iter(wishes.split(','));
        let default = LEVELS.iter().find(|it| wishes.contains(&it.0)).map_or(default, |it| it.1);
        for (output, key) in
            [("console", "log"), ("file", "log_file"), ("journald", "log_journald")]
        {
            let level = self.conf.take(&format!("log.{output}.level"));
            let level = level.as_ref().map_or(Ok(default), level_in)?;
            self.give_default(&format!("{key}_level"), level);
        }
        for (output, key) in [("console", "log_format"), ("file", "log_file_format")] {
            let formatter = self.conf.take(&format!("log.{output}.formatter"));
            let is_json = match &formatter {
                Some(entry) => entry.one_of(&["plaintext", "json"])? == "json",
                None => wishes.contains(&"+json"),
            };
            if is_json || self.node.is_some() {
                self.give_default(key, if is_json { "rabbitmq-json" } else { "rabbitmq" });
            }
        }
        self.map("log.file.rotation.date", "log_file_period", |it| {
            if it.value.trim_matches('"').is_empty() { Ok("none".into()) } else { as_is(it) }
        })?;
        self.map("log.file.rotation.size", "log_file_size", |it| {
            Ok(it.limit()?.filter(|&bytes| bytes > 0).map_or("none".into(), |it| it.to_string()))
        })?;
        self.map("log.file.rotation.count", "log_file_count", Entry::integer)?;
        self.map("log.file.rotation.compress", "log_file_compress", Entry::boolean)
    }

    fn outputs(&mut self) -> Result<Outputs> {
        let mentions_file = self.conf.has("log.file");
        let [folder, name, console, stream, journald] =
            ["dir", "file", "console", "console.stdio", "journald"]
                .map(|name| self.conf.take(&format!("log.{name}")));
        let is_on = |entry: &Option<Entry>| entry.as_ref().map(Entry::boolean).transpose();
        let (has_console, has_journald) = (is_on(&console)?, is_on(&journald)? == Some(true));
        let stream = stream.map(|entry| entry.one_of(&["stdout", "stderr"])).transpose()?;
        let refuses_file = name.as_ref().is_some_and(|entry| entry.is("false"));
        let name = name.filter(|_| !refuses_file).map(|entry| PathBuf::from(entry.value));
        let folder = folder.map(|entry| PathBuf::from(entry.value));

        let Some(node) = self.node else {
            // A file that is read alone adds to Arneb's own log, which is on standard error.
            let console = (has_console != Some(false)).then_some(stream.unwrap_or("stderr"));
            let file = name.map(|name| folder.unwrap_or_default().join(name));
            return Ok(Outputs { console, file, has_journald });
        };
        let folder = folder.filter(|_| !node.has("LOG_BASE")).unwrap_or_else(|| node.log_dir());
        if let Some(only) = self.variable("LOGS")? {
            return Ok(match only.value.as_str() {
                "-" => Outputs { console: Some("stdout"), ..Outputs::default() },
                "-stderr" => Outputs { console: Some("stderr"), ..Outputs::default() },
                to if to.starts_with("syslog:") || to.starts_with("exchange:") => {
                    return Err(only.error("Arneb logs only to a file, the console and journald"));
                }
                to if to.starts_with("journald:") => {
                    Outputs { has_journald: true, ..Outputs::default() }
                }
                name => Outputs { file: Some(folder.join(name)), ..Outputs::default() },
            });
        }
        let has_other = has_console == Some(true) || has_journald;
        let has_file = !refuses_file && (mentions_file || !has_other);
        let name = name.unwrap_or_else(|| format!("{}.log", node.node_name()).into());
        let has_console = has_console.unwrap_or(!has_file && !has_journald);
        let console = has_console.then_some(stream.unwrap_or("stdout"));
        Ok(Outputs { console, file: has_file.then(|| folder.join(name)), has_journald })
    }
}

pub(super) fn level_in(entry: &Entry) -> Result<&'static str> {
    let name = entry.one_of(&LEVELS.map(|(theirs, _)| theirs))?;
    Ok(LEVELS.iter().find(|it| it.0 == name).map_or("info", |it| it.1))
}
