//! What a transaction wants sent, if it commits.

use std::cell::RefCell;

use arneb_rpc::Context;
use serde_json::{Value, json};

use crate::db::{Result, Tx};
use crate::model::backup::Backup;
use crate::model::{Operation, Snapshot, Volume};
use crate::rpc::Nudge;

/// One of Cinder's notifications
pub(crate) struct Event {
    pub(crate) context: Context,
    pub(crate) publisher_id: String,
    pub(crate) event_type: String,
    pub(crate) is_error: bool,
    pub(crate) payload: Value,
}

pub(crate) struct Outbox {
    /// None if notifications are off
    publisher_id: Option<String>,
    nudges: RefCell<Vec<Nudge>>,
    events: RefCell<Vec<Event>>,
}

impl Outbox {
    pub(crate) fn new(publisher_id: Option<String>) -> Self {
        Self { publisher_id, nudges: RefCell::default(), events: RefCell::default() }
    }

    pub(crate) fn into_parts(self) -> (Vec<Nudge>, Vec<Event>) {
        (self.nudges.into_inner(), self.events.into_inner())
    }

    /// Records an operation, and tells whoever takes its first step
    pub(crate) fn begin(&self, tx: &Tx, operation: Operation, volume: &Volume) -> Result<()> {
        tx.insert(&operation)?;
        self.nudge(tx, operation, volume)
    }

    pub(crate) fn nudge(&self, tx: &Tx, operation: Operation, volume: &Volume) -> Result<()> {
        self.nudges.borrow_mut().push(Nudge::new(tx, operation, volume)?);
        Ok(())
    }

    /// See [`Volume::finish_migration`]
    pub(crate) fn finish_migration(
        &self,
        tx: &Tx,
        source: &mut Volume,
        target: Volume,
        context: &Context,
    ) -> Result<()> {
        let step = if source.type_id == target.type_id { "migrate.end" } else { "retype" };
        source.finish_migration(tx, target, context)?;
        self.volume_event(context, step, source);
        Ok(())
    }

    /// Announces `volume.STEP`
    pub(crate) fn volume_event(&self, context: &Context, step: &str, volume: &Volume) {
        self.event(context, ("volume", step), false, || {
            let metadata =
                volume.metadata.iter().map(|(key, value)| json!({"key": key, "value": value}));
            json!({
                "volume_id": volume.id,
                "tenant_id": volume.project_id,
                "user_id": volume.user_id,
                "host": volume.host(),
                "availability_zone": volume.zone,
                "volume_type": volume.type_id,
                "display_name": volume.name,
                "status": volume.status,
                "size": volume.size,
                "snapshot_id": volume.snapshot_id,
                "created_at": volume.created_at,
                "launched_at": volume.created_at,
                "metadata": metadata.collect::<Value>(),
            })
        });
    }

    /// Announces `snapshot.STEP`
    pub(crate) fn snapshot_event(&self, context: &Context, step: &str, snapshot: &Snapshot) {
        self.event(context, ("snapshot", step), false, || {
            json!({
                "snapshot_id": snapshot.id,
                "volume_id": snapshot.volume_id,
                "tenant_id": snapshot.project_id,
                "user_id": snapshot.user_id,
                "display_name": snapshot.name,
                "status": snapshot.status,
                "volume_size": snapshot.size,
                "created_at": snapshot.created_at,
                "metadata": snapshot.metadata,
            })
        });
    }

    /// Announces `backup.STEP`
    pub(crate) fn backup_event(&self, context: &Context, step: &str, backup: &Backup) {
        self.event(context, ("backup", step), false, || {
            json!({
                "backup_id": backup.id,
                "volume_id": backup.volume_id,
                "snapshot_id": backup.snapshot_id,
                "parent_id": backup.parent_id,
                "tenant_id": backup.project_id,
                "user_id": backup.user_id,
                "availability_zone": backup.zone,
                "display_name": backup.name,
                "status": backup.status,
                "fail_reason": backup.fail_reason,
                "size": backup.size,
                "service": backup.service,
                "service_metadata": backup.service_metadata,
                "created_at": backup.created_at,
            })
        });
    }

    /// Announces that the scheduler's `method` found no pool
    pub(crate) fn scheduler_error(&self, operation: &Operation, method: &str, reason: &str) {
        self.event(
            &operation.context,
            ("scheduler", method),
            true,
            || json!({"volume_id": operation.volume_id, "method": method, "reason": reason}),
        );
    }

    fn event(
        &self,
        context: &Context,
        (subject, step): (&str, &str),
        is_error: bool,
        payload: impl FnOnce() -> Value,
    ) {
        let Some(publisher_id) = self.publisher_id.clone() else { return };
        let (context, event_type) = (context.clone(), format!("{subject}.{step}"));
        let event = Event { context, publisher_id, event_type, is_error, payload: payload() };
        self.events.borrow_mut().push(event);
    }
}
