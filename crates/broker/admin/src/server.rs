//! Sockets, and what every request passes through before it is routed.

use std::convert::Infallible;
use std::time::Duration;

use arneb_cluster::Cluster;
use arneb_engine::Engine;
use arneb_net::{Acceptor, Listener};
use axum::Router;
use axum::http::{HeaderValue, Request, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use hyper::body::Incoming;
use tokio::sync::watch;
use tower_service::Service;

use crate::app::{App, Deployment};
use crate::error::Error;
use crate::{api, caller, console, metrics, rates, relay, sessions};

/// For a request's line and headers, and so also for a connection that sits idle
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the requests under way have to finish at a stop
const FAREWELL: Duration = Duration::from_secs(1);

/// Serves HTTP on `listener` until `stop` completes
pub async fn serve(
    engine: Engine,
    deployment: Deployment,
    listener: Listener,
    stop: impl Future<Output = ()>,
) {
    let site = Site::new(App::new(engine, None, deployment));
    let app = site.app.clone();
    let mut acceptor = Acceptor::default();
    acceptor.serve_http(listener, IDLE_TIMEOUT, move |request| site.clone().answer(request));
    tokio::select! { () = rates::keep_sampling(&app) => {} () = stop => {} }
    acceptor.stop(FAREWELL).await;
}

/// Serves HTTP for a cluster's node: on `listener`, and for the other nodes while this one leads
pub async fn serve_node(
    cluster: &Cluster,
    deployment: Deployment,
    listener: Option<Listener>,
) -> Infallible {
    cluster.introduce(api::nodes::facts(&cluster.member_address().name(), &deployment));
    let mut engines = cluster.engines();
    let site_of =
        |engine: Engine| Site::new(App::new(engine, Some(cluster.clone()), deployment.clone()));
    let sites = watch::Sender::new(site_of(engines.borrow_and_update().clone()));
    let shared = (cluster.clone(), sites.subscribe());
    let answer = move |request| {
        let (cluster, sites) = shared.clone();
        async move { relay::answer(&cluster, || sites.borrow().clone(), request).await }
    };
    let mut acceptor = Acceptor::default();
    if let Some(listener) = listener {
        acceptor.serve_http(listener, IDLE_TIMEOUT, answer.clone());
    }
    acceptor.serve_http(relay::Forwarded(cluster.clone()), IDLE_TIMEOUT, answer);
    loop {
        let app = sites.borrow().app.clone();
        tokio::select! { () = rates::keep_sampling(&app) => {} _ = engines.changed() => {} }
        sites.send_replace(site_of(engines.borrow_and_update().clone()));
    }
}

/// All routes, for one broker
#[derive(Clone)]
pub(crate) struct Site {
    app: App,
    router: Router,
}

impl Site {
    fn new(app: App) -> Self {
        let router = Router::new()
            .nest("/api", api::routes())
            .route("/health", get(api::health::takes_clients))
            .merge(metrics::routes())
            .merge(console::routes())
            .fallback(async || Error::NotFound)
            .method_not_allowed_fallback(async || Error::MethodNotAllowed)
            .with_state(app.clone());
        Self { app, router }
    }

    pub(crate) fn serves(&self, engine: &Engine) -> bool {
        self.app.engine.is(engine)
    }

    pub(crate) fn has_users(&self) -> bool {
        self.app.engine.directory().users().next().is_some()
    }

    pub(crate) async fn answer(mut self, mut request: Request<Incoming>) -> Response {
        if let Some(uri) = canonical(request.uri()) {
            *request.uri_mut() = uri;
        }
        let is_console = sessions::is_from_console(request.headers());
        let mut response = match caller::check_same_site(request.method(), request.headers()) {
            Ok(()) => self.router.call(request).await.into_response(),
            Err(error) => error.into_response(),
        };
        let headers = response.headers_mut();
        if is_console {
            // The browser would put its own login box over the console's.
            headers.remove(header::WWW_AUTHENTICATE);
        }
        headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
        response
    }
}

/// RabbitMQ overlooks one final slash, and takes an empty name for the default exchange
fn canonical(uri: &Uri) -> Option<Uri> {
    let path = uri.path().strip_prefix("/api/")?;
    if !path.ends_with('/') && !path.contains("//") {
        return None;
    }
    let mut segments: Vec<_> = path.split_terminator('/').collect();
    let exchanges_at: &[usize] = match *segments.first()? {
        "exchanges" => &[2],
        "bindings" => &[3, 5],
        _ => &[],
    };
    for &at in exchanges_at {
        if let Some(name) = segments.get_mut(at).filter(|name| name.is_empty()) {
            *name = "amq.default";
        }
    }
    format!("/api/{}?{}", segments.join("/"), uri.query().unwrap_or_default()).parse().ok()
}
