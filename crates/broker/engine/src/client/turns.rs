//! One turn of a client: its commands under the vhost's lock, and then the events that came of them.

use std::cell::Cell;
use std::ops::ControlFlow;
use std::task::Poll;

use arneb_core::{ChangeNumber, ChannelKey, Output, Published, Refusal};
use litemap::LiteMap;

use super::command::Promise;
use super::requests::Running;
use super::rights::Denial;
use super::{Channel, Client, Event, Failure, Progress, Queued, Request, Sink, Step, spent};
use crate::vhost::Turn;

/// What a turn costs beside its commands, in the vhost's units of work
const TURN_WORK: usize = 4;

thread_local! {
    static SPARE_OUTPUTS: Cell<Vec<Output>> = const { Cell::new(Vec::new()) };
}

/// Why a turn ends before its allowance or its commands do
enum Stop {
    /// The next command is resumable, and has been put back
    Pending,
    Complete(Complete),
}

/// A request that has been carried out
struct Complete {
    channel: u16,
    label: u32,
    running: Box<Running>,
    /// How many of the turn's outputs come before its event
    output_count: usize,
}

/// `None` if the channel has failed, so that its command is dropped
#[inline(always)]
fn open_channel(
    channels: &mut LiteMap<u16, Channel>,
    number: u16,
) -> Result<Option<&mut Channel>, Failure> {
    if number == 0 { Err(Failure::NoChannel) } else { Ok(channels.get_mut(&number)) }
}

impl Client {
    #[inline]
    pub(super) fn take_turn(
        &mut self,
        may_run: bool,
        has_room: bool,
        sink: &mut impl Sink,
    ) -> Progress {
        let (vhost, mut outputs) = (self.vhost.clone(), SPARE_OUTPUTS.take());
        let mut turn = vhost.turn("delivering");
        let stop =
            if may_run { self.run_commands(&mut turn, &mut outputs) } else { Some(Stop::Pending) };
        let is_waiting = matches!(stop, Some(Stop::Pending)) && !(may_run && turn.is_turn_spent());
        self.has_stalled_consumers =
            self.key.is_some_and(|key| turn.poll_outputs(key, has_room, &mut outputs));
        if let Some(actor) = &self.actor {
            turn.attribute_announcements(actor);
        }
        let work = TURN_WORK + turn.work_done();
        let complete =
            if self.numbering.is_some() { self.end_numbered_turn(&mut turn) } else { None };
        let receipt = turn.end();

        self.last_change = self.last_change.max(receipt.change);
        complete.into_iter().for_each(|number| self.await_commit_of(number));
        self.assign_confirms(receipt.change);
        let (is_request, work_max) =
            (matches!(stop, Some(Stop::Complete(_))), self.engine.config().internals.work_per_turn);
        let must_yield = self.pacing.handle_turn(receipt, is_request, work, work_max);
        let mut rest = outputs.iter();
        if let Some(Stop::Complete(complete)) = stop {
            rest.by_ref().take(complete.output_count).for_each(|it| self.pass_output(it, sink));
            self.pass_confirms(self.engine.shared().log.committed(), sink);
            self.answer(complete, receipt.change);
        }
        rest.for_each(|output| self.pass_output(output, sink));
        if !outputs.is_empty() {
            spent::keep(&mut outputs);
        }
        SPARE_OUTPUTS.set(outputs);
        match self.queue.is_empty() {
            true if !must_yield => Progress::Idle,
            false if is_waiting => Progress::Waiting,
            _ => Progress::Busy,
        }
    }

