//! The leader's end of a link: one task that runs the agents of all of a node's clients in turn.

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use arneb_core::ProxyId;
use arneb_engine::{Engine, Progress};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::agent::Agent;
use super::bodies::Bodies;
use super::wire::{BATCH_BYTES, Frame, Wire, take_item};
use super::{Mail, ToLeader, ToProxy};
use crate::login::Application;

/// So many agents have their turns before the link is written and read again
const ROUND_COUNT_MAX: usize = 64;
/// For the last events to be written when a reign ends
const FAREWELL: Duration = Duration::from_millis(300);

/// Serves the clients of another node's [`Uplink`](crate::Uplink), until the link fails or `end` completes
///
/// When this returns or is dropped, so are their clients, which requeues what they have not settled.
pub async fn serve_uplink(
    engine: Engine,
    stream: impl AsyncRead + AsyncWrite + Unpin,
    end: impl Future<Output = ()>,
) -> io::Result<()> {
    let (bodies, due) = (Bodies::new(engine.clone()), Arc::default());
    let mut agents = Agents { engine, by_id: BTreeMap::new(), bodies, due };
    let (mut wire, mut end) = (Wire::new(stream), pin!(end));
    loop {
        tokio::select! {
            biased;
            () = &mut end => break,
            outcome = poll_fn(|cx| agents.poll_round(cx, &mut wire)) => outcome?,
        }
        tokio::task::yield_now().await;
    }
    // A delivery that needs no ack exists nowhere else.
    for (id, (mut agent, _)) in agents.by_id {
        agent.poll(&mut Frame::new(&mut wire.output, id), &mut agents.bodies);
    }
    let farewell = async {
        let written = |cx: &mut Context<'_>| {
            wire.write(cx)?;
            if wire.output.is_empty() { Poll::Ready(io::Result::Ok(())) } else { Poll::Pending }
        };
        poll_fn(written).await?;
        wire.into_stream().shutdown().await
    };
    timeout(FAREWELL, farewell).await?
}

struct Agents {
    engine: Engine,
    /// Sorted, so that a simulation's seed decides the order in which they are dropped
    by_id: BTreeMap<ProxyId, (Box<Agent>, Arc<Bell>)>,
    bodies: Bodies,
    due: Arc<Mutex<Due>>,
}

/// The agents that have something to do, longest waiting first
#[derive(Default)]
struct Due {
    ids: VecDeque<ProxyId>,
    /// The link's task, while none is due
    task: Option<Waker>,
}

/// Makes one agent due
struct Bell {
    id: ProxyId,
    is_due: AtomicBool,
    due: Arc<Mutex<Due>>,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_due.swap(true, SeqCst) {
            let mut due = self.due.lock();
            due.ids.push_back(self.id);
            let task = due.task.take();
            drop(due);
            task.into_iter().for_each(Waker::wake);
        }
    }
}

impl Agents {
    /// Ready if there is more to do
    fn poll_round(
        &mut self,
        cx: &mut Context<'_>,
        wire: &mut Wire<impl AsyncRead + AsyncWrite + Unpin>,
    ) -> Poll<io::Result<()>> {
        self.due.lock().task = None;
        let has_more = wire.read(cx, |id, items, output| self.handle_frame(id, items, output))?;
        let mut busy = Vec::new();
        for _ in 0..ROUND_COUNT_MAX {
            let next = self.due.lock().ids.pop_front_if(|_| wire.output.len() < BATCH_BYTES);
            let Some(id) = next else { break };
            let Some((agent, bell)) = self.by_id.get_mut(&id) else { continue };
            bell.is_due.store(false, SeqCst);
            match agent.poll(&mut Frame::new(&mut wire.output, id), &mut self.bodies) {
                Some(Progress::Busy) => busy.push(bell.clone()),
                Some(Progress::Idle | Progress::Waiting) => {}
                None => _ = self.by_id.remove(&id),
            }
        }
        // Only now, so that the thread's other tasks come before a second turn.
        busy.into_iter().for_each(Wake::wake);
        wire.write(cx)?;
        let mut due = self.due.lock();
        if has_more || !due.ids.is_empty() && wire.output.len() < BATCH_BYTES {
            return Poll::Ready(Ok(()));
        }
        due.task = Some(cx.waker().clone());
        Poll::Pending
    }

    fn handle_frame(
        &mut self,
        id: ProxyId,
        mut items: &[u8],
        output: &mut Vec<u8>,
    ) -> io::Result<()> {
        let mut answer = |mail| Frame::new(output, id).push(&ToProxy::Mail(mail));
        let mut known = self.by_id.get_mut(&id);
        while let Some(item) = take_item(&mut items)? {
            match (item, &mut known) {
                (ToLeader::Command(command), Some((agent, _))) => agent.handle_command(command),
                (ToLeader::Progress(progress), Some((agent, _))) => agent.handle_progress(progress),
                (ToLeader::HangUp, Some((agent, _))) => agent.handle_hangup(),
                (ToLeader::Leave, Some((agent, _))) => agent.handle_leave(),
                (ToLeader::LogIn(credentials), _) => {
                    answer(Mail::Verdict(credentials.judge(&self.engine).map(drop)))
                }
                (ToLeader::Open(application), None) => {
                    self.open(id, &application).into_iter().for_each(&mut answer);
                    known = self.by_id.get_mut(&id);
                }
                (ToLeader::Open(_), Some(_)) => {
                    return Err(io::Error::other("a client is opened twice"));
                }
                // Its application has been refused.
                (_, None) => {}
            }
        }
        known.into_iter().for_each(|(_, bell)| bell.wake_by_ref());
        Ok(())
    }

    fn open(&mut self, id: ProxyId, application: &Application) -> Option<Mail> {
        let bell = Arc::new(Bell { id, is_due: false.into(), due: self.due.clone() });
        let opened = application.open(&self.engine, bell.clone().into())?.map(|client| {
            let connected_at = client.connection().map_or(0, |it| it.connected_at);
            self.by_id.insert(id, (Agent::new(client).into(), bell));
            connected_at
        });
        Some(Mail::Opened(opened.map_err(Box::new)))
    }
}
