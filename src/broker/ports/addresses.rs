//! Where a broker listens, for the log and for a service beside it.

use std::net::SocketAddr;

use arneb_engine::identity::IMPLEMENTATION_VERSION;
use tracing::info;

use crate::broker::Settings;
use crate::{daemon, rabbitmq};

/// With the ports that the system chose
#[derive(Clone)]
pub(crate) struct Addresses {
    pub(crate) amqp: Vec<SocketAddr>,
    pub(crate) amqps: Vec<SocketAddr>,
    pub(crate) http: Vec<SocketAddr>,
    pub(crate) https: Vec<SocketAddr>,
    pub(super) prometheus: Vec<SocketAddr>,
    pub(super) prometheus_tls: Vec<SocketAddr>,
    /// Where a service in this process connects: the first of `amqp`, or else a port on loopback
    pub(crate) for_service: Option<SocketAddr>,
}

impl Addresses {
    /// For a node, whose ports are open before it can serve
    pub(in crate::broker) fn log_listening(&self) {
        let [amqp, amqps, http, https, prometheus, prometheus_tls] = self.fields();
        info!(amqp, amqps, http, https, prometheus, prometheus_tls, "listening");
    }

    /// Tells the log and the service manager that clients are served
    pub(crate) fn announce(&self, settings: &Settings, volume_api: Option<SocketAddr>) {
        let [amqp, amqps, http, https, prometheus, prometheus_tls] = self.fields();
        let volume_api = field(volume_api.as_slice());
        let (data_dir, arneb_version) = (&settings.data_dir, IMPLEMENTATION_VERSION);
        info!(
            amqp,
            amqps,
            http,
            https,
            prometheus,
            prometheus_tls,
            volume_api,
            ?data_dir,
            arneb_version,
            "ready"
        );
        if let Some(plugins) = &settings.inherited.plugins {
            rabbitmq::announce(plugins);
        }
        daemon::notify_ready();
    }

    fn fields(&self) -> [Option<impl tracing::Value + use<>>; 6] {
        [&self.amqp, &self.amqps, &self.http, &self.https, &self.prometheus, &self.prometheus_tls]
            .map(|it| field(it))
    }
}

/// A field of the log, which is left out if there is no address
fn field(addresses: &[SocketAddr]) -> Option<impl tracing::Value + use<>> {
    let addresses = Vec::from_iter(addresses.iter().map(SocketAddr::to_string));
    (!addresses.is_empty()).then(|| tracing::field::display(addresses.join(",")))
}
