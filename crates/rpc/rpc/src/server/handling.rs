//! What every request goes through, wherever it runs: being read, kept alive and answered.

use std::convert::Infallible;
use std::time::Duration;

use arneb_amqp_client::{Delivery, Fault};
use arneb_oslo::exceptions::ValueError;
use arneb_oslo::{Caller, DecodeError, Outcome, Reply, envelope};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

use crate::claims::{Claim, Claims};
use crate::deadline::Deadline;
use crate::transport::Route;
use crate::{Error, Transport};

/// How many replies may wait for the broker before handlers' slots stay taken
const SENDING_REPLIES_MAX: usize = 4096;
/// How many replies may wait for a reply queue to come back before further ones are dropped
const RETRYING_REPLIES_MAX: usize = 1024;
const REPLY_RETRY_PAUSE: Duration = Duration::from_millis(250);
/// The least time that a reply gets, even when retries are turned off or its caller seems gone
const REPLY_TIME_MIN: Duration = Duration::from_secs(1);

/// What the requests of one server share
pub(super) struct Handling {
    transport: Transport,
    stopping: CancellationToken,
    pub(super) claims: Claims,
    sending_replies: Semaphore,
    retrying_replies: Semaphore,
}

/// A request that could be read
pub(super) struct Read<T> {
    pub(super) decoded: T,
    pub(super) payload: String,
    pub(super) delivery: Delivery,
    pub(super) slot: OwnedSemaphorePermit,
}

impl Handling {
    pub(super) fn new(transport: Transport, stopping: CancellationToken) -> Self {
        Self {
            transport,
            stopping,
            claims: Claims::default(),
            sending_replies: Semaphore::new(SENDING_REPLIES_MAX),
            retrying_replies: Semaphore::new(RETRYING_REPLIES_MAX),
        }
    }

    /// Reads a request, or rejects it and tells its caller why
    pub(super) async fn read<T>(
        &self,
        mut delivery: Delivery,
        slot: OwnedSemaphorePermit,
        decode: fn(&str) -> Result<T, DecodeError>,
    ) -> Option<Read<T>> {
        let (error, caller) = match crate::payload::take(&mut delivery) {
            Ok(payload) => match decode(&payload) {
                Ok(decoded) => return Some(Read { decoded, payload, delivery, slot }),
                Err(error) => (error, Caller::salvage(&payload)),
            },
            Err(error) => (error, None),
        };
        Box::pin(self.refuse(delivery, &error, caller, slot)).await;
        None
    }

    async fn refuse(
        &self,
        mut delivery: Delivery,
        error: &DecodeError,
        caller: Option<Caller>,
        slot: OwnedSemaphorePermit,
    ) {
        warn!("rejected a message: {error}");
        delivery.reject();
        if let Some(caller) = caller {
            let failure = ValueError(format!("the server cannot read the request: {error}"));
            self.reply(&caller, seal(&caller, Outcome::Raised(failure.into())), None, slot).await;
        }
    }

    /// Sends keep-alives until `running` ends, if the caller monitors the call
    pub(super) async fn keep_alive_during<T>(
        &self,
        caller: &Caller,
        running: impl Future<Output = T>,
    ) -> T {
        tokio::select! {
            biased;
            outcome = running => outcome,
            never = self.keep_alive(caller) => match never {},
        }
    }

    async fn keep_alive(&self, caller: &Caller) -> Infallible {
        let Some(interval) = caller.keep_alive_interval() else {
            return std::future::pending().await;
        };
        let mut next = Deadline::after(interval);
        loop {
            tokio::time::sleep_until(next.at).await;
            next = Deadline::after(interval);
            let body = seal(caller, Outcome::KeepAlive);
            if let Err(error) = Box::pin(self.send(caller, body, next)).await {
                debug!("cannot send a keep-alive: {error}");
            }
        }
    }

    /// Frees the slot, and gets the reply `body` to its caller
    pub(super) async fn reply(
        &self,
        caller: &Caller,
        mut body: Vec<u8>,
        caller_leaves: Option<Deadline>,
        slot: OwnedSemaphorePermit,
    ) {
        let sending = self.sending_replies.acquire().await;
        drop(slot);
        let patience = self
            .transport
            .reply_patience()
            .min(caller_leaves.map_or(Duration::MAX, Deadline::left));
        let deadline = Deadline::after(patience.max(REPLY_TIME_MIN));
        let mut sent = self.send(caller, body.clone(), deadline).await;
        if let Err(error @ Error::Refused(_)) = sent {
            // Most likely the result is over the broker's size limit, which a short failure is not.
            body = seal(caller, Outcome::Raised(error.into()));
            sent = Box::pin(self.send(caller, body.clone(), deadline)).await;
        }
        drop(sending);

        // A reply queue goes with its broker, and comes back when its caller has reconnected.
        if sent.is_err()
            && let Ok(_retrying) = self.retrying_replies.try_acquire()
        {
            while matches!(sent, Err(Error::Unroutable { .. }))
                && deadline.left() > REPLY_RETRY_PAUSE
                && !self.stopping.is_cancelled()
            {
                sleep(REPLY_RETRY_PAUSE).await;
                sent = Box::pin(self.send(caller, body.clone(), deadline)).await;
            }
        }
        match sent {
            Ok(()) => debug!("answered a call"),
            Err(Error::Unroutable { routing_key: queue, .. }) => {
                warn!(msg_id = caller.msg_id, queue, "dropped a reply: the caller's queue is gone");
            }
            Err(error) => {
                warn!(msg_id = caller.msg_id, error = error.to_string(), "dropped a reply")
            }
        }
    }

    async fn send(&self, caller: &Caller, body: Vec<u8>, deadline: Deadline) -> Result<(), Error> {
        self.transport.publish(Route::Reply { queue: &caller.reply_queue }, body, deadline).await
    }
}

/// Returns when a call's caller gives up at the latest: it started its clock before the delivery
pub(super) fn caller_leaves(delivery: &Delivery) -> Option<Deadline> {
    delivery.expiration().map(|timeout| Deadline::since(delivery.received, timeout))
}

/// Tells, and logs, whether a call has waited here for longer than its caller does
pub(super) fn has_given_up(caller: &Caller, delivery: &Delivery) -> bool {
    let silence = caller.monitor_timeout.map(|timeout| Deadline::since(delivery.received, timeout));
    let is_late =
        [caller_leaves(delivery), silence].into_iter().flatten().any(|it| it.left().is_zero());
    if is_late {
        warn!(msg_id = caller.msg_id, "not starting a call whose caller has given up");
    }
    is_late
}

/// A fanout can run after its channel is lost: no other server gets it, and this one knows its id
pub(super) fn is_fanout(delivery: &Delivery) -> bool {
    delivery.routing_key().is_empty()
}

/// Acknowledges a cast, and waits until the broker is sure not to deliver it again
///
/// After a failure its id is not remembered, so that it runs if it does come again.
pub(super) async fn remove_cast(claim: &mut Claim) -> Result<(), Fault> {
    claim.delivery.ack();
    match claim.delivery.channel.flush().await {
        Err(fault) if !is_fanout(&claim.delivery) => return Err(fault),
        _ => claim.ack(),
    }
    Ok(())
}

pub(super) fn seal(caller: &Caller, outcome: Outcome) -> Vec<u8> {
    envelope::seal(&Reply { msg_id: caller.msg_id.clone(), outcome }.encode())
}
