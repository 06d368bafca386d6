//! Runtime parameters. Those of a vhost define its links, or are another view of its limits and
//! operator policies.

use std::sync::Arc;

use arneb_auth::{Edit, VhostLimits};
use arneb_core::PolicyKind;
use arneb_engine::{Engine, VhostHandle};
use arneb_links::COMPONENTS;
use axum::Extension;
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{links, policies, vhosts};
use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::forms::{Limited, Name, Parameter, Valued};
use crate::listing::Listing;
use crate::request::{Json, Path, Query, Validated, delete_status, put_status};

const OPERATOR: Extension<PolicyKind> = Extension(PolicyKind::Operator);

#[derive(Deserialize)]
pub(super) struct Filter {
    component: Option<String>,
    vhost: Option<String>,
}

/// `reader` is set for one who may see the logins only of its own links
pub(crate) fn rows(
    engine: &Engine,
    vhost: &Arc<VhostHandle>,
    reader: Option<&Caller>,
) -> Vec<Value> {
    let limits = engine.directory().vhost(vhost.name()).map(|spec| spec.limits.to_map());
    let describe = |component: &str, name: &str, value: Value| json!({ "vhost": vhost.name(), "component": component, "name": name, "value": value });
    let limits = limits.filter(|limits| !limits.is_empty());
    let limits = limits.map(|limits| describe(Parameter::LIMITS, "limits", json!(limits)));
    let policies = policies::of_kind(vhost, PolicyKind::Operator).into_iter();
    let policies =
        policies.map(|it| describe(Parameter::OPERATOR_POLICY, &it.name, policies::body(&it)));
    let directory = engine.directory();
    let links = directory.parameters_of(vhost.name()).map(|it| {
        let mut value = serde_json::from_str(&it.value).unwrap_or_default();
        let is_own =
            |reader: &Caller| it.author.is_some() && it.author.as_ref() == reader.account();
        if reader.is_some_and(|reader| !reader.is_administrator() && !is_own(reader)) {
            arneb_links::conceal(&mut value);
        }
        describe(&it.key.component, &it.key.name, value)
    });
    limits.into_iter().chain(policies).chain(links).collect()
}

pub(super) async fn list(
    caller: Caller,
    Path(Filter { component, vhost }): Path<Filter>,
    listing: Query<Listing>,
) -> Result {
    caller.require_policymaker()?;
    let rows = move |caller: &Caller| {
        let vhosts = caller.own_scope(vhost.as_deref())?;
        let mut rows: Vec<_> =
            vhosts.iter().flat_map(|vhost| rows(caller.engine(), vhost, Some(caller))).collect();
        rows.retain(|row| component.as_ref().is_none_or(|it| row["component"] == *it));
        Ok(rows)
    };
    listing.0.answer(caller, rows).await
}

type ParameterPath = Path<(Name, Name, Name)>;

pub(super) async fn get(
    caller: Caller,
    Path((component, vhost, name)): ParameterPath,
    listing: Query<Listing>,
) -> Result {
    caller.require_policymaker()?;
    let rows = rows(caller.engine(), &caller.own_vhost(&vhost)?, Some(&caller));
    let found = rows.iter().find(|row| row["component"] == *component && row["name"] == *name);
    listing.0.one(found.ok_or(Error::NotFound)?)
}

pub(super) async fn put(
    caller: Caller,
    Path((component, vhost, name)): ParameterPath,
    Json(Valued { value }): Json<Valued>,
) -> Result<StatusCode> {
    if COMPONENTS.contains(&&*component) {
        return links::put_parameter(&caller, links::key(&component, &vhost, &name), &value).await;
    }
    // RabbitMQ lets a policymaker do this too, who could then lift the limits that are meant to bind it.
    caller.require_administrator()?;
    match Parameter::parse(&component, value).map_err(Error::in_validation)? {
        Some(Parameter::OperatorPolicy(form)) => {
            policies::put(caller, OPERATOR, Path((vhost, name)), Validated(form)).await
        }
        Some(Parameter::Limits(limits)) => {
            let changing = vhosts::change(&caller, &vhost, |spec| {
                Ok(put_status(
                    std::mem::replace(&mut spec.limits, limits) == VhostLimits::default(),
                ))
            });
            changing.await
        }
        None => Err(Error::Invalid(format!("Arneb has no component '{}'", &*component))),
    }
}

pub(super) async fn delete(
    caller: Caller,
    Path((component, vhost, name)): ParameterPath,
) -> Result<StatusCode> {
    if COMPONENTS.contains(&&*component) {
        return links::delete_parameter(&caller, links::key(&component, &vhost, &name)).await;
    }
    caller.require_administrator()?;
    match (&*component, &*name) {
        (Parameter::OPERATOR_POLICY, _) => {
            policies::delete(caller, OPERATOR, Path((vhost, name))).await
        }
        (Parameter::LIMITS, "limits") => {
            let changing = vhosts::change(&caller, &vhost, |spec| {
                delete_status(std::mem::take(&mut spec.limits) != VhostLimits::default())
            });
            changing.await
        }
        _ => Err(Error::NotFound),
    }
}

fn describe_global(name: &str, value: &str) -> Value {
    json!({ "name": name, "value": serde_json::from_str::<Value>(value).unwrap_or_default() })
}

pub(crate) fn global_rows(engine: &Engine) -> Vec<Value> {
    engine
        .directory()
        .global_parameters()
        .map(|(name, value)| describe_global(name, value))
        .collect()
}

pub(super) async fn list_global(caller: Caller, listing: Query<Listing>) -> Result {
    caller.require_policymaker()?;
    listing.0.answer(caller, |caller| Ok(global_rows(caller.engine()))).await
}

pub(super) async fn get_global(
    caller: Caller,
    Path(name): Path<Name>,
    listing: Query<Listing>,
) -> Result {
    caller.require_policymaker()?;
    let value = caller.engine().directory().global_parameter(&name).cloned();
    listing.0.one(&describe_global(&name, &value.ok_or(Error::NotFound)?))
}

pub(super) async fn put_global(
    caller: Caller,
    Path(name): Path<Name>,
    Json(Valued { value }): Json<Valued>,
) -> Result<StatusCode> {
    caller.require_policymaker()?;
    let edit = global_edit(&name, &value)?;
    let editing = caller.edit(|directory| {
        Ok((vec![edit], put_status(directory.global_parameter(&name).is_none())))
    });
    editing.await
}

pub(crate) fn global_edit(name: &Name, value: &Value) -> Result<Edit> {
    if &**name == "cluster_name" {
        // Every client is sent it in its handshake.
        Name::deserialize(value)
            .map_err(|error| Error::bad(format_args!("cluster_name: {error}")))?;
    }
    Ok(Edit::PutGlobalParameter { name: name.shared(), value: value.to_string().into() })
}

pub(super) async fn delete_global(caller: Caller, Path(name): Path<Name>) -> Result<StatusCode> {
    caller.require_policymaker()?;
    let editing = caller.edit(|directory| {
        let status = delete_status(directory.global_parameter(&name).is_some())?;
        Ok((vec![Edit::DeleteGlobalParameter(name.shared())], status))
    });
    editing.await
}
