use arneb_rpc::Timestamp;

use crate::db::record;

record! {
    /// An offer of a volume to whoever has its key
    #[table("transfers")]
    struct Transfer {
        id: String,
        volume_id: String,
        /// The volume's, which gives it away
        project_id: String,
        name: Option<String>,
        salt: String,
        /// The HMAC-SHA1 of the key under `salt`, in hex. That is Cinder's, so imported keys work.
        key_hash: String,
        /// Whether the volume's snapshots stay with the project that gives it away
        leaves_snapshots: bool,
        created_at: Timestamp,
    }
}
