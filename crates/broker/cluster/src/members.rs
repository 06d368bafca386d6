//! Changes of the membership: an operator reserves or frees a number, and the leader does the rest.
//!
//! A reservation is a learner with an id that no folder has. When an empty node turns up with that
//! number and address, the leader makes it a learner and, once it has caught up, a voter in place
//! of any other with its number.
//! Adding a node, replacing one, and a node's return with an empty disk are thus all the same.
//!
//! A data folder that turns up at another address is still that member, and only its address changes.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;

use arneb_engine::Engine;
use arneb_format::FormatLevel;
use openraft::async_runtime::WatchReceiver;
use openraft::{ChangeMembers, LogIdOptionExt};
use tokio::time::{sleep, timeout};
use tracing::{debug, info};

use crate::leading::{HANDOVER_TIMEOUT, Wish};
use crate::raft::{Members, Note, random_id};
use crate::reports::{MemberReport, REPORT_EVERY, ReignReport, Route};
use crate::{ChangeError, Cluster, MemberAddress, MemberList};

type Change = ChangeMembers<u64, MemberAddress>;

/// These work on the leader alone
impl Cluster {
    /// Reserves a number and an address, which the node takes once it is started on an empty folder
    pub async fn add_node(&self, member_address: MemberAddress) -> Result<(), ChangeError> {
        self.change_members(|members| {
            let clashes = |other: &&MemberAddress| {
                other.number == member_address.number || other.address == member_address.address
            };
            match members.nodes().map(|(_, other)| other).find(clashes) {
                Some(&other) => Err(ChangeError::Taken(other.into())),
                None if members.nodes().count() >= MemberList::COUNT_MAX => Err(ChangeError::Full),
                None => Ok(add_learner(members, random_id(), member_address)),
            }
        })
        .await
    }

    /// Reserves a member's number for a node at another address. The old one stays until that has caught up
    pub async fn replace_node(&self, member_address: MemberAddress) -> Result<(), ChangeError> {
        self.change_members(|members| {
            ids_of(members, member_address.number)?;
            match members.nodes().find(|(_, other)| other.address == member_address.address) {
                Some((_, &other)) => Err(ChangeError::Taken(other.into())),
                None => Ok(add_learner(members, random_id(), member_address)),
            }
        })
        .await
    }

    /// Takes a node out, which then stops
    pub async fn remove_node(&self, number: u16) -> Result<(), ChangeError> {
        self.change_members(|members| {
            let ids = ids_of(members, number)?;
            let voters = members.voter_ids().filter(|id| !ids.contains(id));
            let (running, absent): (Vec<_>, Vec<_>) = voters.partition(|id| {
                members
                    .get_node(id)
                    .is_some_and(|&member_address| self.is_running(*id, member_address))
            });
            if running.len() <= absent.len() {
                return Err(ChangeError::NoMajority(number));
            }
            let learners = members.non_write_voter_ids().filter(|id| ids.contains(id)).collect();
            Ok(Change::Batch(vec![Change::RemoveNodes(learners), Change::RemoveVoters(ids)]))
        })
        .await
    }

    /// Hands the leadership over, and waits until that node serves
    pub async fn move_leader(&self, number: u16) -> Result<(), ChangeError> {
        let mut members = self.member_reports();
        members.retain(|member| member.member_address.number == number);
        let successor =
            members.iter().find(|it| it.is_voter && self.is_running(it.id, it.member_address));
        let successor = match successor {
            None if members.is_empty() => return Err(ChangeError::NoSuchNode(number)),
            None => return Err(ChangeError::NotReady(number)),
            Some(successor) if successor.id == self.id => return Ok(()),
            Some(successor) => successor.id,
        };
        // Before any client has to wait for it.
        let (_, end) = self.progress();
        let catching_up = async {
            while self.progress().0.get(&successor).is_none_or(|&next| next < end) {
                sleep(REPORT_EVERY / 4).await;
            }
        };
        timeout(HANDOVER_TIMEOUT, catching_up).await.map_err(|_| ChangeError::NotReady(number))?;
        let mut route = self.route.subscribe();
        self.wish.send_if_modified(|wish| {
            *wish == Wish::Serve
                && std::mem::replace(wish, Wish::HandOver(successor)) == Wish::Serve
        });
        let has_moved = route
            .wait_for(|it| matches!(it, Route::There { leader, .. } if leader.number == number));
        match timeout(HANDOVER_TIMEOUT, has_moved).await {
            Ok(_) => Ok(()),
            Err(_) => Err(ChangeError::Unconfirmed(format!("node {number} has not taken over"))),
        }
    }

    async fn change_members(
        &self,
        plan: impl FnOnce(&Members) -> Result<Change, ChangeError>,
    ) -> Result<(), ChangeError> {
        let _changing = self.changing.lock().await;
        if self.invitation.borrow().is_some() {
            return Err(ChangeError::Leaving);
        }
        let unconfirmed = |why: &dyn ToString| ChangeError::Unconfirmed(why.to_string());
        let (raft, members) = self
            .raft
            .get()
            .zip(self.members())
            .ok_or_else(|| unconfirmed(&"no cluster has formed"))?;
        let changed = raft.change_membership(plan(&members)?, false).await;
        changed.map_err(|error| unconfirmed(&error))?;
        info!("the members are {}", self.known_members());
        Ok(())
    }
}

impl Cluster {
    /// The latest that this node knows of, committed or not
    pub(crate) fn members(&self) -> Option<Members> {
        let members = match self.raft.get() {
            Some(raft) => raft.metrics().borrow_watched().membership_config.membership().clone(),
            None => Note::of(&self.replica.committed()?).members.membership().clone(),
        };
        Some(members).filter(|members| members.nodes().next().is_some())
    }

