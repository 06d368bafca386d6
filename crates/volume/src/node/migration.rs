//! The two ends of a migration. The target's node reads the source through calls to that one's node,
//! so two backends need no way to each other but the broker.

use std::ops::Range;
use std::time::Duration;

use arneb_rpc::exceptions::RuntimeError;
use arneb_rpc::{Context, Failure};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::Backend;
use super::holder::Holder;
use crate::db::{self, Tx};
use crate::driver::{
    self, Access, Blocks, Buffer, Disk, Driver, Error, Progress, Result, is_zeros,
};
use crate::model::{Duty, FollowUp, Operation, Volume, VolumeStatus};
use crate::outbox::Outbox;
use crate::rpc::NodeClient;

/// The most that one call carries, which in Base64 is well below what brokers allow
const PIECE_BYTES: u64 = 4 << 20;
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// A source's node that dies in a call is noticed after so long
const SILENCE_MAX: Duration = Duration::from_secs(4);

/// Makes the target's disk, and unless Nova is to do that, copies `source` to it. Blocks.
pub(super) fn fill(
    target: &Volume,
    source: Option<&Volume>,
    driver: &dyn Driver,
    progress: &Progress,
    holder: &Holder,
) -> Result<()> {
    let disk = Disk::Volume(target.disk_id());
    progress.step(0, 0..0, || driver.create(disk, target.size.cast_unsigned(), None, progress))?;
    let Some(source) = source else { return Ok(()) };
    let node = NodeClient::of(holder.transport(), source.backend.as_deref().unwrap_or_default());
    let node =
        NodeClient::new(node.untyped().with_timeout(CALL_TIMEOUT).with_call_monitor(SILENCE_MAX));
    let source = Remote { node, volume_id: source.id.clone(), holder };
    progress.last_step(1, 0..100, || {
        driver::copy(&source, &*driver.open(disk, Access::Write)?, progress)
    })
}

/// Ends the migration whose target is ready, or leaves the rest to Nova
pub(super) fn record(
    tx: &Tx,
    outbox: &Outbox,
    operation: &Operation,
    server_id: Option<&String>,
) -> db::Result<()> {
    let (mut target, context) = (tx.get::<Volume>(&operation.volume_id)?, &operation.context);
    let mut source: Volume = tx.get(target.target_of.as_deref().unwrap_or_default())?;
    if let Some(server_id) = server_id.cloned() {
        target.save_as(tx, VolumeStatus::Available)?;
        let duty = Duty::SwapVolume { server_id, target_id: target.id };
        return tx.insert(&FollowUp::new(duty, &source, context));
    }
    outbox.finish_migration(tx, &mut source, target, context)
}

/// A volume on another backend
struct Remote<'a> {
    node: NodeClient,
    volume_id: String,
    holder: &'a Holder,
}

impl Remote<'_> {
    fn find_data(&self, offset: u64) -> Result<(u64, Option<Range<u64>>)> {
        let (node, id) = (self.node.clone(), self.volume_id.clone());
        self.holder.wait(async move { node.find_data(&Context::new(), id, offset).await })
    }
}

impl Blocks for Remote<'_> {
    fn size_bytes(&self) -> Result<u64> {
        Ok(self.find_data(0)?.0)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        let starts = (offset..).step_by(PIECE_BYTES as usize);
        for (start, piece) in starts.zip(buffer.chunks_mut(PIECE_BYTES as usize)) {
            let (node, id, range) =
                (self.node.clone(), self.volume_id.clone(), start..start + piece.len() as u64);
            match self
                .holder
                .wait(async move { node.read_data(&Context::new(), id, range).await })?
            {
                None => piece.fill(0),
                Some(text) if BASE64_STANDARD.decode_slice(&text, piece) == Ok(piece.len()) => {}
                Some(_) => {
                    return Err(Error::failed(
                        "the source's node sent other bytes than were asked for",
                    ));
                }
            }
        }
        Ok(())
    }

    fn write_at(&self, _: &[u8], _: u64) -> Result<()> {
        Err(Error::failed("the source of a migration is only read"))
    }

    fn next_data(&self, offset: u64) -> Result<Option<Range<u64>>> {
        let (size_bytes, data) = self.find_data(offset)?;
        // Small extents would each cost two calls.
        Ok(data.map(|it| it.start..it.end.next_multiple_of(PIECE_BYTES).min(size_bytes)))
    }

    fn flush(&self) -> Result<()> {
        Ok(())
    }
}

impl Backend {
    pub(super) async fn find_data(
        &self,
        volume_id: String,
        offset: u64,
    ) -> Result<(u64, Option<Range<u64>>), Failure> {
        self.with_source(volume_id, move |disk| Ok((disk.size_bytes()?, disk.next_data(offset)?)))
            .await
    }

    pub(super) async fn read_data(
        &self,
        volume_id: String,
        range: Range<u64>,
    ) -> Result<Option<String>, Failure> {
        let read = move |disk: &dyn Blocks| {
            let mut bytes =
                Buffer::new(range.end.saturating_sub(range.start).min(PIECE_BYTES) as usize);
            disk.read_at(&mut bytes, range.start)?;
            Ok((!is_zeros(&bytes)).then(|| BASE64_STANDARD.encode(&*bytes)))
        };
        self.with_source(volume_id, read).await
    }

    /// Only a volume that is being migrated can be read through the broker
    async fn with_source<T: Send + 'static>(
        &self,
        volume_id: String,
        read: impl FnOnce(&dyn Blocks) -> Result<T> + Send + 'static,
    ) -> Result<T, Failure> {
        let volume = self.backbone.database.read(move |tx| tx.find::<Volume>(&volume_id)).await?;
        let volume =
            volume.filter(|it| it.is_migrating() && it.backend.as_ref() == Some(&self.name));
        let volume =
            volume.ok_or_else(|| RuntimeError("that volume is not migrating from here".into()))?;
        let read = self.drive(move |driver| {
            read(&*driver.open(Disk::Volume(volume.disk_id()), Access::Read)?)
        });
        read.await.map_err(|error| RuntimeError(error.to_string()).into())
    }
}
