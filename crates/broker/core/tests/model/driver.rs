//! Drives a vhost as the broker would, with a disk of plain collections.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::task::{Poll, Waker};

use arneb_amqp::{Properties, TableBuf, Value};
use arneb_core::{
    Binding, ChannelKey, Config, ConnectionKey, Delivery, Destination, DiskJob, Entry, Got,
    JournalPace, Memory, Message, Millis, Outcome, Policy, PolicySpec, Published, QueueSpec,
    Record, Replayed, SpillPlan, Vhost,
};

pub(crate) struct Driver {
    pub(crate) vhost: Vhost,
    pub(crate) connection: ConnectionKey,
    pub(crate) channel: ChannelKey,
    pub(crate) now: Millis,
    /// The last snapshot, and then the records of each turn that made any
    pub(crate) journal: Vec<Vec<Record>>,
    config: Config,
    /// While a snapshot is being taken, how long the journal was when it began
    snapshot_at: Option<usize>,
    pinned: BTreeSet<u64>,
    /// The entries of each segment, by offset
    segments: BTreeMap<u64, BTreeMap<u64, Entry>>,
    next_segment: u64,
    jobs: VecDeque<DiskJob>,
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
        &number.to_le_bytes(),
    )
    .unwrap()
}

pub(crate) fn number(message: &Message) -> u32 {
    u32::from_le_bytes(message.body().try_into().unwrap())
}

impl Driver {
    pub(crate) fn new() -> Self {
        Self::with_turns_of(Config::default().work_per_turn)
    }

    pub(crate) fn with_turns_of(work_per_turn: usize) -> Self {
        // Three or four entries to a segment.
        let (segment_bytes_max, consumer_timeout_ms) = (200, None);
        let config =
            Config { segment_bytes_max, consumer_timeout_ms, work_per_turn, ..Config::default() };
        let (connection, channel, journal, pinned, segments, jobs) = Default::default();
        let mut driver = Self {
            vhost: Vhost::new("/", config),
            connection,
            channel,
            now: 1,
            journal,
            config,
            snapshot_at: None,
            pinned,
            segments,
            next_segment: 0,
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
        self.journal.extend(Some(mem::take(&mut effects.records)).filter(|it| !it.is_empty()));
        self.jobs.extend(effects.jobs.drain(..));
        effects.garbage.clear();
        self.vhost.check_invariants();
        self.vhost.begin_turn(self.now, JournalPace::KeepingUp);
    }

    fn is_due(&self) -> bool {
        self.vhost.poll_timeout().is_some_and(|at| at <= self.now)
    }

    /// Runs one job, and says whether there was one. A read brings two entries at most
    pub(crate) fn run_job(&mut self) -> bool {
        self.next_turn();
        match self.jobs.pop_front() {
            None => return false,
            Some(DiskJob::Append { segment, mut offset, entries }) => {
                for entry in entries {
                    let mut bytes = Vec::new();
                    entry.encode(&mut bytes);
                    self.segments
                        .entry(segment)
                        .or_default()
                        .insert(offset, Entry::decode(&bytes).unwrap());
                    offset += (Entry::FRAME_BYTES + bytes.len()) as u64;
                }
            }
            Some(DiskJob::Read(read)) => {
                let entries: Vec<_> = self.segments[&read.segment]
                    .range(read.range.clone())
                    .take(2)
                    .map(|(_, it)| it.clone())
                    .collect();
                let next_offset =
                    read.range.start + entries.iter().map(Entry::disk_bytes).sum::<u64>();
                self.vhost.handle_read(&read, entries, next_offset);
            }
            Some(DiskJob::Discard { segment })
                if self.pinned.contains(&segment) || self.snapshot_at.is_some() => {}
            Some(DiskJob::Discard { segment }) => _ = self.segments.remove(&segment).unwrap(),
        }
        true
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
        self.carry_out(self.vhost.plan_spill(u64::MAX));
    }

    pub(crate) fn spill_requeued(&mut self) {
        self.carry_out(self.vhost.plan_requeued_spill(1));
    }

    fn carry_out(&mut self, mut plan: SpillPlan) {
        while self.vhost.spill(&mut plan, &mut self.next_segment).is_pending() {
            self.next_turn();
        }
    }

    pub(crate) fn checkpoint(&mut self) {
        while !self.advance_checkpoint() {}
    }

    /// Begins a checkpoint, or gives one turn to the one that is begun. Says whether it is complete
    pub(crate) fn advance_checkpoint(&mut self) -> bool {
        self.next_turn();
        let Some(begun_at) = self.snapshot_at else {
            self.snapshot_at = Some(self.journal.len());
            self.vhost.begin_snapshot();
            return false;
        };
        let Poll::Ready(snapshot) = self.vhost.poll_snapshot() else { return false };
        while self.run_job() {}
        self.snapshot_at = None;
        self.journal.splice(..begun_at, [snapshot.records().collect()]);
        self.pinned = snapshot.segments().map(|(segment, _)| segment).collect();
        let live: BTreeSet<_> = self.vhost.runs().map(|(_, run)| run.segment()).collect();
        self.segments.retain(|segment, _| live.contains(segment) || self.pinned.contains(segment));
        true
    }

    /// Starts again from the journal, with only the segments of the last checkpoint
    pub(crate) fn crash(&mut self) {
        self.next_turn();
        (self.jobs, self.snapshot_at) = (VecDeque::new(), None);
        self.segments.retain(|segment, _| self.pinned.contains(segment));
        self.vhost = Vhost::new("/", self.config);
        let entry_count = self.journal.len();
        for mut record in self.journal.concat() {
            while let Replayed::AfterRead(again) = self.vhost.replay(record).unwrap() {
                assert!(self.run_job(), "replay waits for nothing");
                record = again;
            }
        }
        self.next_turn();
        assert_eq!(self.journal.len(), entry_count, "replay journals nothing");
        self.vhost.start(false);
        self.connection = self.vhost.connect(Waker::noop().clone());
        self.channel = self.vhost.open_channel(self.connection, 1);
    }

    /// Checks that emptying the vhost leaves nothing behind, in memory or on disk
    pub(crate) fn assert_nothing_leaks(mut self) {
        self.vhost.disconnect(self.connection);
        self.vhost.clear();
        self.settle_down();
        assert!(
            self.snapshot_at.is_some() || self.segments.keys().all(|it| self.pinned.contains(it))
        );
        assert_eq!(self.vhost.memory(), Memory::default());
    }
}
