//! Takes a queue's messages from a [`Source`] to a [`Destination`], in order and in batches.
//!
//! A message is acknowledged only once the destination has it for good. So whichever end fails, none
//! is lost, and at most one batch arrives twice. Shovels, federation and `arneb migrate` all move
//! messages with [`move_messages`], and reach other brokers through an [`Address`].

mod address;

pub use address::{Address, Driving};

/// A batch ends with the message that takes it past this
pub const BATCH_BYTES: usize = 2 << 20;

/// Where messages come from
pub trait Source {
    /// One of them, until it is acknowledged
    type Message;
    /// Why it gives no more
    type Error;

    /// Waits for some messages, and returns `None` at the end
    fn next_batch(
        &mut self,
    ) -> impl Future<Output = Result<Option<Vec<Self::Message>>, Self::Error>> + Send;

    /// Removes the oldest messages that it has given, which are these
    fn acknowledge(&mut self, messages: &mut [Self::Message]);

    /// Takes back at once, and so in order, all that is not acknowledged. Nothing follows this
    fn abandon(&mut self);
}

/// Where messages go
pub trait Destination<M> {
    /// Why it takes no more
    type Error;

    /// Returns how many of the messages, from the first on, it has confirmed
    ///
    /// It is offered the rest again, so it must take at least one or fail.
    fn put(&mut self, messages: &[M]) -> impl Future<Output = Result<usize, Self::Error>> + Send;
}

/// Moves all that `source` gives
pub async fn move_messages<S: Source, D: Destination<S::Message, Error: From<S::Error>>>(
    source: &mut S,
    destination: &mut D,
) -> Result<(), D::Error> {
    while let Some(mut batch) = source.next_batch().await? {
        let mut rest = &mut batch[..];
        while !rest.is_empty() {
            let count = destination.put(rest).await.inspect_err(|_| source.abandon())?;
            let confirmed;
            (confirmed, rest) = rest.split_at_mut(count.min(rest.len()));
            source.acknowledge(confirmed);
        }
    }
    Ok(())
}
