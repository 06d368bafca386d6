//! The known faults of an OpenStack cloud's messaging, each with its cure.
//!
//! Other applications may share the vhost, so a queue is judged only if it has carried
//! oslo.messaging's messages or is named and bound as that library does it.

mod calls;
mod queues;

use std::sync::Arc;

use arneb_core::{Binding, ConsumerInfo, ExchangeInfo, Held, Party, QueueInfo};
use foldhash::{HashMap, HashSet};

use crate::complaints::{Complaint, Subject};
use crate::explain::SHARED_REPLY_QUEUE_CURE;
use crate::timeouts::Streak;
use crate::tracker::REPLY_PREFIX;
use crate::words::counted;
use crate::{Fault, Finding, Micros, Process, Span};
pub(crate) use calls::Silence;
use queues::{Role, roles};

/// Servers and callers acknowledge on receipt, so this long is frozen; less, if a call's time is up
const FROZEN_MS: u64 = 5_000;
/// Listeners acknowledge after their work, and Arneb's own servers pause while they are full
const BUSY_MS: u64 = 300_000;

/// A copy of what the doctor needs of one vhost
#[expect(missing_docs, reason = "each list has all that the vhost has")]
pub struct Survey {
    pub vhost: Arc<str>,
    pub exchanges: Vec<ExchangeInfo>,
    pub queues: Vec<QueueInfo>,
    pub bindings: Vec<Arc<Binding>>,
    pub consumers: Vec<ConsumerInfo>,
    /// The deliveries that have been held for [`Self::HELD_MS_MIN`]
    pub held: Vec<Held>,
}

impl Survey {
    /// No delivery is a fault before it has been held this long
    pub const HELD_MS_MIN: u64 = 500;
}

/// What the observer has seen happen lately in one vhost
pub(crate) struct History {
    pub(crate) now: Micros,
    pub(crate) complaints: Vec<Complaint>,
    pub(crate) streaks: Vec<Streak>,
    pub(crate) silences: Vec<Silence>,
}

struct Examination<'a> {
    survey: &'a Survey,
    queues: HashMap<&'a str, &'a QueueInfo>,
    roles: HashMap<&'a str, Role<'a>>,
    findings: Vec<Finding>,
}

/// The gravest kinds first
pub(crate) fn examine(survey: &Survey, history: &History) -> Vec<Finding> {
    let History { now, complaints, streaks, silences } = history;
    let queues = survey.queues.iter().map(|queue| (&*queue.spec.name, queue)).collect();
    let roles = roles(survey, &queues);
    let mut examination = Examination { survey, queues, roles, findings: Vec::new() };
    examination.check_queues();
    examination.check_consumers();
    survey.consumers.iter().for_each(|consumer| examination.check_offset(consumer));
    streaks.iter().for_each(|streak| examination.check_streak(streak, *now));
    silences.iter().for_each(|silence| examination.check_silence(silence, *now));
    examination.check_reply_queues();
    complaints.iter().for_each(|complaint| examination.check_complaint(complaint, *now));
    examination.findings.sort_by(|a, b| (a.fault, &a.subject).cmp(&(b.fault, &b.subject)));
    examination.findings
}

