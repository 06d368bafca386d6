//! The faults of queues that have no consumer.

use arneb_core::{Destination, QueueInfo, QueueType};
use arneb_oslo::Priority;
use foldhash::{HashMap, HashSet};

use super::{BUSY_MS, Examination, Survey};
use crate::tracker::FANOUT_SUFFIX;
use crate::words::counted;
use crate::{Fault, Span};

/// A service needs up to this long to restart, or to find a broker that has restarted or failed over
const GRACE_MS: u64 = 25_000;
/// Every service that is killed leaves a fanout queue behind, which is harmless until it holds this many
const ORPHANED_COUNT_MAX: u64 = 1000;

pub(super) const NO_SERVER_CURE: &str = "Start the service, or see why it cannot reach the broker. \
    If its host is gone for good, remove it from the cloud's list of services and delete the queue.";

/// What oslo.messaging uses a queue for
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role<'a> {
    /// All servers of a topic share it
    Topic,
    /// That of one host. These two have their topic
    Host(&'a str),
    Fanout(&'a str),
    Notifications,
}

pub(super) fn roles<'a>(
    survey: &'a Survey,
    queues: &HashMap<&str, &QueueInfo>,
) -> HashMap<&'a str, Role<'a>> {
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
        if let Some(topic) = exchange.strip_suffix(FANOUT_SUFFIX)
            && queue.starts_with(exchange)
        {
            roles.insert(queue, Role::Fanout(topic));
        } else if own_keys.contains(&(exchange, key)) {
            // A server declares `topic` and `topic.server`, which shows even after a restart.
            let mut prefixes = key.match_indices('.').map(|(at, _)| &key[..at]);
            let topic = prefixes.find(|topic| own_keys.contains(&(exchange, *topic)));
            if topic.is_none() && is_notification_key(key) {
                roles.insert(queue, Role::Notifications);
            } else if let Some(topic) = topic.filter(|_| key == queue) {
                roles.insert(queue, Role::Host(topic));
                roles.entry(topic).or_insert(Role::Topic);
            } else if key == queue && queues.get(queue).is_some_and(|it| it.carries_oslo) {
                roles.insert(queue, Role::Topic);
            }
        }
    }
    roles
}

fn is_notification_key(key: &str) -> bool {
    let suffix = key.rsplit_once('.').map_or("", |(_, suffix)| suffix);
    Priority::ALL.iter().any(|priority| priority.as_str() == suffix)
}

/// A stream needs no consumer, since it keeps what has been read too and trims itself
fn is_abandoned(queue: &QueueInfo) -> bool {
    let patience_ms = if queue.line.is_paused { BUSY_MS } else { GRACE_MS };
    queue.line.consumer_count == 0
        && queue.line.unread_ms >= patience_ms
        && queue.kind != QueueType::Stream
}

pub(super) fn describe(queue: &QueueInfo) -> String {
    let (count, span) = (queue.line.ready_count, Span(queue.line.unread_ms as f64));
    format!("holds {} and has had no consumer for {span}", counted(count, "message"))
}

impl Examination<'_> {
    pub(super) fn check_queues(&mut self) {
        let with_role = |queue| Some((queue, *self.roles.get(name_of(queue))?));
        let queues = Vec::from_iter(self.survey.queues.iter().filter_map(with_role));
        // The topics whose servers have all come back, so that their orphans are only left over.
        let mut whole_topics = HashSet::from_iter(queues.iter().filter_map(|it| match *it {
            (queue, Role::Fanout(topic)) if !is_abandoned(queue) => Some(topic),
            _ => None,
        }));
        let abandoned = Vec::from_iter(queues.into_iter().filter(|(queue, _)| is_abandoned(queue)));
        for &(_, role) in &abandoned {
            if let Role::Host(topic) = role {
                whole_topics.remove(topic);
            }
        }
        for (queue, role) in abandoned {
            let count_max = match role {
                Role::Fanout(topic) if whole_topics.contains(topic) => ORPHANED_COUNT_MAX,
                _ => 0,
            };
            if queue.line.ready_count > count_max || matches!(role, Role::Host(_)) {
                self.report_abandoned(queue, role);
            }
        }
    }

    fn report_abandoned(&mut self, queue: &QueueInfo, role: Role<'_>) {
        let (name, state) = (name_of(queue), describe(queue));
        match role {
            Role::Topic => self.find(
                Fault::NoServer,
                name,
                format!("The topic queue '{name}' {state}: no server is running."),
                NO_SERVER_CURE,
            ),
            Role::Host(topic) => self.find(
                Fault::NoServer,
                name,
                format!(
                    "The queue '{name}' {state}: no server of '{topic}' is running on the host '{}'.",
                    &name[topic.len() + 1..]
                ),
                NO_SERVER_CURE,
            ),
            Role::Fanout(_) => self.find(
                Fault::OrphanedFanoutQueue,
                name,
                format!("The fanout queue '{name}' is orphaned: it {state}, and gets every fanout."),
                "Its server ended without deleting it. Delete it with `arneb ctl delete_queue`, or \
                 lower rabbit_transient_queues_ttl. With rabbit_stream_fanout there are none to orphan.",
            ),
            Role::Notifications => self.find(
                Fault::UnreadNotifications,
                name,
                format!("Nobody reads the notifications in '{name}': it {state}."),
                "Start the listener. If none is wanted, set driver = noop under \
                 [oslo_messaging_notifications] in the senders and delete the queue, or bound it \
                 with a message-ttl or max-length policy.",
            ),
        }
    }
}

fn name_of(queue: &QueueInfo) -> &str {
    &queue.spec.name
}
