//! What a client does for a proxy, which carries its commands from one leader to the next.
//!
//! The commands are numbered. The proxy keeps each until [`Standing::committed`] has reached it. At
//! a failover some are left, and the next leader's [`Bookmark`] says which of those were committed
//! after all. Say the proxy holds 7 to 12, and the bookmark has `begun` 9 and `doubtful` 3. It then
//! confirms 7 to 9, and sends 10 to 12 again.

use std::collections::VecDeque;

use arneb_core::{Bookmark, ChangeNumber, Millis, ProxyId};
use serde::{Deserialize, Serialize};

use super::{Client, Queued, Request, Step};
use crate::vhost::Turn;

/// Whom a client is opened for, in a cluster
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Proxied {
    /// The same at every leader
    pub id: ProxyId,
    /// The number before that of the first command to come
    pub last_number: u64,
    /// Set if it has been open before. It is then let in even past a limit
    pub connected_at: Option<Millis>,
}

/// What a proxy must know of its client, beside the events
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    /// The commands up to this number are complete, and whatever they have changed is committed.
    /// It is not raised for settlements alone
    pub committed: u64,
    /// Whether it has an exclusive queue, which no other leader will have
    pub owns_queue: bool,
}

pub(super) struct Numbering {
    pub(super) id: ProxyId,
    /// The last command that has been submitted
    submitted: u64,
    /// The last of those that a proxy keeps, and the last that is not safe to repeat
    kept: u64,
    unsafe_to_repeat: u64,
    /// The last that was complete at the end of a turn
    complete: u64,
    /// As in [`Bookmark`], among the complete ones
    doubtful: u64,
    /// Whether a command of this turn was refused, returned or dropped
    has_doubt: bool,
    /// Ascending: what `standing.committed` becomes once each change is committed
    uncommitted: VecDeque<(ChangeNumber, u64)>,
    standing: Standing,
}

impl Numbering {
    pub(super) fn new(Proxied { id, last_number, .. }: Proxied) -> Self {
        Self {
            id,
            submitted: last_number,
            kept: last_number,
            unsafe_to_repeat: last_number,
            complete: last_number,
            doubtful: last_number,
            has_doubt: false,
            uncommitted: VecDeque::new(),
            standing: Standing { committed: last_number, owns_queue: false },
        }
    }

    #[inline]
    pub(super) fn handle_submit(&mut self, step: &Step) {
        self.submitted += 1;
        match step {
            Step::Settle { .. } => {}
            // It must not replace the bookmark that it is to find.
            Step::Request(running) if matches!(running.request, Request::FindBookmark) => {}
            Step::Request(running) if !running.request.is_safe_to_repeat() => {
                (self.kept, self.unsafe_to_repeat) = (self.submitted, self.submitted)
            }
            _ => self.kept = self.submitted,
        }
    }
}

impl Queued {
    /// Whether the engine has put it in, so that it has no number
    fn is_interjected(&self) -> bool {
        matches!(&self.step, Step::Request(running) if running.cause.is_some())
    }

    fn is_begun(&self) -> bool {
        match &self.step {
            Step::FinishPublish => true,
            Step::Request(running) => running.is_begun(),
            Step::Publish { .. } | Step::Settle { .. } => false,
        }
    }
}

impl Client {
    /// As of the last poll. It stays as it was at first unless the client was opened for a proxy
    pub fn standing(&self) -> Standing {
        self.numbering.as_ref().map(|numbering| numbering.standing).unwrap_or_default()
    }

    /// Whether it waits for its proxy to take it to another leader, and so runs no more commands
    #[inline]
    pub(super) fn is_left_behind(&self) -> bool {
        self.numbering.is_some() && self.engine.is_stopping()
    }

    #[cold]
    pub(super) fn note_doubt(&mut self) {
        if let Some(numbering) = &mut self.numbering {
            numbering.has_doubt = true;
        }
    }

    /// Adds the bookmark to a turn's records. Returns the last complete command, if a proxy waits for it
    #[inline(never)]
    pub(super) fn end_numbered_turn(&mut self, turn: &mut Turn<'_>) -> Option<u64> {
        let numbering = self.numbering.as_mut()?;
        numbering.standing.owns_queue = self.key.is_some_and(|key| turn.owns_queue(key));
        let interjected_count = self.queue.iter().take_while(|it| it.is_interjected()).count();
        let complete = numbering.submitted - (self.queue.len() - interjected_count) as u64;
        let is_unfinished = self.queue.get(interjected_count).is_some_and(Queued::is_begun);
        let (begun, before) = (complete + u64::from(is_unfinished), numbering.complete);
        numbering.complete = complete;
        if std::mem::take(&mut numbering.has_doubt) {
            numbering.doubtful = complete;
        }
        // A request may leave its effects to tasks, whose turns have no bookmark.
        if before < begun.min(numbering.unsafe_to_repeat)
            || before < begun.min(numbering.kept) && turn.has_records()
        {
            let doubtful = if is_unfinished { begun } else { numbering.doubtful };
            turn.set_bookmark(numbering.id, Bookmark { begun, doubtful });
        }
        (before < complete.min(numbering.kept)).then_some(complete)
    }

    /// Has the standing reach `complete` once the client's changes so far are committed
    pub(super) fn await_commit_of(&mut self, complete: u64) {
        let Some(numbering) = &mut self.numbering else { return };
        // A task may have made a deletion's change.
        let awaited = self.last_change.max(self.vhost.topology_change());
        numbering.uncommitted.pop_back_if(|(change, _)| *change == awaited);
        numbering.uncommitted.push_back((awaited, complete));
    }

    #[inline(never)]
    pub(super) fn update_standing(&mut self) {
        let (Some(numbering), log) = (&mut self.numbering, &self.engine.shared().log) else {
            return;
        };
        while let Some((_, complete)) = numbering.uncommitted.pop_front_if(|(change, _)| {
            log.poll_committed(*change, self.id, &self.waker).is_ready()
        }) {
            numbering.standing.committed = complete;
        }
    }
}
