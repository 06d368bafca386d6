//! A connection with an open vhost: the engine's client, and when that is polled.

use arneb_amqp::MethodId;
use arneb_core::SocketLoad;
use arneb_engine::{Action, Command, Progress, Request};
use arneb_gateway::Client;

use super::channels::Channels;
use super::events::Encoder;
use super::fault::Fault;
use super::renewal::Renewal;
use super::{Context, Outbox};

/// The vhost may send more once no more than this is unwritten
const ROOM_BYTES: usize = 64 << 10;

pub(super) struct Open {
    pub(super) client: Client,
    pub(super) channels: Channels,
    /// As the last poll left it
    pub(super) progress: Progress,
    /// Whether anything has been submitted or asked since then, and whether a request has
    pub(super) has_news: bool,
    pub(super) has_request: bool,
    /// The commands that have been submitted since the last poll
    pub(super) unpolled_count: u32,
    /// Set if its client has logged in with a token
    pub(super) renewal: Option<Box<Renewal>>,
    /// Set once the connection is being closed
    farewell: Option<Farewell>,
}

/// What a client is told once it has left its vhost
pub(super) enum Farewell {
    CloseOk,
    /// Frames may be past decoding if one was the cause
    Fault {
        fault: Fault,
        can_decode: bool,
    },
}

/// The engine gives back with each reply or failure which method was the cause
pub(super) fn label_of(MethodId { class, method }: MethodId) -> u32 {
    u32::from(class) << 16 | u32::from(method)
}

pub(super) fn method_of(label: u32) -> MethodId {
    MethodId { class: (label >> 16) as u16, method: label as u16 }
}

impl Open {
    pub(super) fn new(client: Client, channels: Channels, renewal: Option<Box<Renewal>>) -> Self {
        Self {
            client,
            channels,
            progress: Progress::Idle,
            has_news: false,
            has_request: false,
            unpolled_count: 0,
            renewal,
            farewell: None,
        }
    }

    /// Frames wait while commands are left, and while a close is under way
    #[inline]
    pub(super) fn takes_input(&self) -> bool {
        self.progress == Progress::Idle
            && self.channels.closing.is_none()
            && self.farewell.is_none()
    }

    #[inline(always)]
    pub(super) fn submit(&mut self, channel: u16, cause: MethodId, action: Action) {
        self.has_news = true;
        self.has_request |= matches!(action, Action::Request { .. });
        self.unpolled_count += 1;
        self.client.submit(Command { channel, label: label_of(cause), action });
    }

    pub(super) fn close(&mut self, farewell: Farewell) {
        if self.farewell.is_none() {
            self.farewell = Some(farewell);
            self.submit(0, MethodId::default(), Request::Close.answered());
        }
    }

    /// Returns the farewell once the connection has left its vhost
    #[inline]
    pub(super) fn poll(&mut self, cx: &mut Context) -> Option<Farewell> {
        if self.progress == Progress::Busy {
            return None;
        }
        (self.has_news, self.has_request, self.unpolled_count) = (false, false, 0);
        let has_room = self.has_room(&cx.outbox);
        self.progress = self.client.poll(has_room, Encoder { channels: &mut self.channels, cx });
        if std::mem::take(&mut self.channels.has_released) {
            _ = self.client.poll_unfinished(self.channels.partial_bytes);
            cx.task.wake_by_ref();
        }
        if let Some(fault) = self.channels.fault.take() {
            self.close(Farewell::Fault { fault, can_decode: true });
            self.progress = Progress::Busy;
        }
        self.farewell.take_if(|_| self.channels.has_left)
    }

    #[inline]
    fn has_room(&self, outbox: &Outbox) -> bool {
        outbox.len() == 0
            || outbox.len() <= ROOM_BYTES
                && self.client.account().socket_load() == SocketLoad::Light
    }

    /// After a large write, reopens the window that it had filled
    pub(super) fn handle_written(&mut self, len: usize, outbox: &Outbox) {
        if len > ROOM_BYTES && self.has_room(outbox) {
            self.client.handle_room();
        }
    }
}
