//! Calls, casts and notifications, from their JSON to the broker's confirm or the reply.

use std::time::Duration;

use arneb_oslo::{Caller, Head, envelope};
use tokio::time::{Instant, timeout_at};

use crate::deadline::Deadline;
use crate::transport::{Address, Answer, Effort, PendingCall, Route};
use crate::{Error, Stall, Target, Transport};

/// A request or a notification, without the ids that are added as it is sent
#[derive(Clone, Copy)]
pub struct Message<'a> {
    /// A JSON object: a request's `method` and `args`, or a notification's `payload`, and so on
    pub content: &'a str,
    /// A JSON object whose keys start with `_context_`
    pub context: &'a str,
}

/// How long a sender waits, and for what
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    /// The time for everything: connecting, publishing and, in a call, the reply
    pub timeout: Duration,
    /// The silence after which a call gives up. With one, the server sends keep-alives.
    pub monitor_timeout: Option<Duration>,
    /// How often to try again before [`Error::Connect`] or [`Error::Refused`]; `None` is without limit
    ///
    /// A try fails if no host answers, if the queue refuses the message, or if a heartbeat timeout
    /// passes without a confirm, as during the broker's alarm.
    pub retries: Option<u32>,
    /// Whether a request that reaches no queue is [`Error::Unroutable`], and not silently lost
    pub must_route: bool,
}

impl Terms {
    fn effort(self) -> Effort {
        Effort { retries: self.retries, must_route: self.must_route }
    }
}

/// Runs a method on one server, and returns the final reply: a JSON object with `result` and `failure`
pub async fn call(
    transport: &Transport,
    target: &Target,
    message: Message<'_>,
    terms: Terms,
) -> Result<String, Error> {
    Ok(exchange(transport, target, message, terms).await?.payload)
}

/// Sends a request to one server, or to all, and returns once the broker has it
pub async fn cast(
    transport: &Transport,
    target: &Target,
    message: Message<'_>,
    terms: Terms,
) -> Result<(), Error> {
    let address = address(transport, target)?;
    let route = if target.fanout { Route::Fanout(&address) } else { Route::Cast(&address) };
    let body = envelope::seal(&message.payload(None));
    transport.publish_with(route, body, Deadline::after(terms.timeout), terms.effort()).await
}

/// Sends a notification to the target's topic, which ends in its priority, with or without an envelope
pub async fn notify(
    transport: &Transport,
    target: &Target,
    message: Message<'_>,
    has_envelope: bool,
    terms: Terms,
) -> Result<(), Error> {
    let address = transport.topology().topic(transport.exchange_of(target), &target.topic, None)?;
    let payload = message.payload(None);
    let body = if has_envelope { envelope::seal(&payload) } else { payload.into() };
    let deadline = Deadline::after(terms.timeout);
    transport.publish_with(Route::Notification(&address), body, deadline, terms.effort()).await
}

/// Has the transport's reply queue named `reply_SUFFIX`, and kept when the transport closes
///
/// It is for a binding with a queue manager of its own, and has no effect after the first call.
pub fn name_reply_queue(transport: &Transport, suffix: String) {
    transport.name_reply_queue(suffix);
}

/// Sends a call, and waits for its final reply
pub(crate) async fn exchange(
    transport: &Transport,
    target: &Target,
    message: Message<'_>,
    terms: Terms,
) -> Result<Answer, Error> {
    if target.fanout {
        return Err(Error::InvalidTarget(
            "a call can't be a fanout, since it has one reply".into(),
        ));
    }
    let deadline = Deadline::after(terms.timeout);
    let address = address(transport, target)?;
    let route = Route::Call(&address);
    let mut call = transport.expect_reply(route, deadline, terms.retries).await?;
    let body = envelope::seal(&message.payload(Some(Caller {
        msg_id: call.msg_id.clone(),
        reply_queue: call.reply_queue.into(),
        monitor_timeout: terms.monitor_timeout,
    })));
    tokio::select! {
        biased;
        // A reply can overtake the confirm, which may wait for a disk, and proves as much.
        answer = call.answer() => return answer,
        sent = transport.publish_with(route, body, deadline, terms.effort()) => sent?,
    }
    await_reply(call, route, deadline, terms.monitor_timeout).await
}

async fn await_reply(
    mut call: PendingCall<'_>,
    route: Route<'_>,
    deadline: Deadline,
    monitor_timeout: Option<Duration>,
) -> Result<Answer, Error> {
    let mut heard = Instant::now();
    loop {
        let silence = monitor_timeout.map(|timeout| Deadline::since(heard, timeout));
        let silence = silence.filter(|silence| silence.at < deadline.at);
        if let Ok(answer) = timeout_at(silence.unwrap_or(deadline).at, call.answer()).await {
            return answer;
        }
        let msg_id = call.msg_id.clone();
        let Some(silence) = silence else {
            return Err(deadline.missed(route.name(), Stall::NoReply { msg_id }));
        };
        match call.last_heard() {
            Some(again) if again > heard => heard = again,
            _ => return Err(silence.missed(route.name(), Stall::NoKeepAlive { msg_id })),
        }
    }
}

fn address(transport: &Transport, target: &Target) -> Result<Address, Error> {
    let (topology, Target { topic, server, fanout, .. }) = (transport.topology(), target);
    match fanout {
        true => topology.fanout(topic),
        false => topology.topic(transport.exchange_of(target), topic, server.as_deref()),
    }
}

impl Message<'_> {
    fn payload(self, caller: Option<Caller>) -> String {
        Head::new(caller).encode(self.content, self.context)
    }
}
