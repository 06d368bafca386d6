//! A connection that comes back, to whichever host answers.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arneb_amqp_client::{Connection, Driver, Fault, Login, Tuning, connect};
use arneb_net::explain_handshake;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;
use tracing::{info, warn};

use super::memory::MemoryBroker;
use super::options::program_name;
use super::url::{Host, Url};
use crate::task::Task;
use crate::{Error, Stall};

/// How long one host gets for TCP, TLS and the login, before the next is tried
const DIAL_TIMEOUT: Duration = Duration::from_secs(5);

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

type Dialed = (Connection, Driver<Box<dyn Stream>>);

/// Where connections go, and how
pub(super) struct Dialer {
    pub(super) url: Url,
    pub(super) medium: Medium,
}

pub(super) enum Medium {
    Tcp,
    Tls(TlsConnector),
    Memory(MemoryBroker),
}

/// Connects at its first use, and again whenever the connection is lost
pub(super) struct Redialer {
    dialer: Arc<Dialer>,
    status: watch::Sender<Status>,
    task: OnceLock<Task>,
}

enum Status {
    Connecting,
    Up {
        connection: Connection,
        /// When this connection replaced a lost one
        restored: Option<Instant>,
    },
    Down(String),
    /// Every host turned the login down, and none has ever taken it: waiting won't help
    Denied(String),
    Closed,
}

impl Redialer {
    pub(super) fn new(dialer: Arc<Dialer>) -> Self {
        Self { dialer, status: watch::Sender::new(Status::Connecting), task: OnceLock::new() }
    }

    /// Waits for an open connection, however long the broker is away. Cancel safe.
    pub(super) async fn connection(&self) -> Result<Connection, Error> {
        self.wait(false).await
    }

    /// Waits for an open connection, or until each host has failed once
    pub(super) async fn try_connection(&self) -> Result<Connection, Error> {
        self.wait(true).await
    }

    async fn wait(&self, fail_when_down: bool) -> Result<Connection, Error> {
        let mut status = self.status.subscribe();
        loop {
            match &*status.borrow_and_update() {
                Status::Up { connection, .. } if connection.is_open() => {
                    return Ok(connection.clone());
                }
                Status::Down(reason) if fail_when_down => {
                    return Err(Error::Connect(reason.clone()));
                }
                Status::Denied(reason) => return Err(Error::Connect(reason.clone())),
                Status::Closed => return Err(Error::Closed),
                _ => {}
            }
            self.task.get_or_init(|| {
                Task::new(tokio::spawn(maintain(Arc::clone(&self.dialer), self.status.clone())))
            });
            _ = status.changed().await;
        }
    }

    /// Returns when the present connection replaced a lost one, if it did
    pub(super) fn restored(&self) -> Option<Instant> {
        match *self.status.borrow() {
            Status::Up { restored, .. } => restored,
            _ => None,
        }
    }

    /// Explains why an operation on this connection makes no progress
    pub(super) fn stall(&self) -> Stall {
        match &*self.status.borrow() {
            Status::Up { connection, .. } => {
                connection.blocked().map_or(Stall::Unconfirmed, Stall::Blocked)
            }
            Status::Down(reason) | Status::Denied(reason) => Stall::Disconnected(reason.clone()),
            Status::Connecting | Status::Closed => {
                Stall::Disconnected("no host has answered".into())
            }
        }
    }

    /// Closes for good, and gives the broker until `deadline` to take its leave
    pub(super) async fn close(&self, deadline: Instant) {
        if let Status::Up { connection, .. } = self.status.send_replace(Status::Closed)
            && connection.blocked().is_none()
        {
            _ = tokio::time::timeout_at(deadline, connection.close()).await;
        }
        self.task.get().inspect(|task| task.abort());
    }
}

async fn maintain(dialer: Arc<Dialer>, status: watch::Sender<Status>) {
    let set = |new| {
        status.send_if_modified(|old| {
            let is_open = !matches!(old, Status::Closed);
            if is_open {
                *old = new;
            }
            is_open
        })
    };
    let options = &dialer.url.options;
    let mut hosts = dialer.url.hosts.clone();
    fastrand::shuffle(&mut hosts);
    let (mut was_up, mut failures) = (false, 0);
    loop {
        let pause = match dialer.dial_any(&mut hosts).await {
            Ok((host, (connection, driver))) => {
                info!(%host, "connected to the broker");
                set(Status::Up { connection, restored: was_up.then(Instant::now) });
                (was_up, failures) = (true, 0);
                let fault =
                    driver.with_beats_per_timeout(options.heartbeat_rate.into()).run().await;
                if !set(Status::Down(format!("{host}: {fault}"))) {
                    return;
                }
                warn!(%host, "lost the connection to the broker: {fault}");
                (options.reconnect_delay + options.reconnect_splay).mul_f64(fastrand::f64())
            }
            Err(faults) => {
                let denied = !was_up && faults.iter().all(|(_, fault)| fault.is_final());
                let reasons: Vec<_> =
                    faults.iter().map(|(host, fault)| format!("{host}: {fault}")).collect();
                let reason = reasons.join("; ");
                warn!("cannot connect to the broker: {reason}");
                set(if denied { Status::Denied(reason) } else { Status::Down(reason) });
                failures += 1;
                options.backoff(failures)
            }
        };
        sleep(pause).await;
    }
}

impl Dialer {
    /// Tries each host in turn, and leaves the one that answered last in line
    async fn dial_any(&self, hosts: &mut [Host]) -> Result<(Host, Dialed), Vec<(Host, Fault)>> {
        if self.url.options.failover_shuffle {
            fastrand::shuffle(hosts);
        }
        let mut faults = Vec::new();
        for _ in 0..hosts.len() {
            let host = hosts[0].clone();
            hosts.rotate_left(1);
            match timeout(DIAL_TIMEOUT, self.dial(&host)).await {
                Ok(Ok(dialed)) => return Ok((host, dialed)),
                Ok(Err(fault)) => faults.push((host, fault)),
                Err(_) => {
                    faults.push((host, Fault::Lost(format!("no answer in {DIAL_TIMEOUT:?}"))))
                }
            }
        }
        Err(faults)
    }

    async fn dial(&self, host: &Host) -> Result<Dialed, Fault> {
        let tcp = async || {
            let stream = TcpStream::connect((host.name.as_str(), host.port)).await?;
            stream.set_nodelay(true).map(|()| stream)
        };
        let stream: Box<dyn Stream> = match &self.medium {
            Medium::Memory(broker) => {
                return Ok(Driver::without_login(Box::new(broker.connect()), Tuning::default()));
            }
            Medium::Tcp => Box::new(tcp().await?),
            Medium::Tls(connector) => {
                let name =
                    ServerName::try_from(host.name.clone()).map_err(std::io::Error::other)?;
                Box::new(connector.connect(name, tcp().await?).await.map_err(explain_handshake)?)
            }
        };
        let connection_name =
            format!("{}:{}:{}", program_name(), std::process::id(), arneb_oslo::new_id());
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