    #[inline]
    fn run_commands(&mut self, turn: &mut Turn<'_>, outputs: &mut Vec<Output>) -> Option<Stop> {
        while !turn.is_turn_spent() {
            let Queued { channel, label, step, denial } = self.queue.pop_front()?;
            let denied = denial.as_deref();
            if let Some(question) = denied.and_then(|denial| denial.question(turn)) {
                self.queue.push_front(Queued { channel, label, step, denial });
                self.begin_inquiry(question);
                return Some(Stop::Pending);
            }
            let left = match step {
                Step::Publish { message, mandatory } => {
                    let progress = match self.publishing_key(turn, channel, denied) {
                        Ok(Some(key)) => turn.publish(key, message, mandatory).map_err(Into::into),
                        Ok(None) => {
                            self.note_doubt();
                            continue;
                        }
                        Err(failure) => Err(failure),
                    };
                    match progress {
                        Ok(Poll::Ready(published)) => {
                            self.handle_published(channel, published, mandatory);
                            continue;
                        }
                        progress => progress.map(|_| Some(Step::FinishPublish)),
                    }
                }
                Step::FinishPublish => self.publishing_key(turn, channel, denied).map(|key| {
                    let Some(key) = key else {
                        self.note_doubt();
                        return None;
                    };
                    let progress = turn.finish_publish(key);
                    let progress = progress.map(|it| self.handle_published(channel, it, false));
                    progress.is_pending().then_some(Step::FinishPublish)
                }),
                Step::Settle { tag, multiple, outcome } => {
                    turn.request = "a settlement";
                    let settle =
                        |it: &mut Channel| Ok(turn.settle(it.key, tag, multiple, outcome)?);
                    match open_channel(&mut self.channels, channel)
                        .and_then(|it| it.map(settle).transpose())
                    {
                        Ok(Some(Poll::Ready(())) | None) => continue,
                        settled => settled.map(|_| Some(Step::Settle { tag, multiple, outcome })),
                    }
                }
                Step::Request(running) => {
                    match self.run_request(turn, (channel, label), running, denied, outputs) {
                        Ok(ControlFlow::Break(complete)) => return Some(Stop::Complete(complete)),
                        Ok(ControlFlow::Continue(left)) => Ok(left),
                        Err(failure) => Err(failure),
                    }
                }
            };
            match left {
                Ok(None) => {}
                Ok(Some(step)) => {
                    self.queue.push_front(Queued { channel, label, step, denial });
                    return Some(Stop::Pending);
                }
                Err(failure) => self.fail_channel(channel, label, failure),
            }
        }
        None
    }

    /// The channel for a publish that may begin or go on; `None` as for [`open_channel`]
    #[inline(always)]
    fn publishing_key(
        &mut self,
        turn: &mut Turn<'_>,
        number: u16,
        denial: Option<&Denial>,
    ) -> Result<Option<ChannelKey>, Failure> {
        let Some(channel) = open_channel(&mut self.channels, number)? else { return Ok(None) };
        if let Some(denial) = denial {
            denial.apply(turn)?;
        }
        turn.request = "a publish";
        Ok(Some(channel.key))
    }

    /// Notes the confirm of a publish that is complete
    #[inline(always)]
    fn handle_published(&mut self, number: u16, published: Published, mandatory: bool) {
        if published.is_refused || mandatory && !published.is_routed {
            self.note_doubt();
        }
        if let Some(confirms) = self.channels.get_mut(&number).and_then(|it| it.confirms.as_mut()) {
            if confirms.is_empty() {
                self.confirming.push(number);
            }
            // A leader that has lost its majority must confirm nothing at all.
            let is_journalled = published.is_journalled || self.is_replicated;
            let is_routed = published.is_routed || !mandatory;
            confirms.push(Published { is_journalled, is_routed, ..published });
        }
    }

