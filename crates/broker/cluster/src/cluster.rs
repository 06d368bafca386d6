//! What a node's tasks share, and its life from start to stop.

use std::io;
use std::ops::Deref;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use arneb_engine::{Engine, Replica};
use tokio::sync::{Mutex, watch};

use crate::callers::Callers;
use crate::clients::Clients;
use crate::founding::Forming;
use crate::leading::{Serving, Wish};
use crate::link::{Dial, Dialer, Greeting, Link, PROTOCOL_VERSION, Purpose};
use crate::liveness::LivenessMap;
use crate::raft::{self, Local, Note, Raft, random_id};
use crate::reports::Route;
use crate::{Address, Error, Formation, Invitation, MemberAddress, MemberList, ServiceLogin};

/// For Raft to stop, which may be waiting for a disk that has failed
const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(300);

/// A handle on a running node. Clones are cheap, and all are the same node
#[derive(Clone)]
pub struct Cluster(Arc<State>);

#[derive(Clone)]
pub(crate) struct WeakCluster(Weak<State>);

/// What a node's tasks share
pub struct State {
    /// Of its data folder
    pub(crate) id: u64,
    /// Set once it has founded a cluster or chosen one to join, which is for good
    pub(crate) cluster_id: OnceLock<u64>,
    pub(crate) member_address: MemberAddress,
    /// As it was told; once there is a cluster, Raft's membership counts
    pub(crate) member_list: MemberList,
    /// Set if its list has only itself, and it is to go by these and by `join_cluster`
    pub(crate) peers: Option<Vec<Address>>,
    /// Set once it has met a cluster to which it must yield
    pub(crate) rival: watch::Sender<Option<Address>>,
    pub(crate) started_at: u64,
    pub(crate) facts: watch::Sender<serde_json::Value>,
    pub(crate) replica: Replica,
    /// Of a service that runs beside it
    pub(crate) service_login: OnceLock<ServiceLogin>,
    pub(crate) dialer: Dialer,
    pub(crate) callers: Callers,
    /// Counts until it has joined
    pub(crate) forming: watch::Sender<Forming>,
    /// Held while it asks another cluster for an invitation
    pub(crate) applying: Mutex<()>,
    /// Set once it is to leave for another cluster
    pub(crate) invitation: watch::Sender<Option<Invitation>>,
    /// Set once it has joined
    pub(crate) raft: OnceLock<Raft>,
    pub(crate) liveness: watch::Sender<LivenessMap>,
    /// Rung when a node that was running is gone. `liveness` changes with every report
    pub(crate) losses: watch::Sender<()>,
    pub(crate) reign: watch::Sender<Option<Serving>>,
    /// Follows from `liveness` and `reign`
    pub(crate) route: watch::Sender<Route>,
    pub(crate) wish: watch::Sender<Wish>,
    /// Held for a change of the members
    pub(crate) changing: Mutex<()>,
    /// Held from a checkpoint's first piece until it is installed. Another checkpoint or a rebuild
    /// would void it meanwhile, and Raft stops if an install fails
    pub(crate) receiving: Mutex<()>,
    pub(crate) clients: Clients,
}

impl Deref for Cluster {
    type Target = State;

    fn deref(&self) -> &State {
        &self.0
    }
}

impl WeakCluster {
    pub(crate) fn upgrade(&self) -> Option<Cluster> {
        self.0.upgrade().map(Cluster)
    }
}

