//! A follower's end of its link to the leader.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Waker};

use arneb_core::{Delivery, Message, ProxyId};
use arneb_engine::Event;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};

use super::wire::{BATCH_BYTES, Frame, Wire, take_item};
use super::{Mail, ToLeader, ToProxy};
use crate::hub::Ticket;

/// The way to the leader, for as long as [`Self::carry`] runs. Clones are cheap, and all are the same link
#[derive(Clone, Default)]
pub struct Uplink(Arc<Shared>);

#[derive(Default)]
struct Shared {
    outbox: Mutex<Outbox>,
    inboxes: Mutex<HashMap<ProxyId, Arc<Inbox>>>,
}

/// The frames for the next write. Each client may add a batch to it, so none waits behind another's flood
#[derive(Default)]
struct Outbox {
    frames: Vec<u8>,
    /// Counts the writes
    round: u64,
    /// The clients that have had their share of this round
    waiting: Vec<Waker>,
    /// The task that writes, while it has nothing to
    writer: Option<Waker>,
}

struct Inbox {
    task: Waker,
    has_mail: AtomicBool,
    mail: Mutex<Vec<Mail>>,
}

impl Uplink {
    /// Carries the clients' traffic on `stream` until that fails. The leader runs [`serve_uplink`](crate::serve_uplink)
    pub async fn carry(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
    ) -> io::Result<Infallible> {
        let (mut wire, mut bodies) = (Wire::new(stream), HashMap::default());
        loop {
            poll_fn(|cx| self.poll_round(cx, &mut wire, &mut bodies)).await?;
            tokio::task::yield_now().await;
        }
    }

    /// Ready if there is more to do
    fn poll_round(
        &self,
        cx: &mut Context<'_>,
        wire: &mut Wire<impl AsyncRead + AsyncWrite + Unpin>,
        bodies: &mut HashMap<u64, Message>,
    ) -> Poll<io::Result<()>> {
        let has_more = wire.read(cx, |id, items, _| self.handle_frame(id, items, bodies))?;
        wire.write(cx)?;
        if wire.output.is_empty() {
            let mut outbox = self.0.outbox.lock();
            mem::swap(&mut outbox.frames, &mut wire.output);
            (outbox.round, outbox.writer) = (outbox.round + 1, Some(cx.waker().clone()));
            let waiting = mem::take(&mut outbox.waiting);
            drop(outbox);
            waiting.into_iter().for_each(Waker::wake);
            wire.write(cx)?;
        }
        if has_more { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    fn handle_frame(
        &self,
        id: ProxyId,
        mut items: &[u8],
        bodies: &mut HashMap<u64, Message>,
    ) -> io::Result<()> {
        let (mut mail, mut consumer) = (Vec::new(), None);
        let unknown = || io::Error::other("a delivery names what the leader has not sent");
        while let Some(item) = take_item(&mut items)? {
            let deliver = |delivery| {
                io::Result::Ok(Mail::Event(Event::Deliver(
                    consumer.clone().ok_or_else(unknown)?,
                    delivery,
                )))
            };
            match item {
                ToProxy::Mail(one) => mail.push(one),
                ToProxy::Consumer(spec) => consumer = Some(spec),
                ToProxy::Deliver(delivery) => mail.push(deliver(delivery.into_owned())?),
                ToProxy::KeepBody(body, message) => _ = bodies.insert(body, message.into_owned()),
                ToProxy::DeliverBody { body, channel, tag, redelivered, stamp } => {
                    let message = bodies.get(&body).ok_or_else(unknown)?.clone();
                    mail.push(deliver(Delivery { channel, tag, redelivered, stamp, message })?);
                }
                ToProxy::ForgetBody(body) => _ = bodies.remove(&body),
            }
        }
        let inbox = self.0.inboxes.lock().get(&id).cloned();
        if let Some(inbox) = inbox.filter(|_| !mail.is_empty()) {
            match &mut *inbox.mail.lock() {
                held if held.is_empty() => *held = mail,
                held => held.append(&mut mail),
            }
            inbox.has_mail.store(true, SeqCst);
            inbox.task.wake_by_ref();
        }
        Ok(())
    }

    pub(crate) fn attach(self, ticket: &Ticket) -> Line {
        let (task, has_mail, mail) = (ticket.task.clone(), false.into(), Mutex::default());
        let inbox = Arc::new(Inbox { task, has_mail, mail });
        self.0.inboxes.lock().insert(ticket.id, inbox.clone());
        Line { uplink: self, id: ticket.id, inbox, round: 0, round_bytes: 0 }
    }
}

/// One client's share of an uplink
pub(crate) struct Line {
    uplink: Uplink,
    id: ProxyId,
    inbox: Arc<Inbox>,
    /// The last round that it has added to, and how much
    round: u64,
    round_bytes: usize,
}

impl Line {
    pub(crate) fn take_mail(&self) -> Vec<Mail> {
        let has_mail = self.inbox.has_mail.load(SeqCst) && self.inbox.has_mail.swap(false, SeqCst);
        if has_mail { mem::take(&mut self.inbox.mail.lock()) } else { Vec::new() }
    }

    pub(crate) fn send(&mut self, item: &ToLeader) {
        self.send_with(|frame, _| frame.push(item));
    }

    /// Has `fill` make a frame, and tells it how much is left of this round's share. If it uses
    /// that up, the client is woken for the next round
    pub(super) fn send_with(&mut self, fill: impl FnOnce(&mut Frame<'_>, usize)) {
        let mut outbox = self.uplink.0.outbox.lock();
        if mem::replace(&mut self.round, outbox.round) != self.round {
            self.round_bytes = 0;
        }
        let left_bytes = BATCH_BYTES.saturating_sub(self.round_bytes);
        let mut frame = Frame::new(&mut outbox.frames, self.id);
        fill(&mut frame, left_bytes);
        let len = frame.len();
        drop(frame);
        self.round_bytes += len;
        if (1..=len).contains(&left_bytes) {
            outbox.waiting.push(self.inbox.task.clone());
        }
        let writer = outbox.writer.take_if(|_| len > 0);
        drop(outbox);
        writer.into_iter().for_each(Waker::wake);
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.uplink.0.inboxes.lock().remove(&self.id);
    }
}
