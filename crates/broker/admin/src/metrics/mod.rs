//! Metrics for Prometheus.
//!
//! `/metrics` has only sums, and like RabbitMQ's it needs no login. `/metrics/per-object` names
//! every queue and connection, so it is for monitors. With a login, both also name the RPC methods
//! of the vhosts that the user may see.

mod families;
mod rpc;
mod text;

use std::sync::Arc;
use std::time::{Duration, Instant};

use arneb_cluster::{Cluster, NodeStatus, Role};
use arneb_core::Totals;
use arneb_engine::identity::{IMPLEMENTATION, IMPLEMENTATION_VERSION, PRODUCT_VERSION};
use arneb_engine::{Engine, TurnTimes, VhostHandle};
use axum::Router;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio::sync::Mutex;

use crate::app::App;
use crate::caller::Caller;
use crate::error::Result;
use families::{
    CHANNEL, CLUSTER, CONNECTION, Depth, GLOBAL, MEMBER, MEMBER_LAG, NODE, QUEUE, QUEUE_TRAFFIC,
    TOTALS,
};
use text::{Labels, Page};

const TURNS: [&str; 2] =
    ["arneb_turn_duration_seconds", "For how long one request or job has had a vhost to itself"];
const REST_MAX: Duration = Duration::from_millis(250);

/// What one scrape leaves for the next. They run one at a time
#[derive(Clone, Default)]
pub(crate) struct Scrapes(Arc<Mutex<Ledger>>);

#[derive(Default)]
struct Ledger {
    /// As the last scrape found them, in the order of their names
    vhosts: Vec<Arc<VhostHandle>>,
    /// What deleted vhosts had counted. Without it, Prometheus would see every counter restart
    departed: Totals,
    /// Anybody may scrape, so scrapes get a tenth of the time at most
    rests_until: Option<Instant>,
}

pub(crate) fn routes() -> Router<App> {
    Router::new().route("/metrics", get(aggregated)).route("/metrics/per-object", get(per_object))
}

/// The routes of a Prometheus listener, where nobody logs in
pub(crate) fn open_routes() -> Router<App> {
    let sums = async |State(app): State<App>| scrape(app, "aggregated", vec![], write_sums).await;
    let objects = async |State(app): State<App>| {
        let visible = app.engine.vhosts();
        scrape(app, "per-object", visible, |page, engine, _| write_objects(page, engine)).await
    };
    Router::new().route("/metrics", get(sums)).route("/metrics/per-object", get(objects))
}

async fn aggregated(State(app): State<App>, caller: Result<Caller>) -> Response {
    let visible = caller.map(|caller| caller.visible_vhosts()).unwrap_or_default();
    scrape(app, "aggregated", visible, write_sums).await
}

async fn per_object(caller: Caller) -> Result {
    caller.require_monitor()?;
    let visible = caller.visible_vhosts();
    Ok(scrape(caller.app, "per-object", visible, |page, engine, _| write_objects(page, engine))
        .await)
}

async fn scrape(
    app: App,
    endpoint: &'static str,
    visible: Vec<Arc<VhostHandle>>,
    write: fn(&mut Page, &Engine, &Totals),
) -> Response {
    let mut ledger = app.scrapes.0.clone().lock_owned().await;
    if let Some(until) = ledger.rests_until {
        tokio::time::sleep_until(until.into()).await;
    }
    let (engine, cluster) = (app.engine.clone(), app.cluster.clone());
    let writing = app.offload(move || {
        let (began, mut page) = (Instant::now(), Page::default());
        write_identity(&mut page, &engine, endpoint);
        page.one(NODE, engine.status());
        let TurnTimes { counts, sum_micros } = engine.turn_times();
        page.histograms(TURNS, &TurnTimes::BOUNDS_MICROS, [(vec![], &counts[..], sum_micros)]);
        // Only the leader tells of queues, so that a sum over the nodes counts each once.
        if cluster.is_none_or(|cluster| write_members(&mut page, &cluster)) {
            let totals = ledger.totals(&engine);
            page.one(TOTALS, totals);
            page.each(GLOBAL, &[(Labels::new(&[("protocol", "amqp091")]), totals.counters)]);
            write(&mut page, &engine, &totals);
            if let Some(observer) = engine.observer() {
                rpc::write(&mut page, observer, &visible);
            }
        }
        ledger.rests_until = Some(Instant::now() + REST_MAX.min(began.elapsed() * 9));
        page.0
    });
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], writing.await)
        .into_response()
}

