//! A client that stays on its socket's node, and follows the leader.

use std::mem;
use std::sync::Arc;
use std::task::Poll;

use arneb_core::{ConsumerSpec, Delivery, Millis};
use arneb_engine::{
    Account, Action, Buffers, Command, Event, Failure, Profile, Progress, Proxied, Request, Sink,
};

use crate::feeder::Feeder;
use crate::hub::{News, Ticket};
use crate::link::{Mail, Remote};
use crate::login::Application;
use crate::transcript::Transcript;
use crate::{Credentials, Leader};

/// How much of one client's publishes may wait for their commit
const UNCOMMITTED_BYTES_MAX: u64 = 8 << 20;
/// The same, and how much may wait at the leader, while this node's clients together have much waiting
pub(crate) const SMALL_WINDOW_BYTES: u64 = 16 << 10;

pub(crate) struct Proxy {
    ticket: Ticket,
    application: Application,
    account: Account,
    transcript: Transcript,
    path: Path,
}

/// To the leader's client
#[expect(clippy::large_enum_variant, reason = "the proxy is boxed as a whole")]
enum Path {
    None,
    Here(Feeder),
    There(Remote),
}

/// Passes the leader's events through the transcript
struct Tap<'a, S>(&'a mut Transcript, &'a mut S);

impl<S: Sink> Sink for Tap<'_, S> {
    fn handle_event(&mut self, event: Event) {
        self.0.handle_event(event, self.1);
    }

    #[inline]
    fn handle_delivery(&mut self, consumer: &Arc<ConsumerSpec>, delivery: &Delivery) {
        self.0.handle_delivery(consumer, delivery, self.1);
    }
}

impl Proxy {
    pub(crate) fn new(
        mut ticket: Ticket,
        credentials: Credentials,
        vhost: &str,
        profile: Arc<Profile>,
    ) -> Self {
        ticket.forget_news();
        let account = Account::new(ticket.hub.own_engine(), profile.clone(), ticket.task.clone());
        let application = Application {
            user: (*credentials.user).into(),
            pass: credentials.pass().cloned(),
            credentials: Some(credentials),
            vhost: vhost.into(),
            profile,
            proxied: Proxied { id: ticket.id, last_number: 0, connected_at: None },
        };
        Self { ticket, application, account, transcript: Transcript::default(), path: Path::None }
    }

    /// Ready once a leader has let it in, or has refused to
    pub(crate) fn poll_opened(&mut self) -> Poll<Result<(), Failure>> {
        let mut refusal = None;
        self.poll(false, |event| {
            if let Event::Closed(failure) = event {
                refusal = Some(*failure);
            }
        });
        match refusal {
            Some(failure) => Poll::Ready(Err(failure)),
            None if self.application.credentials.is_none() => Poll::Ready(Ok(())),
            None => Poll::Pending,
        }
    }

    #[inline]
    pub(crate) fn submit(&mut self, command: Command) {
        if let Action::Request { request, .. } = &command.action
            && let Request::Renew(pass) = &**request
        {
            self.application.pass = Some(pass.clone());
        }
        self.transcript.submit(command);
    }

    #[inline(never)]
    pub(crate) fn poll(&mut self, has_room: bool, mut sink: impl Sink) -> Progress {
        if let Some(news) = self.ticket.take_news() {
            self.handle_news(news, &mut sink);
        }
        if let Some(reason) = self.account.take_close_reason() {
            self.close(Failure::Forced(reason.into()), &mut sink);
        }
        let progress = self.poll_path(has_room, &mut sink);
        if self.account.finished_bytes() > 0 {
            self.account.release_finished(self.held_bytes());
        }
        match progress {
            // Requests that want no reply add up too.
            Progress::Idle if self.transcript.bytes() >= 2 * UNCOMMITTED_BYTES_MAX => {
                Progress::Waiting
            }
            Progress::Idle if !self.transcript.is_all_sent() => Progress::Waiting,
            other => other,
        }
    }

    /// It keeps its account until the leader has taken its commands, or they would pile up there
    pub(crate) fn poll_rest(&mut self) -> Progress {
        // First, since a new path must hear of it too.
        if let Some(news) = self.ticket.take_news() {
            self.handle_news(news, &mut drop);
        }
        match &mut self.path {
            Path::Here(feeder) => feeder.handle_hangup(),
            Path::There(remote) => remote.handle_hangup(),
            Path::None => {}
        }
        match (self.poll(false, drop), &self.path) {
            (Progress::Idle, Path::There(remote)) if remote.untaken_bytes() > 0 => {
                Progress::Waiting
            }
            (progress, _) => progress,
        }
    }

    fn poll_path(&mut self, has_room: bool, sink: &mut impl Sink) -> Progress {
        match &mut self.path {
            Path::None => Progress::Idle,
            Path::Here(feeder) => {
                let got_bytes = self.transcript.unread_got_bytes(has_room);
                feeder.feed(&mut self.transcript, got_bytes);
                let progress = feeder.poll(has_room, Tap(&mut self.transcript, sink));
                self.transcript.handle_standing(feeder.client.standing());
                feeder.overall(progress, self.transcript.has_next())
            }
            Path::There(remote) => {
                if has_room {
                    remote.handle_room();
                }
                self.receive_mail(sink);
                if let Path::There(remote) = &mut self.path {
                    let traffic = &self.application.profile.traffic;
                    remote.send(&mut self.transcript, traffic, self.account.must_read_little());
                }
                Progress::Idle
            }
        }
    }

