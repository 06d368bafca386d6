//! Gives an engine's client commands that have queued up elsewhere, as a protocol would give them.

use std::collections::VecDeque;

use arneb_engine::{Action, Client, Command, Progress, Request, Sink};

/// So many messages are still in the CPU's cache when the engine routes them
const BATCH_COUNT_MAX: usize = 256;

/// Commands that wait to be submitted
pub(crate) trait Source {
    /// Takes the next, if there is one that `admits` accepts
    fn take_if(&mut self, admits: impl FnOnce(&Command) -> bool) -> Option<Command>;
}

pub(crate) struct Feeder {
    pub(crate) client: Client,
    /// Whether the client had no command left at the last poll
    is_idle: bool,
    /// What the last feed has stopped at
    held_up: Option<HoldUp>,
    has_socket: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum HoldUp {
    Publish,
    Get,
}

impl Feeder {
    pub(crate) fn new(client: Client) -> Self {
        Self { client, is_idle: true, held_up: None, has_socket: true }
    }

    /// From now on a get takes no message, since nobody could be given that
    pub(crate) fn handle_hangup(&mut self) {
        self.has_socket = false;
    }

    /// Submits what one turn can take, once the client has carried out all before that
    ///
    /// Any number of gets may be queued, so they wait while the client has too many `unread_bytes`.
    #[inline]
    pub(crate) fn feed(&mut self, source: &mut impl Source, unread_bytes: u64) {
        self.held_up = None;
        for _ in 0..if self.is_idle { BATCH_COUNT_MAX } else { 0 } {
            let admits = |command: &Command| {
                self.held_up = match &command.action {
                    Action::Publish { .. } if self.client.poll_publish().is_pending() => {
                        Some(HoldUp::Publish)
                    }
                    Action::Request { request, .. } if matches!(**request, Request::Get { .. }) => {
                        let is_backed_up =
                            self.client.account().is_backed_up(unread_bytes, unread_bytes);
                        (is_backed_up && self.has_socket).then_some(HoldUp::Get)
                    }
                    _ => None,
                };
                self.held_up.is_none()
            };
            let Some(mut command) = source.take_if(admits) else { break };
            let Action::Request { request, .. } = &mut command.action else {
                self.client.submit(command);
                continue;
            };
            if !self.has_socket && matches!(**request, Request::Get { .. }) {
                **request = Request::Ping;
            }
            return self.client.submit(command);
        }
    }

    #[inline]
    pub(crate) fn poll(&mut self, has_room: bool, sink: impl Sink) -> Progress {
        let progress = self.client.poll(has_room, sink);
        self.is_idle = progress == Progress::Idle;
        // That poll may have taken the very wake-up which says that the publish may go on.
        self.held_up.take_if(|it| *it == HoldUp::Publish && self.client.poll_publish().is_ready());
        progress
    }

    /// What the client's `progress` comes to, where the source `has_more`
    pub(crate) fn overall(&self, progress: Progress, has_more: bool) -> Progress {
        match progress {
            Progress::Idle if has_more && self.held_up.is_some() => Progress::Waiting,
            Progress::Idle if has_more => Progress::Busy,
            other => other,
        }
    }
}

/// About the memory that a command takes while it waits. Both ends of a link count by this
#[inline]
pub(crate) fn weigh(command: &Command) -> u64 {
    const COMMAND_BYTES: usize = 64;
    const REQUEST_BYTES: usize = 256;
    let arguments = |request: &Request| {
        let table = match request {
            Request::Consume(spec)
            | Request::ConsumeAgain(spec)
            | Request::ConsumeReplies { spec, .. } => &spec.arguments,
            Request::DeclareExchange(spec) => &spec.arguments,
            Request::DeclareQueue { spec, .. } => &spec.arguments,
            Request::Bind(binding) | Request::Unbind(binding) => &binding.arguments,
            Request::Modify { headers, .. } => headers,
            Request::SetWill(Some(will)) => return will.message.size(),
            Request::SetMark { name, .. } => return name.len(),
            _ => return 0,
        };
        table.as_table().as_bytes().len()
    };
    let bytes = match &command.action {
        Action::Publish { message, .. } => message.size(),
        Action::Settle { .. } => 0,
        Action::Request { request, .. } => REQUEST_BYTES + arguments(request),
    };
    (COMMAND_BYTES + bytes) as u64
}

/// Gives back the capacity that a burst has left to an empty list: most of it, or if `is_quiet` all
pub(crate) fn shrink<T>(list: &mut VecDeque<T>, is_quiet: bool) {
    if list.is_empty() {
        list.shrink_to(if is_quiet { 4 } else { 2 * BATCH_COUNT_MAX });
    }
}
