//! A listener whose notifications are handled elsewhere, such as in Python's threads.

use std::sync::Arc;
use std::time::Duration;

use arneb_amqp_client::Delivery;
use arneb_oslo::{DecodeError, Head};
use tokio::sync::{mpsc, oneshot};

use super::batches::{self, Pace};
use crate::claims::Claim;
use crate::payload::{self, Opened};
use crate::raw::Inbox;
use crate::{Error, Target, Transport};

/// A notification. Dropping it gives it back to its queue.
pub struct Notice {
    opened: Opened,
    claim: Claim,
    /// The batch holds its slot until the last of these is dropped
    _slot: Arc<oneshot::Sender<()>>,
}

/// Starts a listener for the targets' topics, which end in their priorities
///
/// A batch is handed over when it has `batch_size` notifications, or when its first has waited for
/// `batch_wait`. At most `concurrency` batches are out at once.
pub async fn listen(
    transport: &Transport,
    targets: &[Target],
    pool: Option<&str>,
    batch_size: usize,
    batch_wait: Duration,
    concurrency: usize,
) -> Result<Inbox<Vec<Notice>>, Error> {
    let topology = transport.topology();
    let addresses = targets
        .iter()
        .map(|target| topology.topic(transport.exchange_of(target), &target.topic, None));
    let queues = topology.listener_queues(pool, addresses.collect::<Result<_, _>>()?)?;
    let (batch_size, concurrency) = (batch_size.max(1), concurrency.max(1));
    // A thread can't be cancelled, so a stop waits for as long as the batches take.
    let pace = Pace { batch_size, batch_wait, concurrency, stop_timeout: Duration::MAX };

    let (inbox, notices) = mpsc::unbounded_channel();
    let started = batches::start(transport, queues, pace, decode, move |batch, claims, _| {
        let (slot, freed) = oneshot::channel();
        let slot = Arc::new(slot);
        let notice = |(opened, claim)| Notice { opened, claim, _slot: Arc::clone(&slot) };
        _ = inbox.send(batch.into_iter().zip(claims).map(notice).collect());
        async { _ = freed.await }
    });
    Ok(Inbox::new(started.await?, notices))
}

fn decode(delivery: &mut Delivery) -> Result<(Opened, Option<String>), DecodeError> {
    let opened = payload::open(delivery)?;
    let Head { unique_id, .. } = Head::decode(&opened.payload)?;
    Ok((opened, unique_id))
}

impl Notice {
    /// Takes the notification out: a JSON object, with the keys of its context and its id
    pub fn take_payload(&mut self) -> String {
        std::mem::take(&mut self.opened.payload)
    }

    /// Tells whether it came in an envelope, as from the driver `messagingv2`
    pub fn has_envelope(&self) -> bool {
        self.opened.has_envelope
    }

    /// Removes it from its queue
    pub fn ack(mut self) {
        self.claim.ack();
    }

    /// Discards it, or dead-letters it where the operator has arranged that
    pub fn reject(mut self) {
        self.claim.reject();
    }
}
