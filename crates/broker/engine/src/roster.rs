//! The open connections, as a management layer sees them and as limits count them.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};

use arneb_amqp::TableBuf;
use arneb_core::{Announcement, ConnectionKey, Millis};
use arneb_net::Endpoints;
use foldhash::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::client::Doorbell;
use crate::signal::WaiterId;
use crate::{Engine, Failure, VhostHandle};

/// What the client chose of what was offered
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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
pub enum ConnectionState {
    /// It is
    Running,
    /// Not for a moment, since it is ahead of the disk
    Flow,
    /// Not until an alarm is over
    Blocked,
}

/// What a protocol knows of a connection
#[derive(Serialize, Deserialize)]
pub struct Profile {
    /// The two ends of its socket
    pub endpoints: Endpoints,
    /// RabbitMQ's name for what it speaks, such as `AMQP 0-9-1`
    pub protocol: Cow<'static, str>,
    /// MQTT's name for the client. It ends any other connection of that name in its vhost
    pub client_id: Option<Arc<str>>,
    /// How its user logged in
    pub mechanism: Cow<'static, str>,
    /// What the client says of itself
    pub client_properties: TableBuf,
    /// What it chose
    pub tuning: Tuning,
    /// Kept up by the protocol
    pub traffic: Arc<Traffic>,
}

impl Profile {
    pub(crate) fn connection_name(&self) -> String {
        format!("{} -> {}", self.endpoints.peer, self.endpoints.local)
    }
}

/// The bytes that have passed through a socket
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Traffic {
    /// From the client
    pub received_bytes: AtomicU64,
    /// To the client
    pub sent_bytes: AtomicU64,
}

impl Profile {
    /// The name of the node that has its socket, or nothing for this node
    fn node(&self) -> Arc<str> {
        self.endpoints.via.clone().unwrap_or_default()
    }
}

/// A connection that has logged in and opened its vhost
pub struct Connection {
    /// What its protocol knows of it
    pub profile: Arc<Profile>,
    /// Who logged in
    pub user: Arc<str>,
    /// Its vhost
    pub vhost: Arc<VhostHandle>,
    /// What the vhost's listings call it
    pub key: ConnectionKey,
    /// When it opened its vhost
    pub connected_at: Millis,
    /// Whether a proxy takes it to the next leader when this engine stops
    pub(crate) is_proxied: bool,
    pub(crate) doorbell: Arc<Doorbell>,
    /// When its token ends, by the wall clock
    pub(crate) expires_at: AtomicU64,
    /// Written by the roster alone
    pub(crate) channel_count: AtomicU64,
    /// Whether memory is held for bytes that its client has yet to read
    pub(crate) owes_reading: AtomicBool,
    /// By channel, for as long as that is open
    pub(crate) confirm_counts: Mutex<HashMap<u16, Weak<ConfirmCounts>>>,
    pub(crate) succession: Mutex<Succession>,
}

/// Lets the next connection with a client id wait for the end of the last
#[derive(Default)]
pub(crate) struct Succession {
    has_left: bool,
    successor: Option<Waker>,
}

/// The publishes of one channel in confirm mode. Only its client writes them
#[derive(Debug, Default)]
pub(crate) struct ConfirmCounts {
    pub(crate) unconfirmed: AtomicU64,
    pub(crate) confirmed: AtomicU64,
}

impl Connection {
    /// The reason with which one is closed when another comes with its client id
    pub const TAKEN_OVER: &str = "another connection has taken over its client id";

    pub(crate) fn poll_left(&self, successor: &Waker) -> Poll<()> {
        let mut succession = self.succession.lock();
        succession.successor = Some(successor.clone());
        if succession.has_left { Poll::Ready(()) } else { Poll::Pending }
    }

    fn client_key(&self) -> Option<[Arc<str>; 2]> {
        Some([self.vhost.name().clone(), self.profile.client_id.clone()?])
    }

    /// Its name in RabbitMQ's form: `client -> broker`
    pub fn name(&self) -> String {
        self.profile.connection_name()
    }

    /// Whether it is being read
    pub fn state(&self) -> ConnectionState {
        self.doorbell.state()
    }

    /// Its open channels
    pub fn channel_count(&self) -> u64 {
        self.channel_count.load(Relaxed)
    }

    /// The publishes of one of its channels that wait for their confirms
    pub fn unconfirmed_count(&self, channel: u16) -> u64 {
        self.confirm_counts_of(channel).map_or(0, |it| it.unconfirmed.load(Relaxed))
    }

    /// The publishes of one of its channels that have been acked
    pub fn confirmed_count(&self, channel: u16) -> u64 {
        self.confirm_counts_of(channel).map_or(0, |it| it.confirmed.load(Relaxed))
    }

    fn confirm_counts_of(&self, channel: u16) -> Option<Arc<ConfirmCounts>> {
        self.confirm_counts.lock().get(&channel)?.upgrade()
    }

    fn add_bytes_to(&self, [received, sent]: [u64; 2]) -> [u64; 2] {
        [received + self.received_bytes(), sent + self.sent_bytes()]
    }

    /// What has been read from it
    pub fn received_bytes(&self) -> u64 {
        self.profile.traffic.received_bytes.load(Relaxed)
    }

    /// What has been written to it
    pub fn sent_bytes(&self) -> u64 {
        self.profile.traffic.sent_bytes.load(Relaxed)
    }