impl Cluster {
    pub(crate) fn new(
        replica: Replica,
        member_address: MemberAddress,
        formation: Formation,
        network: Box<dyn Dial>,
    ) -> Result<Self, Error> {
        let (member_list, peers) = match formation {
            Formation::Listed(member_list) => (member_list, None),
            Formation::Discovered(peers) => {
                let peers = peers.iter().map(|peer| peer.address);
                let others = peers.filter(|&address| address != member_address.address);
                (MemberList::from_iter([member_address]), Some(others.collect()))
            }
        };
        let local = Local::load(&replica);
        let of_data = replica.committed().map(|position| Note::of(&position).cluster_id);
        let cluster_id = of_data.or_else(|| local.as_ref()?.cluster_id);
        let id = match local {
            Some(local) if local.number == member_address.number => local.id,
            Some(local) => {
                return Err(Error::OtherNumber {
                    found: local.number,
                    given: member_address.number,
                });
            }
            None => random_id(),
        };
        Ok(Self(Arc::new(State {
            id,
            cluster_id: cluster_id.map_or_else(OnceLock::new, OnceLock::from),
            member_address,
            member_list,
            peers,
            rival: watch::Sender::default(),
            started_at: replica.engine().status().started_at,
            facts: watch::Sender::default(),
            replica,
            service_login: OnceLock::new(),
            dialer: Dialer::new(network),
            callers: Callers::default(),
            forming: watch::Sender::default(),
            applying: Mutex::default(),
            invitation: watch::Sender::default(),
            raft: OnceLock::new(),
            liveness: watch::Sender::default(),
            losses: watch::Sender::default(),
            reign: watch::Sender::default(),
            route: watch::Sender::new(Route::Nowhere),
            wish: watch::Sender::new(Wish::Serve),
            changing: Mutex::default(),
            receiving: Mutex::default(),
            clients: Clients::default(),
        })))
    }

    /// Tells of this node's engine, which is replaced after each reign and each checkpoint received
    ///
    /// Change it only through [`Upstream::Here`](crate::Upstream::Here).
    pub fn engines(&self) -> watch::Receiver<Engine> {
        self.replica.engines()
    }

    /// Waits until some node leads, and returns the engine if it is this one. Cancel safe
    pub async fn leader_found(&self) -> Option<Engine> {
        _ = self.route.subscribe().wait_for(|&route| route != Route::Nowhere).await;
        self.reign.borrow().as_ref().map(|reign| reign.engine.clone())
    }

    pub(crate) fn downgrade(&self) -> WeakCluster {
        WeakCluster(Arc::downgrade(&self.0))
    }

    pub(crate) fn raft(&self) -> &Raft {
        self.raft.get().expect("it has joined")
    }

    /// A link for Raft follows its member, if that has moved from `member`
    pub(crate) async fn open_link(
        &self,
        member: MemberAddress,
        purpose: Purpose,
    ) -> io::Result<Link> {
        let moved = if let Purpose::Raft(id) = purpose { self.address_of(id) } else { None };
        self.open_link_at(&moved.unwrap_or(member.address), purpose).await
    }

    pub(crate) async fn open_link_at(
        &self,
        address: &Address,
        purpose: Purpose,
    ) -> io::Result<Link> {
        self.dialer.open(address, &self.greeting(Some(*address), purpose)).await
    }

    pub(crate) fn greeting(&self, to: Option<Address>, purpose: Purpose) -> Greeting {
        let (id, from) = (self.id, self.member_address.address);
        let (cluster_id, has_data) = (self.cluster_id(), self.replica.has_data());
        Greeting { version: PROTOCOL_VERSION, from, id, to, cluster_id, has_data, purpose }
    }

    pub(crate) fn begin_stopping(&self) {
        self.wish.send_replace(Wish::Stop);
    }

    /// Takes part until it is to stop and has handed over, or cannot go on
    ///
    /// It begins once `listening` has completed, or it could come to lead with nobody hearing it.
    pub(crate) async fn run(&self, listening: impl Future<Output = ()>) -> Result<(), Error> {
        let taking_part = async {
            let mut wish = self.wish.subscribe();
            tokio::select! {
                biased;
                () = async { _ = wish.wait_for(|&wish| wish == Wish::Stop).await } => return Ok(()),
                joined = async { listening.await; self.join().await } => joined?,
            }
            let raft = raft::start(self).await?;
            self.raft.get_or_init(|| raft);
            tokio::select! {
                biased;
                stopped = self.lead_when_elected() => stopped,
                Err(error) = self.follow_reports() => Err(error),
            }
        };
        let outcome = tokio::select! {
            biased;
            error = self.replica.failure() => Err(error.into()),
            outcome = taking_part => outcome,
            Err(objection) = self.yield_to_rival() => Err(objection.into()),
            never = self.watch_others() => match never {},
            never = self.log_hindrances() => match never {},
        };
        self.reign.send_replace(None);
        self.route.send_replace(Route::Nowhere);
        if let Some(raft) = self.raft.get() {
            _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, raft.shutdown()).await;
        }
        outcome
    }
}
