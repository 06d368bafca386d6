//! openraft's types and traits, in terms of a [`Replica`] and of links.

mod log_store;
mod network;
mod state_machine;

use std::sync::Arc;

use arneb_broker::{Batch, EntryId, Position, Replica};
use bytes::Bytes;
use openraft::impls::leader_id_std::LeaderId;
use openraft::type_config::alias;
use openraft::{AsyncRuntime, Config, SnapshotPolicy};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) use log_store::LogStore;
pub(crate) use network::{Network, answer_requests};
pub(crate) use state_machine::{StateMachine, Transfer};

use crate::{Cluster, Error, Seat, Seats};

#[cfg(not(test))]
type Runtime = openraft::TokioRuntime;
#[cfg(test)]
type Runtime = crate::simulation::Runtime;

openraft::declare_raft_types!(
    pub(crate) Types: D = Batch, R = (), Node = Seat, LeaderId = LeaderId<u64, u64>, AsyncRuntime = Runtime
);

pub(crate) type Raft = openraft::Raft<Types, StateMachine>;
pub(crate) type LogId = alias::LogIdOf<Types>;
pub(crate) type Vote = alias::VoteOf<Types>;
/// By the ids of their data folders
pub(crate) type Members = alias::MembershipOf<Types>;

pub(crate) async fn start(cluster: &Cluster) -> Result<Raft, Error> {
    let config = Config {
        heartbeat_interval: 250,
        // These decide only when the reports cannot: see `steward`.
        election_timeout_min: 1000,
        election_timeout_max: 1500,
        enable_pre_vote: Some(true),
        backoff: Some("20ms 40ms ...250ms".into()),
        // Requests are limited by their size, and transfers by their progress.
        max_payload_entries: 4096,
        install_snapshot_timeout: 24 * 3600 * 1000,
        // The store decides when to take a checkpoint, and how much of the log to keep.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        // A node that dropped its journal's end needs it again. `abstention` makes this safe.
        allow_log_reversion: Some(true),
        broadcast_submitted_on_append: Some(true),
        ..Config::default()
    };
    let (config, replica) = (Arc::new(config.validate().expect("it is fixed")), &cluster.replica);
    let (log, machine) = (LogStore(replica.clone()), StateMachine::new(replica.clone()));
    Raft::new(cluster.id, config, Network::new(cluster), log, machine)
        .await
        .map_err(Error::consensus)
}

/// What a node keeps about itself alone
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Local {
    pub(crate) id: u64,
    pub(crate) number: u16,
    /// The list that it last joined with, which may go on being used after the members change
    pub(crate) seats: Seats,
    vote: Option<Vote>,
}

impl Local {
    pub(crate) fn load(replica: &Replica) -> Option<Self> {
        Some(replica.local()).filter(|bytes| !bytes.is_empty()).map(|bytes| decode(&bytes))
    }

    /// Returns once the change is durable
    pub(crate) async fn change(replica: &Replica, change: impl FnOnce(&mut Self)) {
        replica.change_local(|bytes| {
            let mut local = if bytes.is_empty() { Self::default() } else { decode(bytes) };
            change(&mut local);
            encode(&local)
        });
        flush(replica).await;
    }
}

/// Returns once all that the log has been given is durable
pub(crate) async fn flush(replica: &Replica) {
    let (done, flushed) = tokio::sync::oneshot::channel();
    replica.flush(|| _ = done.send(()));
    flushed.await.expect("the replica keeps what it is to call");
}

/// What every node keeps beside the broker's state
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Note {
    /// Random, and chosen when the cluster is founded
    pub(crate) cluster_id: u64,
    pub(crate) members: alias::StoredMembershipOf<Types>,
}

impl Note {
    pub(crate) fn of(position: &Position) -> Self {
        decode(&position.note)
    }

    pub(crate) fn at(&self, id: EntryId) -> Position {
        Position { id, note: encode(self) }
    }
}

fn encode(value: &impl Serialize) -> Bytes {
    postcard::to_stdvec(value).expect("it is plain data").into()
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> T {
    postcard::from_bytes(bytes).expect("this format version wrote it, and its checksum holds")
}

pub(crate) fn log_id(EntryId { term, index }: EntryId) -> LogId {
    LogId::new_term_index(term, index)
}

pub(crate) fn entry_id(id: LogId) -> EntryId {
    EntryId { term: id.leader_id.term, index: id.index }
}

/// Runs disk work away from the threads that serve connections
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    // As with the workers: the node would hang without it, while a restart is safe.
    Runtime::spawn_blocking(work).await.unwrap_or_else(|_| std::process::abort())
}

/// Fits a JSON number
pub(crate) fn random_id() -> u64 {
    rand::Rng::next_u64(&mut Runtime::thread_rng()) >> 11
}
