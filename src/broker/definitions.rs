//! The definitions file that is imported at each start.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result};
use arneb_admin::{DEFINITIONS_BYTES_MAX, import_definitions};
use arneb_engine::Engine;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tracing::{info, warn};

pub(super) struct Definitions<'a> {
    path: &'a Path,
    text: String,
}

impl<'a> Definitions<'a> {
    pub(super) fn read(path: &'a Path) -> Result<Self> {
        let text = read_text(path).with_context(|| format!("cannot read {}", path.display()))?;
        // A start that fails later has used up the new folder, and with it the chance of a `guest`.
        serde_json::from_str::<IgnoredAny>(&text).with_context(|| path.display().to_string())?;
        Ok(Self { path, text })
    }

    /// A malformed file may: a guest that was made for it would outlive the repair
    pub(super) fn may_bring_users(&self) -> bool {
        #[derive(Deserialize)]
        struct Outline {
            #[serde(default)]
            users: Vec<IgnoredAny>,
        }
        !serde_json::from_str(&self.text).is_ok_and(|Outline { users }| users.is_empty())
    }

    pub(super) async fn import(self, engine: &Engine) -> Result<()> {
        let Self { path, text } = self;
        let warnings = import_definitions(engine, &text).await;
        for warning in warnings.with_context(|| path.display().to_string())? {
            warn!(file = ?path, "importing definitions: {warning}");
        }
        info!(file = ?path, "the definitions are imported");
        Ok(())
    }
}

fn read_text(path: &Path) -> io::Result<String> {
    let mut limited = File::open(path)?.take(DEFINITIONS_BYTES_MAX as u64 + 1);
    match io::read_to_string(&mut limited) {
        _ if limited.limit() == 0 => {
            Err(io::Error::other(format!("it is larger than {} MiB", DEFINITIONS_BYTES_MAX >> 20)))
        }
        text => Ok(text?.trim_start_matches('\u{feff}').into()),
    }
}
