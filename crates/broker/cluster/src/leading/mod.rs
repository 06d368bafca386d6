//! A reign: from the election that this node wins until its engine is thrown away.

mod own_disk;
mod proposer;
mod window;

use std::convert::Infallible;
use std::time::Duration;

use arneb_engine::{Alarms, Engine};
use arneb_format::EntryId;
use openraft::Instant as _;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use crate::raft::{blocking, entry_id};
use crate::reports::{MemberReport, REPORT_EVERY, Route, SILENCE_MAX};
use crate::{Cluster, Error};
use proposer::Proposer;

/// How long the changes that are under way have to be committed before a handover
const DRAIN_TIMEOUT: Duration = Duration::from_millis(500);
pub(crate) const HANDOVER_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_millis(20);

pub(crate) struct Serving {
    pub(crate) term: u64,
    pub(crate) engine: Engine,
}

/// What the node has been asked to do
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wish {
    Serve,
    /// To the member with this id
    HandOver(u64),
    /// To hand over to whichever member keeps up best
    StepDown,
    Stop,
}

impl Cluster {
    /// Leads whenever this node is elected, until it is to stop
    pub(crate) async fn lead_when_elected(&self) -> Result<(), Error> {
        loop {
            let has_led = match self.wait_for_election().await {
                Some(barrier) => self.reign(barrier).await.map(|()| true)?,
                None => false,
            };
            let wish = *self.wish.borrow();
            match wish {
                Wish::Serve => {}
                Wish::HandOver(id) => self.hand_over(Some(id)).await?,
                Wish::StepDown => self.hand_over(None).await?,
                Wish::Stop => return self.hand_over(None).await,
            }
            self.wish.send_if_modified(|wish| {
                *wish != Wish::Stop && std::mem::replace(wish, Wish::Serve) != Wish::Serve
            });
            if has_led {
                let (_receiving, replica) = (self.receiving.lock().await, self.replica.clone());
                blocking(move || replica.rebuild()).await?;
            }
        }
    }

    /// Waits until this node leads, and returns an entry of its term that is committed
    ///
    /// Returns `None` if a `Wish` other than `Serve` comes first.
    async fn wait_for_election(&self) -> Option<EntryId> {
        let (raft, mut votes) = (self.raft(), self.raft().watch_vote_progress());
        let elected = async {
            loop {
                let Ok(term) = raft.as_leader().map(|leader| leader.term()) else {
                    _ = timeout(REPORT_EVERY, votes.changed()).await;
                    continue;
                };
                tokio::select! {
                    biased;
                    () = self.lost(term) => {}
                    written = raft.write_blank() => if let Ok(written) = written {
                        return entry_id(written.log_id);
                    },
                }
                sleep(RETRY).await;
            }
        };
        tokio::select! { biased; () = self.wished() => None, barrier = elected => Some(barrier) }
    }

    /// Hands the leadership over if this node has it and another can take it, and waits for that
    pub async fn step_down(&self) {
        let mut route = self.route.subscribe();
        let leads = *route.borrow() == Route::Here;
        if leads && self.best_successor().is_some() && self.wish_for(Wish::StepDown) {
            _ = timeout(HANDOVER_TIMEOUT, route.wait_for(|it| matches!(it, Route::There { .. })))
                .await;
        }
    }

    /// Says whether the wish is taken up, which it is not while there is another
    fn wish_for(&self, new: Wish) -> bool {
        self.wish.send_if_modified(|wish| {
            *wish == Wish::Serve && std::mem::replace(wish, new) == Wish::Serve
        })
    }

    async fn wished(&self) {
        _ = self.wish.subscribe().wait_for(|&wish| wish != Wish::Serve).await;
    }

