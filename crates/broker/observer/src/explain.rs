//! A call's verdict in plain words: what happened, when, which process, and what to check next.

use arneb_core::{Party, Reason};

use crate::hop::{Delivery, Dropped, Fate, Hop, Name};
use crate::words::{counted, milliseconds, timestamp};
use crate::{Coverage, Explanation, HopReport, Micros, NEVER, Process, Span, Step, Verdict};

const MORE_MEMORY: &str = "give the observer more memory with --observer-memory";

pub(crate) struct Story<'a> {
    pub(crate) hop: &'a Hop,
    pub(crate) now: Micros,
    pub(crate) server_left_at: Option<Micros>,
}

fn who(party: &Party) -> Process {
    party.into()
}

impl Story<'_> {
    pub(crate) fn of_unseen_call(msg_id: &str, window: Coverage) -> Explanation {
        let Coverage { since, failures_since, last_gap_at, .. } = &window;
        let mut summary = format!(
            "No call with this id is known. The broker remembers every call since {since}, and \
             every failed one since {failures_since}."
        );
        summary.extend(last_gap_at.iter().map(|at| format!(" It has missed some, last at {at}.")));
        let advice = format!(
            "Check that the caller uses this broker, and that you may monitor its vhost. If the \
             call is older than that, {MORE_MEMORY}."
        );
        let (verdict, msg_id) = (Verdict::Unknown, msg_id.into());
        Explanation { verdict, msg_id, summary, advice, steps: Vec::new(), call: None, window }
    }

    pub(crate) fn tell(&self, call: HopReport, window: Coverage) -> Explanation {
        let verdict = call.verdict.unwrap_or(Verdict::Unknown);
        let (summary, advice) = match verdict {
            Verdict::Answered => self.answered(),
            Verdict::Pending => self.pending(),
            Verdict::Unroutable => self.unroutable(),
            Verdict::ExpiredInQueue => self.expired(),
            Verdict::NotAcked => self.not_acked(),
            Verdict::ServerGone => self.server_gone(),
            Verdict::NoReply | Verdict::LateReply => self.slow(),
            Verdict::ReplyUnroutable => self.reply_unroutable(),
            Verdict::ReplyMisdelivered => self.reply_misdelivered(),
            Verdict::Unknown => (
                "The observer has missed some traffic since this call was sent, so it cannot tell \
                 what became of it. The steps that it did see may not be all."
                    .into(),
                format!("If this happens often, {MORE_MEMORY}."),
            ),
        };
        let (msg_id, steps) = (self.hop.name(Name::MsgId).into(), self.steps(verdict));
        Explanation { verdict, msg_id, summary, advice, steps, call: Some(call), window }
    }

    fn after(&self, at: Micros) -> Span {
        Span::of(at.saturating_sub(self.hop.sent_at))
    }

    fn server(&self) -> String {
        self.hop.delivery.as_ref().map_or("The server".into(), |it| who(&it.to).to_string())
    }

    fn reply_time(&self) -> Span {
        self.after(self.hop.reply().map_or(self.now, |reply| reply.sent_at))
    }

    /// How to find the call in a server's log
    fn log_hint(&self) -> String {
        match self.hop.name(Name::RequestId) {
            "" => format!("from {} on", timestamp(self.hop.sent_at)),
            request_id => format!("for {request_id}"),
        }
    }

    fn answered(&self) -> (String, String) {
        let (server, time, caller) = (self.server(), self.reply_time(), who(&self.hop.sender));
        match self.hop.reply().and_then(|reply| reply.failure.as_deref()) {
            Some(class) => (
                format!("{server} answered in {time}, with the exception {class}."),
                format!("The messaging worked. Search that server's log {}.", self.log_hint()),
            ),
            None => (
                format!("{server} answered in {time}, and the reply was delivered to {caller}."),
                "The messaging worked, so there is nothing to check here.".into(),
            ),
        }
    }

    fn pending(&self) -> (String, String) {
        let (hop, server) = (self.hop, self.server());
        let state = match &hop.delivery {
            _ if hop.reply().is_some() => "The reply waits in the caller's queue".into(),
            Some(Delivery { acked_at: Some(_), .. }) => format!("{server} is working on it"),
            Some(Delivery { returned_at: None, .. }) => {
                format!("{server} has yet to acknowledge it")
            }
            _ => format!("It waits in the queue '{}', {}", hop.name(Name::Queue), self.line()),
        };
        let advice = match hop.deadline() {
            NEVER => "It has no timeout, so its caller may wait for ever.".into(),
            at => format!("Ask again: its caller gives up in {}.", Span::of(at - self.now)),
        };
        (format!("The call was sent {} ago. {state}.", self.after(self.now)), advice)
    }

    fn unroutable(&self) -> (String, String) {
        let [exchange, key] = [Name::Exchange, Name::RoutingKey].map(|name| self.hop.name(name));
        (
            format!("No queue is bound to '{key}' on the exchange '{exchange}', so no server got it."),
            "A server binds its queues as it starts. Check that it has run, that the topic and the \
             host's name are spelled as it has them, and that both sides use the same vhost and \
             control_exchange."
                .into(),
        )
    }

    /// Ends a sentence about its queue
    fn line(&self) -> String {
        let (seen_at, line) = self.hop.line;
        let ahead = counted(self.hop.ahead_count, "message");
        match line.consumer_count {
            0 if line.is_paused => format!("whose server was taking no more, behind {ahead}"),
            0 => {
                let since = timestamp(seen_at.saturating_sub(line.unread_ms * 1000));
                format!("which had no consumer since {since}")
            }
            count => format!("behind a backlog of {ahead} for {}", counted(count, "consumer")),
        }
    }

    fn expired(&self) -> (String, String) {
        let (queue, (_, line)) = (self.hop.name(Name::Queue), self.hop.line);
        let summary = match self.hop.dropped.filter(|&(at, _)| at <= self.hop.deadline()) {
            Some((_, Dropped::Refused | Dropped::Died(Reason::Overflowed))) => {
                format!(
                    "A length limit dropped the call from the queue '{queue}', {}.",
                    self.line()
                )
            }
            Some((_, Dropped::Cleared)) => {
                format!("The call was purged or deleted with the queue '{queue}', {}.", self.line())
            }
            _ => format!("The call's time ran out in the queue '{queue}', {}.", self.line()),
        };
        let advice = if line.consumer_count == 0 && !line.is_paused {
            format!(
                "Start the service that serves '{queue}', or see why it cannot reach the broker."
            )
        } else {
            "Its servers take calls more slowly than they come. `arneb rpc doctor` shows whether one \
             is frozen; if none is, add workers."
                .into()
        };
        (summary, advice)
    }

    fn not_acked(&self) -> (String, String) {
        let server = self.server();
        match self.hop.dropped {
            Some((_, Dropped::Died(Reason::Rejected | Reason::DeliveryLimit))) => (
                format!("The call was delivered to {server}, which rejected it."),
                format!("Search that server's log {}.", self.log_hint()),
            ),
            _ => (
                format!(
                    "The call was delivered to {server}, which never acknowledged it. A healthy \
                     server does so at once: this one is frozen or cut off."
                ),
                "See whether that process is stopped, swapping or stuck in a blocking call, and \
                 whether the network to it is up."
                    .into(),
            ),
        }
    }

    fn server_gone(&self) -> (String, String) {
        let left_at = self.server_left_at.unwrap_or(self.now);
        (
            format!(
                "{} acknowledged the call, and its connection closed {} after the call was sent, \
                 with no reply. An acknowledged call is not delivered again.",
                self.server(),
                self.after(left_at)
            ),
            format!(
                "Look for a crash, a restart or an out-of-memory kill of that process at {}. The \
                 work may be half done.",
                timestamp(left_at)
            ),
        )
    }

    fn slow(&self) -> (String, String) {
        let (hop, deadline) = (self.hop, self.hop.deadline());
        let others_count = hop.call.as_ref().map_or(0, |call| call.others_count);
        let (server, others) = (self.server(), counted(others_count, "other call"));
        let (time, patience) = (self.reply_time(), self.after(deadline));
        let mut summary = match hop.reply() {
            Some(_) => {
                format!("{server} answered after {time}, but the caller gave up after {patience}.")
            }
            None => format!(
                "{server} acknowledged the call and has not answered in {time}. The caller gave up \
                 after {patience}."
            ),
        };
        if hop.call.as_ref().is_some_and(|call| call.was_held_up_by_replies) {
            let besides =
                if others_count > 0 { format!(", and had {others} open") } else { "".into() };
            summary +=
                &format!(" That server was retrying replies to missing reply queues{besides}.");
            let advice = "Each such reply holds a thread for up to a minute. `arneb rpc doctor` names \
                          the queues. The server recovers once it has given up on them.";
            return (summary, advice.into());
        }
        summary += &format!(" That server had {others} open.");
        let acked_at = hop.delivery.as_ref().and_then(|delivery| delivery.acked_at);
        let advice = match acked_at.filter(|&at| at - hop.sent_at > (deadline - hop.sent_at) / 2) {
            Some(at) => format!(
                "It took {} just to accept the call, so it was frozen or behind. See what held it up.",
                self.after(at)
            ),
            None => format!(
                "The method is slow, or waits for a thread. Search that server's log {}, and compare \
                 rpc_response_timeout with the latencies in `arneb rpc top`.",
                self.log_hint()
            ),
        };
        (summary, advice)
    }

    fn reply_unroutable(&self) -> (String, String) {
        let state = match self.hop.reply().map(|reply| &reply.fate) {
            Some(Fate::Unroutable) => "the reply queue is gone",
            Some(Fate::Taken { .. }) => {
                "the caller was too slow, frozen or cut off to read its reply queue"
            }
            _ => "nobody was reading the reply queue",
        };
        let (server, time) = (self.server(), self.reply_time());
        (
            format!(
                "{server} answered in {time}, but {state}: '{}'.",
                self.hop.name(Name::ReplyQueue)
            ),
            format!(
                "See whether the caller, {}, has ended or lost its connection. If it still runs, \
                 restart it, so that it declares and reads its reply queue again.",
                who(&self.hop.sender)
            ),
        )
    }

    fn reply_misdelivered(&self) -> (String, String) {
        let taker = match self.hop.reply().map(|reply| &reply.fate) {
            Some(Fate::Taken { by, .. }) => who(by).to_string(),
            _ => "another process".into(),
        };
        (
            format!(
                "{} answered in {}, but {taker} took the reply from '{}', and not the caller, {}.",
                self.server(),
                self.reply_time(),
                self.hop.name(Name::ReplyQueue),
                who(&self.hop.sender)
            ),
            SHARED_REPLY_QUEUE_CURE.into(),
        )
    }

    fn steps(&self, verdict: Verdict) -> Vec<Step> {
        let (hop, deadline) = (self.hop, self.hop.deadline());
        let [method, key] = [Name::Method, Name::RoutingKey].map(|name| hop.name(name));
        let mut steps =
            vec![(hop.sent_at, format!("{} called {method} on {key}", who(&hop.sender)))];
        let mut add = |at: Option<Micros>, what: &str| steps.extend(at.map(|at| (at, what.into())));
        if let Some(Delivery { at, to, count, acked_at, returned_at }) = &hop.delivery {
            let again = if *count > 1 { format!(", as attempt {count}") } else { String::new() };
            add(Some(*at), &format!("delivered to {}{again}", who(to)));
            add(*acked_at, "acknowledged");
            add(*returned_at, "given back unacknowledged");
            add(
                self.server_left_at.filter(|_| hop.reply().is_none()),
                "the server's connection closed",
            );
        }
        add(hop.call.as_ref().and_then(|call| call.heard_at), "the latest keep-alive");
        add(hop.dropped.map(|(at, _)| at), "dropped by the queue");
        if let Some(reply) = hop.reply() {
            let raised = reply.failure.as_ref().map(|class| format!("replied with {class}"));
            add(Some(reply.sent_at), raised.as_deref().unwrap_or("replied"));
            if let Fate::Taken { at, by, .. } = &reply.fate {
                add(Some(*at), &format!("the reply was delivered to {}", who(by)));
            }
        }
        let has_passed = deadline < self.now && verdict != Verdict::Answered;
        add(has_passed.then_some(deadline), "the deadline passed");
        steps.sort_by_key(|&(at, _)| at);
        let step = |(at, what)| Step {
            at: timestamp(at),
            offset_ms: milliseconds(at - hop.sent_at),
            what,
        };
        steps.into_iter().map(step).collect()
    }
}

pub(crate) const SHARED_REPLY_QUEUE_CURE: &str = "Each process needs a reply queue of its own. With \
    use_queue_manager, give each service its own hostname and processname, and share /dev/shm among \
    its workers. Otherwise look for a fork after the first call. Then restart both.";
