//! The one way into a vhost, for every protocol.

mod admission;
mod buffers;
mod command;
mod confirms;
mod doorbell;
mod event;
mod failure;
mod held;
mod outsiders;
mod pacing;
mod peek;
mod proxied;
mod requests;
mod rights;
mod spent;
mod turns;
mod visit;

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use arneb_auth::Grants;
use arneb_core::{ChangeNumber, ChannelKey, ConnectionKey, Message, Outcome};
use litemap::LiteMap;

pub use buffers::{Account, Buffers};
pub use command::{Action, Command, Request};
use confirms::Confirms;
pub(crate) use doorbell::Doorbell;
pub use event::{Confirm, Event, Reply, Sink};
pub use failure::Failure;
use held::Held;
use outsiders::Inquiry;
use pacing::Pacing;
pub use peek::Peeked;
use proxied::Numbering;
pub use proxied::{Proxied, Standing};
use requests::Running;
use rights::Denial;
pub use visit::Visit;

use crate::signal::WaiterId;
use crate::{Connection, ConnectionState, Engine, VhostHandle};

/// One client of one vhost, whatever protocol it speaks
///
/// # Driving it
///
/// 1. Make it with [`Engine::open`], which takes the waker of the task that drives it.
/// 2. [`Self::submit`] commands. That only queues them, so submit all that have arrived.
/// 3. Call [`Self::poll`] after that, after each wake-up, and when the socket has room again. It
///    takes one turn at most, and says when to call it next.
/// 4. Submit no more until that has returned [`Progress::Idle`], or the queue has no bound.
/// 5. Tell [`Self::count_buffers`] and [`Self::poll_unfinished`] what the protocol holds in memory.
/// 6. End with [`Request::Close`], or drop it. Either requeues what it has not settled.
pub struct Client {
    engine: Engine,
    is_replicated: bool,
    vhost: Arc<VhostHandle>,
    /// `None` once it has begun to close
    key: Option<ConnectionKey>,
    /// `None` for the operator
    grants: Option<Grants>,
    /// What a backend has been asked for the command at the front of `queue`
    inquiry: Option<Box<Inquiry>>,
    /// Whom announcements name
    actor: Option<Arc<str>>,
    /// `None` for a visit, which is not listed, counts against no limit and owns no queue
    connection: Option<Arc<Connection>>,
    id: WaiterId,
    doorbell: Arc<Doorbell>,
    /// Rings the doorbell
    waker: Waker,

    queue: VecDeque<Queued>,
    channels: LiteMap<u16, Channel>,
    /// The channels with publishes that have not been answered
    confirming: Vec<u16>,
    held: Held,
    pacing: Pacing,
    account: Account,
    /// Set if it was opened for a proxy
    numbering: Option<Box<Numbering>>,
    /// The connection whose client id it has taken over. Its commands wait until that has left
    predecessor: Option<Arc<Connection>>,
    /// The last change that one of its turns has made
    last_change: ChangeNumber,
    /// Whether consumers wait in the vhost for the socket to have room
    has_stalled_consumers: bool,
}

/// When to call [`Client::poll`] again
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// No command is left. After the next command or wake-up
    Idle,
    /// Commands wait for the disk. After the next wake-up
    Waiting,
    /// It has had its share of the thread. After the other tasks have run
    Busy,
}

struct Channel {
    key: ChannelKey,
    confirms: Option<Confirms>,
    is_transactional: bool,
}

/// A command that has been submitted, and is not complete
struct Queued {
    channel: u16,
    label: u32,
    step: Step,
    /// What the user's rights say against it
    denial: Option<Box<Denial>>,
}

/// An [`Action`], with how far it has come
// A whole word for the tag keeps the fields aligned, so that moving one does not stall the CPU.
#[repr(u64)]
enum Step {
    Publish {
        message: Message,
        mandatory: bool,
    },
    /// The rest of a publish that has more queues than one turn can serve
    FinishPublish,
    Settle {
        tag: u64,
        multiple: bool,
        outcome: Outcome,
    },
    Request(Box<Running>),
}

thread_local! {
    /// Lent to whichever client runs on this thread, so that an idle one owns no large buffer
    static SPARE_QUEUE: Cell<VecDeque<Queued>> = const { Cell::new(VecDeque::new()) };
}

impl Client {
    /// Its entry in the engine's listings
    pub fn connection(&self) -> Option<&Arc<Connection>> {
        self.connection.as_ref()
    }

    /// Whether an alarm blocks publishers, so that any wait may last
    pub fn is_under_alarm(&self) -> bool {
        self.engine.alarms().reason().is_some()
    }

