//! The service's own parts: services, hosts, zones and pools.

use std::collections::BTreeMap;

use hyper::StatusCode;
use serde_json::{Value, json};

use super::types;
use crate::api::auth::Role;
use crate::api::call::{Call, Reply};
use crate::api::fault::{Fault, Result};
use crate::api::fields::Fields;
use crate::model::{Pool, Program, Service};
use crate::scheduler;

pub(in crate::api) fn list(call: &Call) -> Result<Reply> {
    let mut services = Service::all(call.tx)?;
    if let Some(host) = call.parameter("host") {
        services.retain(|it| it.host == host || it.host.split('@').next() == Some(host));
    }
    if let Some(program) = call.parameter("binary") {
        services.retain(|it| Some(it.program) == Program::parse(program));
    }
    let views = services.iter().map(|service| {
        let state = if service.is_up() { "up" } else { "down" };
        let mut view = json!({
            "binary": service.program,
            "host": service.host,
            "zone": service.zone,
            "status": status(service),
            "state": state,
            "disabled_reason": service.disabled_reason,
            "updated_at": service.seen_at,
        });
        if call.version >= 7 {
            view["cluster"] = Value::Null;
        }
        if service.program == Program::Node {
            view["frozen"] = service.is_frozen.into();
            view["replication_status"] = "disabled".into();
            view["active_backend_id"] = Value::Null;
            if call.version >= 49 {
                view["backend_state"] = state.into();
            }
        }
        view
    });
    Ok(Reply::ok(json!({"services": views.collect::<Value>()})))
}

pub(in crate::api) fn enable(call: &Call) -> Result<Reply> {
    let mut view = set_disabled(call, false, None)?;
    view["disabled_reason"] = Value::Null;
    Ok(Reply::ok(view))
}

pub(in crate::api) fn disable(call: &Call, has_reason: bool) -> Result<Reply> {
    if !has_reason {
        return set_disabled(call, true, None).map(Reply::ok);
    }
    let reason = Fields::of("body", &call.body)?.required("disabled_reason", Fields::name)?;
    let mut view = set_disabled(call, true, Some(reason.clone()))?;
    view["disabled_reason"] = reason.into();
    Ok(Reply::ok(view))
}

fn set_disabled(call: &Call, is_disabled: bool, disabled_reason: Option<String>) -> Result<Value> {
    let fields = Fields::of("body", &call.body)?;
    let (host, program) =
        (fields.required("host", Fields::name)?, fields.required("binary", Fields::name)?);
    let found = Program::parse(&program).map(|it| Service::find(call.tx, it, &host)).transpose()?;
    let service = found
        .flatten()
        .ok_or_else(|| Fault::not_found("Service", &format!("{program} on {host}")))?;
    let service = Service { is_disabled, disabled_reason, ..service };
    call.tx.update(&service)?;
    Ok(
        json!({"host": host, "binary": program, "service": "", "disabled": is_disabled, "status": status(&service)}),
    )
}

/// A frozen backend takes no new volume or snapshot, and deletes none
pub(in crate::api) fn set_frozen(call: &Call, is_frozen: bool) -> Result<Reply> {
    let host = Fields::of("body", &call.body)?.required("host", Fields::name)?;
    let service = Service::find(call.tx, Program::Node, &host)?;
    let service = service
        .ok_or_else(|| Fault::bad_request(format!("No volume service has the host {host}.")))?;
    call.tx.update(&Service { is_frozen, ..service })?;
    Ok(Reply::empty(StatusCode::OK))
}

pub(in crate::api) fn list_hosts(call: &Call) -> Result<Reply> {
    let services = Service::all(call.tx)?;
    let in_zone =
        services.iter().filter(|it| call.parameter("zone").is_none_or(|zone| zone == it.zone));
    let views = in_zone.map(|service| {
        json!({
            "host_name": service.host,
            "service": service.program,
            "zone": service.zone,
            "service-status": if service.is_up() { "available" } else { "unavailable" },
            "service-state": status(service),
            "last-update": service.seen_at,
        })
    });
    Ok(Reply::ok(json!({"hosts": views.collect::<Value>()})))
}

