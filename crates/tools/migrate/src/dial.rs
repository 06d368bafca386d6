//! AMQP connections to the source.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use arneb_amqp::Value;
use arneb_amqp_client::{Connection, Fault, Login};
use arneb_mover::Address;
use arneb_net::{Authorities, ClientTls};
use url::{Host, Url};

use crate::Error;
use crate::api::{Api, Overview};

/// For TCP, TLS and the login together, and for a goodbye
const TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Dialer {
    candidates: Vec<Address>,
    /// The index of the candidate that has proved to be the source
    chosen: OnceLock<usize>,
    user: String,
    password: String,
    cluster_name: String,
    implementation: Option<String>,
}

impl Dialer {
    /// Without `named`, it tries the ports that `overview` lists, at the host of `api`
    pub(crate) fn new(
        api: &Api,
        overview: &Overview,
        named: Option<&str>,
        ca_file: Option<&Path>,
    ) -> Result<Self, Error> {
        let url =
            Url::parse(named.unwrap_or(api.address())).map_err(|it| bad_url(&it.to_string()))?;
        let ports = match url.scheme() {
            _ if named.is_none() => listed_ports(overview, url.scheme() == "https"),
            _ if url.as_str().contains('@') => return Err(bad_url("its login is that of --from")),
            "amqp" => [(false, url.port().unwrap_or(5672))].into(),
            "amqps" => [(true, url.port().unwrap_or(5671))].into(),
            _ => return Err(bad_url("unknown scheme")),
        };
        let host = match url.host().ok_or_else(|| bad_url("it names no host"))? {
            Host::Ipv6(address) => address.to_string(),
            host => host.to_string(),
        };
        let address = |(is_secure, port): (bool, u16)| {
            let address = Address::new(&host, port);
            Ok::<_, Error>(if is_secure { address.with_tls(tls(ca_file)?, None) } else { address })
        };
        let (user, password) = api.login();
        Ok(Self {
            candidates: ports.into_iter().map(address).collect::<Result<_, _>>()?,
            chosen: OnceLock::new(),
            user: user.into(),
            password: password.into(),
            cluster_name: overview.cluster_name.clone(),
            implementation: overview.implementation.clone(),
        })
    }

    pub(crate) async fn connect(&self, vhost: &str) -> Result<Connection, Error> {
        let (mut failures, mut denial) = (Vec::new(), None);
        for (index, address) in self.candidates.iter().enumerate() {
            if self.chosen.get().is_some_and(|&chosen| chosen != index) {
                continue;
            }
            match tokio::time::timeout(TIMEOUT, self.open(address, vhost)).await {
                Ok(Ok(connection)) if self.is_the_source(&connection) => {
                    self.chosen.get_or_init(|| index);
                    return Ok(connection);
                }
                Ok(Ok(connection)) => {
                    hang_up(connection).await;
                    failures.push(format!("{address} is another broker"));
                }
                Ok(Err(Fault::Refused { text, .. })) => denial = Some(Error::NoAccess(text)),
                Ok(Err(fault)) => failures.push(format!("{address}: {fault}")),
                Err(_) => failures.push(format!("{address} does not answer")),
            }
        }
        if self.candidates.is_empty() {
            failures.push("it lists no port for AMQP, which with https must have TLS too".into());
        }
        Err(denial.unwrap_or_else(|| Error::NoAmqp(failures.join("; "))))
    }

    /// A listed port may lead elsewhere: to the Arneb that has taken it over, or out of a container
    fn is_the_source(&self, connection: &Connection) -> bool {
        let text = |key| connection.server_properties().get(key).and_then(Value::as_str);
        text("cluster_name") == Some(&self.cluster_name)
            && text("implementation") == self.implementation.as_deref()
    }

    async fn open(&self, address: &Address, vhost: &str) -> Result<Connection, Fault> {
        let login = Login::new(&self.user, &self.password, vhost);
        let login = Login { connection_name: "arneb migrate", ..login };
        let (connection, driving) = address.open(&login).await?;
        tokio::spawn(driving);
        Ok(connection)
    }
}

/// Waits for the broker's goodbye, which comes after it has read every acknowledgement
pub(crate) async fn hang_up(connection: Connection) {
    _ = tokio::time::timeout(TIMEOUT, connection.close()).await;
}

/// Whether each has TLS, and its number. A password that came over TLS is never sent without
fn listed_ports(overview: &Overview, needs_tls: bool) -> BTreeSet<(bool, u16)> {
    let ports = overview.listeners.iter().filter_map(|listener| match &*listener.protocol {
        "amqp" if !needs_tls => Some((false, listener.port)),
        "amqp/ssl" => Some((true, listener.port)),
        _ => None,
    });
    ports.collect()
}

fn tls(ca_file: Option<&Path>) -> Result<ClientTls, Error> {
    let authorities = Authorities::load(ca_file)
        .map_err(|error| Error::Usage { flag: "--ca-file", problem: error.to_string() })?;
    Ok(ClientTls::new(authorities))
}

fn bad_url(problem: &str) -> Error {
    Error::Usage {
        flag: "--from-amqp",
        problem: format!("{problem} (expected amqp[s]://HOST:PORT)"),
    }
}
