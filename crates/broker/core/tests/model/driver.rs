//! Drives a vhost as the broker would, on a disk of plain collections.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::task::{Poll, Waker};

use arneb_amqp::{Properties, TableBuf, Value};
use arneb_core::{
    Binding, ChannelKey, Config, ConnectionKey, Delivery, Destination, DiskJob, Got, Intention,
    JournalPace, Ledger, Loader, Memory, Message, Millis, Outcome, Policy, PolicySpec, Published,
    QueueSpec, Record, Replayed, SpillPlan, Spools, StoredContent, StoredEntry, Vhost,
};

use crate::disk::Disk;

pub(crate) struct Driver {
    pub(crate) vhost: Vhost,
    pub(crate) connection: ConnectionKey,
    pub(crate) channel: ChannelKey,
    pub(crate) now: Millis,
    /// The last snapshot, and then the records of each turn that made any
    pub(crate) journal: Vec<Vec<Record>>,
    pub(crate) pace: JournalPace,
    pub(crate) disk: Disk,
    pub(crate) ledger: Arc<Ledger>,
    config: Config,
    /// While a snapshot is being taken: how long the journal was when it began, and the discards
    snapshot: Option<(usize, Vec<DiskJob>)>,
    /// What the last checkpoint has kept
    checkpointed: Disk,
    spools: Spools,
    loader: Loader,
    jobs: VecDeque<DiskJob>,
}

/// Every other body is large enough to be evicted
pub(crate) fn body_len(number: u32) -> usize {
    if number.is_multiple_of(2) { 4 } else { 300 }
}

pub(crate) fn message(
    exchange: &str,
    key: &str,
    properties: Properties<'_>,
    number: u32,
) -> Message {
    Message::new(
        exchange.as_bytes(),
        key.as_bytes(),
        &properties,
        &properties.to_vec(),
        &number.to_le_bytes().repeat(body_len(number) / 4),
    )
    .unwrap()
}

pub(crate) fn number(message: &Message) -> u32 {
    let number = u32::from_le_bytes(*message.body().first_chunk().unwrap());
    assert_eq!(message.body(), number.to_le_bytes().repeat(body_len(number) / 4));
    number
}

/// A journal keeps only bytes, so its records share no message with a vhost
fn copy_of(mut record: Record) -> Record {
    let unshare =
        |message: &mut Message| *message = Message::from_bytes(message.as_bytes()).unwrap();
    match &mut record {
        Record::Enqueue { message, .. } => unshare(message),
        Record::Resident {
            entry: StoredEntry { content: StoredContent::Inline(message), .. },
            ..
        } => unshare(message),
        Record::Intend { steps, .. } => Arc::make_mut(steps).iter_mut().for_each(|step| {
            if let Intention::Publish { message, .. } = step {
                unshare(message)
            }
        }),
        _ => {}
    }
    record
}

impl Driver {
    pub(crate) fn new() -> Self {
        Self::with_turns_of(Config::default().work_per_turn)
    }

    pub(crate) fn with_turns_of(work_per_turn: usize) -> Self {
        Self::with(Config { work_per_turn, ..Self::config() })
    }

    pub(crate) fn config() -> Config {
        // Three or four entries to a run.
        Config { run_bytes_max: 700, consumer_timeout_ms: None, ..Config::default() }
    }

    pub(crate) fn with(config: Config) -> Self {
        let (connection, channel, pace, disk, checkpointed, jobs) = Default::default();
        let ledger = Arc::<Ledger>::default();
        let mut driver = Self {
            vhost: Vhost::new("/", config, ledger.clone()),
            connection,
            channel,
            now: 1,
            journal: vec![Vec::new()],
            pace,
            disk,
            config,
            snapshot: None,
            checkpointed,
            spools: Spools::new(ledger.clone(), 0),
            loader: Loader::new(ledger.clone()),
            ledger,
            jobs,
        };
        driver.crash();
        driver
    }

