//! openraft's types and traits, in terms of a [`Replica`] and of links.

mod answering;
mod log_store;
mod network;
mod pipeline;
mod state_machine;
mod stored;
mod wire;

use std::sync::Arc;

use arneb_engine::Replica;
use arneb_format::{Batch, EntryId, RaftIndex};
use openraft::impls::leader_id_std::LeaderId;
use openraft::type_config::alias;
use openraft::{AsyncRuntime, Config, SnapshotPolicy};

pub(crate) use answering::answer_requests;
pub(crate) use log_store::LogStore;
pub(crate) use network::Network;
pub(crate) use state_machine::{StateMachine, Transfer};
pub(crate) use stored::{Local, Note};

use crate::{Cluster, Error, MemberAddress};

#[cfg(not(test))]
type Runtime = openraft::TokioRuntime;
#[cfg(test)]
type Runtime = crate::simulation::Runtime;

openraft::declare_raft_types!(
    pub(crate) Types: D = Batch, R = (), Node = MemberAddress, LeaderId = LeaderId<u64, u64>, AsyncRuntime = Runtime
);

pub(crate) type Raft = openraft::Raft<Types, StateMachine>;
pub(crate) type LogId = alias::LogIdOf<Types>;
pub(crate) type Vote = alias::VoteOf<Types>;
/// By the ids of their data folders
pub(crate) type Members = alias::MembershipOf<Types>;

pub(crate) async fn start(cluster: &Cluster) -> Result<Raft, Error> {
    let config = Config {
        heartbeat_interval: 250,
        // `Cluster::is_heir` is quicker. These timers decide when the reports cannot.
        election_timeout_min: 1000,
        election_timeout_max: 1500,
        enable_pre_vote: Some(true),
        // It would skip the pre-vote, and depose its successor. `Cluster::is_first_after_restart` looks first.
        enable_leader_restore: Some(false),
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

/// Returns once all that the log has been given is durable
pub(crate) async fn flush(replica: &Replica) {
    let (done, flushed) = tokio::sync::oneshot::channel();
    replica.flush(|| _ = done.send(()));
    flushed.await.expect("the replica keeps what it is to call");
}

pub(crate) fn log_id(EntryId { term, index }: EntryId) -> LogId {
    LogId::new_term_index(term, index.0)
}

pub(crate) fn entry_id(id: LogId) -> EntryId {
    EntryId { term: id.leader_id.term, index: RaftIndex(id.index) }
}

/// Runs work that may wait for the disk or for a lock away from the thread of Raft
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    // If `work` panics, the node would hang for want of its result. A restart is safe.
    Runtime::spawn_blocking(work).await.unwrap_or_else(|_| std::process::abort())
}

/// Fits a JSON number
pub(crate) fn random_id() -> u64 {
    rand::Rng::next_u64(&mut Runtime::thread_rng()) >> 11
}
