//! Health checks: 200 with `"status": "ok"`, or 503 with a reason.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use arneb_cluster::Cluster;
use arneb_core::QueueType;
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
use crate::forms::{Name, queue_module};
use crate::request::{Path, Scope, reply};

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
        .route("/metadata-store/initialized/with-data", get(has_data))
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
        .route("/healthchecks/node/{node}", get(is_node_syncing))
}

fn verdict(failure: Option<&str>, mut details: Value) -> Response {
    details["status"] = if failure.is_some() { "failed" } else { "ok" }.into();
    let Some(reason) = failure else { return reply(&details) };
    details["reason"] = reason.into();
    (StatusCode::SERVICE_UNAVAILABLE, reply(&details)).into_response()
}

/// Why this node sends clients away, if it does
fn hindrance(app: &App) -> Option<&'static str> {
    if app.deployment().is_under_maintenance {
        return Some("this node is under maintenance");
    }
    app.cluster.as_ref().and_then(Cluster::hindrance).map(|_| "this node knows of no leader")
}

/// For load balancers, so it needs no login and tells nothing else
pub(crate) async fn takes_clients(State(app): State<App>) -> Response {
    verdict(hindrance(&app), json!({}))
}

/// RabbitMQ's words begin with `the` in one check and with `this` in another
fn out_of_service(article: &str, hindrance: &str) -> Response {
    let reason = format!("{article} rabbit node is not currently available to serve: {hindrance}");
    verdict(Some(&reason), json!({}))
}

async fn alarms(caller: Caller) -> Response {
    alarms_of(&super::nodes::all(&caller.app), "There are alarms in effect in the cluster")
}

async fn local_alarms(caller: Caller) -> Response {
    let mut nodes = super::nodes::all(&caller.app);
    nodes.retain(|node| node["name"] == caller.node_name());
    alarms_of(&nodes, "There are alarms in effect on the node")
}

fn alarms_of(nodes: &[Value], reason: &str) -> Response {
    let raised = nodes.iter().flat_map(|node| {
        let raised = [("mem_alarm", "memory"), ("disk_free_alarm", "disk")]
            .into_iter()
            .filter(|it| node[it.0] == true);
        raised.map(|(_, it)| json!({ "node": node["name"], "resource": it }))
    });
    match raised.collect::<Vec<_>>() {
        raised if raised.is_empty() => verdict(None, json!({})),
        raised => verdict(Some(reason), json!({ "alarms": raised })),
    }
}

/// Whether a majority would be left if the node that was asked stopped
async fn is_dispensable(caller: Caller) -> Result {
    const REASON: &str =
        "There are quorum queues that would lose their quorum if the target node is shut down";
    let Some(cluster) = caller.app.cluster.as_ref().filter(|it| it.nodes().len() > 1) else {
        return Ok(verdict(None, json!({ "reason": "single node cluster" })));
    };
    if cluster.has_majority_without(caller.node_name()) {
        return Ok(verdict(None, json!({})));
    }
    let queues = caller.app.clone().offload(move || endangered(&caller)).await?;
    Ok(verdict(Some(REASON), json!({ "queues": queues })))
}

/// One log replicates everything, so all is endangered at once, as RabbitMQ would list it
fn endangered(caller: &Caller) -> Result<Vec<Value>> {
    let describe = |readable_name: &str, name: &str, vhost: &str, kind: &str| json!({ "readable_name": readable_name, "name": name, "virtual_host": vhost, "type": kind });
    let mut all = Vec::new();
    for vhost in caller.own_scope(None)? {
        for queue in vhost.queues().iter().filter(|it| it.kind != QueueType::Classic) {
            let (name, vhost) = (&queue.spec.name, vhost.name());
            let readable_name = format!("queue '{name}' in vhost '{vhost}'");
            all.push(describe(&readable_name, name, vhost, queue_module(queue.kind)));
        }
    }
    all.push(describe("rabbitmq_metadata", "rabbitmq_metadata", "(not applicable)", "process"));
    Ok(all)
}

async fn is_in_service(caller: Caller) -> Response {
    match hindrance(&caller.app) {
        Some(hindrance) => out_of_service("this", hindrance),
        // A leader whose disk is stuck steps down by itself.
        None if caller.app.cluster.is_some() => verdict(None, json!({})),
        None => is_syncing(caller).await,
    }
}

async fn has_data(caller: Caller) -> Response {
    const REASON: &str =
        "Metadata store has not yet been initialized: it reports to have no virtual hosts";
    match caller.engine().vhosts().is_empty() {
        true => verdict(Some(REASON), json!({})),
        false => is_syncing(caller).await,
    }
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
    let nodes = super::nodes::all(&caller.app);
    let (online, target) = (nodes.iter().filter(|it| it["running"] == true).count(), nodes.len());
    if online == target {
        return verdict(None, json!({}));
    }
    let reason = format!("target cluster size not reached: {online} of {target} nodes are online");
    verdict(Some(&reason), json!({ "online": online, "target": target }))
}

