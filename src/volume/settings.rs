//! The flags that `arneb up` and `arneb volume` share. Their keys are in the table `[volume]`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use arneb_rpc::Transport;
use arneb_volume::{Api, Backbone, BoundApi, Error, PublicUrl, ServerTls, ServerTlsConfig};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

use super::Setup;
use crate::advice;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub(crate) struct Access {
    /// Serve the API as HTTPS alone, with this certificate and then any intermediate ones, as PEM
    #[arg(id = "volume.tls_cert", long = "volume-tls-cert", value_name = "FILE")]
    #[arg(requires = "volume.tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key, as PEM with no passphrase
    #[arg(id = "volume.tls_key", long = "volume-tls-key", value_name = "FILE")]
    #[arg(requires = "volume.tls_cert")]
    tls_key: Option<PathBuf>,
    /// What the API's links begin with, behind a proxy [default: as each request's headers say]
    #[arg(id = "volume.public_url", long = "public-url", value_name = "URL")]
    pub(super) public_url: Option<PublicUrl>,
    /// The type that a volume gets if none is asked for [default: __DEFAULT__]
    #[arg(id = "volume.default_type", long = "default-type", value_name = "NAME")]
    pub(super) default_type: Option<String>,
    /// Let anybody read the API's /metrics, and not only this machine and administrators
    #[arg(id = "volume.public_metrics", long = "public-metrics")]
    pub(super) has_public_metrics: bool,
}

#[derive(clap::Args)]
pub(crate) struct Notifications {
    /// Send Cinder's notifications, which pile up unless somebody listens
    #[arg(id = "volume.notify", long = "notify")]
    is_on: bool,
    /// Send them, and to this broker: rabbit://USER:PASSWORD@HOST:PORT/VHOST
    #[arg(id = "volume.notify_url", long = "notify-url", value_name = "URL")]
    url: Option<String>,
}

impl Access {
    pub(crate) fn scheme(&self) -> &'static str {
        if self.tls_cert.is_some() { "https" } else { "http" }
    }

    /// Takes the API's address, which `flag` gives, and starts the task that reloads any TLS files
    pub(crate) async fn bind_api(
        &self,
        setup: &Setup,
        flag: &str,
    ) -> Result<(BoundApi, JoinSet<()>)> {
        let api = Api::bind(setup.api_address, setup.auth().map_err(advice::wrong_setting)?)
            .await
            .map_err(|error| match error {
                Error::Listen(..) => advice::for_address(flag)(error),
                _ => error.into(),
            })?;
        let api = api.with_settings(setup.api.clone());
        let Some((certificate, key)) = self.tls_cert.clone().zip(self.tls_key.clone()) else {
            return Ok((api, JoinSet::new()));
        };
        let tls = ServerTls::load(ServerTlsConfig::new(certificate, key, HANDSHAKE_TIMEOUT))
            .map_err(advice::wrong_setting)?;
        Ok((
            api.with_tls(&tls),
            JoinSet::from_iter([tls.keep_fresh(signal(SignalKind::hangup())?)]),
        ))
    }
}

impl Notifications {
    pub(crate) fn apply(&self, backbone: Backbone, transport: &Transport) -> Result<Backbone> {
        Ok(match &self.url {
            Some(url) => backbone.with_notifications(&Transport::new(url)?),
            None if self.is_on => backbone.with_notifications(transport),
            None => backbone,
        })
    }
}
