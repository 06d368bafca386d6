//! Where AMQP, the management API and the metrics are served.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};

use socket2::{Domain, Socket, Type};

use super::{Mapper, Result, as_is};
use crate::Plugin;
use crate::conf::Entry;

/// One HTTP listener, with the key that stands for it in an error
pub(super) struct Http {
    address: SocketAddr,
    pub(super) source: Option<Entry>,
}

impl Mapper<'_> {
    pub(super) fn amqp_listeners(&mut self, takes_external: bool) -> Result {
        let others_secure = self.protocol_listeners()?;
        self.map("proxy_protocol", "proxy_protocol", Entry::boolean)?;
        match (self.socket_addresses("listeners.tcp")?, self.node) {
            (Some((source, addresses)), _) => {
                self.give_addresses("listen", Some(&source), addresses)
            }
            (None, Some(node)) => {
                let (ip, port) = (self.variable("NODE_IP_ADDRESS")?, node.amqp_port()?);
                let addresses = match &ip {
                    Some(ip) => resolve(ip, &ip.value, port)?,
                    None => everywhere(port),
                };
                self.give_addresses("listen", ip.as_ref(), addresses);
            }
            (None, None) => {}
        }
        let secure = self.socket_addresses("listeners.ssl")?.filter(|it| !it.1.is_empty());
        let verifies = self.tls(
            "ssl_options",
            "tls",
            secure.as_ref().map(|it| &it.0).or(others_secure.as_ref()),
        )?;
        if let Some((source, addresses)) = secure {
            self.give_addresses("tls_listen", Some(&source), addresses);
        }
        self.certificate_login(takes_external && verifies)
    }

    /// `None` if there is no such key
    pub(super) fn socket_addresses(
        &mut self,
        key: &str,
    ) -> Result<Option<(Entry, Vec<SocketAddr>)>> {
        let (none, entries) = (self.conf.take(key), self.conf.take_list(key));
        let mut addresses = Vec::new();
        for entry in &entries {
            addresses.extend(addresses_in(entry)?);
        }
        if let Some(none) = none {
            if !none.is("none") {
                return Err(none.error(format!("expected none; a port goes in {key}.default")));
            }
            return Ok(Some((none, Vec::new())));
        }
        Ok(entries.into_iter().next().map(|first| (first, addresses)))
    }

    pub(super) fn management_listeners(&mut self) -> Result {
        let is_on = self.runs(Plugin::Management);
        self.map("management.path_prefix", "http_path_prefix", as_is)?;
        self.map("management.hsts.policy", "http_hsts", as_is)?;
        let plain = self.http("management.tcp", 15672)?;
        let secure = self.http("management.ssl", 15671)?;
        let is_old_secure = self.conf.take("management.listener.ssl");
        let mut old = self.http("management.listener", 15672)?;
        if let Some(entry) = &is_old_secure {
            let address = (Ipv4Addr::UNSPECIFIED, 15672).into();
            old.get_or_insert(Http { address, source: None }).source = Some(entry.clone());
        }
        let is_old_secure = is_old_secure.as_ref().map_or(Ok(false), Entry::boolean)?;
        // RabbitMQ ignores the oldest form beside both of the others.
        let old = old.filter(|_| plain.is_none() || secure.is_none());
        let (old_plain, old_secure) = if is_old_secure { (None, old) } else { (old, None) };
        if let Some(source) =
            old_secure.as_ref().filter(|_| secure.is_some()).and_then(|it| it.source.as_ref())
        {
            return Err(source.error("give either this or management.ssl"));
        }
        for (keys, listener) in
            [("management.ssl", &secure), ("management.listener.ssl_opts", &old_secure)]
        {
            self.tls(
                keys,
                "https",
                listener.as_ref().filter(|_| is_on).and_then(|it| it.source.as_ref()),
            )?;
        }
        let plain = Vec::from_iter(plain.into_iter().chain(old_plain));
        self.give_http(["http", "https"], is_on, plain, secure.or(old_secure), Some(15672));
        Ok(())
    }

    pub(super) fn prometheus_listeners(&mut self) -> Result {
        let is_on = self.runs(Plugin::Prometheus);
        self.map("prometheus.return_per_object_metrics", "metrics_per_object", Entry::boolean)?;
        self.map("prometheus.authentication.enabled", "metrics_need_login", Entry::boolean)?;
        let whole = self.conf.take("prometheus.tcp.listener");
        let mut plain = Vec::from_iter(self.http("prometheus.tcp", 15692)?);
        if let Some(entry) = &whole {
            let addresses = if entry.is("none") { Vec::new() } else { addresses_in(entry)? };
            plain = addresses
                .into_iter()
                .map(|address| Http { address, source: whole.clone() })
                .collect();
        }
        let secure = self.http("prometheus.ssl", 15691)?;
        let source = secure.as_ref().filter(|_| is_on).and_then(|it| it.source.as_ref());
        self.tls("prometheus.ssl", "prometheus_tls", source)?;
        let default_port = whole.is_none().then_some(15692);
        self.give_http(["prometheus", "prometheus_tls"], is_on, plain, secure, default_port);
        Ok(())
    }

    /// Any key under `prefix` makes the listener
    pub(super) fn http(&mut self, prefix: &str, default_port: u16) -> Result<Option<Http>> {
        let source = self.conf.first_under(prefix);
        let [ip, port] = ["ip", "port"].map(|name| self.conf.take(&format!("{prefix}.{name}")));
        let ip = ip.as_ref().map_or(Ok(Ipv4Addr::UNSPECIFIED.into()), ip_in)?;
        let address = SocketAddr::new(ip, port.as_ref().map_or(Ok(default_port), Entry::port)?);
        Ok(source.map(|source| Http { address, source: Some(source) }))
    }

    /// With a TLS listener alone there is no plain one, as in RabbitMQ
    pub(super) fn give_http(
        &mut self,
        [plain_key, secure_key]: [&str; 2],
        is_on: bool,
        mut plain: Vec<Http>,
        secure: Option<Http>,
        default_port: Option<u16>,
    ) {
        if !is_on {
            for source in plain.iter().chain(&secure).filter_map(|it| it.source.as_ref()) {
                self.pass_over(source, "its plugin is not enabled");
            }
            return self.give_default(plain_key, "none");
        }
        if let Some(port) = default_port.filter(|_| plain.is_empty() && secure.is_none()) {
            if self.node.is_none() {
                return;
            }
            plain.push(Http { address: (Ipv4Addr::UNSPECIFIED, port).into(), source: None });
        }
        // Two forms that name one port are one listener, on the narrower of their addresses.
        plain.sort_by_key(|it| (it.address.port(), it.address.ip().is_unspecified()));
        plain.dedup_by_key(|it| it.address.port());
        self.give_addresses(plain_key, None, plain.iter().map(|it| it.address).collect());
        if let Some(Http { address, source }) = secure {
            self.give_addresses(secure_key, source.as_ref(), vec![address]);
        }
    }

    pub(super) fn give_addresses(
        &mut self,
        key: &str,
        source: Option<&Entry>,
        addresses: Vec<SocketAddr>,
    ) {
        let none = addresses.is_empty().then(|| "none".to_owned());
        self.give_all(key, source, addresses.iter().map(ToString::to_string).chain(none));
    }
}

