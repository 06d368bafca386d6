//! A session: the numbers of its transfers and deliveries, and the window in each direction.

use std::collections::{BTreeMap, VecDeque};

use arneb_amqp10::convert::Rest;
use arneb_amqp10::descriptor::*;
use arneb_amqp10::{Fields, Frame, Value, put_frame};
use arneb_core::Message;
use arneb_session::Context;
use litemap::LiteMap;

use crate::fault::Fault;

/// How many transfers a client may send ahead. It is the socket that holds one back which has to wait
const INCOMING_WINDOW: u32 = 1 << 16;
/// The broker's transfers have no limit of their own
const OUTGOING_WINDOW: u32 = i32::MAX.cast_unsigned();
pub(super) const HANDLE_MAX: u32 = 4095;
/// What a frame with a `transfer` takes before its payload, at most
const TRANSFER_BYTES: usize = 48;

pub(super) struct Session {
    number: u16,
    frame_bytes_max: usize,
    /// Whether the broker has sent `end`
    pub(super) is_ending: bool,
    /// The engine's channel for each, or `None` once the broker has detached it
    pub(super) handles: LiteMap<u32, Option<u16>>,
    /// The engine's channel and tag, by delivery id
    pub(super) unsettled: BTreeMap<u32, (u16, u64)>,
    next_incoming_id: u32,
    /// What `next_incoming_id` was when the client was last told
    told_incoming_id: u32,
    next_outgoing_id: u32,
    next_delivery_id: u32,
    /// How many more transfers the client takes
    window: u32,
    /// Transfers that wait for the window, and the frames that must follow them. Each says whether it is a transfer
    backlog: VecDeque<(bool, Vec<u8>)>,
    backlog_transfer_count: u32,
    backlog_bytes: usize,
}

/// A link's part of a `flow`
pub(super) struct LinkFlow {
    pub(super) handle: u32,
    pub(super) delivery_count: u32,
    pub(super) credit: u32,
    /// Set if the broker is the sender: the messages that are available, and `drain`
    pub(super) sending: Option<(u64, bool)>,
}

/// A message to be sent
pub(super) struct Transfer<'a> {
    pub(super) handle: u32,
    pub(super) is_settled: bool,
    pub(super) head: &'a [u8],
    pub(super) rest: Rest<'a>,
    /// Where the body of `rest` is from
    pub(super) message: Option<&'a Message>,
}

impl Session {
    pub(super) fn begin(
        cx: &mut Context,
        frame: &Frame<'_>,
        frame_bytes_max: u32,
    ) -> Result<Self, Fault> {
        let [_, next_outgoing_id, window] = frame.fields.fields()?;
        let next_incoming_id =
            next_outgoing_id.as_u32().ok_or_else(|| Fault::missing("next-outgoing-id"))?;
        let window = window.as_u32().ok_or_else(|| Fault::missing("incoming-window"))?;
        put_frame(cx.outbox.bytes(), frame.channel, BEGIN, 0, |fields| {
            fields
                .push(Value::Ushort(frame.channel))
                .all([0, INCOMING_WINDOW, OUTGOING_WINDOW, HANDLE_MAX].map(Value::Uint));
        });
        Ok(Self {
            number: frame.channel,
            frame_bytes_max: frame_bytes_max as usize,
            is_ending: false,
            handles: LiteMap::new(),
            unsettled: BTreeMap::new(),
            next_incoming_id,
            told_incoming_id: next_incoming_id,
            next_outgoing_id: 0,
            next_delivery_id: 0,
            window,
            backlog: VecDeque::new(),
            backlog_transfer_count: 0,
            backlog_bytes: 0,
        })
    }

    /// Sends `end`, and returns its links' channels
    pub(super) fn end(&mut self, cx: &mut Context, fault: Option<&Fault>) -> Vec<u16> {
        put_frame(cx.outbox.bytes(), self.number, END, 0, |fields| Fault::write(fault, fields));
        (self.is_ending, self.unsettled, self.backlog, self.backlog_bytes) =
            (true, BTreeMap::new(), VecDeque::new(), 0);
        std::mem::take(&mut self.handles).values().flatten().copied().collect()
    }

    /// Whether its consumers must get no more
    #[inline]
    pub(super) fn is_blocked(&self) -> bool {
        !self.backlog.is_empty()
    }

    pub(super) fn backlog_bytes(&self) -> usize {
        self.backlog_bytes
    }

    /// Counts a `transfer` of the client's
    #[inline]
    pub(super) fn handle_transfer(&mut self, cx: &mut Context) {
        self.next_incoming_id = self.next_incoming_id.wrapping_add(1);
        if self.next_incoming_id.wrapping_sub(self.told_incoming_id) >= INCOMING_WINDOW / 2 {
            self.write_flow(cx, None);
        }
    }

    /// Takes the session's part of a `flow`, and sends what has waited for that
    pub(super) fn handle_window(
        &mut self,
        cx: &mut Context,
        next_incoming_id: Option<u32>,
        window: u32,
    ) {
        self.window = window
            .saturating_sub(self.next_outgoing_id.wrapping_sub(next_incoming_id.unwrap_or(0)));
        while let Some((is_transfer, frame)) =
            self.backlog.pop_front_if(|(is_transfer, _)| !*is_transfer || self.window > 0)
        {
            cx.outbox.raw(&frame);
            self.backlog_bytes -= frame.len();
            if is_transfer {
                self.backlog_transfer_count -= 1;
                self.count_transfer();
            }
        }
        if self.backlog.is_empty() {
            self.backlog.shrink_to_fit();
        }
    }

