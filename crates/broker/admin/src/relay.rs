//! In a cluster: which requests a node answers itself, and the way of all others to the leader.

use std::time::Duration;

use arneb_cluster::{Cluster, Entrance, Stream, Upstream};
use arneb_net::{Accept, Endpoints};
use axum::body::Body;
use axum::extract::Request;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;

use crate::error::Error;
use crate::site::Site;

/// A request that moves the leader is answered by the old one, within this
const GRACE: Duration = Duration::from_millis(3500);

/// These are about the node that is asked
const OWN_PATHS: &[&str] = &[
    "/health",
    "/metrics",
    "/api/health/checks/local-alarms",
    "/api/health/checks/is-in-service",
    "/api/health/checks/ready-to-serve-clients",
    "/api/health/checks/below-node-connection-limit",
    "/api/health/checks/certificate-expiration/",
    "/api/health/checks/port-listener/",
    "/api/health/checks/protocol-listener/",
];

/// The HTTP connections that the other nodes pass on to this one
pub(crate) struct Forwarded(pub(crate) Cluster, pub(crate) Entrance);

impl Accept for Forwarded {
    type Stream = Box<dyn Stream>;

    async fn accept(&mut self) -> (Self::Stream, Endpoints) {
        self.0.accept_http(self.1).await
    }
}

/// `site` gives the site of this node's current broker
pub(crate) async fn answer(
    cluster: &Cluster,
    site: impl Fn() -> Site,
    request: Request,
    entrance: Entrance,
) -> Response {
    let path = request.uri().path();
    // Without a leader, an operator needs to see the nodes more than ever.
    let can_log_in = || entrance == Entrance::Control || site().has_users();
    let is_for_want_of_leader =
        path.starts_with("/api/nodes") && !cluster.has_leader() && can_log_in();
    if is_for_want_of_leader || OWN_PATHS.iter().any(|own| path.starts_with(own)) {
        return site().answer(request).await;
    }
    let client = request.extensions().get().expect("the server gives every request its endpoints");
    let upstream = cluster.http_upstream(client, entrance).await;
    let leader_changed = cluster.leader_changed();
    let answering = async {
        match (upstream, site()) {
            (Upstream::Here(engine), site) if site.serves(&engine) => {
                Some(site.answer(request).await)
            }
            (Upstream::Leader(stream), _) => forward(stream, request).await.ok(),
            _ => None,
        }
    };
    let too_late = async {
        leader_changed.await;
        tokio::time::sleep(GRACE).await;
    };
    let response = tokio::select! { response = answering => response, () = too_late => None };
    response.unwrap_or_else(|| Error::NoLeader.into_response())
}

/// Each request has a link of its own, so none is ever sent to a leader that is none any more
async fn forward(stream: Box<dyn Stream>, mut request: Request) -> hyper::Result<Response> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    // It ends when the response has been read, or dropped.
    tokio::spawn(connection);
    request.headers_mut().remove(header::CONNECTION);
    let mut response = sender.send_request(request).await?.map(Body::new);
    response.headers_mut().remove(header::CONNECTION);
    Ok(response)
}
