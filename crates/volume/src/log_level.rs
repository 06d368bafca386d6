//! Reading and changing how much a process logs, for `os-services/get-log` and `set-log`.

use tracing::level_filters::LevelFilter;

use crate::Backbone;

/// The program's way to change its level. All parts of one process share that.
pub type LogControl = fn(LevelFilter);

/// Cinder's names, which are Python's
const LEVELS: [(&str, LevelFilter); 5] = [
    ("ERROR", LevelFilter::ERROR),
    ("WARNING", LevelFilter::WARN),
    ("INFO", LevelFilter::INFO),
    ("DEBUG", LevelFilter::DEBUG),
    ("CRITICAL", LevelFilter::OFF),
];

pub(crate) fn parse(name: &str) -> Option<LevelFilter> {
    LEVELS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|&(_, level)| level)
}

impl Backbone {
    /// Sets the level if one is named, and returns the name of the one in force
    pub(crate) fn log_level(&self, wanted: Option<&str>) -> String {
        if let Some((control, level)) = self.log_control.zip(wanted.and_then(parse)) {
            control(level);
        }
        let current = LevelFilter::current().min(LevelFilter::DEBUG);
        LEVELS.iter().filter(|(_, level)| *level == current).map(|(name, _)| *name).collect()
    }
}
