//! A connection with an open vhost: its publishers and its subscriptions.

mod calls;
mod chunks;
mod publishing;
mod streams;
mod subscribing;

use std::task::{Poll, ready};

use arneb_engine::{Event, Request};
use arneb_session::{Channels, Context};
use litemap::LiteMap;

use crate::wire::{Code, Error, Frame, Writer, key};
use calls::{Call, Then, code_of};
use publishing::Publisher;
use subscribing::Subscription;

/// Of a publisher, a consumer's offset or a group
const REFERENCE_BYTES_MAX: usize = 256;

pub(crate) struct Open {
    /// Where the client is told that every stream is
    host: String,
    port: u16,
    frame_bytes_max: usize,
    /// Of `Deliver`, as far as the client has said that it knows
    deliver_version: u16,
    channels: Channels<Member>,
    /// The channels by the client's ids
    publishers: LiteMap<u8, u16>,
    subscriptions: LiteMap<u8, u16>,
    /// What no further frame is read before
    call: Option<Box<Call>>,
    /// Counts the labels of calls, and the correlation ids of the broker's own requests
    last_number: u32,
    /// The subscriptions that may have chunks to send, or need other credit from the engine
    stale: Vec<u16>,
    /// Of the deliveries that are in no chunk yet
    pub(crate) waiting_bytes: usize,
}

/// What a channel is for
struct Member {
    id: u8,
    stream: Box<str>,
    role: Role,
}

enum Role {
    Publisher(Publisher),
    Subscription(Subscription),
}

/// What a response repeats of its request
#[derive(Clone, Copy)]
struct Asked {
    key: u16,
    id: u32,
}

impl Asked {
    fn respond(self, cx: &mut Context, code: Code) -> Writer<'_> {
        Writer::response(cx.outbox.bytes(), self.key, self.id, code)
    }

    /// Adds the empty fields that each response has
    fn refuse(self, cx: &mut Context, code: Code) {
        match self.key {
            key::STORE_OFFSET => {}
            key::QUERY_OFFSET | key::QUERY_PUBLISHER_SEQUENCE => _ = self.respond(cx, code).u64(0),
            key::ROUTE | key::PARTITIONS | key::STREAM_STATS => _ = self.respond(cx, code).u32(0),
            _ => _ = self.respond(cx, code),
        }
    }
}

impl Open {
    pub(crate) fn new(host: String, port: u16, frame_bytes_max: u32) -> Self {
        let (channels, publishers, subscriptions, stale) = Default::default();
        let frame_bytes_max = frame_bytes_max as usize;
        Self {
            host,
            port,
            frame_bytes_max,
            deliver_version: 1,
            channels,
            publishers,
            subscriptions,
            call: None,
            last_number: 0,
            stale,
            waiting_bytes: 0,
        }
    }

    #[inline]
    pub(crate) fn is_waiting(&self) -> bool {
        self.call.is_some()
    }

    /// Never zero, nor among the labels that the session has taken
    fn next_number(&mut self) -> u32 {
        self.last_number = self.last_number % i32::MAX.cast_unsigned() + 1;
        self.last_number
    }

    /// An error ends the connection. If this is pending, the frame is offered again
    #[inline]
    pub(crate) fn handle_frame(
        &mut self,
        cx: &mut Context,
        mut frame: Frame<'_>,
    ) -> Poll<Result<(), Error>> {
        const UPDATED: u16 = key::CONSUMER_UPDATE | key::RESPONSE;
        let frame = &mut frame;
        let asked = match (frame.key, frame.version) {
            (key::PUBLISH, 1 | 2) => return cx.poll_publish().map(|()| self.publish(cx, frame)),
            (_, 0 | 2..) => return Poll::Ready(Err(frame.unknown())),
            (key::CREDIT, _) => return Poll::Ready(self.add_credit(cx, frame)),
            (key::STORE_OFFSET, _) => Asked { key: frame.key, id: 0 },
            (key, _) => Asked { key, id: frame.reader.u32("a correlation id")? },
        };
        let outcome = match asked.key {
            key::DECLARE_PUBLISHER => self.declare_publisher(cx, asked, frame)?,
            key::SUBSCRIBE => self.subscribe(cx, asked, frame)?,
            key::DELETE_PUBLISHER | key::UNSUBSCRIBE => {
                self.dismiss(cx, asked, frame.reader.u8("an id")?)
            }
            UPDATED => self.handle_update(cx, asked.id, frame).map(Ok)?,
            key::EXCHANGE_COMMAND_VERSIONS => self.exchange_versions(cx, asked, frame).map(Ok)?,
            key::SASL_AUTHENTICATE => {
                let (_, response) = (frame.string()?, frame.bytes()?);
                let token = response.splitn(3, |&byte| byte == 0).nth(2).unwrap_or_default();
                let request = ready!(cx.poll_renewal(token)).ok_or(Code::AuthenticationFailure);
                request.map(|request| self.begin_call(cx, asked, [request], Then::Respond))
            }
            _ => self.manage(cx, asked, frame)?,
        };
        outcome.unwrap_or_else(|code| asked.refuse(cx, code));
        Poll::Ready(Ok(()))
    }

