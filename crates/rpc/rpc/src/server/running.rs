//! Running a request on one of the server's endpoints, in a task of its own.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use arneb_amqp_client::Delivery;
use arneb_oslo::exceptions::RuntimeError;
use arneb_oslo::{Caller, Failure, Json, Outcome, Request};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;
use tracing::{Instrument, debug, error, info, info_span, warn};

use super::endpoint::Router;
use super::handling::{Handling, Read, caller_leaves, has_given_up, is_fanout, remove_cast, seal};
use crate::claims::Claim;
use crate::task::unless_panics;

/// When a cast is removed from its queue
#[derive(Clone, Copy, Debug)]
pub(super) enum CastAck {
    BeforeRunning,
    AfterRunning { deadline: Duration },
}

pub(super) struct Runner {
    pub(super) handling: Handling,
    pub(super) router: Router,
    pub(super) cast_ack: CastAck,
}

impl Runner {
    pub(super) async fn run(self: Arc<Self>, delivery: Delivery, slot: OwnedSemaphorePermit) {
        let Some(Read { decoded: request, delivery, slot, .. }) =
            self.handling.read(delivery, slot, Request::decode).await
        else {
            return;
        };
        // The broker has taken back what came on a lost channel, unless it was itself lost with its
        // queues. So it is run here only if twice is better than never.
        let may_run_twice =
            request.caller.is_none() && matches!(self.cast_ack, CastAck::AfterRunning { .. });
        if !delivery.channel.is_open() && !may_run_twice && !is_fanout(&delivery) {
            return;
        }
        let Some(claim) = self.handling.claims.claim(request.unique_id.as_deref(), delivery) else {
            return;
        };
        let span = info_span!(
            "rpc",
            method = request.method,
            request_id = request.context.request_id(),
            global_request_id = request.context.global_request_id(),
        );
        match &request.caller {
            Some(caller) => self.run_call(&request, caller, claim, slot).instrument(span).await,
            None => self.run_cast(&request, claim).instrument(span).await,
        }
    }

    async fn run_cast(&self, request: &Request, mut claim: Claim) {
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
                if let Err(fault) = remove_cast(&mut claim).await {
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

    async fn run_call(
        &self,
        request: &Request,
        caller: &Caller,
        mut claim: Claim,
        slot: OwnedSemaphorePermit,
    ) {
        claim.ack();
        if has_given_up(caller, &claim.delivery) {
            return;
        }
        let running = unless_panics(self.router.dispatch(request, claim.delivery.redelivered));
        let outcome = self.handling.keep_alive_during(caller, running).await;
        let body = seal(caller, describe(outcome, &request.method));
        self.handling.reply(caller, body, caller_leaves(&claim.delivery), slot).await;
    }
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
