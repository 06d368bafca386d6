//! A vhost behind its lock, and what happens when that lock is let go.

use std::mem;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Poll, Waker};
use std::time::Instant;

use arneb_core::{ChangeNumber, Config, Memory, Millis, Record, Vhost};
use arneb_format::Change;
use arneb_observer::{Observer, VhostId};
use parking_lot::{Mutex, MutexGuard, RwLockReadGuard};

use crate::shared::Shared;

/// What a vhost's timers, tasks and held letters may put ahead of its clients' confirms
const UNPROMPTED_BYTES_MAX: u64 = 1 << 20;

/// One virtual host of a running engine. Its public methods return copies
pub struct VhostHandle {
    name: Arc<str>,
    /// This mutex is fair in the end, so a request that takes many turns starves no other
    state: Mutex<State>,
    shared: Arc<Shared>,
    observer: Option<(Arc<Observer>, VhostId)>,
    /// Set when the next turn has to take up `config`, `tracing_node`, `is_deleted` or `Shared::is_stopping`.
    /// Whoever changes those holds other locks, and so must not wait for this vhost's
    has_news: AtomicBool,
    config: Mutex<Config>,
    /// As for [`Vhost::set_tracing`]
    tracing_node: Mutex<Option<Arc<str>>>,
    /// Once set, nothing more is journalled: another vhost may take the name
    is_deleted: AtomicBool,
    /// The last change that declared, deleted, bound or purged anything here
    topology_change: AtomicU64,
    /// Copies of what the vhost would answer, so that the workers need not lock it to ask
    pub(crate) tail_bytes: AtomicU64,
    pub(crate) timeout_at: AtomicU64,
    /// The publishes that have been acked, which happens outside any turn
    pub(crate) confirmed_count: Arc<AtomicU64>,
}

struct State {
    vhost: Vhost,
    /// The value of `Shared::gate` in the last turn
    snapshot_count: u64,
    is_cleared: bool,
    /// Whether it is in `Shared::awaiting_commit`
    awaits_commit: bool,
    /// What its unprompted turns have added to the journal since all of theirs was last committed
    unprompted: Receipt,
}

impl VhostHandle {
    /// `snapshot_count` is the value of `Shared::gate`, which the caller holds
    pub(crate) fn new(
        mut vhost: Vhost,
        config: Config,
        snapshot_count: u64,
        shared: Arc<Shared>,
        observer: Option<&Arc<Observer>>,
    ) -> Arc<Self> {
        if observer.is_some() {
            vhost.start_observing();
        }
        Arc::new(Self {
            name: vhost.name().clone(),
            state: Mutex::new(State {
                vhost,
                snapshot_count,
                is_cleared: false,
                awaits_commit: false,
                unprompted: Receipt::default(),
            }),
            shared,
            observer: observer.map(|observer| (observer.clone(), observer.add_vhost())),
            has_news: AtomicBool::new(true),
            confirmed_count: Arc::default(),
            config: config.into(),
            tracing_node: Mutex::default(),
            is_deleted: AtomicBool::new(false),
            topology_change: AtomicU64::new(0),
            tail_bytes: AtomicU64::new(0),
            timeout_at: AtomicU64::new(Millis::MAX),
        })
    }

    /// Its name
    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    /// What the engine's observer calls it
    pub fn observed_as(&self) -> Option<VhostId> {
        self.observer.as_ref().map(|&(_, id)| id)
    }

