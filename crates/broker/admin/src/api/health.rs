//! Health checks: 200 with `"status": "ok"`, or 503 with a reason.

use std::time::{Duration, SystemTime};

use arneb_cluster::Cluster;
use arneb_net::ServerTls;
use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use serde_json::{Value, json};

use crate::app::App;
use crate::caller::Caller;
use crate::deployment::Protocol;
use crate::error::{Error, Result};
use crate::forms::Name;
use crate::request::{Path, Scope, reply};

const UNDER_MAINTENANCE: &str = "this node is under maintenance";

pub(super) fn routes() -> Router<App> {
    let leaders = Router::new()
        .route("/all-vhosts", get(have_leaders))
        .route("/all-vhosts/pattern/{pattern}", get(have_leaders))
        .route("/vhost/{vhost}", get(have_leaders))
        .route("/vhost/{vhost}/pattern/{pattern}", get(have_leaders));
    let checks = Router::new()
        .nest("/quorum-queues-without-elected-leaders", leaders)
        .route("/reached-target-cluster-size", get(is_complete))
        .route("/alarms", get(alarms))
        .route("/local-alarms", get(local_alarms))
        .route("/is-in-service", get(is_in_service))
        .route("/metadata-store/initialized", get(is_syncing))
        .route("/metadata-store/initialized/with-data", get(is_syncing))
        .route("/virtual-hosts", get(is_syncing))
        .route("/node-is-quorum-critical", get(is_dispensable))
        .route("/ready-to-serve-clients", get(is_ready))
        .route("/below-node-connection-limit", get(has_room))
        .route("/certificate-expiration/{count}/{unit}", get(certificate_lasts))
        .route("/port-listener/{port}", get(listens_on))
        .route("/protocol-listener/{protocols}", get(speaks));
    Router::new()
        .nest("/health/checks", checks)
        .route("/aliveness-test/{vhost}", get(is_alive))
        .route("/healthchecks/node", get(is_syncing))
        .route("/healthchecks/node/{node}", get(is_node_in_service))
}

fn verdict(failure: Option<&str>, mut details: Value) -> Response {
    details["status"] = if failure.is_some() { "failed" } else { "ok" }.into();
    let Some(reason) = failure else { return reply(&details) };
    details["reason"] = reason.into();
    (StatusCode::SERVICE_UNAVAILABLE, reply(&details)).into_response()
}

/// For load balancers, so it needs no login and tells nothing else
pub(crate) async fn takes_clients(State(app): State<App>) -> Response {
    if app.deployment().is_under_maintenance {
        return verdict(Some(UNDER_MAINTENANCE), json!({}));
    }
    let is_hindered = app.cluster.as_ref().and_then(Cluster::hindrance).is_some();
    verdict(is_hindered.then_some("this node knows of no leader"), json!({}))
}

async fn alarms(caller: Caller) -> Response {
    alarms_of(&super::nodes::all(&caller.app))
}

async fn local_alarms(caller: Caller) -> Response {
    let mut nodes = super::nodes::all(&caller.app);
    nodes.retain(|node| node["name"] == caller.node_name());
    alarms_of(&nodes)
}

fn alarms_of(nodes: &[Value]) -> Response {
    let raised = nodes.iter().flat_map(|node| {
        let raised = [("mem_alarm", "memory"), ("disk_free_alarm", "disk")]
            .into_iter()
            .filter(|it| node[it.0] == true);
        raised.map(|(_, it)| json!({ "node": node["name"], "resource": it }))
    });
    match raised.collect::<Vec<_>>() {
        raised if raised.is_empty() => verdict(None, json!({})),
        raised => verdict(Some("resource alarm(s) in effect"), json!({ "alarms": raised })),
    }
}

/// Whether a majority would be left if the node that was asked stopped
async fn is_dispensable(caller: Caller) -> Response {
    let Some(cluster) = &caller.app.cluster else { return is_syncing(caller).await };
    let is_critical = !cluster.has_majority_without(caller.node_name());
    verdict(is_critical.then_some("without this node, no majority would be running"), json!({}))
}

async fn is_in_service(caller: Caller) -> Response {
    takes_clients(State(caller.app)).await
}

