//! Moving a volume to another backend.
//!
//! A hidden *target* volume is made there and given the bytes: by its node if the source is idle, and
//! by Nova's swap if a server has it. One transaction then exchanges the two volumes' disks, and the
//! target, which now has the old one, is deleted like any volume. Until that transaction the source
//! is only read, so a migration that fails or is killed at any step leaves it whole.

use std::mem::swap;

use arneb_rpc::{Context, Timestamp};

use super::{Attachment, Connection, Operation, Task, Volume, VolumeStatus};
use crate::db::{Result, Tx, text_enum};

text_enum! {
    enum MigrationStatus {
        Migrating = "migrating",
        Success = "success",
        Error = "error",
    }
}

impl Volume {
    pub(crate) fn is_migrating(&self) -> bool {
        self.migration_status == Some(MigrationStatus::Migrating)
    }

    /// Returns the target of its migration, if one is under way
    pub(crate) fn migration_target(&self, tx: &Tx) -> Result<Option<Self>> {
        let clauses = "WHERE target_of = ?1 AND migration_status = ?2";
        Ok(tx.select(clauses, &[&self.id, &MigrationStatus::Migrating])?.pop())
    }

    /// Takes the disk, the type and the connections of `target`, and saves both
    pub(crate) fn finish_migration(
        &mut self,
        tx: &Tx,
        mut target: Self,
        context: &Context,
    ) -> Result<()> {
        self.exchange_clients(tx, &target)?;
        let disk_ids = (target.disk_id().to_owned(), self.disk_id().to_owned());
        (self.name_id, target.name_id) = (Some(disk_ids.0), Some(disk_ids.1));
        swap(&mut self.backend, &mut target.backend);
        swap(&mut self.zone, &mut target.zone);
        swap(&mut self.claimed_gib, &mut target.claimed_gib);
        swap(&mut self.type_id, &mut target.type_id);
        swap(&mut self.is_multiattach, &mut target.is_multiattach);
        self.migration_status = Some(MigrationStatus::Success);
        self.save_at_rest(tx)?;
        target.discard(tx, context)
    }

    /// A connection goes with its disk, and an attachment with its connection
    fn exchange_clients(&self, tx: &Tx, target: &Self) -> Result<()> {
        let moves = [(self.connections(tx)?, &target.id), (target.connections(tx)?, &self.id)];
        for (connections, volume_id) in moves {
            for connection in connections {
                if let Some(id) = &connection.attachment_id
                    && let Some(attachment) = tx.find::<Attachment>(id)?
                {
                    tx.update(&Attachment { volume_id: volume_id.clone(), ..attachment })?;
                }
                tx.update(&Connection { volume_id: volume_id.clone(), ..connection })?;
            }
        }
        Ok(())
    }

    /// Ends its migration unfinished, and saves it
    pub(crate) fn abandon_migration(&mut self, tx: &Tx, context: &Context) -> Result<()> {
        if let Some(mut target) = self.migration_target(tx)? {
            if let Some(operation) = Operation::of(tx, &target.id)? {
                tx.delete::<Operation>(&operation.id)?;
            }
            if target.is_attached(tx)? {
                // The server may have turned to it already, and then it has the only good copy.
                (target.target_of, target.migration_status) = (None, None);
                target.save_at_rest(tx)?;
            } else {
                target.discard(tx, context)?;
            }
        }
        self.migration_status = Some(MigrationStatus::Error);
        self.save_at_rest(tx)
    }

    /// Ends the migration that it is the source or the target of. The caller saves it.
    pub(super) fn cancel_migration(&mut self, tx: &Tx) -> Result<()> {
        let (was_migrating, context) = (self.is_migrating(), Context::new());
        match self.target_of.take() {
            None if was_migrating => self.abandon_migration(tx, &context),
            None => Ok(()),
            // It becomes an ordinary volume, for whoever has cancelled to deal with.
            Some(source_id) => {
                self.migration_status = None;
                self.save(tx)?;
                match tx.find::<Self>(&source_id)? {
                    Some(mut source) if was_migrating => source.abandon_migration(tx, &context),
                    _ => Ok(()),
                }
            }
        }
    }

    /// Has a target deleted by the next sweep
    fn discard(mut self, tx: &Tx, context: &Context) -> Result<()> {
        (self.migration_status, self.encryption_key_id) = (None, None);
        self.save_as(tx, VolumeStatus::Deleting)?;
        let operation = Operation::on_volume(Task::DeleteVolume, &self, context);
        tx.insert(&Operation { due_at: Timestamp::now(), ..operation })
    }
}
