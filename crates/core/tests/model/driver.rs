//! Drives a vhost as the broker would, with a disk of plain collections.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::task::{Poll, Waker};

use arneb_amqp::{Properties, TableBuf, Value};
use arneb_core::{
    Binding, ChannelKey, Config, ConnectionKey, Delivery, Destination, DiskJob, Entry, Got, Memory,
    Message, Millis, QueueSpec, Record, Replayed, Vhost,
};

pub(crate) struct Driver {
    pub(crate) vhost: Vhost,
    pub(crate) connection: ConnectionKey,
    pub(crate) channel: ChannelKey,
    pub(crate) now: Millis,
    /// The last snapshot and the records since, each as it would be stored
    records: Vec<Vec<u8>>,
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
    fn new_vhost() -> Vhost {
        // Three or four entries to a segment.
        Vhost::new(
            "/",
            Config { segment_bytes_max: 200, consumer_timeout_ms: None, ..Config::default() },
        )
    }

    pub(crate) fn new() -> Self {
        let (connection, channel, records, pinned, segments, jobs) = Default::default();
        let mut driver = Self {
            vhost: Self::new_vhost(),
            connection,
            channel,
            now: 1,
            records,
            pinned,
            segments,
            next_segment: 0,
            jobs,
        };
        driver.crash();
        driver
    }

    pub(crate) fn queue(&mut self, name: &str, arguments: &[(&str, Value<'_>)]) {
        let arguments: TableBuf = arguments.iter().copied().collect();
        let spec =
            QueueSpec { name: name.into(), durable: true, arguments, ..QueueSpec::default() };
        self.vhost.declare_queue(None, spec, false).unwrap();
    }

    pub(crate) fn send(&mut self, message: Message) {
        self.vhost.publish(self.channel, message, false).unwrap();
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
        self.records
            .extend(effects.records.drain(..).map(|record| postcard::to_stdvec(&record).unwrap()));
        self.jobs.extend(effects.jobs.drain(..));
        self.vhost.begin_turn(self.now);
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
            Some(DiskJob::Discard { segment }) if self.pinned.contains(&segment) => {}
            Some(DiskJob::Discard { segment }) => _ = self.segments.remove(&segment).unwrap(),
        }
        true
    }

    /// Runs the disk and the timers until nothing is due
    pub(crate) fn settle_down(&mut self) {
        while self.run_job() || self.vhost.poll_timeout().is_some_and(|at| at <= self.now) {
            self.vhost.handle_timeout();
        }
    }

    pub(crate) fn get(&mut self, queue: &str, no_ack: bool) -> Option<Delivery> {
        loop {
            match self.vhost.get(self.channel, queue, no_ack, Waker::noop()).map(Result::unwrap) {
                Poll::Ready(Got::Message(delivery, _)) => return Some(delivery),
                Poll::Ready(Got::Empty) => return None,
                Poll::Pending => assert!(self.run_job(), "a get waits for nothing"),
            }
        }
    }

    pub(crate) fn drain(&mut self, queue: &str) -> Vec<u32> {
        std::iter::from_fn(|| self.get(queue, true))
            .map(|delivery| number(&delivery.message))
            .collect()
    }

    pub(crate) fn spill(&mut self) {
        self.vhost.spill(u64::MAX, &mut self.next_segment);
    }

    pub(crate) fn spill_requeued(&mut self) {
        self.vhost.spill_requeued(1, &mut self.next_segment);
    }

    pub(crate) fn checkpoint(&mut self) {
        while self.run_job() {}
        let snapshot = self.vhost.snapshot();
        self.records =
            snapshot.records.iter().map(|record| postcard::to_stdvec(record).unwrap()).collect();
        self.pinned = snapshot.segments.iter().map(|&(segment, _)| segment).collect();
        let live: BTreeSet<_> = self.vhost.runs().map(|(_, run)| run.segment()).collect();
        self.segments.retain(|segment, _| live.contains(segment));
    }

    /// Starts again from the records, with only the segments of the last checkpoint
    pub(crate) fn crash(&mut self) {
        self.next_turn();
        self.jobs.clear();
        self.segments.retain(|segment, _| self.pinned.contains(segment));
        self.vhost = Self::new_vhost();
        for bytes in self.records.clone() {
            let mut record: Record = postcard::from_bytes(&bytes).unwrap();
            while let Replayed::AfterRead(again) = self.vhost.replay(record).unwrap() {
                assert!(self.run_job(), "replay waits for nothing");
                record = again;
            }
        }
        assert_eq!(self.vhost.effects().records, [], "replay journals nothing");
        self.vhost.begin_turn(self.now);
        self.vhost.start(false);
        self.connection = self.vhost.connect(Waker::noop().clone());
        self.channel = self.vhost.open_channel(self.connection, 1);
    }

    /// Checks that emptying the vhost leaves nothing behind, in memory or on disk
    pub(crate) fn assert_nothing_leaks(mut self) {
        self.vhost.disconnect(self.connection);
        self.vhost.clear();
        while self.run_job() {}
        assert_eq!(self.vhost.memory(), Memory::default());
        assert!(self.segments.keys().all(|segment| self.pinned.contains(segment)));
    }
}
