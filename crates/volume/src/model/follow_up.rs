//! What the service still owes Nova, Glance or Barbican.
//!
//! A follow-up is written in the transaction that makes it necessary, so no crash loses it, and an
//! API sends it until the peer has taken it. It may therefore be sent twice.

use std::collections::BTreeSet;

use arneb_rpc::{Context, Timestamp};
use serde::{Deserialize, Serialize};

use super::{AttachmentStatus, Volume, new_id};
use crate::db::{Result, Tx, json_column, record};
use crate::peers::SealedToken;

#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "snake_case")]
pub(crate) enum Duty {
    TellNova {
        server_id: String,
        event: ServerEvent,
    },
    /// Of an upload that did not finish
    DeleteImage {
        image_id: String,
        token: SealedToken,
    },
    /// Has Nova move a server from a migrating volume to its target
    SwapVolume {
        server_id: String,
        target_id: String,
    },
    /// It is dropped unsent if anything still [needs](super::KeyUse) the key
    DeleteKey {
        key_id: String,
        token: SealedToken,
    },
}

json_column!(Duty);

/// What has become of a server's volume
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ServerEvent {
    Extended,
    Reimaged,
    ReimageFailed,
}

record! {
    #[table("follow_ups")]
    struct FollowUp {
        id: String,
        /// The volume may be gone
        volume_id: String,
        project_id: String,
        request_id: String,
        duty: Duty,
        attempts: i64,
        created_at: Timestamp,
        due_at: Timestamp,
    }
}

impl FollowUp {
    pub(crate) fn new(duty: Duty, volume: &Volume, context: &Context) -> Self {
        Self::about(duty, &volume.id, &volume.project_id, context)
    }

    pub(crate) fn about(duty: Duty, volume_id: &str, project_id: &str, context: &Context) -> Self {
        let now = Timestamp::now();
        Self {
            id: new_id(),
            volume_id: volume_id.into(),
            project_id: project_id.into(),
            request_id: context.request_id().unwrap_or_default().into(),
            duty,
            attempts: 0,
            created_at: now,
            due_at: now,
        }
    }

    /// Records an event for each server that has the volume
    pub(crate) fn tell_nova(
        tx: &Tx,
        event: ServerEvent,
        volume: &Volume,
        context: &Context,
    ) -> Result<()> {
        let attachments = volume.attachments(tx)?.into_iter();
        let staying = attachments.filter(|it| it.status != AttachmentStatus::Detaching);
        // During a live migration a server has two attachments.
        let servers: BTreeSet<_> = staying.filter_map(|it| it.instance_id).collect();
        servers.into_iter().try_for_each(|server_id| {
            tx.insert(&Self::new(Duty::TellNova { server_id, event }, volume, context))
        })
    }
}
