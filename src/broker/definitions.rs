//! The definitions file that is imported at each start.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use arneb_admin::{Admin, DEFINITIONS_BYTES_MAX, import_definitions};
use arneb_control::Refusal;
use arneb_engine::Engine;
use axum::body::to_bytes;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use serde::Deserialize;
use serde::de::IgnoredAny;
use tracing::{info, warn};

const RETRY: Duration = Duration::from_millis(500);

pub(super) struct Definitions {
    path: PathBuf,
    text: String,
}

impl Definitions {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let text = read_text(path).with_context(|| format!("cannot read {}", path.display()))?;
        // A start that fails later has used up the new folder, and with it the chance of a `guest`.
        serde_json::from_str::<IgnoredAny>(&text).with_context(|| path.display().to_string())?;
        Ok(Self { path: path.into(), text })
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

    /// For a follower. It tries again for as long as there is no leader to take them
    pub(super) async fn import_at_leader(self, admin: &Admin) -> Result<()> {
        let Self { path, text } = self;
        loop {
            let request = Request::builder().method("POST").uri("/api/definitions");
            let request = request
                .header(header::CONTENT_TYPE, "application/json")
                .body(text.clone().into())?;
            let response = admin.answer_as_local_administrator(request).await;
            match response.status() {
                status if status.is_success() => break,
                StatusCode::SERVICE_UNAVAILABLE => tokio::time::sleep(RETRY).await,
                _ => {
                    let body = to_bytes(response.into_body(), DEFINITIONS_BYTES_MAX).await?;
                    bail!(
                        "{}: {}",
                        path.display(),
                        serde_json::from_slice::<Refusal>(&body)?.reason
                    )
                }
            }
        }
        info!(file = ?path, "the leader has imported the definitions");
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
