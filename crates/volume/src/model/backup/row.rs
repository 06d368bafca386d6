use arneb_rpc::Timestamp;

use crate::db::{json_column, record, text_enum};
use crate::model::Metadata;
use crate::peers::SealedToken;

text_enum! {
    enum BackupStatus {
        Creating = "creating",
        Available = "available",
        Restoring = "restoring",
        Deleting = "deleting",
        Error = "error",
        ErrorDeleting = "error_deleting",
    }
}

record! {
    #[table("backups")]
    struct Backup {
        id: String,
        project_id: String,
        user_id: String,
        name: Option<String>,
        description: Option<String>,
        metadata: Metadata,
        status: BackupStatus,
        fail_reason: Option<String>,
        /// In GiB
        size: i64,
        /// The volume and the snapshot may be gone
        volume_id: String,
        snapshot_id: Option<String>,
        /// The backup that an incremental one builds on
        parent_id: Option<String>,
        zone: Option<String>,
        /// The class of Cinder's driver for its store
        service: String,
        /// A folder, a bucket, a container or a pool. Without one, the backup has no data.
        container: Option<String>,
        /// Where its data is in the container, as Cinder writes that
        service_metadata: Option<String>,
        object_count: i64,
        /// The only host that reaches its data, if that is in a node's data folder
        host: Option<String>,
        encryption_key_id: Option<String>,
        /// The volume that it was last restored to
        restore_volume_id: Option<String>,
        /// Of the user whose request is under way, if the store needs it
        token: Option<SealedToken>,
        /// When a node may next take up its deletion, if that has been asked for
        delete_due_at: Option<Timestamp>,
        /// The moment whose bytes it holds
        data_timestamp: Timestamp,
        created_at: Timestamp,
        updated_at: Option<Timestamp>,
    }
}

json_column!(SealedToken);
