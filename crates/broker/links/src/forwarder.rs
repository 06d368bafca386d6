//! A link's publisher, as the mover's destination.

use std::collections::VecDeque;
use std::time::Duration;

use arneb_amqp::{ArrayBuf, Properties, Table, TableBuf, Value};
use arneb_mover::{Destination, move_messages};
use tokio::time::sleep;

use crate::end::{End, Outgoing, Parcel};
use crate::error::Error;
use crate::feed::Feed;
use crate::link::Link;

/// Before what a full queue has refused is offered again
const REFUSAL_PAUSE: Duration = Duration::from_millis(250);

/// What a link makes of each message
pub(crate) trait Rewriter: Send + Sync {
    /// Whether each is for one queue, so that reaching none is an error
    fn is_for_queue(&self) -> bool;

    /// `None` if it is to be acknowledged and go no further
    fn rewrite<'a>(&'a self, parcel: &'a Parcel) -> Result<Option<Outgoing<'a>>, Error>;
}

struct Forwarder<'a, R> {
    link: &'a Link,
    end: End,
    rewriter: R,
    /// For the messages that are offered again: whether each has been confirmed, behind one that was refused
    confirmed: VecDeque<bool>,
}

/// Moves messages until the feed ends, or either end fails
pub(crate) async fn forward(
    link: &Link,
    feed: &mut Feed<'_>,
    end: End,
    rewriter: impl Rewriter,
) -> Result<(), Error> {
    feed.follow_gate().await?;
    link.status.lock().handle_running();
    let (source_lost, destination_lost) = (feed.end().lost(), end.lost());
    let mut forwarder = Forwarder { link, end, rewriter, confirmed: VecDeque::new() };
    tokio::select! {
        moved = move_messages(feed, &mut forwarder) => moved?,
        error = source_lost => return Err(error),
        error = destination_lost => return Err(error),
    }
    forwarder.end.close().await
}

impl<R: Rewriter> Destination<Parcel> for Forwarder<'_, R> {
    type Error = Error;

    async fn put(&mut self, parcels: &[Parcel]) -> Result<usize, Error> {
        if self.confirmed.is_empty() {
            self.confirmed.resize(parcels.len(), false);
        } else {
            sleep(REFUSAL_PAUSE).await;
        }
        loop {
            let (mut places, mut messages) = (Vec::new(), Vec::with_capacity(parcels.len()));
            for (parcel, is_confirmed) in
                parcels.iter().zip(&mut self.confirmed).filter(|it| !*it.1)
            {
                match self.rewriter.rewrite(parcel)? {
                    Some(message) => {
                        places.push(is_confirmed);
                        messages.push(message);
                    }
                    None => *is_confirmed = true,
                }
            }
            let confirms = self.end.publish(&messages, self.rewriter.is_for_queue()).await?;
            self.link.status.lock().is_held_up = confirms.contains(&false);
            places
                .into_iter()
                .zip(confirms)
                .for_each(|(place, is_confirmed)| *place = is_confirmed);
            match self.confirmed.iter().take_while(|&&it| it).count() {
                0 => sleep(REFUSAL_PAUSE).await,
                count => return Ok(self.confirmed.drain(..count).len()),
            }
        }
    }
}

/// The same table, with `entry` first in the list under `key`, and without the entries that `is_replaced`
pub(crate) fn with_entry(
    table: Table<'_>,
    key: &str,
    entry: &TableBuf,
    is_replaced: impl Fn(Table<'_>) -> bool,
) -> TableBuf {
    let earlier =
        if let Some(Value::Array(earlier)) = table.get(key) { earlier } else { Default::default() };
    let earlier = earlier.iter().filter(|it| !matches!(it, Value::Table(it) if is_replaced(*it)));
    let list = ArrayBuf::from_iter([Value::Table(entry.as_table())].into_iter().chain(earlier));
    let mut changed = TableBuf::from_iter(table.iter().filter(|(name, _)| *name != key.as_bytes()));
    changed.push(key, Value::Array(list.as_array()));
    changed
}

/// The wire form of a federated message's properties
pub(crate) fn federated(own: Properties<'_>, headers: &TableBuf, trusts_user_id: bool) -> Vec<u8> {
    let user_id = own.user_id.filter(|_| trusts_user_id);
    Properties { headers: Some(headers.as_table()), user_id, ..own }.to_vec()
}
