//! Who is at each end of an accepted connection.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::proxy::Header;
use crate::TlsSession;

/// The two ends of an accepted connection
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoints {
    /// The client's address
    pub peer: SocketAddr,
    /// The address that it has connected to
    pub local: SocketAddr,
    /// What decides whether the client is on this machine
    ///
    /// It is a loopback address only if the socket's peer has one and, behind a load balancer, so
    /// has the client that the balancer names.
    pub origin: IpAddr,
    /// `None` if the connection is not encrypted
    pub tls: Option<Arc<TlsSession>>,
    /// The name of the cluster's node that has the socket, if that is another than this
    pub via: Option<Arc<str>>,
}

impl Endpoints {
    /// Those of a plain connection to this process
    pub fn new(peer: SocketAddr, local: SocketAddr) -> Self {
        // A listener on `[::]` sees IPv4 addresses inside IPv6 ones.
        let [peer, local] = [peer, local].map(|it| (it.ip().to_canonical(), it.port()).into());
        Self { peer, local, origin: SocketAddr::ip(&peer), tls: None, via: None }
    }

    /// The same connection, as the load balancer at its far end describes it
    pub(super) fn behind_balancer(self, header: Header) -> Self {
        let (balancer, named) = match header {
            Header::Local => return self,
            Header::Unknown => (self.origin, Self { origin: Ipv4Addr::UNSPECIFIED.into(), ..self }),
            Header::Client { peer, local } => (self.origin, Self::new(peer, local)),
        };
        if named.origin.is_loopback() { Self { origin: balancer, ..named } } else { named }
    }

    /// Whom the client's certificate lets it log in as
    pub fn certified_user(&self) -> Option<&str> {
        self.tls.as_ref()?.client.as_ref()?.user.as_deref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_is_local_only_if_both_it_and_its_balancer_are() {
        let [here, mapped, away] = ["127.0.0.1:1", "[::ffff:127.0.0.1]:1", "203.0.113.7:1"]
            .map(|address| address.parse().unwrap());
        let client = |peer| Header::Client { peer, local: here };
        for (balancer, header, is_local) in [
            (mapped, client(here), true),
            (here, Header::Local, true),
            (here, client(away), false),
            (here, Header::Unknown, false),
            (away, client(here), false),
            (away, client(mapped), false),
            (away, Header::Local, false),
        ] {
            let endpoints = Endpoints::new(balancer, here).behind_balancer(header);
            assert_eq!(endpoints.origin.is_loopback(), is_local, "{balancer}: {endpoints:?}");
        }
    }
}
