//! How a node that is alone gives itself up to join a cluster, and how a member leaves one.
//!
//! The node asks the other cluster's leader to reserve its number, as `add_node` would. With that
//! *invitation* it stops, sets its data aside, and starts again on a folder that knows only which
//! cluster it is for.

use arneb_format::FormatLevel;
use serde::{Deserialize, Serialize};
use tracing::info;

use crate::link::Purpose;
use crate::petition::Petitioner;
use crate::{Address, Cluster, JoinError, MemberAddress, MemberList};

/// Why two nodes that were told to join each other are refused
pub(crate) const APPLYING: &str = "it is about to join another itself";

/// Proof that a cluster has reserved this node's number
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Invitation {
    pub(crate) cluster_id: u64,
}

/// What a node is, as far as joining a cluster goes
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Standing {
    pub(crate) member_address: MemberAddress,
    pub(crate) cluster_id: Option<u64>,
    /// Those of its cluster, or only itself
    pub(crate) members: MemberList,
    pub(crate) format_level_max: FormatLevel,
}

impl Standing {
    /// How many members its cluster has, as far as it knows
    pub fn member_count(&self) -> usize {
        self.members.len()
    }

    /// Where to apply for the cluster of the node at `address`, or `None` if this one is in it already
    pub(crate) async fn find_other_cluster(
        &self,
        petitioner: &Petitioner<'_>,
        address: &Address,
    ) -> Result<Option<Address>, JoinError> {
        let other = petitioner.identify(address).await?;
        // In a larger cluster, the request may have been passed on from another member.
        if other.member_address == self.member_address && self.member_count() == 1 {
            return Err(JoinError::Itself((*address).into()));
        }
        match other.cluster_id.is_some() && other.cluster_id == self.cluster_id {
            true if other.members.contains(&self.member_address) => Ok(None),
            false if self.member_count() > 1 => Err(JoinError::NotAlone(self.members.clone())),
            // It is alone, or that cluster has removed it.
            _ => Ok(Some(other.member_address.address)),
        }
    }
}

impl Cluster {
    /// What this node is now
    pub fn standing(&self) -> Standing {
        Standing {
            member_address: self.member_address,
            cluster_id: self.cluster_id(),
            members: self.known_members(),
            format_level_max: self.format_level_max(),
        }
    }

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
        let (petitioner, standing) = (self.petitioner(), self.standing());
        let Some(address) = standing.find_other_cluster(&petitioner, address).await? else {
            return Ok(false);
        };
        // Until the end, so that no node is added to a cluster that is being given up.
        let _held = (self.applying.lock().await, self.changing.lock().await);
        if self.known_members() != standing.members {
            return Err(JoinError::NotAlone(self.known_members()));
        }
        check_data().await?;
        let invitation = petitioner.petition(address, Purpose::Join).await?;
        check_data().await?;
        self.replica.engine().begin_stopping("the node is joining another cluster");
        info!("leaving for the cluster of the node at {address}");
        self.invitation.send_replace(Some(invitation));
        Ok(true)
    }

    /// Completes once this node is to be stopped, so that it can join another cluster. Cancel safe
    pub async fn invited(&self) -> Invitation {
        let mut invitation = self.invitation.subscribe();
        let given = *invitation.wait_for(Option::is_some).await.expect("this node has the sender");
        given.expect("it has been waited for")
    }

    /// Has the leader take this node out of the cluster
    pub async fn leave(&self) -> Result<(), JoinError> {
        self.ready().await;
        self.petitioner().petition(self.leaders_address(), Purpose::Leave).await
    }

    fn leaders_address(&self) -> Address {
        self.leaders_report().map_or(self.member_address, |it| it.member_address).address
    }

    /// Whatever would keep the applicant out is found now, while it still has its data
    pub(crate) async fn invite(&self, address: &Address) -> Result<Invitation, String> {
        let applicant = self.petitioner().identify(address).await.ok();
        let applicant = applicant.filter(|it| it.member_address.address == *address);
        let applicant =
            applicant.ok_or_else(|| format!("its leader cannot reach this node at {address}"))?;
        let level = self.replica.engine().format_level();
        if applicant.format_level_max < level {
            return Err(format!("its data has format level {level}: use a newer arneb"));
        }
        // Two nodes that were told to join each other would each wait for the other's lock.
        if self.applying.try_lock().is_err() {
            return Err(APPLYING.into());
        }
        // A node that has lost its disk and founded a cluster of one takes its old place.
        if !self.known_members().contains(&applicant.member_address) {
            self.add_node(applicant.member_address).await.map_err(|it| it.to_string())?;
        }
        Ok(Invitation { cluster_id: self.cluster_id().expect("it leads") })
    }

    pub(crate) async fn release(&self, address: &Address) -> Result<(), String> {
        match self.known_members().iter().find(|member| member.address == *address) {
            Some(member) => self.remove_node(member.number).await.map_err(|it| it.to_string()),
            None => Ok(()),
        }
    }
}
