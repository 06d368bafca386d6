use std::collections::VecDeque;

use arneb_amqp::{Table, Value};

use super::{Backlog, Fetch, FetchPlanner, Loaded, Order, Run};
use crate::arguments::{parse_age, show, type_name, unacceptable};
use crate::effects::List;
use crate::entry::Presence;
use crate::memory::Holder;
use crate::message::strings;
use crate::{Effects, Entry, Memory, Millis, Read, Span};

/// One consumer's place in a stream
#[derive(Debug, Default)]
pub(crate) struct Cursor {
    /// Nothing below this number or before this time is wanted
    next_seq: u64,
    not_before: Millis,
    /// The values of `x-stream-filter-value` that are wanted; all, if there are none
    filter: Vec<Box<[u8]>>,
    wants_unfiltered: bool,
    /// Read from disk, and not handed out yet
    buffer: VecDeque<Entry>,
    /// The frames that were last read
    last_read: Option<Span>,
    /// How many reads it has had. Each is twice the last, since many consumers want only a little
    read_count: u8,
    /// Whether it was started from where the stream ended, and not from an offset or a time
    has_started_at_end: bool,
    /// Whether [`Self::next`] has last found that nothing more is committed
    pub(crate) has_found_end: bool,
    /// Whether it is among the vhost's waiting or postponed readers
    pub(crate) awaits_read: bool,
}

/// What a [`Cursor`] has for its consumer
pub(crate) enum Next {
    Entry(Entry),
    /// Something has to be read first
    Unread,
    /// Nothing more is committed
    End,
}

impl Cursor {
    /// Starts where a consumer's arguments say, in a stream whose next message will be `end_seq`
    ///
    /// An error is the argument and its fault.
    pub(crate) fn new(
        arguments: Table<'_>,
        end_seq: u64,
        now: Millis,
        wall_now: Millis,
    ) -> Result<Self, (&'static str, String)> {
        // The stream protocol names a moment more exactly than a table's timestamp can.
        let moment = arguments.get("x-stream-offset-ms").and_then(Value::as_integer);
        let moment = moment.map(|ms| Value::Timestamp(ms.try_into().unwrap_or(0)));
        let in_seconds = |it| {
            if let Value::Timestamp(s) = it { Value::Timestamp(s.saturating_mul(1000)) } else { it }
        };
        let offset =
            arguments.get("x-stream-offset").map(in_seconds).or(moment).unwrap_or("next".into());
        let (next_seq, not_before, has_started_at_end) =
            match (offset, offset.as_integer(), offset.as_str().and_then(parse_age)) {
                (Value::String(b"first") | Value::Bytes(b"first"), ..) => (0, 0, false),
                (Value::String(b"last") | Value::Bytes(b"last"), ..) => {
                    (end_seq.saturating_sub(1), 0, true)
                }
                (Value::String(b"next") | Value::Bytes(b"next"), ..) => (end_seq, 0, true),
                (Value::Timestamp(ms), ..) if ms > wall_now => (end_seq, 0, true),
                (Value::Timestamp(ms), ..) => (0, now.saturating_sub(wall_now - ms), false),
                (_, Some(seq), _) => (seq.try_into().unwrap_or(0), 0, false),
                (_, _, Some(age_ms)) => (0, now.saturating_sub(age_ms), false),
                _ => {
                    let fault = format!(
                        "{{invalid_stream_offset_arg,{{{},<<{:?}>>}}}}",
                        type_name(offset),
                        show(offset)
                    );
                    return Err(("x-stream-offset", fault));
                }
            };
        let filter = match arguments.get("x-stream-filter") {
            None => Vec::new(),
            Some(Value::String(value)) => vec![value.into()],
            Some(Value::Array(values)) => strings(values).map(Into::into).collect(),
            Some(other) => {
                return Err(("x-stream-filter", unacceptable(other)));
            }
        };
        let wants_unfiltered =
            arguments.get("x-stream-match-unfiltered") == Some(Value::Bool(true));
        Ok(Self {
            next_seq,
            not_before,
            filter,
            wants_unfiltered,
            has_started_at_end,
            ..Self::default()
        })
    }

    /// Where it starts, if that is at the stream's end. Offsets that are not committed do not count,
    /// since a cluster's next leader may give them to other messages
    pub(crate) fn offset_at_end(&self, stream: &Backlog) -> Option<u64> {
        let Order::Stream { committed_below, .. } = stream.order else { return None };
        self.has_started_at_end.then_some(self.next_seq.min(committed_below))
    }

    pub(crate) fn next_seq(&self) -> u64 {
        self.next_seq
    }

    /// Moves past the next committed message and returns it
    pub(crate) fn next(&mut self, stream: &Backlog, memory: &mut Memory) -> Next {
        let next = self.advance(stream, memory);
        self.has_found_end = matches!(next, Next::End);
        next
    }

