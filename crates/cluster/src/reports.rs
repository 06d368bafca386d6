//! What each node says of itself, what it has heard from the others, and so who serves.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use arneb_broker::{EntryId, Status};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use crate::link::{Link, Purpose, within};
use crate::raft::Note;
use crate::{Cluster, Seat, Seats};

pub(crate) const REPORT_EVERY: Duration = Duration::from_millis(100);
/// A node that says nothing for this long is taken to be gone
pub(crate) const SILENCE_MAX: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) id: u64,
    pub(crate) seat: Seat,
    /// `None` until it has a cluster's data
    pub(crate) cluster_id: Option<u64>,
    /// Whether it has any data, as a single broker that is to grow into a cluster has
    pub(crate) has_data: bool,
    /// Whether it has found nothing wrong, and answers Raft's requests
    pub(crate) has_joined: bool,
    /// The members as it knows them or, with no cluster yet, as it was told
    pub(crate) seats: Seats,
    pub(crate) last_entry: Option<EntryId>,
    /// The entry after the last that it knows to be committed
    pub(crate) next_index: u64,
    /// Whether it knows where to send clients
    pub(crate) has_leader: bool,
    /// Set while it serves clients
    pub(crate) reign: Option<ReignReport>,
    pub(crate) facts: serde_json::Value,
    pub(crate) resources: Status,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ReignReport {
    pub(crate) term: u64,
    pub(crate) members: Vec<MemberReport>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct MemberReport {
    pub(crate) id: u64,
    pub(crate) seat: Seat,
    pub(crate) is_voter: bool,
    /// How many of the leader's entries it has yet to sync, if that is known
    pub(crate) lag: Option<u64>,
}

/// The outcome of the last try to hear from an address
#[derive(Clone, Debug)]
pub(crate) enum Sighting {
    Running {
        report: Arc<Report>,
        at: Instant,
    },
    /// With the `next_index` of its last report
    Gone {
        since: Instant,
        next_index: Option<u64>,
    },
    OtherSecret,
}

impl Sighting {
    pub(crate) fn report(&self) -> Option<&Report> {
        match self {
            Self::Running { report, .. } => Some(report),
            _ => None,
        }
    }
}

/// Lacks an address until the first try has ended
pub(crate) type Sightings = BTreeMap<SocketAddr, Sighting>;

/// Where clients go
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    Here,
    There { leader: Seat, term: u64 },
    Nowhere,
}

impl Cluster {
    pub(crate) fn cluster_id(&self) -> Option<u64> {
        self.replica.committed().map(|position| Note::of(&position).cluster_id)
    }

    /// The members as this node knows them or, with no cluster yet, as it was told
    pub(crate) fn known_seats(&self) -> Seats {
        let seats = self.members().map(|members| members.nodes().map(|(_, &seat)| seat).collect());
        seats.unwrap_or_else(|| self.seats.clone())
    }

    pub(crate) fn report(&self) -> Report {
        Report {
            id: self.id,
            seat: self.seat,
            cluster_id: self.cluster_id(),
            has_data: self.replica.has_data(),
            has_joined: self.raft.get().is_some(),
            seats: self.known_seats(),
            last_entry: self.replica.log_bounds().1,
            next_index: self.replica.committed().map_or(0, |position| position.id.index + 1),
            has_leader: *self.route.borrow() != Route::Nowhere,
            reign: self.reign_report(),
            facts: self.facts.get().cloned().unwrap_or_default(),
            resources: Status { started_at: self.started_at, ..self.replica.broker().status() },
        }
    }

    /// The last report of the member `id`, if that is running
    pub(crate) fn report_of(&self, id: u64, seat: Seat) -> Option<Arc<Report>> {
        match self.sightings.borrow().get(&seat.address) {
            Some(Sighting::Running { report, .. }) if report.id == id => Some(report.clone()),
            _ => None,
        }
    }

    pub(crate) fn is_running(&self, id: u64, seat: Seat) -> bool {
        id == self.id || self.report_of(id, seat).is_some_and(|report| report.has_joined)
    }

    /// That of the other node that serves this cluster's clients
    pub(crate) fn leaders_report(&self) -> Option<Arc<Report>> {
        let (cluster_id, sightings) = (self.cluster_id(), self.sightings.borrow());
        let reports = sightings.values().filter_map(|sighting| match sighting {
            Sighting::Running { report, .. } => Some((report.reign.as_ref()?.term, report)),
            _ => None,
        });
        let ours = reports.filter(|(_, it)| {
            it.id != self.id && cluster_id.is_none_or(|id| it.cluster_id == Some(id))
        });
        ours.max_by_key(|&(term, _)| term).map(|(_, report)| report.clone())
    }

    pub(crate) fn update_route(&self) {
        self.route.send_if_modified(|known| {
            let there = |report: Arc<Report>| {
                let reign = report.reign.as_ref()?;
                let has_seat = reign.members.iter().any(|member| member.seat == self.seat);
                has_seat.then_some(Route::There { leader: report.seat, term: reign.term })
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
                Route::There { leader, .. } => info!("node {} leads", leader.number),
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

    /// Keeps the sightings current
    pub(crate) async fn watch_others(&self) -> Infallible {
        loop {
            let addresses = self.addresses_to_watch();
            self.sightings.send_modify(|all| all.retain(|address, _| addresses.contains(address)));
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
        let mut seats = self.known_seats().to_vec();
        if *self.route.borrow() != Route::Here {
            seats.extend(self.seats.iter());
            let sightings = self.sightings.borrow();
            let listed = seats.iter().filter_map(|seat| sightings.get(&seat.address)?.report());
            let heard_of: Vec<_> = listed.flat_map(|report| report.seats.iter().copied()).collect();
            seats.extend(heard_of);
        }
        seats
            .iter()
            .map(|seat| seat.address)
            .filter(|&address| address != self.seat.address)
            .collect()
    }

    async fn watch(&self, address: SocketAddr) -> Infallible {
        loop {
            let Err(error) = self.receive_reports(address).await;
            let was_heard = self.is_heard(address);
            self.sightings.send_modify(|sightings| {
                let before = sightings.remove(&address);
                if let Some(report) = before.as_ref().and_then(Sighting::report) {
                    let how = match error.kind() {
                        io::ErrorKind::TimedOut => "it has fallen silent",
                        _ => "its link has closed",
                    };
                    warn!("node {} is gone: {how}", report.seat.number);
                }
                sightings.insert(
                    address,
                    match before {
                        _ if error.kind() == io::ErrorKind::PermissionDenied => {
                            Sighting::OtherSecret
                        }
                        Some(gone @ Sighting::Gone { .. }) => gone,
                        before => Sighting::Gone {
                            since: Instant::now(),
                            next_index: before
                                .as_ref()
                                .and_then(Sighting::report)
                                .map(|it| it.next_index),
                        },
                    },
                );
            });
            self.losses.send_if_modified(|()| was_heard);
            self.update_route();
            sleep(REPORT_EVERY).await;
        }
    }

    async fn receive_reports(&self, address: SocketAddr) -> io::Result<Infallible> {
        let mut link = self.open_link(address, Purpose::Watch).await?;
        loop {
            let report: Arc<Report> = within(SILENCE_MAX, link.receive_json()).await?;
            let number = report.seat.number;
            self.sightings.send_modify(|sightings| {
                let before =
                    sightings.insert(address, Sighting::Running { report, at: Instant::now() });
                if before.is_none_or(|before| before.report().is_none()) {
                    info!("node {number} is running");
                }
            });
            self.update_route();
        }
    }
}
