//! The flags that `arneb up` and `arneb volume` share. Their keys are in the table `[volume]`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use arneb_rpc::Transport;
use arneb_settings::value::{address, count};
use arneb_volume::driver::{FileSettings, Iscsi};
use arneb_volume::{Api, Auth, Backbone, BoundApi, Error, Name, ServerTls, ServerTlsConfig};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

use crate::advice;

pub(crate) const API_ADDRESS: &str = "127.0.0.1:8776";
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const THIN_RATIO_MAX: f64 = 1000.0;

#[derive(clap::Args)]
pub(crate) struct Access {
    /// Check tokens with this Keystone. Without it a token is USER:PROJECT, everybody is an
    /// administrator, and the API listens only on loopback
    #[arg(id = "volume.keystone", long = "keystone", value_name = "URL")]
    pub(crate) keystone: Option<String>,
    /// Serve the API as HTTPS alone, with this certificate and then any intermediate ones, as PEM
    #[arg(id = "volume.tls_cert", long = "volume-tls-cert", value_name = "FILE")]
    #[arg(requires = "volume.tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key, as PEM with no passphrase
    #[arg(id = "volume.tls_key", long = "volume-tls-key", value_name = "FILE")]
    #[arg(requires = "volume.tls_cert")]
    tls_key: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(crate) struct Storage {
    /// A backend and its room; repeat it for several. Without =GIB, the room is the disk's, less
    /// some headroom
    #[arg(id = "volume.backend", long = "backend", value_name = "NAME=GIB")]
    #[arg(default_value = "default", value_delimiter = ',', value_parser = backend)]
    backends: Vec<Backend>,
    /// The backends' availability zone
    #[arg(id = "volume.zone", long = "zone", value_name = "NAME", default_value = "nova")]
    pub(super) zone: Name,
    /// Let sizes add up to this many times the room. Writes fail if the disk then fills up
    #[arg(id = "volume.thin", long = "thin", value_name = "RATIO", value_parser = ratio)]
    thin_ratio: Option<f64>,
    /// Attach through the tgtd that initiators reach here, and not by a file's path
    #[arg(id = "volume.iscsi_portal", long = "iscsi-portal", value_name = "ADDRESS")]
    #[arg(value_parser = portal)]
    iscsi_portal: Option<SocketAddr>,
    /// That tgtd's --control-port
    #[arg(id = "volume.tgt_control_port", long = "tgt-control-port", value_name = "NUMBER")]
    #[arg(default_value = "0", value_parser = count(0..=32767_u16))]
    tgt_control_port: u16,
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

#[derive(Clone)]
struct Backend {
    name: Name,
    total_gib: Option<u32>,
}

impl Access {
    pub(crate) fn scheme(&self) -> &'static str {
        if self.tls_cert.is_some() { "https" } else { "http" }
    }

    /// Takes the API's address, which `flag` gives, and starts the task that reloads any TLS files
    pub(crate) async fn bind_api(
        &self,
        address: SocketAddr,
        flag: &str,
    ) -> Result<(BoundApi, JoinSet<()>)> {
        let auth = self.keystone.as_deref().map_or(Ok(Auth::none()), Auth::keystone)?;
        let api = Api::bind(address, auth).await.map_err(|error| match error {
            Error::Listen(..) => advice::for_address(flag)(error),
            _ => error.into(),
        })?;
        let Some((certificate, key)) = self.tls_cert.clone().zip(self.tls_key.clone()) else {
            return Ok((api, JoinSet::new()));
        };
        let handshake_timeout = HANDSHAKE_TIMEOUT;
        let tls = ServerTls::load(ServerTlsConfig {
            certificate,
            key,
            clients: None,
            handshake_timeout,
        })?;
        Ok((
            api.with_tls(&tls),
            JoinSet::from_iter([tls.keep_fresh(signal(SignalKind::hangup())?)]),
        ))
    }
}

impl Storage {
    pub(crate) fn backends(&self) -> Result<Vec<(Name, FileSettings)>> {
        let Self { backends, thin_ratio, iscsi_portal, tgt_control_port, .. } = self;
        let iscsi = iscsi_portal.map(|portal| Iscsi { portal, control_port: *tgt_control_port });
        let mut checked = Vec::new();
        for Backend { name, total_gib } in backends {
            ensure!(checked.iter().all(|(it, _)| it != name), "the backend {name} is given twice");
            ensure!(
                backends.len() == 1 || total_gib.is_some(),
                "backends that share a disk each need their room: --backend {name}=GIB"
            );
            let (total_gib, thin_ratio, iscsi) = (*total_gib, *thin_ratio, iscsi.clone());
            checked.push((name.clone(), FileSettings { total_gib, thin_ratio, iscsi }));
        }
        Ok(checked)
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

fn backend(text: &str) -> Result<Backend, String> {
    // Which is also what an empty list in the file comes to.
    if text.eq_ignore_ascii_case("none") {
        return Err("expected NAME=GIB, since a node needs a backend".into());
    }
    let (name, gib) = text.split_once('=').map_or((text, None), |(name, gib)| (name, Some(gib)));
    let total_gib = gib.map(str::trim).map(count(1..=u32::MAX)).transpose();
    Ok(Backend {
        name: name.trim().parse().map_err(|error: Error| error.to_string())?,
        total_gib: total_gib
            .map_err(|expected| format!("{expected}, in GiB and with no unit: fast=500"))?,
    })
}

fn ratio(text: &str) -> Result<f64, String> {
    let ratio = text.parse().ok().filter(|ratio| (1.0..=THIN_RATIO_MAX).contains(ratio));
    ratio.ok_or_else(|| format!("expected a number from 1 to {THIN_RATIO_MAX}"))
}

fn portal(text: &str) -> Result<SocketAddr, String> {
    let portal = address(text)?;
    if portal.ip().is_unspecified() || portal.port() == 0 {
        return Err(
            "initiators are given this address, so it must be one that they can reach".into()
        );
    }
    Ok(portal)
}
