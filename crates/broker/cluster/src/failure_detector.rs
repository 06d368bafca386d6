//! Listens to the other nodes' reports, and knows which of them are running.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use arneb_format::RaftIndex;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use crate::link::{Link, Purpose, within};
use crate::reports::{REPORT_EVERY, Report, Route, SILENCE_MAX};
use crate::{Cluster, MemberAddress, Objection};

/// The outcome of the last try to hear from an address
#[derive(Clone, Debug)]
pub(crate) enum Liveness {
    Running {
        report: Arc<Report>,
        at: Instant,
    },
    /// With the `next_index` of its last report
    Gone {
        since: Instant,
        next_index: Option<RaftIndex>,
    },
    OtherSecret,
    /// It speaks another `PROTOCOL_VERSION`
    OtherRelease,
}

impl Liveness {
    pub(crate) fn report(&self) -> Option<&Report> {
        match self {
            Self::Running { report, .. } => Some(report),
            _ => None,
        }
    }

    fn after_failure(address: SocketAddr, before: Option<Self>, error: &io::Error) -> Self {
        let report = before.as_ref().and_then(Self::report);
        if let Some(report) = report {
            let how = match error.kind() {
                io::ErrorKind::TimedOut => "it has fallen silent",
                _ => "its link has closed",
            };
            warn!("node {} is gone: {how}", report.member_address.number);
        }
        let next_index = report.map(|report| report.next_index);
        match before {
            _ if error.kind() == io::ErrorKind::PermissionDenied => Self::OtherSecret,
            // A link for reports is refused for no other cause.
            _ if error.kind() == Link::REFUSED => {
                if !matches!(before, Some(Self::OtherRelease)) {
                    warn!("{}", Objection::Release { address });
                }
                Self::OtherRelease
            }
            Some(gone @ Self::Gone { .. }) => gone,
            _ => Self::Gone { since: Instant::now(), next_index },
        }
    }
}

/// Lacks an address until the first try has ended
pub(crate) type LivenessMap = BTreeMap<SocketAddr, Liveness>;

impl Cluster {
    /// The last report of the member `id`, if that is running
    pub(crate) fn report_of(&self, id: u64, member_address: MemberAddress) -> Option<Arc<Report>> {
        match self.liveness.borrow().get(&member_address.socket) {
            Some(Liveness::Running { report, .. }) if report.id == id => Some(report.clone()),
            _ => None,
        }
    }

    pub(crate) fn is_running(&self, id: u64, member_address: MemberAddress) -> bool {
        id == self.id || self.report_of(id, member_address).is_some_and(|report| report.has_joined)
    }

    pub(crate) fn is_heard(&self, address: SocketAddr) -> bool {
        self.liveness.borrow().get(&address).is_some_and(|state| state.report().is_some())
    }

    /// Completes once the node at `address` is no longer heard
    pub(crate) async fn member_lost(&self, address: SocketAddr) {
        _ = self.losses.subscribe().wait_for(|()| !self.is_heard(address)).await;
    }

    /// Keeps `liveness` current
    pub(crate) async fn watch_others(&self) -> Infallible {
        loop {
            let addresses = self.addresses_to_watch();
            self.liveness.send_modify(|all| all.retain(|address, _| addresses.contains(address)));
            let have_changed = async {
                while self.addresses_to_watch() == addresses {
                    sleep(REPORT_EVERY).await;
                }
            };
            let watching = async {
                join_all(addresses.iter().map(|&address| self.watch(address))).await;
                std::future::pending().await
            };
            tokio::select! { biased; () = have_changed => {} () = watching => {} }
        }
    }

    /// A node whose own list is wrong or old finds the others through those that it does reach
    fn addresses_to_watch(&self) -> BTreeSet<SocketAddr> {
        let mut member_list = self.known_members().to_vec();
        if *self.route.borrow() != Route::Here {
            member_list.extend(self.member_list.iter());
            let liveness = self.liveness.borrow();
            let listed = member_list
                .iter()
                .filter_map(|member_address| liveness.get(&member_address.socket)?.report());
            let heard_of: Vec<_> =
                listed.flat_map(|report| report.member_list.iter().copied()).collect();
            member_list.extend(heard_of);
        }
        member_list
            .iter()
            .map(|member_address| member_address.socket)
            .filter(|&address| address != self.member_address.socket)
            .collect()
    }

    async fn watch(&self, address: SocketAddr) -> Infallible {
        loop {
            let Err(error) = self.receive_reports(address).await;
            let was_heard = self.is_heard(address);
            self.liveness.send_modify(|liveness| {
                let before = liveness.remove(&address);
                liveness.insert(address, Liveness::after_failure(address, before, &error));
            });
            self.losses.send_if_modified(|()| was_heard);
            self.update_route();
            sleep(REPORT_EVERY).await;
        }
    }

    /// Takes up the leader's time, so that no deadline moves when this node takes over
    fn follow_time(&self, report: &Report) {
        if let Some(reign) = &report.reign
            && self.cluster_id().is_none_or(|id| report.cluster_id == Some(id))
        {
            self.replica.follow_time(reign.now);
        }
    }

    async fn receive_reports(&self, address: SocketAddr) -> io::Result<Infallible> {
        let mut link = self.open_link_at(address, Purpose::Watch).await?;
        loop {
            let report: Arc<Report> = within(SILENCE_MAX, link.receive_json()).await?;
            let number = report.member_address.number;
            self.follow_time(&report);
            self.liveness.send_modify(|liveness| {
                let before =
                    liveness.insert(address, Liveness::Running { report, at: Instant::now() });
                if before.is_none_or(|before| before.report().is_none()) {
                    info!("node {number} is running");
                }
            });
            self.update_route();
        }
    }
}
