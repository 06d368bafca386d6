//! A transport's one reply queue, and the calls that wait on it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use arneb_amqp_client::Delivery;
use arneb_oslo::{Json, Outcome, Reply};
use tokio::sync::oneshot;
use tokio::time::Instant;
use tracing::{debug, warn};

use crate::{Error, lock};

/// The calls that wait, by message id
#[derive(Clone, Default)]
pub(super) struct Waiters(Arc<Mutex<HashMap<String, Waiter>>>);

struct Waiter {
    outcome: oneshot::Sender<Answer>,
    last_keep_alive: Option<Instant>,
}

/// A call's final reply
pub(crate) struct Answer {
    /// As it came, for a caller that reads it itself
    pub(crate) payload: String,
    pub(crate) outcome: Result<Json, Error>,
}

/// One call's place among the waiters, which it gives up when dropped
pub(crate) struct PendingCall<'a> {
    waiters: &'a Waiters,
    pub(crate) msg_id: String,
    pub(crate) reply_queue: &'a str,
    outcome: oneshot::Receiver<Answer>,
}

impl Waiters {
    pub(super) fn add<'a>(&'a self, reply_queue: &'a str) -> PendingCall<'a> {
        let msg_id = arneb_oslo::new_id();
        let (sender, outcome) = oneshot::channel();
        lock(&self.0).insert(msg_id.clone(), Waiter { outcome: sender, last_keep_alive: None });
        PendingCall { waiters: self, msg_id, reply_queue, outcome }
    }

    pub(super) fn handle_delivery(&self, mut delivery: Delivery) {
        // A reply that comes again finds nobody waiting, so its acknowledgement is in no hurry.
        delivery.ack_soon();
        let payload = match crate::payload::take(&mut delivery) {
            Ok(payload) => payload,
            Err(error) => return warn!("dropped a reply: {error}"),
        };
        let (msg_id, outcome) = match Reply::decode(&payload) {
            Ok(Reply { msg_id, outcome: Outcome::Returned(result) }) => (msg_id, Ok(result)),
            Ok(Reply { msg_id, outcome: Outcome::Raised(failure) }) => {
                (msg_id, Err(failure.into()))
            }
            Ok(Reply { msg_id, outcome: Outcome::KeepAlive }) => {
                if let Some(waiter) = lock(&self.0).get_mut(&msg_id) {
                    waiter.last_keep_alive = Some(delivery.received);
                }
                return;
            }
            Err(error) => match Reply::salvage_msg_id(&payload) {
                Some(msg_id) => (msg_id, Err(error.into())),
                None => return warn!("dropped a reply: {error}"),
            },
        };
        match lock(&self.0).remove(&msg_id) {
            Some(waiter) => _ = waiter.outcome.send(Answer { payload, outcome }),
            None => debug!(msg_id, "nobody waits for this reply any more"),
        }
    }

    /// Fails every call that waits
    pub(super) fn close(&self) {
        lock(&self.0).clear();
    }
}

impl PendingCall<'_> {
    /// Waits for the final reply. Cancel safe.
    pub(crate) async fn answer(&mut self) -> Result<Answer, Error> {
        (&mut self.outcome).await.map_err(|_| Error::Closed)
    }

    /// Returns when the server last showed life; a final reply that is not yet read counts as now
    pub(crate) fn last_heard(&self) -> Option<Instant> {
        lock(&self.waiters.0)
            .get(&self.msg_id)
            .map_or(Some(Instant::now()), |it| it.last_keep_alive)
    }
}

impl Drop for PendingCall<'_> {
    fn drop(&mut self) {
        lock(&self.waiters.0).remove(&self.msg_id);
    }
}
