//! Whether this node fits the others, and the founding of a cluster.
//!
//! Only a node that has not yet served in this run stops for a disagreement, so a stranger or a
//! mistake elsewhere never takes a working node down. A cluster is founded only when every listed
//! node is there and none has a cluster's data, so empty disks cannot outvote one that is away.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use arneb_broker::EntryId;
use openraft::StoredMembership;
use tokio::time::{Instant, timeout};
use tracing::{info, warn};

use crate::raft::{Local, Members, Note, log_id, random_id};
use crate::reports::{REPORT_EVERY, Report};
use crate::sightings::{Sighting, Sightings};
use crate::{Cluster, Error, Objection, Seat};

/// How long a node goes on that some disagree with and none agrees with
const PATIENCE: Duration = Duration::from_secs(5);

/// What the others' reports come to
#[derive(Debug, PartialEq)]
enum Verdict {
    Fits,
    /// Some disagree, and it cannot be told yet who is wrong
    Disputed {
        objection: Objection,
        is_alone: bool,
    },
    Refused(Objection),
}

/// `me` has the list that this node was given
fn judge(me: &Report, sightings: &Sightings) -> Verdict {
    let (mut objections, mut agreeing_count) = (Vec::new(), 0);
    for (&address, sighting) in sightings {
        match sighting {
            Sighting::OtherSecret => objections.push(Objection::Secret { address }),
            Sighting::Running { report, .. } if report.id != me.id => {
                match compare(me, report, address) {
                    Ok(()) => agreeing_count += 1,
                    Err((objection, true)) => return Verdict::Refused(objection),
                    Err((objection, false)) => objections.push(objection),
                }
            }
            _ => {}
        }
    }
    let is_outvoted = objections.len() > me.seats.len() / 2;
    match objections.into_iter().next() {
        None => Verdict::Fits,
        Some(objection) if is_outvoted => Verdict::Refused(objection),
        Some(objection) => Verdict::Disputed { objection, is_alone: agreeing_count == 0 },
    }
}

/// An objection comes with whether this one node's word is enough
fn compare(me: &Report, other: &Report, address: SocketAddr) -> Result<(), (Objection, bool)> {
    let lists =
        || Objection::Lists { address, ours: me.seats.clone(), theirs: other.seats.clone() };
    let (number, is_leader) = (me.seat.number, other.reign.is_some());
    match (me.cluster_id, other.cluster_id) {
        (Some(ours), Some(theirs)) if ours != theirs => {
            Err((Objection::OtherCluster { address }, false))
        }
        (Some(_), _) => Ok(()),
        (None, Some(_)) if me.has_data => Err((Objection::HasData { address }, true)),
        (None, Some(_)) => match other.seats.get(number) {
            Some(member) if !other.seats.contains(&me.seat) => {
                Err((Objection::NumberInUse { member }, is_leader))
            }
            _ if !me.seats.without(number).describe(&other.seats.without(number)) => {
                Err((lists(), is_leader))
            }
            _ => Ok(()),
        },
        (None, None) if me.seats != other.seats || !me.seats.contains(&other.seat) => {
            Err((lists(), false))
        }
        (None, None) if me.has_data && other.has_data => {
            Err((Objection::BothHaveData { address }, true))
        }
        (None, None) => Ok(()),
    }
}

/// Remembers a dispute, so that it is logged once and does not last for ever
#[derive(Default)]
pub(crate) struct Judge {
    logged: Option<Objection>,
    alone_since: Option<Instant>,
}

impl Judge {
    /// Says whether nobody disagrees
    pub(crate) fn review(&mut self, cluster: &Cluster) -> Result<bool, Objection> {
        let me = Report { seats: cluster.seats.clone(), ..cluster.report() };
        let verdict = judge(&me, &cluster.sightings.borrow());
        let (objection, is_alone) = match verdict {
            Verdict::Fits => (None, false),
            Verdict::Refused(objection) => return Err(objection),
            Verdict::Disputed { objection, is_alone } => (Some(objection), is_alone),
        };
        self.alone_since = is_alone.then(|| self.alone_since.unwrap_or_else(Instant::now));
        match &objection {
            Some(objection) if self.alone_since.is_some_and(|at| at.elapsed() >= PATIENCE) => {
                return Err(objection.clone());
            }
            Some(news) if objection != self.logged => warn!("{news}"),
            _ => {}
        }
        self.logged = objection;
        Ok(self.logged.is_none())
    }
}

