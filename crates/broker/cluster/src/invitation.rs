//! How a running cluster of one gives itself up to join another.
//!
//! The node asks the other cluster's leader to reserve its number, as `add_node` would. With that
//! *invitation* it stops, sets its data aside, and starts again on an empty folder.

use std::io;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tracing::info;

use crate::link::{Greeting, Link, Purpose, within};
use crate::reports::{Report, Route, SILENCE_MAX};
use crate::{Address, Cluster, JoinError};

/// For the leader to reach the applicant, and to commit the reservation
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// Proof that a cluster has reserved this node's number
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Invitation {
    pub(crate) cluster_id: u64,
}

#[derive(Serialize, Deserialize)]
enum Answer {
    Invited(Invitation),
    AskLeader(Box<Address>),
    Refused(String),
}

impl Cluster {
    /// Has this node join the cluster of the node at `address`, unless it is in that one already
    ///
    /// `check_data` refuses if the node holds what must not be given up. It is called before the
    /// other cluster is changed, and again at the last moment. After `Ok(true)`, [`Self::invited`]
    /// completes.
    pub async fn join_cluster<F: Future<Output = Result<(), JoinError>>>(
        &self,
        address: &Address,
        check_data: impl Fn() -> F,
    ) -> Result<bool, JoinError> {
        let unreachable = |address: &Address, error: io::Error| JoinError::Unreachable {
            address: (*address).into(),
            why: error.to_string(),
        };
        let other = self.ask_for_report(address).await.map_err(|it| unreachable(address, it))?;
        // In a larger cluster, the request may have been passed on from another member.
        if other.id == self.id && self.known_members().len() == 1 {
            return Err(JoinError::Itself((*address).into()));
        }
        if other.cluster_id == self.cluster_id() {
            return Ok(false);
        }
        // Until the end, so that no node is added to a cluster that is being given up.
        let _held = (self.applying.lock().await, self.changing.lock().await);
        if self.known_members().len() > 1 {
            return Err(JoinError::NotAlone(self.known_members()));
        }
        check_data().await?;
        let mut address = other.member_address.address;
        let mut answer = self.apply_at(&address).await;
        if let Ok(Answer::AskLeader(leader)) = answer {
            address = *leader;
            answer = self.apply_at(&address).await;
        }
        let invitation = match answer.map_err(|error| unreachable(&address, error))? {
            Answer::Invited(invitation) => invitation,
            Answer::AskLeader(_) => {
                return Err(JoinError::Refused("its leader has changed".into()));
            }
            Answer::Refused(why) => return Err(JoinError::Refused(why)),
        };
        check_data().await?;
        self.replica.engine().begin_stopping("the node is joining another cluster");
        info!("leaving for the cluster of the node at {address}");
        self.invitation.send_replace(Some(invitation));
        Ok(true)
    }

    /// Completes once this node is to be stopped, so that it can join another cluster. Cancel safe
    pub async fn invited(&self) {
        _ = self.invitation.subscribe().wait_for(Option::is_some).await;
    }

    /// An operator may name the node by any address that leads to it
    async fn ask_for_report(&self, address: &Address) -> io::Result<Report> {
        let greeting =
            Greeting { cluster_id: None, has_data: false, ..self.greeting(None, Purpose::Watch) };
        let mut link = self.dialer.open(address, &greeting).await?;
        within(SILENCE_MAX, link.receive_json()).await
    }

    async fn apply_at(&self, address: &Address) -> io::Result<Answer> {
        let mut link = self.open_link_at(address, Purpose::Join).await?;
        within(ANSWER_TIMEOUT, link.receive_json()).await
    }

    /// Answers the node at `from`, which wants to join
    pub(crate) async fn answer_applicant(&self, mut link: Link, from: &Address) -> io::Result<()> {
        let route = *self.route.borrow();
        let answer = match route {
            Route::Here => self.invite(from).await.map_or_else(Answer::Refused, Answer::Invited),
            Route::There { leader, .. } => Answer::AskLeader(leader.address.into()),
            Route::Nowhere => Answer::Refused("it has no leader".into()),
        };
        within(SILENCE_MAX, link.send_json(&answer)).await
    }

    /// Whatever would keep the applicant out is found now, while it still has its data
    async fn invite(&self, address: &Address) -> Result<Invitation, String> {
        let report = self.ask_for_report(address).await.ok();
        let report = report.filter(|it| it.member_address.address == *address);
        let report =
            report.ok_or_else(|| format!("its leader cannot reach this node at {address}"))?;
        let level = self.replica.engine().format_level();
        if report.format_level_max < level {
            return Err(format!("its data has format level {level}: use a newer arneb"));
        }
        // Two nodes that were told to join each other would each wait for the other's lock.
        if self.applying.try_lock().is_err() {
            return Err("it is about to join another itself".into());
        }
        // A node that has lost its disk and founded a cluster of one takes its old place.
        if !self.known_members().contains(&report.member_address) {
            self.add_node(report.member_address).await.map_err(|it| it.to_string())?;
        }
        Ok(Invitation { cluster_id: self.cluster_id().expect("it leads") })
    }
}
