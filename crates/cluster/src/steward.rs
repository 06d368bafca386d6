//! What every node sees to after each report: a lost leader, its own place, and the log's length.

use std::cmp::Reverse;
use std::convert::Infallible;
use std::time::Duration;

use arneb_broker::Need;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::TransferLeaderRequest;
use tokio::time::{Instant, timeout};
use tracing::{info, warn};

use crate::joining::Judge;
use crate::raft::{Members, Vote, log_id};
use crate::reports::{REPORT_EVERY, SILENCE_MAX};
use crate::sightings::Sighting;
use crate::{Cluster, Error, Objection, Seat};

/// For the last that a leader sent to have arrived, so that the logs can be compared
const SETTLING: Duration = Duration::from_millis(50);

impl Cluster {
    pub(crate) async fn steward(&self) -> Result<Infallible, Error> {
        let (mut sightings, mut judge) = (self.sightings.subscribe(), Some(Judge::default()));
        let (mut campaigned_under, mut unlisted_since, mut catch_up_goal) = (None, None, None);
        if self.replica.is_incomplete() {
            warn!(
                "this node's log may be incomplete: until a leader has brought it up to date, it votes only while all nodes are running"
            );
        }
        loop {
            _ = timeout(REPORT_EVERY, sightings.changed()).await;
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
            if judge.is_some() && self.has_leader() && self.cluster_id().is_some() {
                self.check_list().await?;
                judge = None;
            }
            judge.as_mut().map_or(Ok(true), |judge| judge.review(self))?;
            if campaigned_under != Some(vote) && self.is_founder(vote) {
                campaigned_under = Some(vote);
                self.raft().trigger().elect(false).await.map_err(Error::consensus)?;
            } else if campaigned_under != Some(vote) && self.is_heir(vote) {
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
        // A leader that has yet to learn that it is none may never have heard of this node.
        let reign = leader.reign.as_ref().filter(|reign| reign.term >= position.id.term);
        reign.is_some_and(|reign| reign.members.iter().all(|member| member.id != self.id))
    }

    /// Whether this node has founded a cluster that has had no election, and is ready for one
    fn is_founder(&self, vote: Vote) -> bool {
        let all_run =
            |members: Members| members.nodes().all(|(&id, &seat)| self.is_running(id, seat));
        vote.leader_id.term == 0 && self.members().is_some_and(all_run)
    }

    /// Whether a majority has lost sight of the leader of `vote`, and this node has the most of its log
    ///
    /// A crash closes the leader's links at once, long before Raft's timers would run out. Nothing
    /// here relies on a leader's lease, so being wrong costs an election and no more.
    fn is_heir(&self, vote: Vote) -> bool {
        let Some(members) = self.members().filter(|_| vote.committed && !self.has_leader()) else {
            return false;
        };
        let (leader, sightings) = (vote.leader_id.voted_for, self.sightings.borrow());
        let settled_at = match members
            .get_node(&leader)
            .and_then(|seat| sightings.get(&seat.address))
        {
            Some(Sighting::Gone { since, .. }) if since.elapsed() >= SETTLING => *since + SETTLING,
            _ => return false,
        };
        let own_rank = (self.replica.log_bounds().1, Reverse(self.seat.number));
        let mut backer_count = 0;
        for id in members.voter_ids() {
            match members.get_node(&id).and_then(|seat| sightings.get(&seat.address)) {
                _ if id == self.id => backer_count += 1,
                Some(Sighting::Running { report, at }) if report.id == id => {
                    if *at < settled_at
                        || report.has_leader
                        || (report.last_entry, Reverse(report.seat.number)) > own_rank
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

    /// As if the leader had handed over, which makes the others overlook its lease
    async fn campaign(&self, vote: Vote) -> Result<(), Error> {
        info!("the leader is gone, so this node stands for election");
        let request = TransferLeaderRequest::new(vote, self.id, None);
        self.raft().handle_transfer_leader(request).await.map(drop).map_err(Error::consensus)
    }

    /// Tells the store what the others need, and Raft what the store's last checkpoint has let go of
    async fn shorten_log(&self) -> Result<(), Error> {
        let need = |seat: &Seat| match self.sightings.borrow().get(&seat.address)? {
            Sighting::Running { report, .. } => {
                Some(Need { index: report.next_index, is_running: true })
            }
            &Sighting::Gone { next_index, .. } => {
                Some(Need { index: next_index?, is_running: false })
            }
            Sighting::OtherSecret => None,
        };
        self.replica.keep_for(self.known_seats().iter().filter_map(need).collect());
        let Some((position, purgeable)) = self.replica.checkpointed() else { return Ok(()) };
        let (snapshot, purged) = {
            let metrics = self.raft().metrics();
            let metrics = metrics.borrow_watched();
            (metrics.snapshot, metrics.purged)
        };
        let trigger = self.raft().trigger();
        match purgeable.map(log_id) {
            _ if snapshot < Some(log_id(position.id)) => trigger.snapshot().await,
            Some(last) if purged < Some(last) => trigger.purge_log(last.index).await,
            _ => Ok(()),
        }
        .map_err(Error::consensus)
    }
}
