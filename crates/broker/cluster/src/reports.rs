//! What each node says of itself, and so who serves.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use arneb_engine::Status;
use arneb_format::{EntryId, FormatLevel, RaftIndex};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use tracing::info;

use crate::link::{Link, within};
use crate::liveness::Liveness;
use crate::{Cluster, MemberAddress, MemberList, ServiceLogin};

pub(crate) const REPORT_EVERY: Duration = Duration::from_millis(100);
/// A node that says nothing for this long is taken to be gone
pub(crate) const SILENCE_MAX: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) id: u64,
    pub(crate) member_address: MemberAddress,
    /// `None` until it has founded a cluster or chosen one to join
    pub(crate) cluster_id: Option<u64>,
    /// Whether it has any data, as a single broker that is to grow into a cluster has
    pub(crate) has_data: bool,
    /// Whether it has found nothing wrong, and answers Raft's requests
    pub(crate) has_joined: bool,
    /// The id of the node that it would have found a cluster
    pub(crate) backs: Option<u64>,
    /// The members as it knows them or, with no cluster yet, as it was told
    pub(crate) member_list: MemberList,
    pub(crate) last_entry: Option<EntryId>,
    /// The entry after the last that it knows to be committed
    pub(crate) next_index: RaftIndex,
    /// The highest that its release can read
    pub(crate) format_level_max: FormatLevel,
    /// Whether it knows where to send clients
    pub(crate) has_leader: bool,
    /// Set while it serves clients
    pub(crate) reign: Option<ReignReport>,
    pub(crate) facts: serde_json::Value,
    pub(crate) service_login: Option<ServiceLogin>,
    pub(crate) resources: Status,
}

impl Report {
    pub(crate) fn has_cluster_data(&self) -> bool {
        self.cluster_id.is_some() && self.next_index > RaftIndex::FIRST
    }

    /// The node with the lowest founds a cluster
    pub(crate) fn founding_rank(&self) -> impl Ord + use<> {
        (!self.has_data, self.member_address.number)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ReignReport {
    pub(crate) term: u64,
    /// The leader's time, in which deadlines are stored
    pub(crate) now: u64,
    /// What the cluster may have stored
    pub(crate) format_level: FormatLevel,
    pub(crate) members: Vec<MemberReport>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct MemberReport {
    pub(crate) id: u64,
    pub(crate) member_address: MemberAddress,
    pub(crate) is_voter: bool,
    /// How many of the leader's entries it has yet to sync, if that is known
    pub(crate) lag: Option<u64>,
}

/// Where clients go
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "a node has one, and it is `Copy`")]
pub(crate) enum Route {
    Here,
    There { leader: MemberAddress, term: u64 },
    Nowhere,
}

impl Cluster {
    /// What tells this cluster from all others, once it is founded
    pub fn cluster_id(&self) -> Option<u64> {
        self.cluster_id.get().copied()
    }

    /// Whether both this node and the one with `cluster_id` have a cluster, and not the same
    pub(crate) fn is_foreign(&self, cluster_id: Option<u64>) -> bool {
        self.cluster_id().zip(cluster_id).is_some_and(|(ours, theirs)| ours != theirs)
    }

    /// The members as this node knows them or, with no cluster yet, as it was told
    pub(crate) fn known_members(&self) -> MemberList {
        let member_list = self
            .members()
            .map(|members| members.nodes().map(|(_, &member_address)| member_address).collect());
        member_list.unwrap_or_else(|| self.member_list.clone())
    }

    pub(crate) fn report(&self) -> Report {
        Report {
            id: self.id,
            member_address: self.member_address,
            cluster_id: self.cluster_id(),
            has_data: self.replica.has_data(),
            has_joined: self.raft.get().is_some(),
            backs: self.forming.borrow().backs,
            member_list: self.known_members(),
            last_entry: self.replica.log_bounds().1,
            next_index: RaftIndex::after(self.replica.committed().map(|position| position.id)),
            format_level_max: self.format_level_max(),
            has_leader: *self.route.borrow() != Route::Nowhere,
            reign: self.reign_report(),
            facts: self.facts.borrow().clone(),
            service_login: self.service_login.get().cloned(),
            resources: Status { started_at: self.started_at, ..self.replica.engine().status() },
        }
    }

    /// The last report of this cluster's leader, unless that is this node
    pub(crate) fn leaders_report(&self) -> Option<Arc<Report>> {
        let liveness = self.liveness.borrow();
        let reports = liveness.values().filter_map(|state| match state {
            Liveness::Running { report, .. } => Some((report.reign.as_ref()?.term, report)),
            _ => None,
        });
        let ours = reports.filter(|(_, it)| it.id != self.id && !self.is_foreign(it.cluster_id));
        ours.max_by_key(|&(term, _)| term).map(|(_, report)| report.clone())
    }

    pub(crate) fn update_route(&self) {
        self.route.send_if_modified(|known| {
            let there = |report: Arc<Report>| {
                let reign = report.reign.as_ref()?;
                let is_member =
                    reign.members.iter().any(|member| member.member_address == self.member_address);
                is_member
                    .then_some(Route::There { leader: report.member_address, term: reign.term })
            };
            let route = match *self.reign.borrow() {
                Some(_) => Route::Here,
                None => self
                    .raft
                    .get()
                    .and(self.leaders_report())
                    .and_then(there)
                    .unwrap_or(Route::Nowhere),
            };
            match route {
                _ if route == *known => return false,
                Route::Here => info!("this node leads"),
                Route::There { leader, .. } => info!("node {} leads", leader.label()),
                Route::Nowhere => info!("no node leads, so clients have to wait"),
            }
            *known = route;
            true
        });
    }

    /// Sends reports until the link fails, and one at once when the route changes
    pub(crate) async fn send_reports(&self, mut link: Link) -> io::Result<()> {
        let mut route = self.route.subscribe();
        loop {
            within(SILENCE_MAX, link.send_json(&self.report())).await?;
            _ = timeout(REPORT_EVERY, route.changed()).await;
        }
    }
}
