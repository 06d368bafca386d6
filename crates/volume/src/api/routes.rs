//! Which handler answers which request, and who may ask.

use hyper::{Method, StatusCode};

use super::auth::Role;
use super::call::{Call, Reply};
use super::fault::{Fault, Result};
use super::resources::{
    attachments, backups, clusters, default_types, discovery, encryption, group_snapshots,
    group_types, groups, managing, messages, metadata, qos, quotas, services, snapshots, transfers,
    type_specs, types, volume_actions, volume_create, volume_views, volumes,
};
use crate::model::{Snapshot, Volume};

/// Is given the method, and the path after the collection's name
type Router = fn(&Call, &str, &[&str]) -> Result<Reply>;

pub(super) fn dispatch(call: &Call) -> Result<Reply> {
    let segments: Vec<_> = call.segments.iter().map(String::as_str).collect();
    // An administrator's routes and actions ask for more, each by itself.
    call.require(if call.method == Method::GET { Role::Reader } else { Role::Member })?;
    match segments.as_slice() {
        [name, rest @ ..] if let Some(outcome) = route(call, name, rest) => outcome,
        [project, rest @ ..] if *project == call.caller.project_id => match rest {
            [] | [""] => Ok(discovery::versions(StatusCode::OK, &call.base_url)),
            [name, rest @ ..] => route(call, name, rest).unwrap_or_else(|| Err(Fault::no_route())),
        },
        [_, name, ..] if router(name).is_some() => Err(Fault::bad_request(
            "Malformed request url: the project in the path is not the token's.",
        )),
        _ => Err(Fault::no_route()),
    }
}

fn route(call: &Call, collection: &str, rest: &[&str]) -> Option<Result<Reply>> {
    Some(router(collection)?(call, call.method.as_str(), rest))
}

fn router(collection: &str) -> Option<Router> {
    Some(match collection {
        "volumes" => volume_routes,
        "snapshots" => snapshot_routes,
        "attachments" => attachment_routes,
        "backups" => backups::routes,
        "types" => type_routes,
        "default-types" => default_types::routes,
        "qos-specs" => qos::routes,
        "os-volume-transfer" => {
            |call, method, rest| transfers::routes(call, "os-volume-transfer", method, rest)
        }
        "volume-transfers" => |call, method, rest| {
            call.since(55).and_then(|()| transfers::routes(call, "volume-transfers", method, rest))
        },
        "groups" => groups::routes,
        "group_snapshots" => group_snapshots::routes,
        "group_types" => group_types::routes,
        "os-volume-manage" => managing::volume_routes,
        "os-snapshot-manage" => managing::snapshot_routes,
        "manageable_volumes" => |call, method, rest| {
            call.since(8).and_then(|()| managing::volume_routes(call, method, rest))
        },
        "manageable_snapshots" => |call, method, rest| {
            call.since(8).and_then(|()| managing::snapshot_routes(call, method, rest))
        },
        "clusters" => clusters::routes,
        "workers" => |call, method, rest| match (method, rest) {
            ("POST", ["cleanup"]) => clusters::clean_up(call),
            _ => Err(Fault::no_route()),
        },
        "consistencygroups" | "cgsnapshots" => {
            |_, _, _| Err(Fault::not_implemented("consistency groups, whose successors are groups"))
        }
        "messages" => message_routes,
        "os-quota-sets" => quota_routes,
        "os-quota-class-sets" => quota_class_routes,
        "os-services" => service_routes,
        "os-hosts" => host_routes,
        "limits" => |call, method, rest| match (method, rest) {
            ("GET", []) => quotas::limits(call),
            _ => Err(Fault::no_route()),
        },
        "os-availability-zone" => |call, method, rest| match (method, rest) {
            ("GET", [] | ["detail"]) => services::zones(call),
            _ => Err(Fault::no_route()),
        },
        "scheduler-stats" => |call, method, rest| match (method, rest) {
            ("GET", ["get_pools"]) => services::pools(call),
            _ => Err(Fault::no_route()),
        },
        "capabilities" => |call, method, rest| match (method, rest) {
            ("GET", [host]) => services::capabilities(call, host),
            _ => Err(Fault::no_route()),
        },
        "extensions" => |_, method, rest| match (method, rest) {
            ("GET", []) => Ok(discovery::extensions()),
            _ => Err(Fault::no_route()),
        },
        "resource_filters" => |call, method, rest| match (method, rest) {
            ("GET", []) => discovery::resource_filters(call),
            _ => Err(Fault::no_route()),
        },
        _ => return None,
    })
}

fn volume_routes(call: &Call, method: &str, rest: &[&str]) -> Result<Reply> {
    match (method, rest) {
        ("POST", []) => volume_create::create(call),
        ("GET", []) => volume_views::list(call),
        ("GET", ["detail"]) => volume_views::list_in_detail(call),
        ("GET", ["summary"]) => volume_views::summary(call),
        ("GET", [id]) => volume_views::show(call, id),
        ("PUT", [id]) => volumes::update(call, id),
        ("DELETE", [id]) => volumes::delete(call, id),
        ("POST", [id, "action"]) => volume_actions::act(call, id),
        ("GET", [id, "encryption", field @ ..]) => encryption::show_for_volume(call, id, field),
        (_, [id, "metadata", rest @ ..]) => metadata_routes::<Volume>(call, method, id, rest),
        _ => Err(Fault::no_route()),
    }
}

