//! Definitions: all that a broker has but its messages, as one JSON document.
//!
//! An import has three stages. `file` reads the document, `plan` rehearses it on a copy of the
//! broker's state, and only a plan without a fault is carried out.

mod export;
mod file;
mod old_policies;
mod plan;
mod queues;
mod rehearsal;
mod ties;

use std::fmt;

use arneb_engine::Engine;
use axum::body::{Body, Bytes};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::json;
use tracing::warn;

use crate::app::blocking;
use crate::caller::Administrator;
use crate::error::{Error, Result};
use crate::forms::Name;
use crate::request::{self, Scope, reply};
use export::Export;
use plan::Plan;

/// The largest definitions file
pub const DEFINITIONS_BYTES_MAX: usize = 128 << 20;

/// Why a definitions file was not imported
#[derive(Debug, thiserror::Error)]
pub enum DefinitionsError {
    /// It is not JSON, or a field has the wrong type. Nothing was changed
    #[error("{}", Printable(.0))]
    Malformed(String),
    /// The broker would refuse these parts of it. Nothing was changed
    #[error("nothing was imported: {}", Printable(&summary(.0)))]
    Refused(Vec<String>),
    /// It was sound, but somebody else changed the broker while it was being applied
    #[error("only a part was imported, since the broker changed meanwhile: {}", Printable(.0))]
    Interrupted(String),
}

fn summary(faults: &[String]) -> String {
    const SHOWN_MAX: usize = 20;
    match faults.split_at_checked(SHOWN_MAX) {
        Some((shown, rest @ [_, ..])) => format!("{}; and {} more", shown.join("; "), rest.len()),
        _ => faults.join("; "),
    }
}

/// Text that quotes a file's names, on its way to a terminal or a log
struct Printable<'a>(&'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|it| match it.is_control() {
            true => write!(f, "{}", it.escape_default()),
            false => write!(f, "{it}"),
        })
    }
}

/// Merges the text of a definitions file into the broker, and waits until that is durable
///
/// The file may come from Arneb, or from RabbitMQ 3.x or 4.x. It is checked whole before any of it
/// is applied. Returns a line, safe to print, for each thing in it that Arneb could not honour.
pub async fn import_definitions(
    engine: &Engine,
    text: &str,
) -> Result<Vec<String>, DefinitionsError> {
    import_document(engine, Bytes::copy_from_slice(text.as_bytes()), None).await
}

async fn import_document(
    engine: &Engine,
    document: Bytes,
    vhost: Option<Name>,
) -> Result<Vec<String>, DefinitionsError> {
    let warnings = plan(engine, document, vhost).await?.carry_out(engine).await?;
    Ok(warnings.iter().map(|warning| Printable(warning).to_string()).collect())
}

async fn plan(
    engine: &Engine,
    document: Bytes,
    vhost: Option<Name>,
) -> Result<Plan, DefinitionsError> {
    let engine = engine.clone();
    let planning = blocking(move || {
        let file = request::parse(&document).map_err(DefinitionsError::Malformed)?;
        Plan::new(&engine, file, vhost)
    });
    planning.await
}

/// Says what an import would pass over or refuse, and changes nothing
pub(crate) async fn check(Administrator(caller): Administrator, body: Body) -> Result {
    let document = request::read(body, DEFINITIONS_BYTES_MAX).await?;
    let (warnings, faults) = match plan(caller.engine(), document, None).await {
        Ok(plan) => (plan.warnings, Vec::new()),
        Err(DefinitionsError::Refused(faults)) => (Vec::new(), faults),
        Err(error) => return Err(Error::bad(error)),
    };
    Ok(reply(&json!({ "warnings": warnings, "faults": faults })))
}

pub(crate) async fn import(
    Administrator(caller): Administrator,
    scope: Scope,
    body: Body,
) -> Result {
    let vhost = scope.vhost.map(|vhost| caller.own_vhost(&vhost)).transpose()?;
    let document = request::read(body, DEFINITIONS_BYTES_MAX).await?;
    // A task of its own, so that a client that hangs up does not leave half of it applied.
    let importing = tokio::spawn(async move {
        let vhost = vhost.map(|vhost| Name((**vhost.name()).into()));
        import_document(caller.engine(), document, vhost).await
    });
    let warnings = importing.await.map_err(Error::bad)?.map_err(|error| match error {
        DefinitionsError::Refused(_) => Error::Invalid(error.to_string()),
        _ => Error::bad(error),
    })?;
    warnings.iter().for_each(|warning| warn!("importing definitions: {warning}"));
    Ok(match warnings.is_empty() {
        true => StatusCode::NO_CONTENT.into_response(),
        false => reply(&json!({ "warnings": warnings })),
    })
}

pub(crate) async fn export(Administrator(caller): Administrator, scope: Scope) -> Result {
    let vhost = scope.vhost.map(|vhost| caller.own_vhost(&vhost)).transpose()?;
    let engine = caller.engine().clone();
    let exporting = caller.app.offload(move || match vhost {
        Some(vhost) => reply(&Export::of_vhost(&engine, &vhost)),
        None => reply(&Export::of_everything(&engine)),
    });
    Ok(exporting.await)
}
