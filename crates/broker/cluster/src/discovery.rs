//! How a node that is given *peers*, and no list of members, finds its cluster.
//!
//! This is what RabbitMQ's deployment tools expect, which start one node, wait until it serves, and
//! only then start the next. An empty node asks to be invited by any peer that has data. If none
//! answers, the first in rank of those that are running founds a cluster of one.
//!
//! So a node that is empty while all its peers are off founds a second cluster. When two that both
//! serve meet, the nodes of the one with fewer of the peers stop, or among equals those of the younger.

use std::cmp::Reverse;
use std::convert::Infallible;

use crate::link::Purpose;
use crate::liveness::Liveness;
use crate::readiness::Hindrance;
use crate::reports::Report;
use crate::{Address, Cluster, Invitation, MemberList, Objection};

impl Cluster {
    pub(crate) fn peers(&self) -> impl Iterator<Item = Address> + '_ {
        self.peers.iter().flatten().copied()
    }

    /// Applies to a peer that has a cluster, or to a silent one, which may be a single broker
    ///
    /// Returns what stands in the way if there is such a peer and it has not invited this node.
    pub(crate) async fn apply_to_peers(&self) -> Result<Option<Invitation>, Hindrance> {
        let promise = |address: &Address| match self.liveness.borrow().get(address)? {
            Liveness::Running { report, .. } if report.has_cluster_data() => {
                Some(1 + u8::from(report.has_leader))
            }
            Liveness::Gone { is_silent: true, .. } => Some(0),
            _ => None,
        };
        let Some(address) = self.peers().filter(|it| promise(it).is_some()).max_by_key(promise)
        else {
            return Ok(None);
        };
        let applied = self.petitioner().petition(address, Purpose::Join).await;
        applied.map(Some).map_err(|error| Hindrance::NotInvited(error.to_string()))
    }

    /// Why this node must not found a cluster of one, as far as its peers go
    pub(crate) fn find_doubt_among_peers(&self) -> Option<Hindrance> {
        let (own_rank, liveness) = (self.report().founding_rank(), self.liveness.borrow());
        self.peers().find_map(|address| match liveness.get(&address)? {
            Liveness::Stranger(_) => Some(Hindrance::Dispute),
            Liveness::Running { report, .. } if report.founding_rank() < own_rank => {
                Some(Hindrance::Founder { address: address.into() })
            }
            _ => None,
        })
    }

    /// Takes note if the node of `report`, which is of another cluster, serves one that comes first
    pub(crate) fn heed_rival(&self, report: &Report) {
        let all = Vec::from_iter(self.peers().chain([self.member_address.address]));
        let rank = |members: &MemberList, cluster_id| {
            (members.iter().filter(|it| all.contains(&it.address)).count(), Reverse(cluster_id))
        };
        if self.peers().any(|peer| peer == report.member_address.address)
            && report.has_leader
            && rank(&report.member_list, report.cluster_id)
                > rank(&self.known_members(), self.cluster_id())
        {
            self.rival.send_replace(Some(report.member_address.address));
        }
    }

    pub(crate) async fn yield_to_rival(&self) -> Result<Infallible, Objection> {
        let mut rival = self.rival.subscribe();
        let found = *rival.wait_for(Option::is_some).await.expect("this node has the sender");
        Err(Objection::Rival { address: found.expect("it has been waited for").into() })
    }
}
