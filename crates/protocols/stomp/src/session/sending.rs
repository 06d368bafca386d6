//! `SEND`.

use std::task::{Poll, ready};

use arneb_core::{ConsumerSpec, QueueSpec};
use arneb_engine::Request;
use arneb_session::{Context, generate_name};

use super::subscriptions::{AckMode, Subscription};
use super::{Handled, Open, Role};
use crate::destination::{Destination, TEMP_QUEUE};
use crate::error::Error;
use crate::frame::Frame;
use crate::{message, queues};

/// Past this many, a queue is declared again by its next `SEND`
const DECLARED_COUNT_MAX: usize = 10_000;

impl Open {
    #[inline]
    pub(super) fn send(&mut self, cx: &mut Context, frame: &Frame<'_>) -> Handled {
        ready!(cx.poll_publish());
        let (destination, transaction) = (Destination::of(frame)?, self.transaction_of(frame)?);
        if let Destination::Queue(name) = &destination
            && !self.declared.contains(&**name)
            && let Some(spec) = queues::spec(frame, &destination)?
        {
            if self.declared.len() >= DECLARED_COUNT_MAX {
                self.declared.clear();
            }
            self.declared.insert(spec.name.clone());
            cx.tell(self.sending_channel, Request::DeclareQueue { spec, server_named: false });
        }
        let temporary = frame.header("reply-to").filter(|it| it.starts_with(TEMP_QUEUE.as_bytes()));
        let reply_queue = temporary.map(|name| self.reply_queue(cx, name)).transpose()?;
        let message = message::from_frame(frame, &destination, reply_queue)?;
        cx.publish(transaction.unwrap_or(self.sending_channel), message, false);
        match transaction {
            Some(_) => self.receipts.ask(cx, frame.header("receipt"), super::Kind::Other),
            None => self.receipts.note_publish(frame.header("receipt")),
        }
        Poll::Ready(Ok(()))
    }

    /// The connection's own queue for a `/temp-queue/`, which it is subscribed to under that name
    fn reply_queue(&mut self, cx: &mut Context, name: &[u8]) -> Result<&str, Error> {
        if !self.reply_queues.contains_key(name) {
            let (queue, tag): (Box<str>, _) =
                (generate_name("amq.gen-").into(), String::from_utf8_lossy(name));
            let subscription = Subscription::new(name, Some(name), AckMode::Auto, None)?;
            let channel = self.open_channel(cx, Role::Subscription(subscription))?;
            let spec = QueueSpec {
                name: queue.clone(),
                exclusive: true,
                auto_delete: true,
                ..Default::default()
            };
            cx.tell(channel, Request::DeclareQueue { spec, server_named: true });
            let consumer = ConsumerSpec {
                queue: queue.clone(),
                tag: tag.into(),
                no_ack: true,
                ..Default::default()
            };
            cx.tell(channel, Request::Consume(consumer));
            self.reply_queues.insert(name.into(), queue);
        }
        Ok(&self.reply_queues[name])
    }
}
