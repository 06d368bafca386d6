//! Moves messages between queues for an operator.

use std::task::{Poll, Waker, ready};

use arneb_amqp::Value;

use super::{Routes, Sender, Vhost};
use crate::death::history;
use crate::message::{Rewrite, strings};
use crate::queue::QueueKey;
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

/// An operator's request to move messages
#[derive(Clone, Debug)]
pub struct Move {
    /// The queue that they leave
    pub from: Box<str>,
    /// Where they go
    pub to: MoveTarget,
    /// A message below this number that cannot be moved goes to the back of its queue. Zero for none
    pub skips_below: u64,
}

/// What came of one [`Vhost::move_message`]
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Moved {
    /// It left one queue and entered the others in the same journal entry
    Done,
    /// It could not be moved, and went to the back of its queue in the same way
    Skipped,
    /// No message is ready
    Empty,
    /// It is where it was
    Stopped(Obstacle),
}

/// Why a message cannot be moved
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    /// This broker did not dead-letter it
    #[error("it is no dead letter, so it has no origin")]
    NoDeadLetter,
    /// With that queue's name
    #[error("the queue '{0}', in which it died, no longer exists")]
    OriginIsGone(Box<str>),
    /// Its exchange has no binding for it
    #[error("no queue would get it")]
    Unroutable,
    /// With that queue's name
    #[error("a queue that would get it is full: '{0}'")]
    Full(Box<str>),
}

impl Vhost {
    /// Moves the message at a queue's head. While that has to be read, `waker` is told when to ask again
    ///
    /// `allows` sees the message as it would be sent, and can forbid the move.
    pub fn move_message<E: From<Refusal>>(
        &mut self,
        Move { from, to, skips_below }: &Move,
        allows: impl FnOnce(&Message) -> Result<(), E>,
        waker: &Waker,
    ) -> Poll<Result<Moved, E>> {
        let key = self.usable_queue(None, from)?;
        self.refuse_if_stream(key, "moving messages")?;
        let Some(pick) = ready!(self.poll_head(key, waker)) else {
            return Poll::Ready(Ok(Moved::Empty));
        };
        let original = self.queues[key].message_to_move(self.queues[key].backlog.entry(pick));
        let addressed = match self.address(&original, to)? {
            Some((message, routes)) => {
                allows(&message)?;
                self.find_obstacle(key, to, &message, &routes).map_or(Ok((message, routes)), Err)
            }
            None => Err(Obstacle::NoDeadLetter),
        };
        let queue = &mut self.queues[key];
        let (message, routes, moved) = match addressed {
            Ok((message, routes)) => (message, routes, Moved::Done),
            Err(_) if pick.front.seq < *skips_below && !queue.refuses(&original) => {
                (original, Routes::to_queue(key), Moved::Skipped)
            }
            Err(obstacle) => return Poll::Ready(Ok(Moved::Stopped(obstacle))),
        };
        let (lane, entry) = queue.backlog.take(pick, &mut self.effects);
        self.effects.settle(queue.id, lane, &entry);
        self.schedule(key);
        self.enqueue(&message, &routes, Sender::Broker);
        self.do_chores();
        Poll::Ready(Ok(moved))
    }

    fn find_obstacle(
        &self,
        source: QueueKey,
        to: &MoveTarget,
        message: &Message,
        routes: &Routes,
    ) -> Option<Obstacle> {
        if routes.queues.is_empty() {
            let origin = message.origin().filter(|_| *to == MoveTarget::Origin);
            return Some(
                origin.map_or(Obstacle::Unroutable, |name| Obstacle::OriginIsGone(name.into())),
            );
        }
        // A full queue may accept it and drop its own head. The source only gets back what it gives.
        let full =
            routes.queues.iter().map(|&key| (key, &self.queues[key])).find(|&(key, queue)| {
                queue.refuses(message) || key != source && queue.lacks_room_for(message)
            });
        full.map(|(_, queue)| Obstacle::Full(queue.spec.name.clone()))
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