    /// Locks the vhost for `request`, which names it in the log if it is slow. Hold no other lock
    #[inline]
    pub(crate) fn turn(self: &Arc<Self>, request: &'static str) -> Turn<'_> {
        let shared = &*self.shared;
        let mut state = self.state.lock();
        let (gate, began, memory) = (shared.gate.read(), Instant::now(), state.vhost.memory());
        if mem::replace(&mut state.snapshot_count, *gate) != *gate {
            state.vhost.begin_snapshot();
        }
        if state.unprompted.added_bytes > 0 && state.unprompted.change <= shared.log.committed() {
            state.unprompted = Receipt::default();
        }
        let is_ahead = state.unprompted.added_bytes >= UNPROMPTED_BYTES_MAX;
        state.vhost.begin_turn(shared.now(), shared.pressure.journal_pace(is_ahead));
        state.vhost.set_wall_offset(shared.clock.wall_offset_ms());
        if self.has_news.load(SeqCst) {
            self.take_news(&mut state);
        }
        if state.awaits_commit {
            state.vhost.handle_commit(shared.log.committed());
        }
        state.vhost.set_shortage(shared.pressure.shortage());
        let locks = Some((gate, state));
        Turn { handle: self, locks, memory, began, request, is_unprompted: false }
    }

    /// As [`Self::turn`], for work that no client can be made to wait for, so that it paces itself
    pub(crate) fn unprompted_turn(self: &Arc<Self>, request: &'static str) -> Turn<'_> {
        let mut turn = self.turn(request);
        turn.is_unprompted = true;
        turn
    }

    /// Takes turns until a resumable request is ready. This blocks
    pub(crate) fn finish<T>(
        self: &Arc<Self>,
        request: &'static str,
        mut work: impl FnMut(&mut Vhost) -> Poll<T>,
    ) -> T {
        loop {
            if let Poll::Ready(answer) = work(&mut self.turn(request)) {
                return answer;
            }
        }
    }

    #[cold]
    fn take_news(&self, state: &mut State) {
        self.has_news.store(false, SeqCst);
        state.vhost.configure(*self.config.lock());
        state.vhost.set_tracing(self.tracing_node.lock().clone());
        if self.shared.is_stopping.load(SeqCst) {
            state.vhost.stop();
        }
        if self.is_deleted() && !mem::replace(&mut state.is_cleared, true) {
            state.vhost.clear();
        }
    }

    /// What must be committed before a client is told that something durable exists or is gone
    pub(crate) fn topology_change(&self) -> ChangeNumber {
        ChangeNumber(self.topology_change.load(SeqCst))
    }

    pub(crate) fn is_deleted(&self) -> bool {
        self.is_deleted.load(SeqCst)
    }

    /// Takes effect with the next turn, as does [`Self::delete`]
    pub(crate) fn configure(&self, config: Config) {
        *self.config.lock() = config;
        self.tell_news();
    }

    /// Whether its publishes and deliveries are copied to `amq.rabbitmq.trace`
    pub fn is_traced(&self) -> bool {
        self.tracing_node.lock().is_some()
    }

    pub(crate) fn set_tracing(&self, node: Option<Arc<str>>) {
        *self.tracing_node.lock() = node;
        self.tell_news();
    }

    /// Call it under the log's lock, as the edit that deletes the vhost is appended
    pub(crate) fn delete(&self) {
        self.is_deleted.store(true, SeqCst);
        self.tell_news();
    }

    pub(crate) fn tell_news(&self) {
        self.has_news.store(true, SeqCst);
    }
}

/// A client can still have published in the moment after its vhost was deleted and emptied
impl Drop for VhostHandle {
    fn drop(&mut self) {
        self.shared.pressure.gauges.follow(self.state.get_mut().vhost.memory(), Memory::default());
    }
}

/// Sole use of a [`Vhost`]. When it ends, all that was done in it becomes one change
pub(crate) struct Turn<'a> {
    handle: &'a Arc<VhostHandle>,
    /// `None` once it has ended
    locks: Option<(RwLockReadGuard<'a, u64>, MutexGuard<'a, State>)>,
    /// At its start
    memory: Memory,
    began: Instant,
    pub(crate) request: &'static str,
    is_unprompted: bool,
}

/// What a turn left for the disk
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Receipt {
    /// [`ChangeNumber::NONE`] if it changed nothing that is durable
    pub(crate) change: ChangeNumber,
    /// How much it added to the journal, and to what may have to be spilled
    pub(crate) added_bytes: u64,
}

impl Turn<'_> {
    #[inline]
    pub(crate) fn end(mut self) -> Receipt {
        self.carry_out_effects()
    }

