//! `SUBSCRIBE`, `UNSUBSCRIBE`, `MESSAGE`, `ACK` and `NACK`.

use arneb_amqp::TableBuf;
use arneb_core::{Binding, ConsumerSpec, Delivery, Outcome};
use arneb_engine::{Action, Command, Request};
use arneb_session::Context;

use super::{Open, Role, Version};
use crate::destination::{self, Destination};
use crate::error::Error;
use crate::frame::{Frame, Head, parse};
use crate::{message, queues};

/// Of a subscription's id, or of the destination that stands for it
const TAG_BYTES_MAX: usize = 1024;
/// Ends the subscription's tag in a message's id, and the session's name
const SEPARATOR: &str = "@@";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AckMode {
    Auto,
    /// Settles the subscription's earlier messages too
    Client,
    ClientIndividual,
}

pub(super) struct Subscription {
    tag: Box<[u8]>,
    id: Option<Box<[u8]>>,
    ack_mode: AckMode,
    /// The queue that has been made for it
    own_queue: Option<Box<str>>,
}

/// An `ACK` or a `NACK`
pub(super) struct Settlement {
    channel: u16,
    tag: u64,
    outcome: Outcome,
}

impl Subscription {
    pub(super) fn new(
        tag: &[u8],
        id: Option<&[u8]>,
        ack_mode: AckMode,
        own_queue: Option<Box<str>>,
    ) -> Result<Self, Error> {
        if tag.len() > TAG_BYTES_MAX {
            return Err(Error::new(
                "Invalid header",
                format_args!("A subscription's id may have {TAG_BYTES_MAX} bytes"),
            ));
        }
        Ok(Self { tag: tag.into(), id: id.map(Into::into), ack_mode, own_queue })
    }
}

/// Version 1.0 may name a subscription by its destination
fn tag_of(frame: &Frame<'_>) -> Result<Vec<u8>, Error> {
    match (frame.header("id"), frame.header("destination")) {
        (Some(id), _) => Ok([b"T_", id].concat()),
        (None, Some(destination)) => Ok([b"Q_", destination].concat()),
        (None, None) => {
            let detail = "UNSUBSCRIBE must include a 'destination' or 'id' header";
            Err(Error::new("Missing destination or id", detail))
        }
    }
}

impl Open {
    pub(super) fn subscribe(&mut self, cx: &mut Context, frame: &Frame<'_>) -> Result<(), Error> {
        let (destination, tag) = (Destination::of(frame)?, tag_of(frame)?);
        let tag_text = String::from_utf8_lossy(&tag);
        if self.subscriptions.contains_key(&*tag) {
            let detail = format_args!("A subscription identified by '{tag_text}' already exists.");
            return Err(Error::new("Duplicated subscription identifier", detail).closing());
        }
        let ack_mode = match frame.header("ack").unwrap_or(b"auto") {
            b"auto" => AckMode::Auto,
            b"client" => AckMode::Client,
            b"client-individual" => AckMode::ClientIndividual,
            _ => return Err(Error::bad_header("ack", "auto, client or client-individual")),
        };
        let (spec, prefetch) =
            (queues::spec(frame, &destination)?, queues::number(frame, "prefetch-count")?);
        let (exchange, key) = destination.route();
        let queue = spec.as_ref().map_or(key.into(), |spec| spec.name.clone());
        let consumer = ConsumerSpec {
            queue: queue.clone(),
            tag: tag_text.into(),
            no_ack: ack_mode == AckMode::Auto,
            exclusive: false,
            arguments: queues::consumer_arguments(frame)?,
        };
        let own_queue = (!exchange.is_empty()).then(|| queue.clone());
        let subscription = Subscription::new(&tag, frame.header("id"), ack_mode, own_queue)?;
        let channel = self.open_channel(cx, Role::Subscription(subscription))?;
        self.subscriptions.insert(tag.into(), channel);

        // First, so that a missing exchange leaves no queue behind.
        if !exchange.is_empty() {
            cx.tell(channel, Request::CheckExchange { name: exchange.into() });
        }
        // These two are answered, so that a receipt waits for their commit.
        if let Some(spec) = spec {
            cx.ask(channel, 0, Request::DeclareQueue { spec, server_named: false });
        }
        prefetch.inspect(|&count| cx.tell(channel, Request::SetPrefetch { count, shared: false }));
        // Before the binding, so that a queue which goes with its consumer does so if that is refused.
        cx.tell(channel, Request::Consume(consumer));
        if !exchange.is_empty() {
            let (destination, arguments) =
                (arneb_core::Destination::Queue(queue), TableBuf::default());
            let binding = Binding {
                source: exchange.into(),
                destination,
                routing_key: key.into(),
                arguments,
            };
            cx.ask(channel, 0, Request::Bind(binding));
        }
        Ok(())
    }