    /// Completes when another term has begun, or no majority has answered for too long
    async fn lost(&self, term: u64) {
        let (began, mut votes) = (Instant::now(), self.raft().watch_vote_progress());
        while let Some(leader) = self.raft().as_leader().ok().filter(|leader| leader.term() == term)
        {
            if leader.last_quorum_acked().map_or_else(|| began.elapsed(), |at| at.elapsed())
                > SILENCE_MAX
                && !self.is_sole_voter()
            {
                return;
            }
            _ = timeout(REPORT_EVERY, votes.changed()).await;
        }
    }

    async fn reign(&self, barrier: EntryId) -> Result<(), Error> {
        let term = barrier.term;
        let reign = tokio::select! {
            biased;
            () = self.lost(term) => return Ok(()),
            () = self.wished() => return Ok(()),
            reign = self.replica.lead(barrier) => reign,
        };
        let engine = reign.engine().clone();
        let governing = async {
            self.set_reign(Some(Serving { term, engine: engine.clone() }));
            let (reason, is_lost) = tokio::select! {
                biased;
                () = self.lost(term) => ("the node has lost its majority, or another leads", true),
                () = self.wished() => ("the node is handing its leadership over", false),
                never = self.keep_members(&engine) => match never {},
                never = self.heed_alarms(&engine) => match never {},
            };
            engine.begin_stopping(reason);
            self.set_reign(None);
            if is_lost {
                warn!("{reason}, so its reign ends");
            } else {
                _ = timeout(DRAIN_TIMEOUT, engine.committed()).await;
            }
        };
        tokio::select! {
            biased;
            Err(error) = Proposer::new(self, reign, term).run() => Err(error),
            () = governing => Ok(()),
        }
    }

    /// Blocks publishers while a running voter has an alarm, or it would fill up and fall behind
    ///
    /// A node that is gone or still joining holds nobody up.
    async fn heed_alarms(&self, engine: &Engine) -> Infallible {
        let mut known = Vec::new();
        loop {
            let alarm_of = |member: MemberReport| {
                let alarms = self.report_of(member.id, member.member_address)?.resources.alarms;
                (member.is_voter && alarms.reason().is_some())
                    .then_some((member.member_address, alarms))
            };
            let raised: Vec<_> = self.member_reports().into_iter().filter_map(alarm_of).collect();
            if raised != known {
                for (member_address, alarms) in &raised {
                    let reason = alarms.reason().unwrap_or_default();
                    warn!("node {} is {reason}: publishers are blocked", member_address.label());
                }
                if raised.is_empty() {
                    info!("no other node has an alarm any more");
                }
                engine.set_others_alarms(Alarms {
                    memory: raised.iter().any(|(_, alarms)| alarms.memory),
                    disk: raised.iter().any(|(_, alarms)| alarms.disk),
                });
                known = raised;
            }
            sleep(REPORT_EVERY).await;
        }
    }

    fn set_reign(&self, serving: Option<Serving>) {
        self.reign.send_replace(serving);
        self.update_route();
    }

    /// The running voter that has the most of the log
    fn best_successor(&self) -> Option<u64> {
        let members = self.member_reports().into_iter();
        let able = members.filter(|it| {
            it.is_voter && it.id != self.id && self.is_running(it.id, it.member_address)
        });
        able.min_by_key(|member| member.lag.unwrap_or(u64::MAX)).map(|member| member.id)
    }

    async fn hand_over(&self, chosen: Option<u64>) -> Result<(), Error> {
        let successor = || chosen.or_else(|| self.best_successor());
        if successor().is_none() || self.raft().as_leader().is_err() {
            return Ok(());
        }
        info!("handing the leadership over");
        // openraft has a successor wait until it has flushed the last entry in its present run.
        _ = timeout(DRAIN_TIMEOUT, self.raft().write_blank()).await;
        // At this moment only the members with the quickest disks have that entry.
        let Some(successor) = successor() else { return Ok(()) };
        self.raft().trigger().transfer_leader(successor).await.map_err(Error::consensus)?;
        let mut route = self.route.subscribe();
        _ = timeout(HANDOVER_TIMEOUT, route.wait_for(|&route| route != Route::Nowhere)).await;
        Ok(())
    }
}
