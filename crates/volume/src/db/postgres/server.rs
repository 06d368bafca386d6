//! How to reach PostgreSQL: its URL, and the hosts that it names.
//!
//! `tokio_postgres` knows neither `verify-full` nor `sslrootcert`, and waits for ever on a host that
//! accepts a connection and then says nothing. So those are read here, and each host is tried apart.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use arneb_net::{Authorities, postgres_client_config};
use percent_encoding::percent_decode_str;
use tokio_postgres::config::{Host, LoadBalanceHosts, SslMode, TargetSessionAttrs};
use tokio_postgres::{Client, Config, NoTls};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::db::{DatabaseError, Result};

/// Ten seconds each, unless the URL goes on to say otherwise
const TIMEOUTS: &str = "connect_timeout=10&keepalives_idle=10&tcp_user_timeout=10000";
const PORT_DEFAULT: u16 = 5432;

/// A primary, and the standbys that may take its place
#[derive(Clone)]
pub(in crate::db) struct Server {
    /// Never empty
    endpoints: Vec<Endpoint>,
    is_shuffled: bool,
}

/// One of the URL's hosts
#[derive(Clone)]
struct Endpoint {
    /// `HOST:PORT`, for errors
    name: String,
    config: Config,
    tls: Option<MakeRustlsConnect>,
}

impl Server {
    pub(in crate::db) fn from_url(url: &str) -> Result<Self> {
        let (scheme, rest) = url.split_once("//").ok_or(DatabaseError::Url)?;
        // A password may hold a question mark.
        let (login, place) = rest.split_at(rest.find('@').map_or(0, |at| at + 1));
        // The crate takes what follows the first @ for the host, and would look up a password's end.
        if ["user=", "password="].iter().any(|key| login.contains(key)) || place.contains('@') {
            return Err(DatabaseError::Url);
        }
        let (place, query) = place.split_once('?').unwrap_or((place, ""));
        let (hosts, database) = place.split_once('/').unwrap_or((place, ""));
        let (mut mode, mut authorities) = (None, None);
        let (mut of_hosts, mut others) = (Vec::new(), vec![TIMEOUTS]);
        for parameter in query.split('&').filter(|it| !it.is_empty()) {
            match parameter.split_once('=') {
                Some(("sslmode", value)) => mode = Some(value),
                Some(("sslrootcert", path)) => {
                    authorities = Some(percent_decode_str(path).decode_utf8_lossy());
                }
                Some(("host", _) | ("hostaddr", _) | ("port", _)) => of_hosts.push(parameter),
                _ => others.push(parameter),
            }
        }

        let mut shared: Config =
            format!("{scheme}//{login}/{database}?{}", others.join("&")).parse()?;
        if shared.get_target_session_attrs() == TargetSessionAttrs::ReadOnly {
            return Err(DatabaseError::Failed("target_session_attrs must be read-write".into()));
        }
        // Readers too: a node that acted on a standby's stale rows could undo a finished step.
        shared.target_session_attrs(TargetSessionAttrs::ReadWrite);
        let hosts = format!("{scheme}//{hosts}/?{}", of_hosts.join("&")).parse()?;
        let mut endpoints = Endpoint::each_of(&hosts, &shared)?;
        for endpoint in &mut endpoints {
            endpoint.choose_tls(mode, authorities.as_deref()).map_err(DatabaseError::Tls)?;
        }
        let is_shuffled = shared.get_load_balance_hosts() == LoadBalanceHosts::Random;
        Ok(Self { endpoints, is_shuffled })
    }

    /// Connects to the first host that takes writes
    pub(super) async fn connect(&self) -> Result<Client> {
        let mut endpoints = Vec::from_iter(&self.endpoints);
        if self.is_shuffled {
            fastrand::shuffle(&mut endpoints);
        }
        let mut failures = Vec::new();
        for endpoint in endpoints {
            match endpoint.connect().await {
                Err(DatabaseError::Failed(cause)) => {
                    failures.push(format!("{}: {cause}", endpoint.name));
                }
                outcome => return outcome,
            }
        }
        Err(DatabaseError::Failed(failures.join("; ")))
    }
}

impl Endpoint {
    /// Pairs hosts with their addresses and ports, as libpq does
    fn each_of(hosts: &Config, shared: &Config) -> Result<Vec<Self>> {
        let (names, addresses, ports) =
            (hosts.get_hosts(), hosts.get_hostaddrs(), hosts.get_ports());
        let count = names.len().max(addresses.len());
        let fits = |length| length == 0 || length == count;
        if count == 0
            || !fits(names.len())
            || !fits(addresses.len())
            || !(fits(ports.len()) || ports.len() == 1)
        {
            let problem = "the URL needs a host, and for several as many ports and addresses";
            return Err(DatabaseError::Failed(problem.into()));
        }
        let endpoint = |index| {
            let (mut config, address) = (shared.clone(), addresses.get(index));
            let host = match (names.get(index), address) {
                (Some(Host::Tcp(name)), _) if !name.is_empty() => name.clone(),
                (Some(Host::Unix(folder)), _) => folder.to_string_lossy().into(),
                (_, address) => address.map(IpAddr::to_string).unwrap_or_default(),
            };
            let port = *ports.get(index).or(ports.first()).unwrap_or(&PORT_DEFAULT);
            config.host(&host).port(port);
            if let Some(&address) = address {
                config.hostaddr(address);
            }
            Self { name: format!("{host}:{port}"), config, tls: None }
        };
        Ok((0..count).map(endpoint).collect())
    }

