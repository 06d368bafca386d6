//! Policies and operator policies, which differ only in the [`PolicyKind`] that their routes add.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use arneb_auth::Principal;
use arneb_core::{PolicyEffect, PolicyKind, PolicyPreview, PolicySpec};
use arneb_engine::{Reply, Request, VhostHandle, Visit};
use axum::Extension;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::forms::{Name, PolicyForm};
use crate::listing::Listing;
use crate::request::{Path, Query, Scope, Validated, delete_status, put_status, reply};
use crate::table;

pub(crate) fn of_kind(vhost: &Arc<VhostHandle>, kind: PolicyKind) -> Vec<Arc<PolicySpec>> {
    vhost.policies().into_iter().filter(|it| it.kind == kind).collect()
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

pub(crate) fn rows(vhost: &Arc<VhostHandle>, kind: PolicyKind) -> Vec<Value> {
    let describe = |spec: Arc<PolicySpec>| {
        let mut policy = body(&spec);
        policy["name"] = (*spec.name).into();
        policy["vhost"] = (**vhost.name()).into();
        policy
    };
    of_kind(vhost, kind).into_iter().map(describe).collect()
}

pub(super) async fn list(
    caller: Caller,
    Extension(kind): Extension<PolicyKind>,
    scope: Scope,
    listing: Query<Listing>,
) -> Result {
    let rows = move |caller: &Caller| {
        let vhosts = caller.own_scope(scope.vhost.as_deref())?;
        Ok(vhosts.iter().flat_map(|vhost| rows(vhost, kind)).collect())
    };
    listing.0.answer(caller, rows).await
}

pub(super) async fn get(
    caller: Caller,
    Extension(kind): Extension<PolicyKind>,
    Path((vhost, name)): Path<(Name, Name)>,
    listing: Query<Listing>,
) -> Result {
    let policies = rows(&caller.own_vhost(&vhost)?, kind);
    listing.0.one(policies.iter().find(|it| it["name"] == *name).ok_or(Error::NotFound)?)
}

/// Policies are a matter of tags, and no permission covers them
async fn govern(caller: &Caller, kind: PolicyKind, vhost: &str) -> Result<Visit> {
    match kind {
        PolicyKind::Regular => caller.require_policymaker()?,
        PolicyKind::Operator => caller.require_administrator()?,
    }
    caller.own_vhost(vhost)?;
    caller.visit_as(&Principal::Operator, vhost).await
}

pub(super) async fn put(
    caller: Caller,
    Extension(kind): Extension<PolicyKind>,
    Path((vhost, name)): Path<(Name, Name)>,
    Validated(form): Validated<PolicyForm>,
) -> Result<StatusCode> {
    let mut visit = govern(&caller, kind, &vhost).await?;
    let policy = form.policy(kind, name).map_err(Error::in_validation)?;
    let reply = visit.change(Request::SetPolicies(vec![policy])).await?;
    Ok(put_status(reply == Reply::Changed(true)))
}

/// A `policy` of `null` stands for deleting it
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Change {
    policy: Option<PolicyForm>,
}

#[derive(Serialize)]
struct Concerned {
    name: Box<str>,
    /// A queue's type, or `exchange`
    #[serde(rename = "type")]
    kind: &'static str,
    #[serde(flatten)]
    effect: PolicyEffect,
}

/// Says what a change would do to the queues and exchanges that exist, and changes nothing
pub(super) async fn preview(
    caller: Caller,
    Extension(kind): Extension<PolicyKind>,
    Path((vhost, name)): Path<(Name, Name)>,
    Validated(change): Validated<Change>,
) -> Result {
    let vhost = govern(&caller, kind, &vhost).await?.vhost().clone();
    let new = change.policy.map(|form| form.policy(kind, name.clone())).transpose();
    let new = new.map_err(Error::in_validation)?;
    let examine = move || {
        let preview = PolicyPreview::new(&vhost.policies(), kind, &name, new);
        let queues = vhost.queues().into_iter().filter_map(|it| {
            let effect = preview.effect_on_queue(&it)?;
            Some(Concerned { name: it.spec.name.clone(), kind: it.kind.name(), effect })
        });
        let exchanges = vhost.exchanges().into_iter().filter_map(|it| {
            let effect = preview.effect_on_exchange(&it)?;
            Some(Concerned { name: it.spec.name.clone(), kind: "exchange", effect })
        });
        reply(&summarize(queues.chain(exchanges).collect()))
    };
    Ok(caller.app.offload(examine).await)
}

/// Totals of all, and the few that are harmed most
fn summarize(mut all: Vec<Concerned>) -> Value {
    const LISTED_COUNT_MAX: usize = 50;
    let mut counts = BTreeMap::<_, u64>::new();
    all.iter().for_each(|it| *counts.entry(it.effect.outcome).or_default() += 1);
    let removed_count: u64 = all.iter().map(|it| it.effect.removed_count).sum();
    all.sort_by_cached_key(|Concerned { name, effect: it, .. }| {
        let harm = (it.removed_count, it.expires_sooner || it.ages_out_sooner);
        (Reverse(harm), it.outcome, name.clone())
    });
    all.truncate(LISTED_COUNT_MAX);
    json!({ "counts": counts, "removed_count": removed_count, "items": all })
}

pub(super) async fn delete(
    caller: Caller,
    Extension(kind): Extension<PolicyKind>,
    Path((vhost, name)): Path<(Name, Name)>,
) -> Result<StatusCode> {
    let mut visit = govern(&caller, kind, &vhost).await?;
    let reply = visit.change(Request::ClearPolicy { kind, name: name.0 }).await?;
    delete_status(reply == Reply::Changed(true))
}