impl Cluster {
    /// Waits until this node may take part in Raft
    pub(crate) async fn join(&self) -> Result<(), Error> {
        if self.cluster_id().is_some() {
            return Ok(());
        }
        // A single broker's folder stays that until the cluster is founded.
        if !self.replica.has_data() {
            self.save_identity().await;
        }
        info!("waiting for the other nodes of {}", self.seats);
        let (mut sightings, mut judge) = (self.sightings.subscribe(), Judge::default());
        loop {
            _ = timeout(REPORT_EVERY, sightings.changed()).await;
            let (is_undisputed, leader) = (judge.review(self)?, self.leaders_report());
            let seen = sightings.borrow().clone();
            match self.find_cluster(&seen)? {
                Step::Join if is_undisputed || leader.is_some() => {
                    if leader.is_some_and(|leader| !leader.seats.contains(&self.seat)) {
                        let Seat { number, address } = self.seat;
                        info!("waiting for `arneb ctl add_node {number} {address}`");
                    }
                    return Ok(());
                }
                Step::Found(members) if is_undisputed => {
                    self.found(members).await;
                    return Ok(());
                }
                _ => {}
            }
        }
    }

    /// Holds this node's list against the members, which only a leader knows for sure
    ///
    /// The list that it had before may stay when they change. A new one must be right.
    pub(crate) async fn check_list(&self) -> Result<(), Objection> {
        let known = self.leaders_report().map_or_else(|| self.known_seats(), |it| it.seats.clone());
        let is_new = Local::load(&self.replica).is_none_or(|local| local.seats != self.seats);
        match (self.seats.describe(&known), is_new) {
            (true, true) => self.save_identity().await,
            (true, false) => {}
            (false, true) => {
                return Err(Objection::ChangedList { ours: self.seats.clone(), known });
            }
            (false, false) => warn!("the list of members is out of date: they are {known}"),
        }
        Ok(())
    }

    async fn save_identity(&self) {
        let identify = |local: &mut Local| {
            (local.id, local.number, local.seats) = (self.id, self.seat.number, self.seats.clone())
        };
        Local::change(&self.replica, identify).await;
    }

    fn find_cluster(&self, sightings: &Sightings) -> Result<Step, Error> {
        if sightings.values().filter_map(Sighting::report).any(|report| report.cluster_id.is_some())
        {
            return Ok(Step::Join);
        }
        let me = self.report();
        let report_at = |seat: &Seat| match *seat == self.seat {
            true => Some(&me),
            false => sightings.get(&seat.address)?.report(),
        };
        let Some(all) = self.seats.iter().map(report_at).collect::<Option<Vec<_>>>() else {
            return Ok(Step::Wait);
        };
        if ![3, 5].contains(&all.len()) {
            return Err(Error::Size(self.seats.clone()));
        }
        let founder = all.iter().find(|report| report.has_data).unwrap_or(&all[0]);
        Ok(match founder.id == self.id {
            true => Step::Found(
                all.iter()
                    .map(|report| (report.id, report.seat))
                    .collect::<BTreeMap<_, _>>()
                    .into(),
            ),
            false => Step::Wait,
        })
    }

    /// Makes this node's data, if it has any, the first checkpoint of a cluster of `members`
    async fn found(&self, members: Members) {
        const FIRST: EntryId = EntryId { term: 0, index: 0 };
        self.save_identity().await;
        let members = StoredMembership::new(Some(log_id(FIRST)), members);
        let position = Note { cluster_id: random_id(), members }.at(FIRST);
        self.replica.commit(position);
        self.replica.checkpoint().await;
        self.replica.purge(FIRST);
        info!("founded a cluster of {}", self.seats);
    }
}

enum Step {
    Wait,
    Join,
    Found(Members),
}
