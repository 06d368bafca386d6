//! Faults that leave nothing behind in a vhost, noted for the doctor as they happen.

use crate::{Micros, Process, SECOND, VhostId};

/// A fault that has not happened again for so long is taken to be cured
const REMEMBERED: Micros = 600 * SECOND;
const COUNT_MAX: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Subject {
    UnroutableCast {
        exchange: Box<str>,
        routing_key: Box<str>,
    },
    MissingReplyQueue(Box<str>),
    /// A queue or an exchange, and its name
    Clash(&'static str, Box<str>),
}

#[derive(Clone, Debug)]
pub(crate) struct Complaint {
    vhost_id: VhostId,
    pub(crate) subject: Subject,
    pub(crate) count: u64,
    /// The rest are of the latest time
    pub(crate) at: Micros,
    pub(crate) by: Process,
    /// A method, or how two declarations differ
    pub(crate) detail: Box<str>,
}

/// The latest few, oldest first
#[derive(Default)]
pub(crate) struct Complaints(Vec<Complaint>);

impl Complaints {
    pub(crate) fn add(
        &mut self,
        at: Micros,
        vhost_id: VhostId,
        subject: Subject,
        by: Process,
        detail: &str,
    ) {
        let same = self.0.iter().rposition(|it| it.vhost_id == vhost_id && it.subject == subject);
        let earlier = same.map(|index| self.0.remove(index)).filter(|it| it.at + REMEMBERED > at);
        if self.0.len() == COUNT_MAX {
            self.0.remove(0);
        }
        let count = earlier.map_or(1, |earlier| earlier.count + 1);
        self.0.push(Complaint { vhost_id, subject, count, at, by, detail: detail.into() });
    }

    pub(crate) fn recent(&self, vhost_id: VhostId, now: Micros) -> Vec<Complaint> {
        self.0
            .iter()
            .filter(|it| it.vhost_id == vhost_id && it.at + REMEMBERED > now)
            .cloned()
            .collect()
    }
}
