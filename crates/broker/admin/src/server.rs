//! The handle that serves HTTP for one broker, or for one node of a cluster.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use arneb_cluster::{Cluster, Entrance};
use arneb_engine::Engine;
use arneb_net::{Accept, Acceptor, Endpoints, Listener};
use axum::body::Body;
use axum::extract::Request;
use axum::http::header::STRICT_TRANSPORT_SECURITY;
use axum::response::Response;
use tokio::sync::watch;

use crate::app::App;
use crate::deployment::Deployment;
use crate::prefix::{self, Found};
use crate::site::Site;
use crate::{rates, relay};

/// For a request's line and headers, and so also for a connection that sits idle
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the requests under way have to finish at a stop
const FAREWELL: Duration = Duration::from_secs(1);

/// The management API, the metrics and the console of a running broker. Clones are the same one
///
/// Keep [`Self::run`] polled for as long as the broker runs. Listeners may come and go meanwhile.
#[derive(Clone)]
pub struct Admin(Arc<Shared>);

struct Shared {
    /// `None` if the broker runs alone
    cluster: Option<Cluster>,
    deployment: watch::Sender<Deployment>,
    /// That of the current engine, which a cluster's node replaces from time to time
    site: watch::Sender<Site>,
}

/// A listener that is being served. Dropping it closes the listener and cuts its connections
#[must_use = "dropping it closes the listener"]
pub struct HttpPort(Acceptor);

impl HttpPort {
    /// Closes the listener, and gives the requests under way a second to finish
    pub async fn stop(self) {
        self.0.stop(FAREWELL).await;
    }
}

impl Admin {
    /// For a broker that runs alone
    pub fn new(engine: Engine, deployment: Deployment) -> Self {
        Self::assemble(engine, None, deployment)
    }

    /// For a cluster's node, which passes most requests on to the leader
    pub fn for_node(cluster: &Cluster, deployment: Deployment) -> Self {
        let engine = cluster.engines().borrow().clone();
        let admin = Self::assemble(engine, Some(cluster.clone()), deployment);
        admin.site().app.introduce();
        admin
    }

    fn assemble(engine: Engine, cluster: Option<Cluster>, deployment: Deployment) -> Self {
        let deployment = watch::Sender::new(deployment);
        let site = Site::new(App::new(engine, cluster.clone(), deployment.subscribe()));
        Self(Arc::new(Shared { cluster, deployment, site: watch::Sender::new(site) }))
    }

    /// Changes what the API, the health checks and the metrics tell of this process
    pub fn update(&self, change: impl FnOnce(&mut Deployment)) {
        self.0.deployment.send_modify(change);
        self.site().app.introduce();
    }

    /// Samples the rates and, in a cluster, answers what the other nodes pass on to this one
    pub async fn run(&self) -> Infallible {
        let Some(cluster) = &self.0.cluster else {
            return rates::keep_sampling(&self.site().app).await;
        };
        let _forwarded = [Entrance::Port, Entrance::Control].map(|entrance| {
            let source = relay::Forwarded(cluster.clone(), entrance);
            self.serve_with(source, move |admin, request| admin.answer(request, entrance))
        });
        let mut engines = cluster.engines();
        loop {
            let engine = engines.borrow_and_update().clone();
            if !self.site().serves(&engine) {
                let app = App::new(engine, Some(cluster.clone()), self.0.deployment.subscribe());
                self.0.site.send_replace(Site::new(app));
            }
            let app = self.site().app;
            tokio::select! { _ = rates::keep_sampling(&app) => {} _ = engines.changed() => {} }
        }
    }

    /// Serves the management API, the console and the metrics
    pub fn serve(&self, listener: Listener) -> HttpPort {
        self.serve_with(listener, Self::answer_client)
    }

    /// Serves all the metrics and nothing else, with no login, as RabbitMQ's port 15692 does
    pub fn serve_metrics(&self, listener: Listener) -> HttpPort {
        self.serve_with(listener, |admin, request| admin.site().answer_scrape(request))
    }

    /// Answers a request as the local administrator, who has no account and every right
    ///
    /// It is for the caller to know that the client may be trusted with that.
    pub async fn answer_as_local_administrator(&self, mut request: Request) -> Response {
        let here = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        request.extensions_mut().insert(Endpoints::new(here, here));
        self.clone().answer(request, Entrance::Control).await
    }

    fn serve_with<F: Future<Output = Response> + Send + 'static>(
        &self,
        source: impl Accept,
        answer: impl Fn(Self, Request) -> F + Clone + Send + 'static,
    ) -> HttpPort {
        let (admin, mut acceptor) = (self.clone(), Acceptor::default());
        acceptor.serve_http(source, IDLE_TIMEOUT, move |request| {
            answer(admin.clone(), request.map(Body::new))
        });
        HttpPort(acceptor)
    }

    /// The node that has the client's socket applies its own prefix and its own HSTS policy
    async fn answer_client(self, mut request: Request) -> Response {
        let Deployment { path_prefix, hsts_policy, .. } = self.0.deployment.borrow().clone();
        let found = prefix::strip(path_prefix.as_deref().unwrap_or_default(), request.uri());
        let mut response = match found {
            Found::Inside(uri) => {
                *request.uri_mut() = uri;
                self.answer(request, Entrance::Port).await
            }
            Found::Outside(response) => response,
        };
        response.headers_mut().extend(hsts_policy.map(|it| (STRICT_TRANSPORT_SECURITY, it)));
        response
    }

    async fn answer(self, mut request: Request, entrance: Entrance) -> Response {
        // An extension, since no client can write one.
        request.extensions_mut().insert(entrance);
        match &self.0.cluster {
            Some(cluster) => relay::answer(cluster, || self.site(), request, entrance).await,
            None => self.site().answer(request).await,
        }
    }

    fn site(&self) -> Site {
        self.0.site.borrow().clone()
    }
}
