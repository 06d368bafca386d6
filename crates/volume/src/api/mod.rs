//! The part that speaks Block Storage API v3.
//!
//! `server` reads a request and finds out who sent it. `routes` then picks one of the `resources`'
//! handlers: a plain function that runs inside one transaction, so that what it has checked still
//! holds when it writes.

mod auth;
mod call;
mod fault;
mod fields;
mod follow_ups;
mod keystone;
mod listing;
mod monitoring;
mod origin;
mod python;
mod questions;
mod resources;
mod routes;
mod server;
mod version;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use arneb_net::{Acceptor, ListenError, Listener, ServerTls};
use tokio::task::JoinSet;

pub use self::auth::Auth;
pub use self::origin::PublicUrl;
use self::server::Server;
use crate::{Backbone, Error, Peers, STOP_TIMEOUT};

/// Further clients wait in the listen queue
const CONNECTIONS_MAX: usize = 1024;
/// For a request's head, and so also for an idle connection
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// A running API. Any number can serve one database. Dropping it stops it as a crash would.
#[must_use = "an API stops when it is dropped"]
pub struct Api {
    acceptor: Acceptor,
    _follow_ups: JoinSet<()>,
}

/// What an operator may set for an API
#[derive(Clone, Default)]
pub struct ApiSettings {
    /// Glance and Nova
    pub peers: Peers,
    /// What links begin with. By default each request's headers tell.
    pub public_url: Option<PublicUrl>,
    /// Whether a record's links have Cinder's form, so that those which a Cinder gave out stay the same
    pub has_cinders_links: bool,
    /// The name of the type that a volume gets if none is asked for
    pub default_type: Option<String>,
    /// Whether anybody may read `/metrics`, and not only this machine and administrators
    pub has_public_metrics: bool,
}

/// An API that has its address and answers nobody yet
pub struct BoundApi {
    listener: Listener,
    auth: Auth,
    settings: ApiSettings,
}

impl Api {
    /// Takes the address, which must be a loopback one unless `auth` checks tokens
    pub async fn bind(address: SocketAddr, auth: Auth) -> Result<BoundApi, Error> {
        if !auth.checks_tokens() && !address.ip().is_loopback() {
            return Err(Error::Exposed(address));
        }
        let listener = Listener::bind(address)
            .map_err(|ListenError { address, error }| Error::Listen(address, error))?;
        let listener = listener.for_clients().with_connection_count_max(CONNECTIONS_MAX);
        Ok(BoundApi { listener, auth, settings: ApiSettings::default() })
    }

    /// Takes no more requests, and gives those that it has a few seconds to finish
    pub async fn stop(self) {
        self.acceptor.stop(STOP_TIMEOUT).await;
    }
}

impl BoundApi {
    /// Returns the address, with the port that the system chose
    pub fn address(&self) -> SocketAddr {
        self.listener.address()
    }

    /// Has it speak HTTPS, and no plain HTTP
    pub fn with_tls(self, tls: &ServerTls) -> Self {
        Self { listener: self.listener.with_tls(tls), ..self }
    }

    /// Replaces the default settings
    pub fn with_settings(self, settings: ApiSettings) -> Self {
        Self { settings, ..self }
    }

    /// Starts to answer, beginning with the clients that have connected meanwhile
    pub fn serve(self, backbone: &Backbone) -> Api {
        let (database, peers) = (backbone.database.clone(), self.settings.peers.clone());
        let _follow_ups = JoinSet::from_iter([follow_ups::keep_sending(database, peers)]);
        let server = Arc::new(Server {
            backbone: backbone.clone(),
            auth: self.auth,
            settings: self.settings.into(),
            traffic: Default::default(),
        });
        let mut acceptor = Acceptor::default();
        acceptor.serve_http(self.listener, IDLE_TIMEOUT, move |request| {
            let server = Arc::clone(&server);
            async move { server.answer(request).await }
        });
        Api { acceptor, _follow_ups }
    }
}
