use std::time::Duration;

use arneb_rpc::Transport;
use arneb_rpc::notify::Notifier;
use tokio::sync::{mpsc, oneshot};
use tracing::warn;

use crate::db::{Database, DatabaseError, Tx};
use crate::model::{Program, Service};
use crate::outbox::{Event, Outbox};
use crate::{DatabaseUrl, Error, LogControl, Name};

/// How many notifications may wait for the broker before further ones are dropped
const EVENTS_WAITING_MAX: usize = 4096;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// The database and the broker. The parts of one process share it, and clones are cheap.
#[derive(Clone)]
pub struct Backbone {
    pub(crate) database: Database,
    pub(crate) transport: Transport,
    announcer: Option<mpsc::Sender<Announcement>>,
    pub(crate) log_control: Option<LogControl>,
}

enum Announcement {
    Event(Event),
    /// Is dropped once all before it have been sent
    Flush(oneshot::Sender<()>),
}

impl Backbone {
    /// Connects to the database, and migrates it if need be
    pub async fn open(database: &DatabaseUrl, transport: Transport) -> Result<Self, Error> {
        Ok(Self {
            database: Database::open(database).await?,
            transport,
            announcer: None,
            log_control: None,
        })
    }

    /// Has the parts send Cinder's notifications to the topic `notifications` of `transport`
    #[must_use]
    pub fn with_notifications(self, transport: &Transport) -> Self {
        let (announcer, announcements) = mpsc::channel(EVENTS_WAITING_MAX);
        tokio::spawn(announce(Notifier::new(transport, "volume"), announcements));
        Self { announcer: Some(announcer), ..self }
    }

    /// Lets an administrator change the process's log level through the API
    #[must_use]
    pub fn with_log_control(self, control: LogControl) -> Self {
        Self { log_control: Some(control), ..self }
    }

    /// Marks every service of `host` as down, for a process that is about to start all that there are
    ///
    /// A backend that is no longer among them would otherwise be given volumes for another minute.
    pub async fn reset_host(&self, host: &Name) -> Result<(), Error> {
        let sql =
            "UPDATE services SET is_stopped = 1 WHERE substr(host || '@', 1, length(?1)) = ?1";
        let prefix = format!("{host}@");
        Ok(self.database.write(move |tx| tx.execute(sql, &[&prefix])).await?)
    }

    /// Gives waiting notifications a moment to leave, and closes the transport. Stop the parts first.
    pub async fn close(self) {
        if let Some(announcer) = &self.announcer {
            let (flush, flushed) = oneshot::channel();
            _ = announcer.try_send(Announcement::Flush(flush));
            _ = tokio::time::timeout(FLUSH_TIMEOUT, flushed).await;
        }
        self.transport.close().await;
    }

    /// Records a service's goodbye. Without one it is down a minute later all the same.
    pub(crate) async fn report_stop(&self, program: Program, host: &str) {
        let host = host.to_owned();
        let written = self.database.write(move |tx| Service::report(tx, program, &host, true));
        if let Err(error) = written.await {
            warn!(%error, "could not record the stop");
        }
    }

    /// Runs a write, and once it has committed sends what it has put in the outbox
    pub(crate) async fn write<T: Send + 'static, E: From<DatabaseError> + Send + 'static>(
        &self,
        publisher_id: &str,
        work: impl FnOnce(&Tx, &Outbox) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E> {
        let outbox = self.outbox(publisher_id);
        let written = self.database.write(move |tx| work(tx, &outbox).map(|value| (value, outbox)));
        let (value, outbox) = written.await?;
        self.send(outbox);
        Ok(value)
    }

    pub(crate) fn outbox(&self, publisher_id: &str) -> Outbox {
        Outbox::new(self.announcer.as_ref().map(|_| publisher_id.into()))
    }

    /// Does not wait for the broker: if a cast fails, a sweep finds its operation
    pub(crate) fn send(&self, outbox: Outbox) {
        let (nudges, events) = outbox.into_parts();
        if let Some(announcer) = &self.announcer {
            for event in events {
                if announcer.try_send(Announcement::Event(event)).is_err() {
                    warn!("a notification was dropped, since too many wait for the broker");
                }
            }
        }
        for nudge in nudges {
            let transport = self.transport.clone();
            tokio::spawn(async move {
                if let Err(error) = nudge.send(&transport).await {
                    warn!(%error, "a cast failed; its work will be found in the database");
                }
            });
        }
    }
}

/// Sends one at a time, so that a step's end never overtakes its start
async fn announce(notifier: Notifier, mut announcements: mpsc::Receiver<Announcement>) {
    while let Some(announcement) = announcements.recv().await {
        let Event { context, publisher_id, event_type, is_error, payload } = match announcement {
            Announcement::Event(event) => event,
            Announcement::Flush(flush) => {
                drop(flush);
                continue;
            }
        };
        let notifier = notifier.with_publisher_id(publisher_id);
        let sent = match is_error {
            true => notifier.error(&context, &event_type, &payload).await,
            false => notifier.info(&context, &event_type, &payload).await,
        };
        if let Err(error) = sent {
            warn!(%error, event_type, "a notification was not sent");
        }
    }
}
