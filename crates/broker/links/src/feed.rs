//! A link's consumer, as the mover's source.

use std::sync::Arc;

use arneb_core::ConsumerSpec;
use arneb_engine::{Request, VhostHandle};
use arneb_mover::Source;

use crate::end::{End, Parcel};
use crate::error::Error;
use crate::link::Link;

pub(crate) struct Feed<'a> {
    link: &'a Link,
    end: End,
    consumer: ConsumerSpec,
    is_consuming: bool,
    /// It ends after so many more messages
    pub(crate) left_count: Option<u64>,
    /// It consumes only while this federated queue is starved
    pub(crate) gate: Option<(Arc<VhostHandle>, Box<str>)>,
}

impl<'a> Feed<'a> {
    pub(crate) async fn new(
        link: &'a Link,
        mut end: End,
        consumer: ConsumerSpec,
        prefetch: u16,
    ) -> Result<Self, Error> {
        end.ask(vec![Request::SetPrefetch { count: prefetch, shared: false }]).await?;
        Ok(Self { link, end, consumer, is_consuming: false, left_count: None, gate: None })
    }

    /// Starts or cancels the consumer, as the gate says
    pub(crate) async fn follow_gate(&mut self) -> Result<(), Error> {
        let is_wanted = self.left_count != Some(0)
            && self.gate.as_ref().is_none_or(|(vhost, queue)| vhost.is_queue_starved(queue));
        if is_wanted != std::mem::replace(&mut self.is_consuming, is_wanted) {
            let request = match is_wanted {
                true => Request::Consume(self.consumer.clone()),
                false => Request::Cancel { tag: self.consumer.tag.clone() },
            };
            self.end.ask(vec![request]).await?;
        }
        Ok(())
    }

    pub(crate) fn end(&self) -> &End {
        &self.end
    }

    pub(crate) fn into_end(self) -> End {
        self.end
    }
}

impl Source for Feed<'_> {
    type Message = Parcel;
    type Error = Error;

    async fn next_batch(&mut self) -> Result<Option<Vec<Parcel>>, Error> {
        // A backlog would otherwise keep this thread from every other task.
        tokio::task::consume_budget().await;
        while self.left_count != Some(0) {
            self.follow_gate().await?;
            let mut parcels = tokio::select! {
                biased;
                _ = self.link.stopped() => break,
                parcels = self.end.receive() => parcels?,
                () = self.link.news.notified(), if self.gate.is_some() => continue,
            };
            if let Some(left_count) = &mut self.left_count {
                let count = (*left_count).min(parcels.len() as u64);
                *left_count -= count;
                // First, or what is given back would come again.
                self.follow_gate().await?;
                parcels.truncate(count as usize);
            }
            return Ok(Some(parcels));
        }
        Ok(None)
    }

    fn acknowledge(&mut self, parcels: &mut [Parcel]) {
        self.end.acknowledge(parcels);
        self.link.status.lock().count_moved(parcels.len() as u64);
    }

    fn abandon(&mut self) {
        self.end.abandon();
    }
}
