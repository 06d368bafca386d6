//! Whether this node fits the others.
//!
//! Only a node that has not yet served in this run is judged, so a stranger or a mistake elsewhere
//! never takes a working node down.

use std::time::Duration;

use tokio::time::Instant;
use tracing::warn;

use crate::liveness::{Liveness, LivenessMap};
use crate::reports::Report;
use crate::{Cluster, Objection, Stranger};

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
    for (address, state) in liveness {
        match state {
            // Anybody may have an address that a member has left.
            Liveness::Stranger(_) if !me.member_list.iter().any(|it| it.address == *address) => {}
            // The members may be going from one way of writing their addresses to another.
            Liveness::Stranger(Stranger::OtherNode(_)) if me.cluster_id.is_some() => {}
            Liveness::Stranger(stranger) => objections.push(Objection::Stranger {
                address: (*address).into(),
                stranger: stranger.clone(),
            }),
            Liveness::Running { report, .. } => match compare(me, report) {
                Ok(()) => agreeing_count += 1,
                Err((objection, true)) => return Verdict::Refused(objection),
                Err((objection, false)) => objections.push(objection),
            },
            Liveness::Gone { .. } => {}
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
fn compare(me: &Report, other: &Report) -> Result<(), (Objection, bool)> {
    let address = || Box::new(other.member_address.address);
    let lists = || Objection::Lists {
        address: address(),
        ours: me.member_list.clone(),
        theirs: other.member_list.clone(),
    };
    let (number, is_leader) = (me.member_address.number, other.reign.is_some());
    let max = me.format_level_max;
    let found = other.reign.as_ref().map_or(max, |reign| reign.format_level);
    match (me.cluster_id, other.cluster_id) {
        _ if other.id == me.id => Err((Objection::Copy { address: address() }, true)),
        _ if found > max => Err((Objection::NewerLevel { found, max }, true)),
        (Some(_), _) => Ok(()),
        (None, Some(_)) if me.has_data => Err((Objection::HasData { address: address() }, true)),
        (None, Some(_)) => match other.member_list.get(number) {
            Some(member) if !other.member_list.contains(&me.member_address) => {
                Err((Objection::NumberInUse { member: member.into() }, is_leader))
            }
            // A node that began alone may never be told of the cluster that it has become part of.
            _ if me.member_list.len() == 1 => Ok(()),
            _ if !me
                .member_list
                .without(number)
                .has_numbers_of(&other.member_list.without(number)) =>
            {
                Err((lists(), is_leader))
            }
            _ => Ok(()),
        },
        // Nodes that each list only themselves have met as peers.
        (None, None)
            if (me.member_list.len() > 1 || other.member_list.len() > 1)
                && (me.member_list != other.member_list
                    || !me.member_list.contains(&other.member_address)) =>
        {
            Err((lists(), false))
        }
        (None, None) if me.has_data && other.has_data => {
            Err((Objection::BothHaveData { address: address() }, true))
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
            // The failure detector has logged it.
            Some(Objection::Stranger { .. }) => {}
            Some(news) if objection != self.logged => warn!("{news}"),
            _ => {}
        }
        self.logged = objection;
        Ok(self.logged.is_none())
    }
}
