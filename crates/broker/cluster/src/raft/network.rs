//! Raft's requests and their answers, one at a time on each link.

use std::io;
use std::time::Duration;

use arneb_engine::{Outgoing, Piece};
use arneb_format::Position;
use bytes::Bytes;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendResult,
    TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::SnapshotOf;
use openraft::{EntryPayload, RaftNetworkFactory, RaftNetworkV2, Snapshot};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use tracing::{info, warn};

use super::state_machine::meta;
use super::{Raft, Transfer, Types, Vote, blocking, entry_id};
use crate::cluster::WeakCluster;
use crate::link::{Link, Purpose, within};
use crate::{Cluster, MemberAddress};

/// Longer than any sync should take. A large request gets a second more for each MiB
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
/// A link that carries nothing for this long is closed, so none outlives a vanished node
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// For a node to recover from a checkpoint that it has received
const INSTALL_TIMEOUT: Duration = Duration::from_mins(10);

#[derive(Serialize, Deserialize)]
enum Request {
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    TransferLeader(TransferLeaderRequest<Types>),
    /// Followed by a [`Part`] for each piece, and one that is `None`
    Snapshot(Vote, Position),
}

type Part = Option<(Piece, Bytes)>;

/// Raft holds this, and the cluster holds Raft
pub(crate) struct Network(WeakCluster);

impl Network {
    pub(super) fn new(cluster: &Cluster) -> Self {
        Self(cluster.downgrade())
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Client;

    async fn new_client(&mut self, id: u64, member_address: &MemberAddress) -> Client {
        Client { cluster: self.0.clone(), id, member_address: *member_address, idle: None }
    }
}

pub(crate) struct Client {
    cluster: WeakCluster,
    id: u64,
    member_address: MemberAddress,
    /// With when it was last used. A call takes it, so one that is cancelled leaves none
    idle: Option<(Link, Instant)>,
}

impl Client {
    async fn take_link(&mut self) -> io::Result<Link> {
        if let Some((link, _)) = self.idle.take().filter(|(_, at)| at.elapsed() < IDLE_TIMEOUT / 2)
        {
            return Ok(link);
        }
        let cluster = self.cluster.upgrade().ok_or(io::ErrorKind::NotConnected)?;
        cluster.open_link(self.member_address, Purpose::Raft(self.id)).await
    }

    async fn call<T: DeserializeOwned>(
        &mut self,
        request: Request,
        bytes: usize,
    ) -> Result<T, RPCError<Types>> {
        let timeout = REQUEST_TIMEOUT + Duration::from_secs(bytes as u64 >> 20);
        let exchange = async {
            let mut link = self.take_link().await?;
            link.send(&request, bytes).await?;
            let answer = link.receive().await?;
            self.idle = Some((link, Instant::now()));
            Ok(answer)
        };
        within(timeout, exchange).await.map_err(|error| Unreachable::new(&error).into())
    }

    /// A candidate votes for itself, so one that must abstain asks nobody else
    async fn check_candidacy(&self, request: &VoteRequest<Types>) -> Result<(), RPCError<Types>> {
        match self.cluster.upgrade() {
            Some(cluster) if cluster.may_back(request.last_log_id.map(entry_id)).await => Ok(()),
            _ => Err(Unreachable::new(&abstention()).into()),
        }
    }

    async fn send_checkpoint(
        &mut self,
        vote: Vote,
        mut outgoing: Box<Outgoing>,
    ) -> io::Result<SnapshotResponse<Types>> {
        let mut link = self.take_link().await?;
        within(IDLE_TIMEOUT, link.send(&Request::Snapshot(vote, outgoing.position().clone()), 0))
            .await?;
        loop {
            let piece;
            (piece, outgoing) = blocking(move || (outgoing.next_piece(), outgoing)).await;
            let part: Part =
                piece.map_err(io::Error::other)?.map(|(piece, bytes)| (piece, bytes.into()));
            within(
                IDLE_TIMEOUT,
                link.send(&part, part.as_ref().map_or(0, |(_, bytes)| bytes.len())),
            )
            .await?;
            if part.is_none() {
                return within(INSTALL_TIMEOUT, link.receive()).await;
            }
        }
    }
}

impl RaftNetworkV2<Types> for Client {
    type SnapshotData = Transfer;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let sizes = request.entries.iter().map(|entry| match &entry.payload {
            EntryPayload::Normal(batch) => batch.changes.len() + 32,
            _ => 0,
        });
        let bytes = sizes.sum();
        let answer: StreamAppendResult<Types> = self.call(Request::Append(request), bytes).await?;
        Ok(answer.map_err(Into::into))
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.check_candidacy(&request).await?;
        self.call(Request::Vote(request), 0).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.check_candidacy(&request).await?;
        self.call(Request::PreVote(request), 0).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.call(Request::TransferLeader(request), 0).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: SnapshotOf<Types, Transfer>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let Transfer::Outgoing(outgoing) = snapshot.snapshot else {
            unreachable!("a node sends only what it has exported")
        };
        tokio::select! {
            biased;
            closed = cancel => Err(closed.into()),
            sent = self.send_checkpoint(vote, outgoing) => sent.map_err(|error| Unreachable::new(&error).into()),
        }
    }
}

/// Serves another node's link until that fails or falls idle
pub(crate) async fn answer_requests(
    cluster: &Cluster,
    raft: &Raft,
    mut link: Link,
) -> io::Result<()> {
    async fn reply(
        link: &mut Link,
        answer: Result<impl Serialize, impl ToString>,
    ) -> io::Result<()> {
        let answer = answer.map_err(|error| io::Error::other(error.to_string()))?;
        within(IDLE_TIMEOUT, link.send(&answer, 0)).await
    }
    loop {
        match within(IDLE_TIMEOUT, link.receive()).await? {
            Request::Append(request) => {
                // A full disk holds the answer back for as long as it lasts, and the leader tries anew.
                let answer =
                    tokio::time::timeout(IDLE_TIMEOUT, raft.append_entries(request)).await?;
                let answer =
                    answer.map(|it| -> StreamAppendResult<Types> { it.map_err(Into::into) });
                reply(&mut link, answer).await?;
            }
            Request::Vote(request) | Request::PreVote(request)
                if !cluster.may_back(request.last_log_id.map(entry_id)).await =>
            {
                return Err(abstention());
            }
            Request::Vote(request) => reply(&mut link, raft.vote(request).await).await?,
            Request::PreVote(request) => reply(&mut link, raft.pre_vote(request).await).await?,
            Request::TransferLeader(request) => {
                reply(&mut link, raft.handle_transfer_leader(request).await).await?;
            }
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
                reply(&mut link, answer?).await?;
            }
        }
    }
}

fn abstention() -> io::Error {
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