    /// Such a leader is its own majority, of which openraft's `last_quorum_acked` says nothing
    pub(crate) fn is_sole_voter(&self) -> bool {
        self.members().is_some_and(|members| members.voter_ids().eq([self.id]))
    }

    /// In the order of their numbers, with lags if this node leads
    pub(crate) fn member_reports(&self) -> Vec<MemberReport> {
        let Some(members) = self.members() else { return Vec::new() };
        let (matched, end) = self.progress();
        let report = |(&id, &member_address)| MemberReport {
            id,
            member_address,
            is_voter: members.voter_ids().any(|voter| voter == id),
            lag: matched.get(&id).filter(|&&next| next > 0).map(|&next| end.saturating_sub(next)),
        };
        let mut reports: Vec<_> = members.nodes().map(report).collect();
        reports.sort_by_key(|member| (member.member_address.number, !member.is_voter));
        reports
    }

    /// The next index that each member needs, if this node leads, and the next of its own log
    fn progress(&self) -> (BTreeMap<u64, u64>, u64) {
        let Some(metrics) = self.raft.get().map(|raft| raft.metrics()) else {
            return Default::default();
        };
        let metrics = metrics.borrow_watched();
        let matched =
            metrics.replication.iter().flatten().map(|(&id, matched)| (id, matched.next_index()));
        (matched.collect(), metrics.last_log_index.map_or(0, |index| index + 1))
    }

    pub(crate) fn reign_report(&self) -> Option<ReignReport> {
        let (term, format_level) =
            self.reign.borrow().as_ref().map(|reign| (reign.term, reign.engine.format_level()))?;
        let (now, members) = (self.replica.now(), self.member_reports());
        Some(ReignReport { term, now, format_level, members })
    }

    /// Takes in the empty nodes that turn up, for as long as this one leads with `engine`
    pub(crate) async fn keep_members(&self, engine: &Engine) -> Infallible {
        loop {
            // A learner has caught up once it has all that there was a moment ago.
            let (_, end) = self.progress();
            sleep(REPORT_EVERY).await;
            // In this task, so that no node is taken in between the check and the raise.
            self.review_format_level(engine).await;
            let next = |members: &Members| self.next_change(members, end, engine.format_level());
            if self.members().as_ref().and_then(next).is_some()
                && let Err(error) =
                    self.change_members(|members| Ok(next(members).unwrap_or_else(no_change))).await
            {
                debug!("{error}");
            }
        }
    }

    fn next_change(&self, members: &Members, end: u64, level: FormatLevel) -> Option<Change> {
        // The leader that began a change in two steps has not lived to make the second.
        if members.get_joint_config().len() > 1 {
            return Some(no_change());
        }
        if let Some(change) = self.next_move(members) {
            return Some(change);
        }
        let newcomer = members.nodes().find_map(|(_, &member_address)| {
            let report = self.report_at(&member_address.address)?;
            let is_empty = report.has_joined && !report.has_cluster_data() && !report.has_data;
            (is_empty
                && report.format_level_max >= level
                && report.member_address == member_address
                && members.get_node(&report.id).is_none())
            .then_some((report.id, member_address))
        });
        if let Some((id, member_address)) = newcomer {
            return Some(add_learner(members, id, member_address));
        }
        let (matched, _) = self.progress();
        let id = members
            .non_write_voter_ids()
            .find(|id| matched.get(id).is_some_and(|&next| next >= end))?;
        let mut replaced = ids_of(members, members.get_node(&id)?.number).ok()?;
        replaced.remove(&id);
        Some(Change::Batch(vec![Change::AddVoterIds([id].into()), Change::RemoveVoters(replaced)]))
    }

    /// Records a member's new address
    ///
    /// openraft warns that `SetNodes` splits the cluster if another node then answers for the member.
    /// None can, since a link for Raft names the id of the data folder that it is for.
    fn next_move(&self, members: &Members) -> Option<Change> {
        let (id, moved) = members.nodes().find_map(|(&id, &stored)| {
            let now = match id == self.id {
                true => self.member_address,
                false => self.report_of(id, stored).filter(|it| it.has_joined)?.member_address,
            };
            (now != stored).then_some((id, now))
        })?;
        // `replace_node` may have reserved the place for an empty folder, where the old one has come.
        let is_void = |other: &u64| members.get_node(other) == Some(&moved);
        let void = members.non_write_voter_ids().filter(is_void).collect();
        Some(Change::Batch(vec![Change::RemoveNodes(void), Change::SetNodes([(id, moved)].into())]))
    }
}

fn no_change() -> Change {
    Change::AddVoterIds(BTreeSet::new())
}

/// Makes `id` the one learner with the number of `member_address`
fn add_learner(members: &Members, id: u64, member_address: MemberAddress) -> Change {
    let has_number =
        |id: &u64| members.get_node(id).is_some_and(|other| other.number == member_address.number);
    let learners = members.non_write_voter_ids().filter(has_number).collect();
    Change::Batch(vec![
        Change::RemoveNodes(learners),
        Change::AddNodes([(id, member_address)].into()),
    ])
}

fn ids_of(members: &Members, number: u16) -> Result<BTreeSet<u64>, ChangeError> {
    let ids: BTreeSet<_> = members
        .nodes()
        .filter(|(_, member_address)| member_address.number == number)
        .map(|(&id, _)| id)
        .collect();
    if ids.is_empty() { Err(ChangeError::NoSuchNode(number)) } else { Ok(ids) }
}
