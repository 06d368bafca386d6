//! How a node whose log may be incomplete takes part in elections.
//!
//! Raft is safe because a voter refuses a candidate that lacks an entry which the voter has. A node
//! that dropped its journal's end at a start can no longer do that: the entry may have been damaged
//! after it was synced, acknowledged and committed. Say A leads, B is away, and A and C commit entry
//! 9. A stops, and C starts again with 9 unreadable. If C now voted for B, B would make A discard 9.
//!
//! So such a node backs a candidate, itself included, only if it hears from every other voter and
//! none has a longer log. In the example it waits for A, and then backs only A. It is an ordinary
//! voter again once a leader has brought its log up to date.

use arneb_format::EntryId;
use tokio::time::{Instant, timeout};
use tracing::info;

use crate::founding::is_vacant;
use crate::liveness::{LivenessMap, find};
use crate::raft::{Vote, blocking, flush};
use crate::reports::REPORT_EVERY;
use crate::{Cluster, Error};

impl Cluster {
    /// Whether this node may help to elect a candidate whose log ends with `last_entry`
    pub(crate) async fn may_back(&self, last_entry: Option<EntryId>) -> bool {
        if !self.replica.is_incomplete() {
            return true;
        }
        let (Some(members), asked_at) = (self.members(), Instant::now()) else { return false };
        let none_has_more = |liveness: &LivenessMap| {
            members.voter_ids().filter(|&id| id != self.id && !is_vacant(id)).all(|id| {
                let heard = members.get_node(&id).and_then(|member| find(liveness, id, member));
                heard.is_some_and(|(report, at)| at >= asked_at && report.last_entry <= last_entry)
            })
        };
        let mut liveness = self.liveness.subscribe();
        timeout(3 * REPORT_EVERY, liveness.wait_for(none_has_more)).await.is_ok()
    }

    /// Ends the abstention once this node leads, or has all that a leader had after its start
    ///
    /// `goal` keeps that leader's last entry from one call to the next.
    pub(crate) async fn review_abstention(
        &self,
        vote: Vote,
        goal: &mut Option<EntryId>,
    ) -> Result<(), Error> {
        if !self.replica.is_incomplete() {
            return Ok(());
        }
        // A leader of an earlier term than this node's vote may lack what a later one committed.
        *goal = goal.or_else(|| {
            let leader = self.leaders_report()?;
            leader
                .last_entry
                .filter(|_| leader.reign.as_ref().is_some_and(|it| it.term >= vote.leader_id.term))
        });
        let committed = self.replica.committed().map(|position| position.id);
        if self.reign.borrow().is_some() || goal.is_some() && committed >= *goal {
            flush(&self.replica).await;
            let replica = self.replica.clone();
            blocking(move || replica.mark_complete()).await?;
            info!("this node's log is whole again, so it votes as usual");
            *goal = None;
        }
        Ok(())
    }
}
