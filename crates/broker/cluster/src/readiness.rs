//! Whether a node can serve clients and, if it cannot, why.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tracing::warn;

use crate::reports::{REPORT_EVERY, Route};
use crate::{Address, Cluster, MemberList};

/// A hindrance that is over sooner, as at an ordinary election, is not logged
const PATIENCE: Duration = Duration::from_secs(1);

/// Why a node cannot serve clients
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Hindrance {
    #[error("it is starting")]
    Starting,
    #[error("its own name, in {address}, does not resolve to an address of this machine")]
    NotListening { address: Box<Address> },
    #[error("a new cluster needs a majority of its members, and it is not in touch with {absent}")]
    TooFewToFound { absent: MemberList },
    #[error("it is waiting for the node at {address}, which has data or knows of some")]
    DataElsewhere { address: Box<Address> },
    #[error("it is waiting for an answer from the node at {address}, which may have data")]
    Unanswered { address: Box<Address> },
    #[error("another node does not fit this one, so no cluster is founded")]
    Dispute,
    #[error("node {number} is not ready to found a cluster, and its log says why")]
    Doubter { number: u16 },
    #[error("it is waiting for its peer at {address} to found the cluster")]
    Founder { address: Box<Address> },
    #[error("it has asked to join its peers: {0}")]
    NotInvited(String),
    #[error("a new cluster is being founded, after a short wait for any node that has data")]
    Founding,
    #[error(
        "it has joined a cluster, and has yet to get its data from a leader. Start the members that have it or, to begin anew, stop all nodes and empty their folders"
    )]
    NoData,
    #[error("it is not a member: run `arneb ctl add_node {number} {address}`")]
    NotAdded { number: u16, address: Box<Address> },
    #[error("no majority of the members is running with its data: it misses {missing}")]
    NoMajority { missing: MemberList },
    #[error("its log may be incomplete, so it votes only once it hears {missing} too")]
    Abstention { missing: MemberList },
    #[error("a majority is running, and has yet to elect a leader")]
    Election,
    #[error("it is leaving for another cluster")]
    Leaving,
}

impl Cluster {
    /// `None` while this node can serve clients, by itself or through the leader
    pub fn hindrance(&self) -> Option<Hindrance> {
        if self.invitation.borrow().is_some() {
            return Some(Hindrance::Leaving);
        }
        if self.has_leader() {
            return None;
        }
        if self.raft.get().is_none() {
            return Some(self.forming.borrow().hindrance.clone().unwrap_or(Hindrance::Starting));
        }
        let me = self.member_address;
        if self.leaders_report().is_some_and(|leader| leader.member_list.get(me.number).is_none()) {
            return Some(Hindrance::NotAdded { number: me.number, address: me.address.into() });
        }
        let mut voters = self.member_reports();
        voters.retain(|member| member.is_voter);
        let missing = voters.iter().filter(|it| !self.is_running(it.id, it.member_address));
        let missing: MemberList = missing.map(|member| member.member_address).collect();
        Some(match missing.len() {
            _ if voters.is_empty() => Hindrance::NoData,
            count if voters.len() - count <= voters.len() / 2 => Hindrance::NoMajority { missing },
            1.. if self.replica.is_incomplete() => Hindrance::Abstention { missing },
            _ => Hindrance::Election,
        })
    }

    /// Waits until this node can serve clients. Never completes if it is to stop for its list. Cancel safe
    pub async fn ready(&self) {
        _ = self.route.subscribe().wait_for(|&route| route != Route::Nowhere).await;
        if self.check_list().is_err() {
            std::future::pending().await
        }
    }

    /// Logs each hindrance that lasts, once
    pub(crate) async fn log_hindrances(&self) -> Infallible {
        let (mut last, mut since, mut logged) = (None, Instant::now(), None);
        loop {
            sleep(REPORT_EVERY).await;
            let hindrance = self.hindrance();
            if hindrance != last {
                (last, since) = (hindrance, Instant::now());
            }
            if last != logged && (last.is_none() || since.elapsed() >= PATIENCE) {
                last.iter().for_each(|hindrance| warn!("this node cannot serve: {hindrance}"));
                logged.clone_from(&last);
            }
        }
    }
}
