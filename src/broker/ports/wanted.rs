//! The listeners that the settings ask for.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::Result;
use arneb_admin::Protocol;
use arneb_net::Listener;

use crate::advice;
use crate::broker::Settings;
use crate::broker::tls::Certificates;

/// One listener, as the settings have it
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Wanted {
    pub(super) protocol: Protocol,
    /// With the port 0 if the system is to choose
    pub(super) address: SocketAddr,
    /// `None` for the one that only a service in this process knows of
    pub(super) flag: Option<&'static str>,
    /// How long a load balancer has for its PROXY header, if one is expected
    proxy_timeout: Option<Duration>,
}

impl Wanted {
    pub(super) fn all(settings: &Settings) -> Vec<Self> {
        let table = [
            (Protocol::Amqp, "--listen", &settings.listen),
            (Protocol::Amqps, "--tls-listen", &settings.tls.tls_listen),
            (Protocol::Http, "--http", &settings.http),
            (Protocol::Https, "--https", &settings.tls.https),
            (Protocol::Prometheus, "--prometheus", &settings.prometheus),
            (Protocol::PrometheusTls, "--prometheus-tls", &settings.tls.prometheus_tls),
        ];
        let mut all = Vec::new();
        for (protocol, flag, addresses) in table.into_iter().chain(settings.protocols.listeners()) {
            let is_proxied = settings.proxy_protocol && protocol.is_for_clients();
            let proxy_timeout = is_proxied.then(|| settings.handshake_timeout());
            let wanted = |address| Self { protocol, address, flag: Some(flag), proxy_timeout };
            all.extend(addresses.iter().filter_map(|it| it.0).map(wanted));
        }
        if settings.has_service && !all.iter().any(Self::suits_service) {
            let address = (Ipv4Addr::LOCALHOST, 0).into();
            all.push(Self { protocol: Protocol::Amqp, address, flag: None, proxy_timeout: None });
        }
        all
    }

    pub(super) fn is_for_clients(&self) -> bool {
        self.protocol.is_for_clients()
    }

    pub(super) fn is_beside_amqp(&self) -> bool {
        self.is_for_clients() && !matches!(self.protocol, Protocol::Amqp | Protocol::Amqps)
    }

    /// Whether this one, which may have the port that the system chose, is what `wanted` asks for
    pub(super) fn fulfils(&self, wanted: &Self) -> bool {
        let port = if wanted.address.port() == 0 { 0 } else { self.address.port() };
        Self { address: (self.address.ip(), port).into(), ..*self } == *wanted
    }

    /// Whether a service in this process can connect to it
    pub(super) fn suits_service(&self) -> bool {
        self.protocol == Protocol::Amqp && self.proxy_timeout.is_none()
    }

    pub(super) fn bind(&self, certificates: &Certificates) -> Result<Listener> {
        let flag = self.flag.unwrap_or("--listen");
        let mut listener = Listener::bind(self.address).map_err(advice::for_address(flag))?;
        if let Some(timeout) = self.proxy_timeout {
            listener = listener.with_proxy_protocol(timeout);
        }
        if self.protocol.has_tls() {
            let tls = certificates.of(self.protocol);
            listener = listener.with_tls(tls.expect("the settings have asked for this listener"));
        }
        Ok(listener)
    }
}
