//! Tells an operator where a message would go.

use std::sync::Arc;

use super::Vhost;
use crate::{ExchangeSpec, Message, QueueSpec, Refusal};

/// Where a message would go if it were published now
#[derive(Clone, Debug, Default)]
pub struct Trial {
    /// Those that it would pass through, in no order
    pub exchanges: Vec<Arc<ExchangeSpec>>,
    /// Each with whether it is too full for the message
    pub queues: Vec<(Arc<QueueSpec>, bool)>,
    /// Whether an exchange would hold it back until its `x-delay` is over
    pub is_delayed: bool,
}

impl Vhost {
    /// Routes a message as if its body had `body_bytes`, and enqueues and counts nothing
    pub fn try_route(&mut self, message: &Message, body_bytes: u64) -> Result<Trial, Refusal> {
        let first = self.exchange(message.exchange())?;
        let routes = self.route(first, message);
        let mut trial = Trial::default();
        for queue in routes.queues.iter().map(|&key| &self.queues[key]) {
            match queue.holds_for {
                Some(_) => trial.is_delayed = true,
                None => trial.queues.push((
                    queue.spec.clone(),
                    queue.refuses_body_of(body_bytes.min(u32::MAX.into())),
                )),
            }
        }
        trial.exchanges = match first == self.default_exchange {
            true => vec![self.exchanges[first].spec.clone()],
            false => {
                let passed =
                    self.exchanges.values().filter(|it| it.routing_mark == self.routing_mark);
                passed.map(|it| it.spec.clone()).collect()
            }
        };
        self.spare_routes = Some(routes);
        Ok(trial)
    }
}
