//! Whether this node fits the others, and the founding of a cluster.
//!
//! Only a node that has not yet served in this run stops for a disagreement, so a stranger or a
//! mistake elsewhere never takes a working node down. A cluster is founded only when every listed
//! node is there and none has a cluster's data, so empty disks cannot outvote one that is away.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use arneb_format::{EntryId, RaftIndex};
use openraft::StoredMembership;
use tokio::time::{Instant, timeout};
use tracing::{info, warn};

use crate::failure_detector::{Liveness, LivenessMap};
use crate::raft::{Local, Members, Note, log_id, random_id};
use crate::reports::{REPORT_EVERY, Report};
use crate::{Cluster, Error, MemberAddress, Objection};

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
fn judge(me: &Report, liveness: &LivenessMap) -> Verdict {
    let (mut objections, mut agreeing_count) = (Vec::new(), 0);
    for (&address, state) in liveness {
        match state {
            Liveness::OtherSecret => objections.push(Objection::Secret { address }),
            Liveness::OtherRelease => objections.push(Objection::Release { address }),
            Liveness::Running { report, .. } if report.id != me.id => {
                match compare(me, report, address) {
                    Ok(()) => agreeing_count += 1,
                    Err((objection, true)) => return Verdict::Refused(objection),
                    Err((objection, false)) => objections.push(objection),
                }
            }
            _ => {}
        }
    }
    let is_outvoted = objections.len() > me.member_list.len() / 2;
    match objections.into_iter().next() {
        None => Verdict::Fits,
        Some(objection) if is_outvoted => Verdict::Refused(objection),
        Some(objection) => Verdict::Disputed { objection, is_alone: agreeing_count == 0 },
    }
}

/// An objection comes with a flag: whether it is final, or holds only if most nodes raise one
fn compare(me: &Report, other: &Report, address: SocketAddr) -> Result<(), (Objection, bool)> {
    let lists = || Objection::Lists {
        address,
        ours: me.member_list.clone(),
        theirs: other.member_list.clone(),
    };
    let (number, is_leader) = (me.member_address.number, other.reign.is_some());
    let max = me.format_level_max;
    let found = other.reign.as_ref().map_or(max, |reign| reign.format_level);
    match (me.cluster_id, other.cluster_id) {
        (Some(ours), Some(theirs)) if ours != theirs => {
            Err((Objection::OtherCluster { address }, false))
        }
        _ if found > max => Err((Objection::NewerLevel { found, max }, true)),
        (Some(_), _) => Ok(()),
        (None, Some(_)) if me.has_data => Err((Objection::HasData { address }, true)),
        (None, Some(_)) => match other.member_list.get(number) {
            Some(member) if !other.member_list.contains(&me.member_address) => {
                Err((Objection::NumberInUse { member }, is_leader))
            }
            _ if !me.member_list.without(number).describe(&other.member_list.without(number)) => {
                Err((lists(), is_leader))
            }
            _ => Ok(()),
        },
        (None, None)
            if me.member_list != other.member_list
                || !me.member_list.contains(&other.member_address) =>
        {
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
        let me = Report { member_list: cluster.member_list.clone(), ..cluster.report() };
        let verdict = judge(&me, &cluster.liveness.borrow());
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
        info!("waiting for the other nodes of {}", self.member_list);
        let (mut liveness, mut judge) = (self.liveness.subscribe(), Judge::default());
        loop {
            _ = timeout(REPORT_EVERY, liveness.changed()).await;
            let (is_undisputed, leader) = (judge.review(self)?, self.leaders_report());
            let seen = liveness.borrow().clone();
            match self.find_cluster(&seen)? {
                Step::Join if is_undisputed || leader.is_some() => {
                    if leader
                        .is_some_and(|leader| !leader.member_list.contains(&self.member_address))
                    {
                        let MemberAddress { number, socket } = self.member_address;
                        info!("waiting for `arneb ctl add_node {number} {socket}`");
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

    /// Compares the list that this node was given with the cluster's members, once there is a leader
    ///
    /// A list that it has started with before may be out of date. A changed one must be right.
    pub(crate) async fn check_list(&self) -> Result<(), Objection> {
        let known =
            self.leaders_report().map_or_else(|| self.known_members(), |it| it.member_list.clone());
        let is_new =
            Local::load(&self.replica).is_none_or(|local| local.member_list != self.member_list);
        match (self.member_list.describe(&known), is_new) {
            (true, true) => self.save_identity().await,
            (true, false) => {}
            (false, true) => {
                return Err(Objection::ChangedList { ours: self.member_list.clone(), known });
            }
            (false, false) => warn!("the list of members is out of date: they are {known}"),
        }
        Ok(())
    }

    async fn save_identity(&self) {
        let identify = |local: &mut Local| {
            (local.id, local.number, local.member_list) =
                (self.id, self.member_address.number, self.member_list.clone())
        };
        Local::change(&self.replica, identify).await;
    }

    fn find_cluster(&self, liveness: &LivenessMap) -> Result<Step, Error> {
        if liveness.values().filter_map(Liveness::report).any(|report| report.cluster_id.is_some())
        {
            return Ok(Step::Join);
        }
        let me = self.report();
        let report_at =
            |member_address: &MemberAddress| match *member_address == self.member_address {
                true => Some(&me),
                false => liveness.get(&member_address.socket)?.report(),
            };
        let Some(all) = self.member_list.iter().map(report_at).collect::<Option<Vec<_>>>() else {
            return Ok(Step::Wait);
        };
        if ![3, 5].contains(&all.len()) {
            return Err(Error::Size(self.member_list.clone()));
        }
        let founder = all.iter().find(|report| report.has_data).unwrap_or(&all[0]);
        Ok(match founder.id == self.id {
            true => Step::Found(
                all.iter()
                    .map(|report| (report.id, report.member_address))
                    .collect::<BTreeMap<_, _>>()
                    .into(),
            ),
            false => Step::Wait,
        })
    }

    /// Makes this node's data, if it has any, the first checkpoint of a cluster of `members`
    async fn found(&self, members: Members) {
        const FIRST: EntryId = EntryId { term: 0, index: RaftIndex::FIRST };
        self.save_identity().await;
        let members = StoredMembership::new(Some(log_id(FIRST)), members);
        let position = Note { cluster_id: random_id(), members }.at(FIRST);
        self.replica.commit(position);
        self.replica.checkpoint().await;
        self.replica.purge(FIRST);
        info!("founded a cluster of {}", self.member_list);
    }
}

enum Step {
    Wait,
    Join,
    Found(Members),
}
