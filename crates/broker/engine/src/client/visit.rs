//! A client for one who awaits each answer.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use arneb_auth::{Denied, Principal};
use arneb_core::{Got, Message, Moved, Outcome, Published};

use super::{Action, Client, Command, Event, Failure, Progress, Reply, Request};
use crate::{Engine, VhostHandle};

/// The one channel, which is opened when it is first needed
const CHANNEL: u16 = 1;

/// A [`Client`] that lasts for one piece of work, such as an HTTP request
///
/// It is not listed among the connections. Use it in the task that made it, and no more after a
/// failure. Dropping it requeues what it has not settled.
pub struct Visit {
    pub(super) client: Client,
    has_channel: bool,
}

impl Engine {
    /// Opens a vhost for a visit
    pub async fn visit(&self, who: &Principal, vhost: &str) -> Result<Visit, Failure> {
        let task = poll_fn(|cx| Poll::Ready(Waker::clone(cx.waker()))).await;
        Ok(Visit { client: self.connect(who, vhost, None, task)?, has_channel: false })
    }
}

impl Visit {
    /// The vhost
    pub fn vhost(&self) -> &Arc<VhostHandle> {
        &self.client.vhost
    }

    /// Has announcements name this user, where the visit is the operator's
    pub fn act_for(&mut self, user: &Arc<str>) {
        self.client.actor = Some(user.clone());
    }

    /// Makes a request that needs no channel, and waits until all so far is committed
    pub async fn change(&mut self, request: Request) -> Result<Reply, Failure> {
        self.client.review_rights()?;
        if let Request::Move { .. } | Request::Import(_) = request {
            self.admit_publish().await?;
        }
        let reply = match self.ask(0, request).await? {
            // The right to move a message can depend on the message. The next request finds it known.
            Reply::Moved {
                moved_count,
                skipped_count,
                last: Err(Failure::Denied(Denied::Undecided(question))),
            } => {
                self.inquire(*question).await;
                Reply::Moved { moved_count, skipped_count, last: Ok(Moved::Done) }
            }
            reply => reply,
        };
        self.ask(0, Request::Sync).await.map(|_| reply)
    }

    /// As [`Self::change`] for many requests, which stop at the first that fails
    pub async fn change_all(
        &mut self,
        requests: impl IntoIterator<Item = Request>,
    ) -> Result<(), Failure> {
        for request in requests {
            self.submit(0, Action::Request { request: request.into(), wants_reply: false });
            self.run(|_| {}).await?;
        }
        self.ask(0, Request::Sync).await.map(drop)
    }

    /// Waits while it is ahead of the disk, and fails during an alarm
    pub async fn admit_publish(&mut self) -> Result<(), Failure> {
        poll_fn(|_| {
            // The doorbell wakes this task only if its last ring has been taken.
            self.client.poll(true, drop);
            match (self.client.poll_publish(), self.client.engine.alarms().reason()) {
                (Poll::Pending, Some(reason)) => Poll::Ready(Err(Failure::Alarm(reason))),
                (admitted, _) => admitted.map(Ok),
            }
        })
        .await
    }

    /// Publishes a message, and waits for its confirm
    pub async fn publish(&mut self, message: Message) -> Result<Published, Failure> {
        self.client.review_rights()?;
        self.client.engine.config().check_body(message.body().len() as u64)?;
        self.admit_publish().await?;
        self.ask(CHANNEL, Request::SelectConfirms).await?;
        self.submit(CHANNEL, Action::Publish { message, mandatory: true });
        let mut published = Published { is_routed: true, ..Published::default() };
        let note = |event| match event {
            Event::Return { .. } => published.is_routed = false,
            Event::Confirm { confirm, .. } => published.is_refused = confirm.is_refused,
            _ => {}
        };
        self.run(note).await.map(|()| published)
    }

    /// Takes a message, which stays unsettled
    pub async fn get(&mut self, queue: &str) -> Result<Got, Failure> {
        match self.ask(CHANNEL, Request::Get { queue: queue.into(), no_ack: false }).await? {
            Reply::Got(got) => Ok(got),
            other => unreachable!("a get is answered with {other:?}"),
        }
    }

    /// Settles all that it has taken, and waits until that is committed
    pub async fn settle_all(&mut self, outcome: Outcome) -> Result<(), Failure> {
        self.submit(CHANNEL, Action::Settle { tag: 0, multiple: true, outcome });
        self.ask(0, Request::Sync).await.map(drop)
    }

    fn submit(&mut self, channel: u16, action: Action) {
        if channel != 0 && !std::mem::replace(&mut self.has_channel, true) {
            let request = Request::OpenChannel.into();
            self.submit(channel, Action::Request { request, wants_reply: false });
        }
        self.client.submit(Command { channel, label: 1, action });
    }

    async fn ask(&mut self, channel: u16, request: Request) -> Result<Reply, Failure> {
        self.submit(channel, request.answered());
        let mut answer = None;
        let note = |event| {
            if let Event::Reply { reply, .. } = event {
                answer = Some(*reply);
            }
        };
        self.run(note).await?;
        Ok(answer.expect("a request is answered unless it fails"))
    }

    /// Polls until no command is left and no event is held, or something has failed
    async fn run(&mut self, mut note: impl FnMut(Event)) -> Result<(), Failure> {
        loop {
            let mut failure = None;
            let progress = poll_fn(|_| {
                let progress = self.client.poll(true, |event: Event| match event {
                    Event::Failed { failure: cause, .. } => failure = Some(*cause),
                    event => note(event),
                });
                let is_waiting = progress == Progress::Waiting
                    || progress == Progress::Idle && self.client.awaits_commit();
                if is_waiting && failure.is_none() { Poll::Pending } else { Poll::Ready(progress) }
            });
            match (progress.await, failure) {
                (_, Some(failure)) => return Err(failure),
                (Progress::Busy, None) => tokio::task::yield_now().await,
                (_, None) => return Ok(()),
            }
        }
    }
}