    /// Takes turns until a resumable request is ready
    pub(crate) fn finish<T>(&mut self, mut request: impl FnMut(&mut Vhost) -> Poll<T>) -> T {
        loop {
            if let Poll::Ready(answer) = request(&mut self.vhost) {
                return answer;
            }
            let is_spent = self.vhost.is_turn_spent();
            if !self.run_job() && !is_spent {
                assert!(self.is_due(), "a request waits for nothing");
                self.vhost.handle_timeout();
            }
        }
    }

    pub(crate) fn settle(&mut self, tag: u64, multiple: bool, outcome: Outcome) {
        let channel = self.channel;
        self.finish(|vhost| vhost.settle(channel, tag, multiple, outcome)).unwrap();
    }

    pub(crate) fn set_policy(&mut self, spec: PolicySpec) {
        self.vhost.set_policies(&[Policy::new(spec).unwrap()]).unwrap();
        self.settle_down();
    }

    pub(crate) fn queue(&mut self, name: &str, arguments: &[(&str, Value<'_>)]) {
        let arguments: TableBuf = arguments.iter().copied().collect();
        let spec =
            QueueSpec { name: name.into(), durable: true, arguments, ..QueueSpec::default() };
        self.vhost.declare_queue(None, spec, false).unwrap();
    }

    pub(crate) fn send(&mut self, message: Message) -> Published {
        let channel = self.channel;
        match self.vhost.publish(channel, message, false).unwrap() {
            Poll::Ready(published) => published,
            Poll::Pending => self.finish(|vhost| vhost.finish_publish(channel)),
        }
    }

    pub(crate) fn bind_queue(
        &mut self,
        queue: &str,
        exchange: &str,
        key: &str,
        arguments: TableBuf,
    ) {
        let (source, destination) = (exchange.into(), Destination::Queue(queue.into()));
        let binding = Binding { source, destination, routing_key: key.into(), arguments };
        self.vhost.bind(None, binding).unwrap();
    }

    /// Ends the turn, and begins the next; the disk's jobs are only queued
    pub(crate) fn next_turn(&mut self) {
        let effects = self.vhost.effects();
        let records = Vec::from_iter(mem::take(&mut effects.records).into_iter().map(copy_of));
        self.journal.extend(Some(records).filter(|it| !it.is_empty()));
        self.jobs.extend(effects.jobs.drain(..));
        effects.garbage.clear();
        self.vhost.check_invariants();
        self.vhost.begin_turn(self.now, self.pace);
    }

    fn is_due(&self) -> bool {
        self.vhost.poll_timeout().is_some_and(|at| at <= self.now)
    }

    /// Runs one job, and says whether there was one
    pub(crate) fn run_job(&mut self) -> bool {
        self.next_turn();
        let job = self.jobs.pop_front();
        let had_job = job.map(|job| self.run(job)).is_some();
        self.loader.forget_unused();
        self.disk.apply(self.ledger.take_hold_changes());
        had_job
    }

    fn run(&mut self, job: DiskJob) {
        match job {
            DiskJob::Append { address, frames } => self.disk.append(address, &frames),
            DiskJob::Read(read) => {
                let (entries, next_offset) = self.disk.read(read.span, &mut self.loader);
                self.vhost.handle_read(&read, entries, next_offset);
            }
            DiskJob::Load(load) => {
                let messages = load.spans().map(|span| self.disk.load(span, &mut self.loader));
                self.vhost.handle_load(&load, messages.collect());
            }
            DiskJob::Discard { .. } if let Some((_, deferred)) = &mut self.snapshot => {
                deferred.push(job)
            }
            DiskJob::Discard { span, has_references } => {
                self.disk.apply(self.ledger.take_hold_changes());
                self.disk.discard(span, has_references);
            }
        }
    }

    /// Runs the disk and the timers until nothing is due
    pub(crate) fn settle_down(&mut self) {
        while self.run_job() || self.is_due() {
            self.vhost.handle_timeout();
        }
    }

    pub(crate) fn get(&mut self, queue: &str, no_ack: bool) -> Option<Delivery> {
        let channel = self.channel;
        match self.finish(|vhost| vhost.get(channel, queue, no_ack, Waker::noop())).unwrap() {
            Got::Message(delivery, _) => Some(delivery),
            Got::Empty => None,
        }
    }

    pub(crate) fn ready_count(&self, queue: &str) -> u64 {
        self.vhost.queue_info(queue).unwrap().ready_count
    }

    pub(crate) fn drain(&mut self, queue: &str) -> Vec<u32> {
        std::iter::from_fn(|| self.get(queue, true))
            .map(|delivery| number(&delivery.message))
            .collect()
    }

    pub(crate) fn spill(&mut self) {
        self.carry_out(self.vhost.plan_tail_spill(u64::MAX));
    }

    pub(crate) fn spill_fronts(&mut self, with_entries: bool) {
        self.carry_out(self.vhost.plan_front_spill(with_entries));
    }

    pub(crate) fn evict_deliveries(&mut self) {
        self.next_turn();
        self.carry_out(self.vhost.plan_eviction(0));
    }

    pub(crate) fn carry_out(&mut self, mut plan: SpillPlan) {
        while self.vhost.spill(&mut plan, &mut self.spools).is_pending() {
            self.next_turn();
        }
    }

    pub(crate) fn checkpoint(&mut self) {
        while !self.advance_checkpoint() {}
    }

    /// Begins a checkpoint, or gives one turn to the one that is begun. Says whether it is complete
    pub(crate) fn advance_checkpoint(&mut self) -> bool {
        self.next_turn();
        if self.snapshot.is_none() {
            self.snapshot = Some((self.journal.len(), Vec::new()));
            self.vhost.begin_snapshot();
            return false;
        }
        let Poll::Ready(snapshot) = self.vhost.poll_snapshot() else { return false };
        self.next_turn();
        let mut jobs = Vec::new();
        let spools = snapshot.store_shared(&mut self.spools, &mut jobs);
        self.jobs.extend(jobs);
        while self.run_job() {}
        self.checkpointed = self.disk.copy_of(&spools);
        let (begun_at, deferred) = self.snapshot.take().unwrap();
        self.jobs.extend(deferred);
        self.journal.splice(..begun_at, [snapshot.records().map(copy_of).collect()]);
        true
    }

    /// Starts again from the journal, with only what the last checkpoint has kept of the disk
    pub(crate) fn crash(&mut self) {
        self.next_turn();
        (self.jobs, self.snapshot, self.ledger) = Default::default();
        self.vhost = Vhost::new("/", self.config, self.ledger.clone());
        (self.disk, self.loader) = (self.checkpointed.clone(), Loader::new(self.ledger.clone()));
        let journal = self.journal.clone();
        journal[0].iter().for_each(|record| self.replay(copy_of(record.clone())));
        let runs = Vec::from_iter(self.vhost.runs().map(|(_, run)| run.span()));
        let first_unused = self.disk.restore_holds(&runs, self.ledger.take_hold_changes());
        self.spools = Spools::new(self.ledger.clone(), first_unused);
        journal[1..].concat().into_iter().for_each(|record| self.replay(copy_of(record)));
        self.next_turn();
        assert_eq!(self.journal.len(), journal.len(), "replay journals nothing");
        self.vhost.start(false);
        self.connection = self.vhost.connect(Waker::noop().clone());
        self.channel = self.vhost.open_channel(self.connection, 1);
    }

    fn replay(&mut self, mut record: Record) {
        while let Replayed::AfterRead(again) = self.vhost.replay(record).unwrap() {
            assert!(self.run_job(), "replay waits for nothing");
            while self.run_job() {}
            record = again;
        }
    }

    /// Checks that emptying the vhost leaves nothing behind, in memory or on disk
    pub(crate) fn assert_nothing_leaks(mut self) {
        while self.snapshot.is_some() && !self.advance_checkpoint() {}
        self.vhost.disconnect(self.connection);
        self.vhost.clear();
        self.settle_down();
        assert_eq!((self.vhost.memory(), self.disk.bytes()), (Memory::default(), 0));
        assert_eq!(self.ledger.transaction_bytes(), 0);
    }
}
