//! Marks: named numbers that a queue keeps for its clients, as durably as its messages.
//!
//! The stream protocol keeps consumers' offsets and publishers' last ids in them, and MQTT the
//! packets of QoS 2 that are under way. They go with their queue.

use std::ops::Bound;
use std::sync::Arc;

use super::{Vhost, check_limit};
use crate::queue::QueueKey;
use crate::{ConnectionKey, Mark, Record, Refusal};

/// A long name counts as several marks
fn weight_of(name: &str) -> usize {
    1 + name.len() / 128
}

impl Vhost {
    /// Sets a mark, or with `None` removes it, if there is such a queue
    pub fn set_mark(
        &mut self,
        caller: Option<ConnectionKey>,
        queue: &str,
        name: &str,
        value: Option<u128>,
    ) -> Result<(), Refusal> {
        let key = match self.usable_queue(caller, queue) {
            Err(Refusal::NotFound(_)) => return Ok(()),
            found => found?,
        };
        if value.is_some() {
            self.check_room_for_mark(key, name)?;
        }
        self.put_mark(key, name, value);
        Ok(())
    }

    /// A queue's mark of this name or, if `is_prefix`, all whose names begin so
    pub fn marks(
        &self,
        caller: Option<ConnectionKey>,
        queue: &str,
        name: &str,
        is_prefix: bool,
    ) -> Result<Vec<(Arc<str>, u128)>, Refusal> {
        let marks = &self.queues[self.usable_queue(caller, queue)?].marks;
        let from_name = marks.range::<_, str>((Bound::Included(name), Bound::Unbounded));
        let found =
            from_name.take_while(|(it, _)| ***it == *name || is_prefix && it.starts_with(name));
        Ok(found.map(|(name, &value)| (name.clone(), value)).collect())
    }

    /// Whether the publish that has this mark has been made before
    pub(super) fn screen_mark(&mut self, mark: Mark<'_>) -> Result<bool, Refusal> {
        let Ok(key) = self.queue(mark.queue) else { return Ok(false) };
        let Some(&known) = self.queues[key].marks.get(mark.name) else {
            return self.check_room_for_mark(key, mark.name).map(|()| false);
        };
        if known >= mark.value {
            // Its confirm must wait too, since the first one's record may not be committed yet.
            self.put_mark(key, mark.name, Some(known));
        }
        Ok(known >= mark.value)
    }

    fn check_room_for_mark(&self, key: QueueKey, name: &str) -> Result<(), Refusal> {
        let count = if self.queues[key].marks.contains_key(name) { 0 } else { self.mark_count };
        check_limit(count, self.config.mark_count_max, "offsets and other marks in a vhost")
    }

    pub(super) fn put_mark(&mut self, key: QueueKey, name: &str, value: Option<u128>) {
        let queue = &mut self.queues[key];
        let known = queue.marks.get_key_value(name).map(|(name, _)| name.clone());
        self.mark_count -= known.as_deref().map_or(0, weight_of);
        let name = known.unwrap_or_else(|| name.into());
        match value {
            Some(value) => {
                self.mark_count += weight_of(&name);
                queue.marks.insert(name.clone(), value)
            }
            None => queue.marks.remove(&name),
        };
        let (queue, is_kept) = (queue.id, queue.is_kept);
        self.journal(is_kept, || Record::Mark { queue, name, value });
    }

    /// For a queue that is being deleted
    pub(super) fn forget_marks(&mut self, key: QueueKey) {
        self.mark_count -= self.queues[key].marks.keys().map(|it| weight_of(it)).sum::<usize>();
    }
}