async fn is_node_syncing(caller: Caller, Path(node): Path<Name>) -> Result {
    super::nodes::running(&caller.app, &node)?;
    Ok(is_syncing(caller).await)
}

async fn is_alive(caller: Caller, Path(vhost): Path<Name>) -> Result {
    caller.visit(&vhost).await?;
    Ok(is_syncing(caller).await)
}

async fn is_ready(caller: Caller) -> Response {
    let deployment = caller.app.deployment();
    let mut listeners = deployment.listeners.iter();
    if let Some(hindrance) = hindrance(&caller.app) {
        out_of_service("the", hindrance)
    } else if listeners.any(|it| matches!(it.0, Protocol::Amqp | Protocol::Amqps)) {
        has_room(caller).await
    } else {
        verdict(Some("no active listeners for AMQP/AMQPS"), json!({}))
    }
}

async fn has_room(caller: Caller) -> Response {
    let (engine, cluster) = (caller.engine(), caller.app.cluster.as_ref());
    let count = cluster.map_or_else(|| engine.status().connection_count, Cluster::connection_count);
    let is_at_limit = engine.config().node_connection_count_max.is_some_and(|max| count >= max);
    let is_full = is_at_limit || !engine.has_room_for_clients();
    verdict(is_full.then_some("node connection limit is reached"), json!({}))
}

async fn certificate_lasts(caller: Caller, Path((count, unit)): Path<(u16, String)>) -> Result {
    let units = [("days", 1), ("weeks", 7), ("months", 30), ("years", 365)];
    let days = units
        .into_iter()
        .find(|it| it.0.eq_ignore_ascii_case(&unit))
        .map(|it| it.1 * u64::from(count));
    let days = days.ok_or_else(|| {
        Error::bad("Time unit not recognised. Supported units: days, weeks, months, years.")
    })?;
    let until = SystemTime::now() + Duration::from_hours(24 * days);
    Ok(
        match caller
            .app
            .deployment()
            .tls
            .iter()
            .map(ServerTls::expires_at)
            .min()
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

async fn listens_on(caller: Caller, Path(port): Path<String>) -> Result {
    let port: i64 = port.parse().map_err(|_| Error::bad("Invalid port"))?;
    let listeners = caller.app.deployment().listeners;
    let ports: Vec<_> = listeners.iter().map(|it| i64::from(it.1.port())).collect();
    Ok(match ports.contains(&port) {
        true => verdict(None, json!({ "port": port })),
        false => verdict(Some("No active listener"), json!({ "missing": port, "ports": ports })),
    })
}

/// The name under which a protocol is listed
fn listed_name(alias: &str) -> &str {
    match alias {
        "amqp091" | "amqp0-9-1" | "amqp0.9.1" | "amqp0_9_1" | "amqp10" | "amqp1.0" | "amqp1_0" => {
            Protocol::Amqp.name()
        }
        "amqps" => Protocol::Amqps.name(),
        "http1" | "http1.1" | "http_api" | "management" | "management_ui" | "ui" => {
            Protocol::Http.name()
        }
        "mqtt3" | "mqtt311" | "mqtt3.1" | "mqtt3.1.1" | "mqtt5" => "mqtt",
        "mqtts" => "mqtt/ssl",
        "stomp1" | "stomp10" | "stomp11" | "stomp12" | "stomp1.0" | "stomp1.1" | "stomp1.2" => {
            "stomp"
        }
        "stomps" => "stomp/ssl",
        "streams" => "stream",
        "web-mqtt" | "web_mqtt" | "webmqtt" => "http/web-mqtt",
        "web-stomp" | "web_stomp" | "webstomp" => "http/web-stomp",
        "cli" | "distribution" => Protocol::Clustering.name(),
        name => name,
    }
}

async fn speaks(caller: Caller, Path(wanted): Path<String>) -> Response {
    let spoken: BTreeSet<_> =
        caller.app.deployment().listeners.iter().map(|it| it.0.name()).collect();
    let wanted = wanted.to_ascii_lowercase();
    let wanted: BTreeSet<_> = wanted.split(',').map(listed_name).collect();
    let missing: Vec<_> = wanted.difference(&spoken).collect();
    if missing.is_empty() {
        verdict(None, json!({ "protocols": spoken }))
    } else {
        verdict(Some("No active listener"), json!({ "missing": missing, "protocols": spoken }))
    }
}
