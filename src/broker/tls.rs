//! The flags for TLS, and when its files are read again.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use arneb_admin::Protocol;
use arneb_net::{Cipher, ClientCertificates, LoginFrom, ServerTls, ServerTlsConfig, TlsVersion};
use arneb_settings::value::{OrNone, address, count, duration, or_none};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tracing::info;

use super::settings::{HANDSHAKE_TIMES, Settings};

#[derive(clap::Args)]
#[command(next_help_heading = "TLS")]
pub(super) struct TlsSettings {
    /// Where AMQP clients connect with TLS, such as 0.0.0.0:5671
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',', value_parser = or_none(address))]
    pub(super) tls_listen: Vec<OrNone<SocketAddr>>,
    /// Where what --http serves is served with TLS, such as 0.0.0.0:15671
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',', value_parser = or_none(address))]
    pub(super) https: Vec<OrNone<SocketAddr>>,
    /// Where what --prometheus serves is served with TLS, such as 0.0.0.0:15691
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',', value_parser = or_none(address))]
    pub(super) prometheus_tls: Vec<OrNone<SocketAddr>>,
    /// Let a client log in with EXTERNAL, as the user that this part of its certificate names
    #[arg(long, value_name = "PART", requires = "tls_client_ca")]
    tls_login_from: Option<Part>,
    /// How long a client has for its TLS handshake [default: --handshake-timeout]
    #[arg(long, value_name = "TIME", value_parser = duration(HANDSHAKE_TIMES))]
    tls_handshake_timeout: Option<Duration>,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    for_https: ForHttps,
    #[command(flatten)]
    for_prometheus: ForPrometheus,
}

/// Declares one certificate's settings, whose keys and flags have the given beginnings
macro_rules! certificate_settings {
    ($name:ident, $key:literal, $flag:literal, $heading:literal) => {
        #[derive(clap::Args)]
        #[command(next_help_heading = $heading)]
        struct $name {
            /// The server's certificate and then any intermediate ones, as PEM
            #[arg(id = concat!($key, "_cert"), long = concat!($flag, "-cert"))]
            #[arg(value_name = "FILE", requires = concat!($key, "_key"))]
            cert: Option<PathBuf>,
            /// Its private key, as PEM with no passphrase
            #[arg(id = concat!($key, "_key"), long = concat!($flag, "-key"))]
            #[arg(value_name = "FILE", requires = concat!($key, "_cert"))]
            key: Option<PathBuf>,
            /// The versions that are spoken: tlsv1.2 and tlsv1.3 [default: both]
            #[arg(id = concat!($key, "_versions"), long = concat!($flag, "-versions"))]
            #[arg(value_name = "NAMES", value_delimiter = ',', value_parser = version)]
            #[arg(requires = concat!($key, "_cert"))]
            versions: Vec<TlsVersion>,
            /// The cipher suites by OpenSSL's names, the preferred one first [default: all]
            #[arg(id = concat!($key, "_ciphers"), long = concat!($flag, "-ciphers"))]
            #[arg(value_name = "NAMES", value_delimiter = ',', value_parser = cipher)]
            #[arg(requires = concat!($key, "_cert"))]
            ciphers: Vec<Cipher>,
            /// Ask clients for a certificate that one of these authorities has signed
            #[arg(id = concat!($key, "_client_ca"), long = concat!($flag, "-client-ca"))]
            #[arg(value_name = "FILE", requires = concat!($key, "_cert"))]
            client_ca: Option<PathBuf>,
            /// Whether a client must have such a certificate
            #[arg(id = concat!($key, "_client_cert"), long = concat!($flag, "-client-cert"))]
            #[arg(value_name = "NEED", default_value = "required")]
            #[arg(requires = concat!($key, "_client_ca"))]
            client_cert: Need,
            /// The most intermediate certificates that a client may show
            #[arg(id = concat!($key, "_client_depth"), long = concat!($flag, "-client-depth"))]
            #[arg(value_name = "COUNT", value_parser = count(0..=u8::MAX))]
            #[arg(requires = concat!($key, "_client_ca"))]
            client_depth: Option<u8>,
        }

        impl $name {
            /// `None` if there is no certificate
            fn config(
                &self,
                timeout: Duration,
                login_from: Option<LoginFrom>,
            ) -> Option<ServerTlsConfig> {
                let mut config =
                    ServerTlsConfig::new(self.cert.clone()?, self.key.clone()?, timeout);
                config.clients = self.client_ca.clone().map(|authorities| ClientCertificates {
                    authorities,
                    is_required: self.client_cert == Need::Required,
                    intermediate_count_max: self.client_depth,
                    login_from,
                });
                config.versions.retain(|it| self.versions.is_empty() || self.versions.contains(it));
                config.ciphers = self.ciphers.clone();
                Some(config)
            }
        }
    };
}

