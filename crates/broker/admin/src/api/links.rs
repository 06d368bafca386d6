//! Shovels and federation links: their parameters, and how they are.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use arneb_auth::{Edit, Parameter, ParameterKey};
use arneb_links::{Invalid, Kind, LinkKey, Report, SHOVEL, State};
use axum::Router;
use axum::http::StatusCode;
use axum::routing::{delete, get};
use serde_json::{Value, json};

use crate::app::App;
use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::forms::Name;
use crate::listing::Listing;
use crate::request::{Path, Query, Scope, delete_status, put_status};

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/shovels", get(list_shovels))
        .route("/shovels/{vhost}", get(list_shovels))
        .route("/shovels/vhost/{vhost}/{name}", get(get_shovel).delete(delete_shovel))
        .route("/shovels/vhost/{vhost}/{name}/restart", delete(restart_shovel))
        .route("/federation-links", get(list_federation))
        .route("/federation-links/{vhost}", get(list_federation))
        .route("/federation-links/state/down", get(list_down))
        .route("/federation-links/vhost/{vhost}/{id}/{node}/restart", delete(restart_federation))
}

/// RabbitMQ's word
pub(crate) fn state_name(state: State, is_shovel: bool) -> &'static str {
    match state {
        State::Starting => "starting",
        State::Running => "running",
        State::Failed if is_shovel => "terminated",
        State::Failed => "error",
    }
}