    /// Has it closed with `CONNECTION_FORCED` and this reason
    pub fn close(&self, reason: &str) {
        self.doorbell.ring_to_close(reason);
    }
}

/// A connection of this node that holds memory for a large message, of which it has yet to send the rest
pub(crate) struct Sender {
    pub(crate) profile: Arc<Profile>,
    pub(crate) doorbell: Arc<Doorbell>,
}

/// The open connections, with the sums that limits apply to
#[derive(Default)]
pub(crate) struct Roster {
    connections: HashMap<WaiterId, Arc<Connection>>,
    pub(crate) senders: HashMap<WaiterId, Sender>,
    /// By vhost and client id: the last that has come with it
    by_client_id: HashMap<[Arc<str>; 2], Arc<Connection>>,
    by_vhost: Sums,
    by_user: Sums,
    channels_by_user: Sums,
    /// These two are by [`Profile::node`]
    by_node: Sums,
    channels_by_node: Sums,
    pub(crate) channel_count: u64,
    pub(crate) opened_count: u64,
    /// What closed connections had received, and sent
    closed_bytes: [u64; 2],
    /// Logins that were accepted, and refused
    login_counts: [u64; 2],
}

impl Engine {
    /// The bytes that all connections, open or closed, have received and sent
    pub fn connection_bytes(&self) -> [u64; 2] {
        let roster = self.roster();
        roster.values().fold(roster.closed_bytes, |sums, it| it.add_bytes_to(sums))
    }

    /// How many logins of clients it has accepted, and refused
    pub fn login_counts(&self) -> [u64; 2] {
        self.roster().login_counts
    }

    /// Counts and announces a client's login. `user` is `None` if the name may be a password
    pub fn note_login(&self, user: Option<&str>, from: IpAddr, is_accepted: bool) {
        self.roster().login_counts[usize::from(!is_accepted)] += 1;
        self.announce(|| {
            let key = match is_accepted {
                true => "user.authentication.success",
                false => "user.authentication.failure",
            };
            let (name, host) = (user.unwrap_or("(unknown)"), from.to_string());
            Announcement::new(key, [("name", name.into()), ("peer_host", host.as_str().into())])
        });
    }

    /// Closes the connections whose tokens have ended
    pub(crate) fn close_expired(&self) {
        if self.config().authority.is_some() {
            let (roster, now) = (self.roster(), self.shared().clock.wall_now());
            let expired = roster.values().filter(|it| it.expires_at.load(Relaxed) <= now);
            expired.for_each(|connection| connection.close("credential expired"));
        }
    }
}

impl Roster {
    pub(crate) fn len(&self) -> usize {
        self.connections.len()
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &Arc<Connection>> {
        self.connections.values()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (WaiterId, &Arc<Connection>)> {
        self.connections.iter().map(|(&id, connection)| (id, connection))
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

    /// The connections of the node that this one has come to
    pub(crate) fn count_beside(&self, profile: &Profile) -> u64 {
        self.by_node.get(&profile.node())
    }

    /// The channels of the node that this connection has come to
    pub(crate) fn channel_count_beside(&self, profile: &Profile) -> u64 {
        self.channels_by_node.get(&profile.node())
    }

    /// Closes the connection that had this one's client id, and returns it
    pub(crate) fn claim_client_id(
        &mut self,
        connection: &Arc<Connection>,
    ) -> Result<Option<Arc<Connection>>, Failure> {
        let Some(key) = connection.client_key() else { return Ok(None) };
        // After a failover, the older of the two may be the later to come back.
        let is_later = |it: &Arc<Connection>| it.connected_at > connection.connected_at;
        if connection.is_proxied && self.by_client_id.get(&key).is_some_and(is_later) {
            return Err(Failure::Forced(Connection::TAKEN_OVER.into()));
        }
        let predecessor = self.by_client_id.insert(key, connection.clone());
        Ok(predecessor.inspect(|it| it.close(Connection::TAKEN_OVER)))
    }

    /// Adds a connection that has no channel yet
    pub(crate) fn insert(&mut self, id: WaiterId, connection: Arc<Connection>) {
        self.by_vhost.change(connection.vhost.name(), 0, 1);
        self.by_user.change(&connection.user, 0, 1);
        self.by_node.change(&connection.profile.node(), 0, 1);
        self.connections.insert(id, connection);
        self.opened_count += 1;
    }

    pub(crate) fn set_channel_count(&mut self, connection: &Connection, count: u64) {
        let before = connection.channel_count.swap(count, Relaxed);
        self.channel_count = self.channel_count + count - before;
        self.channels_by_user.change(&connection.user, before, count);
        self.channels_by_node.change(&connection.profile.node(), before, count);
    }

    pub(crate) fn remove(&mut self, id: WaiterId) -> Option<Arc<Connection>> {
        let connection = self.connections.remove(&id)?;
        self.set_channel_count(&connection, 0);
        if let Some(key) = connection.client_key() {
            if self.by_client_id.get(&key).is_some_and(|it| Arc::ptr_eq(it, &connection)) {
                self.by_client_id.remove(&key);
            }
            let mut succession = connection.succession.lock();
            succession.has_left = true;
            succession.successor.take().into_iter().for_each(Waker::wake);
        }
        self.closed_bytes = connection.add_bytes_to(self.closed_bytes);
        self.by_vhost.change(connection.vhost.name(), 1, 0);
        self.by_user.change(&connection.user, 1, 0);
        self.by_node.change(&connection.profile.node(), 1, 0);
        Some(connection)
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
