//! The definitions that are imported at each start.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use arneb_admin::{Admin, DEFINITIONS_BYTES_MAX, DefinitionsError, import_definitions};
use arneb_control::Refusal;
use arneb_engine::Engine;
use axum::body::to_bytes;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use serde::Deserialize;
use serde::de::IgnoredAny;
use tracing::{info, warn};

use crate::advice::wrong_setting;

const RETRY: Duration = Duration::from_millis(500);
const FILE_COUNT_MAX: usize = 10_000;

/// One file, or those of a folder in the order of their names
pub(super) struct Definitions(Vec<Document>);

struct Document {
    path: PathBuf,
    text: String,
}

impl Definitions {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let paths = files_at(path).with_context(|| format!("cannot read {}", path.display()))?;
        let (mut documents, mut bytes) = (Vec::new(), 0);
        for file in paths {
            let document = Document::read(&file)?;
            bytes += document.text.len();
            let (folder, max) = (path.display(), DEFINITIONS_BYTES_MAX >> 20);
            ensure!(
                bytes <= DEFINITIONS_BYTES_MAX,
                "the files in {folder} are larger than {max} MiB"
            );
            documents.push(document);
        }
        Ok(Self(documents))
    }

    pub(super) fn may_bring_users(&self) -> bool {
        self.0.iter().any(Document::may_bring_users)
    }

    pub(super) async fn import(self, engine: &Engine) -> Result<()> {
        for document in self.0 {
            document.import(engine).await?;
        }
        Ok(())
    }

    /// For a follower. It tries again for as long as there is no leader to take them
    pub(super) async fn import_at_leader(self, admin: &Admin) -> Result<()> {
        for document in self.0 {
            document.import_at_leader(admin).await?;
        }
        Ok(())
    }
}

/// Hidden files are left out, such as an editor's and those with which Kubernetes mounts a folder
fn files_at(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut paths = Vec::new();
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        if entry.path().is_file() && !entry.file_name().as_encoded_bytes().starts_with(b".") {
            paths.push(entry.path());
        }
        if paths.len() > FILE_COUNT_MAX {
            return Err(io::Error::other("it has more than 10,000 files"));
        }
    }
    paths.sort();
    Ok(paths)
}

impl Document {
    fn read(path: &Path) -> Result<Self> {
        let text = read_text(path).with_context(|| format!("cannot read {}", path.display()))?;
        // A start that fails later has used up the new folder, and with it the chance of a `guest`.
        serde_json::from_str::<IgnoredAny>(&text).with_context(|| path.display().to_string())?;
        Ok(Self { path: path.into(), text })
    }

    /// A malformed file may: a guest that was made for it would outlive the repair
    fn may_bring_users(&self) -> bool {
        #[derive(Deserialize)]
        struct Outline {
            #[serde(default)]
            users: Vec<IgnoredAny>,
        }
        !serde_json::from_str(&self.text).is_ok_and(|Outline { users }| users.is_empty())
    }

    async fn import(self, engine: &Engine) -> Result<()> {
        let Self { path, text } = self;
        let warnings = import_definitions(engine, &text).await.map_err(|error| match error {
            DefinitionsError::Interrupted(_) => anyhow!("{}: {error}", path.display()),
            _ => wrong_setting(anyhow!("{}: {error}", path.display())),
        });
        for warning in warnings? {
            warn!(file = ?path, "importing definitions: {warning}");
        }
        info!(file = ?path, "the definitions are imported");
        Ok(())
    }

    async fn import_at_leader(self, admin: &Admin) -> Result<()> {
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
                status => {
                    let body = to_bytes(response.into_body(), DEFINITIONS_BYTES_MAX).await?;
                    let Refusal { reason, .. } = serde_json::from_slice(&body)?;
                    let error = anyhow!("{}: {reason}", path.display());
                    return Err(if status.is_client_error() {
                        wrong_setting(error)
                    } else {
                        error
                    });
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