    /// Queues a command. The user's rights are checked here, so that no turn has to
    #[inline(always)]
    pub fn submit(&mut self, Command { channel, label, action }: Command) {
        if self.key.is_none() {
            return;
        }
        if self.queue.capacity() == 0 {
            self.queue = SPARE_QUEUE.take();
        }
        let step = match action {
            Action::Publish { message, mandatory } => {
                spent::drop_one();
                Step::Publish { message, mandatory }
            }
            Action::Settle { tag, multiple, outcome } => Step::Settle { tag, multiple, outcome },
            Action::Request { request, wants_reply } => {
                Step::Request(Running::new(*request, wants_reply))
            }
        };
        // Checked in its place, since a copy of a step just made costs more than the check.
        let queued = self.queue.push_back_mut(Queued { channel, label, step, denial: None });
        queued.denial = self.grants.as_ref().and_then(|grants| rights::check(grants, &queued.step));
        if let Some(numbering) = &mut self.numbering {
            numbering.handle_submit(&queued.step);
            // It was admitted on its proxy's node.
            if let Step::Publish { message, .. } = &queued.step
                && message.size() as u64 > Account::UNADMITTED_BYTES_MAX
            {
                self.pacing.handle_arrival(message.size() as u64);
            }
        }
    }

    /// Takes a turn if there is reason to, and passes on every event that is safe to tell
    ///
    /// `has_room` says that nearly all earlier deliveries are on the wire, and so lets more through.
    #[inline]
    pub fn poll(&mut self, has_room: bool, mut sink: impl Sink) -> Progress {
        let has_rung = self.doorbell.take_ring();
        if has_rung {
            self.review();
        }
        if !self.held.is_empty() {
            self.release(&mut sink);
        }
        let has_room = has_room && self.held.is_empty();
        let may_run =
            !self.queue.is_empty() && !self.is_left_behind() && self.poll_next_command().is_ready();
        let has_outputs =
            self.key.is_some() && (has_rung || self.has_stalled_consumers && has_room);
        let progress = match may_run || has_outputs {
            true => self.take_turn(may_run, has_room, &mut sink),
            false if self.queue.is_empty() => Progress::Idle,
            false => Progress::Waiting,
        };
        // First, so that the standing never runs ahead of the confirms and replies.
        if self.numbering.is_some() {
            self.update_standing();
        }
        self.release(&mut sink);
        if self.is_stalled_unawares() {
            _ = self.poll_publish();
            self.release(&mut sink);
        }
        if self.queue.is_empty() && self.queue.capacity() > 0 {
            SPARE_QUEUE.set(std::mem::take(&mut self.queue));
        }
        if self.account.finished_bytes() > 0 && self.queue.is_empty() {
            self.account.release_finished(0);
        }
        progress
    }

    /// Notes that a large write has left room, so that the next deliveries need not wait for a poll
    pub fn handle_room(&mut self) {
        if let Some(key) = self.key.filter(|_| !self.has_stalled_consumers && self.held.is_empty())
        {
            self.vhost.turn("delivering").handle_room(key);
        }
    }

    /// Whether a confirm or a reply waits for a commit
    pub fn awaits_commit(&self) -> bool {
        !self.confirming.is_empty() || !self.held.is_empty()
    }

    /// Whether it may publish, and if not, why
    #[inline]
    pub fn state(&self) -> ConnectionState {
        self.doorbell.state()
    }

    /// Passes on the confirms and held events whose changes are committed, and waits for the rest
    #[inline]
    fn release(&mut self, sink: &mut impl Sink) {
        while self.awaits_commit() {
            let committed = self.engine.shared().log.committed();
            let was_holding = !self.held.is_empty();
            self.held.release(committed, sink);
            self.pass_confirms(committed, sink);
            if was_holding && self.held.is_empty() && self.has_stalled_consumers {
                self.waker.wake_by_ref();
            }
            let confirms =
                self.confirming.iter().filter_map(|it| self.channels[it].confirms.as_ref());
            let awaited = confirms.filter_map(Confirms::awaited).chain(self.held.awaited()).min();
            let log = &self.engine.shared().log;
            if awaited.is_some_and(|it| log.poll_committed(it, self.id, &self.waker).is_pending()) {
                return;
            }
        }
    }

    fn pass_confirms(&mut self, committed: ChangeNumber, sink: &mut impl Sink) {
        self.confirming.retain(|&channel| {
            let confirms = self.channels.get_mut(&channel).and_then(|it| it.confirms.as_mut());
            let Some(confirms) = confirms else { return false };
            while let Some(confirm) = confirms.poll(committed) {
                self.held.pass(Event::Confirm { channel, confirm }, sink);
            }
            !confirms.is_empty()
        });
    }

    /// Has the engine close a channel ahead of all other commands
    fn fail_channel(&mut self, channel: u16, label: u32, failure: Failure) {
        self.note_doubt();
        self.interject(channel, label, Request::CloseChannel, failure);
    }

    fn interject(&mut self, channel: u16, label: u32, request: Request, failure: Failure) {
        if self.key.is_some() {
            let step = Step::Request(Running::because(request, failure));
            self.queue.push_front(Queued { channel, label, step, denial: None });
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            self.vhost.turn(Request::Close.name()).disconnect(key);
        }
        self.leave_roster();
        let pressure = &self.engine.shared().pressure;
        pressure.blocked.withdraw(self.id);
        pressure.slowed.withdraw(self.id);
    }
}
