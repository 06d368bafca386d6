//! How a change becomes durable: by this node's journal, or by a majority of a cluster.
//!
//! Turns and edits append changes to the [`Log`], and clients wait for its committed number. What
//! happens in between is a [`Commit`]'s business, and is all that differs between the two.

mod local;
mod log;
mod replicated;

use std::any::Any;

use arneb_core::ChangeNumber;
use arneb_format::{LogRecord, Standing};
use arneb_store::{Journal, JournalIndex, JournalMark, JournalPlace, Segments, StoreError};

pub(crate) use local::Local;
pub(crate) use log::Log;
pub(crate) use replicated::Replicated;

use crate::recovery::Replayer;
use crate::shared::{Bells, Shared};
use crate::{Engine, Error};

/// Where a checkpoint stands
pub(crate) struct Start {
    /// `None` if the engine runs alone
    pub(crate) standing: Option<Standing>,
    /// Recovery reads the journal from `mark` on, and passes over the entries up to `index`
    pub(crate) index: JournalIndex,
    pub(crate) mark: JournalMark,
}

pub(crate) trait Commit: Any + Send + Sync {
    /// Whether other nodes follow the changes, which then also tell of what is not durable
    fn is_replicated(&self) -> bool;

    /// Whether the vhosts have been started, as those of a follower have not
    fn is_serving(&self) -> bool;

    /// Wakes whoever takes changes from the log
    fn handle_append(&self, bells: &Bells);

    /// The change that must be committed before a client is promised anything about its last turn
    ///
    /// `made` is that turn's own change, if it made one.
    fn fence(&self, shared: &Shared, made: ChangeNumber) -> ChangeNumber;

    /// For the journal's worker: stages what is to be written next
    fn stage(&self, shared: &Shared, journal: &mut Journal);

    /// For the journal's worker, once all that was staged is synced
    fn handle_sync(&self, shared: &Shared, journal: &mut Journal) -> Result<(), StoreError>;

    /// The journal from here on may still be read, whatever the checkpoint says
    fn journal_held_from(&self) -> Option<JournalMark>;

    /// For the segment worker: applies what others have committed, and says if there may be more
    fn follow(&self, replayer: Replayer<'_>, segments: &mut Segments) -> Result<bool, Error>;

    /// Whether a checkpoint has been asked for, and one that is taken now would do
    fn wants_checkpoint(&self) -> bool;

    /// Describes a checkpoint of the state at `last`. `mark` was taken before that state was
    fn begin_checkpoint(&self, last: ChangeNumber, mark: JournalMark, is_disk_short: bool)
    -> Start;

    /// Takes the standing of a checkpoint that is now durable
    fn end_checkpoint(&self, standing: Option<Standing>);

    /// For recovery: takes where the checkpoint stands
    fn recover_checkpoint(
        &self,
        index: JournalIndex,
        standing: Option<Standing>,
    ) -> Result<(), Error>;

    /// For recovery: takes each journal entry, with its record if it is of a cluster's log
    fn recover_entry(
        &self,
        index: JournalIndex,
        place: JournalPlace,
        record: Option<LogRecord>,
    ) -> Result<(), Error>;
}

impl Shared {
    /// Lets all go on that waited for the changes up to `last`, which took `unsynced_bytes`
    ///
    /// It locks no vhost. The caller sees to [`Self::serve_streams`].
    pub(crate) fn handle_commit(&self, last: ChangeNumber, unsynced_bytes: u64) {
        self.log.handle_commit(last);
        self.pressure.gauges.unsynced_bytes.subtract(unsynced_bytes);
        self.pressure.relieve();
    }

    /// Gives a turn to each vhost whose streams wait for a commit, so that they deliver
    pub(crate) fn serve_streams(&self) {
        let awaiting = self.awaiting_commit.lock().clone();
        for vhost in awaiting.iter().filter_map(|vhost| vhost.upgrade()) {
            vhost.turn("the commit of a stream's messages");
        }
    }
}

impl Engine {
    /// For a [`Replica`](crate::Replica), whose every engine has one
    pub(crate) fn replicated(&self) -> &Replicated {
        (&*self.shared().commit as &dyn Any).downcast_ref().expect("it is a replica's engine")
    }
}
