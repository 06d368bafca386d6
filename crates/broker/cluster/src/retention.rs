//! How much of the log a node keeps.

use arneb_engine::Need;
use openraft::async_runtime::WatchReceiver;

use crate::liveness::Liveness;
use crate::raft::log_id;
use crate::{Cluster, Error, MemberAddress};

impl Cluster {
    /// Tells the store what the others need, and Raft what the store's last checkpoint has let go of
    pub(crate) async fn shorten_log(&self) -> Result<(), Error> {
        let need = |member_address: &MemberAddress| match self
            .liveness
            .borrow()
            .get(&member_address.address)?
        {
            Liveness::Running { report, .. } => {
                Some(Need { index: report.next_index, is_running: true })
            }
            &Liveness::Gone { next_index, .. } => {
                Some(Need { index: next_index?, is_running: false })
            }
            Liveness::Stranger(_) => None,
        };
        self.replica.keep_for(self.known_members().iter().filter_map(need).collect());
        let Some((position, purgeable)) = self.replica.checkpointed() else { return Ok(()) };
        let (snapshot, purged) = {
            let metrics = self.raft().metrics();
            let metrics = metrics.borrow_watched();
            (metrics.snapshot, metrics.purged)
        };
        let trigger = self.raft().trigger();
        match purgeable.map(log_id) {
            _ if snapshot < Some(log_id(position.id)) => trigger.snapshot().await,
            Some(last) if purged < Some(last) => trigger.purge_log(last.index).await,
            _ => Ok(()),
        }
        .map_err(Error::consensus)
    }
}
