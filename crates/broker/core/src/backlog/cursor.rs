use std::collections::VecDeque;

use arneb_amqp::{Table, Value};

use super::{Backlog, Order, read_bytes};
use crate::arguments::{parse_age, show, type_name, unacceptable};
use crate::effects::Reader;
use crate::message::strings;
use crate::{DiskJob, Effects, Entry, Millis, Read};

/// One consumer's place in a stream
#[derive(Debug, Default)]
pub(crate) struct Cursor {
    /// Nothing below this number or before this time is wanted
    next_seq: u64,
    not_before: Millis,
    /// The values of `x-stream-filter-value` that are wanted; all, if there are none
    filter: Vec<Box<[u8]>>,
    wants_unfiltered: bool,
    /// Read from a segment, and not handed out yet
    buffer: VecDeque<Entry>,
    /// The segment that was last read, and where that read ended
    position: Option<(u64, u64)>,
    is_reading: bool,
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
        let offset = arguments.get("x-stream-offset").unwrap_or("next".into());
        let (next_seq, not_before) =
            match (offset, offset.as_integer(), offset.as_str().and_then(parse_age)) {
                (Value::String(b"first") | Value::Bytes(b"first"), ..) => (0, 0),
                (Value::String(b"last") | Value::Bytes(b"last"), ..) => {
                    (end_seq.saturating_sub(1), 0)
                }
                (Value::String(b"next") | Value::Bytes(b"next"), ..) => (end_seq, 0),
                (Value::Timestamp(seconds), ..) if seconds > wall_now / 1000 => (end_seq, 0),
                (Value::Timestamp(seconds), ..) => {
                    (0, now.saturating_sub(wall_now - seconds * 1000))
                }
                (_, Some(seq), _) => (seq.try_into().unwrap_or(0), 0),
                (_, _, Some(age_ms)) => (0, now.saturating_sub(age_ms)),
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
        Ok(Self { next_seq, not_before, filter, wants_unfiltered, ..Self::default() })
    }

    /// Moves past the next committed message and returns it, or asks for it to be read
    pub(crate) fn next(
        &mut self,
        stream: &Backlog,
        reader: Reader,
        effects: &mut Effects,
    ) -> Option<Entry> {
        let Order::Stream { committed_below, .. } = stream.order else { return None };
        let entry = match self.buffer.front() {
            Some(entry) => entry,
            None => self.find(stream, reader, effects)?,
        };
        let entry = Some(entry).filter(|entry| entry.seq < committed_below)?.clone();
        self.next_seq = entry.seq + 1;
        effects.memory.front_bytes -=
            self.buffer.pop_front().map_or(0, |entry| entry.memory_bytes());
        Some(entry)
    }

    fn find<'a>(
        &mut self,
        stream: &'a Backlog,
        reader: Reader,
        effects: &mut Effects,
    ) -> Option<&'a Entry> {
        let lane = stream.lanes.first().filter(|_| !self.is_reading)?;
        let first = lane
            .runs
            .partition_point(|run| run.seqs.end <= self.next_seq || run.latest < self.not_before);
        for run in lane.runs.range(first..) {
            let start = self
                .position
                .filter(|&(segment, _)| segment == run.segment)
                .map_or(0, |(_, offset)| offset);
            if start < run.offsets.end {
                let (range, bytes_max) = (start..run.offsets.end, read_bytes(effects));
                effects.jobs.push(DiskJob::Read(Read {
                    segment: run.segment,
                    range,
                    bytes_max,
                    reader,
                }));
                self.is_reading = true;
                return None;
            }
            // All of it has been read, so its last entries are damaged.
            self.next_seq = run.seqs.end;
        }
        lane.tail.get(lane.tail.partition_point(|entry| self.is_past(entry)))
    }

    fn is_past(&self, entry: &Entry) -> bool {
        entry.seq < self.next_seq || entry.time < self.not_before
    }

    /// Whether a message passes its filter
    pub(crate) fn wants(&self, entry: &Entry) -> bool {
        self.filter.is_empty()
            || match entry.message.headers().get("x-stream-filter-value") {
                Some(Value::String(value)) => self.filter.iter().any(|wanted| **wanted == *value),
                _ => self.wants_unfiltered,
            }
    }

    pub(crate) fn handle_read(
        &mut self,
        read: &Read,
        mut entries: Vec<Entry>,
        next_offset: u64,
        effects: &mut Effects,
    ) {
        entries.retain(|entry| !self.is_past(entry));
        effects.memory.front_bytes += entries.iter().map(Entry::memory_bytes).sum::<u64>();
        (self.buffer, self.position, self.is_reading) =
            (entries.into(), Some((read.segment, next_offset)), false);
    }

    pub(crate) fn discard(self, effects: &mut Effects) {
        effects.memory.front_bytes -= self.memory_bytes();
        effects.discard(self.buffer.len(), self.buffer);
    }

    pub(crate) fn memory_bytes(&self) -> u64 {
        self.buffer.iter().map(Entry::memory_bytes).sum()
    }
}
