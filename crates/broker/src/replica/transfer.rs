//! Sends this node's checkpoint to another, and takes another's in place of its own.

use std::sync::Arc;

use arneb_store::{Export, Import, Piece, StoreError};

use super::entry::Standing;
use super::{Position, Replica};
use crate::signal::lock;
use crate::{Broker, Error};

/// A checkpoint on its way out. Its files stay for as long as this does
pub struct Outgoing {
    replica: Replica,
    /// Whose segments they are
    broker: Broker,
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
        let _no_rebuild = lock(&self.0.crew);
        let broker = self.broker();
        let loan = broker.shared().segment_loans.clone();
        let export = self.shared().archive.export()?;
        let position = Standing::decode(0, export.note())?.position;
        Ok(position.map(|position| Outgoing {
            replica: self.clone(),
            broker,
            _loan: loan,
            export,
            position,
        }))
    }

    /// Makes room for another node's checkpoint, and voids any that was on its way. This blocks
    pub fn import(&self) -> Result<Incoming, Error> {
        let (mut arrival, ticket) = (lock(&self.0.arrival), Arc::new(()));
        // If the recovery after an install has failed, what arrived is all that the node has.
        lock(&self.0.crew).as_ref().ok_or(Error::Stopped)?;
        *arrival = None;
        *arrival =
            Some(Arrival { ticket: ticket.clone(), import: self.shared().archive.import()? });
        Ok(Incoming { replica: self.clone(), ticket })
    }

    /// Gives back the room of a checkpoint that was begun and not installed, if any. This blocks
    pub fn abandon_import(&self) -> Result<(), Error> {
        let mut arrival = lock(&self.0.arrival);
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
        let _no_rebuild = lock(&self.replica.0.crew);
        if !self.replica.broker().is(&self.broker) {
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
        let mut arrival = lock(&self.replica.0.arrival);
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
            let Standing { position, last_change, .. } = Standing::decode(0, &import.note()?)?;
            let (log, purged) = (shared.log(), position.as_ref().map(|position| position.id));
            let standing = Standing { position, last_change, purged, local: log.local.clone() };
            let (index, mark) = log.start_after(purged, now);
            drop(log);
            Ok(import.finish(index, mark, standing.encode())?)
        })
    }

    fn owns(&self, arrival: &Arrival) -> bool {
        Arc::ptr_eq(&arrival.ticket, &self.ticket)
    }
}
