use std::collections::BTreeMap;
use std::future::poll_fn;
use std::net::IpAddr;
use std::ops::{Deref, Range};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, RwLock, RwLockReadGuard};
use std::task::Poll;

use arneb_core::{Entry, Millis, Refusal, Stretch, Vhost};
use arneb_observer::Observer;
use arneb_store::Sizes;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::peers::Peers;
use crate::server::{self, Descriptors};
use crate::shared::Shared;
use crate::signal::{WaiterId, lock};
use crate::storage::{Change, read_run};
use crate::{
    Alarms, Config, Directory, Edit, EditError, Host, Link, LoginError, Peer, User, VhostSpec,
    machine,
};

/// A handle on a running broker. Clones are cheap, and all are the same broker
#[derive(Clone)]
pub struct Broker(Arc<Inner>);

struct Inner {
    config: Config,
    segment_bytes: u64,
    node_name: String,
    started_at: Millis,
    shared: Arc<Shared>,
    /// Taken before any vhost's lock, never after
    catalog: RwLock<Catalog>,
    observer: Option<Arc<Observer>>,
    peers: Mutex<Peers>,
    descriptors: Arc<Descriptors>,
}

/// Has a host for each vhost of its directory, and no other
#[derive(Default)]
pub(crate) struct Catalog {
    pub(crate) directory: Directory,
    pub(crate) hosts: BTreeMap<Arc<str>, Arc<Host>>,
}

struct DirectoryGuard<'a>(RwLockReadGuard<'a, Catalog>);

impl Deref for DirectoryGuard<'_> {
    type Target = Directory;

    fn deref(&self) -> &Directory {
        &self.0.directory
    }
}

/// The broker's resources, now
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Status {
    /// When it started
    pub started_at: Millis,
    /// What has run short on this node
    pub alarms: Alarms,
    /// The process's resident memory, less mapped files
    pub memory_bytes: u64,
    /// Where the memory alarm is raised
    pub memory_bytes_max: u64,
    /// The memory that messages take
    pub message_bytes: u64,
    /// The room on the data folder's disk
    pub disk_free_bytes: u64,
    /// Where the disk alarm is raised
    pub disk_free_bytes_min: u64,
    /// Open sockets, of every protocol
    pub socket_count: u64,
    /// The most sockets that the file descriptor limit leaves room for
    pub socket_count_max: u64,
    /// The file descriptor limit
    pub descriptors_max: u64,
    /// AMQP connections that are open
    pub connection_count: u64,
    /// AMQP connections ever opened
    pub connections_opened: u64,
    /// Syncs of the journal
    pub journal_sync_count: u64,
    /// What those made durable
    pub journal_bytes: u64,
}

/// What [`Broker::peek`] found
#[derive(Debug)]
pub struct Peeked {
    /// The messages, in order
    pub entries: Vec<Entry>,
    /// Whether there would have been more but for [`Broker::PEEK_BYTES_MAX`]
    pub is_cut_short: bool,
}

impl Broker {
    /// A peek stops once its messages are this large together
    pub const PEEK_BYTES_MAX: u64 = 64 << 20;

    pub(crate) fn new(shared: Shared, config: Config, sizes: Sizes) -> Self {
        let observer = config.observer_memory_bytes.map(|bytes| Observer::new(bytes as usize));
        Self(Arc::new(Inner {
            node_name: config
                .node_name
                .clone()
                .unwrap_or_else(|| format!("arneb@{}", machine::host_name())),
            config,
            segment_bytes: sizes.file_bytes,
            started_at: shared.now(),
            shared: Arc::new(shared),
            catalog: RwLock::default(),
            observer: observer.map(Arc::new),
            peers: Mutex::default(),
            descriptors: Descriptors::of_process(),
        }))
    }

    /// What it was started with
    pub fn config(&self) -> &Config {
        &self.0.config
    }

    /// What [`Config::node_name`] says, or else `arneb@` and the machine's name
    pub fn node_name(&self) -> &str {
        &self.0.node_name
    }

    /// The global parameter `cluster_name`, or else `arneb` in a cluster and the node's name alone
    pub fn cluster_name(&self) -> String {
        let directory = self.directory();
        let name = directory
            .global_parameter("cluster_name")
            .and_then(|json| serde_json::from_str(json).ok());
        name.unwrap_or_else(|| if self.is_replica() { "arneb" } else { self.node_name() }.into())
    }

    pub(crate) fn is_replica(&self) -> bool {
        self.shared().replication.is_some()
    }

    /// Whether it has been started, as that of a cluster's follower has not
    pub(crate) fn is_serving(&self) -> bool {
        self.shared().replication.as_ref().is_none_or(|it| it.is_leading.load(SeqCst))
    }

