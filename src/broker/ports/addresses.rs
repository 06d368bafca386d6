//! Where a broker listens, for the log and for a service beside it.

use std::net::SocketAddr;

use arneb_admin::{Carrier, Protocol};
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
    /// Those too, and the others
    pub(super) all: Vec<(Protocol, SocketAddr)>,
    /// Where a service in this process connects: the first of `amqp`, or else a port on loopback
    pub(crate) for_service: Option<SocketAddr>,
}

/// Logs each kind of listener as a field, and then the rest
macro_rules! log_addresses {
    ($addresses:expr, $($rest:tt)*) => {{
        let of = |protocol| field(&Vec::from_iter($addresses.all.iter().filter(|it| it.0 == protocol).map(|it| it.1)));
        info!(
            amqp = of(Protocol::Amqp),
            amqps = of(Protocol::Amqps),
            stomp = of(Protocol::Stomp(Carrier::Tcp)),
            stomp_tls = of(Protocol::Stomp(Carrier::Tls)),
            web_stomp = of(Protocol::Stomp(Carrier::Web)),
            web_stomp_tls = of(Protocol::Stomp(Carrier::WebTls)),
            mqtt = of(Protocol::Mqtt(Carrier::Tcp)),
            mqtt_tls = of(Protocol::Mqtt(Carrier::Tls)),
            web_mqtt = of(Protocol::Mqtt(Carrier::Web)),
            web_mqtt_tls = of(Protocol::Mqtt(Carrier::WebTls)),
            stream = of(Protocol::Stream),
            stream_tls = of(Protocol::StreamTls),
            http = of(Protocol::Http),
            https = of(Protocol::Https),
            prometheus = of(Protocol::Prometheus),
            prometheus_tls = of(Protocol::PrometheusTls),
            $($rest)*
        )
    }};
}

impl Addresses {
    /// For a node, whose ports are open before it can serve
    pub(in crate::broker) fn log_listening(&self) {
        log_addresses!(self, "listening");
    }

    /// Tells the log and the service manager that clients are served
    pub(crate) fn announce(&self, settings: &Settings, volume_api: Option<SocketAddr>) {
        let volume_api = field(volume_api.as_slice());
        let (data_dir, arneb_version) = (&settings.data_dir, IMPLEMENTATION_VERSION);
        log_addresses!(self, volume_api, ?data_dir, arneb_version, "ready");
        if let Some(plugins) = &settings.inherited.plugins {
            rabbitmq::announce(plugins);
        }
        daemon::notify_ready();
    }
}

/// A field of the log, which is left out if there is no address
fn field(addresses: &[SocketAddr]) -> Option<impl tracing::Value + use<>> {
    let addresses = Vec::from_iter(addresses.iter().map(SocketAddr::to_string));
    (!addresses.is_empty()).then(|| tracing::field::display(addresses.join(",")))
}