impl Ledger {
    fn totals(&mut self, engine: &Engine) -> Totals {
        for old in std::mem::replace(&mut self.vhosts, engine.vhosts()) {
            let index = self.vhosts.binary_search_by(|vhost| vhost.name().cmp(old.name()));
            if !index.is_ok_and(|index| Arc::ptr_eq(&self.vhosts[index], &old)) {
                add_counts(&mut self.departed, &old.totals());
            }
        }
        let mut sum = self.departed;
        for totals in self.vhosts.iter().map(|vhost| vhost.totals()) {
            add_counts(&mut sum, &totals);
            sum.exchange_count += totals.exchange_count;
            sum.queue_count += totals.queue_count;
            sum.channel_count += totals.channel_count;
            sum.consumer_count += totals.consumer_count;
            sum.delayed_count += totals.delayed_count;
        }
        sum
    }
}

fn add_counts(sum: &mut Totals, totals: &Totals) {
    sum.queues_declared += totals.queues_declared;
    sum.queues_created += totals.queues_created;
    sum.queues_deleted += totals.queues_deleted;
    sum.channels_opened += totals.channels_opened;
    sum.counters += &totals.counters;
}

/// RabbitMQ's dashboards join every other series with these
fn write_identity(page: &mut Page, engine: &Engine, endpoint: &str) {
    let build = [
        ("rabbitmq_version", PRODUCT_VERSION),
        ("product_name", IMPLEMENTATION),
        ("product_version", IMPLEMENTATION_VERSION),
    ];
    page.each(&[("rabbitmq_build_info", "The versions", |()| 1)], &[(Labels::new(&build), ())]);
    let identity = Labels::new(&[
        ("rabbitmq_node", engine.node_name()),
        ("rabbitmq_cluster", &engine.cluster_name()),
        ("rabbitmq_endpoint", endpoint),
    ]);
    page.each(&[("rabbitmq_identity_info", "The node and its cluster", |()| 1)], &[(identity, ())]);
}

/// Says whether this node leads
fn write_members(page: &mut Page, cluster: &Cluster) -> bool {
    let nodes = cluster.nodes();
    let leads = nodes
        .iter()
        .any(|node| node.member_address == cluster.member_address() && node.role == Role::Leader);
    page.one(CLUSTER, [leads, cluster.has_leader()]);
    let label = |node: NodeStatus| (Labels::new(&[("member", &node.member_address.name())]), node);
    let mut members: Vec<_> = nodes.into_iter().map(label).collect();
    page.each(MEMBER, &members);
    members.retain(|(_, node)| node.lag.is_some());
    page.each(MEMBER_LAG, &members);
    leads
}

fn write_sums(page: &mut Page, engine: &Engine, totals: &Totals) {
    let add = |sum: Depth, vhost: &Arc<VhostHandle>| vhost.queues().iter().fold(sum, Depth::plus);
    page.one(QUEUE, engine.vhosts().iter().fold(Depth::default(), add));
    page.one(CHANNEL, totals.counters);
}

fn write_objects(page: &mut Page, engine: &Engine) {
    let (mut depths, mut traffic) = (Vec::new(), Vec::new());
    for vhost in engine.vhosts() {
        for queue in vhost.queues() {
            let labels = || Labels::new(&[("vhost", vhost.name()), ("queue", &queue.spec.name)]);
            depths.push((labels(), Depth::default().plus(&queue)));
            // As in RabbitMQ, a queue has no counters until a message has come or gone.
            if queue.counters != Default::default() {
                traffic.push((labels(), queue.counters));
            }
        }
    }
    page.each(QUEUE, &depths);
    page.each(QUEUE_TRAFFIC, &traffic);

    let (mut connections, mut channels) = (Vec::new(), Vec::new());
    for connection in engine.connections() {
        let (name, vhost) = (connection.name(), connection.vhost.name());
        let numbers =
            [connection.received_bytes(), connection.sent_bytes(), connection.channel_count()];
        connections.push((Labels::new(&[("vhost", vhost), ("connection", &name)]), numbers));
        channels.extend(connection.vhost.channels_of(connection.key).iter().map(|it| {
            let name = format!("{name} ({})", it.number);
            (Labels::new(&[("vhost", vhost), ("channel", &name)]), it.counters)
        }));
    }
    page.each(CONNECTION, &connections);
    page.each(CHANNEL, &channels);
}
