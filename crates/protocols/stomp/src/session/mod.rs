//! One connection, from its `CONNECT` to its end.

mod connecting;
mod receipts;
mod sending;
mod subscriptions;
mod transactions;

use std::sync::Arc;
use std::task::Poll;

use arneb_core::{ConsumerSpec, Delivery};
use arneb_engine::{Event, Failure};
use arneb_session::{Applicant, Channels, Context, Protocol, Received, Stage};
use foldhash::{HashMap, HashSet};

use crate::error::Error;
use crate::frame::{Decoded, Decoder, Frame, Head};
use receipts::{Kind, Receipts};
use subscriptions::{Settlement, Subscription};

/// The labels of the replies that are awaited
const RECEIPT: u32 = 1;
const COMMIT: u32 = 2;

/// What handling a frame comes to. If it is pending, the frame is offered again
type Handled = Poll<Result<(), Error>>;

/// STOMP, for one connection
pub struct Stomp {
    decoder: Decoder,
    is_websocket: bool,
    state: State,
    /// What the client is told once the connection has left its vhost
    last_error: Option<Error>,
}

enum State {
    New,
    LoggingIn(Box<Applicant>),
    Open(Box<Open>),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Version {
    V10,
    V11,
    V12,
}

/// A connection with an open vhost
struct Open {
    version: Version,
    session_name: String,
    channels: Channels<Role>,
    /// The channel of the `SEND`s that are in no transaction
    sending_channel: u16,
    /// The channels by consumer tag, and by transaction
    subscriptions: HashMap<Box<[u8]>, u16>,
    transactions: HashMap<Box<[u8]>, u16>,
    /// The queues that `SEND`s have declared
    declared: HashSet<Box<str>>,
    /// The queue behind each `/temp-queue/`
    reply_queues: HashMap<Box<[u8]>, Box<str>>,
    receipts: Receipts,
    /// The deliveries that wait for a receipt
    held: Vec<Delivery>,
    /// While a commit is under way: the receipt that its frame has asked for, if any
    committing: Option<Option<Box<[u8]>>>,
    is_disconnecting: bool,
}

/// What a channel is for
enum Role {
    Sending,
    Subscription(Subscription),
    /// With the settlements, which follow its commit
    Transaction(Vec<Settlement>),
}

impl Stomp {
    /// Over a WebSocket, each frame is a message of its own
    pub fn new(is_websocket: bool) -> Self {
        Self { decoder: Decoder::new(0), is_websocket, state: State::New, last_error: None }
    }

    fn fail(&mut self, cx: &mut Context, error: Error, receipt: Option<&[u8]>) {
        if !error.closes {
            self.write_error(cx, &error, receipt);
        } else if let State::Open(_) = self.state {
            self.last_error.get_or_insert(error);
            cx.leave();
        } else {
            self.write_error(cx, &error, receipt);
            cx.stage = Stage::Closed;
        }
    }

    fn write_error(&self, cx: &mut Context, error: &Error, receipt: Option<&[u8]>) {
        let mut head = Head::new(cx.outbox.bytes(), "ERROR", self.decoder.has_escapes);
        head.header("message", &error.summary).header("content-type", "text/plain");
        receipt.map(|id| head.header("receipt-id", id));
        head.header("version", "1.0,1.1,1.2").number("content-length", error.detail.len()).end();
        cx.outbox.raw(error.detail.as_bytes());
        end_frame(cx, self.is_websocket);
    }

    fn send_receipts(&mut self, cx: &mut Context) {
        let State::Open(open) = &mut self.state else { return };
        while let Some(id) = open.receipts.pop().filter(|_| self.last_error.is_none()) {
            let mut head = Head::new(cx.outbox.bytes(), "RECEIPT", self.decoder.has_escapes);
            head.header("receipt-id", id).end();
            end_frame(cx, self.is_websocket);
        }
        if !open.receipts.holds_deliveries() {
            open.send_held(cx, self.is_websocket);
        }
        if open.is_disconnecting && open.receipts.is_empty() {
            cx.leave();
        }
    }
}

#[inline]
fn end_frame(cx: &mut Context, is_websocket: bool) {
    if is_websocket {
        cx.outbox.raw(b"\0");
        cx.outbox.seal();
    } else {
        // As in RabbitMQ, for those who read with a terminal.
        cx.outbox.raw(b"\0\n");
    }
}

impl Open {
    #[inline]
    fn handle_frame(&mut self, cx: &mut Context, frame: &Frame<'_>) -> Handled {
        let handled = match frame.command {
            b"SEND" => return self.send(cx, frame),
            b"COMMIT" => return Poll::Ready(self.commit(cx, frame)),
            b"SUBSCRIBE" => self.subscribe(cx, frame),
            b"UNSUBSCRIBE" => self.unsubscribe(cx, frame),
            b"ACK" | b"NACK" => self.settle(cx, frame),
            b"BEGIN" => self.begin(cx, frame),
            b"ABORT" => self.abort(cx, frame),
            b"DISCONNECT" => {
                self.is_disconnecting = true;
                if frame.header("receipt").is_none() {
                    cx.leave();
                }
                Ok(())
            }
            b"CONNECT" | b"STOMP" => Err(Error::new("Bad CONNECT", "Already connected").closing()),
            other => {
                let command = other[..other.len().min(64)].escape_ascii();
                Err(Error::new(
                    "Bad command",
                    format_args!("Could not interpret command \"{command}\"\n"),
                ))
            }
        };
        let kind = if matches!(frame.command, b"SUBSCRIBE" | b"NACK") {
            Kind::Leading
        } else {
            Kind::Other
        };
        Poll::Ready(handled.map(|()| self.receipts.ask(cx, frame.header("receipt"), kind)))
    }

