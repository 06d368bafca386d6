//! An end at this broker: a client of the engine, with no socket.

use std::future::poll_fn;
use std::mem;
use std::net::{IpAddr, Ipv4Addr};
use std::task::Poll;

use arneb_amqp::{Properties, TableBuf, Value};
use arneb_auth::Principal;
use arneb_core::{Message, Outcome, QueueSpec};
use arneb_engine::{Action, Client, Command, Engine, Event, Failure, Progress, Reply, Request};
use arneb_mover::BATCH_BYTES;

use super::{Outgoing, Parcel};
use crate::definition::Uri;
use crate::error::Error;
use crate::link::Link;

const CHANNEL: u16 = 1;
/// For a temporary queue whose link fails before it consumes
const UNUSED_QUEUE_MS: i32 = 60_000;

pub(crate) struct Local {
    engine: Engine,
    who: Principal,
    vhost: String,
    client: Client,
    /// The engine's, when the rights were last reviewed
    edit_count: u64,
    inbox: Inbox,
}

/// What the client has been told
#[derive(Default)]
struct Inbox {
    parcels: Vec<Parcel>,
    parcel_bytes: usize,
    /// The count in the last reply about a queue
    message_count: u64,
    confirmed_tag: u64,
    confirms: Vec<bool>,
    error: Option<Error>,
}

/// Whose rights an end has: those of its URI's login, or else of the link's author
pub(super) fn principal(link: &Link, uri: &Uri) -> Result<Principal, Error> {
    let refusal = |cause: String| Error::Unreachable { uri: uri.to_string(), cause };
    let user = match (&uri.login, &link.parameter.author) {
        (Some((name, password)), author) => {
            let from = if author.is_some() { Ipv4Addr::UNSPECIFIED } else { Ipv4Addr::LOCALHOST };
            let user = link.engine.log_in(name, password.as_bytes(), IpAddr::V4(from));
            user.map_err(|error| refusal(error.to_string()))?
        }
        (None, Some(author)) => (link.engine.directory().user(author).cloned())
            .ok_or_else(|| refusal(format!("its author, the user '{author}', has been deleted")))?,
        (None, None) => return Ok(Principal::Operator),
    };
    Ok(Principal::User(user))
}

impl Local {
    pub(super) async fn open(engine: &Engine, who: Principal, vhost: &str) -> Result<Self, Error> {
        let (task, edit_count) =
            (poll_fn(|cx| Poll::Ready(cx.waker().clone())).await, engine.edit_count());
        let client = engine.open_unlisted(&who, vhost, task)?;
        let (engine, vhost, inbox) = (engine.clone(), vhost.into(), Inbox::default());
        let mut local = Self { engine, who, vhost, client, edit_count, inbox };
        local.reopen().await.map(|()| local)
    }

    pub(super) fn sibling(&self) -> impl Future<Output = Result<Self, Error>> + use<> {
        let (engine, who, vhost) = (self.engine.clone(), self.who.clone(), self.vhost.clone());
        async move { Self::open(&engine, who, &vhost).await }
    }

    pub(super) async fn reopen(&mut self) -> Result<(), Error> {
        self.inbox = Inbox::default();
        self.ask(vec![Request::OpenChannel, Request::SelectConfirms]).await.map(drop)
    }

    pub(super) fn cluster_name(&self) -> String {
        self.engine.cluster_name()
    }

    fn submit(&mut self, action: Action) {
        self.client.submit(Command { channel: CHANNEL, label: 1, action });
    }

    /// Polls the client until it has nothing left to do, and `is_ready` holds. Cancel safe
    async fn drive(&mut self, is_ready: impl Fn(&mut Self) -> bool) -> Result<(), Error> {
        poll_fn(|cx| {
            let edit_count = self.engine.edit_count();
            if mem::replace(&mut self.edit_count, edit_count) != edit_count {
                self.client.review_rights()?;
            }
            let has_room = self.inbox.parcel_bytes < BATCH_BYTES;
            let progress = self.client.poll(has_room, |event| self.inbox.handle_event(event));
            match (self.inbox.error.take(), progress) {
                (Some(error), _) => Poll::Ready(Err(error)),
                (None, Progress::Idle) if is_ready(self) => Poll::Ready(Ok(())),
                (None, Progress::Idle | Progress::Waiting) => Poll::Pending,
                (None, Progress::Busy) => {
                    cx.waker().wake_by_ref();
                    Poll::Pending
                }
            }
        })
        .await
    }

