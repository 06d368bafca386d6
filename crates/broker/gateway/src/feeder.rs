//! Gives an engine's client commands that have queued up elsewhere, as a protocol would give them.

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
    /// Whether the last feed has stopped at a command that must wait
    is_held_up: bool,
}

impl Feeder {
    pub(crate) fn new(client: Client) -> Self {
        Self { client, is_idle: true, is_held_up: false }
    }

    /// Submits what one turn can take, once the client has carried out all before that
    #[inline]
    pub(crate) fn feed(&mut self, source: &mut impl Source, has_room: bool) {
        self.is_held_up = false;
        for _ in 0..if self.is_idle { BATCH_COUNT_MAX } else { 0 } {
            let admits = |command: &Command| {
                self.is_held_up = match &command.action {
                    Action::Publish { .. } => self.client.poll_publish().is_pending(),
                    Action::Settle { .. } => false,
                    // Its reply may be large, and many gets may be queued.
                    Action::Request { request, .. } => {
                        !has_room && matches!(**request, Request::Get { .. })
                    }
                };
                !self.is_held_up
            };
            let Some(command) = source.take_if(admits) else { break };
            let ends_turn = matches!(command.action, Action::Request { .. });
            self.client.submit(command);
            if ends_turn {
                break;
            }
        }
    }

    #[inline]
    pub(crate) fn poll(&mut self, has_room: bool, sink: impl Sink) -> Progress {
        let progress = self.client.poll(has_room, sink);
        self.is_idle = progress == Progress::Idle;
        progress
    }

    /// What the client's `progress` comes to, where the source `has_more`
    pub(crate) fn overall(&self, progress: Progress, has_more: bool) -> Progress {
        match progress {
            Progress::Idle if has_more && self.is_held_up => Progress::Waiting,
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
