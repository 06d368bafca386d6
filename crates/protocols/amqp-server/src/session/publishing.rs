//! Admits publishes, and makes messages of them.

use std::task::{Poll, ready};

use arneb_amqp::{Properties, Publish, ReplyCode};
use arneb_core::{DIRECT_REPLY_TO, Draft, Message};
use arneb_engine::{Action, Command};
use arneb_session::Context;

use super::channels::Channel;
use super::fault::Fault;
use super::open::{Open, label_of};

#[inline(always)]
pub(super) fn add_publish(cx: &mut Context, number: u16, message: Message, mandatory: bool) {
    let label = label_of(Publish::ID);
    cx.submit_with(|| Command {
        channel: number,
        label,
        action: Action::Publish { message, mandatory },
    });
}

impl Open {
    /// Takes a whole publish in one step. `None` leaves it to be read frame by frame, which knows
    /// how to wait and how to refuse
    #[inline(always)]
    pub(super) fn try_publish(
        &mut self,
        cx: &mut Context,
        publish: Publish<'_>,
    ) -> Option<Result<(), Fault>> {
        let channel = self.channels.get(publish.channel)?;
        let is_plain = !channel.assembly.is_begun()
            && cx.config().check_body(publish.body.len() as u64).is_ok()
            && cx.poll_publish().is_ready();
        let draft = is_plain.then(|| channel.draft(publish, 0))?;
        Some(draft.map(|draft| add_publish(cx, publish.channel, draft.finish(), publish.mandatory)))
    }

    /// Takes a `basic.publish`, unless the publisher has to wait
    #[inline]
    pub(super) fn begin_publish(
        &mut self,
        cx: &mut Context,
        number: u16,
        [exchange, routing_key]: [&[u8]; 2],
        mandatory: bool,
        immediate: bool,
    ) -> Poll<Result<(), Fault>> {
        if immediate {
            let fault = Fault::new(ReplyCode::NotImplemented, "immediate=true");
            return Poll::Ready(Err(fault.caused_by(Publish::ID)));
        }
        ready!(cx.poll_publish());
        let channel = self.channels.get(number).expect("it came on an open channel");
        channel.assembly.begin(exchange, routing_key, mandatory);
        Poll::Ready(Ok(()))
    }
}

impl Channel {
    /// Checks a publish's properties, and begins its message; the body lacks `missing_len` bytes
    #[inline(always)]
    pub(super) fn draft(&self, publish: Publish<'_>, missing_len: usize) -> Result<Draft, Fault> {
        let Publish { exchange, routing_key, body, .. } = publish;
        let mut properties = Properties::decode(publish.properties)?;
        let mut rewritten = None;
        if properties.reply_to == Some(DIRECT_REPLY_TO.as_bytes()) {
            let missing =
                || Fault::new(ReplyCode::PreconditionFailed, "fast reply consumer does not exist");
            let (_, address) = self.reply_consumer.as_ref().ok_or_else(missing)?;
            properties.reply_to = Some(address.as_bytes());
            rewritten = Some(properties.to_vec());
        }
        let encoded = rewritten.as_deref().unwrap_or(publish.properties);
        Ok(Draft::new(exchange, routing_key, &properties, encoded, body, missing_len)?)
    }
}
