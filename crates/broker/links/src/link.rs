//! The life of one link: it connects, fails, and connects again, until it is stopped.

use std::sync::Arc;
use std::time::Duration;

use arneb_auth::Parameter;
use arneb_engine::{Engine, Failure, VhostHandle};
use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};
use tokio::time::{sleep, timeout};
use tracing::{debug, warn};

use crate::definition::{Shovel, Upstream};
use crate::error::Error;
use crate::report::Status;
use crate::{Kind, LinkKey, Report, State, exchange_link, queue_link, shovel_link};

/// For the batch on its way to be confirmed at a stop. After that it may arrive twice
const FAREWELL: Duration = Duration::from_secs(1);
/// For deleting what a link has at its upstream
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(15);
/// The pause after a failure doubles up to this, unless the link's own delay is longer
const PAUSE_MAX: Duration = Duration::from_secs(15);

#[derive(Clone, PartialEq)]
pub(crate) enum Definition {
    Shovel(Arc<Shovel>),
    Federation(Arc<Upstream>),
}

/// Why a link is stopped
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stop {
    /// Another takes its place
    Replaced,
    /// Nothing calls for it any more
    Removed,
}

pub(crate) struct Link {
    pub(crate) engine: Engine,
    /// Set in a cluster
    pub(crate) cluster_id: Option<u64>,
    pub(crate) key: LinkKey,
    /// The shovel's, or the upstream's
    pub(crate) parameter: Arc<Parameter>,
    pub(crate) definition: Definition,
    pub(crate) status: Mutex<Status>,
    /// Tells a federation link to look at its exchange's bindings, or at its queue, again
    pub(crate) news: Notify,
    pub(crate) stop: SetOnce<Stop>,
}

impl Link {
    pub(crate) async fn stopped(&self) -> Stop {
        *self.stop.wait().await
    }

    pub(crate) fn vhost(&self) -> Result<Arc<VhostHandle>, Error> {
        let name = &self.key.vhost;
        Ok(self.engine.vhost(name).ok_or_else(|| Failure::VhostDeleted(name.clone()))?)
    }

    pub(crate) fn consumer_tag<'a>(&self, upstream: &'a Upstream) -> &'a str {
        let tag = upstream.consumer_tag.as_ref().map(|it| &*it.0);
        tag.filter(|it| !it.is_empty()).unwrap_or("federation-link")
    }

    pub(crate) async fn run(&self) {
        let (mut try_count, mut pause) = (0, Duration::ZERO);
        while !self.stop.initialized() {
            let too_late = async {
                self.stopped().await;
                sleep(FAREWELL).await;
            };
            let error = tokio::select! {
                outcome = self.connect(try_count) => match outcome { Ok(()) => break, Err(error) => error },
                () = too_late => break,
            };
            let error = error.to_string().replace(char::is_control, "?");
            if self.status.lock().handle_failure(error.clone()) == State::Failed {
                debug!("{} still fails: {error}", self.key);
            } else {
                warn!("{} has failed: {error}", self.key);
                pause = Duration::ZERO;
            }
            let Some(delay) = self.reconnect_delay() else { return };
            (try_count, pause) = (try_count + 1, (pause * 2).min(PAUSE_MAX).max(delay));
            _ = timeout(pause, self.stopped()).await;
        }
        if let (Definition::Federation(upstream), Kind::Exchange, Some(Stop::Removed)) =
            (&self.definition, self.key.kind, self.stop.get())
            && !matches!(
                timeout(CLEANUP_TIMEOUT, exchange_link::clean_up(self, upstream, try_count)).await,
                Ok(Ok(()))
            )
        {
            warn!("{} is gone, but its queue at the upstream could not be deleted", self.key);
        }
    }

    async fn connect(&self, try_count: usize) -> Result<(), Error> {
        match (&self.definition, self.key.kind) {
            (Definition::Shovel(shovel), _) => shovel_link::run(self, shovel, try_count).await,
            (Definition::Federation(it), Kind::Queue) => queue_link::run(self, it, try_count).await,
            (Definition::Federation(it), _) => exchange_link::run(self, it, try_count).await,
        }
    }

    /// `None` if it is not to connect again
    fn reconnect_delay(&self) -> Option<Duration> {
        let seconds = match &self.definition {
            Definition::Shovel(shovel) => shovel.reconnect_delay,
            Definition::Federation(upstream) => upstream.reconnect_delay.max(1),
        };
        (seconds > 0).then(|| Duration::from_secs(seconds.into()))
    }

    pub(crate) fn report(&self) -> Report {
        let places = match &self.definition {
            Definition::Shovel(it) => {
                [("src-uri", it.src_uri.to_string()), ("dest-uri", it.dest_uri.to_string())]
                    .into_iter()
                    .chain(it.places().map(|(key, name)| (key, name.into())))
                    .collect()
            }
            Definition::Federation(upstream) => vec![("uri", upstream.uri.to_string())],
        };
        self.status.lock().report(self.key.clone(), places)
    }
}
