//! The web console: static files, which do all their work through the management API.

use axum::Router;
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::get;

use crate::app::App;

/// The page runs only its own files, cannot be framed, and has no way to turn text into markup
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'";

macro_rules! files {
    ($($path:literal,)*) => { &[$(($path, include_str!(concat!("../console/", $path)))),*] };
}

const FILES: &[(&str, &str)] = files![
    "api.js",
    "chart.js",
    "dialog.js",
    "dom.js",
    "drawings.css",
    "format.js",
    "frame.css",
    "frame.js",
    "icon.svg",
    "issuer.js",
    "json.js",
    "labels.js",
    "main.js",
    "pages.js",
    "pages/arguments.js",
    "pages/bindings.js",
    "pages/connections.js",
    "pages/exchanges.js",
    "pages/links.js",
    "pages/messages.js",
    "pages/overview.js",
    "pages/policies.js",
    "pages/publishing.js",
    "pages/queue.js",
    "pages/queues.js",
    "pages/route-drawing.js",
    "pages/routing.js",
    "pages/rpc-requests.js",
    "pages/rpc.js",
    "pages/users.js",
    "pages/vhosts.js",
    "pages/volumes.js",
    "rpc/parts.js",
    "rpc/rpc.css",
    "rpc/sequence.js",
    "rpc/services.js",
    "state.js",
    "widgets.css",
    "widgets.js",
];

pub(crate) fn routes() -> Router<App> {
    let index = get(async || file("index.html", include_str!("../console/index.html")));
    FILES.iter().fold(Router::new().route("/", index), |router, &(path, text)| {
        router.route(&format!("/console/{path}"), get(move || async move { file(path, text) }))
    })
}

fn file(path: &str, text: &'static str) -> impl IntoResponse + use<> {
    let media_type = match path.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    let policy = (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY);
    ([(header::CONTENT_TYPE, media_type), policy], text)
}
