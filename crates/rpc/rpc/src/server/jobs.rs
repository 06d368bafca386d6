//! A server whose requests run elsewhere, such as in Python's threads.
//!
//! A request stays unacknowledged until the thread that will run it says that it starts. So
//! however long that takes, a crash before then loses nothing, and one after it repeats nothing.

use std::sync::Arc;
use std::time::Duration;

use arneb_amqp_client::Delivery;
use arneb_oslo::{Head, Reply, envelope};
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};

use super::handling::{Handling, Read, caller_leaves, has_given_up, is_fanout};
use super::intake::{Intake, Queues};
use crate::claims::Claim;
use crate::deadline::Deadline;
use crate::raw::Inbox;
use crate::task::Worker;
use crate::{Error, Target, Transport};

/// A call or a cast, which holds one of its server's slots until it is answered or dropped
///
/// Dropping it before its [`start`](Self::start) gives it back to its queue. A monitored call gets
/// its keep-alives for as long as the job lives.
pub struct Job {
    payload: String,
    /// Gone once the job has started or is rejected
    claim: Option<Claim>,
    is_call: bool,
    caller_leaves: Option<Deadline>,
    ending: oneshot::Sender<Ending>,
}

/// Why a [`Job`] must not run
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unwanted {
    /// The call's timeout has passed
    #[error("its caller has given up")]
    CallerLeft,
    /// The connection was lost, or the job has been started before
    #[error("the broker may deliver it again")]
    TakenBack,
}

/// A call's outcome, as JSON text
enum Ending {
    Result(String),
    Failure(String),
}

/// Starts a server for the target's topic and server name, with at most `concurrency` jobs at once
///
/// `fanout_suffix` names its fanout queue, for a binding with a queue manager of its own. It waits
/// for a broker that is away, and fails if the broker refuses the login or a queue.
pub async fn serve(
    transport: &Transport,
    target: &Target,
    concurrency: usize,
    fanout_suffix: Option<String>,
) -> Result<Inbox<Job>, Error> {
    let concurrency = concurrency.clamp(1, u16::MAX.into());
    let queues = Queues::subscribe(transport, target, concurrency, fanout_suffix).await?;
    let (inbox, jobs) = mpsc::unbounded_channel();
    let worker = Worker::spawn(|stopping| {
        let handling = Arc::new(Handling::new(transport.clone(), stopping.clone()));
        let handle =
            move |delivery, slot| hand_over(Arc::clone(&handling), inbox.clone(), delivery, slot);
        // A thread can't be cancelled, so a stop waits for as long as the jobs take.
        Intake::new(queues, handle, concurrency).run(stopping, Duration::MAX)
    });
    Ok(Inbox::new(worker, jobs))
}

async fn hand_over(
    handling: Arc<Handling>,
    inbox: mpsc::UnboundedSender<Job>,
    delivery: Delivery,
    slot: OwnedSemaphorePermit,
) {
    let Some(Read { decoded: Head { unique_id, caller }, payload, delivery, slot }) =
        handling.read(delivery, slot, Head::decode).await
    else {
        return;
    };
    let Some(mut claim) = handling.claims.claim(unique_id.as_deref(), delivery) else { return };
    if caller.as_ref().is_some_and(|caller| has_given_up(caller, &claim.delivery)) {
        return claim.ack();
    }
    let (ending, ended) = oneshot::channel();
    let (is_call, caller_leaves) = (caller.is_some(), caller_leaves(&claim.delivery));
    _ = inbox.send(Job { payload, claim: Some(claim), is_call, caller_leaves, ending });

    let Some(caller) = caller else { return drop(ended.await) };
    let payload = match handling.keep_alive_during(&caller, ended).await {
        Ok(Ending::Result(result)) => Reply::encode_result(&caller.msg_id, &result),
        Ok(Ending::Failure(failure)) => Reply::encode_failure(&caller.msg_id, &failure),
        Err(_dropped) => return,
    };
    handling.reply(&caller, envelope::seal(&payload), caller_leaves, slot).await;
}

impl Job {
    /// Takes the request out: a JSON object, with the keys of its context and its ids
    pub fn take_payload(&mut self) -> String {
        std::mem::take(&mut self.payload)
    }

    /// Tells whether the job may still run. A call whose caller has left is removed from its queue.
    pub fn check(&mut self) -> Result<(), Unwanted> {
        let claim = self.claim.as_mut().ok_or(Unwanted::TakenBack)?;
        if self.is_call && self.caller_leaves.is_some_and(|it| it.left().is_zero()) {
            claim.ack();
            return Err(Unwanted::CallerLeft);
        }
        match claim.delivery.channel.is_open() || is_fanout(&claim.delivery) {
            true => Ok(()),
            false => Err(Unwanted::TakenBack),
        }
    }

    /// Removes the request from its queue. It may run once the future, which needs no runtime, says so.
    ///
    /// For a call that is at once. A cast waits until the broker has the acknowledgement.
    pub fn start(&mut self) -> impl Future<Output = Result<(), Unwanted>> + use<> {
        let (checked, claim, is_call) = (self.check(), self.claim.take(), self.is_call);
        async move {
            let mut claim = checked.and(claim.ok_or(Unwanted::TakenBack))?;
            if !is_call {
                super::handling::remove_cast(&mut claim).await.map_err(|_| Unwanted::TakenBack)?;
            }
            claim.ack();
            Ok(())
        }
    }

    /// Discards a request that can't be read, or dead-letters it where the operator has arranged that
    pub fn reject(&mut self) {
        if let Some(mut claim) = self.claim.take() {
            claim.reject();
        }
    }

    /// Has `result`, which is JSON text, sent to the caller if there is one
    pub fn succeed(self, result: String) {
        _ = self.ending.send(Ending::Result(result));
    }

    /// Has `failure`, the JSON text of an exception, sent to the caller if there is one
    pub fn fail(self, failure: String) {
        _ = self.ending.send(Ending::Failure(failure));
    }
}