    #[inline]
    fn count_transfer(&mut self) {
        (self.window, self.next_outgoing_id) =
            (self.window - 1, self.next_outgoing_id.wrapping_add(1));
    }

    /// Writes a frame behind the transfers that wait
    fn write_in_order(
        &mut self,
        cx: &mut Context,
        is_transfer: bool,
        write: impl FnOnce(&mut Vec<u8>),
    ) {
        if !self.is_blocked() && (!is_transfer || self.window > 0) {
            write(cx.outbox.bytes());
            return if is_transfer {
                self.count_transfer()
            };
        }
        let mut frame = Vec::new();
        write(&mut frame);
        self.backlog_bytes += frame.len();
        self.backlog_transfer_count += u32::from(is_transfer);
        self.backlog.push_back((is_transfer, frame));
    }

    /// An `attach` must not overtake the `detach` of the last link with its handle
    pub(super) fn write_attach(&mut self, cx: &mut Context, write: impl FnOnce(&mut Fields<'_>)) {
        let number = self.number;
        self.write_in_order(cx, false, |out| put_frame(out, number, ATTACH, 0, write));
    }

    pub(super) fn write_detach(
        &mut self,
        cx: &mut Context,
        handle: u32,
        is_closed: bool,
        fault: Option<&Fault>,
    ) {
        let number = self.number;
        let write = |fields: &mut Fields<'_>| {
            Fault::write(fault, fields.all([Value::Uint(handle), Value::Bool(is_closed)]))
        };
        self.write_in_order(cx, false, |out| put_frame(out, number, DETACH, 0, write));
    }

    /// One that is about a link counts what the link has sent or been given, so it follows all of that
    pub(super) fn write_flow(&mut self, cx: &mut Context, link: Option<LinkFlow>) {
        self.told_incoming_id = self.next_incoming_id;
        let follows = link.as_ref().is_some_and(|it| it.sending.is_some())
            || link.is_some() && self.has_link_frames_waiting();
        let next_outgoing_id = self.next_outgoing_id.wrapping_add(if follows {
            self.backlog_transfer_count
        } else {
            0
        });
        let (number, windows) = (
            self.number,
            [self.next_incoming_id, INCOMING_WINDOW, next_outgoing_id, OUTGOING_WINDOW],
        );
        let write = |fields: &mut Fields<'_>| {
            fields.all(windows.map(Value::Uint));
            let Some(LinkFlow { handle, delivery_count, credit, sending }) = link else { return };
            fields.all([handle, delivery_count, credit].map(Value::Uint));
            if let Some((available_count, drain)) = sending {
                fields.all([
                    Value::Uint(available_count.try_into().unwrap_or(u32::MAX)),
                    Value::Bool(drain),
                ]);
            }
        };
        match follows {
            true => self.write_in_order(cx, false, |out| put_frame(out, number, FLOW, 0, write)),
            false => put_frame(cx.outbox.bytes(), number, FLOW, 0, write),
        }
    }

    fn has_link_frames_waiting(&self) -> bool {
        self.backlog.len() > self.backlog_transfer_count as usize
    }

    /// Settles a range of the client's deliveries
    #[inline]
    pub(super) fn write_disposition(
        &self,
        cx: &mut Context,
        [first, last]: [u32; 2],
        outcome: u64,
        fault: Option<&Fault>,
    ) {
        put_frame(cx.outbox.bytes(), self.number, DISPOSITION, 0, |fields| {
            fields.all([
                Value::Bool(true),
                Value::Uint(first),
                Value::Uint(last),
                Value::Bool(true),
            ]);
            Fault::write(fault, &mut Fields::described(fields.nested(), outcome));
        });
    }

    pub(super) fn forget_deliveries_of(&mut self, channel: u16) {
        self.unsettled.retain(|_, (of, _)| *of != channel);
    }

    /// Sends a message in as many frames as it needs, and returns its delivery id
    #[inline]
    pub(super) fn send(&mut self, cx: &mut Context, transfer: Transfer<'_>) -> u32 {
        let Transfer { handle, is_settled, head, rest: Rest { body, after }, message } = transfer;
        let (number, id, len) =
            (self.number, self.next_delivery_id, head.len() + body.len() + after.len());
        self.next_delivery_id = id.wrapping_add(1);
        let begin = |out: &mut Vec<u8>, len, has_more| {
            put_frame(out, number, TRANSFER, len, |fields| {
                fields.all([
                    Value::Uint(handle),
                    Value::Uint(id),
                    Value::Binary(&id.to_be_bytes()),
                    Value::Uint(0),
                ]);
                fields.all([Value::Bool(is_settled), Value::Bool(has_more)]);
            })
        };
        let len_max = self.frame_bytes_max - TRANSFER_BYTES;
        if len <= len_max && self.window > 0 && !self.is_blocked() {
            begin(cx.outbox.bytes(), len, false);
            cx.outbox.raw(head);
            message
                .filter(|_| !body.is_empty())
                .inspect(|message| cx.outbox.body(message, &cx.gateway));
            cx.outbox.raw(after);
            self.count_transfer();
            return id;
        }
        let (mut pieces, mut left_len) = ([head, body, after], len);
        while left_len > 0 {
            let mut len = left_len.min(len_max);
            left_len -= len;
            self.write_in_order(cx, true, |out| {
                begin(out, len, left_len > 0);
                for piece in &mut pieces {
                    let part = piece.split_off(..len.min(piece.len())).unwrap_or_default();
                    out.extend_from_slice(part);
                    len -= part.len();
                }
            });
        }
        id
    }
}
