//! The service's own parts: services, hosts, zones and pools.

use std::collections::BTreeMap;

use hyper::StatusCode;
use serde_json::{Value, json};

use super::types;
use crate::api::auth::Role;
use crate::api::call::{Call, Reply};
use crate::api::fault::{Fault, Result};
use crate::api::fields::{Fields, invalid};
use crate::api::questions::{Answer, Question};
use crate::model::{ClusterMember, Pool, Program, Service};
use crate::{log_level, scheduler};

pub(in crate::api) fn list(call: &Call) -> Result<Reply> {
    let mut services = Service::all(call.tx)?;
    if let Some(host) = call.parameter("host") {
        services.retain(|it| is_on(it, host));
    }
    if let Some(program) = call.parameter("binary") {
        services.retain(|it| Some(it.program) == Program::parse(program));
    }
    let clusters = ClusterMember::clusters(call.tx)?;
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
            view["cluster"] = json!(clusters.iter().find(|it| **it == service.host));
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
    let fields = Fields::of("body", &call.body)?;
    let host = fields.name("cluster")?.map_or_else(|| fields.required("host", Fields::name), Ok)?;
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
    let backend = Pool::backend_in(host);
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

/// Returns the pool that a request names by its host or by its cluster
pub(super) fn named_pool(
    call: &Call,
    host: Option<String>,
    cluster: Option<String>,
) -> Result<Pool> {
    let name = host
        .xor(cluster)
        .ok_or_else(|| Fault::bad_request("One and only one of cluster and host must be set."))?;
    let pool = Pool::find(call.tx, Pool::backend_in(&name))?;
    let pool = pool.filter(|it| it.service.is_up() && !it.service.is_disabled);
    pool.ok_or_else(|| {
        Fault::bad_request(format!("Invalid host: No available service named '{name}'"))
    })
}

/// `get-log`, or `set-log`. A process has one level, for all its parts.
pub(in crate::api) fn log_levels(call: &Call, sets: bool) -> Result<Reply> {
    call.since(32)?;
    let fields = Fields::of("body", &call.body)?;
    let level = sets.then(|| fields.required("level", Fields::name)).transpose()?;
    if level.as_deref().is_some_and(|it| log_level::parse(it).is_none()) {
        return Err(invalid("level", "CRITICAL, ERROR, WARNING, INFO or DEBUG"));
    } else if fields
        .name("prefix")?
        .is_some_and(|it| !matches!(it.trim_end_matches('.'), "cinder" | "arneb"))
    {
        return Err(Fault::unsupported("log levels for single modules; give no prefix"));
    }
    let Some(Answer::LogLevels(levels)) = call.answer.get() else {
        let (binary, server) =
            (fields.name("binary")?.filter(|it| it != "*"), fields.name("server")?);
        let of_api = binary.as_ref().is_none_or(|it| it == "cinder-api");
        let program = binary.as_deref().and_then(Program::parse);
        if program.is_none() && !of_api {
            return Err(invalid(
                "binary",
                "cinder-api, cinder-scheduler, cinder-volume or cinder-backup",
            ));
        }
        // A node does the work of `cinder-backup` too.
        let program = program.map(|it| if it == Program::Backup { Program::Node } else { it });
        let mut services = Service::all(call.tx)?;
        services.retain(|it| {
            it.is_up()
                && it.program != Program::Backup
                && (binary.is_none() || program == Some(it.program))
        });
        services.retain(|it| server.as_ref().is_none_or(|host| is_on(it, host)));
        return Err(Question::LogLevels { services, of_api, level }.into());
    };
    let views = levels.iter().map(
        |[binary, host, level]| json!({"binary": binary, "host": host, "levels": {"arneb": level}}),
    );
    Ok(if sets {
        Reply::accepted()
    } else {
        Reply::ok(json!({"log_levels": views.collect::<Value>()}))
    })
}

fn is_on(service: &Service, host: &str) -> bool {
    service.host == host || service.host.split('@').next() == Some(host)
}

pub(super) fn status(service: &Service) -> &'static str {
    if service.is_disabled { "disabled" } else { "enabled" }
}
