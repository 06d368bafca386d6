//! Many publishes that are answered together, which spares each its own future.

use arneb_amqp::{Method, encode_body_frames, encode_header_frame};
use tokio::sync::oneshot;

use crate::{Channel, Confirm, Fault};

/// One message of a batch, with the fields of a [`Publish`](crate::Publish)
#[expect(missing_docs, reason = "they are as there")]
pub struct Batched<'a> {
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    pub properties: &'a [u8],
    pub body: &'a [u8],
}

pub(crate) struct Batch {
    first_sequence: u64,
    confirms: Vec<Option<Confirm>>,
    /// All before this one are answered
    answered_count: usize,
    pub(crate) has_return: bool,
    waiter: oneshot::Sender<Vec<Confirm>>,
}

impl Channel {
    /// Publishes all, and returns a confirm for each. Begin no other batch on this channel meanwhile
    ///
    /// A return does not say which message it is, so after one, none counts as accepted.
    pub async fn publish_batch<'a>(
        &self,
        messages: impl IntoIterator<Item = Batched<'a>>,
        mandatory: bool,
    ) -> Result<Vec<Confirm>, Fault> {
        let _permit = self.connection().reserve().await;
        let (waiter, confirms) = oneshot::channel();
        let (id, frame_max) = (self.id, self.connection().0.tuning.frame_max);
        self.write(|channel, output| {
            let first_sequence = channel.published_count + 1;
            for Batched { exchange, routing_key, properties, body } in messages {
                Method::BasicPublish { exchange, routing_key, mandatory, immediate: false }
                    .encode_frame(id, output);
                encode_header_frame(id, properties, body.len(), output);
                encode_body_frames(id, body, frame_max, output);
                channel.published_count += 1;
            }
            let confirms = vec![None; (channel.published_count + 1 - first_sequence) as usize];
            let batch =
                Batch { first_sequence, confirms, answered_count: 0, has_return: false, waiter };
            channel.batch = batch.unless_complete();
        });
        self.clone().outcome(confirms).await
    }
}

impl Batch {
    /// Returns itself while any confirm is missing
    pub(crate) fn handle_confirm(
        mut self,
        covered: &std::ops::RangeInclusive<u64>,
        confirm: Confirm,
    ) -> Option<Self> {
        let start =
            covered.start().saturating_sub(self.first_sequence).max(self.answered_count as u64);
        let end = covered.end().saturating_add(1).saturating_sub(self.first_sequence);
        let slots = self.confirms.iter_mut().take(end as usize).skip(start as usize);
        slots.for_each(|slot| _ = slot.get_or_insert(confirm));
        let rest = self.confirms[self.answered_count..].iter();
        self.answered_count += rest.take_while(|it| it.is_some()).count();
        self.unless_complete()
    }

    fn unless_complete(self) -> Option<Self> {
        if self.answered_count < self.confirms.len() {
            return Some(self);
        }
        let doubted = |confirm| if self.has_return { Confirm::Returned } else { confirm };
        _ = self.waiter.send(self.confirms.iter().flatten().copied().map(doubted).collect());
        None
    }
}
