//! The routing keys whose calls have been timing out, noted for the doctor as that happens.

use crate::hop::{Hop, Name};
use crate::{Micros, Process, SECOND, Verdict, VhostId};

const REMEMBERED: Micros = 600 * SECOND;
/// After its last timeout, a server that has begun to answer again has this long to do so in time
const PROBATION: Micros = 10 * SECOND;
const COUNT_MAX: usize = 128;

/// Where the latest call was as its time ran out
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Whereabouts {
    Unroutable,
    /// In a queue that had no consumer
    Unread,
    /// In a queue whose servers were busy
    Backlog,
    Server(Process),
}

/// The calls to one routing key that have timed out since the last that was answered in time
#[derive(Clone, Debug)]
pub(crate) struct Streak {
    vhost_id: VhostId,
    pub(crate) routing_key: Box<str>,
    pub(crate) count: u64,
    /// The rest are of the latest call
    pub(crate) at: Micros,
    pub(crate) method: Box<str>,
    pub(crate) whereabouts: Whereabouts,
    /// Whether a late reply has come since
    has_late_reply: bool,
}

/// The latest few, oldest first
#[derive(Default)]
pub(crate) struct Timeouts(Vec<Streak>);

impl Timeouts {
    fn find(&self, hop: &Hop) -> Option<usize> {
        let key = (hop.vhost_id, hop.name(Name::RoutingKey));
        self.0.iter().rposition(|it| (it.vhost_id, &*it.routing_key) == key)
    }

    /// Takes a call whose deadline has just passed. One that its server is not to blame for is left out
    pub(crate) fn handle_timeout(&mut self, hop: &Hop, verdict: Verdict, at: Micros) {
        let (_, line) = hop.line;
        let whereabouts = match (verdict, &hop.delivery) {
            (Verdict::Unroutable, _) => Whereabouts::Unroutable,
            (Verdict::ExpiredInQueue, _) if line.consumer_count == 0 && !line.is_paused => {
                Whereabouts::Unread
            }
            (Verdict::ExpiredInQueue, _) => Whereabouts::Backlog,
            (Verdict::NotAcked | Verdict::NoReply, Some(delivery)) => {
                Whereabouts::Server((&*delivery.to).into())
            }
            _ => return,
        };
        let earlier =
            self.find(hop).map(|it| self.0.remove(it)).filter(|it| it.at + REMEMBERED > at);
        if self.0.len() == COUNT_MAX {
            self.0.remove(0);
        }
        self.0.push(Streak {
            vhost_id: hop.vhost_id,
            routing_key: hop.name(Name::RoutingKey).into(),
            count: earlier.map_or(1, |earlier| earlier.count + 1),
            at,
            method: hop.name(Name::Method).into(),
            whereabouts,
            has_late_reply: false,
        });
    }

    pub(crate) fn handle_reply(&mut self, hop: &Hop, at: Micros) {
        match self.find(hop) {
            Some(index) if at <= hop.deadline() => _ = self.0.remove(index),
            Some(index) => self.0[index].has_late_reply = true,
            None => {}
        }
    }

    pub(crate) fn recent(&self, vhost_id: VhostId, now: Micros) -> Vec<Streak> {
        let end = |it: &Streak| it.at + if it.has_late_reply { PROBATION } else { REMEMBERED };
        self.0.iter().filter(|it| it.vhost_id == vhost_id && end(it) > now).cloned().collect()
    }
}
