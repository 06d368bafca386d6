//! The listeners that the settings ask for.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result};
use arneb_admin::Protocol;
use arneb_net::{Listener, ServerTls};

use crate::advice;
use crate::broker::Settings;

/// One listener, as the settings have it
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Wanted {
    pub(super) protocol: Protocol,
    /// With the port 0 if the system is to choose
    pub(super) address: SocketAddr,
    /// `None` for the one that only a service in this process knows of
    pub(super) flag: Option<&'static str>,
}

impl Wanted {
    pub(super) fn all(settings: &Settings) -> Vec<Self> {
        let table = [
            (Protocol::Amqp, "--listen", &settings.listen),
            (Protocol::Amqps, "--tls-listen", &settings.tls.tls_listen),
            (Protocol::Http, "--http", &settings.http),
            (Protocol::Https, "--https", &settings.tls.https),
        ];
        let mut all = Vec::from_iter(table.into_iter().flat_map(|(protocol, flag, addresses)| {
            addresses
                .iter()
                .filter_map(move |it| Some(Self { protocol, address: it.0?, flag: Some(flag) }))
        }));
        if settings.has_service && all.iter().all(|it| it.protocol != Protocol::Amqp) {
            let address = (Ipv4Addr::LOCALHOST, 0).into();
            all.push(Self { protocol: Protocol::Amqp, address, flag: None });
        }
        all
    }

    pub(super) fn is_for_clients(&self) -> bool {
        matches!(self.protocol, Protocol::Amqp | Protocol::Amqps)
    }

    pub(super) fn bind(&self, tls: Option<&ServerTls>) -> Result<Listener> {
        let flag = self.flag.unwrap_or("--listen");
        let listener = Listener::bind(self.address).map_err(advice::for_address(flag))?;
        Ok(match self.protocol {
            Protocol::Amqps | Protocol::Https | Protocol::PrometheusTls => {
                listener.with_tls(tls.context("the first listener with TLS needs a restart")?)
            }
            _ => listener,
        })
    }
}