/// What a federation link is restarted by
fn id_of(key: &LinkKey) -> String {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

fn describe(caller: &Caller, report: Report) -> Value {
    let Report { key, places, state, last_error, .. } = report;
    let is_shovel = key.kind == Kind::Shovel;
    let since = humantime::format_rfc3339_seconds(report.since).to_string();
    let mut row = json!({
        "node": caller.engine().node_name(),
        "vhost": key.vhost,
        "timestamp": since.trim_end_matches('Z').replace('T', " "),
        "blocked_status": if report.is_held_up { "flow" } else { "running" },
        "forwarded": report.moved_count,
        "forwarded_details": { "rate": (report.rate * 10.0).round() / 10.0 },
        "failures": report.failure_count,
        "last_error": last_error,
    });
    let (kind, state_name) = (key.kind.name(), state_name(state, is_shovel));
    let own: Vec<(String, &str)> = match is_shovel {
        true => [
            ("name", &*key.name),
            ("type", "dynamic"),
            ("state", state_name),
            ("src_protocol", "amqp091"),
            ("dest_protocol", "amqp091"),
        ]
        .map(|(key, text)| (key.into(), text))
        .into(),
        false => vec![
            ("type".into(), kind),
            (kind.into(), &key.name),
            (format!("upstream_{kind}"), &key.upstream_name),
            ("upstream".into(), &key.upstream),
            ("status".into(), state_name),
        ],
    };
    for (field, text) in
        own.into_iter().chain(places.iter().map(|(key, text)| (key.replace('-', "_"), &**text)))
    {
        row[field] = text.into();
    }
    if !is_shovel {
        row["id"] = id_of(&key).into();
    }
    if state == State::Failed {
        row[if is_shovel { "reason" } else { "error" }] = row["last_error"].clone();
    }
    row
}

/// As in RabbitMQ they are for monitors, and here also for the policymakers who may make them
fn reports(
    caller: &Caller,
    vhost: Option<&str>,
    is_wanted: impl Fn(&Report) -> bool,
) -> Result<Vec<Report>> {
    caller.require_monitor().or_else(|error| caller.require_policymaker().or(Err(error)))?;
    let (vhosts, mut reports) =
        (caller.visible_scope(vhost)?, caller.app.deployment().links.reports());
    reports.retain(|it| is_wanted(it) && vhosts.iter().any(|vhost| *vhost.name() == it.key.vhost));
    Ok(reports)
}

async fn list(
    caller: Caller,
    scope: Scope,
    listing: Listing,
    is_wanted: fn(&Report) -> bool,
) -> Result {
    let rows = move |caller: &Caller| {
        let reports = reports(caller, scope.vhost.as_deref(), is_wanted)?;
        Ok(Vec::from_iter(reports.into_iter().map(|it| describe(caller, it))))
    };
    listing.answer(caller, rows).await
}

async fn list_shovels(caller: Caller, scope: Scope, Query(listing): Query<Listing>) -> Result {
    list(caller, scope, listing, |it| it.key.kind == Kind::Shovel).await
}

async fn list_federation(caller: Caller, scope: Scope, Query(listing): Query<Listing>) -> Result {
    list(caller, scope, listing, |it| it.key.kind != Kind::Shovel).await
}

async fn list_down(caller: Caller, scope: Scope, Query(listing): Query<Listing>) -> Result {
    list(caller, scope, listing, |it| it.key.kind != Kind::Shovel && it.state == State::Failed)
        .await
}

fn find_shovel(caller: &Caller, vhost: &str, name: &str) -> Result<Report> {
    let is_it = |it: &Report| it.key.kind == Kind::Shovel && *it.key.name == *name;
    reports(caller, Some(vhost), is_it)?.pop().ok_or(Error::NotFound)
}

async fn get_shovel(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
    Query(listing): Query<Listing>,
) -> Result {
    listing.one(&describe(&caller, find_shovel(&caller, &vhost, &name)?))
}

fn restart(caller: &Caller, key: &LinkKey) -> Result<StatusCode> {
    caller.require_policymaker()?;
    caller.own_vhost(&key.vhost)?;
    delete_status(caller.app.deployment().links.restart(key))
}

async fn restart_shovel(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
) -> Result<StatusCode> {
    restart(&caller, &find_shovel(&caller, &vhost, &name)?.key)
}

async fn restart_federation(
    caller: Caller,
    Path((vhost, id, _node)): Path<(Name, Name, Name)>,
) -> Result<StatusCode> {
    let found = reports(&caller, Some(&vhost), |it| id_of(&it.key) == *id)?.pop();
    restart(&caller, &found.ok_or(Error::NotFound)?.key)
}

async fn delete_shovel(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
) -> Result<StatusCode> {
    delete_parameter(&caller, key(SHOVEL, &vhost, &name)).await
}

pub(crate) fn key(component: &str, vhost: &str, name: &str) -> ParameterKey {
    ParameterKey { vhost: vhost.into(), component: component.into(), name: name.into() }
}

impl From<Invalid> for Error {
    fn from(invalid: Invalid) -> Self {
        Self::Invalid(invalid.to_string())
    }
}

pub(super) async fn put_parameter(
    caller: &Caller,
    key: ParameterKey,
    value: &Value,
) -> Result<StatusCode> {
    caller.require_policymaker()?;
    caller.own_vhost(&key.vhost)?;
    let author = match caller.account() {
        _ if caller.is_administrator() => None,
        Some(name) => Some(name.clone()),
        // A link outlives the token or the password from which an outsider has its rights.
        None => {
            return Err(Error::NotAuthorised(
                "only an administrator or an internal user may define a link".into(),
            ));
        }
    };
    arneb_links::check(caller.engine(), &key.component, value, author.as_deref())?;
    let parameter = Arc::new(Parameter { key, value: value.to_string().into(), author });
    let editing = caller.edit(|directory| {
        let status = put_status(directory.parameter(&parameter.key).is_none());
        Ok((vec![Edit::PutParameter(parameter)], status))
    });
    editing.await
}

pub(super) async fn delete_parameter(caller: &Caller, key: ParameterKey) -> Result<StatusCode> {
    caller.require_policymaker()?;
    caller.own_vhost(&key.vhost)?;
    let editing = caller.edit(|directory| {
        let status = delete_status(directory.parameter(&key).is_some())?;
        Ok((vec![Edit::DeleteParameter(key)], status))
    });
    editing.await
}
