use arneb_rpc::Timestamp;

use super::{Metadata, Operation, Snapshot, Volume};
use crate::db::{Result, Tx, json_column, record, text_enum};

const UNSETTLED: &str = "WHERE is_changing = 1";

text_enum! {
    /// Of a group or a group snapshot
    enum GroupStatus {
        Creating = "creating",
        Available = "available",
        Updating = "updating",
        InUse = "in-use",
        Deleting = "deleting",
        Error = "error",
        ErrorDeleting = "error_deleting",
    }
}

record! {
    #[table("group_types")]
    struct GroupType {
        id: String,
        name: String,
        description: Option<String>,
        is_public: bool,
        specs: Metadata,
        created_at: Timestamp,
    }
}

record! {
    /// Volumes of one backend, whose snapshots are taken together
    #[table("volume_groups")]
    struct Group {
        id: String,
        project_id: String,
        user_id: String,
        name: Option<String>,
        description: Option<String>,
        status: GroupStatus,
        /// Whether the status waits for its members. One that an administrator has set does not.
        is_changing: bool,
        group_type_id: String,
        /// The types that its volumes may have
        volume_type_ids: IdList,
        zone: Option<String>,
        /// `HOST@BACKEND`, unless no pool would take it
        backend: Option<String>,
        /// What it is a copy of, which may be gone
        group_snapshot_id: Option<String>,
        source_group_id: Option<String>,
        created_at: Timestamp,
    }
}

record! {
    #[table("group_snapshots")]
    struct GroupSnapshot {
        id: String,
        group_id: String,
        project_id: String,
        user_id: String,
        name: Option<String>,
        description: Option<String>,
        status: GroupStatus,
        /// Whether the status waits for its members. One that an administrator has set does not.
        is_changing: bool,
        group_type_id: String,
        created_at: Timestamp,
    }
}

#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct IdList(pub(crate) Vec<String>);

json_column!(IdList);

impl Group {
    /// Oldest first
    pub(crate) fn volumes(&self, tx: &Tx) -> Result<Vec<Volume>> {
        tx.select("WHERE group_id = ?1 ORDER BY created_at", &[&self.id])
    }

    /// Whether a snapshot or a clone of one of a group's volumes is being made
    pub(crate) fn is_being_copied(tx: &Tx, id: &str) -> Result<bool> {
        let clauses = "WHERE source_id IN (SELECT id FROM volumes WHERE group_id = ?1)";
        tx.exists::<Operation>(clauses, &[&id])
    }

    /// Whether any group or group snapshot waits for its members
    pub(crate) fn any_is_unsettled(tx: &Tx) -> Result<bool> {
        Ok(tx.exists::<Self>(UNSETTLED, &[])? || tx.exists::<GroupSnapshot>(UNSETTLED, &[])?)
    }

    /// Ends the creation or the deletion of each group and group snapshot whose members are done
    pub(crate) fn settle_all(tx: &Tx) -> Result<()> {
        for it in tx.select::<GroupSnapshot>(UNSETTLED, &[])? {
            let sql = "SELECT DISTINCT status FROM snapshots WHERE group_snapshot_id = ?1";
            match it.status.given(&tx.column(sql, &[&it.id])?) {
                Some(status) => {
                    tx.update(&GroupSnapshot { status, is_changing: status == it.status, ..it })?
                }
                None => tx.delete::<GroupSnapshot>(&it.id)?,
            }
        }
        for it in tx.select::<Self>(UNSETTLED, &[])? {
            let sql = "SELECT DISTINCT status FROM volumes WHERE group_id = ?1";
            match it.status.given(&tx.column(sql, &[&it.id])?) {
                Some(status) => {
                    tx.update(&Self { status, is_changing: status == it.status, ..it })?
                }
                None => tx.delete::<Self>(&it.id)?,
            }
        }
        Ok(())
    }
}

impl GroupSnapshot {
    pub(crate) fn snapshots(&self, tx: &Tx) -> Result<Vec<Snapshot>> {
        tx.select("WHERE group_snapshot_id = ?1 ORDER BY created_at", &[&self.id])
    }
}

impl GroupStatus {
    /// Returns what `creating` or `deleting` comes to with members in these statuses: `None` if it is gone
    fn given(self, members: &[String]) -> Option<Self> {
        let any = |start: &str| members.iter().any(|status| status.starts_with(start));
        match self {
            Self::Deleting if members.is_empty() => None,
            _ if any(&self.to_string()) => Some(self),
            Self::Deleting => Some(Self::ErrorDeleting),
            _ if any("error") || any("deleting") => Some(Self::Error),
            _ => Some(Self::Available),
        }
    }
}
