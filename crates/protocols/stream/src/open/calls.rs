//! A client's request, as requests to the engine that are made one after the other.

use std::collections::VecDeque;

use arneb_amqp::ReplyCode;
use arneb_core::{QueueDescription, QueueType};
use arneb_engine::{Failure, Reply, Request};
use arneb_session::Context;

use super::{Asked, Member, Open};
use crate::wire::Code;

pub(super) struct Call {
    asked: Asked,
    /// Of the request that the engine is working on
    pub(super) channel: u16,
    pub(super) label: u32,
    requests: VecDeque<Request>,
    replies: Vec<Reply>,
    then: Then,
}

/// What to do once all requests have succeeded
pub(super) enum Then {
    /// Say so
    Respond,
    /// Say nothing
    Rest,
    /// If the first reply describes a stream, open a channel for this. A second has the partitions of its super stream
    Admit(Member),
    /// If each reply says that there is nothing yet, make these
    Create(Vec<Request>),
    /// If the reply describes a stream, delete it
    Delete,
    /// Delete this exchange, and the streams in the reply
    DeleteSuperStream(Box<str>),
    /// Answer with the reply, of the kind that the request's key says. `Route` has its key here, and `Metadata` its streams
    Tell(Vec<Box<str>>),
}

pub(super) fn code_of(failure: &Failure) -> Code {
    match failure.code() {
        ReplyCode::NotFound => Code::StreamDoesNotExist,
        ReplyCode::AccessRefused if failure.to_string().contains("refused for user") => {
            Code::AccessRefused
        }
        _ => Code::PreconditionFailed,
    }
}

pub(super) fn stream_in(reply: &Reply) -> Result<&QueueDescription, Code> {
    match reply {
        Reply::Description(Some(queue)) if queue.kind == QueueType::Stream => Ok(queue),
        _ => Err(Code::StreamDoesNotExist),
    }
}

impl Open {
    /// The requests have no channel, so that a failure ends none
    pub(super) fn begin_call(
        &mut self,
        cx: &mut Context,
        asked: Asked,
        requests: impl IntoIterator<Item = Request>,
        then: Then,
    ) {
        self.begin_call_on(cx, 0, asked, requests, then);
    }

    pub(super) fn begin_call_on(
        &mut self,
        cx: &mut Context,
        channel: u16,
        asked: Asked,
        requests: impl IntoIterator<Item = Request>,
        then: Then,
    ) {
        let requests = requests.into_iter().collect();
        self.advance(
            cx,
            Call { asked, channel, label: 0, requests, replies: Vec::new(), then }.into(),
        );
    }

    pub(super) fn go_on_calling(&mut self, cx: &mut Context, outcome: Result<Reply, Failure>) {
        let Some(mut call) = self.call.take() else { return };
        match outcome {
            Ok(reply) => {
                call.replies.push(reply);
                self.advance(cx, call);
            }
            Err(failure) => {
                let code = code_of(&failure);
                (code != Code::StreamDoesNotExist).then(|| cx.log_refusal(failure));
                call.asked.refuse(cx, code);
            }
        }
    }

    fn advance(&mut self, cx: &mut Context, mut call: Box<Call>) {
        if let Some(request) = call.requests.pop_front() {
            call.label = self.next_number();
            cx.ask(call.channel, call.label, request);
            return self.call = Some(call);
        }
        let Call { asked, replies, then, .. } = *call;
        let outcome = match then {
            Then::Admit(member) => self.admit(cx, asked, member, &replies),
            then => self.conclude(cx, asked, then, replies),
        };
        outcome.unwrap_or_else(|code| asked.refuse(cx, code));
    }

    fn admit(
        &mut self,
        cx: &mut Context,
        asked: Asked,
        mut member: Member,
        replies: &[Reply],
    ) -> Result<(), Code> {
        let (id, stream) = (member.id, stream_in(&replies[0])?);
        let (requests, channels) = match &mut member.role {
            super::Role::Publisher(publisher) => {
                (publisher.requests(id, stream), &mut self.publishers)
            }
            super::Role::Subscription(subscription) => {
                (subscription.requests(id, stream, replies.get(1)), &mut self.subscriptions)
            }
        };
        let channel = self.channels.open(cx, member).ok_or(Code::InternalError)?;
        channels.insert(id, channel);
        self.begin_call_on(cx, channel, asked, requests, Then::Respond);
        Ok(())
    }
}