fn snapshot_routes(call: &Call, method: &str, rest: &[&str]) -> Result<Reply> {
    match (method, rest) {
        ("POST", []) => snapshots::create(call),
        ("GET", []) => snapshots::list(call, false),
        ("GET", ["detail"]) => snapshots::list(call, true),
        ("GET", [id]) => snapshots::show(call, id),
        ("PUT", [id]) => snapshots::update(call, id),
        ("DELETE", [id]) => snapshots::delete(call, id),
        ("POST", [id, "action"]) => snapshots::act(call, id),
        (_, [id, "metadata", rest @ ..]) => metadata_routes::<Snapshot>(call, method, id, rest),
        _ => Err(Fault::no_route()),
    }
}

fn metadata_routes<R: metadata::Tagged>(
    call: &Call,
    method: &str,
    id: &str,
    rest: &[&str],
) -> Result<Reply> {
    let record: R = call.find(id)?;
    match (method, rest) {
        ("GET", []) => Ok(metadata::list(call, record)),
        ("POST", []) => metadata::merge(call, record),
        ("PUT", []) => metadata::replace(call, record),
        ("GET", [key]) => metadata::show(record, key),
        ("PUT", [key]) => metadata::set(call, record, key),
        ("DELETE", [key]) => metadata::delete(call, record, key),
        _ => Err(Fault::no_route()),
    }
}

fn attachment_routes(call: &Call, method: &str, rest: &[&str]) -> Result<Reply> {
    call.since(27)?;
    match (method, rest) {
        ("POST", []) => attachments::create(call),
        ("GET", []) => attachments::list(call, false),
        ("GET", ["detail"]) => attachments::list(call, true),
        ("GET", [id]) => attachments::show(call, id),
        ("PUT", [id]) => attachments::update(call, id),
        ("DELETE", [id]) => attachments::delete(call, id),
        ("POST", [id, "action"]) => attachments::complete(call, id),
        _ => Err(Fault::no_route()),
    }
}

fn type_routes(call: &Call, method: &str, rest: &[&str]) -> Result<Reply> {
    if method != "GET" {
        call.require(Role::Admin)?;
    }
    match (method, rest) {
        ("POST", []) => types::create(call),
        ("GET", []) => types::list(call),
        ("GET", [id]) => types::show(call, id),
        ("PUT", [id]) => types::update(call, id),
        ("DELETE", [id]) => types::delete(call, id),
        ("POST", [id, "action"]) => types::change_access(call, id),
        ("GET", [id, "os-volume-type-access"]) => types::list_access(call, id),
        ("GET", [id, "extra_specs"]) => type_specs::list(call, id),
        ("POST", [id, "extra_specs"]) => type_specs::merge(call, id),
        ("GET", [id, "extra_specs", key]) => type_specs::show(call, id, key),
        ("PUT", [id, "extra_specs", key]) => type_specs::set(call, id, key),
        ("DELETE", [id, "extra_specs", key]) => type_specs::delete(call, id, key),
        (_, [id, "encryption", rest @ ..]) => encryption::routes(call, method, id, rest),
        _ => Err(Fault::no_route()),
    }
}

fn message_routes(call: &Call, method: &str, rest: &[&str]) -> Result<Reply> {
    call.since(3)?;
    match (method, rest) {
        ("GET", []) => messages::list(call),
        ("GET", [id]) => messages::show(call, id),
        ("DELETE", [id]) => messages::delete(call, id),
        _ => Err(Fault::no_route()),
    }
}

fn quota_routes(call: &Call, method: &str, rest: &[&str]) -> Result<Reply> {
    if method != "GET" || rest.first().is_some_and(|&project| project != call.caller.project_id) {
        call.require(Role::Admin)?;
    }
    match (method, rest) {
        ("GET", [project]) => quotas::show(call, project),
        ("GET", [project, "defaults"]) => quotas::show_defaults(call, project),
        ("PUT", [project]) => quotas::update(call, project),
        ("DELETE", [project]) => quotas::reset(call, project),
        _ => Err(Fault::no_route()),
    }
}

fn quota_class_routes(call: &Call, method: &str, rest: &[&str]) -> Result<Reply> {
    call.require(Role::Admin)?;
    match (method, rest) {
        ("GET", [class]) => quotas::show_class(call, class),
        ("PUT", [class]) => quotas::update_class(call, class),
        _ => Err(Fault::no_route()),
    }
}

fn service_routes(call: &Call, method: &str, rest: &[&str]) -> Result<Reply> {
    call.require(Role::Admin)?;
    match (method, rest) {
        ("GET", []) => services::list(call),
        ("PUT", ["enable"]) => services::enable(call),
        ("PUT", ["disable"]) => services::disable(call, false),
        ("PUT", ["disable-log-reason"]) => services::disable(call, true),
        ("PUT", ["freeze"]) => services::set_frozen(call, true),
        ("PUT", ["thaw"]) => services::set_frozen(call, false),
        ("PUT", ["failover" | "failover_host"]) => Err(Fault::not_implemented("replication")),
        ("PUT", ["get-log"]) => services::log_levels(call, false),
        ("PUT", ["set-log"]) => services::log_levels(call, true),
        _ => Err(Fault::no_route()),
    }
}

fn host_routes(call: &Call, method: &str, rest: &[&str]) -> Result<Reply> {
    call.require(Role::Admin)?;
    match (method, rest) {
        ("GET", []) => services::list_hosts(call),
        ("GET", [host]) => services::show_host(call, host),
        _ => Err(Fault::no_route()),
    }
}
