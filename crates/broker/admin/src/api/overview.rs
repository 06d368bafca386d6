//! The broker as a whole.

use arneb_auth::{Edit, Principal};
use arneb_core::{ExchangeSpec, Millis, Totals};
use arneb_engine::identity::{IMPLEMENTATION, IMPLEMENTATION_VERSION, PRODUCT, PRODUCT_VERSION};
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Value, json};

use super::merged;
use crate::app::App;
use crate::caller::{Administrator, Caller};
use crate::error::Result;
use crate::forms::Name;
use crate::listing::Listing;
use crate::rates::{DEPTHS, MESSAGE_STATS, Measure, Traffic, Window};
use crate::request::{Json, Query, reply};

/// How many seconds of samples to add to the depths and to the message counts, and how far apart
#[derive(Deserialize)]
pub(super) struct Ages {
    lengths_age: Option<u64>,
    lengths_incr: Option<u64>,
    msg_rates_age: Option<u64>,
    msg_rates_incr: Option<u64>,
}

pub(super) async fn overview(
    caller: Caller,
    Query(ages): Query<Ages>,
    listing: Query<Listing>,
) -> Result {
    caller.app.clone().offload(move || listing.0.one(&describe(&caller, &ages))).await
}

fn describe(caller: &Caller, ages: &Ages) -> Value {
    let (app, engine, vhosts) = (&caller.app, caller.engine(), caller.visible_vhosts());
    let window = app.rates.window();
    let totals: Vec<_> = vhosts.iter().map(|vhost| vhost.totals()).collect();
    let sum = |count: fn(&Totals) -> u64| totals.iter().map(count).sum::<u64>();
    let earlier: Vec<_> = vhosts.iter().map(|vhost| window.vhost(vhost)).collect();
    let before = earlier.iter().map(Traffic::of_vhost).fold(Traffic::default(), Traffic::plus);
    let current = totals.iter().map(Traffic::of_vhost).fold(Traffic::default(), Traffic::plus);
    let report = |measures: &[Measure], age: Option<u64>, step: Option<u64>| {
        let mut report = window.report(measures, &before, &current);
        // The history is of all vhosts together.
        if let Some(age) = age.filter(|_| caller.is_monitor()) {
            add_samples(&mut report, measures, &app.rates.history(age, step.unwrap_or_default()));
        }
        report
    };
    let mut connections = engine.connections();
    connections.retain(|connection| caller.sees_clients_of(&connection.user));
    let exchange_types = ExchangeSpec::KINDS
        .map(|(name, about)| json!({ "name": name, "description": about, "enabled": true }));
    json!({
        "implementation": IMPLEMENTATION,
        "implementation_version": IMPLEMENTATION_VERSION,
        "has_volume_service": app.deployment().volumes.is_some(),
        "product_name": PRODUCT,
        "product_version": PRODUCT_VERSION,
        "rabbitmq_version": PRODUCT_VERSION,
        "management_version": PRODUCT_VERSION,
        "erlang_version": "none",
        "erlang_full_version": "none",
        "cluster_name": engine.cluster_name(),
        "node": caller.node_name(),
        "cluster_tags": {},
        "node_tags": {},
        "default_queue_type": engine.config().defaults.queue_type,
        "is_op_policy_updating_enabled": true,
        "disable_stats": false,
        "enable_queue_totals": false,
        "rates_mode": "basic",
        "statistics_db_event_queue": 0,
        "exchange_types": exchange_types,
        "listeners": if caller.is_monitor() { super::nodes::joined(app, "listeners") } else { json!([]) },
        "contexts": if caller.is_monitor() { super::nodes::joined(app, "contexts") } else { json!([]) },
        "alarm": engine.alarms().reason(),
        "queue_totals": report(&DEPTHS, ages.lengths_age, ages.lengths_incr),
        "message_stats": report(&MESSAGE_STATS, ages.msg_rates_age, ages.msg_rates_incr),
        "messages_delayed": sum(|it| it.delayed_count),
        "object_totals": {
            "connections": connections.len(),
            "channels": connections.iter().map(|connection| connection.channel_count()).sum::<u64>(),
            "consumers": sum(|it| it.consumer_count as u64),
            "exchanges": sum(|it| it.exchange_count as u64),
            "queues": sum(|it| it.queue_count as u64),
        },
        "churn_rates": churn(caller, &window, [&earlier, &totals], connections.len() as u64),
    })
}

/// What has been opened and closed. One who is no monitor is told of its open connections only
fn churn(caller: &Caller, window: &Window, totals: [&[Totals]; 2], own_count: u64) -> Value {
    const CONNECTIONS: [Measure<[u64; 2]>; 2] = [
        ("connection_created", |&[opened, _]| opened),
        ("connection_closed", |&[opened, open]| opened - open),
    ];
    const OTHERS: [Measure<Totals>; 5] = [
        ("channel_created", |it| it.channels_opened),
        ("channel_closed", |it| it.channels_opened - it.channel_count as u64),
        ("queue_declared", |it| it.queues_declared),
        ("queue_created", |it| it.queues_created),
        ("queue_deleted", |it| it.queues_deleted),
    ];
    let (engine, status) = (caller.engine(), caller.engine().status());
    let statuses = [window.node(engine.node_name()).unwrap_or(&status), &status];
    let [before, now] = statuses.map(|it| match caller.is_monitor() {
        true => [it.connections_opened, it.connection_count],
        false => [own_count; 2],
    });
    let connections = window.report(&CONNECTIONS, &before, &now);
    let [before, now] = totals.map(|all| all.iter().fold(Totals::default(), Totals::plus));
    merged([connections, window.report(&OTHERS, &before, &now)])
}

fn add_samples(report: &mut Value, measures: &[Measure], history: &[(Millis, Traffic)]) {
    for (name, measure) in measures {
        let samples =
            history.iter().map(|(at, it)| json!({ "timestamp": at, "sample": measure(it) }));
        report[format!("{name}_details")]["samples"] = samples.collect();
    }
}

pub(super) async fn version(_: Caller) -> Response {
    reply(&PRODUCT_VERSION)
}

pub(super) async fn whoami(Caller { user, who, .. }: Caller) -> Response {
    let is_internal = !matches!(who, Principal::Outsider(_));
    reply(&json!({ "name": user.name, "tags": user.tags, "is_internal_user": is_internal }))
}

/// Clients ask this before they log in
pub(super) async fn auth(State(app): State<App>) -> Response {
    reply(&json!({ "oauth_enabled": app.deployment().sign_in.is_some() }))
}

/// The list of something that only RabbitMQ has
pub(super) async fn none(_: Caller) -> Response {
    reply(&json!([]))
}

pub(super) async fn cluster_name(caller: Caller) -> Response {
    reply(&json!({ "name": caller.engine().cluster_name() }))
}

#[derive(Deserialize)]
pub(super) struct Named {
    name: Name,
}

pub(super) async fn set_cluster_name(
    Administrator(caller): Administrator,
    Json(Named { name }): Json<Named>,
) -> Result<StatusCode> {
    let value = json!(*name).to_string().into();
    let edit = Edit::PutGlobalParameter { name: "cluster_name".into(), value };
    caller.edit(|_| Ok((vec![edit], StatusCode::NO_CONTENT))).await
}
