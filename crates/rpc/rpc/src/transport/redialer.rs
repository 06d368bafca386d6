//! A connection that comes back, to whichever host answers.

use std::sync::{Arc, OnceLock};

use arneb_amqp_client::Connection;
use futures_util::FutureExt;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};
use tracing::{info, warn};

use super::dialer::{Dialer, Purpose};
use crate::task::Task;
use crate::{Error, Stall};

/// Connects at its first use, and again whenever the connection is lost
pub(super) struct Redialer {
    dialer: Arc<Dialer>,
    purpose: Purpose,
    status: watch::Sender<Status>,
    /// Cuts the pause before the next attempt short
    hurry: Arc<Notify>,
    task: OnceLock<Task>,
}

enum Status {
    Connecting,
    Up {
        connection: Connection,
        /// When this connection replaced a lost one
        restored: Option<Instant>,
    },
    /// The connection has ended, and no host has been tried since
    Lost(String),
    Down(String),
    /// Every host turned the login down, and none has ever taken it: waiting won't help
    Denied(String),
    Closed,
}

impl Redialer {
    pub(super) fn new(dialer: Arc<Dialer>, purpose: Purpose) -> Self {
        Self {
            dialer,
            purpose,
            status: watch::Sender::new(Status::Connecting),
            hurry: Arc::default(),
            task: OnceLock::new(),
        }
    }

    /// Waits for an open connection, however long the broker is away. Cancel safe.
    pub(super) async fn connection(&self) -> Result<Connection, Error> {
        self.wait(false).await
    }

    /// Waits for an open connection, or until each host has failed once and `retries` times more
    pub(super) async fn connection_within(
        &self,
        retries: Option<u32>,
    ) -> Result<Connection, Error> {
        let Some(retries) = retries else { return self.connection().await };
        for failures in 1..=retries {
            if let Ok(connection) = self.wait(true).await {
                return Ok(connection);
            }
            let pause = self.dialer.url.options.backoff(failures);
            if let Ok(outcome) = Box::pin(timeout(pause, self.connection())).await {
                return outcome;
            }
        }
        self.wait(true).await
    }

    /// With `tries_once`, has the hosts tried without a pause, and fails if none of them answers
    async fn wait(&self, tries_once: bool) -> Result<Connection, Error> {
        if let Status::Up { connection, .. } = &*self.status.borrow()
            && connection.is_open()
        {
            return Ok(connection.clone());
        }
        let (mut status, mut is_news) = (self.status.subscribe(), false);
        loop {
            match &*status.borrow_and_update() {
                Status::Up { connection, .. } if connection.is_open() => {
                    return Ok(connection.clone());
                }
                Status::Down(reason) if tries_once && is_news => {
                    return Err(Error::Connect(reason.clone()));
                }
                Status::Down(_) | Status::Lost(_) if tries_once => self.hurry.notify_one(),
                Status::Denied(reason) if is_news => return Err(Error::Connect(reason.clone())),
                // The user or the vhost may have been created since.
                Status::Denied(_) => self.hurry.notify_one(),
                Status::Closed => return Err(Error::Closed),
                _ => {}
            }
            self.task.get_or_init(|| {
                let (dialer, hurry) = (Arc::clone(&self.dialer), Arc::clone(&self.hurry));
                Task::new(tokio::spawn(maintain(dialer, self.purpose, self.status.clone(), hurry)))
            });
            _ = status.changed().await;
            is_news = true;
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
            Status::Lost(reason) | Status::Down(reason) | Status::Denied(reason) => {
                Stall::Disconnected(reason.clone())
            }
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

async fn maintain(
    dialer: Arc<Dialer>,
    purpose: Purpose,
    status: watch::Sender<Status>,
    hurry: Arc<Notify>,
) {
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
    let (mut was_up, mut failures) = (false, 0);
    loop {
        let dialed = dialer.dial_any(purpose).await;
        // This attempt has served whoever asked for one meanwhile.
        hurry.notified().now_or_never();
        let pause = match dialed {
            Ok((host, (connection, driver))) => {
                info!(%host, "connected to the broker");
                set(Status::Up { connection, restored: was_up.then(Instant::now) });
                (was_up, failures) = (true, 0);
                let driver = driver.with_beats_per_timeout(options.heartbeat_rate.into());
                let fault = driver.with_probes().run().await;
                dialer.try_last(&host);
                if !set(Status::Lost(format!("{host}: {fault}"))) {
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
        _ = timeout(pause, hurry.notified()).await;
    }
}