impl Examination<'_> {
    fn find(&mut self, fault: Fault, subject: &str, summary: String, cure: impl Into<String>) {
        let (vhost, subject) = (self.survey.vhost.to_string(), subject.into());
        self.findings.push(Finding { fault, vhost, subject, summary, cure: cure.into() });
    }

    fn check_consumers(&mut self) {
        let mut named = HashSet::default();
        for Held { by, queue, held_ms, ttl_ms, unacked_count } in &self.survey.held {
            let name = &*queue.name;
            let patience_ms = match (self.roles.get(name), ttl_ms) {
                (_, Some(ttl_ms)) => FROZEN_MS.min(*ttl_ms),
                _ if name.starts_with(REPLY_PREFIX) => FROZEN_MS,
                _ if by.acks_casts_late => continue,
                (Some(Role::Topic | Role::Host(_) | Role::Fanout(_)), _) => FROZEN_MS,
                _ => BUSY_MS,
            };
            if *held_ms >= patience_ms && named.insert(Arc::as_ptr(by)) {
                let summary = format!(
                    "{} is frozen or cut off: it has not acknowledged {}, one from '{name}' for {}.",
                    Process::from(&**by),
                    counted(*unacked_count, "message"),
                    Span(*held_ms as f64)
                );
                let cure = "See whether that process is stopped, swapping or stuck, and restart it. \
                            Closing its connection gives its messages to other servers.";
                self.find(Fault::FrozenConsumer, name, summary, cure);
            }
        }
    }

    fn check_offset(&mut self, consumer: &ConsumerInfo) {
        let Some(skipped) = &consumer.skipped_offsets else { return };
        let name = &*consumer.spec.queue;
        let summary = format!(
            "{} waits for offset {} of the stream '{name}', whose next message will have offset {}. \
             It will miss {}.",
            Process::from(&*consumer.party),
            skipped.end,
            skipped.start,
            counted(skipped.end - skipped.start, "message")
        );
        let cure = "It remembers its place in an earlier stream of that name, which was deleted or \
                    was on another broker. Restart that process, so that it begins at the end.";
        self.find(Fault::StreamOffsetPastEnd, name, summary, cure);
    }

    fn check_reply_queues(&mut self) {
        let mut readers = HashMap::<_, Vec<&Arc<Party>>>::default();
        for consumer in
            self.survey.consumers.iter().filter(|it| it.spec.queue.starts_with(REPLY_PREFIX))
        {
            readers.entry(&*consumer.spec.queue).or_default().push(&consumer.party);
        }
        for (name, parties) in readers {
            let is_oslo = parties.iter().any(|party| party.pid.is_some())
                || self.queues.get(name).is_some_and(|queue| queue.carries_oslo);
            if let Some(other) = parties.iter().find(|it| is_oslo && !Arc::ptr_eq(it, parties[0])) {
                let [first, second] = [parties[0], other].map(|party| Process::from(&**party));
                let summary = format!(
                    "The reply queue '{name}' is shared by {first} and {second}, so each takes \
                     replies that the other waits for."
                );
                self.find(Fault::SharedReplyQueue, name, summary, SHARED_REPLY_QUEUE_CURE);
            }
        }
    }

    /// Reports what happened lately, unless the vhost shows that it has been put right
    fn check_complaint(&mut self, complaint: &Complaint, now: Micros) {
        let Complaint { subject, count, by, detail, .. } = complaint;
        let ago = Span::of(now - complaint.at);
        let is_bound = |exchange: &str, key: &str| {
            self.survey.bindings.iter().any(|it| (&*it.source, &*it.routing_key) == (exchange, key))
        };
        match subject {
            Subject::UnroutableCast { exchange, routing_key } if !is_bound(exchange, routing_key) => self.find(
                Fault::UnroutableCasts,
                routing_key,
                format!(
                    "{} to '{routing_key}' on the exchange '{exchange}' reached no queue. The latest \
                     was {detail} from {by}, {ago} ago.",
                    counted(*count, "unroutable cast")
                ),
                "They are lost. Start a server for that topic and host, or correct the name, the \
                 vhost or the control_exchange that the sender uses.",
            ),
            Subject::MissingReplyQueue(name) if !self.queues.contains_key(&**name) => self.find(
                Fault::MissingReplyQueue,
                name,
                format!(
                    "The reply queue '{name}' is missing: {} to reply failed, the latest by {by}, \
                     {ago} ago.",
                    counted(*count, "attempt")
                ),
                "If its caller still runs, restart it, so that it declares the queue again. Check \
                 that no policy or script deletes reply queues.",
            ),
            Subject::Clash(kind, name) if *kind != "queue" || self.queues.contains_key(&**name) => self.find(
                Fault::QueueModeMismatch,
                name,
                format!(
                    "Peers disagree on the queue mode: {by} declared the {kind} '{name}' with another \
                     {detail}. That was refused {}, last {ago} ago.",
                    counted(*count, "time")
                ),
                "Give every service the same amqp_durable_queues, rabbit_quorum_queue, \
                 rabbit_transient_quorum_queue and rabbit_stream_fanout. To change them, stop the \
                 services and delete their queues and exchanges first.",
            ),
            _ => {}
        }
    }
}