    #[inline]
    fn send_message(&mut self, cx: &mut Context, delivery: &Delivery, is_websocket: bool) {
        if self.write_message_head(cx, delivery) {
            match is_websocket {
                true => cx.outbox.raw(delivery.message.body()),
                false => cx.outbox.body(&delivery.message, &cx.gateway),
            }
            end_frame(cx, is_websocket);
        }
    }

    #[inline]
    fn send_held(&mut self, cx: &mut Context, is_websocket: bool) {
        for delivery in std::mem::take(&mut self.held) {
            self.send_message(cx, &delivery, is_websocket);
        }
    }

    fn open_channel(&mut self, cx: &mut Context, role: Role) -> Result<u16, Error> {
        self.channels.open(cx, role).ok_or_else(|| {
            let max = Channels::<Role>::COUNT_MAX;
            let detail = format_args!("A connection may have {max} subscriptions and transactions");
            Error::new("Limit reached", detail).closing()
        })
    }
}

impl Protocol for Stomp {
    #[inline]
    fn receive(&mut self, cx: &mut Context, input: &[u8]) -> Received {
        let (frame, len) = match self.decoder.decode(input) {
            Ok(Decoded::Frame(frame, len)) => (frame, len),
            Ok(Decoded::Blank(len)) => return Received::Took(len),
            Ok(Decoded::Partial(len)) => return Received::PartialOf(len),
            Err(error) => {
                cx.log_close(error);
                self.fail(cx, Error::new("Bad frame", error).closing(), None);
                return Received::Took(input.len());
            }
        };
        let handled = match &mut self.state {
            State::Open(open) => open.handle_frame(cx, &frame),
            _ => self.connect(cx, &frame),
        };
        let Poll::Ready(handled) = handled else { return Received::Paused };
        if let Err(error) = handled {
            self.fail(cx, error, frame.header("receipt"));
        }
        Received::Took(len)
    }

    #[inline]
    fn takes_input(&self) -> bool {
        !matches!(&self.state, State::Open(open) if open.is_disconnecting || open.committing.is_some() || open.receipts.is_full())
    }

    fn handle_event(&mut self, cx: &mut Context, event: Event) {
        let State::Open(open) = &mut self.state else { return };
        // Any other may be the end of their subscription.
        if !matches!(
            event,
            Event::Confirm { .. } | Event::Reply { label: 0 | RECEIPT | COMMIT, .. }
        ) {
            open.send_held(cx, self.is_websocket);
        }
        let handled = match open.channels.filter(event) {
            Some(Event::Confirm { confirm, .. }) => open.receipts.handle_confirm(confirm),
            Some(Event::Reply { label: RECEIPT, .. }) => {
                open.receipts.handle_reply();
                Ok(())
            }
            Some(Event::Reply { channel, label: COMMIT, .. }) => {
                open.handle_commit(cx, channel);
                Ok(())
            }
            Some(Event::Cancelled { channel, .. }) => open.handle_cancel(cx, channel),
            Some(Event::Failed { failure, .. }) => {
                cx.log_close(&failure);
                Err((*failure).into())
            }
            _ => Ok(()),
        };
        match handled {
            Ok(()) => self.send_receipts(cx),
            Err(error) => self.fail(cx, error, None),
        }
    }

    #[inline]
    fn handle_delivery(&mut self, cx: &mut Context, _: &Arc<ConsumerSpec>, delivery: &Delivery) {
        match &mut self.state {
            State::Open(open) if open.receipts.holds_deliveries() => {
                open.held.push(delivery.clone())
            }
            State::Open(open) => open.send_message(cx, delivery, self.is_websocket),
            _ => {}
        }
    }

    #[inline]
    fn takes_deliveries(&self) -> bool {
        !matches!(&self.state, State::Open(open) if !open.held.is_empty())
    }

    fn handle_end(&mut self, cx: &mut Context, failure: Option<Failure>) {
        if let State::Open(open) = &mut self.state {
            open.send_held(cx, self.is_websocket);
        }
        if let Some(error) = self.last_error.take().or(failure.map(Into::into)) {
            self.write_error(cx, &error, None);
        }
    }

    fn send_heartbeat(&mut self, cx: &mut Context) {
        cx.outbox.raw(b"\n");
        cx.outbox.seal();
    }
}
