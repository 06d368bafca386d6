//! When a cluster may store what a new release adds to the format.
//!
//! Each node reports the highest level that its release can read. The leader raises the cluster's
//! level to the lowest of those, so releases can be rolled out and back in any order until the last
//! node has the new one. Say A and B run a release with level 3, and C is stopped: C may come back
//! with level 2, so the cluster stays there until C has reported 3 too.

use arneb_engine::Engine;
use arneb_format::FormatLevel;
use tracing::info;

use crate::Cluster;
use crate::founding::is_vacant;
use crate::raft::blocking;

impl Cluster {
    pub(crate) fn format_level_max(&self) -> FormatLevel {
        self.replica.engine().config().internals.format_level
    }

    /// Raises the level of a leader's `engine` as far as every member can read
    pub(crate) async fn review_format_level(&self, engine: &Engine) {
        let mut level = self.format_level_max();
        for member in self.member_reports().iter().filter(|member| member.id != self.id) {
            match self.report_of(member.id, member.member_address) {
                Some(report) => level = level.min(report.format_level_max),
                None if member.is_voter && !is_vacant(member.id) => return,
                // A reserved number may never be taken. Its node is checked when it joins.
                None => {}
            }
        }
        if level > engine.format_level() {
            let engine = engine.clone();
            blocking(move || engine.raise_format_level(level)).await;
            info!("every node can read format level {level}, so the cluster uses it");
        }
    }
}
