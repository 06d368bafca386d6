//! A connection with an open vhost, and how it leaves that.

use std::task::{Poll, ready};

use arneb_amqp::{MethodId, ReplyCode};
use arneb_engine::{Action, Command, Tuning};
use arneb_session::Context;

use super::channels::Channels;
use super::fault::Fault;

pub(super) const UPDATE_SECRET: MethodId = MethodId { class: 10, method: 70 };

pub(super) struct Open {
    pub(super) channels: Channels,
    pub(super) tuning: Tuning,
    /// Set once the connection is being closed
    pub(super) farewell: Option<Farewell>,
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
pub(super) fn method_of(label: u32) -> MethodId {
    MethodId { class: (label >> 16) as u16, method: label as u16 }
}

#[inline(always)]
pub(super) fn label_of(cause: MethodId) -> u32 {
    u32::from(cause.class) << 16 | u32::from(cause.method)
}

#[inline(always)]
pub(super) fn submit(cx: &mut Context, channel: u16, cause: MethodId, action: Action) {
    cx.submit(Command { channel, label: label_of(cause), action });
}

impl Open {
    pub(super) fn close(&mut self, cx: &mut Context, farewell: Farewell) {
        self.farewell.get_or_insert(farewell);
        cx.leave();
    }
}

/// If this is pending, offer the same secret again after a wake-up
pub(super) fn update_secret(cx: &mut Context, secret: &[u8]) -> Poll<Result<(), Fault>> {
    let refused =
        || Fault::new(ReplyCode::NotAllowed, "New secret was refused by one of the backends");
    let request = ready!(cx.poll_renewal(secret)).ok_or_else(|| refused().caused_by(UPDATE_SECRET));
    Poll::Ready(request.map(|request| submit(cx, 0, UPDATE_SECRET, request.answered())))
}
