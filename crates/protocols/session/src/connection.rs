//! The task that joins a socket to its session, and keeps the session's deadlines.
//!
//! Reading and writing are polled one after the other, and never wait for each other.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use arneb_engine::Progress;
use arneb_net::busy_poll::{self, PollerId};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep, sleep_until};
use tracing::debug;

use crate::{Heartbeats, Incoming, Protocol, Session, Stage};

pub(crate) const TOO_SLOW: &str = "the handshake took too long";
const READ_BYTES: usize = 256 << 10;
/// While very many connections have bytes that they cannot parse yet
const SMALL_READ_BYTES: usize = 4 << 10;
/// After moving this much, a connection lets the others run
const BYTES_PER_POLL: usize = 64 << 10;
/// A paused session's socket is read this far, which shows whether a blocked client has gone
const PAUSED_BYTES_MAX: usize = 64 << 10;
/// Past that, only a write can show it. A heartbeat is sent this often, also if none was agreed
const PROBE_PERIOD: Duration = Duration::from_secs(1);
/// How long a closing connection has to take its last bytes and answer
const LINGER: Duration = Duration::from_secs(3);

thread_local! {
    /// Shared by all connections of a thread, each of which keeps only an unfinished frame
    static INPUT: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

struct Connection<S, P> {
    socket: S,
    session: Session<P>,
    /// What has been read, and the session has not taken
    unread: Vec<u8>,
    has_input_ended: bool,
    is_shut_down: bool,
    /// What the timer was set for
    stage: Stage,
    timer: Pin<Box<Sleep>>,
    probe_timer: Option<Pin<Box<Sleep>>>,
    silent_ticks: u32,
    has_written: bool,
    id: PollerId,
    busy_poll_span: Option<Duration>,
}

enum Next {
    /// There is more to do, once the other tasks and sockets have been looked at
    Yield,
    End,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Incoming<S> {
    /// Serves the client until either side closes
    pub fn serve<P: Protocol>(self, protocol: P) -> impl Future<Output = ()> + use<S, P> {
        let Self { gateway, socket, endpoints, deadline, unread } = self;
        let mut connection = Connection {
            socket,
            id: PollerId::unique(),
            busy_poll_span: gateway.config().busy_poll,
            session: Session::new(protocol, gateway, endpoints, Waker::noop().clone()),
            unread,
            has_input_ended: false,
            is_shut_down: false,
            stage: Stage::Handshake,
            timer: Box::pin(sleep_until(deadline)),
            probe_timer: None,
            silent_ticks: 0,
            has_written: false,
        };
        if !connection.unread.is_empty() {
            connection.session.pause();
        }
        // Not an `async fn`, whose future would have room for its arguments beside the connection.
        async move {
            connection.session.cx.task = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
            loop {
                match poll_fn(|cx| connection.poll(cx)).await {
                    Ok(Next::Yield) => tokio::task::yield_now().await,
                    Ok(Next::End) => break,
                    Err(error) => {
                        let peer = connection.session.cx.endpoints.peer;
                        break debug!(%peer, "a connection has failed: {error}");
                    }
                }
            }
            while poll_fn(|_| connection.session.poll_rest()).await == Progress::Busy {
                tokio::task::yield_now().await;
            }
        }
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin, P: Protocol> Connection<S, P> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Next>> {
        self.session.swap_buffer();
        self.session.handle_yield();
        let next = self.poll_with_buffer(cx);
        self.session.swap_buffer();
        self.session.count_buffers(self.unread.len());
        next
    }

    fn poll_with_buffer(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Next>> {
        let (mut moved_bytes, mut has_read) = (0, false);
        while moved_bytes < BYTES_PER_POLL {
            let mut read_bytes = self.read(cx)?;
            self.session.poll();
            if self.session.is_paused() {
                let taken = self.session.receive(&self.unread);
                if taken > 0 {
                    self.unread = self.unread.split_off(taken);
                }
                // The socket may have been passed over for the pause, so it is due another look.
                read_bytes += taken + usize::from(!self.session.is_paused());
            }
            self.probe(cx);
            let written_bytes = self.write(cx)?;
            if self.is_over(cx)? {
                return Poll::Ready(Ok(Next::End));
            }
            // Even when busy: a client that only publishes is owed heartbeats too.
            match self.poll_timer(cx) {
                Poll::Ready(false) => return Poll::Ready(Ok(Next::End)),
                _ if self.session.must_yield() => break,
                Poll::Pending if read_bytes + written_bytes == 0 => {
                    return self.rest(moved_bytes > 0, has_read);
                }
                _ => {}
            }
            moved_bytes += read_bytes + written_bytes;
            has_read |= read_bytes > 0;
        }
        Poll::Ready(Ok(Next::Yield))
    }

    fn rest(&self, has_worked: bool, has_read: bool) -> Poll<io::Result<Next>> {
        let Some(span) = self.busy_poll_span else { return Poll::Pending };
        if has_worked {
            busy_poll::handle_work(self.id, has_read, span, std::time::Instant::now());
        }
        // A sync outlasts the span. Polling through it saves a tenth of the wait, and doubles its CPU.
        if !self.session.awaits_commit()
            && busy_poll::is_due(self.id, span, std::time::Instant::now)
        {
            if !has_worked {
                busy_poll::offer_core();
            }
            Poll::Ready(Ok(Next::Yield))
        } else {
            Poll::Pending
        }
    }

    /// Whether the session is paused with so much unread that the socket is left alone
    fn is_unwatched(&self) -> bool {
        let is_small = || self.session.must_read_little();
        self.session.is_paused()
            && self.unread.len() >= if is_small() { SMALL_READ_BYTES } else { PAUSED_BYTES_MAX }
    }

    /// A blocked client that has gone would keep its deliveries and its exclusive queues, which may
    /// be just what the alarm waits for
    fn probe(&mut self, cx: &mut Context<'_>) {
        if !(self.session.is_blocked() && self.is_unwatched()) {
            self.probe_timer = None;
            return;
        }
        let timer = self.probe_timer.get_or_insert_with(|| Box::pin(sleep(PROBE_PERIOD)));
        while timer.as_mut().poll(cx).is_ready() {
            timer.as_mut().reset(Instant::now() + PROBE_PERIOD);
            if self.session.outbox().is_empty() {
                self.session.send_heartbeat();
            }
        }
    }

    fn read(&mut self, cx: &mut Context<'_>) -> io::Result<usize> {
        if self.has_input_ended || self.is_unwatched() {
            return Ok(0);
        }
        // In step with the unfinished frame, which each read copies unless it is a large one.
        let is_small = self.session.must_read_little();
        let len_max = if is_small {
            self.unread.len().clamp(SMALL_READ_BYTES, READ_BYTES)
        } else {
            READ_BYTES
        };
        let grows_in_place = self.unread.len() > READ_BYTES;
        let start = if grows_in_place { 0 } else { self.unread.len() };
        INPUT.with_borrow_mut(|input| {
            input.resize(input.len().max(start + len_max), 0);
            let mut buffer = ReadBuf::new(&mut input[start..start + len_max]);
            if Pin::new(&mut self.socket).poll_read(cx, &mut buffer)?.is_pending() {
                return Ok(0);
            }
            let len = buffer.filled().len();
            (self.has_input_ended, self.silent_ticks) = (len == 0, 0);
            let input = if grows_in_place {
                self.unread.extend_from_slice(&input[..len]);
                &self.unread
            } else {
                input[..start].copy_from_slice(&self.unread);
                &input[..start + len]
            };
            let taken = if self.session.is_paused() { 0 } else { self.session.receive(input) };
            if taken > 0 || !grows_in_place {
                self.unread = input[taken..].to_vec();
            }
            Ok(len)
        })
    }

    fn write(&mut self, cx: &mut Context<'_>) -> io::Result<usize> {
        let mut written = 0;
        if !self.session.outbox().is_empty() {
            let mut slices = [IoSlice::new(&[]); 64];
            let polled = match self.session.outbox().slices(&mut slices) {
                [only] => Pin::new(&mut self.socket).poll_write(cx, only)?,
                several => Pin::new(&mut self.socket).poll_write_vectored(cx, several)?,
            };
            if let Poll::Ready(len) = polled {
                // A client that is not read for what it leaves unread shows by reading that it lives.
                self.silent_ticks = if self.session.is_backed_up() { 0 } else { self.silent_ticks };
                self.session.handle_written(len);
                (written, self.has_written) = (len, true);
            }
        }
        // TLS holds bytes of its own.
        _ = Pin::new(&mut self.socket).poll_flush(cx)?;
        Ok(written)
    }

    fn is_over(&mut self, cx: &mut Context<'_>) -> io::Result<bool> {
        // The client's end is awaited, since closing over unread bytes would reset away the last reply.
        let stage = self.session.stage();
        let has_said_all =
            stage == Stage::Closed || stage == Stage::Closing && self.has_input_ended;
        if !self.is_shut_down && has_said_all && self.session.outbox().is_empty() {
            self.is_shut_down = Pin::new(&mut self.socket).poll_shutdown(cx)?.is_ready();
        }
        // What a client published and was never confirmed is not worth holding its messages through an alarm.
        Ok(self.has_input_ended && (!self.session.is_paused() || self.session.is_blocked()))
    }

    /// Says whether the connection goes on, once the timer has fired
    fn poll_timer(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        let stage = self.session.stage();
        let period = match stage {
            Stage::Handshake => None,
            Stage::Open(heartbeats) if let Some(tick) = heartbeats.tick() => Some(tick),
            Stage::Open(_) => return Poll::Pending,
            Stage::Closing | Stage::Closed => Some(LINGER),
        };
        let is_new = std::mem::replace(&mut self.stage, stage) != stage;
        if let Some(period) = period.filter(|_| is_new) {
            self.timer.as_mut().reset(Instant::now() + period);
        }
        std::task::ready!(self.timer.as_mut().poll(cx));

        match (stage, period) {
            (Stage::Open(heartbeats), Some(period)) => {
                self.timer.as_mut().reset(Instant::now() + period);
                Poll::Ready(self.handle_heartbeat_tick(heartbeats, period))
            }
            (Stage::Handshake, _) => {
                self.session.cx.hang_up(TOO_SLOW);
                Poll::Ready(false)
            }
            _ => Poll::Ready(false),
        }
    }

    fn handle_heartbeat_tick(&mut self, heartbeats: Heartbeats, tick: Duration) -> bool {
        // The heartbeats of a client that the broker does not read cannot be seen.
        let is_excused = self.session.is_paused() && !self.session.is_backed_up();
        self.silent_ticks = if is_excused { 0 } else { self.silent_ticks.saturating_add(1) };
        let silence_max = Duration::from_millis(heartbeats.client_ms.into());
        // The first of those ticks may have come just after the client's last bytes.
        if !silence_max.is_zero() && tick * self.silent_ticks.saturating_sub(1) >= silence_max {
            self.session.cx.hang_up("it missed its heartbeats");
            return false;
        }
        let is_due = !std::mem::take(&mut self.has_written) && heartbeats.broker_ms > 0;
        if is_due && self.session.outbox().is_empty() {
            self.session.send_heartbeat();
        }
        true
    }
}