    fn choose_tls(&mut self, mode: Option<&str>, authorities: Option<&str>) -> Result<(), String> {
        match (mode, authorities) {
            (Some("disable"), None) => {}
            (Some("disable"), Some(_)) => {
                return Err("sslrootcert needs sslmode=verify-full".into());
            }
            (None, None) if self.is_local() => {}
            (None | Some("require" | "verify-ca" | "verify-full"), _) => {
                self.config.ssl_mode(SslMode::Require);
                self.tls = Some(tls_connector(authorities)?);
            }
            _ => return Err("sslmode must be disable, or verify-full for TLS".into()),
        }
        Ok(())
    }

    /// Whether the link stays on this machine
    fn is_local(&self) -> bool {
        let is_loopback = |address: IpAddr| address.to_canonical().is_loopback();
        match (self.config.get_hostaddrs(), self.config.get_hosts()) {
            (&[address], _) => is_loopback(address),
            (_, [Host::Tcp(name)]) => {
                name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(is_loopback)
            }
            (_, hosts) => matches!(hosts, [Host::Unix(_)]),
        }
    }

    /// Leaves the connection's I/O to a task of the current runtime
    async fn connect(&self) -> Result<Client> {
        let connect = async {
            let Some(tls) = self.tls.clone() else {
                let (client, connection) = self.config.connect(NoTls).await?;
                tokio::spawn(connection);
                return Ok(client);
            };
            let (client, connection) = self.config.connect(tls).await.map_err(with_tls_advice)?;
            tokio::spawn(connection);
            Ok(client)
        };
        // It covers the login too, as in libpq.
        let timeout = *self.config.get_connect_timeout().unwrap_or(&Duration::MAX);
        tokio::time::timeout(timeout, connect)
            .await
            .map_err(|_| DatabaseError::no_answer(timeout))?
    }
}

/// `sslrootcert` is the URL's
fn tls_connector(sslrootcert: Option<&str>) -> Result<MakeRustlsConnect, String> {
    let file = sslrootcert.filter(|&name| name != "system").map(Path::new);
    let authorities = Authorities::load(file).map_err(|error| error.to_string())?;
    if authorities.is_empty() {
        return Err("found no authority to trust: name a PEM file in sslrootcert".into());
    }
    Ok(MakeRustlsConnect::new(postgres_client_config(authorities)))
}

fn with_tls_advice(error: tokio_postgres::Error) -> DatabaseError {
    // The crate shows an error's kind only in its text.
    let is_about_tls = error.to_string().contains("TLS");
    match error.into() {
        DatabaseError::Failed(cause) if is_about_tls => DatabaseError::Failed(format!(
            "{cause} (sslrootcert=FILE names whom to trust, and sslmode=disable allows a plain link)"
        )),
        error => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config_of(url: &str) -> Config {
        Server::from_url(url).unwrap().endpoints.remove(0).config
    }

    #[test]
    fn other_parameters_and_an_odd_password_reach_the_client() {
        let url = "postgresql://u:a?b%40c@h/d?connect_timeout=3&sslmode=disable&application_name=x";
        let config = config_of(url);
        assert_eq!(config.get_password(), Some(&b"a?b@c"[..]));
        assert_eq!((config.get_dbname(), config.get_application_name()), (Some("d"), Some("x")));
        assert_eq!(config.get_connect_timeout(), Some(&Duration::from_secs(3)));
    }

    #[test]
    fn the_urls_timeouts_replace_the_defaults() {
        for (query, seconds) in [("", 10), ("?keepalives_idle=3&tcp_user_timeout=3000", 3)] {
            let config = config_of(&format!("postgresql://localhost/d{query}"));
            let expected = Duration::from_secs(seconds);
            assert_eq!(config.get_keepalives_idle(), expected);
            assert_eq!(config.get_tcp_user_timeout(), Some(&expected));
        }
    }

    #[test]
    fn each_host_gets_its_own_port_and_address() {
        for (place, expected) in [
            ("a:1,b/d?", &["a:1", "b:5432"][..]),
            ("/d?host=a&host=b&port=7&", &["a:7", "b:7"]),
            ("/d?hostaddr=10.0.0.1,10.0.0.2&port=1,2&", &["10.0.0.1:1", "10.0.0.2:2"]),
            ("%2Frun%2Fpostgresql/d?", &["/run/postgresql:5432"]),
        ] {
            let server =
                Server::from_url(&format!("postgresql://u@{place}sslmode=disable")).unwrap();
            assert_eq!(Vec::from_iter(server.endpoints.iter().map(|it| &it.name)), expected);
        }
    }

    #[test]
    fn only_a_link_that_stays_on_this_machine_is_local() {
        for (place, is_local) in [
            ("localhost/d?", true),
            ("127.0.0.2/d?", true),
            ("[::1]/d?", true),
            ("/d?host=/run/postgresql&", true),
            ("database/d?hostaddr=127.0.0.1&", true),
            ("database/d?", false),
            ("10.0.0.1/d?", false),
            ("localhost.example/d?", false),
            ("localhost/d?hostaddr=10.0.0.1&", false),
        ] {
            let server = Server::from_url(&format!("postgresql://{place}sslmode=disable")).unwrap();
            assert_eq!(server.endpoints[0].is_local(), is_local, "{place}");
        }
    }
}
