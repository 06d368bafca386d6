//! The end that connects. It always checks the server's certificate and name.

use std::ops::RangeInclusive;
use std::sync::Arc;

use rustls::ClientConfig;

use super::provider;
use crate::{Authorities, Identity, TlsVersion};

/// How a client shakes hands
pub struct ClientTls {
    /// One of them must have signed the server's certificate
    pub authorities: Authorities,
    /// What the client shows if the server asks for a certificate
    pub identity: Option<Identity>,
    /// Must not be empty
    pub versions: RangeInclusive<TlsVersion>,
}

impl ClientTls {
    /// A client that offers every version, and has no certificate of its own
    pub fn new(authorities: Authorities) -> Self {
        Self { authorities, identity: None, versions: TlsVersion::V1_2..=TlsVersion::V1_3 }
    }

    /// The set-up for rustls, or for `tokio-rustls`
    pub fn into_config(self) -> Arc<ClientConfig> {
        let versions = TlsVersion::ALL.into_iter().filter(|it| self.versions.contains(it));
        let builder = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&Vec::from_iter(versions.map(TlsVersion::to_rustls)))
            .expect("ring serves both versions, and one is allowed")
            .with_root_certificates(self.authorities.roots);
        Arc::new(match self.identity {
            Some(identity) => builder.with_client_cert_resolver(identity.into_resolver()),
            None => builder.with_no_client_auth(),
        })
    }
}
