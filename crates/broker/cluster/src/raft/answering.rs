//! Answers the requests of another node's Raft.

use std::io;
use std::time::Duration;

use openraft::Snapshot;
use serde::Serialize;
use tracing::{info, warn};

use super::pipeline::receive_entries;
use super::state_machine::meta;
use super::wire::{IDLE_TIMEOUT, Part, Request};
use super::{Raft, Transfer, blocking, entry_id};
use crate::Cluster;
use crate::link::{Link, within};

/// Serves another node's link until its request is answered or, if that brings entries, it ends
pub(crate) async fn answer_requests(
    cluster: &Cluster,
    raft: &Raft,
    mut link: Link,
) -> io::Result<()> {
    match within(IDLE_TIMEOUT, link.receive()).await? {
        Request::Append(first) => receive_entries(raft, cluster.replica.clone(), link, first).await,
        Request::Vote(request) | Request::PreVote(request)
            if !cluster.may_back(request.last_log_id.map(entry_id)).await =>
        {
            Err(abstention())
        }
        Request::Vote(request) => reply(link, raft.vote(request)).await,
        Request::PreVote(request) => reply(link, raft.pre_vote(request)).await,
        Request::TransferLeader(request) => reply(link, raft.handle_transfer_leader(request)).await,
        Request::Snapshot(vote, position) => {
            let _receiving = cluster.receiving.lock().await;
            let answer = async {
                let snapshot = receive_checkpoint(cluster, &mut link).await?;
                let snapshot = Snapshot { meta: meta(&position), snapshot };
                io::Result::Ok(raft.install_full_snapshot(vote, snapshot).await)
            };
            let (answer, replica) = (answer.await, cluster.replica.clone());
            // It may have broken off or filled the disk, or Raft may have had no use for it.
            if let Err(error) = blocking(move || replica.abandon_import()).await {
                warn!("{error}");
            }
            reply(link, std::future::ready(answer?)).await
        }
    }
}

/// Gives up on an answer that a hung disk holds back, so that the link does not stay open for it
async fn reply(
    mut link: Link,
    answer: impl Future<Output = Result<impl Serialize, impl ToString>>,
) -> io::Result<()> {
    within(IDLE_TIMEOUT, async {
        let answer = answer.await.map_err(|error| io::Error::other(error.to_string()))?;
        link.send(&answer, 0).await
    })
    .await
}

pub(super) fn abstention() -> io::Error {
    io::Error::other("this node abstains, since its log may lack what another voter has")
}

async fn receive_checkpoint(cluster: &Cluster, link: &mut Link) -> io::Result<Transfer> {
    const STALL_TIMEOUT: Duration = Duration::from_secs(10);
    info!("receiving the leader's checkpoint");
    let replica = cluster.replica.clone();
    let mut incoming = blocking(move || replica.import()).await.map_err(io::Error::other)?;
    loop {
        let part: Part = within(STALL_TIMEOUT, link.receive()).await?;
        let is_last = part.is_none();
        let write = move || {
            incoming
                .write(part.as_ref().map(|(piece, bytes)| (*piece, &**bytes)))
                .map(|()| incoming)
        };
        incoming = blocking(write).await.map_err(|error| {
            warn!("cannot take the leader's checkpoint: {error}");
            io::Error::other(error)
        })?;
        if is_last {
            return Ok(Transfer::Incoming(incoming));
        }
    }
}