/// HTTP is served only while every vhost is, so what is left to check is that the journal syncs
async fn is_syncing(caller: Caller) -> Response {
    const PATIENCE: Duration = Duration::from_secs(5);
    let is_stuck = tokio::time::timeout(PATIENCE, caller.engine().committed()).await.is_err();
    verdict(is_stuck.then_some("the disk has not synced in 5 seconds"), json!({}))
}

/// Every queue's leader is the cluster's, which is the node that answers this
async fn have_leaders(caller: Caller, scope: Scope) -> Result {
    caller.visible_scope(scope.vhost.as_deref())?;
    Ok(is_syncing(caller).await)
}

async fn is_complete(caller: Caller) -> Response {
    let is_short = super::nodes::all(&caller.app).iter().any(|node| node["running"] == false);
    verdict(is_short.then_some("not every node of the cluster is running"), json!({}))
}

async fn is_node_in_service(caller: Caller, Path(node): Path<Name>) -> Result {
    let is_known = super::nodes::all(&caller.app)
        .iter()
        .any(|it| it["name"] == *node && it["running"] == true);
    if is_known { Ok(is_syncing(caller).await) } else { Err(Error::NotFound) }
}

async fn is_alive(caller: Caller, Path(vhost): Path<Name>) -> Result {
    caller.visit(&vhost).await?;
    Ok(is_syncing(caller).await)
}

async fn is_ready(caller: Caller) -> Response {
    let deployment = caller.app.deployment();
    let mut listeners = deployment.listeners.iter();
    if deployment.is_under_maintenance {
        verdict(Some(UNDER_MAINTENANCE), json!({}))
    } else if !caller.app.cluster.as_ref().is_none_or(Cluster::has_leader) {
        takes_clients(State(caller.app)).await
    } else if listeners.any(|it| matches!(it.0, Protocol::Amqp | Protocol::Amqps)) {
        has_room(caller).await
    } else {
        verdict(Some("no active listeners for messaging protocols"), json!({}))
    }
}

async fn has_room(caller: Caller) -> Response {
    let is_full = !caller.engine().has_room_for_clients();
    verdict(is_full.then_some("node connection limit is reached"), json!({}))
}

async fn certificate_lasts(caller: Caller, Path((count, unit)): Path<(u16, String)>) -> Result {
    let units = [("days", 1), ("weeks", 7), ("months", 30), ("years", 365)];
    let days = units
        .into_iter()
        .find(|it| it.0.eq_ignore_ascii_case(&unit))
        .map(|it| it.1 * u64::from(count));
    let days = days.ok_or_else(|| Error::bad("the unit must be days, weeks, months or years"))?;
    let until = SystemTime::now() + Duration::from_hours(24 * days);
    Ok(
        match caller
            .app
            .deployment()
            .tls
            .as_ref()
            .map(ServerTls::expires_at)
            .filter(|&end| end < until)
        {
            Some(end) => {
                let (node, end) =
                    (caller.engine().node_name(), humantime::format_rfc3339_seconds(end));
                let expired =
                    json!([{ "node": node, "certificate_expires_on": [end.to_string()] }]);
                verdict(Some("Certificates expiring"), json!({ "expired": expired }))
            }
            None => verdict(None, json!({})),
        },
    )
}

async fn listens_on(caller: Caller, Path(port): Path<u16>) -> Response {
    let ports: Vec<_> = caller.app.deployment().listeners.iter().map(|it| it.1.port()).collect();
    if ports.contains(&port) {
        verdict(None, json!({ "port": port }))
    } else {
        verdict(Some("No active listener"), json!({ "missing": port, "ports": ports }))
    }
}

async fn speaks(caller: Caller, Path(wanted): Path<String>) -> Response {
    let spoken: Vec<_> = caller.app.deployment().listeners.iter().map(|it| it.0.name()).collect();
    let is_spoken = |name: &str| match &*name.to_ascii_lowercase() {
        "amqp091" | "amqp0-9-1" | "amqp0.9.1" => spoken.contains(&Protocol::Amqp.name()),
        "amqps" => spoken.contains(&Protocol::Amqps.name()),
        name => spoken.contains(&name),
    };
    let missing: Vec<_> = wanted.split(',').filter(|name| !is_spoken(name)).collect();
    if missing.is_empty() {
        verdict(None, json!({ "protocols": spoken }))
    } else {
        verdict(Some("No active listener"), json!({ "missing": missing, "protocols": spoken }))
    }
}
