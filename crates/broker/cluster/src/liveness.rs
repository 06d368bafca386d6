//! What is known of each address: who answers there, if anybody does.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use arneb_format::RaftIndex;
use tokio::time::Instant;

use crate::link::Link;
use crate::reports::Report;
use crate::{Address, Cluster, MemberAddress, Stranger};

/// The outcome of the last try to hear from an address
#[derive(Clone, Debug)]
pub(crate) enum Liveness {
    /// A node that gives this address as its own, and is of no other cluster
    Running {
        report: Arc<Report>,
        at: Instant,
    },
    Gone {
        since: Instant,
        /// Of its last report
        next_index: Option<RaftIndex>,
        /// Whether it takes connections and says nothing, as a node does while it reads its data
        is_silent: bool,
    },
    Stranger(Stranger),
}

/// Lacks an address until the first try has ended
pub(crate) type LivenessMap = BTreeMap<Address, Liveness>;

impl Liveness {
    pub(crate) fn report(&self) -> Option<&Arc<Report>> {
        match self {
            Self::Running { report, .. } => Some(report),
            _ => None,
        }
    }

    pub(crate) fn after_failure(before: Option<&Self>, error: &io::Error) -> Self {
        let is_silent = error.kind() == Link::SILENT;
        match (error.kind(), before) {
            (Link::OTHER_SECRET, _) => Self::Stranger(Stranger::OtherSecret),
            (Link::OTHER_NODE, _) => Self::Stranger(Stranger::OtherNode(error.to_string())),
            // A link for reports is refused for no other cause.
            (Link::REFUSED, _) => Self::Stranger(Stranger::OtherRelease),
            (_, Some(&Self::Gone { since, next_index, .. })) => {
                Self::Gone { since, next_index, is_silent }
            }
            _ => {
                let next_index = before.and_then(Self::report).map(|report| report.next_index);
                Self::Gone { since: Instant::now(), next_index, is_silent }
            }
        }
    }
}

/// The last report of the data folder `id` and when it came, wherever that folder is now
///
/// If a copy of it is running too, the one at `member_address` counts.
pub(crate) fn find<'a>(
    liveness: &'a LivenessMap,
    id: u64,
    member_address: &MemberAddress,
) -> Option<(&'a Arc<Report>, Instant)> {
    let mut states = liveness.get(&member_address.address).into_iter().chain(liveness.values());
    states.find_map(|state| match state {
        Liveness::Running { report, at } if report.id == id => Some((report, *at)),
        _ => None,
    })
}

impl Cluster {
    /// The last report of the member `id`, if that is running
    pub(crate) fn report_of(&self, id: u64, member_address: MemberAddress) -> Option<Arc<Report>> {
        find(&self.liveness.borrow(), id, &member_address).map(|(report, _)| report.clone())
    }

    /// Where the member `id` is heard, if it is
    pub(crate) fn address_of(&self, id: u64) -> Option<Address> {
        let stored = *self.members()?.get_node(&id)?;
        Some(self.report_of(id, stored)?.member_address.address)
    }

    pub(crate) fn is_running(&self, id: u64, member_address: MemberAddress) -> bool {
        id == self.id || self.report_of(id, member_address).is_some_and(|report| report.has_joined)
    }

    /// The last report of whichever node is running at `address`
    pub(crate) fn report_at(&self, address: &Address) -> Option<Arc<Report>> {
        self.liveness.borrow().get(address)?.report().cloned()
    }

    /// The last report of every other node that is running
    pub(crate) fn others_reports(&self) -> Vec<Arc<Report>> {
        self.liveness.borrow().values().filter_map(Liveness::report).cloned().collect()
    }

    pub(crate) fn is_heard(&self, address: Address) -> bool {
        self.report_at(&address).is_some()
    }

    /// Completes once the node at `address` is no longer heard
    pub(crate) async fn member_lost(&self, address: Address) {
        _ = self.losses.subscribe().wait_for(|()| !self.is_heard(address)).await;
    }
}
