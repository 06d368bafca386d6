//! Metrics for Prometheus, at RabbitMQ's paths. Those that begin with `rabbitmq_` mean what they mean there.
//!
//! On a Prometheus listener nobody logs in. On the management API's, the sums need no login, and
//! what names a queue, a connection or an RPC method is for those who may see it. The
//! deployment can ask for a login for all of them.

mod links;
mod node;
mod objects;
mod rpc;
mod text;
mod totals;
mod view;

use std::sync::Arc;
use std::time::{Duration, Instant};

use arneb_engine::VhostHandle;
use arneb_links::Report;
use axum::Router;
use axum::extract::{FromRequestParts, State};
use axum::http::header;
use axum::http::request::Parts;
use axum::response::IntoResponse;
use axum::routing::get;
use tokio::sync::Mutex;

use crate::app::App;
use crate::caller::Caller;
use crate::error::Result;
use crate::request::Query;
use text::Page;
use totals::Ledger;
use view::{Filter, View};

const REST_MAX: Duration = Duration::from_millis(250);

/// What one scrape leaves for the next. They run one at a time
#[derive(Clone, Default)]
pub(crate) struct Scrapes(Arc<Mutex<LastScrape>>);

#[derive(Default)]
struct LastScrape {
    ledger: Ledger,
    /// Anybody may scrape, so scrapes get a tenth of the time at most
    rests_until: Option<Instant>,
}

/// Which kind of listener is asked
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Port {
    Management,
    Prometheus,
}

pub(crate) fn routes(port: Port) -> Router<App> {
    let of = |view: View| {
        get(move |State(app): State<App>, parts: Parts| answer(app, port, view, parts))
    };
    let detailed =
        move |State(app): State<App>, Query(pairs): Query<Vec<(String, String)>>, parts: Parts| {
            answer(app, port, View::Detailed(Filter::new(pairs)), parts)
        };
    Router::new()
        .route("/metrics", of(View::Aggregated))
        .route("/metrics/per-object", of(View::PerObject))
        .route("/metrics/memory-breakdown", of(View::MemoryBreakdown))
        .route("/metrics/detailed", get(detailed))
}

async fn answer(app: App, port: Port, mut view: View, mut parts: Parts) -> Result {
    if port == Port::Prometheus && view == View::Aggregated && app.deployment().metrics_per_object {
        view = View::PerObject;
    }
    let visible = admit(&app, port, &view, &mut parts).await?;
    let mut last = app.scrapes.0.clone().lock_owned().await;
    if let Some(until) = last.rests_until {
        tokio::time::sleep_until(until.into()).await;
    }
    let shared = app.clone();
    let writing = app.offload(move || {
        let began = Instant::now();
        let page = write(&shared, &view, &mut last.ledger, &visible);
        last.rests_until = Some(Instant::now() + REST_MAX.min(began.elapsed() * 9));
        page.text
    });
    let media_type = [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
    Ok((media_type, writing.await).into_response())
}

/// Checks that the client may have this view, and returns the vhosts whose RPC methods it may see
async fn admit(
    app: &App,
    port: Port,
    view: &View,
    parts: &mut Parts,
) -> Result<Vec<Arc<VhostHandle>>> {
    let has_login = parts.headers.contains_key(header::AUTHORIZATION);
    let needs_login = app.deployment().metrics_need_login
        || port == Port::Management && app.deployment().http_metrics_need_login;
    let caller = match (port, view) {
        _ if needs_login => Caller::from_request_parts(parts, app).await?,
        (Port::Prometheus, View::PerObject) => return Ok(app.engine.vhosts()),
        (Port::Prometheus, _) => return Ok(Vec::new()),
        (Port::Management, View::Aggregated | View::MemoryBreakdown) => {
            let caller = Caller::from_request_parts(parts, app).await;
            return Ok(caller.map(|caller| caller.visible_vhosts()).unwrap_or_default());
        }
        // RabbitMQ's scrapers send no login. This shows them nothing that they could not get as `guest`.
        (Port::Management, View::Detailed(_)) if !has_login => {
            match Caller::from_request_parts(parts, app).await {
                Ok(caller) => caller,
                Err(_) => Caller::guest(app, parts).await?,
            }
        }
        (Port::Management, _) => Caller::from_request_parts(parts, app).await?,
    };
    caller.require_monitor().map(|()| caller.visible_vhosts())
}

fn write(app: &App, view: &View, ledger: &mut Ledger, visible: &[Arc<VhostHandle>]) -> Page {
    let (mut page, status) = (Page::default(), app.engine.status());
    node::write_identity(&mut page, &app.engine, view.name());
    if *view == View::MemoryBreakdown {
        page.one(node::MEMORY, crate::api::memory::parts(&status));
        return page;
    }
    // A follower has no queue of its own, so that a sum over the nodes counts each once.
    let leads = app.cluster.as_ref().is_none_or(node::leads);
    let vhosts = if leads { app.engine.vhosts() } else { Vec::new() };
    let totals = ledger.totals(&vhosts);
    page.is_detailed = matches!(view, View::Detailed(_));
    node::write(&mut page, view, app, status);
    totals::write(&mut page, view, totals);
    objects::write(&mut page, view, app, &vhosts, &totals);
    if view.is_whole() {
        let is_named = |it: &Report| visible.iter().any(|vhost| *vhost.name() == it.key.vhost);
        links::write(&mut page, app.deployment().links.reports(), is_named);
    }
    if let Some(observer) = app.engine.observer().filter(|_| leads && view.is_whole()) {
        rpc::write(&mut page, observer, visible);
    }
    page
}