    pub(super) async fn ask(&mut self, requests: Vec<Request>) -> Result<u64, Error> {
        requests.into_iter().for_each(|request| self.submit(request.answered()));
        self.drive(|it| !it.client.awaits_commit()).await.map(|()| self.inbox.message_count)
    }

    /// A client that is not listed can own no exclusive queue
    pub(super) async fn temporary_queue(&mut self) -> Result<Box<str>, Error> {
        let name: Box<str> = format!("amq.gen-{:032x}", fastrand::u128(..)).into();
        let arguments = TableBuf::from_iter([("x-expires", Value::I32(UNUSED_QUEUE_MS))]);
        let spec =
            QueueSpec { name: name.clone(), auto_delete: true, arguments, ..QueueSpec::default() };
        self.ask(vec![Request::DeclareQueue { spec, server_named: true }]).await.map(|_| name)
    }

    pub(super) async fn receive(&mut self) -> Result<Vec<Parcel>, Error> {
        // Each poll brings one window of the engine's, which is less than a batch.
        let mut count = 0;
        loop {
            self.drive(|it| !it.inbox.parcels.is_empty()).await?;
            if mem::replace(&mut count, self.inbox.parcels.len()) == count {
                self.inbox.parcel_bytes = 0;
                return Ok(mem::take(&mut self.inbox.parcels));
            }
        }
    }

    pub(super) fn acknowledge(&mut self, parcels: &mut [Parcel]) {
        if let Some(Parcel::Local(last)) = parcels.last() {
            self.submit(Action::Settle { tag: last.tag, multiple: true, outcome: Outcome::Ack });
            // At once, since the destination may keep the rest of the batch waiting.
            self.client.poll(false, |event| self.inbox.handle_event(event));
        }
    }

    pub(super) async fn publish(
        &mut self,
        messages: &[Outgoing<'_>],
        mandatory: bool,
    ) -> Result<Vec<bool>, Error> {
        self.drive(|it| it.client.poll_publish().is_ready()).await?;
        for Outgoing { exchange, routing_key, properties: encoded, body } in messages {
            self.engine.config().check_body(body.len() as u64)?;
            let properties = Properties::decode(encoded).map_err(|_| Error::Malformed)?;
            let message = Message::new(exchange, routing_key, &properties, encoded, body);
            self.submit(Action::Publish { message: message.map_err(Failure::from)?, mandatory });
        }
        self.drive(|it| it.inbox.confirms.len() == messages.len()).await?;
        Ok(mem::take(&mut self.inbox.confirms))
    }

    pub(super) async fn close(mut self) -> Result<(), Error> {
        self.ask(vec![Request::Sync]).await.map(drop)
    }
}

impl Inbox {
    fn handle_event(&mut self, event: Event) {
        match event {
            Event::Deliver(_, delivery) => {
                self.parcel_bytes += delivery.message.size();
                self.parcels.push(Parcel::Local(delivery));
            }
            Event::Confirm { confirm, .. } => {
                let count = confirm.tag - mem::replace(&mut self.confirmed_tag, confirm.tag);
                self.confirms.extend(std::iter::repeat_n(!confirm.is_refused, count as usize));
            }
            Event::Reply { reply, .. } => {
                if let Reply::Queue(_, status) = *reply {
                    self.message_count = status.message_count;
                }
            }
            Event::Return { .. } => self.error = Some(Error::Returned),
            Event::Cancelled { .. } => self.error = Some(Error::Cancelled),
            Event::Failed { failure, .. } | Event::Closed(failure) => {
                self.error = Some((*failure).into())
            }
            Event::StreamStart { .. }
            | Event::Drained { .. }
            | Event::Activate { .. }
            | Event::Blocked(_)
            | Event::Unblocked => {}
        }
    }
}