    fn carry_out_effects(&mut self) -> Receipt {
        let Some((gate, mut state)) = self.locks.take() else { return Receipt::default() };
        let (handle, shared) = (self.handle, &*self.handle.shared);
        if shared.checks_invariants {
            state.vhost.check_invariants();
        }
        // Changes, jobs and observations must be in the order of the turns, so the lock is still held.
        let effects = state.vhost.effects();
        let (wakers, notices) = (mem::take(&mut effects.wakers), mem::take(&mut effects.notices));
        let (records, garbage) = (mem::take(&mut effects.records), mem::take(&mut effects.garbage));
        if !effects.observations.is_empty()
            && let Some((observer, id)) = &handle.observer
        {
            observer.submit(*id, &mut effects.observations);
        }
        if !effects.federated.is_empty() {
            shared.bulletins.post_federated(&handle.name, mem::take(&mut effects.federated));
        }
        if !effects.announcements.is_empty() {
            shared.post(mem::take(&mut effects.announcements));
        }
        let has_jobs = !effects.jobs.is_empty();
        if has_jobs {
            shared.jobs.submit(handle, effects.jobs.drain(..), &shared.pressure);
        }
        // Before the change exists, or its commit could be missed.
        if state.awaits_commit != state.vhost.awaits_commit() {
            self.toggle_awaiting_commit(&mut state);
        }
        let mut receipt = self.append(records, &mut state.vhost);
        if self.is_unprompted && receipt.added_bytes > 0 {
            let added_bytes = state.unprompted.added_bytes + receipt.added_bytes;
            state.unprompted = Receipt { added_bytes, ..receipt };
        }
        let memory = state.vhost.memory();
        let spillable_bytes = |it: Memory| it.tail_bytes + it.front_bytes + it.delivered_bytes;
        receipt.added_bytes += spillable_bytes(memory).saturating_sub(spillable_bytes(self.memory));
        let must_ring_monitor = self.publish_state(&state.vhost);
        drop((gate, state));

        if shared.commit.is_serving() {
            shared.turn_timer.record(&handle.name, self.request, self.began.elapsed());
        }
        wakers.into_iter().for_each(Waker::wake);
        for notice in notices {
            tracing::warn!("{}", notice.to_string().replace(char::is_control, "?"));
        }
        if receipt.change != ChangeNumber::NONE {
            shared.commit.handle_append(&shared.bells);
        }
        if has_jobs || shared.pressure.must_spill(self.memory, memory) {
            shared.bells.segments.ring();
        }
        if !garbage.is_empty() {
            shared.garbage.lock().extend(garbage);
            shared.bells.checkpointer.ring();
        }
        if must_ring_monitor {
            shared.bells.monitor.ring();
        }
        receipt
    }

    fn append(&self, records: Vec<Record>, vhost: &mut Vhost) -> Receipt {
        let (handle, shared) = (self.handle, &*self.handle.shared);
        if records.is_empty() {
            return Receipt::default();
        }
        let changes_topology = records.iter().any(Record::changes_topology);
        let change = Change::Vhost { name: handle.name.clone(), records };
        let Some(appended) = shared.log.append(change, &shared.pressure, || !handle.is_deleted())
        else {
            // A client may be told of it only once the vhost's deletion is committed.
            return Receipt { change: shared.log.last(), added_bytes: 0 };
        };
        vhost.handle_journalled(appended.number);
        if changes_topology {
            handle.topology_change.store(appended.number.0, SeqCst);
        }
        Receipt { change: appended.number, added_bytes: appended.bytes }
    }

    #[cold]
    fn toggle_awaiting_commit(&self, state: &mut State) {
        let mut awaiting = self.handle.shared.awaiting_commit.lock();
        state.awaits_commit = !state.awaits_commit;
        match state.awaits_commit {
            true => awaiting.push(Arc::downgrade(self.handle)),
            false => awaiting.retain(|other| other.as_ptr() != Arc::as_ptr(self.handle)),
        }
    }

    /// Updates what the workers know of the vhost, and says whether the monitor must look at once
    fn publish_state(&self, vhost: &Vhost) -> bool {
        let (handle, pressure) = (self.handle, &self.handle.shared.pressure);
        let (before, after) = (self.memory, vhost.memory());
        pressure.gauges.follow(before, after);
        if after.tail_bytes != before.tail_bytes {
            handle.tail_bytes.store(after.tail_bytes, SeqCst);
        }
        let timeout_at = vhost.poll_timeout().unwrap_or(Millis::MAX);
        let has_timeout_moved = timeout_at != handle.timeout_at.load(SeqCst);
        if has_timeout_moved {
            handle.timeout_at.store(timeout_at, SeqCst);
        }
        // Memory can fill faster than the monitor looks, so each further MiB near the limit is told.
        let is_filling = after.unsettled_bytes >> 20 > before.unsettled_bytes >> 20
            && pressure.unsettled_bytes() > pressure.budget.unsettled_bytes_max / 2;
        is_filling || has_timeout_moved && timeout_at < handle.shared.monitor_at.load(SeqCst)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() && self.locks.is_some() {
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
        &self.locks.as_ref().expect("the turn has not ended").1.vhost
    }
}

impl DerefMut for Turn<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Vhost {
        &mut self.locks.as_mut().expect("the turn has not ended").1.vhost
    }
}
