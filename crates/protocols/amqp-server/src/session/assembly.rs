//! Puts a message together from frames that arrive apart.

use std::task::{Poll, ready};

use arneb_amqp::{ContentHeader, Frame, FrameKind, Publish, ReplyCode};
use arneb_core::Draft;
use arneb_engine::Account;
use arneb_session::Context;

use super::fault::Fault;
use super::open::Open;
use super::publishing::add_publish;

/// How many of the largest bodies one connection may have half sent, on its channels together
const PARTIAL_BODIES_MAX: u64 = 16;
/// A body is given its whole size once this share of it has come, so a header alone costs nothing
const TRUSTED_SHARE: usize = 16;
/// A draft needs this much of a body to tell what kind of message it is
const TRUSTED_BYTES_MIN: usize = 1024;
/// Less than needs the engine's admission, so that a large body is admitted once and as a whole
const TRUSTED_BYTES_MAX: usize = Account::UNADMITTED_BYTES_MAX as usize / 2;

/// The publish that is arriving on a channel
#[derive(Default)]
pub(super) struct Assembly {
    expected: Option<Expected>,
    mandatory: bool,
    /// The exchange, the routing key, the properties and the body, until there is a draft
    start: Vec<u8>,
    /// Of the first three
    lens: [usize; 3],
    draft: Option<Draft>,
    /// What it counts for among the connection's unfinished messages
    pub(super) partial_bytes: u64,
}

#[derive(Clone, Copy)]
enum Expected {
    Header,
    Body { len: usize, missing_len: usize },
}

impl Assembly {
    #[inline]
    pub(super) fn is_begun(&self) -> bool {
        self.expected.is_some()
    }

    pub(super) fn begin(&mut self, exchange: &[u8], routing_key: &[u8], mandatory: bool) {
        self.start.extend_from_slice(exchange);
        self.start.extend_from_slice(routing_key);
        (self.lens, self.mandatory) = ([exchange.len(), routing_key.len(), 0], mandatory);
        self.expected = Some(Expected::Header);
    }

    fn so_far(&self, channel: u16) -> Publish<'_> {
        let (exchange, rest) = self.start.split_at(self.lens[0]);
        let (routing_key, rest) = rest.split_at(self.lens[1]);
        let (properties, body) = rest.split_at(self.lens[2]);
        Publish { channel, exchange, routing_key, mandatory: self.mandatory, properties, body }
    }
}

impl Open {
    /// Takes a frame on a channel where content is due, or a content frame where none is
    ///
    /// If this is pending, a large body waits for memory: offer the same frame again after a wake-up.
    pub(super) fn handle_content(
        &mut self,
        cx: &mut Context,
        frame: Frame<'_>,
    ) -> Poll<Result<(), Fault>> {
        let unexpected = |what| Poll::Ready(Err(Fault::new(ReplyCode::UnexpectedFrame, what)));
        let outcome = match (self.assembly(frame.channel).expected, frame.kind) {
            (Some(Expected::Header), FrameKind::Header) => self.handle_header(cx, frame),
            (Some(Expected::Body { len, missing_len }), FrameKind::Body) => {
                self.handle_piece(cx, frame, len, missing_len)
            }
            (Some(Expected::Header), _) => unexpected(
                "expected content header for class 60, got non content header frame instead",
            ),
            (Some(Expected::Body { .. }), _) => {
                unexpected("expected content body, got non content body frame instead")
            }
            (None, _) => return unexpected("expected method frame, got non method frame instead"),
        };
        outcome.map_err(|fault| fault.caused_by(Publish::ID))
    }

    fn assembly(&mut self, number: u16) -> &mut Assembly {
        &mut self.channels.get(number).expect("it came on an open channel").assembly
    }

    fn handle_header(&mut self, cx: &mut Context, frame: Frame<'_>) -> Poll<Result<(), Fault>> {
        let ContentHeader { body_len, properties } = ContentHeader::decode(frame.payload)?;
        cx.config().check_body(body_len)?;
        let (assembly, len) = (self.assembly(frame.channel), body_len as usize);
        assembly.start.extend_from_slice(properties);
        assembly.lens[2] = properties.len();
        self.handle_piece(cx, Frame { payload: &[], ..frame }, len, len)
    }

    fn handle_piece(
        &mut self,
        cx: &mut Context,
        Frame { channel: number, payload: piece, .. }: Frame<'_>,
        len: usize,
        missing_len: usize,
    ) -> Poll<Result<(), Fault>> {
        let Some(missing_len) = missing_len.checked_sub(piece.len()) else {
            let explanation =
                format_args!("a body is longer than the {len} bytes that its header announced");
            return Poll::Ready(Err(Fault::new(ReplyCode::FrameError, explanation)));
        };
        let arrived_len = len - missing_len;
        let is_trusted = arrived_len
            >= (len / TRUSTED_SHARE).clamp(TRUSTED_BYTES_MIN, TRUSTED_BYTES_MAX).min(len);
        let held_len = if is_trusted { len } else { arrived_len };
        ready!(self.count_partial(cx, number, if missing_len == 0 { 0 } else { held_len as u64 }))?;

        let assembly = self.assembly(number);
        assembly.expected = Some(Expected::Body { len, missing_len });
        let draft = match assembly.draft.take() {
            Some(mut draft) => {
                draft.extend(piece);
                draft
            }
            None if is_trusted => self.begin_draft(number, piece, missing_len)?,
            None => {
                assembly.start.extend_from_slice(piece);
                return Poll::Ready(Ok(()));
            }
        };
        let assembly = self.assembly(number);
        if missing_len > 0 {
            assembly.draft = Some(draft);
            return Poll::Ready(Ok(()));
        }
        assembly.expected = None;
        let mandatory = assembly.mandatory;
        add_publish(cx, number, draft.finish(), mandatory);
        Poll::Ready(Ok(()))
    }

    /// Moves what has arrived, of which `piece` is the latest, to the message's own allocation
    fn begin_draft(
        &mut self,
        number: u16,
        piece: &[u8],
        missing_len: usize,
    ) -> Result<Draft, Fault> {
        let assembly = self.assembly(number);
        let is_first = assembly.so_far(number).body.is_empty();
        if !is_first {
            assembly.start.extend_from_slice(piece);
        }
        let channel = self.channels.get(number).expect("it came on an open channel");
        let so_far = channel.assembly.so_far(number);
        let body = if is_first { piece } else { so_far.body };
        let draft = channel.draft(Publish { body, ..so_far }, missing_len)?;
        let start = &mut self.assembly(number).start;
        start.clear();
        start.shrink_to(1024);
        Ok(draft)
    }

    /// Sets what a channel's unfinished message holds, unless its connection would hold too much
    fn count_partial(
        &mut self,
        cx: &mut Context,
        number: u16,
        bytes: u64,
    ) -> Poll<Result<(), Fault>> {
        let total_bytes = self.channels.partial_bytes - self.assembly(number).partial_bytes + bytes;
        let max = cx.config().body_bytes_max.saturating_mul(PARTIAL_BODIES_MAX);
        if total_bytes > max {
            let explanation =
                format_args!("unfinished messages on this connection exceed {max} bytes");
            return Poll::Ready(Err(Fault::new(ReplyCode::ResourceError, explanation)));
        }
        let refused = |failure| Fault::new(ReplyCode::ResourceError, failure);
        ready!(cx.poll_unfinished(total_bytes)).map_err(refused)?;
        (self.assembly(number).partial_bytes, self.channels.partial_bytes) = (bytes, total_bytes);
        Poll::Ready(Ok(()))
    }
}