pub(super) fn ip_in(entry: &Entry) -> Result<IpAddr> {
    entry.value.parse().map_err(|_| entry.error("expected an IP address"))
}

/// A port, or `HOST:PORT`, where an IPv6 address needs no brackets
fn addresses_in(entry: &Entry) -> Result<Vec<SocketAddr>> {
    let (host, port) = entry.value.rsplit_once(':').unwrap_or(("auto", &entry.value));
    let port =
        port.parse().map_err(|_| entry.error("expected a port, or an IP address and a port"))?;
    resolve(entry, host.trim_matches(['[', ']']), port)
}

fn resolve(entry: &Entry, host: &str, port: u16) -> Result<Vec<SocketAddr>> {
    if host == "auto" {
        return Ok(everywhere(port));
    }
    let addresses = (host, port).to_socket_addrs();
    let mut addresses =
        Vec::from_iter(addresses.map_err(|_| entry.error("expected an IP address"))?);
    addresses.sort();
    addresses.dedup();
    Ok(addresses)
}

/// Every interface of both families, as RabbitMQ takes a bare port
pub(super) fn everywhere(port: u16) -> Vec<SocketAddr> {
    let [v4, v6] = [(Ipv4Addr::UNSPECIFIED, port).into(), (Ipv6Addr::UNSPECIFIED, port).into()];
    match Socket::new(Domain::IPV6, Type::STREAM, None).and_then(|socket| socket.only_v6()) {
        Ok(false) => vec![v6],
        Ok(true) => vec![v4, v6],
        Err(_) => vec![v4],
    }
}
