//! How nodes with no cluster come to found one.
//!
//! A majority of the list is enough, but empty disks must not pass over data that is merely away. So
//! a node *backs* a founder only while it sees no sign of any data that it cannot get at. The founder
//! is the node with a single broker's data, or else the one with the lowest number. It founds once a
//! majority backs it, unless any node that it hears backs nobody.
//!
//! Every listed number gets a vote. That of an absent node is *vacant*: it has an id that no folder
//! has, and the node replaces it on arrival as an emptied disk would. So if a partition does let two
//! nodes found, only one of their clusters can ever have a majority, since no folder joins both.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use arneb_format::{EntryId, RaftIndex};
use openraft::StoredMembership;
use tokio::time::Instant;
use tracing::{info, warn};

use crate::liveness::Liveness;
use crate::raft::{Members, Note, log_id, random_id};
use crate::readiness::Hindrance;
use crate::{Address, Cluster, Error, MemberAddress, MemberList};

/// How long a founder waits for the absent. A list of one waits too, for a cluster that may call it
const GRACE: Duration = Duration::from_secs(3);

/// Whether this is the id of a vote that no folder has ever had. It is then the member's number
pub(crate) fn is_vacant(id: u64) -> bool {
    id <= u16::MAX.into()
}

/// What a node that has not joined makes of the others
#[derive(Default)]
pub(crate) struct Forming {
    /// The id of the founder that it backs
    pub(crate) backs: Option<u64>,
    pub(crate) hindrance: Option<Hindrance>,
}

#[derive(Default)]
pub(crate) struct Founding {
    /// The nodes that had data or a cluster when they were last heard
    holders: BTreeSet<Address>,
    /// Since when this node has had all the backing that it needs
    backed_since: Option<Instant>,
}

impl Founding {
    /// Acts on the reports, and returns the members if this node is to found a cluster now
    pub(crate) fn review(
        &mut self,
        cluster: &Cluster,
        is_undisputed: bool,
    ) -> Result<Option<Members>, Error> {
        let (list, doubt) = (&cluster.member_list, self.find_doubt(cluster, is_undisputed));
        let mut present = cluster.others_reports();
        present.push(cluster.report().into());
        present.retain(|report| list.contains(&report.member_address));
        let founder = present.iter().min_by_key(|it| it.founding_rank());
        let backs = founder.filter(|_| doubt.is_none()).map(|founder| founder.id);
        let doubter = present.iter().find(|it| it.id != cluster.id && it.backs.is_none());
        let doubter = doubter.map(|it| it.member_address.number);
        present.retain(|it| it.id == cluster.id || it.backs == backs);
        let id_of = |member: &MemberAddress| {
            present.iter().find(|it| it.member_address == *member).map(|report| report.id)
        };
        let absent: MemberList = list.iter().filter(|it| id_of(it).is_none()).copied().collect();
        let hindrance = doubt.unwrap_or_else(|| match doubter {
            Some(number) => Hindrance::Doubter { number },
            _ if present.len() <= list.len() / 2 => {
                Hindrance::TooFewToFound { absent: absent.clone() }
            }
            _ => Hindrance::Founding,
        });
        let is_backed = backs == Some(cluster.id) && hindrance == Hindrance::Founding;
        cluster.forming.send_replace(Forming { backs, hindrance: Some(hindrance) });

        self.backed_since = is_backed.then(|| self.backed_since.unwrap_or_else(Instant::now));
        // A single broker that another node has asked to join has been serving, and awaits nobody.
        let is_asked = cluster.peers.as_ref().is_some_and(Vec::is_empty);
        let is_complete = is_asked || absent.is_empty() && list.len() > 1;
        let grace = if is_complete { Duration::ZERO } else { GRACE };
        if self.backed_since.is_none_or(|since| since.elapsed() < grace) {
            return Ok(None);
        }
        if ![1, 3, 5].contains(&list.len()) {
            return Err(Error::Size(list.clone()));
        }
        if !absent.is_empty() {
            warn!("founding a cluster without {absent}, which can join only with an empty folder");
        }
        let members = list.iter().map(|it| (id_of(it).unwrap_or(it.number.into()), *it));
        Ok(Some(members.collect::<BTreeMap<_, _>>().into()))
    }

    /// Why there may be data that a new cluster would pass over
    fn find_doubt(&mut self, cluster: &Cluster, is_undisputed: bool) -> Option<Hindrance> {
        let among_peers = cluster.find_doubt_among_peers();
        let (callers, liveness) = (cluster.callers.all(), cluster.liveness.borrow());
        for report in liveness.values().filter_map(Liveness::report) {
            match report.has_data || report.cluster_id.is_some() {
                true => self.holders.insert(report.member_address.address),
                false => self.holders.remove(&report.member_address.address),
            };
        }
        let with_data = callers.iter().filter(|it| it.has_data || it.cluster_id.is_some());
        self.holders.extend(with_data.map(|caller| caller.address));
        let is_at_hand = |address: &Address| {
            liveness
                .get(address)
                .and_then(Liveness::report)
                .is_some_and(|it| it.cluster_id.is_none())
        };
        if let Some(&address) = self.holders.iter().find(|address| !is_at_hand(address)) {
            return Some(Hindrance::DataElsewhere { address: address.into() });
        }
        let others = cluster.member_list.iter().filter(|&&it| it != cluster.member_address);
        let unknown = others.map(|member| member.address).chain(cluster.peers()).find(|address| {
            matches!(liveness.get(address), None | Some(Liveness::Gone { is_silent: true, .. }))
        });
        let unanswered = unknown.map(|address| Hindrance::Unanswered { address: address.into() });
        unanswered.or(among_peers).or((!is_undisputed).then_some(Hindrance::Dispute))
    }
}

impl Cluster {
    /// Makes this node's data, if it has any, the first checkpoint of a cluster of `members`
    pub(crate) async fn found(&self, members: Members) {
        const FIRST: EntryId = EntryId { term: 0, index: RaftIndex::FIRST };
        self.save_identity().await;
        // It begins with the time, by which `heed_rival` tells the older of two clusters.
        let cluster_id = (self.started_at / 1000) << 32 | random_id() & u64::from(u32::MAX);
        let members = StoredMembership::new(Some(log_id(FIRST)), members);
        self.replica.commit(Note { cluster_id, members }.at(FIRST));
        self.replica.checkpoint().await;
        self.replica.purge(FIRST);
        // Not before the checkpoint, or the others could tie themselves to what a crash undoes.
        self.cluster_id.get_or_init(|| cluster_id);
        info!("founded a cluster of {}", self.member_list);
    }
}
