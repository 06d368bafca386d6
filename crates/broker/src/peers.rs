//! The open connections, as a management layer sees them.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::task::Waker;

use arneb_amqp::TableBuf;
use arneb_core::{ConnectionKey, Millis};
use arneb_net::Endpoints;
use foldhash::HashMap;

use crate::Host;
use crate::signal::{WaiterId, lock};

/// What the client chose of what was offered
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tuning {
    /// The most channels
    pub channel_count_max: u16,
    /// The largest frame
    pub frame_bytes_max: u32,
    /// Zero for none
    pub heartbeat_seconds: u16,
}

/// Whether a connection is being read
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeerState {
    /// It is
    Running,
    /// Not for a moment, since it is ahead of the disk
    Flow,
    /// Not until an alarm is over
    Blocked,
}

/// A connection that has logged in and opened its vhost
pub struct Peer {
    /// The two ends of its socket
    pub endpoints: Endpoints,
    /// Who logged in
    pub user: Arc<str>,
    /// How
    pub mechanism: &'static str,
    /// Its vhost
    pub host: Arc<Host>,
    /// What the vhost's listings call it
    pub key: ConnectionKey,
    /// What the client says of itself
    pub client_properties: TableBuf,
    /// What it chose
    pub tuning: Tuning,
    /// When it opened its vhost
    pub connected_at: Millis,
    pub(crate) vitals: Arc<Vitals>,
}

/// What changes about a connection, and what others can ask of it
pub(crate) struct Vitals {
    pub(crate) waker: Waker,
    pub(crate) state: AtomicU8,
    /// Written by the roster alone
    channel_count: AtomicU64,
    /// By channel, for as long as that is open
    pub(crate) unconfirmed_counts: Mutex<HashMap<u16, Weak<AtomicU64>>>,
    pub(crate) received_bytes: AtomicU64,
    pub(crate) sent_bytes: AtomicU64,
    pub(crate) rights_changed: AtomicBool,
    pub(crate) close_reason: OnceLock<String>,
}

impl Vitals {
    pub(crate) fn new(waker: Waker) -> Self {
        Self {
            waker,
            state: AtomicU8::new(PeerState::Running as u8),
            channel_count: AtomicU64::new(0),
            unconfirmed_counts: Mutex::default(),
            received_bytes: AtomicU64::new(0),
            sent_bytes: AtomicU64::new(0),
            rights_changed: AtomicBool::new(false),
            close_reason: OnceLock::new(),
        }
    }
}

impl Peer {
    /// Its name in RabbitMQ's form: `client -> broker`
    pub fn name(&self) -> String {
        format!("{} -> {}", self.endpoints.peer, self.endpoints.local)
    }

    /// Whether it is being read
    pub fn state(&self) -> PeerState {
        [PeerState::Running, PeerState::Flow, PeerState::Blocked]
            [usize::from(self.vitals.state.load(Relaxed))]
    }

    /// Its open channels
    pub fn channel_count(&self) -> u64 {
        self.vitals.channel_count.load(Relaxed)
    }

    /// The publishes of one of its channels that wait for their confirms
    pub fn unconfirmed_count(&self, channel: u16) -> u64 {
        let count = lock(&self.vitals.unconfirmed_counts).get(&channel).and_then(Weak::upgrade);
        count.map_or(0, |count| count.load(Relaxed))
    }

    /// What has been read from it
    pub fn received_bytes(&self) -> u64 {
        self.vitals.received_bytes.load(Relaxed)
    }

    /// What has been written to it
    pub fn sent_bytes(&self) -> u64 {
        self.vitals.sent_bytes.load(Relaxed)
    }

    /// Has it closed with `CONNECTION_FORCED` and this reason
    pub fn close(&self, reason: &str) {
        self.vitals.close_reason.get_or_init(|| reason.into());
        self.vitals.waker.wake_by_ref();
    }

    pub(crate) fn review_rights(&self) {
        self.vitals.rights_changed.store(true, SeqCst);
        self.vitals.waker.wake_by_ref();
    }
}

#[derive(Default)]
pub(crate) struct Peers {
    pub(crate) open: Roster,
    pub(crate) opened_count: u64,
    /// Set when the broker stops, after which no connection may join
    pub(crate) is_closed: bool,
}

/// The open connections, with the sums that limits apply to
#[derive(Default)]
pub(crate) struct Roster {
    peers: HashMap<WaiterId, Arc<Peer>>,
    by_vhost: Sums,
    by_user: Sums,
    channels_by_user: Sums,
}

impl Roster {
    pub(crate) fn len(&self) -> usize {
        self.peers.len()
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &Arc<Peer>> {
        self.peers.values()
    }

    pub(crate) fn count_in(&self, vhost: &str) -> u64 {
        self.by_vhost.get(vhost)
    }

    pub(crate) fn count_of(&self, user: &str) -> u64 {
        self.by_user.get(user)
    }

    pub(crate) fn channel_count_of(&self, user: &str) -> u64 {
        self.channels_by_user.get(user)
    }

    /// Adds a connection that has no channel yet
    pub(crate) fn insert(&mut self, id: WaiterId, peer: Arc<Peer>) {
        self.by_vhost.change(peer.host.name(), 0, 1);
        self.by_user.change(&peer.user, 0, 1);
        self.peers.insert(id, peer);
    }

    pub(crate) fn set_channel_count(&mut self, peer: &Peer, count: usize) {
        let before = peer.vitals.channel_count.swap(count as u64, Relaxed);
        self.channels_by_user.change(&peer.user, before, count as u64);
    }

    pub(crate) fn remove(&mut self, id: &WaiterId) {
        let Some(peer) = self.peers.remove(id) else { return };
        self.set_channel_count(&peer, 0);
        self.by_vhost.change(peer.host.name(), 1, 0);
        self.by_user.change(&peer.user, 1, 0);
    }
}

/// A sum for each name, of which none is zero
#[derive(Default)]
struct Sums(HashMap<Arc<str>, u64>);

impl Sums {
    fn get(&self, name: &str) -> u64 {
        self.0.get(name).copied().unwrap_or(0)
    }

    /// Follows one connection's share from `before` to `after`
    fn change(&mut self, name: &Arc<str>, before: u64, after: u64) {
        match self.get(name) + after - before {
            0 => self.0.remove(name),
            sum => self.0.insert(name.clone(), sum),
        };
    }
}
