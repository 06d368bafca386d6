//! Arneb's own settings, laid over those of `cinder.conf`.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use arneb_settings::value::count;
use arneb_volume::{ApiSettings, Auth, Backbone, BackupSettings, BackupStore, Name, Node, Peers};

use super::backend::{Backend, Storage};
use super::cinder_conf::{self, CinderConf, DEFAULT};
use super::cloud::Cloud;
use super::options::Options;
use super::settings::Access;
use crate::advice;

const API_PORT: u16 = 8776;

/// The settings that a command has. It leaves out those of the parts that it does not run.
pub(crate) struct Given<'a> {
    pub(crate) cinder_conf: &'a cinder_conf::Args,
    pub(crate) host: Option<&'a Name>,
    pub(crate) cloud: Option<&'a Cloud>,
    pub(crate) api: Option<(Option<SocketAddr>, &'a Access)>,
    pub(crate) storage: Option<&'a Storage>,
}

/// All that the parts need to start. It has been checked, and nothing has been touched.
pub(crate) struct Setup {
    pub(crate) host: Option<Name>,
    pub(super) api_address: SocketAddr,
    pub(super) api: ApiSettings,
    keystone: Option<String>,
    ca_file: Option<PathBuf>,
    backends: Vec<Backend>,
    backups: Option<BackupSettings>,
}

impl Setup {
    /// Every part reads all of `cinder.conf`, so that each reports the same options as not honoured
    pub(crate) fn new(given: Given) -> Result<Self> {
        let (conf, no_cloud) = (given.cinder_conf.read()?, Cloud::default());
        let (defaults, cloud) =
            (Options::Conf(&conf, vec![DEFAULT]), given.cloud.unwrap_or(&no_cloud));
        let backends = given.storage.unwrap_or(&Storage::default()).backends(&conf, given.host);
        let backups = given.storage.unwrap_or(&Storage::default()).backups.settings(&conf);
        let (address, access) = given.api.unzip();
        let public_url = defaults.parsed("public_endpoint", str::parse)?;
        let default_type = defaults.text("default_volume_type")?;
        let setup = Self {
            host: given.host.cloned().or(defaults.parsed("host", str::parse)?),
            api_address: address.flatten().unwrap_or(api_address(&conf)?),
            api: ApiSettings {
                peers: Peers::new(cloud.peers(&conf)?)?,
                public_url: access.and_then(|it| it.public_url.clone()).or(public_url),
                default_type: access.and_then(|it| it.default_type.clone()).or(default_type),
                has_public_metrics: access.is_some_and(|it| it.has_public_metrics),
                has_cinders_links: conf.is_given,
            },
            keystone: cloud.keystone(&conf)?,
            ca_file: cloud.ca_file(&conf)?,
            backends: if given.storage.is_some() { backends? } else { Vec::new() },
            backups: if given.storage.is_some() { backups? } else { None },
        };
        conf.report_the_rest();
        if given.cloud.is_some() {
            setup.api.peers.try_account();
        }
        Ok(setup)
    }

    pub(crate) fn has_keystone(&self) -> bool {
        self.keystone.is_some()
    }

    pub(super) fn auth(&self) -> Result<Auth> {
        Ok(match &self.keystone {
            Some(url) => Auth::keystone_trusting(url, self.ca_file.as_deref())?,
            None => Auth::none(),
        })
    }

    /// Starts a node for each backend. A broker on their disk needs `free_bytes_min` of it free.
    pub(crate) async fn start_nodes(
        &self,
        backbone: &Backbone,
        host: &Name,
        data_dir: &Path,
        free_bytes_min: u64,
    ) -> Result<Vec<Node>> {
        let open = |(settings, first): (BackupSettings, &Backend)| {
            let (host, zone, peers) = (host.clone(), first.zone.clone(), &self.api.peers);
            BackupStore::open(settings, host, zone, data_dir.into(), free_bytes_min, peers)
                .map(Arc::new)
        };
        let backups = self.backups.clone().zip(self.backends.first()).map(open).transpose()?;
        let mut nodes = Vec::new();
        for Backend { name, host: own_host, cluster, zone, driver, options } in &self.backends {
            let driver = driver.clone().open(data_dir, name, free_bytes_min);
            let driver = driver.map_err(advice::for_data_dir(data_dir))?;
            let mut options = options.clone();
            options.images.peers = self.api.peers.clone();
            options.images.download_folder = Some(data_dir.join("downloads").join(name.as_str()));
            options.images.free_bytes_min = free_bytes_min;
            options.backups = backups.clone();
            options.cluster_member = cluster.is_some().then(|| host.clone());
            let host = cluster.as_ref().or(own_host.as_ref()).unwrap_or(host);
            nodes.push(Node::start_with(backbone, host, name, zone, driver, options).await?);
        }
        Ok(nodes)
    }
}

/// Where `cinder.conf` names no address, the API keeps to loopback, unlike Cinder's
fn api_address(conf: &CinderConf) -> Result<SocketAddr> {
    let defaults = Options::Conf(conf, vec![DEFAULT]);
    let port =
        defaults.parsed("osapi_volume_listen_port", count(0..=u16::MAX))?.unwrap_or(API_PORT);
    let resolve = |host: &str| {
        let mut addresses = std::net::ToSocketAddrs::to_socket_addrs(&(host, port))?;
        addresses.next().ok_or(std::io::Error::other("it has no address"))
    };
    let address = defaults.parsed("osapi_volume_listen", resolve)?;
    Ok(address.unwrap_or((Ipv4Addr::LOCALHOST, port).into()))
}
