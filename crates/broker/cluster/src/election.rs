//! When a node stands for election, which it decides after each report.

use std::cmp::Reverse;
use std::convert::Infallible;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::raft::TransferLeaderRequest;
use tokio::time::{Instant, timeout};
use tracing::{info, warn};

use crate::founding::is_vacant;
use crate::judge::Judge;
use crate::liveness::{Liveness, find};
use crate::raft::{Local, Members, Vote};
use crate::reports::{REPORT_EVERY, SILENCE_MAX};
use crate::{Cluster, Error, Objection};

/// How long after a leader is gone its last entries may still arrive, and change whose log is longest
const SETTLING: Duration = Duration::from_millis(50);

impl Cluster {
    /// Acts on each report: calls an election if one is due, and stops a node that does not belong
    pub(crate) async fn follow_reports(&self) -> Result<Infallible, Error> {
        let (mut liveness, mut judge) = (self.liveness.subscribe(), Some(Judge::default()));
        let (mut campaigned_under, mut unlisted_since, mut catch_up_goal) = (None, None, None);
        if self.replica.is_incomplete() {
            warn!(
                "this node's log may be incomplete: until a leader has brought it up to date, it votes only while all nodes are running"
            );
        }
        let stored_vote = Local::load(&self.replica).and_then(|local| local.vote);
        loop {
            _ = timeout(REPORT_EVERY, liveness.changed()).await;
            let (state, vote) = {
                let metrics = self.raft().metrics();
                let metrics = metrics.borrow_watched();
                (metrics.running_state.clone(), metrics.vote)
            };
            state.map_err(Error::consensus)?;
            // The leader's last report may be from before this node was added.
            unlisted_since =
                self.is_unlisted().then(|| unlisted_since.unwrap_or_else(Instant::now));
            if unlisted_since.is_some_and(|since| since.elapsed() > SILENCE_MAX) {
                return Err(Objection::Removed.into());
            }
            if judge.is_some() && self.has_leader() && self.replica.committed().is_some() {
                self.accept_list().await?;
                judge = None;
            }
            judge.as_mut().map_or(Ok(true), |judge| judge.review(self))?;
            let is_first = judge.is_some()
                && stored_vote.is_some_and(|stored| stored.leader_id == vote.leader_id)
                && self.is_first_after_restart(vote);
            // The others' leases do not hold back the leader that they are for.
            let has_led = vote.leader_id.voted_for == self.id;
            if campaigned_under != Some(vote) && (self.is_founder(vote) || is_first && has_led) {
                campaigned_under = Some(vote);
                self.raft().trigger().elect(false).await.map_err(Error::consensus)?;
            } else if campaigned_under != Some(vote) && (is_first || self.is_heir(vote)) {
                campaigned_under = Some(vote);
                self.campaign(vote).await?;
            }
            self.review_abstention(vote, &mut catch_up_goal).await?;
            self.shorten_log().await?;
        }
    }

    fn is_unlisted(&self) -> bool {
        let Some((position, leader)) = self.replica.committed().zip(self.leaders_report()) else {
            return false;
        };
        // A deposed leader of an earlier term may be from before this node was added.
        let reign = leader.reign.as_ref().filter(|reign| reign.term >= position.id.term);
        reign.is_some_and(|reign| reign.members.iter().all(|member| member.id != self.id))
    }

    /// Whether this node has founded a cluster that has had no election, and is ready for one
    fn is_founder(&self, vote: Vote) -> bool {
        let all_run = |members: Members| {
            members.nodes().all(|(&id, &member)| is_vacant(id) || self.is_running(id, member))
        };
        vote.leader_id.term == 0 && self.members().is_some_and(all_run)
    }

    /// Whether a majority is running with no leader, and this node has the most of their log
    ///
    /// Among equals, the leader of `vote` comes first.
    fn is_first_after_restart(&self, vote: Vote) -> bool {
        let Some(members) = self.members().filter(|_| vote.leader_id.term > 0) else {
            return false;
        };
        let rank = |id, entry, number| (entry, id == vote.leader_id.voted_for, Reverse(number));
        let own_rank = rank(self.id, self.replica.log_bounds().1, self.member_address.number);
        let others = members.voter_ids().filter(|&id| id != self.id);
        let reports =
            Vec::from_iter(others.filter_map(|id| self.report_of(id, *members.get_node(&id)?)));
        let backer_count = 1 + reports.iter().filter(|report| report.has_joined).count();
        members.voter_ids().any(|id| id == self.id)
            && backer_count > members.voter_ids().count() / 2
            && reports.iter().all(|it| {
                !it.has_leader && rank(it.id, it.last_entry, it.member_address.number) < own_rank
            })
    }

    /// Whether a majority has lost sight of the leader of `vote`, and this node has the most of its log
    ///
    /// A crash closes the leader's links at once, long before Raft's timers would run out. Nothing
    /// here relies on a leader's lease, so being wrong costs an election and no more.
    fn is_heir(&self, vote: Vote) -> bool {
        let Some(members) = self.members().filter(|_| vote.committed && !self.has_leader()) else {
            return false;
        };
        let (leader, liveness) = (vote.leader_id.voted_for, self.liveness.borrow());
        let settled_at = match members
            .get_node(&leader)
            .and_then(|member_address| liveness.get(&member_address.address))
        {
            Some(Liveness::Gone { since, .. }) if since.elapsed() >= SETTLING => *since + SETTLING,
            _ => return false,
        };
        let own_rank = (self.replica.log_bounds().1, Reverse(self.member_address.number));
        let mut backer_count = 0;
        for id in members.voter_ids() {
            match members.get_node(&id).and_then(|member| find(&liveness, id, member)) {
                _ if id == self.id => backer_count += 1,
                Some((report, at)) => {
                    if at < settled_at
                        || report.has_leader
                        || (report.last_entry, Reverse(report.member_address.number)) > own_rank
                    {
                        return false;
                    }
                    backer_count += 1;
                }
                _ => {}
            }
        }
        members.voter_ids().any(|id| id == self.id)
            && backer_count > members.voter_ids().count() / 2
    }

    /// Stands as if the leader had handed over, so the others vote without waiting out its lease
    async fn campaign(&self, vote: Vote) -> Result<(), Error> {
        info!("the leader is gone, so this node stands for election");
        let request = TransferLeaderRequest::new(vote, self.id, None);
        self.raft().handle_transfer_leader(request).await.map(drop).map_err(Error::consensus)
    }
}
