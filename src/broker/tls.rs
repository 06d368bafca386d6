//! The flags for TLS, and when its files are read again.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use arneb_net::{ClientCertificates, LoginFrom, ServerTls, ServerTlsConfig};
use arneb_settings::value::{OrNone, address, or_none};
use tokio::signal::unix::Signal;
use tracing::info;

#[derive(clap::Args)]
#[command(next_help_heading = "TLS")]
pub(super) struct TlsSettings {
    /// Where AMQP clients connect with TLS, such as 0.0.0.0:5671
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',', value_parser = or_none(address))]
    pub(super) tls_listen: Vec<OrNone<SocketAddr>>,
    /// Where what --http serves is served with TLS, such as 0.0.0.0:15671
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',', value_parser = or_none(address))]
    pub(super) https: Vec<OrNone<SocketAddr>>,
    /// The server's certificate and then any intermediate ones, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key, as PEM with no passphrase
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Ask clients for a certificate that one of these authorities has signed
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_client_ca: Option<PathBuf>,
    /// Whether a client must have such a certificate
    #[arg(long, value_name = "NEED", default_value = "required", requires = "tls_client_ca")]
    tls_client_cert: Need,
    /// Let a client log in with EXTERNAL, as the user that this part of its certificate names
    #[arg(long, value_name = "PART", requires = "tls_client_ca")]
    tls_login_from: Option<Part>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Need {
    Required,
    Optional,
}

/// Spelled as RabbitMQ's `ssl_cert_login_from`
#[derive(Clone, Copy, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
enum Part {
    CommonName,
    DistinguishedName,
}

impl TlsSettings {
    pub(super) fn load(&self, handshake_timeout: Duration) -> Result<Option<ServerTls>> {
        let has_address = self.tls_listen.iter().chain(&self.https).any(|it| it.0.is_some());
        let (certificate, key) =
            match (self.tls_cert.clone().zip(self.tls_key.clone()), has_address) {
                (None, false) => return Ok(None),
                (None, true) => bail!("tls_listen and https need tls_cert and tls_key"),
                // Or an operator would believe the plain ports to be encrypted.
                (Some(_), false) => bail!("tls_cert needs an address in tls_listen or https"),
                (Some(pair), true) => pair,
            };
        let clients = self.tls_client_ca.clone().map(|authorities| ClientCertificates {
            authorities,
            is_required: self.tls_client_cert == Need::Required,
            intermediate_count_max: None,
            login_from: self.tls_login_from.map(|part| match part {
                Part::CommonName => LoginFrom::CommonName,
                Part::DistinguishedName => LoginFrom::DistinguishedName,
            }),
        });
        let config = ServerTlsConfig::new(certificate, key, handshake_timeout);
        Ok(Some(ServerTls::load(ServerTlsConfig { clients, ..config })?))
    }
}

/// Reloads at each SIGHUP, and when a file has changed
pub(super) async fn keep_fresh(tls: Option<ServerTls>, mut hangups: Signal) {
    if let Some(tls) = tls {
        return tls.keep_fresh(hangups).await;
    }
    while hangups.recv().await.is_some() {
        info!("SIGHUP reloads only the TLS files, and the broker has none");
    }
}
