//! One request, from its delivery to its reply.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use arneb_amqp_client::Delivery;
use arneb_oslo::exceptions::{RuntimeError, ValueError};
use arneb_oslo::{Caller, DecodeError, Failure, Json, Outcome, Reply, Request, envelope};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, debug, error, info, info_span, warn};

use super::endpoint::Router;
use crate::claims::{Claim, Claims};
use crate::deadline::Deadline;
use crate::task::unless_panics;
use crate::transport::Route;
use crate::{Error, Transport};

/// How many replies may wait for the broker before handlers' slots stay taken
const SENDING_REPLIES_MAX: usize = 4096;
/// How many replies may wait for a reply queue to come back before further ones are dropped
const RETRYING_REPLIES_MAX: usize = 1024;
const REPLY_RETRY_PAUSE: Duration = Duration::from_millis(250);
/// The least time that a reply gets, even when retries are turned off or its caller seems gone
const REPLY_TIME_MIN: Duration = Duration::from_secs(1);

/// When a cast is removed from its queue
#[derive(Clone, Copy, Debug)]
pub(super) enum CastAck {
    BeforeRunning,
    AfterRunning { deadline: Duration },
}

/// What the requests of one server share
pub(super) struct Handling {
    transport: Transport,
    router: Router,
    cast_ack: CastAck,
    pub(super) stopping: CancellationToken,
    claims: Claims,
    sending_replies: Semaphore,
    retrying_replies: Semaphore,
}

impl Handling {
    pub(super) fn new(
        transport: Transport,
        router: Router,
        cast_ack: CastAck,
        stopping: CancellationToken,
    ) -> Self {
        Self {
            transport,
            router,
            cast_ack,
            stopping,
            claims: Claims::default(),
            sending_replies: Semaphore::new(SENDING_REPLIES_MAX),
            retrying_replies: Semaphore::new(RETRYING_REPLIES_MAX),
        }
    }

    pub(super) async fn handle(
        self: Arc<Self>,
        mut delivery: Delivery,
        slot: OwnedSemaphorePermit,
    ) {
        let request = match decode(&mut delivery) {
            Ok(request) => request,
            Err((error, caller)) => {
                return Box::pin(self.refuse(delivery, &error, caller, slot)).await;
            }
        };
        // The broker has taken back what came on a lost channel, unless it was itself lost with its
        // queues. So it is run here only if twice is better than never.
        let may_run_twice =
            request.caller.is_none() && matches!(self.cast_ack, CastAck::AfterRunning { .. });
        if !delivery.channel.is_open() && !may_run_twice {
            return;
        }
        let Some(claim) = self.claims.claim(request.unique_id.as_deref(), delivery) else { return };
        let span = info_span!(
            "rpc",
            method = request.method,
            request_id = request.context.request_id(),
            global_request_id = request.context.global_request_id(),
        );
        match &request.caller {
            Some(caller) => self.handle_call(&request, caller, claim, slot).instrument(span).await,
            None => self.handle_cast(&request, claim).instrument(span).await,
        }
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
            self.reply(&caller, Outcome::Raised(failure.into()), None, slot).await;
        }
    }

    async fn handle_cast(&self, request: &Request, mut claim: Claim) {
        let mut running =
            pin!(unless_panics(self.router.dispatch(request, claim.delivery.redelivered)));
        let outcome = match self.cast_ack {
            CastAck::AfterRunning { deadline } => match timeout(deadline, &mut running).await {
                Ok(outcome) => outcome,
                Err(_) => {
                    debug!(
                        "acknowledging a cast that still runs, before the broker delivers it again"
                    );
                    claim.ack();
                    running.await
                }
            },
            CastAck::BeforeRunning => {
                claim.ack();
                if let Err(fault) = claim.delivery.channel.flush().await {
                    return warn!("not running a cast that the broker may deliver again: {fault}");
                }
                running.await
            }
        };
        match outcome {
            Some(Ok(_)) => debug!("handled a cast"),
            Some(Err(failure)) => error!(?failure, "a cast failed"),
            None => {
                error!("rejected a cast whose handler panicked");
                claim.reject();
            }
        }
        claim.ack();
    }

    async fn handle_call(
        &self,
        request: &Request,
        caller: &Caller,
        mut claim: Claim,
        slot: OwnedSemaphorePermit,
    ) {
        claim.ack();
        let Delivery { received, redelivered, .. } = claim.delivery;
        // The caller started its clock earlier, so it waits no longer than this.
        let deadline =
            claim.delivery.expiration().map(|timeout| Deadline::since(received, timeout));
        let silence = caller.monitor_timeout.map(|timeout| Deadline::since(received, timeout));
        if [deadline, silence].into_iter().flatten().any(|it| it.left().is_zero()) {
            return warn!(msg_id = caller.msg_id, "not starting a call whose caller has given up");
        }
        let outcome = tokio::select! {
            biased;
            outcome = unless_panics(self.router.dispatch(request, redelivered)) => outcome,
            never = self.keep_alive(caller) => match never {},
        };
        self.reply(caller, describe(outcome, &request.method), deadline, slot).await;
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

    async fn reply(
        &self,
        caller: &Caller,
        outcome: Outcome,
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
        let mut body = seal(caller, outcome);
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

/// On failure, also returns who to tell
fn decode(delivery: &mut Delivery) -> Result<Request, (DecodeError, Option<Caller>)> {
    let payload = crate::payload::take(delivery).map_err(|error| (error, None))?;
    Request::decode(&payload).map_err(|error| (error, Caller::salvage(&payload)))
}

/// Logs how a call ended, and returns what its caller is told
fn describe(outcome: Option<Result<Json, Failure>>, method: &str) -> Outcome {
    match outcome {
        Some(Ok(result)) => Outcome::Returned(result),
        Some(Err(failure)) => {
            info!(?failure, "a call failed");
            Outcome::Raised(failure)
        }
        None => {
            error!("a call's handler panicked");
            Outcome::Raised(
                RuntimeError(format!("{method}() panicked; see the server's log")).into(),
            )
        }
    }
}

fn seal(caller: &Caller, outcome: Outcome) -> Vec<u8> {
    envelope::seal(&Reply { msg_id: caller.msg_id.clone(), outcome }.encode())
}
