//! Tells a node's proxies where the leader is.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Waker;

use arneb_core::ProxyId;
use arneb_engine::{Config, Engine};
use parking_lot::Mutex;

use crate::Uplink;

/// Who serves a node's clients
#[derive(Clone)]
pub enum Leader {
    /// This node, with this engine
    Here(Engine),
    /// The node at the other end of this link
    There(Uplink),
    /// Nobody for now, so they wait
    Awaited,
    /// Nobody, so they are closed with this reason
    Missing(&'static str),
}

/// What all proxies of one node share
pub struct Hub {
    pub(crate) config: Config,
    /// Rises with each change of `state`, so that a proxy needs no lock to see that there is none
    version: AtomicU64,
    state: Mutex<State>,
}

struct State {
    /// Whose budget this node's sockets count against, whether it leads or not
    own_engine: Engine,
    leader: Leader,
    /// The `version` that `leader` came with
    leader_version: u64,
    is_closed: bool,
    /// The `version` at which the clients were last sent away, and why
    dismissal: Option<(u64, &'static str)>,
    tasks: BTreeMap<ProxyId, Waker>,
    next_id: u64,
}

impl Hub {
    /// Proxies are numbered from `first_id`, which must be random: no other node's may meet them
    pub fn new(own_engine: Engine, first_id: u64) -> Arc<Self> {
        Arc::new(Self {
            config: own_engine.config().clone(),
            version: AtomicU64::new(1),
            state: Mutex::new(State {
                own_engine,
                leader: Leader::Awaited,
                leader_version: 1,
                is_closed: false,
                dismissal: None,
                tasks: BTreeMap::new(),
                next_id: first_id,
            }),
        })
    }

    /// Has every proxy leave the client that it has, and open one at `leader`
    pub fn set_leader(&self, leader: Leader) {
        self.change(|state, version| {
            if !state.is_closed {
                (state.leader, state.leader_version) = (leader, version);
            }
        });
    }

    /// Closes every client, now and from now on
    pub fn close(&self, reason: &'static str) {
        self.change(|state, version| {
            (state.leader, state.leader_version) = (Leader::Missing(reason), version);
            state.is_closed = true;
        });
    }

    /// Closes every client that it has now
    pub fn dismiss(&self, reason: &'static str) {
        self.change(|state, version| state.dismissal = Some((version, reason)));
    }

    /// Takes up the engine that has replaced this node's
    pub fn set_own_engine(&self, engine: Engine) {
        self.change(|state, _| state.own_engine = engine);
    }

    fn change(&self, change: impl FnOnce(&mut State, u64)) {
        let mut state = self.state.lock();
        change(&mut state, self.version.fetch_add(1, SeqCst) + 1);
        state.tasks.values().for_each(Waker::wake_by_ref);
    }

    pub(crate) fn own_engine(&self) -> Engine {
        self.state.lock().own_engine.clone()
    }

    pub(crate) fn enter(self: &Arc<Self>, task: Waker) -> Ticket {
        let mut state = self.state.lock();
        let id = ProxyId(state.next_id);
        state.next_id = state.next_id.wrapping_add(1);
        state.tasks.insert(id, task.clone());
        let first_version = self.version.load(SeqCst);
        Ticket { hub: self.clone(), id, task, first_version, seen_version: 0 }
    }
}

/// One connection's place at the hub, which wakes its task at each change
pub(crate) struct Ticket {
    pub(crate) hub: Arc<Hub>,
    pub(crate) id: ProxyId,
    pub(crate) task: Waker,
    /// The hub's, when this was made
    first_version: u64,
    seen_version: u64,
}

pub(crate) struct News {
    pub(crate) own_engine: Engine,
    /// `None` if it is the same as before
    pub(crate) leader: Option<Leader>,
}

impl Ticket {
    /// What has changed since the last call. The first tells all
    #[inline]
    pub(crate) fn take_news(&mut self) -> Option<News> {
        if self.hub.version.load(SeqCst) == self.seen_version {
            return None;
        }
        let state = self.hub.state.lock();
        let leader = match state.dismissal.filter(|&(version, _)| version > self.first_version) {
            Some((_, reason)) => Some(Leader::Missing(reason)),
            None => (state.leader_version > self.seen_version).then(|| state.leader.clone()),
        };
        self.seen_version = self.hub.version.load(SeqCst);
        Some(News { own_engine: state.own_engine.clone(), leader })
    }

    /// Has the next [`Self::take_news`] tell all again
    pub(crate) fn forget_news(&mut self) {
        self.seen_version = 0;
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.hub.state.lock().tasks.remove(&self.id);
    }
}
