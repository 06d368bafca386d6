//! Sockets, TLS and HTTP, as every part of Arneb uses them.
//!
//! A [`Listener`] yields a [`Socket`] and its [`Endpoints`] for each connection that there is a
//! file descriptor for. An [`Acceptor`] gives each of those a task, owns the tasks, and stops them.
//! [`Acceptor::serve_http`] puts HTTP/1.1 on top, so that an API only has to answer requests.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use arneb_net::{Acceptor, Listener};
//! use tokio::io::AsyncWriteExt;
//!
//! # async fn run() -> Result<(), arneb_net::ListenError> {
//! let listener = Listener::bind("127.0.0.1:0".parse().unwrap())?;
//! let mut acceptor = Acceptor::default();
//! acceptor.serve(listener, async |mut socket, endpoints| {
//!     _ = socket.write_all(format!("hello, {}\n", endpoints.peer).as_bytes()).await;
//! });
//! _ = tokio::signal::ctrl_c().await;
//! acceptor.stop(Duration::from_secs(1)).await;
//! # Ok(())
//! # }
//! ```
//!
//! # TLS
//!
//! | End | Set-up | Feature |
//! |---|---|---|
//! | a listener | [`ServerTls`] | `server` |
//! | both ends of a link between nodes | [`ClusterTls`] | `server` |
//! | a client on rustls | [`ClientTls`] | |
//! | a client on ureq | [`Authorities::to_ureq_config`] | `ureq` |
//! | a client of PostgreSQL | [`postgres_client_config`] | `postgres` |
//!
//! All read their files alike, and refuse one that is of no use with a [`TlsError`] that says why.
//!
//! Listeners need the feature `server`, and the HTTP shell needs `http`.

pub mod busy_poll;
#[cfg(feature = "server")]
mod server;
mod tls;

#[cfg(feature = "server")]
pub use server::{Accept, Acceptor, Descriptors, Endpoints, ListenError, Listener, Permit, Socket};
pub use tls::authorities::Authorities;
pub use tls::ciphers::{Cipher, TlsVersion};
pub use tls::client::ClientTls;
pub use tls::error::{TlsError, explain_handshake};
pub use tls::identity::Identity;
#[cfg(feature = "postgres")]
pub use tls::postgres::postgres_client_config;
#[cfg(feature = "server")]
pub use tls::{
    cluster::ClusterTls,
    server::{
        ClientCertificates, ClientIdentity, LoginFrom, ServerTls, ServerTlsConfig, TlsSession,
    },
};