    /// Whether both handles are on the same broker
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Its resources, now
    pub fn status(&self) -> Status {
        let (pressure, log, descriptors) =
            (&self.shared().pressure, &self.shared().log, self.descriptors());
        let (connection_count, connections_opened) = {
            let peers = self.peers();
            (peers.open.len() as u64, peers.opened_count)
        };
        Status {
            started_at: self.0.started_at,
            alarms: pressure.alarms(),
            memory_bytes: machine::resident_bytes().unwrap_or(0),
            memory_bytes_max: pressure.memory_bytes_max,
            message_bytes: pressure.message_bytes(),
            disk_free_bytes: pressure.disk_free_bytes.load(Relaxed),
            disk_free_bytes_min: self.config().disk_free_bytes_min,
            socket_count: descriptors.socket_count(),
            socket_count_max: descriptors.socket_count_max(),
            descriptors_max: descriptors.max,
            connection_count,
            connections_opened,
            journal_sync_count: log.sync_count.load(Relaxed),
            journal_bytes: log.synced_bytes.load(Relaxed),
        }
    }

    /// What blocks publishers: what has run short here, or on another node of the cluster
    pub fn alarms(&self) -> Alarms {
        self.shared().pressure.all_alarms()
    }

    /// Tells a leader's broker what has run short on the other nodes
    pub fn set_others_alarms(&self, alarms: Alarms) {
        self.shared().pressure.set_others_alarms(alarms);
    }

    /// Whether the file descriptor limit leaves room for another AMQP connection
    pub fn has_room_for_clients(&self) -> bool {
        self.descriptors().socket_count() < self.descriptors().client_count_max()
    }

    /// The users, vhosts and permissions
    ///
    /// Edits wait while this is held. Call no other method of the broker meanwhile, and do not
    /// call this one during a [`Turn`](crate::Turn).
    pub fn directory(&self) -> impl Deref<Target = Directory> {
        DirectoryGuard(self.catalog())
    }

    /// Checks a password, for a client at the address `from`
    pub fn log_in(
        &self,
        name: &str,
        password: &[u8],
        from: IpAddr,
    ) -> Result<Arc<User>, LoginError> {
        let user = self.directory().user(name).cloned();
        let user =
            user.filter(|user| user.password.as_ref().is_some_and(|hash| hash.verify(password)));
        let user = user.ok_or(LoginError::BadCredentials)?;
        self.check_origin(name, from).map(|()| user)
    }

    /// Checks that a user may connect from the address `from`
    pub fn check_origin(&self, name: &str, from: IpAddr) -> Result<(), LoginError> {
        let is_confined = self.config().loopback_users.iter().any(|user| user == name);
        if is_confined && !from.to_canonical().is_loopback() {
            Err(LoginError::NotLoopback)
        } else {
            Ok(())
        }
    }

    /// Makes the edits that `plan` returns, with nothing in between, and waits until they are durable
    ///
    /// They are made in order, and stop at the first that is refused. To make all or none, have
    /// `plan` try them on a clone.
    pub async fn edit<T, E: From<EditError>>(
        &self,
        plan: impl FnOnce(&Directory) -> Result<(Vec<Edit>, T), E>,
    ) -> Result<T, E> {
        let outcome = self.edit_now(plan);
        self.committed().await;
        outcome
    }

    /// Refuses every later edit that would change how `user` gets into `vhost`, until a restart
    pub fn reserve_login(&self, user: &str, vhost: &str) {
        let mut catalog = self.0.catalog.write().expect("no editor panics");
        catalog.directory.reserved = Some((user.into(), vhost.into()));
    }

    pub(crate) fn edit_now<T, E: From<EditError>>(
        &self,
        plan: impl FnOnce(&Directory) -> Result<(Vec<Edit>, T), E>,
    ) -> Result<T, E> {
        let mut catalog = self.0.catalog.write().expect("no editor panics");
        let (mut edits, answer) = plan(&catalog.directory)?;
        let mut made_count = 0;
        let outcome = edits.iter().try_for_each(|edit| {
            let new_host = self.apply(&mut catalog, edit.clone())?;
            new_host.inspect(|host| host.turn().start(true));
            made_count += 1;
            Ok(())
        });
        edits.truncate(made_count);
        for peer in self.peers().open.values() {
            if edits.contains(&Edit::DeleteUser(peer.user.clone())) {
                peer.close(&format!("user '{}' is deleted", peer.user));
            } else if edits.iter().any(|edit| edit.concerns(&peer.user, peer.host.name())) {
                peer.review_rights();
            }
        }
        if !edits.is_empty() {
            self.shared().log.append(Change::Directory(edits.into()), &self.shared().pressure);
            self.shared().ring_for_changes();
        }
        outcome.map(|()| answer).map_err(|error: EditError| error.into())
    }

    /// Applies an edit that is in the journal already
    pub(crate) fn replay(&self, edit: Edit) {
        // It can be refused only if a salvage lost what it refers to.
        _ = self.apply(&mut self.0.catalog.write().expect("no editor panics"), edit);
    }

    /// Returns the host that the edit made, which has yet to be started
    fn apply(&self, catalog: &mut Catalog, edit: Edit) -> Result<Option<Arc<Host>>, EditError> {
        catalog.directory.apply(edit.clone())?;
        match edit {
            Edit::PutVhost(spec) => match catalog.hosts.get(&spec.name) {
                Some(host) => host.turn().configure(self.vhost_config(&spec)),
                None => {
                    let host = Host::new(
                        Vhost::new(&spec.name, self.vhost_config(&spec)),
                        self.0.shared.clone(),
                        self.observer(),
                    );
                    catalog.hosts.insert(spec.name.clone(), host.clone());
                    return Ok(Some(host));
                }
            },
            Edit::DeleteVhost(name) => {
                _ = catalog.hosts.remove(&name).inspect(|host| host.delete())
            }
            _ => {}
        }
        Ok(None)
    }

