//! Bringing the driver's exports in line with the rows that ask for them.

use std::collections::HashMap;

use arneb_rpc::BoxError;
use serde_json::json;

use super::Backend;
use super::locks::Key;
use crate::db::{Result, Tx};
use crate::driver::{ConnectionInfo, Error, Export};
use crate::model::{
    Attachment, AttachmentStatus, Connection, ConnectionState, Message, QosSpecs, Volume,
    VolumeType,
};

impl Backend {
    /// Opens and closes those of a volume's connections that wait for it
    pub(super) async fn update_connections(&self, volume_id: String) -> Result<(), BoxError> {
        let _held = self.locks.take(&[Key::Exports(volume_id.clone())], &self.export_lane).await;
        let database = &self.backbone.database;
        let (clauses, id) = ("WHERE volume_id = ?1 AND state <> 'open'", volume_id.clone());
        let waiting = database.read(move |tx| tx.select::<Connection>(clauses, &[&id]));
        let mut failure = None;
        for connection in waiting.await? {
            let id = volume_id.clone();
            let Some((volume, others)) =
                database.read(move |tx| with_open_exports(tx, &id)).await?
            else {
                break;
            };
            let export = connection.export(&volume);
            if connection.state == ConnectionState::Closing {
                match self.drive(move |it| it.exporter().disconnect(&export, &others)).await {
                    Ok(()) => database.write(move |tx| record_closed(tx, &connection)).await?,
                    Err(error) => failure = Some(error),
                }
            } else {
                let opened = self.drive(move |it| it.exporter().connect(&export, &others)).await;
                let refusal = match &opened {
                    Err(Error::Refused(reason)) => {
                        Some(Message::connection_refused(&connection.id, &volume, reason))
                    }
                    _ => None,
                };
                let info = opened.map_err(|error| failure = Some(error)).ok();
                database.write(move |tx| record_opened(tx, &connection.id, info, refusal)).await?;
            }
        }
        failure.map_or(Ok(()), |error| Err(error.into()))
    }

    /// Leaves a volume whose exports are busy for the next time
    pub(super) async fn restore_exports(&self) -> Result<(), BoxError> {
        let mut held = HashMap::new();
        for (volume_id, _) in self.open_exports().await? {
            if let Some(lock) = self.locks.try_take(&[Key::Exports(volume_id.clone())]) {
                held.insert(volume_id, lock);
            }
        }
        if held.is_empty() {
            return Ok(());
        }
        // Read again under the locks, so that none returns which has been closed meanwhile.
        let open = self.open_exports().await?.into_iter();
        let exports =
            Vec::from_iter(open.filter(|(id, _)| held.contains_key(id)).map(|(_, it)| it));
        Ok(self.drive(move |driver| driver.exporter().restore(&exports)).await?)
    }

    /// Each with its volume's id, which after a migration is not the one in the export
    async fn open_exports(&self) -> Result<Vec<(String, Export)>> {
        let (clauses, backend) = ("WHERE backend = ?1 AND state = 'open'", self.name.clone());
        let exports = move |tx: &Tx| {
            let open = tx.select::<Connection>(clauses, &[&backend])?;
            open.iter()
                .map(|it| Ok((it.volume_id.clone(), it.export(&tx.get(&it.volume_id)?))))
                .collect()
        };
        self.backbone.database.read(exports).await
    }
}

fn with_open_exports(tx: &Tx, volume_id: &str) -> Result<Option<(Volume, Vec<Export>)>> {
    let Some(volume) = tx.find::<Volume>(volume_id)? else { return Ok(None) };
    let open = volume.connections(tx)?.into_iter().filter(|it| it.state == ConnectionState::Open);
    let exports = open.map(|it| it.export(&volume)).collect();
    Ok(Some((volume, exports)))
}

/// `info` is `None` if the driver failed, and then the connection is closed again
fn record_opened(
    tx: &Tx,
    id: &str,
    info: Option<ConnectionInfo>,
    refusal: Option<Message>,
) -> Result<()> {
    let connection = tx.find::<Connection>(id)?;
    let Some(connection) = connection.filter(|it| it.state == ConnectionState::Opening) else {
        return Ok(());
    };
    let Some(mut info) = info else {
        refusal.iter().try_for_each(|message| tx.insert(message))?;
        return connection.close(tx);
    };
    let volume: Volume = tx.get(&connection.volume_id)?;
    let volume_type: VolumeType = tx.get(&volume.type_id)?;
    if let Some(data) = info.data.as_object_mut() {
        let access_mode = if connection.is_read_only { "ro" } else { "rw" };
        data.insert("volume_id".into(), json!(connection.volume_id));
        data.insert("access_mode".into(), json!(access_mode));
        data.insert("encrypted".into(), json!(volume.encryption_key_id.is_some()));
        data.insert("cacheable".into(), json!(false));
        data.insert("qos_specs".into(), QosSpecs::for_hypervisor(tx, &volume_type, volume.size)?);
    }
    if let Some(attachment) = attachment_in(tx, &connection, AttachmentStatus::Reserved)? {
        tx.update(&Attachment { status: AttachmentStatus::Attaching, ..attachment })?;
        tx.get::<Volume>(&connection.volume_id)?.follow_attachments(tx)?;
    }
    tx.update(&Connection { state: ConnectionState::Open, info: Some(info), ..connection })
}

fn record_closed(tx: &Tx, connection: &Connection) -> Result<()> {
    if let Some(attachment) = attachment_in(tx, connection, AttachmentStatus::Detaching)? {
        let mut volume: Volume = tx.get(&connection.volume_id)?;
        let is_awaiting = volume.awaits_another_client(tx)?;
        tx.delete::<Attachment>(&attachment.id)?;
        if !is_awaiting {
            volume.follow_attachments(tx)?;
        }
    }
    tx.delete::<Connection>(&connection.id)
}

fn attachment_in(
    tx: &Tx,
    connection: &Connection,
    status: AttachmentStatus,
) -> Result<Option<Attachment>> {
    Ok(tx.select("WHERE id = ?1 AND status = ?2", &[&connection.attachment_id, &status])?.pop())
}
