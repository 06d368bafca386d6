//! Sends Raft's requests to the other nodes.

use std::io;
use std::time::Duration;

use arneb_engine::Outgoing;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::SnapshotOf;
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::answering::abstention;
use super::pipeline::send_entries;
use super::wire::{IDLE_TIMEOUT, Part, REQUEST_TIMEOUT, Request};
use super::{Transfer, Types, Vote, blocking, entry_id};
use crate::cluster::WeakCluster;
use crate::link::{Link, Purpose, within};
use crate::{Cluster, MemberAddress};

/// For a node to recover from a checkpoint that it has received
const INSTALL_TIMEOUT: Duration = Duration::from_mins(10);

type Answer = Result<AppendResult<Types>, RPCError<Types>>;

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
    /// The link of the last stream of entries, if that ran to its end, and when it began
    idle: Option<(Link, Instant)>,
}

impl Client {
    async fn open_link(&self) -> io::Result<Link> {
        let cluster = self.cluster.upgrade().ok_or(io::ErrorKind::NotConnected)?;
        cluster.open_link(self.member_address, Purpose::Raft(self.id)).await
    }

    async fn call<T: DeserializeOwned>(&self, request: Request) -> Result<T, RPCError<Types>> {
        let exchange = async {
            let mut link = self.open_link().await?;
            link.send(&request, 0).await?;
            link.receive().await
        };
        within(REQUEST_TIMEOUT, exchange).await.map_err(|error| Unreachable::new(&error).into())
    }

    async fn append(
        &mut self,
        requests: impl Stream<Item = AppendEntriesRequest<Types>> + Unpin,
        pass_on: impl FnMut(AppendResult<Types>),
    ) -> io::Result<()> {
        let mut link = match self.idle.take().filter(|(_, at)| at.elapsed() < IDLE_TIMEOUT / 4) {
            Some((link, _)) => link,
            None => self.open_link().await?,
        };
        let began = Instant::now();
        if send_entries(&mut link, requests, pass_on).await? {
            self.idle = Some((link, began));
        }
        Ok(())
    }

    /// A candidate votes for itself, so one that must abstain asks nobody else
    async fn check_candidacy(&self, request: &VoteRequest<Types>) -> Result<(), RPCError<Types>> {
        match self.cluster.upgrade() {
            Some(cluster) if cluster.may_back(request.last_log_id.map(entry_id)).await => Ok(()),
            _ => Err(Unreachable::new(&abstention()).into()),
        }
    }

    async fn send_checkpoint(
        &self,
        vote: Vote,
        mut outgoing: Box<Outgoing>,
    ) -> io::Result<SnapshotResponse<Types>> {
        let mut link = self.open_link().await?;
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
        option: RPCOption,
    ) -> Answer {
        let mut answers = self.stream_append(stream::iter([request]), option).await?;
        answers.next().await.expect("a request is answered, or fails")
    }

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Result<BoxStream<'s, Answer>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        // It holds no more answers than requests were out.
        let (answers, mut answered) = mpsc::unbounded_channel();
        let appending = async move {
            if let Err(error) = self.append(requests, |answer| _ = answers.send(Ok(answer))).await {
                _ = answers.send(Err(Unreachable::new(&error).into()));
            }
        };
        // The stream does the work as it is polled, so dropping it closes the link.
        let mut appending = Box::pin(appending.fuse());
        let answers = stream::poll_fn(move |cx| {
            _ = appending.poll_unpin(cx);
            answered.poll_recv(cx)
        });
        std::future::ready(Ok(answers.boxed())).boxed()
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.check_candidacy(&request).await?;
        self.call(Request::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.check_candidacy(&request).await?;
        self.call(Request::PreVote(request)).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.call(Request::TransferLeader(request)).await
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
