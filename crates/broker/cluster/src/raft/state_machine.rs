//! Raft's state machine is the engine, and its snapshot a checkpoint.

use std::io;

use arneb_engine::{Incoming, Outgoing, Replica};
use arneb_format::Position;
use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, Snapshot, SnapshotMeta, StoredMembership};

use super::{LogId, Note, Types, blocking, entry_id, log_id};

/// A checkpoint's files
pub(crate) enum Transfer {
    /// Open, in the folder that they come from
    Outgoing(Box<Outgoing>),
    /// Whole, in the folder that they are for
    Incoming(Incoming),
}

/// Tells the replica how far the log is committed. Nobody reads a follower's state, so nothing
/// waits for it to be applied but a checkpoint and the start of a reign
pub(crate) struct StateMachine(Replica);

impl StateMachine {
    pub(crate) fn new(replica: Replica) -> Self {
        Self(replica)
    }
}

pub(super) fn meta(position: &Position) -> SnapshotMetaOf<Types> {
    SnapshotMeta {
        last_log_id: Some(log_id(position.id)),
        last_membership: Note::of(position).members,
    }
}

async fn export(replica: &Replica) -> io::Result<Option<SnapshotOf<Types, Transfer>>> {
    let replica = replica.clone();
    let outgoing = blocking(move || replica.export()).await.map_err(io::Error::other)?;
    Ok(outgoing
        .map(|it| Snapshot { meta: meta(it.position()), snapshot: Transfer::Outgoing(it.into()) }))
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Transfer;
    type SnapshotBuilder = Builder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        let meta = self.0.committed().as_ref().map(meta).unwrap_or_default();
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let (mut position, mut responders) = (self.0.committed(), Vec::new());
        while let Some((entry, responder)) = entries.try_next().await? {
            let id = entry_id(entry.log_id);
            position = Some(match (position, entry.payload) {
                (before, EntryPayload::Membership(members)) => {
                    let members = StoredMembership::new(Some(entry.log_id), members);
                    Note { members, ..before.as_ref().map(Note::of).unwrap_or_default() }.at(id)
                }
                (Some(before), _) => Position { id, ..before },
                (None, _) => Note::default().at(id),
            });
            responders.extend(responder);
        }
        position.into_iter().for_each(|position| self.0.commit(position));
        responders.into_iter().for_each(|responder| responder.send(()));
        Ok(())
    }

    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<Builder> {
        (force || self.0.checkpointed().is_some())
            .then(|| Builder { replica: self.0.clone(), is_forced: force })
    }

    async fn get_snapshot_builder(&mut self) -> Builder {
        Builder { replica: self.0.clone(), is_forced: true }
    }

    async fn install_snapshot(
        &mut self,
        _: &SnapshotMetaOf<Types>,
        transfer: Transfer,
    ) -> io::Result<()> {
        let replica = self.0.clone();
        let install = move || match transfer {
            Transfer::Incoming(incoming) => incoming.install(),
            Transfer::Outgoing(mut outgoing) => {
                let incoming = replica.import()?;
                while let Some((piece, bytes)) = outgoing.next_piece()? {
                    incoming.write(Some((piece, &bytes)))?;
                }
                incoming.install()
            }
        };
        blocking(install).await.map_err(io::Error::other)
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Transfer>>> {
        export(&self.0).await
    }
}

/// Unless it is forced, it only tells Raft of the checkpoint that the store last chose to take
pub(crate) struct Builder {
    replica: Replica,
    is_forced: bool,
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = Transfer;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Transfer>> {
        if self.is_forced {
            self.replica.checkpoint().await;
        }
        export(&self.replica).await?.ok_or_else(|| io::Error::other("nothing has been committed"))
    }
}