    fn exchange_versions(
        &mut self,
        cx: &mut Context,
        asked: Asked,
        frame: &mut Frame<'_>,
    ) -> Result<(), Error> {
        let known = frame.list(|it| {
            Ok([it.reader.u16("a key")?, it.reader.u16("a version")?, it.reader.u16("a version")?])
        })?;
        self.deliver_version =
            1 + u16::from(known.iter().any(|&[key, _, max]| key == key::DELIVER && max >= 2));
        // As RabbitMQ, it lists what a client may send.
        let is_sent = |key: &u16| {
            ![
                key::PUBLISH_CONFIRM,
                key::PUBLISH_ERROR,
                key::DELIVER,
                key::METADATA_UPDATE,
                key::CONSUMER_UPDATE,
            ]
            .contains(key)
        };
        let keys = (key::DECLARE_PUBLISHER..=key::DELETE_SUPER_STREAM).filter(is_sent);
        asked.respond(cx, Code::Ok).list(keys, |writer, key| {
            writer.u16(key).u16(1).u16(1 + u16::from(key == key::PUBLISH))
        });
        Ok(())
    }

    /// Ends a publisher or a subscription at the client's wish. The response follows its last confirm
    fn dismiss(&mut self, cx: &mut Context, asked: Asked, id: u8) -> Result<(), Code> {
        let channel = match asked.key {
            key::DELETE_PUBLISHER => self.publishers.get(&id).ok_or(Code::PublisherDoesNotExist)?,
            _ => self.subscriptions.get(&id).ok_or(Code::SubscriptionIdDoesNotExist)?,
        };
        self.remove(cx, *channel);
        self.begin_call(cx, asked, [Request::Ping], Then::Respond);
        Ok(())
    }

    fn remove(&mut self, cx: &mut Context, channel: u16) {
        match self.channels.get(channel) {
            Some(Member { id, role: Role::Publisher(_), .. }) => _ = self.publishers.remove(id),
            Some(Member { id, role: Role::Subscription(subscription), .. }) => {
                self.waiting_bytes -= subscription.drop_waiting();
                self.subscriptions.remove(id);
            }
            None => {}
        }
        self.channels.close(cx, channel);
    }

    /// Ends all that the connection has on a channel's stream, as the client takes the notice to mean
    fn lose_stream(&mut self, cx: &mut Context, channel: u16) {
        let Some(stream) = self.channels.get(channel).map(|member| member.stream.clone()) else {
            return;
        };
        self.finish_poll(cx);
        for channel in
            Vec::from_iter(self.publishers.values().chain(self.subscriptions.values()).copied())
        {
            if self.channels.get(channel).is_some_and(|member| member.stream == stream) {
                self.remove(cx, channel);
            }
        }
        Writer::new(cx.outbox.bytes(), key::METADATA_UPDATE, 1)
            .u16(Code::StreamNotAvailable as u16)
            .string(&stream);
    }

    pub(crate) fn handle_event(&mut self, cx: &mut Context, event: Event) {
        let call = self.call.as_ref().map(|call| (call.channel, call.label));
        match self.channels.filter(event) {
            Some(Event::Confirm { channel, confirm }) => self.handle_confirm(cx, channel, confirm),
            Some(Event::Reply { channel, label, reply }) if call == Some((channel, label)) => {
                self.go_on_calling(cx, Ok(*reply))
            }
            Some(Event::Failed { channel, failure, .. })
                if call.is_some_and(|(of, _)| of == channel) =>
            {
                self.remove(cx, channel);
                self.go_on_calling(cx, Err(*failure));
            }
            Some(Event::Failed { channel, failure, .. }) => {
                cx.log_refusal(&failure);
                self.refuse_unconfirmed(cx, channel, u64::MAX, code_of(&failure));
                self.lose_stream(cx, channel);
            }
            Some(Event::Cancelled { channel, .. }) => self.lose_stream(cx, channel),
            Some(Event::Activate { channel, is_active }) => self.activate(cx, channel, is_active),
            _ => {}
        }
    }
}
