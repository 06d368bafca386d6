//! A vhost behind its lock, and what happens when that lock is let go.

use std::mem;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;

use arneb_core::{Memory, Millis, Record, Vhost};
use arneb_observer::{HostId, Observer};

use crate::shared::Shared;
use crate::signal::lock;
use crate::storage::Change;

/// One virtual host of a running broker
pub struct Host {
    name: Arc<str>,
    vhost: Mutex<Vhost>,
    shared: Arc<Shared>,
    observer: Option<(Arc<Observer>, HostId)>,
    /// The last journal entry that declared, deleted, bound or purged anything here
    topology_index: AtomicU64,
    /// Once set, under the lock, nothing more is journalled: another vhost may take the name
    is_deleted: AtomicBool,
    /// Copies of what the vhost would answer, so that the workers need not lock it to ask
    pub(crate) tail_bytes: AtomicU64,
    pub(crate) timeout_at: AtomicU64,
    pub(crate) awaits_commit: AtomicBool,
}

impl Host {
    pub(crate) fn new(
        mut vhost: Vhost,
        shared: Arc<Shared>,
        observer: Option<&Arc<Observer>>,
    ) -> Arc<Self> {
        if observer.is_some() {
            vhost.start_observing();
        }
        Arc::new(Self {
            name: vhost.name().clone(),
            vhost: Mutex::new(vhost),
            shared,
            observer: observer.map(|observer| (observer.clone(), observer.add_host())),
            topology_index: AtomicU64::new(0),
            is_deleted: AtomicBool::new(false),
            tail_bytes: AtomicU64::new(0),
            timeout_at: AtomicU64::new(Millis::MAX),
            awaits_commit: AtomicBool::new(false),
        })
    }

    /// Its name
    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    /// What the broker's observer calls it
    pub fn observed_as(&self) -> Option<HostId> {
        self.observer.as_ref().map(|&(_, id)| id)
    }

    /// Locks the vhost. Every client of it waits meanwhile, so do little, and never await
    #[inline]
    pub fn turn(self: &Arc<Self>) -> Turn<'_> {
        let now = self.shared.now();
        let mut vhost = lock(&self.vhost);
        vhost.begin_turn(now);
        vhost.set_wall_offset(self.shared.clock.wall_offset_ms());
        vhost.set_journal_behind(self.shared.pressure.is_journal_behind());
        Turn { host: self, memory: vhost.memory(), vhost: Some(vhost) }
    }

    /// What must be committed before a client is told that something durable exists or is gone
    pub(crate) fn topology_index(&self) -> u64 {
        self.topology_index.load(SeqCst)
    }

    pub(crate) fn is_deleted(&self) -> bool {
        self.is_deleted.load(SeqCst)
    }

    pub(crate) fn delete(self: &Arc<Self>) {
        let mut turn = self.turn();
        self.is_deleted.store(true, SeqCst);
        turn.clear();
    }
}

/// Sole use of a [`Vhost`]. When it ends, all that was done in it is journalled as one entry
pub struct Turn<'a> {
    host: &'a Arc<Host>,
    /// `None` once it has ended
    vhost: Option<MutexGuard<'a, Vhost>>,
    /// At its start
    memory: Memory,
}

/// What a turn left for the disk
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Receipt {
    /// Of its journal entry; zero if it needed none
    pub(crate) index: u64,
    /// How much it added to the journal and to backlogs
    pub(crate) added_bytes: u64,
}

impl Turn<'_> {
    #[inline]
    pub(crate) fn end(mut self) -> Receipt {
        self.carry_out_effects()
    }

    fn carry_out_effects(&mut self) -> Receipt {
        let Some(mut vhost) = self.vhost.take() else { return Receipt::default() };
        let (host, shared) = (self.host, &*self.host.shared);
        let memory = vhost.memory();
        let mut receipt = Receipt {
            index: 0,
            added_bytes: memory.tail_bytes.saturating_sub(self.memory.tail_bytes),
        };

        // The journal and the segment jobs must be in the order of the turns, so this is locked.
        let effects = vhost.effects();
        let wakers = mem::take(&mut effects.wakers);
        let notices = mem::take(&mut effects.notices);
        if !effects.observations.is_empty()
            && let Some((observer, id)) = &host.observer
        {
            observer.submit(*id, &mut effects.observations);
        }
        let has_jobs = !effects.jobs.is_empty();
        if has_jobs {
            shared.jobs.submit(host, effects.jobs.drain(..), &shared.pressure);
        }
        let records = mem::take(&mut effects.records);
        if !records.is_empty() && !host.is_deleted() {
            let changes_topology = records.iter().any(Record::changes_topology);
            // Before the entry exists, or its commit could be missed.
            host.awaits_commit.store(vhost.awaits_commit(), SeqCst);
            let change = Change::Vhost { name: host.name.clone(), records: records.into() };
            let (index, bytes) = shared.log.append(change, &shared.pressure);
            receipt = Receipt { index, added_bytes: receipt.added_bytes + bytes };
            vhost.handle_journalled(index);
            if changes_topology {
                host.topology_index.store(index, SeqCst);
            }
        }
        let held_bytes = |memory: Memory| memory.front_bytes + memory.held_bytes;
        shared.pressure.held_bytes.change(held_bytes(self.memory), held_bytes(memory));
        if memory.tail_bytes != self.memory.tail_bytes {
            shared.pressure.tail_bytes.change(self.memory.tail_bytes, memory.tail_bytes);
            host.tail_bytes.store(memory.tail_bytes, SeqCst);
        }
        let timeout_at = vhost.poll_timeout().unwrap_or(Millis::MAX);
        let timeout_moved = timeout_at != host.timeout_at.load(SeqCst);
        if timeout_moved {
            host.timeout_at.store(timeout_at, SeqCst);
        }
        drop(vhost);

        wakers.into_iter().for_each(Waker::wake);
        notices.iter().for_each(|notice| {
            tracing::warn!("{}", notice.to_string().replace(char::is_control, "?"))
        });
        if receipt.index != 0 {
            shared.ring_for_changes();
        }
        if has_jobs || memory.tail_bytes > self.memory.tail_bytes && shared.pressure.must_spill() {
            shared.bells.segments.ring();
        }
        // Memory can fill faster than the monitor looks, so each further MiB near the limit is told.
        let is_filling = held_bytes(memory) >> 20 > held_bytes(self.memory) >> 20
            && shared.pressure.message_bytes() > shared.pressure.memory_bytes_max / 4;
        if is_filling || timeout_moved && timeout_at < shared.monitor_at.load(SeqCst) {
            shared.bells.monitor.ring();
        }
        receipt
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() && self.vhost.is_some() {
            // Half a change must reach neither the journal nor a client. A restart is safe.
            std::process::abort();
        }
        self.carry_out_effects();
    }
}

impl Deref for Turn<'_> {
    type Target = Vhost;

    #[inline]
    fn deref(&self) -> &Vhost {
        self.vhost.as_ref().expect("the turn has not ended")
    }
}

impl DerefMut for Turn<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Vhost {
        self.vhost.as_mut().expect("the turn has not ended")
    }
}
