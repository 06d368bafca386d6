//! Clusters: backends that several nodes serve under one name.

use hyper::StatusCode;
use serde_json::{Value, json};

use super::services;
use crate::api::auth::Role;
use crate::api::call::{Call, Reply};
use crate::api::fault::{Fault, Result};
use crate::api::fields::{Fields, parse_flag};
use crate::model::{ClusterMember, Program, Service};

pub(in crate::api) fn routes(call: &Call, method: &str, rest: &[&str]) -> Result<Reply> {
    call.since(7)?;
    call.require(Role::Admin)?;
    match (method, rest) {
        ("GET", []) => list(call, false),
        ("GET", ["detail"]) => list(call, true),
        ("GET", [name]) => Ok(Reply::ok(json!({"cluster": view(call, &find(call, name)?, true)?}))),
        ("PUT", ["enable"]) => set_disabled(call, false),
        ("PUT", ["disable"]) => set_disabled(call, true),
        _ => Err(Fault::no_route()),
    }
}

/// The work of a node that has died is resumed unasked, so none is ever left to clean up
pub(in crate::api) fn clean_up(call: &Call) -> Result<Reply> {
    call.since(24)?;
    call.require(Role::Admin)?;
    Ok(Reply::json(StatusCode::ACCEPTED, &json!({"cleaning": [], "unavailable": []})))
}

fn find(call: &Call, name: &str) -> Result<Service> {
    let is_cluster = call.tx.exists::<ClusterMember>("WHERE backend = ?1", &[&name])?;
    let service = Service::find(call.tx, Program::Node, name)?;
    service.filter(|_| is_cluster).ok_or_else(|| Fault::not_found("Cluster", name))
}

fn list(call: &Call, in_detail: bool) -> Result<Reply> {
    let mut views = Vec::new();
    for name in ClusterMember::clusters(call.tx)? {
        let service = find(call, &name)?;
        let (details, mut is_wanted) = (view(call, &service, true)?, true);
        for (key, value) in &call.query {
            is_wanted &= match (key.as_str(), &details[key]) {
                ("is_up", _) => parse_flag(key, value)? == (details["state"] == "up"),
                ("disabled", _) => parse_flag(key, value)? == service.is_disabled,
                ("frozen", _) => parse_flag(key, value)? == service.is_frozen,
                ("name" | "binary" | "replication_status" | "active_backend_id", it) => it == value,
                ("num_hosts" | "num_down_hosts", it) => it.as_u64() == value.parse().ok(),
                _ => return Err(Fault::bad_request(format!("Invalid filter keys: {key}"))),
            };
        }
        if is_wanted {
            views.push(if in_detail { details } else { view(call, &service, false)? });
        }
    }
    Ok(Reply::ok(json!({"clusters": views})))
}

fn set_disabled(call: &Call, is_disabled: bool) -> Result<Reply> {
    let fields = Fields::of("body", &call.body)?;
    let disabled_reason = fields.name("disabled_reason")?.filter(|_| is_disabled);
    let service = Service {
        is_disabled,
        disabled_reason,
        ..find(call, &fields.required("name", Fields::name)?)?
    };
    call.tx.update(&service)?;
    let mut view = view(call, &service, false)?;
    view["disabled_reason"] = json!(service.disabled_reason);
    Ok(Reply::ok(json!({"cluster": view})))
}

fn view(call: &Call, service: &Service, in_detail: bool) -> Result<Value> {
    let members: Vec<ClusterMember> = call.tx.select("WHERE backend = ?1", &[&service.host])?;
    let down_count = members.iter().filter(|it| !it.is_up()).count();
    let mut view = json!({
        "name": service.host,
        "binary": service.program,
        "state": if down_count < members.len() { "up" } else { "down" },
        "status": services::status(service),
    });
    if call.version >= 26 {
        view["replication_status"] = "disabled".into();
    }
    if in_detail {
        let seen_at = json!(members.iter().map(|it| it.seen_at).max());
        (view["num_hosts"], view["num_down_hosts"]) = (members.len().into(), down_count.into());
        (view["last_heartbeat"], view["updated_at"]) = (seen_at.clone(), seen_at);
        view["created_at"] = json!(members.iter().map(|it| it.created_at).min());
        view["disabled_reason"] = json!(service.disabled_reason);
    }
    if in_detail && call.version >= 26 {
        (view["frozen"], view["active_backend_id"]) = (service.is_frozen.into(), Value::Null);
    }
    Ok(view)
}
