//! Moves messages between queues for an operator.

use std::task::{Poll, Waker, ready};

use arneb_amqp::Value;

use super::{Routes, Sender, Vhost};
use crate::death::history;
use crate::message::{Rewrite, strings};
use crate::{Message, Refusal, Resource};

/// Where [`Vhost::move_message`] sends a message
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MoveTarget {
    /// Straight into this queue, as it is
    Queue(Box<str>),
    /// Through this exchange
    Exchange {
        /// Its name
        name: Box<str>,
        /// In place of the message's own
        routing_key: Option<Box<str>>,
    },
    /// A dead letter, back to the queue that it last died in, with the exchange and key it had there
    Origin,
}

/// What came of one [`Vhost::move_message`]. Unless it is `Done`, the message is where it was
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moved {
    /// It left one queue and entered the others in the same journal entry
    Done,
    /// No message is ready
    Empty,
    /// It has no origin, since this broker did not dead-letter it
    NoDeadLetter,
    /// No queue would get it
    Unroutable,
    /// A queue that would get it is full
    Refused,
}

impl Vhost {
    /// Moves the message at a queue's head. While that has to be read, `waker` is told when to ask again
    ///
    /// `allows` sees the message as it would be sent, and can forbid the move.
    pub fn move_message<E: From<Refusal>>(
        &mut self,
        from: &str,
        to: &MoveTarget,
        allows: impl FnOnce(&Message) -> Result<(), E>,
        waker: &Waker,
    ) -> Poll<Result<Moved, E>> {
        let key = self.usable_queue(None, from)?;
        self.refuse_if_stream(key, "moving messages")?;
        let Some(pick) = ready!(self.poll_head(key, waker)) else {
            return Poll::Ready(Ok(Moved::Empty));
        };
        let original = self.queues[key].message_to_move(self.queues[key].backlog.entry(pick));
        let Some((message, routes)) = self.address(&original, to)? else {
            return Poll::Ready(Ok(Moved::NoDeadLetter));
        };
        allows(&message)?;
        // A full queue may accept it and drop its own head. The source only gets back what it gives.
        let is_full = |&to: &_| {
            let queue = &self.queues[to];
            queue.refuses(&message) || to != key && queue.lacks_room_for(&message)
        };
        if routes.queues.is_empty() {
            return Poll::Ready(Ok(Moved::Unroutable));
        }
        if routes.queues.iter().any(is_full) {
            return Poll::Ready(Ok(Moved::Refused));
        }
        let queue = &mut self.queues[key];
        let (lane, entry) = queue.backlog.take(pick, &mut self.effects);
        self.effects.settle(queue.id, lane, &entry);
        self.schedule(key);
        self.enqueue(&message, &routes, Sender::Broker);
        self.do_chores();
        Poll::Ready(Ok(Moved::Done))
    }

    fn address(
        &mut self,
        message: &Message,
        to: &MoveTarget,
    ) -> Result<Option<(Message, Routes)>, Refusal> {
        let mut routes = Routes::default();
        let message = match to {
            MoveTarget::Queue(name) => {
                routes.queues.push(self.queue(name)?);
                message.clone()
            }
            MoveTarget::Exchange { name, routing_key } => {
                let exchange = self.exchange(name.as_bytes())?;
                if self.exchanges[exchange].spec.internal {
                    return Err(Refusal::InternalExchange(Resource::exchange(&**name, &self.name)));
                }
                let routing_key = routing_key.as_deref().map(str::as_bytes);
                let message = message.rewrite(Rewrite {
                    exchange: Some(name.as_bytes()),
                    routing_key,
                    ..Rewrite::default()
                });
                routes = *self.route(exchange, &message);
                message
            }
            MoveTarget::Origin => {
                let Some(death) = history(message).next() else { return Ok(None) };
                let text = |key| death.get(key).and_then(Value::as_str);
                routes.queues.extend(message.origin().and_then(|name| self.queue(name).ok()));
                let routing_key = match death.get("routing-keys") {
                    Some(Value::Array(keys)) => strings(keys).next(),
                    _ => None,
                };
                message.rewrite(Rewrite {
                    exchange: text("exchange").map(str::as_bytes),
                    routing_key,
                    ..Rewrite::default()
                })
            }
        };
        Ok(Some((message, routes)))
    }
}