    /// Continues with what is left of the request, unless that is complete
    fn run_request(
        &mut self,
        turn: &mut Turn<'_>,
        (channel, label): (u16, u32),
        mut running: Box<Running>,
        denial: Option<&Denial>,
        outputs: &mut Vec<Output>,
    ) -> Result<ControlFlow<Complete, Option<Step>>, Failure> {
        let may_lack_channel = matches!(
            running.request,
            Request::OpenChannel | Request::ReopenChannel { .. } | Request::CloseChannel
        );
        if channel != 0 && !may_lack_channel && !self.channels.contains_key(&channel) {
            self.note_doubt();
            return Ok(ControlFlow::Continue(None));
        }
        turn.request = running.request.name();
        denial.filter(|_| running.reply.is_none()).map_or(Ok(()), |denial| denial.apply(turn))?;
        let mut take_outputs = |client: &Self, turn: &mut Turn<'_>| {
            if let Some(key) = client.key {
                turn.poll_outputs(key, false, outputs);
            }
            outputs.len()
        };
        // A reply comes before the deliveries that its request has caused, as a consumer's must.
        let mut output_count = take_outputs(self, turn);
        if self.poll_request(turn, channel, &mut running)?.is_pending() {
            return Ok(ControlFlow::Continue(Some(Step::Request(running))));
        }
        // But a commit's returns come before its end, and nothing comes after a channel's. What
        // is available is counted after the deliveries that new credit has let through.
        if matches!(
            running.request,
            Request::Commit | Request::CloseChannel | Request::SetCredit(_)
        ) {
            output_count = take_outputs(self, turn);
        }
        Ok(ControlFlow::Break(Complete { channel, label, running, output_count }))
    }

    /// Tells the publishes of the last turn which change they wait for
    #[inline]
    fn assign_confirms(&mut self, made: ChangeNumber) {
        let (shared, mut awaited) = (self.engine.shared(), None);
        for number in &self.confirming {
            let confirms = self.channels.get_mut(number).and_then(|it| it.confirms.as_mut());
            if let Some(confirms) = confirms.filter(|confirms| confirms.awaits_turn()) {
                let fence = || shared.commit.fence(shared, made).max(self.last_change);
                confirms.handle_journalled(*awaited.get_or_insert_with(fence));
            }
        }
    }

    #[inline(always)]
    fn pass_output(&mut self, output: &Output, sink: &mut impl Sink) {
        match output {
            Output::Deliver(consumer, delivery) if self.held.is_empty() => {
                sink.handle_delivery(consumer, delivery)
            }
            other => self.pass_rare_output(other.clone(), sink),
        }
    }

    #[inline(never)]
    fn pass_rare_output(&mut self, output: Output, sink: &mut impl Sink) {
        let event = match output {
            Output::Deliver(consumer, delivery) => Event::Deliver(consumer, delivery),
            Output::Return { channel, message } => Event::Return { channel, message },
            Output::Cancel { channel, tag } => Event::Cancelled { channel, tag },
            Output::Drained { channel, available_count } => {
                Event::Drained { channel, available_count }
            }
            Output::Activate { channel, is_active } => Event::Activate { channel, is_active },
            Output::Timeout { channel, timeout_ms } => {
                self.fail_channel(channel, 0, Failure::TimedOut { channel, timeout_ms });
                return self.waker.wake_by_ref();
            }
        };
        self.held.pass(event, sink);
    }

    /// Holds a request's event until what it promises is committed. `made` is its last turn's change
    fn answer(&mut self, Complete { channel, label, running, .. }: Complete, made: ChangeNumber) {
        let Running { request, wants_reply, cause, reply, .. } = *running;
        match request {
            Request::CloseChannel => {
                let was_open = self.forget_channel(channel);
                // A timeout or a lost right may be found twice, or after the client has closed it.
                if !was_open && cause.is_some() && label == 0 && channel != 0 {
                    return;
                }
            }
            Request::Close => {
                (self.channels, self.confirming) = Default::default();
                self.queue.clear();
                self.leave_roster();
            }
            _ => {}
        }
        let reply = reply.expect("the request is complete").into();
        let (event, promise) = match cause.map(Box::new) {
            Some(failure) if matches!(request, Request::Close) => {
                (Event::Closed(failure), Promise::Nothing)
            }
            // A commit that a full queue has refused in part has still made the rest.
            Some(failure) if *failure == Failure::Refused(Refusal::PartialCommit) => {
                (Event::Failed { channel, label, failure }, Promise::OwnChanges)
            }
            Some(failure) => (Event::Failed { channel, label, failure }, Promise::Nothing),
            // A proxy then forgets the publishes, and could not send them again.
            None if matches!(request, Request::Close | Request::CloseChannel)
                && wants_reply
                && self.numbering.is_some()
                && !self.is_under_alarm() =>
            {
                return self.held.push(self.last_change, Event::Reply { channel, label, reply });
            }
            None if wants_reply => {
                (Event::Reply { channel, label, reply }, request.promise(self.is_replicated))
            }
            None => return,
        };
        let shared = self.engine.shared();
        let awaited = match promise {
            Promise::Nothing => ChangeNumber::NONE,
            Promise::Topology => self.vhost.topology_change(),
            Promise::Purge => self.vhost.topology_change().max(self.last_change),
            Promise::OwnChanges => shared.commit.fence(shared, made).max(self.last_change),
            Promise::Everything => self.engine.fence(),
        };
        self.held.push(awaited, event);
    }

    /// Says whether it was open. What it has published is still confirmed, each after its commit
    fn forget_channel(&mut self, number: u16) -> bool {
        let Some(mut channel) = self.channels.remove(&number) else { return false };
        self.confirming.retain(|&other| other != number);
        while let Some(confirms) = &mut channel.confirms
            && let Some(awaited) = confirms.awaited()
            && let Some(confirm) = confirms.poll(awaited)
        {
            self.held.push(awaited, Event::Confirm { channel: number, confirm });
        }
        self.recount_channels();
        true
    }
}