    /// What a vhost with this description is configured with
    pub fn vhost_config(&self, spec: &VhostSpec) -> arneb_core::Config {
        let queue_count_max = arneb_core::Config::default().queue_count_max;
        arneb_core::Config {
            default_queue_type: spec.default_queue_type,
            queue_count_max: spec
                .limits
                .queues
                .map_or(queue_count_max, |max| max.min(queue_count_max as u64) as usize),
            consumer_timeout_ms: self
                .config()
                .consumer_timeout
                .map(|timeout| timeout.as_millis() as u64),
            segment_bytes_max: self.0.segment_bytes,
            is_replicated: self.is_replica(),
        }
    }

    /// What follows the RPC in its vhosts, unless that is turned off
    pub fn observer(&self) -> Option<&Arc<Observer>> {
        self.0.observer.as_ref()
    }

    /// One vhost
    pub fn host(&self, name: &str) -> Option<Arc<Host>> {
        self.catalog().hosts.get(name).cloned()
    }

    /// Every vhost, in the order of their names
    pub fn hosts(&self) -> Vec<Arc<Host>> {
        self.catalog().hosts.values().cloned().collect()
    }

    /// Every open connection, in no order
    pub fn connections(&self) -> Vec<Arc<Peer>> {
        self.peers().open.values().cloned().collect()
    }

    /// Waits until all that has been done so far would survive a power cut. Cancel safe
    pub async fn committed(&self) {
        let (log, id) = (&self.shared().log, WaiterId::new());
        let index = log.last_index();
        poll_fn(|cx| {
            if log.poll_committed(index, id, cx.waker()) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    /// Reads the ready messages at the positions `wanted` of a queue, and changes nothing
    pub async fn peek(
        &self,
        host: &Arc<Host>,
        queue: &str,
        wanted: Range<u64>,
    ) -> Result<Peeked, Refusal> {
        let count_max = wanted.end.saturating_sub(wanted.start);
        let (sender, receiver) = tokio::sync::oneshot::channel();
        {
            let turn = host.turn();
            let stretches = turn.peek(queue, wanted)?;
            // Queued under the lock, so that it runs before any of these segments is discarded.
            self.shared().jobs.call(move |segments| {
                let (mut entries, mut bytes) = (Vec::new(), 0);
                let mut keep = |entry: Entry| {
                    let has_room =
                        (entries.len() as u64) < count_max && bytes < Self::PEEK_BYTES_MAX;
                    bytes += entry.memory_bytes();
                    entries.extend(has_room.then_some(entry));
                    has_room
                };
                _ = stretches.into_iter().all(|stretch| match stretch {
                    Stretch::Resident(entry) => keep(entry),
                    Stretch::Stored { run, mut skip_count } => {
                        let each = |entry| {
                            skip_count.checked_sub(1).map_or_else(
                                || keep(entry),
                                |left| {
                                    skip_count = left;
                                    true
                                },
                            )
                        };
                        read_run(segments, &run, each).is_ok_and(|read| read.is_whole)
                    }
                });
                let is_cut_short =
                    (entries.len() as u64) < count_max && bytes >= Self::PEEK_BYTES_MAX;
                _ = sender.send(Peeked { entries, is_cut_short });
            });
        }
        self.shared().bells.segments.ring();
        Ok(receiver.await.unwrap_or(Peeked { entries: Vec::new(), is_cut_short: true }))
    }

    /// Serves one AMQP client until either side closes
    pub async fn serve(&self, socket: impl AsyncRead + AsyncWrite + Unpin, link: Link) {
        server::serve_connection(self.clone(), socket, link).await;
    }

    /// Ends deliveries, and asks every client to leave
    pub fn begin_stopping(&self, reason: &str) {
        self.hosts().iter().for_each(|host| host.turn().stop());
        let mut peers = self.peers();
        peers.is_closed = true;
        peers.open.values().for_each(|peer| peer.close(reason));
    }

    /// Drops the jobs that were left for workers that are gone, so that no peek waits for them
    pub(crate) fn retire(&self) {
        self.shared().jobs.close();
    }

    /// What clients are told when the process stops
    pub const STOPPING: &str = "broker forced connection closure with reason 'shutdown'";

    #[inline]
    pub(crate) fn shared(&self) -> &Shared {
        &self.0.shared
    }

    pub(crate) fn catalog(&self) -> RwLockReadGuard<'_, Catalog> {
        self.0.catalog.read().expect("no editor panics")
    }

    pub(crate) fn peers(&self) -> MutexGuard<'_, Peers> {
        lock(&self.0.peers)
    }

    pub(crate) fn descriptors(&self) -> &Arc<Descriptors> {
        &self.0.descriptors
    }
}