certificate_settings!(Common, "tls", "tls", "TLS");
certificate_settings!(ForHttps, "https", "https", "TLS for --https alone");
certificate_settings!(
    ForPrometheus,
    "prometheus_tls",
    "prometheus-tls",
    "TLS for --prometheus-tls alone"
);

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

fn version(text: &str) -> Result<TlsVersion, String> {
    TlsVersion::named(text.trim()).ok_or_else(|| "expected tlsv1.2 or tlsv1.3".into())
}

fn cipher(text: &str) -> Result<Cipher, String> {
    let expected = || format!("expected one of {}", Cipher::ALL.map(Cipher::name).join(", "));
    Cipher::named(text.trim()).ok_or_else(expected)
}

/// What the TLS listeners serve. Their files are watched until this is dropped
#[derive(Default)]
pub(super) struct Certificates {
    by_protocol: Vec<(Protocol, ServerTls)>,
    watchers: JoinSet<()>,
}

impl Certificates {
    pub(super) fn load(settings: &Settings) -> Result<Self> {
        let mut this = Self::default();
        this.add_missing(settings)?;
        if this.by_protocol.is_empty() {
            let mut hangups = signal(SignalKind::hangup())?;
            this.watchers.spawn(async move {
                while hangups.recv().await.is_some() {
                    info!(
                        "SIGHUP reloads only the TLS files, and the broker has started with none"
                    );
                }
            });
        }
        Ok(this)
    }

    /// Loads what is needed by the kinds of listener that have no certificate yet
    pub(super) fn add_missing(&mut self, all: &Settings) -> Result<()> {
        let (settings, handshake_timeout) = (&all.tls, all.handshake_timeout());
        let timeout = settings.tls_handshake_timeout.unwrap_or(handshake_timeout);
        let login_from = settings.tls_login_from.map(|part| match part {
            Part::CommonName => LoginFrom::CommonName,
            Part::DistinguishedName => LoginFrom::DistinguishedName,
        });
        let (for_https, for_prometheus) = (
            settings.for_https.config(timeout, None),
            settings.for_prometheus.config(timeout, None),
        );
        let others = all.protocols.listeners().into_iter();
        let others = others.filter(|(protocol, _, addresses)| {
            protocol.has_tls() && addresses.iter().any(|it| it.0.is_some())
        });
        let mut sharing = Vec::from_iter(others.map(|(protocol, ..)| protocol));
        for (protocol, key, addresses, own) in [
            (Protocol::Amqps, "tls_listen", &settings.tls_listen, None),
            (Protocol::Https, "https", &settings.https, for_https),
            (Protocol::PrometheusTls, "prometheus_tls", &settings.prometheus_tls, for_prometheus),
        ] {
            match (addresses.iter().any(|it| it.0.is_some()), own) {
                (true, Some(own)) => self.add(&[protocol], own)?,
                (true, None) => sharing.push(protocol),
                (false, Some(_)) => bail!("{key}_cert needs an address in {key}"),
                (false, None) => {}
            }
        }
        match (settings.common.config(timeout, login_from), sharing.is_empty()) {
            (Some(common), false) => self.add(&sharing, common),
            // Or an operator would believe the plain ports to be encrypted.
            (Some(_), true) => bail!("tls_cert needs an address in tls_listen or https"),
            (None, false) => {
                bail!(
                    "a listener with TLS, such as tls_listen or https, needs tls_cert and tls_key"
                )
            }
            (None, true) => Ok(()),
        }
    }

    fn add(&mut self, protocols: &[Protocol], config: ServerTlsConfig) -> Result<()> {
        if protocols.iter().any(|&protocol| self.of(protocol).is_none()) {
            let tls = ServerTls::load(config)?;
            self.watchers.spawn(tls.clone().keep_fresh(signal(SignalKind::hangup())?));
            self.by_protocol.extend(protocols.iter().map(|&protocol| (protocol, tls.clone())));
        }
        Ok(())
    }

    /// `None` for a protocol without TLS
    pub(super) fn of(&self, protocol: Protocol) -> Option<&ServerTls> {
        self.by_protocol.iter().find(|it| it.0 == protocol).map(|it| &it.1)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &ServerTls> {
        self.by_protocol.iter().map(|it| &it.1)
    }
}
