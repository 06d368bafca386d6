//! Opening a connection, to whichever host answers.

use std::sync::Mutex;
use std::time::Duration;

use arneb_amqp_client::{Connection, Driver, Fault, Login, connect};
use arneb_net::explain_handshake;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;

use super::pacing::Paced;
use super::url::{Host, Url};
use crate::lock;

/// How long one host gets for TCP, TLS and the login, before the next is tried
const DIAL_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

type Dialed = (Connection, Driver<Box<dyn Stream>>);

/// Where connections go, and how
pub(super) struct Dialer {
    pub(super) url: Url,
    medium: Medium,
    /// The hosts in the order in which they are tried. The one that failed last comes last.
    line: Mutex<Vec<Host>>,
}

pub(super) enum Medium {
    Tcp,
    Tls(TlsConnector),
    #[cfg(feature = "in-memory")]
    Memory(super::memory::MemoryBroker),
}

/// Which of a transport's two connections is meant
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Sending,
    Receiving,
}

impl Dialer {
    pub(super) fn new(url: Url, medium: Medium) -> Self {
        let mut line = url.hosts.clone();
        fastrand::shuffle(&mut line);
        Self { url, medium, line: Mutex::new(line) }
    }

    /// Tries each host in turn
    pub(super) async fn dial_any(
        &self,
        purpose: Purpose,
    ) -> Result<(Host, Dialed), Vec<(Host, Fault)>> {
        let mut hosts = lock(&self.line).clone();
        if let Some((_last, others)) = hosts.split_last_mut()
            && self.url.options.failover_shuffle
        {
            fastrand::shuffle(others);
        }
        let mut faults = Vec::new();
        for host in hosts {
            let fault = match timeout(DIAL_TIMEOUT, self.dial(&host, purpose)).await {
                Ok(Ok(dialed)) => return Ok((host, dialed)),
                Ok(Err(fault)) => fault,
                Err(_) => Fault::Lost(format!("no answer in {DIAL_TIMEOUT:?}")),
            };
            self.try_last(&host);
            faults.push((host, fault));
        }
        Err(faults)
    }

    /// Sends a host that has failed to the end of the line, for both of a transport's connections
    pub(super) fn try_last(&self, failed: &Host) {
        lock(&self.line).sort_by_key(|host| host.name == failed.name && host.port == failed.port);
    }

    async fn dial(&self, host: &Host, purpose: Purpose) -> Result<Dialed, Fault> {
        let tcp = async || {
            let stream = TcpStream::connect((host.name.as_str(), host.port)).await?;
            stream.set_nodelay(true).map(|()| stream)
        };
        let mut stream: Box<dyn Stream> = match &self.medium {
            #[cfg(feature = "in-memory")]
            Medium::Memory(broker) => {
                let tuning = arneb_amqp_client::Tuning::default();
                return Ok(Driver::without_login(Box::new(broker.connect()), tuning));
            }
            Medium::Tcp => Box::new(tcp().await?),
            Medium::Tls(connector) => {
                let name =
                    ServerName::try_from(host.name.clone()).map_err(std::io::Error::other)?;
                Box::new(connector.connect(name, tcp().await?).await.map_err(explain_handshake)?)
            }
        };
        if purpose == Purpose::Receiving {
            stream = Box::new(Paced::new(stream, self.url.options.busy_poll));
        }
        let program = &self.url.options.processname;
        let connection_name = format!("{program}:{}:{}", std::process::id(), arneb_oslo::new_id());
        let login = Login {
            mechanism: self.url.options.login_method,
            user: &host.user,
            password: &host.password,
            vhost: &self.url.vhost,
            product: env!("CARGO_PKG_NAME"),
            connection_name: &connection_name,
            heartbeat_seconds: self.url.options.heartbeat_timeout_threshold,
        };
        connect(stream, &login).await
    }
}
