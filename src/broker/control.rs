//! Serves the local administrator, on the control socket and on what the cluster port passes on.

use std::future::pending;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use arneb_admin::Admin;
use arneb_cluster::{Cluster, Controls, Stream};
use arneb_control::{ControlSocket, NODE_PATH, NodeStatus, Order, Phase, Refusal};
use arneb_net::{Accept, Acceptor, Endpoints};
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use tokio::sync::{mpsc, oneshot, watch};
use tower_service::Service;
use tracing::{info, warn};

const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// For the answer to [`Order::Shutdown`] to leave
const FAREWELL: Duration = Duration::from_secs(1);
/// After a failed accept, as for want of file descriptors. Trying again at once would spin
const PAUSE: Duration = Duration::from_millis(50);

/// Takes the outcome of an order
pub(super) type Reply = oneshot::Sender<anyhow::Result<()>>;

/// What the supervisor shows of the process
#[derive(Clone)]
pub(super) struct View {
    pub(super) status: NodeStatus,
    /// Set while the broker runs
    pub(super) admin: Option<Admin>,
    pub(super) cluster: Option<Cluster>,
}

/// The supervisor's end
pub(super) struct Control {
    pub(super) orders: mpsc::Receiver<(Order, Reply)>,
    /// For the cluster port
    pub(super) controls: Controls,
    acceptor: Acceptor,
}

#[derive(Clone)]
struct Desk {
    view: watch::Receiver<View>,
    orders: mpsc::Sender<(Order, Reply)>,
}

impl Control {
    /// Hold the lock of `data_dir`
    pub(super) fn open(data_dir: &Path, view: watch::Receiver<View>) -> Self {
        // A broker on a file system that has no sockets can still be managed over HTTP.
        let socket = ControlSocket::bind(data_dir).inspect_err(|error| {
            warn!("cannot make a control socket for {}: {error}", data_dir.display())
        });
        let ((controls, remote), (sender, orders)) = (mpsc::channel(1), mpsc::channel(1));
        // As with the API's routes, a node that gets no command never loads their code.
        let router = Arc::new(LazyLock::new(move || {
            Router::new()
                .route(NODE_PATH, get(tell_status).post(take_order))
                .fallback(pass_to_admin)
                .with_state(Desk { view, orders: sender })
        }));
        let mut acceptor = Acceptor::default();
        acceptor.serve_http(
            Commands { socket: socket.ok(), remote },
            IDLE_TIMEOUT,
            move |request| {
                let answering = Router::clone(&router).call(request.map(Body::new));
                async { answering.await.into_response() }
            },
        );
        Self { orders, controls, acceptor }
    }

    pub(super) async fn close(self) {
        drop(self.orders);
        self.acceptor.stop(FAREWELL).await;
    }
}

async fn tell_status(State(desk): State<Desk>) -> Json<NodeStatus> {
    let View { status, cluster, .. } = desk.view.borrow().clone();
    let hindrance = cluster.and_then(|cluster| cluster.hindrance()).map(|it| it.to_string());
    Json(NodeStatus { hindrance, ..status })
}

async fn take_order(State(mut desk): State<Desk>, Json(order): Json<Order>) -> Response {
    info!(?order, "the local administrator has given an order");
    let was_stopped = desk.view.borrow().status.phase == Phase::Stopped;
    let must_serve =
        order == Order::StartApp || matches!(order, Order::JoinCluster { .. }) && !was_stopped;
    let (reply, outcome) = oneshot::channel();
    _ = desk.orders.send((order, reply)).await;
    let refusal = match outcome.await {
        Ok(Ok(())) if must_serve => {
            let settled = desk.view.wait_for(|it| it.status.phase != Phase::Starting).await;
            let serves = settled.is_ok_and(|it| it.status.phase == Phase::Serving);
            (!serves).then(|| "the broker has stopped again: see its log".into())
        }
        Ok(outcome) => outcome.err().map(|error| format!("{error:#}")),
        Err(_) => Some("the node has stopped before that was done: see its log".into()),
    };
    match refusal {
        None => StatusCode::NO_CONTENT.into_response(),
        Some(reason) => (StatusCode::CONFLICT, Json(Refusal::new(reason))).into_response(),
    }
}

async fn pass_to_admin(State(desk): State<Desk>, request: Request) -> Response {
    let admin = desk.view.borrow().admin.clone();
    match admin {
        Some(admin) => admin.answer_as_local_administrator(request).await,
        None => (StatusCode::SERVICE_UNAVAILABLE, Json(Refusal::not_running())).into_response(),
    }
}

/// Every connection that has shown its right to give orders
struct Commands {
    socket: Option<ControlSocket>,
    remote: mpsc::Receiver<Box<dyn Stream>>,
}

impl Accept for Commands {
    type Stream = Box<dyn Stream>;

    async fn accept(&mut self) -> (Self::Stream, Endpoints) {
        let local = async {
            let Some(socket) = &self.socket else { return pending().await };
            loop {
                match socket.accept().await {
                    Ok(stream) => return Box::new(stream) as Self::Stream,
                    Err(_) => tokio::time::sleep(PAUSE).await,
                }
            }
        };
        let stream = tokio::select! { stream = local => stream, Some(stream) = self.remote.recv() => stream };
        let nowhere = SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0));
        (stream, Endpoints::new(nowhere, nowhere))
    }
}
