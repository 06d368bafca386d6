//! Policies and operator policies, which differ only in the [`PolicyKind`] that their routes add.

use std::sync::Arc;

use arneb_broker::Host;
use arneb_core::{PolicyKind, PolicySpec};
use axum::Extension;
use axum::http::StatusCode;
use serde_json::{Value, json};

use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::forms::{Name, PolicyForm};
use crate::listing::Listing;
use crate::request::{Json, Path, Query, Scope, delete_status, put_status};
use crate::table;

pub(crate) fn of_kind(host: &Arc<Host>, kind: PolicyKind) -> Vec<Arc<PolicySpec>> {
    host.turn().policies().into_iter().filter(|it| it.kind == kind).collect()
}

/// All but its name and its vhost
pub(crate) fn body(spec: &PolicySpec) -> Value {
    json!({
        "pattern": spec.pattern,
        "apply-to": spec.apply_to,
        "priority": spec.priority,
        "definition": table::to_json(spec.definition.as_table()),
    })
}

pub(crate) fn rows(host: &Arc<Host>, kind: PolicyKind) -> Vec<Value> {
    let describe = |spec: Arc<PolicySpec>| {
        let mut policy = body(&spec);
        policy["name"] = (*spec.name).into();
        policy["vhost"] = (**host.name()).into();
        policy
    };
    of_kind(host, kind).into_iter().map(describe).collect()
}

pub(super) async fn list(
    caller: Caller,
    Extension(kind): Extension<PolicyKind>,
    scope: Scope,
    listing: Query<Listing>,
) -> Result {
    let rows = move |caller: &Caller| {
        let hosts = caller.own_scope(scope.vhost.as_deref())?;
        Ok(hosts.iter().flat_map(|host| rows(host, kind)).collect())
    };
    listing.0.answer(caller, rows).await
}

pub(super) async fn get(
    caller: Caller,
    Extension(kind): Extension<PolicyKind>,
    Path((vhost, name)): Path<(Name, Name)>,
    listing: Query<Listing>,
) -> Result {
    let policies = rows(&caller.own_host(&vhost)?, kind);
    listing.0.one(policies.iter().find(|it| it["name"] == *name).ok_or(Error::NotFound)?)
}

fn governed_host(caller: &Caller, kind: PolicyKind, vhost: &str) -> Result<Arc<Host>> {
    match kind {
        PolicyKind::Regular => caller.require_policymaker()?,
        PolicyKind::Operator => caller.require_administrator()?,
    }
    caller.own_host(vhost)
}

pub(super) async fn put(
    caller: Caller,
    Extension(kind): Extension<PolicyKind>,
    Path((vhost, name)): Path<(Name, Name)>,
    Json(form): Json<PolicyForm>,
) -> Result<StatusCode> {
    let host = governed_host(&caller, kind, &vhost)?;
    let policy = form.policy(kind, name)?;
    let is_new = caller.app.offload(move || host.turn().set_policy(policy)).await?;
    caller.broker().committed().await;
    Ok(put_status(is_new))
}

pub(super) async fn delete(
    caller: Caller,
    Extension(kind): Extension<PolicyKind>,
    Path((vhost, name)): Path<(Name, Name)>,
) -> Result<StatusCode> {
    let host = governed_host(&caller, kind, &vhost)?;
    let existed = caller.app.offload(move || host.turn().clear_policy(kind, &name)).await;
    caller.broker().committed().await;
    delete_status(existed)
}
