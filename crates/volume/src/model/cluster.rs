use arneb_rpc::Timestamp;

use super::service::is_up;
use crate::db::{Result, Tx, record};

record! {
    /// One of the nodes that serve a backend under a cluster's name
    #[table("cluster_members")]
    struct ClusterMember {
        id: String,
        /// `CLUSTER@BACKEND`
        backend: String,
        /// The node's own name
        host: String,
        is_stopped: bool,
        created_at: Timestamp,
        seen_at: Timestamp,
    }
}

impl ClusterMember {
    /// Records a sign of life, and whether the node says that it is down
    pub(crate) fn report(tx: &Tx, backend: &str, host: &str, is_stopped: bool) -> Result<()> {
        let sql = "INSERT INTO cluster_members VALUES (?1, ?2, ?3, ?4, ?5, ?5) \
                   ON CONFLICT (id) DO UPDATE SET is_stopped = ?4, seen_at = ?5";
        let id = format!("{backend} {host}");
        tx.execute(sql, &[&id, &backend, &host, &is_stopped, &Timestamp::now()])
    }

    /// Returns the backends that are clusters
    pub(crate) fn clusters(tx: &Tx) -> Result<Vec<String>> {
        tx.column("SELECT DISTINCT backend FROM cluster_members ORDER BY backend", &[])
    }

    pub(crate) fn is_up(&self) -> bool {
        is_up(self.is_stopped, self.seen_at)
    }
}
