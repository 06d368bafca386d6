//! Connections to another broker.

use std::fmt;
use std::pin::Pin;

use arneb_amqp_client::{Connection, Fault, Login, connect};
use arneb_net::{ClientTls, explain_handshake};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;

use crate::BATCH_BYTES;

/// One batch on its way, and the next arriving
const HELD_BYTES_MAX: usize = 2 * BATCH_BYTES;

/// Moves a connection's bytes until that ends. A task must run it
pub type Driving = Pin<Box<dyn Future<Output = Fault> + Send>>;

/// Where a broker takes AMQP
pub struct Address {
    host: String,
    port: u16,
    /// With the name that the certificate must have
    tls: Option<(TlsConnector, String)>,
}

impl Address {
    /// Without TLS
    pub fn new(host: &str, port: u16) -> Self {
        Self { host: host.into(), port, tls: None }
    }

    /// With TLS, to a broker whose certificate has `name`, or else the host's
    #[must_use]
    pub fn with_tls(self, tls: ClientTls, name: Option<&str>) -> Self {
        let name = name.unwrap_or(&self.host).into();
        Self { tls: Some((tls.into_config().into(), name)), ..self }
    }

    /// Connects and logs in. It waits for as long as the broker takes, so give it a timeout
    pub async fn open(&self, login: &Login<'_>) -> Result<(Connection, Driving), Fault> {
        let socket = TcpStream::connect((&*self.host, self.port)).await?;
        socket.set_nodelay(true)?;
        let Some((tls, name)) = &self.tls else { return log_in(socket, login).await };
        let name = ServerName::try_from(name.clone()).map_err(std::io::Error::other)?;
        log_in(tls.connect(name, socket).await.map_err(explain_handshake)?, login).await
    }
}

async fn log_in(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    login: &Login<'_>,
) -> Result<(Connection, Driving), Fault> {
    let (connection, driver) = connect(stream, login).await?;
    Ok((connection, Box::pin(driver.with_held_bytes_max(HELD_BYTES_MAX).run())))
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "port {} of {}", self.port, self.host)
    }
}
