//! The queue of work on segments. Its order is what lets a vhost read what it has just spilled.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use arneb_core::{DiskJob, Frame};
use parking_lot::Mutex;

use super::Reader;
use crate::VhostHandle;
use crate::pressure::Pressure;

pub(super) enum Job {
    /// Weak, since the vhost holds this queue
    Disk(Weak<VhostHandle>, DiskJob),
    Call(Box<dyn FnOnce(&mut Reader<'_>) + Send>),
}

/// `None` once no worker will ever run them
pub(crate) struct Jobs(Mutex<Option<VecDeque<Job>>>);

impl Default for Jobs {
    fn default() -> Self {
        Self(Mutex::new(Some(VecDeque::new())))
    }
}

impl Jobs {
    /// The caller rings the segment worker's bell
    pub(crate) fn submit(
        &self,
        vhost: &Arc<VhostHandle>,
        jobs: impl Iterator<Item = DiskJob>,
        pressure: &Pressure,
    ) {
        let Some(queue) = &mut *self.0.lock() else { return };
        for job in jobs {
            if let DiskJob::Append { frames, .. } = &job {
                pressure.gauges.unspilled_bytes.add(memory_bytes(frames));
            }
            queue.push_back(Job::Disk(Arc::downgrade(vhost), job));
        }
    }

    pub(crate) fn call(&self, work: impl FnOnce(&mut Reader<'_>) + Send + 'static) {
        if let Some(queue) = &mut *self.0.lock() {
            queue.push_back(Job::Call(Box::new(work)));
        }
    }

    pub(crate) fn close(&self) {
        self.0.lock().take();
    }

    pub(crate) fn len(&self) -> usize {
        self.0.lock().as_ref().map_or(0, VecDeque::len)
    }

    /// What the frames take that wait to be appended
    pub(super) fn memory_bytes(&self) -> u64 {
        let bytes = |job: &Job| match job {
            Job::Disk(_, DiskJob::Append { frames, .. }) => memory_bytes(frames),
            _ => 0,
        };
        self.0.lock().iter().flatten().map(bytes).sum()
    }

    pub(super) fn pop(&self) -> Option<Job> {
        self.0.lock().as_mut()?.pop_front()
    }
}

pub(super) fn memory_bytes(frames: &[Frame]) -> u64 {
    frames.iter().map(Frame::memory_bytes).sum()
}