/// What a backend holds, in all and for each project
pub(in crate::api) fn show_host(call: &Call, host: &str) -> Result<Reply> {
    Service::find(call.tx, Program::Node, host)?.ok_or_else(|| Fault::not_found("Host", host))?;
    let tables = [
        "SELECT project_id, COUNT(*), CAST(SUM(size) AS BIGINT) FROM volumes WHERE backend = ?1 GROUP BY 1",
        "SELECT project_id, COUNT(*), CAST(SUM(size) AS BIGINT) FROM snapshots WHERE backend = ?1 GROUP BY 1",
    ];
    // The count and the GiB of each table, by project, and under `None` for all together
    let mut totals = BTreeMap::from([(None::<String>, [(0, 0); 2])]);
    for (table, sql) in tables.into_iter().enumerate() {
        for mut row in call.tx.rows(sql, &[&host])? {
            let project = row.take("project_id")?;
            let (count, gib): (i64, i64) = (row.take("count")?, row.take("size")?);
            for owner in [None, project] {
                let total = &mut totals.entry(owner).or_default()[table];
                *total = (total.0 + count, total.1 + gib);
            }
        }
    }
    let views = totals.into_iter().map(|(project, [volumes, snapshots])| {
        json!({"resource": {
            "host": host,
            "project": project.as_deref().unwrap_or("(total)"),
            "volume_count": volumes.0.to_string(),
            "total_volume_gb": volumes.1.to_string(),
            "snapshot_count": snapshots.0.to_string(),
            "total_snapshot_gb": snapshots.1.to_string(),
        }})
    });
    Ok(Reply::ok(json!({"host": views.collect::<Value>()})))
}

pub(in crate::api) fn zones(call: &Call) -> Result<Reply> {
    let mut zones = BTreeMap::<_, bool>::new();
    for Pool { service, .. } in Pool::all(call.tx)? {
        *zones.entry(service.zone).or_default() |= !service.is_disabled;
    }
    let views = zones.iter().map(
        |(zone, is_available)| json!({"zoneName": zone, "zoneState": {"available": is_available}}),
    );
    Ok(Reply::ok(json!({"availabilityZoneInfo": views.collect::<Value>()})))
}

/// Lists the pools that a scheduler would consider now
pub(in crate::api) fn pools(call: &Call) -> Result<Reply> {
    call.require(Role::Admin)?;
    let mut pools = Pool::all(call.tx)?;
    pools.retain(|pool| pool.service.is_up() && !pool.service.is_disabled);
    for (key, value) in call.query.iter().filter(|(key, _)| key != "detail" && call.version >= 28) {
        match key.as_str() {
            "name" => pools.retain(|pool| pool.name() == *value),
            "volume_type" if call.version >= 35 => {
                let volume_type = types::find_by_name_or_id(call, value)?;
                pools.retain(|pool| scheduler::mismatch(&volume_type, pool).is_none());
            }
            _ => pools.retain(|pool| match &pool.capabilities()[key] {
                Value::String(text) => text == value,
                other => other.to_string().eq_ignore_ascii_case(value),
            }),
        }
    }
    let in_detail = call.flag("detail")?;
    let views = pools.iter().map(|pool| match in_detail {
        true => json!({"name": pool.name(), "capabilities": pool.capabilities()}),
        false => json!({"name": pool.name()}),
    });
    Ok(Reply::ok(json!({"pools": views.collect::<Value>()})))
}

pub(in crate::api) fn capabilities(call: &Call, host: &str) -> Result<Reply> {
    call.require(Role::Admin)?;
    let backend = host.split_once('#').map_or(host, |(backend, _)| backend);
    let pool = Pool::find(call.tx, backend)?.ok_or_else(|| Fault::not_found("Service", host))?;
    let mut view = json!({
        "namespace": format!("OS::Storage::Capabilities::{backend}"),
        "display_name": null,
        "description": null,
        "visibility": null,
        "replication_targets": [],
        "properties": {},
    });
    let mut capabilities = pool.capabilities();
    for key in
        ["vendor_name", "volume_backend_name", "pool_name", "driver_version", "storage_protocol"]
    {
        view[key] = capabilities[key].take();
    }
    Ok(Reply::ok(view))
}

fn status(service: &Service) -> &'static str {
    if service.is_disabled { "disabled" } else { "enabled" }
}
