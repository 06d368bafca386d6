//! Tells a transcript again to another leader.
//!
//! | What the old leader had | Becomes |
//! |---|---|
//! | channels, their modes, prefetch, credit, wills and groups, consumers | set up again |
//! | deliveries | void: settling one does nothing |
//! | a publish that the bookmark covers | confirmed or, if it is doubtful, refused |
//! | any other publish | sent again, and marked, since the old leader may have delivered it |
//! | a request with no reply yet | sent again, unless it may have run and is not safe to repeat: that closes its channel |
//! | an open transaction | closes its channel |
//! | an exclusive queue | closes the client |

use std::collections::BTreeSet;
use std::mem;

use arneb_core::{Bookmark, QueueSpec};
use arneb_engine::{Action, Command, Confirm, Event, Failure, Request, Sink};
use foldhash::HashSet;

use super::{Phase, Sent, Transcript, is_close_channel};
use crate::feeder::weigh;

/// What becomes of a command that was sent
enum Fate {
    Done,
    Answer { is_refused: bool },
    Repeat,
    CloseChannel,
}

impl Transcript {
    /// Notes that the leader's client is gone, with all that it has not told yet
    pub(crate) fn interrupt(&mut self, sink: &mut impl Sink) {
        if self.standing.owns_queue {
            return self.handle_event(Event::Closed(Failure::ExclusiveQueuesLost.into()), sink);
        }
        if self.is_blocked {
            self.handle_event(Event::Unblocked, sink);
        }
        let mut in_transaction = BTreeSet::new();
        for (&number, channel) in self.channels.iter_mut() {
            channel.void_tag = channel.last_tag;
            in_transaction.extend(channel.uncommitted_number.map(|_| number));
        }
        let is_settlement = |command: &Command| matches!(command.action, Action::Settle { .. });
        let settling = self.unsent.iter().filter(|it| is_settlement(it)).map(|it| it.channel);
        in_transaction.extend(
            settling.filter(|it| self.channels.get(it).is_some_and(|it| it.is_transactional)),
        );
        for number in in_transaction {
            self.fail_channel(number, 0, "during a transaction", sink);
        }
        self.unsent.retain(|command| !is_settlement(command));
        self.phase = Phase::Interrupted;
        if self.sent.is_empty() {
            self.resume(Bookmark::default(), sink);
        }
    }

    /// Answers what the old leader has committed, and queues the rest for the new one
    pub(super) fn resume(&mut self, bookmark: Bookmark, sink: &mut impl Sink) {
        let mut repeated = Vec::new();
        while let Some(sent) = self.sent.pop_front() {
            let (fate, Sent { confirm_tag: tag, mut command, .. }) =
                (self.fate(&sent, bookmark), sent);
            match (fate, self.channels.get_mut(&command.channel)) {
                (Fate::Answer { is_refused }, Some(channel)) => {
                    channel.confirmed_tag = tag;
                    let confirm = Confirm { tag, multiple: false, is_refused, is_returned: false };
                    sink.handle_event(Event::Confirm { channel: command.channel, confirm });
                }
                (Fate::Repeat, _) => {
                    if let Action::Publish { message, .. } = &mut command.action {
                        *message = message.to_repeat();
                    }
                    repeated.push(command);
                }
                (Fate::CloseChannel, _) => {
                    let why = "during a request that may have been carried out";
                    self.fail_channel(command.channel, command.label, why, sink);
                }
                (Fate::Done | Fate::Answer { .. }, _) => {}
            }
        }
        self.drop_cancelled(&mut repeated);
        let setups = self.channels.iter_mut().flat_map(|(&number, channel)| {
            channel.restart().into_iter().map(move |request| {
                let action = Action::Request { request: request.into(), wants_reply: false };
                Command { channel: number, label: 0, action }
            })
        });
        let mut commands = Vec::from_iter(setups.chain(repeated));
        let earlier_count = commands.len();
        commands.extend(mem::take(&mut self.unsent));
        for (at, mut command) in commands.into_iter().enumerate() {
            let channel = self.channels.get(&command.channel);
            if channel.is_none() && command.channel != 0 && !is_close_channel(&command) {
                continue;
            }
            if let (Some(channel), Action::Request { request, wants_reply }) =
                (channel, &mut command.action)
            {
                // An unsent one may be left from a failover just before this one.
                let is_replay =
                    matches!(**request, Request::ReopenChannel { .. } | Request::ConsumeAgain(_));
                channel.adapt(request, is_replay || at < earlier_count && !*wants_reply);
            }
            self.unsent.push_back(command);
        }
        (self.phase, self.bytes) = (Phase::Sending, self.unsent.iter().map(weigh).sum());
    }

