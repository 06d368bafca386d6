//! The methods with which a client asks for messages.

use std::task::{Poll, ready};

use arneb_amqp::{Method, ReplyCode};
use arneb_core::{ConsumerSpec, DIRECT_REPLY_TO, Delivery, Got};

use super::declaring::{count, generate_name};
use super::fault::Fault;
use super::request::Request;
use crate::Right;

impl Request<'_> {
    pub(super) fn handle_consuming(&mut self, method: Method<'_>) -> Result<(), Fault> {
        let key = self.key;
        match method {
            Method::BasicQos { prefetch_size: 0, prefetch_count, global } => {
                self.turn(|vhost| vhost.set_prefetch(key, prefetch_count, global));
                self.answer(Method::BasicQosOk)
            }
            Method::BasicQos { prefetch_size, .. } => Err(Fault::new(
                ReplyCode::NotImplemented,
                format_args!("prefetch_size!=0 ({prefetch_size})"),
            )),
            Method::BasicConsume {
                queue,
                consumer_tag,
                no_ack,
                exclusive,
                no_wait,
                arguments,
                ..
            } => {
                let tag = if consumer_tag.is_empty() {
                    generate_name("amq.ctag-")
                } else {
                    consumer_tag.into()
                };
                self.consume(ConsumerSpec {
                    queue: queue.into(),
                    tag: tag.as_str().into(),
                    no_ack,
                    exclusive,
                    arguments: arguments.into(),
                })?;
                self.answer_unless(no_wait, Method::BasicConsumeOk { consumer_tag: &tag })
            }
            Method::BasicCancel { consumer_tag, no_wait } => {
                self.channel().reply_consumer.take_if(|(tag, _)| **tag == *consumer_tag);
                self.turn(|vhost| vhost.cancel(key, consumer_tag));
                self.answer_unless(no_wait, Method::BasicCancelOk { consumer_tag })
            }
            Method::BasicRecover { requeue: true }
            | Method::BasicRecoverAsync { requeue: true } => {
                self.turn(|vhost| vhost.recover(key));
                self.answer_unless(
                    matches!(method, Method::BasicRecoverAsync { .. }),
                    Method::BasicRecoverOk,
                )
            }
            _ => Err(Fault::new(ReplyCode::NotImplemented, "requeue=false")),
        }
    }

    fn consume(&mut self, spec: ConsumerSpec) -> Result<(), Fault> {
        let key = self.key;
        if &*spec.queue != DIRECT_REPLY_TO {
            let spec =
                ConsumerSpec { queue: self.permitted_queue(&spec.queue, Right::Read)?, ..spec };
            return Ok(self.turn(|vhost| vhost.consume(key, spec))?);
        }
        let (tag, address) = ((*spec.tag).into(), generate_name(&format!("{DIRECT_REPLY_TO}.")));
        self.turn(|vhost| vhost.consume_replies(key, spec, &address))?;
        self.channel().reply_consumer = Some((tag, address));
        Ok(())
    }

    pub(super) fn get(&mut self, queue: &str, no_ack: bool) -> Poll<Result<(), Fault>> {
        let name = self.permitted_queue(queue, Right::Read)?;
        let (key, waker) = (self.key, self.cx.vitals.waker.clone());
        match ready!(self.turn(|vhost| vhost.get(key, &name, no_ack, &waker)))? {
            Got::Empty => self.reply(Method::BasicGetEmpty),
            Got::Message(Delivery { channel, tag, redelivered, stamp, message }, left) => {
                let (exchange, routing_key) = (message.exchange(), message.routing_key());
                self.reply(Method::BasicGetOk {
                    delivery_tag: tag,
                    redelivered,
                    exchange,
                    routing_key,
                    message_count: count(left),
                });
                self.cx.outbox.content(channel, message, stamp, self.cx.tuning.frame_bytes_max);
            }
        }
        Poll::Ready(Ok(()))
    }
}
