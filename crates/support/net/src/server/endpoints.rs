//! Who is at each end of an accepted connection.

use std::net::SocketAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::TlsSession;

/// The two ends of an accepted connection
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoints {
    /// The client's address
    pub peer: SocketAddr,
    /// The address that it has connected to
    pub local: SocketAddr,
    /// `None` if the connection is not encrypted
    pub tls: Option<Arc<TlsSession>>,
    /// The name of the cluster's node that has the socket, if that is another than this
    pub via: Option<Arc<str>>,
}

impl Endpoints {
    /// Those of a plain connection to this process
    pub fn new(peer: SocketAddr, local: SocketAddr) -> Self {
        Self { peer, local, tls: None, via: None }
    }

    /// Whom the client's certificate lets it log in as
    pub fn certified_user(&self) -> Option<&str> {
        self.tls.as_ref()?.client.as_ref()?.user.as_deref()
    }
}
