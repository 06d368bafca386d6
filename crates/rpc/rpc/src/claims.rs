//! Duplicate detection, and the settling of messages that are being handled.
//!
//! An id is remembered only while its message is being handled, and once it has been. A message
//! that goes back to its queue is forgotten, so its redelivery is never taken for a duplicate.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex};

use arneb_amqp_client::Delivery;
use tracing::debug;

use crate::lock;

/// Several times what one sender can have unconfirmed, and so publish twice
const HANDLED_IDS_MAX: usize = 4096;

/// The unique ids that one server or listener has seen
#[derive(Clone, Default)]
pub(crate) struct Claims(Arc<Mutex<Seen>>);

#[derive(Default)]
struct Seen {
    /// Each with its copies. They stay unsettled, since one may be the broker's only record of the
    /// message: after a lost connection, the first delivery can't be settled any more.
    running: HashMap<Arc<str>, Vec<Delivery>>,
    handled: HashSet<Arc<str>>,
    /// The same ids, oldest first
    handled_order: VecDeque<Arc<str>>,
}

/// The sole right to handle a message. Dropping it gives the message back, unless it is settled.
pub(crate) struct Claim {
    claims: Claims,
    id: Option<Arc<str>>,
    pub(crate) delivery: Delivery,
}

impl Claims {
    /// Returns `None` for a duplicate, which is then taken care of
    pub(crate) fn claim(&self, id: Option<&str>, mut delivery: Delivery) -> Option<Claim> {
        let id = id.map(Arc::<str>::from);
        if let Some(id) = &id {
            let mut seen = lock(&self.0);
            if seen.handled.contains(id) {
                debug!(unique_id = &**id, "dropped a duplicate");
                delivery.ack();
                return None;
            }
            if let Some(copies) = seen.running.get_mut(id) {
                copies.retain(|copy| copy.channel.is_open());
                copies.push(delivery);
                return None;
            }
            seen.running.insert(Arc::clone(id), Vec::new());
        }
        Some(Claim { claims: self.clone(), id, delivery })
    }
}

impl Claim {
    /// Acknowledges the message and its copies, and remembers it as handled
    pub(crate) fn ack(&mut self) {
        self.settle(Delivery::ack);
    }

    /// Discards the message and its copies, and remembers it as handled
    pub(crate) fn reject(&mut self) {
        self.settle(Delivery::reject);
    }

    fn settle(&mut self, settle: fn(&mut Delivery)) {
        settle(&mut self.delivery);
        let Some(id) = self.id.take() else { return };
        let seen = &mut *lock(&self.claims.0);
        seen.running.remove(&id).iter_mut().flatten().for_each(settle);
        if seen.handled_order.len() == HANDLED_IDS_MAX
            && let Some(oldest) = seen.handled_order.pop_front()
        {
            seen.handled.remove(&oldest);
        }
        seen.handled.insert(Arc::clone(&id));
        seen.handled_order.push_back(id);
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(id) = &self.id {
            lock(&self.claims.0).running.remove(id);
        }
    }
}