    fn advance(&mut self, stream: &Backlog, memory: &mut Memory) -> Next {
        let Order::Stream { committed_below, .. } = stream.order else { return Next::End };
        while self.buffer.front().is_some_and(|entry| entry.presence() == Presence::Lost) {
            self.next_seq = self.buffer[0].seq + 1;
            self.pop(memory);
        }
        if self.buffer.is_empty() && self.find_unread(stream).is_some() {
            return Next::Unread;
        }
        let entry = match self.buffer.front().or_else(|| self.ahead_in_tail(stream).next()) {
            Some(entry) if entry.seq >= committed_below => return Next::End,
            Some(entry) if entry.message().is_none() => return Next::Unread,
            Some(entry) => entry.clone(),
            None => return Next::End,
        };
        self.next_seq = entry.seq + 1;
        self.pop(memory);
        Next::Entry(entry)
    }

    fn pop(&mut self, memory: &mut Memory) {
        let Some(entry) = self.buffer.pop_front() else { return };
        memory.subtract(Holder::Front, &entry);
        if self.buffer.is_empty() {
            self.buffer = VecDeque::new();
        }
    }

    /// The run in which it goes on, and the offset
    fn find_unread<'a>(&mut self, stream: &'a Backlog) -> Option<(&'a Run, u64)> {
        let runs = &stream.lanes.first()?.runs;
        let first = runs
            .partition_point(|run| run.seqs.end <= self.next_seq || run.latest < self.not_before);
        for run in runs.range(first..) {
            let last_read = self.last_read.filter(|span| span.spool == run.span.spool);
            let start =
                last_read.map_or_else(|| run.seek(self.next_seq, self.not_before), |span| span.end);
            if start < run.span.end {
                return Some((run, start));
            }
            // All of it has been read, so its last entries are damaged.
            self.next_seq = run.seqs.end;
        }
        None
    }

    pub(crate) fn plan_fetch(
        &mut self,
        stream: &Backlog,
        planner: FetchPlanner,
        memory: &mut Memory,
    ) -> Option<Fetch> {
        const COPIED_COUNT_MAX: usize = 32;
        const FIRST_READ_BYTES: u64 = 64 << 10;
        if self.buffer.is_empty() {
            if let Some((run, start)) = self.find_unread(stream) {
                let bytes_max = planner.bytes_max.min(FIRST_READ_BYTES << self.read_count.min(16));
                return Some(FetchPlanner { bytes_max, ..planner }.read(run, start));
            }
            // A checkpoint gives back without its message an entry of the tail that had shared it.
            let evicted = self.ahead_in_tail(stream).take_while(|it| it.message().is_none());
            self.buffer = evicted.take(COPIED_COUNT_MAX).cloned().collect();
            self.buffer.iter().for_each(|entry| memory.add(Holder::Front, entry));
        }
        planner.load(List::Cursor, &self.buffer)
    }

    fn ahead_in_tail<'a>(&self, stream: &'a Backlog) -> impl Iterator<Item = &'a Entry> + use<'a> {
        let tail = stream.lanes.first().map(|lane| &lane.tail);
        tail.map(|tail| tail.range(tail.partition_point(|it| self.is_past(it))..))
            .unwrap_or_default()
    }

    fn is_past(&self, entry: &Entry) -> bool {
        entry.seq < self.next_seq || entry.time < self.not_before
    }

    /// Whether a message passes its filter
    pub(crate) fn wants(&self, entry: &Entry) -> bool {
        self.filter.is_empty()
            || match entry.loaded().headers().get("x-stream-filter-value") {
                Some(Value::String(value)) => self.filter.iter().any(|wanted| **wanted == *value),
                _ => self.wants_unfiltered,
            }
    }

    pub(crate) fn handle_read(
        &mut self,
        read: &Read,
        mut entries: Vec<Entry>,
        next_offset: u64,
        memory: &mut Memory,
    ) {
        self.read_count = self.read_count.saturating_add(1);
        entries.retain(|entry| !self.is_past(entry));
        entries.iter().for_each(|entry| memory.add(Holder::Front, entry));
        (self.buffer, self.last_read) =
            (entries.into(), Some(Span { end: next_offset, ..read.span }));
    }

    pub(crate) fn handle_load(&mut self, mut loaded: Loaded, memory: &mut Memory) {
        loaded.fill(&mut self.buffer, Holder::Front, memory);
    }

    /// Drops what it has read ahead, and will read that again. Returns how many entries it was
    pub(crate) fn forget(&mut self, effects: &mut Effects) -> usize {
        let (count, buffer) = (self.buffer.len(), std::mem::take(&mut self.buffer));
        if count > 0 {
            self.last_read = self.last_read.map(|span| Span { end: span.start, ..span });
        }
        buffer.iter().for_each(|entry| effects.memory.subtract(Holder::Front, entry));
        effects.discard(count, buffer);
        count
    }

    /// What it has read ahead
    pub(crate) fn entries(&self) -> impl ExactSizeIterator<Item = &Entry> {
        self.buffer.iter()
    }
}
