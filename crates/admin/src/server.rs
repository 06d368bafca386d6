//! Sockets, and what every request passes through before it is routed.

use std::pin::pin;
use std::time::Duration;

use arneb_broker::{Broker, Link, Listener, Socket};
use axum::Router;
use axum::http::{HeaderValue, Request, Uri, header};
use axum::response::{IntoResponse, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tower_service::Service;

use crate::app::{App, Deployment};
use crate::error::Error;
use crate::{api, caller, console, metrics, rates, sessions};

/// For a request's line and headers, and so also for a connection that sits idle
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const HEAD_BYTES_MAX: usize = 64 << 10;
/// How long the requests under way have to finish at a stop
const FAREWELL: Duration = Duration::from_secs(1);

/// Serves HTTP on `listener` until `stop` completes
pub async fn serve(
    broker: Broker,
    deployment: Deployment,
    mut listener: Listener,
    stop: impl Future<Output = ()>,
) {
    let app = App::new(broker, deployment);
    let router = Router::new()
        .nest("/api", api::routes())
        .merge(metrics::routes())
        .merge(console::routes())
        .fallback(async || Error::NotFound)
        .method_not_allowed_fallback(async || Error::MethodNotAllowed)
        .with_state(app.clone());
    let is_stopping = watch::Sender::new(false);
    let mut connections = JoinSet::new();
    let (mut stop, mut sampling) = (pin!(stop), pin!(rates::keep_sampling(&app)));
    loop {
        tokio::select! {
            (socket, link) = listener.accept() => {
                connections.spawn(converse(router.clone(), socket, link, is_stopping.subscribe()));
            }
            Some(_) = connections.join_next() => {}
            () = &mut sampling => {}
            () = &mut stop => break,
        }
    }
    drop(listener);
    is_stopping.send_replace(true);
    _ = tokio::time::timeout(FAREWELL, async { while connections.join_next().await.is_some() {} })
        .await;
    connections.shutdown().await;
}

async fn converse(router: Router, socket: Socket, link: Link, mut stop: watch::Receiver<bool>) {
    let service = service_fn(|mut request: Request<Incoming>| {
        request.extensions_mut().insert(link.clone());
        let router = router.clone();
        async { Ok::<_, std::convert::Infallible>(answer(router, request).await) }
    });
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_buf_size(HEAD_BYTES_MAX)
            .serve_connection(TokioIo::new(socket), service)
    );
    tokio::select! {
        _ = &mut connection => return,
        _ = stop.changed() => connection.as_mut().graceful_shutdown(),
    }
    _ = connection.await;
}

async fn answer(mut router: Router, mut request: Request<Incoming>) -> Response {
    if let Some(uri) = canonical(request.uri()) {
        *request.uri_mut() = uri;
    }
    let is_console = sessions::is_from_console(request.headers());
    let mut response = match caller::check_same_site(request.method(), request.headers()) {
        Ok(()) => router.call(request).await.into_response(),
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

/// RabbitMQ overlooks a final slash, and takes an empty name for the default exchange
fn canonical(uri: &Uri) -> Option<Uri> {
    let path = uri.path().strip_prefix("/api/")?;
    if !path.ends_with('/') && !path.contains("//") {
        return None;
    }
    let path = path.trim_end_matches('/').replace("//", "/amq.default/");
    format!("/api/{path}?{}", uri.query().unwrap_or_default()).parse().ok()
}
