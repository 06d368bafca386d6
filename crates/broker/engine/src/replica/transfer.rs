//! Sends this node's checkpoint to another, and takes another's in place of its own.

use std::sync::Arc;

use arneb_format::{CheckpointNote, Position, Standing};
use arneb_store::{Export, Import, Piece, StoreError};

use super::Replica;
use crate::{Engine, Error};

/// A checkpoint on its way out. Its files stay for as long as this does
pub struct Outgoing {
    replica: Replica,
    /// Whose segments they are
    engine: Engine,
    _loan: Arc<()>,
    export: Export,
    position: Position,
}

/// A checkpoint on its way in, of which a replica has one at a time
pub struct Incoming {
    replica: Replica,
    /// Tells it from a later one
    ticket: Arc<()>,
}

pub(super) struct Arrival {
    ticket: Arc<()>,
    import: Import,
}

impl Replica {
    /// Opens the durable checkpoint, if it is one of a cluster. This blocks
    pub fn export(&self) -> Result<Option<Outgoing>, Error> {
        let _no_rebuild = self.0.crew.lock();
        let engine = self.engine();
        let loan = engine.shared().segment_loans.clone();
        let export = self.shared().archive.export()?;
        let position = CheckpointNote::decode(export.note())?.standing.and_then(|it| it.position);
        Ok(position.map(|position| Outgoing {
            replica: self.clone(),
            engine,
            _loan: loan,
            export,
            position,
        }))
    }

    /// Makes room for another node's checkpoint, and voids any that was on its way. This blocks
    pub fn import(&self) -> Result<Incoming, Error> {
        let (mut arrival, ticket) = (self.0.arrival.lock(), Arc::new(()));
        // If the recovery after an install has failed, what arrived is all that the node has.
        self.0.crew.lock().as_ref().ok_or(Error::Stopped)?;
        *arrival = None;
        *arrival =
            Some(Arrival { ticket: ticket.clone(), import: self.shared().archive.import()? });
        Ok(Incoming { replica: self.clone(), ticket })
    }

    /// Gives back the room of a checkpoint that was begun and not installed, if any. This blocks
    pub fn abandon_import(&self) -> Result<(), Error> {
        let mut arrival = self.0.arrival.lock();
        if arrival.take().is_some() {
            self.shared().archive.abandon_import()?;
        }
        Ok(())
    }
}

impl Outgoing {
    /// Where it stands
    pub fn position(&self) -> &Position {
        &self.position
    }

    /// Reads on, until all has been read. Damage is a [`Replica::failure`]. This blocks
    pub fn next_piece(&mut self) -> Result<Option<(Piece, Vec<u8>)>, Error> {
        // A rebuild removes segments whoever has borrowed them.
        let _no_rebuild = self.replica.0.crew.lock();
        if !self.replica.engine().is(&self.engine) {
            return Err(Error::Superseded);
        }
        self.export.next_piece().map_err(|error| match error {
            StoreError::Damaged(damage) => {
                _ = self.replica.0.failed.send(StoreError::Damaged(damage).into());
                Error::Stopped
            }
            error => error.into(),
        })
    }
}

impl Incoming {
    /// Takes the pieces of an [`Outgoing`] in order, and `None` after the last. This blocks
    pub fn write(&self, piece: Option<(Piece, &[u8])>) -> Result<(), Error> {
        let mut arrival = self.replica.0.arrival.lock();
        let import =
            &mut arrival.as_mut().filter(|it| self.owns(it)).ok_or(Error::Superseded)?.import;
        match piece {
            Some((piece, bytes)) => Ok(import.write(piece, bytes)?),
            None => Ok(import.sync()?),
        }
    }

    /// Replaces this node's state with what has arrived, durably. This blocks
    pub fn install(self) -> Result<(), Error> {
        let shared = self.replica.shared();
        self.replica.rebuild_after(|arrival, now| {
            let import = arrival.filter(|it| self.owns(it)).ok_or(Error::Superseded)?.import;
            let theirs = CheckpointNote::decode(&import.note()?)?.standing.unwrap_or_default();
            let (last_change, position) = (theirs.last_change(), theirs.position);
            let (log, purged) = (shared.lock(), position.as_ref().map(|position| position.id));
            let standing = Some(Standing::new(position, last_change, purged, log.local.clone()));
            let (index, mark) = log.start_after(purged, now);
            drop(log);
            let clock = Some(self.replica.engine().shared().clock.read());
            Ok(import.finish(index, mark, CheckpointNote { standing, clock }.encode())?)
        })
    }

    fn owns(&self, arrival: &Arrival) -> bool {
        Arc::ptr_eq(&arrival.ticket, &self.ticket)
    }
}
