//! What a node does between its start and its first word in Raft.
//!
//! A data folder takes part in one cluster for good. It stores that cluster's id before it answers
//! any of Raft's requests, so it never counts toward the majorities of two.

use tokio::time::timeout;
use tracing::{info, warn};

use crate::founding::Founding;
use crate::judge::Judge;
use crate::raft::Local;
use crate::readiness::Hindrance;
use crate::reports::REPORT_EVERY;
use crate::{Cluster, Error, Invitation, MemberList, Objection};

impl Cluster {
    /// Waits until this node may take part in Raft
    pub(crate) async fn join(&self) -> Result<(), Error> {
        if self.replica.committed().is_some() {
            return Ok(self.rule_out_copy().await?);
        }
        // A single broker's folder stays that until the cluster is founded.
        if !self.replica.has_data() {
            self.save_identity().await;
        }
        let (mut liveness, mut judge) = (self.liveness.subscribe(), Judge::default());
        let mut founding = Founding::default();
        loop {
            _ = timeout(REPORT_EVERY, liveness.changed()).await;
            let is_undisputed = judge.review(self)?;
            if is_undisputed && self.cluster_id().is_none() && !self.replica.has_data() {
                match self.apply_to_peers().await {
                    Ok(Some(invitation)) => self.accept(invitation).await,
                    Ok(None) => {}
                    Err(hindrance) => {
                        self.forming.send_modify(|it| it.hindrance = Some(hindrance));
                        continue;
                    }
                }
            }
            let mut others = self.others_reports().into_iter();
            let member = others.find(|it| is_undisputed && it.has_cluster_data());
            if let Some(cluster_id) = self.leaders_report().or(member).and_then(|it| it.cluster_id)
            {
                self.accept(Invitation { cluster_id }).await;
                return Ok(());
            }
            if self.cluster_id().is_some() {
                self.forming.send_modify(|it| it.hindrance = Some(Hindrance::NoData));
            } else if let Some(members) = founding.review(self, is_undisputed)? {
                self.found(members).await;
                return Ok(());
            }
        }
    }

    /// Ties an empty folder to the cluster that has invited it
    pub(crate) async fn accept(&self, Invitation { cluster_id }: Invitation) {
        self.cluster_id.get_or_init(|| cluster_id);
        self.save_identity().await;
    }

    /// Has a node that has moved look at its old address first. A folder and its copy would both vote
    async fn rule_out_copy(&self) -> Result<(), Objection> {
        let stored = self.members().and_then(|members| members.get_node(&self.id).copied());
        let Some(old) = stored.filter(|&stored| stored != self.member_address) else {
            return Ok(());
        };
        info!("this node has moved from {} to {}", old.address, self.member_address.address);
        _ = self.liveness.subscribe().wait_for(|all| all.contains_key(&old.address)).await;
        Judge::default().review(self).map(drop)
    }

    /// Compares the list that this node was given with the cluster's members, once there is a leader
    ///
    /// A list that it has started with before may be out of date. A changed one must have the right
    /// numbers; its addresses may be ahead of the others, which are moved one at a time.
    pub(crate) fn check_list(&self) -> Result<(), Objection> {
        let known = self.leaders_members();
        let is_new =
            Local::load(&self.replica).is_none_or(|local| local.member_list != self.member_list);
        match is_new && self.peers.is_none() && !self.member_list.has_numbers_of(&known) {
            true => Err(Objection::ChangedList { ours: self.member_list.clone(), known }),
            false => Ok(()),
        }
    }

    /// Stores the list if it passes [`Self::check_list`], and says so if it is not the cluster's
    pub(crate) async fn accept_list(&self) -> Result<(), Objection> {
        self.check_list()?;
        let (known, others) = (self.leaders_members(), self.others_reports());
        let has_moved = others
            .iter()
            .any(|other| other.has_joined && !self.member_list.contains(&other.member_address));
        if self.peers.is_none() && (has_moved || !self.member_list.has_numbers_of(&known)) {
            warn!("the list of members is out of date: they are {known}");
        }
        self.save_identity().await;
        Ok(())
    }

    fn leaders_members(&self) -> MemberList {
        self.leaders_report().map_or_else(|| self.known_members(), |it| it.member_list.clone())
    }

    pub(crate) async fn save_identity(&self) {
        let identify = |local: &mut Local| {
            (local.id, local.number) = (self.id, self.member_address.number);
            (local.member_list, local.cluster_id) = (self.member_list.clone(), self.cluster_id());
        };
        Local::change(&self.replica, identify).await;
    }
}
