//! The routes, and what every request passes through before it is routed.

use std::sync::{Arc, OnceLock};

use arneb_engine::Engine;
use axum::Router;
use axum::extract::Request;
use axum::http::{HeaderValue, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tower_service::Service;

use crate::app::App;
use crate::error::Error;
use crate::metrics::Port;
use crate::{api, caller, console, metrics, sessions, sign_in};

/// All routes, for one broker
#[derive(Clone)]
pub(crate) struct Site {
    pub(crate) app: App,
    /// Built for the first request, so that a broker which gets none never loads the API's code
    routers: Arc<OnceLock<Routers>>,
}

struct Routers {
    management: Router,
    /// What a Prometheus listener serves
    metrics: Router,
}

impl Routers {
    fn new(app: &App) -> Self {
        let management = Router::new()
            .nest("/api", api::routes())
            .route("/health", get(api::health::takes_clients))
            .merge(metrics::routes(Port::Management))
            .merge(console::routes())
            .merge(sign_in::routes())
            .fallback(async || Error::NotFound)
            .method_not_allowed_fallback(async || Error::MethodNotAllowed)
            .with_state(app.clone());
        let metrics = metrics::routes(Port::Prometheus)
            .fallback(async || Error::NotFound)
            .with_state(app.clone());
        Self { management, metrics }
    }
}

impl Site {
    pub(crate) fn new(app: App) -> Self {
        Self { app, routers: Arc::default() }
    }

    fn routers(&self) -> &Routers {
        self.routers.get_or_init(|| Routers::new(&self.app))
    }

    pub(crate) fn serves(&self, engine: &Engine) -> bool {
        self.app.engine.is(engine)
    }

    pub(crate) fn has_users(&self) -> bool {
        self.app.engine.directory().users().next().is_some()
    }

    pub(crate) async fn answer_scrape(self, request: Request) -> Response {
        self.routers().metrics.clone().call(request).await.into_response()
    }

    pub(crate) async fn answer(self, mut request: Request) -> Response {
        if let Some(uri) = canonical(request.uri()) {
            *request.uri_mut() = uri;
        }
        let is_console = sessions::is_from_console(request.headers());
        let mut response = match caller::check_same_site(request.method(), request.headers()) {
            Ok(()) => self.routers().management.clone().call(request).await.into_response(),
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