    /// A consumer that its client takes for cancelled must get nothing more, so it is not started again
    fn drop_cancelled(&mut self, repeated: &mut Vec<Command>) {
        let mut cancelled = HashSet::default();
        repeated.reverse();
        repeated.retain(|command| {
            let Action::Request { request, wants_reply: false } = &command.action else {
                return true;
            };
            match &**request {
                Request::Cancel { tag } => _ = cancelled.insert((command.channel, tag.clone())),
                Request::Consume(spec)
                | Request::ConsumeAgain(spec)
                | Request::ConsumeReplies { spec, .. } => {
                    return !cancelled.remove(&(command.channel, spec.tag.clone()));
                }
                _ => {}
            }
            true
        });
        repeated.reverse();
        for (number, tag) in cancelled {
            self.channels.get_mut(&number).into_iter().for_each(|channel| _ = channel.cancel(&tag));
        }
    }

    fn fate(
        &self,
        &Sent { number, confirm_tag, is_answered, ref command }: &Sent,
        bookmark: Bookmark,
    ) -> Fate {
        let is_committed = number <= self.standing.committed;
        let is_begun = number <= bookmark.begun;
        let has_succeeded = is_begun && number > bookmark.doubtful;
        let Action::Request { request, wants_reply } = &command.action else {
            let confirmed_tag =
                self.channels.get(&command.channel).map_or(0, |it| it.confirmed_tag);
            return match confirm_tag {
                0 if is_committed || is_begun => Fate::Done,
                0 => Fate::Repeat,
                _ if confirm_tag <= confirmed_tag => Fate::Done,
                _ if is_begun => Fate::Answer { is_refused: !has_succeeded },
                _ => Fate::Repeat,
            };
        };
        match request.is_safe_to_repeat() {
            _ if lives_in_client(request) => Fate::Repeat,
            // A reply to a change of the topology has waited for its commit.
            _ if is_answered || !wants_reply && is_committed => Fate::Done,
            true if !wants_reply && has_succeeded && !may_concern_exclusive_queue(request) => {
                Fate::Done
            }
            false if is_begun => Fate::CloseChannel,
            _ => Fate::Repeat,
        }
    }

    fn fail_channel(&mut self, channel: u16, label: u32, when: &'static str, sink: &mut impl Sink) {
        let failure = Failure::Failover(when).into();
        self.handle_event(Event::Failed { channel, label, failure }, sink);
    }
}

/// Whether a request's effect goes with the leader's client, however long ago it was made
fn lives_in_client(request: &Request) -> bool {
    matches!(
        request,
        Request::OpenChannel
            | Request::ReopenChannel { .. }
            | Request::SelectConfirms
            | Request::SelectTransactions
            | Request::SetPrefetch { .. }
            | Request::SetCredit(_)
            | Request::SelectSequences
            | Request::SetWill(_)
            | Request::Join { .. }
            | Request::Consume(_)
            | Request::ConsumeAgain(_)
            | Request::ConsumeReplies { .. }
            | Request::Cancel { .. }
    )
}

/// No bookmark speaks for such a request, since an exclusive queue is never committed
fn may_concern_exclusive_queue(request: &Request) -> bool {
    matches!(
        request,
        Request::DeclareQueue { spec: QueueSpec { exclusive: true, .. }, .. }
            | Request::Bind(_)
            | Request::Unbind(_)
    )
}
