//! The faults of services that leave their calls unanswered.

use super::Examination;
use super::queues::{NO_SERVER_CURE, describe};
use crate::timeouts::{Streak, Whereabouts};
use crate::words::counted;
use crate::{Fault, Micros, Process, SECOND, Span};

/// One slow call is the method's fault, and `why` explains it
const TIMEOUT_COUNT_MIN: u64 = 2;

const STUCK_CURE: &str = "Its threads are stuck or all busy. Look at what that process waits for, \
    such as its database or another service, and restart it if it does not recover. `arneb rpc top` \
    shows which methods are open.";

/// A server that has answered nothing since it accepted some calls, and sends no keep-alives for them
pub(crate) struct Silence {
    pub(crate) server: Process,
    /// Of one of the calls
    pub(crate) routing_key: Box<str>,
    pub(crate) call_count: u64,
    pub(crate) since: Micros,
}

impl Silence {
    /// Calls count once they are this old, which is a third of oslo.messaging's default timeout
    pub(crate) const SPAN_MIN: Micros = 20 * SECOND;
    const CALL_COUNT_MIN: u64 = 3;
}

impl Examination<'_> {
    fn has_found(&self, subject: &str) -> bool {
        self.findings.iter().any(|it| it.subject == subject)
    }

    /// Reports it unless its cause has gone, or has been reported
    pub(super) fn check_streak(&mut self, streak: &Streak, now: Micros) {
        let Streak { routing_key: key, count, method, .. } = streak;
        if self.has_found(key) {
            return;
        }
        let timeouts = format!(
            "{} to '{key}' timed out with none answered since the first. The latest was {method}, {} ago",
            counted(*count, "call"),
            Span::of(now - streak.at)
        );
        let serves = |server: &Process| {
            self.survey.consumers.iter().any(|it| Process::from(&*it.party) == *server)
        };
        let (fault, summary, cure) = match (&streak.whereabouts, self.queues.get(&**key)) {
            (_, Some(queue)) if queue.line.consumer_count == 0 && !queue.line.is_paused => {
                // A server may have come and gone since, as at a restart.
                if queue.line.unread_ms * 1000 < now - streak.at {
                    return;
                }
                let summary =
                    format!("{timeouts}. The queue {}: no server is running.", describe(queue));
                (Fault::NoServer, summary, NO_SERVER_CURE)
            }
            _ if *count < TIMEOUT_COUNT_MIN => return,
            (Whereabouts::Unroutable, None) => (
                Fault::CallsTimeOut,
                format!("{timeouts}, and reached no queue."),
                "Start a server for that topic and host, or correct the name, the vhost or the \
                 control_exchange that the callers use.",
            ),
            (Whereabouts::Backlog, Some(queue))
                if queue.line.is_paused || queue.unacked_count > 0 =>
            {
                (
                    Fault::CallsTimeOut,
                    format!(
                        "{timeouts}, and never left the queue, since its servers take no more."
                    ),
                    STUCK_CURE,
                )
            }
            (Whereabouts::Server(server), _) if serves(server) => {
                (Fault::CallsTimeOut, format!("{timeouts}, and was with {server}."), STUCK_CURE)
            }
            _ => return,
        };
        self.find(fault, key, summary, cure);
    }

    pub(super) fn check_silence(&mut self, silence: &Silence, now: Micros) {
        let Silence { server, routing_key: key, call_count, since } = silence;
        if *call_count >= Silence::CALL_COUNT_MIN && !self.has_found(key) {
            let summary = format!(
                "{server}, which serves '{key}', has answered nothing for {}, and has {} open.",
                Span::of(now - since),
                counted(*call_count, "call")
            );
            self.find(Fault::CallsTimeOut, key, summary, STUCK_CURE);
        }
    }
}