    pub(super) fn unsubscribe(&mut self, cx: &mut Context, frame: &Frame<'_>) -> Result<(), Error> {
        let deletes = queues::is_durable(frame)? == Some(true);
        let Some(channel) = self.subscriptions.remove(&*tag_of(frame)?) else {
            let detail = "UNSUBSCRIBE must refer to an existing subscription.\n";
            return Err(Error::new("No subscription found", detail));
        };
        if let Some(Subscription { own_queue: Some(name), .. }) = self.subscription(channel)
            && deletes
        {
            let delete =
                Request::DeleteQueue { name: name.clone(), if_unused: false, if_empty: false };
            self.channels.close(cx, channel);
            cx.ask(self.sending_channel, 0, delete);
        }
        self.channels.close(cx, channel);
        Ok(())
    }

    /// For a subscription whose queue has been deleted
    pub(super) fn handle_cancel(&mut self, cx: &mut Context, channel: u16) -> Result<(), Error> {
        let Some(Subscription { tag, .. }) = self.subscription(channel) else { return Ok(()) };
        let tag = tag.clone();
        self.subscriptions.remove(&tag);
        self.reply_queues.remove(&tag);
        self.channels.close(cx, channel);
        let detail = format!(
            "The server has canceled a subscription.\nNo more messages will be delivered for {}.\n",
            String::from_utf8_lossy(&tag)
        );
        Err(Error::new("Server cancelled subscription", detail))
    }

    #[inline]
    fn subscription(&mut self, channel: u16) -> Option<&Subscription> {
        if let Some(Role::Subscription(it)) = self.channels.get(channel) { Some(it) } else { None }
    }

    /// Returns false if the message is not to be sent
    #[inline]
    pub(super) fn write_message_head(&mut self, cx: &mut Context, delivery: &Delivery) -> bool {
        let Delivery { channel, tag, redelivered, stamp, ref message } = *delivery;
        // What was on its way at an `UNSUBSCRIBE` is requeued, unless it needs no `ACK`.
        let is_open = self.channels.get(channel).is_some();
        let Some(Role::Subscription(subscription)) = self.channels.get_even_if_closing(channel)
        else {
            return false;
        };
        if !is_open && subscription.ack_mode != AckMode::Auto {
            return false;
        }
        let mut head = Head::new(cx.outbox.bytes(), "MESSAGE", self.version > Version::V10);
        subscription.id.as_ref().map(|id| head.header("subscription", id));
        destination::write(&mut head, message);
        let has_ack = subscription.ack_mode != AckMode::Auto && self.version == Version::V12;
        for name in &["message-id", "ack"][..1 + usize::from(has_ack)] {
            head.header(name, &subscription.tag)
                .more(SEPARATOR)
                .more(&self.session_name)
                .more(SEPARATOR);
            head.more(itoa::Buffer::new().format(channel))
                .more(".")
                .more(itoa::Buffer::new().format(tag));
        }
        head.header("redelivered", if redelivered { "true" } else { "false" });
        message::write_headers(&mut head, message, stamp);
        head.end();
        true
    }

    #[inline]
    pub(super) fn settle(&mut self, cx: &mut Context, frame: &Frame<'_>) -> Result<(), Error> {
        let (command, name) = (
            frame.command.escape_ascii(),
            if self.version == Version::V12 { "id" } else { "message-id" },
        );
        let Some(id) = frame.header(name) else {
            let detail = format_args!("\"{command}\" must include the \"{name}\" header\n");
            return Err(Error::new("Missing header", detail));
        };
        let invalid = || {
            Error::new(
                "Invalid header",
                format_args!("\"{command}\" must include a valid \"{name}\" header\n"),
            )
        };
        let (rest, channel, tag) = split_message_id(id).ok_or_else(invalid)?;
        // An id of an earlier connection would name another message here.
        if !rest.ends_with(self.session_name.as_bytes()) || self.subscription(channel).is_none() {
            let detail = format_args!(
                "Message with id \"{:.300}\" has no subscription",
                String::from_utf8_lossy(id)
            );
            return Err(Error::new("Subscription not found", detail));
        }
        let outcome = match (frame.command, frame.header("requeue")) {
            (b"ACK", _) => Outcome::Ack,
            (_, Some(b"false")) => Outcome::Reject,
            _ => Outcome::Requeue,
        };
        let settlement = Settlement { channel, tag, outcome };
        match self.transaction_of(frame)? {
            Some(transaction) => self.defer(transaction, settlement)?,
            None => self.submit_settlement(cx, settlement),
        }
        Ok(())
    }

    /// Does nothing if the subscription has ended
    #[inline]
    pub(super) fn submit_settlement(
        &mut self,
        cx: &mut Context,
        Settlement { channel, tag, outcome }: Settlement,
    ) {
        if let Some(subscription) = self.subscription(channel) {
            let action =
                Action::Settle { tag, multiple: subscription.ack_mode == AckMode::Client, outcome };
            cx.submit(Command { channel, label: 0, action });
        }
    }
}

/// What comes before the last separator, the channel and the delivery tag
#[inline]
fn split_message_id(id: &[u8]) -> Option<(&[u8], u16, u64)> {
    let (rest, numbers) = id.split_at(memchr::memrchr(b'@', id)? + 1);
    let (channel, tag) = numbers.split_at(memchr::memchr(b'.', numbers)?);
    let tag = parse(&tag[1..]).filter(|&tag| tag > 0)?;
    Some((rest.strip_suffix(SEPARATOR.as_bytes())?, parse(channel)?, tag))
}
