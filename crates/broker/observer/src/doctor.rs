//! The known faults of an OpenStack cloud's messaging, each with its cure.
//!
//! Other applications may share the vhost, so a queue is judged only if it has carried
//! oslo.messaging's messages or is named and bound as that library does it.

use std::sync::Arc;

use arneb_core::{
    Binding, ConsumerInfo, Destination, ExchangeInfo, Held, Party, QueueInfo, QueueType,
};
use arneb_oslo::Priority;
use foldhash::{HashMap, HashSet};

use crate::complaints::{Complaint, Subject};
use crate::explain::SHARED_REPLY_QUEUE_CURE;
use crate::tracker::{FANOUT_SUFFIX, REPLY_PREFIX};
use crate::words::counted;
use crate::{Fault, Finding, Micros, Process, Span};

/// Servers and callers acknowledge on receipt, so this long is frozen; less, if a call's time is up
const FROZEN_MS: u64 = 5_000;
/// Listeners acknowledge after their work, and Arneb's own servers pause while they are full
const BUSY_MS: u64 = 300_000;
/// A server declares before it consumes, and needs a moment to come back to a new leader
const GRACE_MS: u64 = 2_000;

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

/// What oslo.messaging uses a queue for
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Topic,
    Fanout,
    Notifications,
}

struct Examination<'a> {
    survey: &'a Survey,
    queues: HashMap<&'a str, &'a QueueInfo>,
    roles: HashMap<&'a str, Role>,
    findings: Vec<Finding>,
}

/// The gravest kinds first
pub(crate) fn examine(survey: &Survey, complaints: &[Complaint], now: Micros) -> Vec<Finding> {
    let queues = survey.queues.iter().map(|queue| (&*queue.spec.name, queue)).collect();
    let roles = roles(survey, &queues);
    let mut examination = Examination { survey, queues, roles, findings: Vec::new() };
    survey.queues.iter().for_each(|queue| examination.check_queue(queue));
    examination.check_consumers();
    examination.check_reply_queues();
    complaints.iter().for_each(|complaint| examination.check_complaint(complaint, now));
    examination.findings.sort_by(|a, b| (a.fault, &a.subject).cmp(&(b.fault, &b.subject)));
    examination.findings
}

fn roles<'a>(survey: &'a Survey, queues: &HashMap<&str, &QueueInfo>) -> HashMap<&'a str, Role> {
    let bound = survey.bindings.iter().filter_map(|binding| match &binding.destination {
        Destination::Queue(queue) => Some((&*binding.source, &*binding.routing_key, &**queue)),
        Destination::Exchange(_) => None,
    });
    let topics = survey.exchanges.iter().filter(|it| &*it.spec.kind == "topic");
    let topics: HashSet<_> = topics.map(|it| &*it.spec.name).collect();
    let is_own =
        |&(exchange, key, queue): &(&str, &str, &str)| key == queue && topics.contains(exchange);
    let own_keys: HashSet<_> = bound.clone().filter(is_own).map(|it| (it.0, it.1)).collect();
    let mut roles = HashMap::default();
    for (exchange, key, queue) in bound {
        if exchange.ends_with(FANOUT_SUFFIX) && queue.starts_with(exchange) {
            roles.insert(queue, Role::Fanout);
        } else if own_keys.contains(&(exchange, key)) {
            // A server declares `topic` and `topic.server`, which shows even after a restart.
            let mut prefixes = key.match_indices('.').map(|(at, _)| &key[..at]);
            let topic = prefixes.find(|topic| own_keys.contains(&(exchange, *topic)));
            if topic.is_none() && is_notification_key(key) {
                roles.insert(queue, Role::Notifications);
            } else if key == queue
                && (topic.is_some() || queues.get(queue).is_some_and(|it| it.carries_oslo))
            {
                roles.extend(topic.into_iter().chain([queue]).map(|name| (name, Role::Topic)));
            }
        }
    }
    roles
}

fn is_notification_key(key: &str) -> bool {
    let suffix = key.rsplit_once('.').map_or("", |(_, suffix)| suffix);
    Priority::ALL.iter().any(|priority| priority.as_str() == suffix)
}

impl Examination<'_> {
    fn find(&mut self, fault: Fault, subject: &str, summary: String, cure: impl Into<String>) {
        let (vhost, subject) = (self.survey.vhost.to_string(), subject.into());
        self.findings.push(Finding { fault, vhost, subject, summary, cure: cure.into() });
    }

    fn check_queue(&mut self, queue: &QueueInfo) {
        let (name, line) = (&*queue.spec.name, queue.line);
        // A stream keeps what has been read too, and trims itself.
        if line.consumer_count > 0
            || line.unread_ms < if line.is_paused { BUSY_MS } else { GRACE_MS }
            || queue.kind == QueueType::Stream
        {
            return;
        }
        let state = format!(
            "holds {} and has had no consumer for {}",
            counted(line.ready_count, "message"),
            Span(line.unread_ms as f64)
        );
        match self.roles.get(name) {
            Some(Role::Topic) if line.ready_count > 0 => self.find(
                Fault::NoServer,
                name,
                format!("The topic queue '{name}' {state}: no server is running."),
                "Start the service, or see why it cannot reach the broker. If its host is gone for \
                 good, remove it from the cloud's list of services and delete the queue.",
            ),
            // The queue manager's names, which have colons, are used again at the next start.
            Some(Role::Fanout) if line.ready_count > 0 || !name.contains(':') => self.find(
                Fault::OrphanedFanoutQueue,
                name,
                format!("The fanout queue '{name}' is orphaned: it {state}, and gets every fanout."),
                "Its server ended without deleting it. Delete it with `arneb ctl delete_queue`, or \
                 lower rabbit_transient_queues_ttl. With rabbit_stream_fanout there are none to orphan.",
            ),
            Some(Role::Notifications) if line.ready_count > 0 => self.find(
                Fault::UnreadNotifications,
                name,
                format!("Nobody reads the notifications in '{name}': it {state}."),
                "Start the listener. If none is wanted, set driver = noop under \
                 [oslo_messaging_notifications] in the senders and delete the queue, or bound it \
                 with a message-ttl or max-length policy.",
            ),
            _ => {}
        }
    }

    fn check_consumers(&mut self) {
        let mut named = HashSet::default();
        for Held { by, queue, held_ms, ttl_ms, unacked_count } in &self.survey.held {
            let name = &*queue.name;
            let patience_ms = match (self.roles.get(name), ttl_ms) {
                (_, Some(ttl_ms)) => FROZEN_MS.min(*ttl_ms),
                _ if name.starts_with(REPLY_PREFIX) => FROZEN_MS,
                _ if by.acks_casts_late => continue,
                (Some(Role::Topic | Role::Fanout), _) => FROZEN_MS,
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
