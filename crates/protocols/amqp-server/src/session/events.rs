//! Turns the engine's events into frames.

use arneb_amqp::{Method, MethodId, ReplyCode};
use arneb_core::{ConsumerSpec, Delivery, Got};
use arneb_engine::{Confirm, Event, Reply};
use arneb_session::Context;

use super::fault::Fault;
use super::frames::Frames;
use super::open::{Farewell, Open, UPDATE_SECRET, method_of};

pub(super) const CHANNEL_CLOSE: MethodId = MethodId { class: 20, method: 40 };

#[inline(always)]
pub(super) fn deliver(
    cx: &mut Context,
    consumer: &ConsumerSpec,
    delivery: &Delivery,
    frame_bytes_max: u32,
) {
    let Delivery { channel, tag, redelivered, stamp, ref message } = *delivery;
    let deliver = Method::BasicDeliver {
        consumer_tag: consumer.tag.as_bytes(),
        delivery_tag: tag,
        redelivered,
        exchange: message.exchange(),
        routing_key: message.short_routing_key(),
    };
    cx.method(channel, deliver);
    cx.content(channel, message, stamp, frame_bytes_max);
}

impl Open {
    pub(super) fn handle_event(&mut self, cx: &mut Context, event: Event) {
        let (channels, frame_bytes_max) = (&mut self.channels, self.tuning.frame_bytes_max);
        match event {
            Event::Return { channel, message } => {
                let (code, text) =
                    (ReplyCode::NoRoute as u16, ReplyCode::NoRoute.name().as_bytes());
                let (exchange, routing_key) = (message.exchange(), message.routing_key());
                cx.method(channel, Method::BasicReturn { code, text, exchange, routing_key });
                cx.content(channel, &message, None, frame_bytes_max);
            }
            Event::Confirm {
                channel,
                confirm: Confirm { tag: delivery_tag, multiple, is_refused, .. },
            } => {
                let answer = match is_refused {
                    true => Method::BasicNack { delivery_tag, multiple, requeue: false },
                    false => Method::BasicAck { delivery_tag, multiple },
                };
                cx.method(channel, answer);
            }
            Event::Cancelled { channel, tag } if channels.takes_cancels => {
                cx.method(channel, Method::BasicCancel { consumer_tag: &tag, no_wait: true });
            }
            Event::Blocked(reason) if channels.takes_blocks => {
                cx.method(0, Method::ConnectionBlocked { reason: &reason })
            }
            Event::Unblocked if channels.takes_blocks => cx.method(0, Method::ConnectionUnblocked),
            Event::Reply { label, .. } if method_of(label) == UPDATE_SECRET => {
                cx.method(0, Method::ConnectionUpdateSecretOk)
            }
            Event::Reply { channel, label, .. } if method_of(label) == CHANNEL_CLOSE => {
                channels.handle_closed(cx, channel)
            }
            Event::Reply { channel, label, reply } => {
                answer(cx, channel, method_of(label), *reply, frame_bytes_max)
            }
            Event::Failed { channel, label, failure } => {
                match Fault::from(*failure).caused_by(method_of(label)) {
                    fault if fault.code().closes_connection() => {
                        self.close(cx, Farewell::Fault { fault, can_decode: true })
                    }
                    fault => channels.tell_failed(cx, channel, &fault),
                }
            }
            _ => {}
        }
    }
}

fn answer(cx: &mut Context, channel: u16, asked: MethodId, reply: Reply, frame_bytes_max: u32) {
    let count = |messages: u64| messages.try_into().unwrap_or(u32::MAX);
    let method = match (&reply, (asked.class, asked.method)) {
        (Reply::Got(Got::Message(Delivery { tag, redelivered, message, .. }, left_count)), _) => {
            Method::BasicGetOk {
                delivery_tag: *tag,
                redelivered: *redelivered,
                exchange: message.exchange(),
                routing_key: message.short_routing_key(),
                message_count: count(*left_count),
            }
        }
        (Reply::Got(Got::Empty), _) => Method::BasicGetEmpty,
        (Reply::Queue(queue, status), _) => Method::QueueDeclareOk {
            queue,
            message_count: count(status.message_count),
            consumer_count: count(status.consumer_count as u64),
        },
        (Reply::Consumer(consumer_tag), (60, 20)) => Method::BasicConsumeOk { consumer_tag },
        (Reply::Consumer(consumer_tag), _) => Method::BasicCancelOk { consumer_tag },
        (Reply::Removed(removed), (50, 30)) => {
            Method::QueuePurgeOk { message_count: count(removed.unwrap_or(0)) }
        }
        (Reply::Removed(removed), _) => {
            Method::QueueDeleteOk { message_count: count(removed.unwrap_or(0)) }
        }
        _ => plain_answer(asked),
    };
    cx.method(channel, method);
    if let Reply::Got(Got::Message(Delivery { stamp, message, .. }, _)) = reply {
        cx.content(channel, &message, stamp, frame_bytes_max);
    }
}

/// The answer to a request that is told nothing but that it has succeeded
fn plain_answer(asked: MethodId) -> Method<'static> {
    match (asked.class, asked.method) {
        (20, 10) => Method::ChannelOpenOk,
        (20, 20) => Method::ChannelFlowOk { active: true },
        (30, 10) => Method::AccessRequestOk { ticket: 1 },
        (40, 10) => Method::ExchangeDeclareOk,
        (40, 20) => Method::ExchangeDeleteOk,
        (40, 30) => Method::ExchangeBindOk,
        (40, 40) => Method::ExchangeUnbindOk,
        (50, 20) => Method::QueueBindOk,
        (50, 50) => Method::QueueUnbindOk,
        (60, 10) => Method::BasicQosOk,
        (60, 110) => Method::BasicRecoverOk,
        (85, 10) => Method::ConfirmSelectOk,
        (90, 10) => Method::TxSelectOk,
        (90, 20) => Method::TxCommitOk,
        (90, 30) => Method::TxRollbackOk,
        _ => unreachable!("`Channel::request` makes no request of {asked:?} that is answered so"),
    }
}