    fn receive_mail(&mut self, sink: &mut impl Sink) {
        let Path::There(remote) = &mut self.path else { return };
        for mail in remote.take_mail() {
            match mail {
                Mail::Event(event) => self.transcript.handle_event(event, sink),
                Mail::Status(status) => {
                    remote.handle_status(status);
                    self.transcript.handle_standing(status.standing);
                }
                Mail::Opened(Ok(connected_at)) => self.application.handle_open(connected_at),
                Mail::Opened(Err(failure)) => return self.close(*failure, sink),
                Mail::Verdict(_) => {}
            }
        }
    }

    #[cold]
    fn handle_news(&mut self, News { own_engine, leader }: News, sink: &mut impl Sink) {
        self.account.move_to(&own_engine);
        let Some(leader) = leader else { return };
        // What the old leader had ready is still true, and a delivery without an ack exists nowhere else.
        match &mut self.path {
            Path::Here(feeder) => {
                feeder.poll(false, Tap(&mut self.transcript, sink));
                self.transcript.handle_standing(feeder.client.standing());
            }
            Path::There(_) => self.receive_mail(sink),
            Path::None => {}
        }
        let had_path = !matches!(mem::replace(&mut self.path, Path::None), Path::None);
        match leader {
            Leader::Missing(reason) => return self.close(Failure::Forced(reason.into()), sink),
            _ if had_path => self.transcript.interrupt(sink),
            _ => {}
        }
        self.transcript.set_local(matches!(leader, Leader::Here(_)));
        self.application.proxied.last_number = self.transcript.last_number();
        match leader {
            _ if self.transcript.is_closed() => {}
            Leader::Here(engine) => {
                match self.application.open(&engine, self.ticket.task.clone()) {
                    Some(Ok(client)) => {
                        client
                            .connection()
                            .inspect(|it| self.application.handle_open(it.connected_at));
                        self.path = Path::Here(Feeder::new(client));
                    }
                    Some(Err(failure)) => self.close(failure, sink),
                    None => {}
                }
            }
            Leader::There(uplink) => {
                self.path =
                    Path::There(Remote::open(uplink.attach(&self.ticket), &self.application))
            }
            Leader::Awaited | Leader::Missing(_) => {}
        }
    }

    fn close(&mut self, failure: Failure, sink: &mut impl Sink) {
        self.path = Path::None;
        if !self.transcript.is_closed() {
            self.transcript.handle_event(Event::Closed(failure.into()), sink);
        }
    }

    #[inline]
    pub(crate) fn poll_publish(&mut self) -> Poll<()> {
        let is_blocked = match &mut self.path {
            Path::Here(feeder) => feeder.client.poll_publish().is_pending(),
            _ => self.transcript.is_blocked(),
        };
        let bytes = self.transcript.bytes();
        let must_wait = is_blocked
            || bytes >= UNCOMMITTED_BYTES_MAX
            || bytes >= SMALL_WINDOW_BYTES && self.account.must_read_little();
        self.account.set_paused(must_wait);
        if must_wait { Poll::Pending } else { Poll::Ready(()) }
    }

    pub(crate) fn poll_unfinished(&mut self, bytes: u64) -> Poll<Result<(), Failure>> {
        self.account.poll_unfinished(bytes)
    }

    /// The memory that its commands take, here or on their way to the leader
    fn held_bytes(&self) -> u64 {
        let untaken_bytes =
            if let Path::There(remote) = &self.path { remote.untaken_bytes() } else { 0 };
        self.transcript.bytes().max(untaken_bytes)
    }

    pub(crate) fn count_buffers(&mut self, mut buffers: Buffers) {
        self.transcript.shrink();
        buffers.unread_bytes +=
            self.held_bytes().saturating_sub(self.account.finished_bytes()) as usize;
        if let Path::Here(feeder) = &mut self.path {
            let unwritten_bytes = mem::take(&mut buffers.unwritten_bytes);
            feeder.client.count_buffers(Buffers { unread_bytes: 0, unwritten_bytes });
        }
        self.account.count(buffers);
    }

    #[inline]
    pub(crate) fn account(&self) -> &Account {
        &self.account
    }

    pub(crate) fn handle_room(&mut self) {
        if let Path::Here(feeder) = &mut self.path {
            feeder.client.handle_room();
        }
    }

    pub(crate) fn awaits_commit(&self) -> bool {
        matches!(&self.path, Path::Here(feeder) if feeder.client.awaits_commit())
    }

    pub(crate) fn is_under_alarm(&self) -> bool {
        match &self.path {
            Path::Here(feeder) => feeder.client.is_under_alarm(),
            _ => self.transcript.is_blocked(),
        }
    }
}

impl Application {
    fn handle_open(&mut self, connected_at: Millis) {
        (self.credentials, self.proxied.connected_at) = (None, Some(connected_at));
    }
}
