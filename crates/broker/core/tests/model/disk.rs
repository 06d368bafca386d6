//! Spools as a map of frames. It counts holds, and panics at any that a vhost gets wrong.

use std::collections::BTreeMap;
use std::ops::Range;

use arneb_core::{Address, Entry, Frame, HoldChanges, Loader, Message, Span, Stubs};

#[derive(Clone, Default)]
pub(crate) struct Disk {
    /// By spool and offset
    frames: BTreeMap<(u64, u64), Stored>,
    /// Holds on frames whose appends are still among the jobs
    early_holds: Vec<Span>,
    /// All that has ever been appended, and read
    pub(crate) written_bytes: u64,
    pub(crate) read_bytes: u64,
}

#[derive(Clone)]
struct Stored {
    bytes: Vec<u8>,
    hold_count: u32,
    is_damaged: bool,
}

impl Stored {
    fn len(&self) -> u64 {
        (Frame::OVERHEAD_BYTES + self.bytes.len()) as u64
    }
}

fn keys(Span { spool, start, end }: Span) -> Range<(u64, u64)> {
    (spool, start)..(spool, end)
}

impl Disk {
    pub(crate) fn bytes(&self) -> u64 {
        self.frames.values().map(Stored::len).sum()
    }

    /// Damages each frame that ends with these bytes
    pub(crate) fn damage(&mut self, end: &[u8]) {
        self.frames.values_mut().for_each(|frame| frame.is_damaged |= frame.bytes.ends_with(end));
    }

    pub(crate) fn append(&mut self, Address { spool, mut offset }: Address, frames: &[Frame]) {
        for frame in frames {
            let mut stored = Stored { bytes: Vec::new(), hold_count: 1, is_damaged: false };
            frame.encode(&mut stored.bytes);
            assert_eq!(stored.len(), frame.disk_bytes());
            let early = self.early_holds.iter().filter(|&&it| keys(it).contains(&(spool, offset)));
            stored.hold_count += early.count() as u32;
            assert!(self.frames.insert((spool, offset), stored).is_none());
            offset += frame.disk_bytes();
            self.written_bytes += frame.disk_bytes();
        }
        self.early_holds.retain(|span| span.spool != spool || span.end > offset);
    }

    /// Brings two frames at most, and returns the offset after them
    pub(crate) fn read(&mut self, span: Span, loader: &mut Loader) -> (Vec<Entry>, u64) {
        let (mut entries, mut offset, spool) = (Vec::new(), span.start, span.spool);
        for _ in 0..2 {
            let Some(frame) = (offset < span.end).then(|| &self.frames[&(spool, offset)]) else {
                break;
            };
            if !frame.is_damaged {
                loader.decode_entries(Address { spool, offset }, &frame.bytes, Stubs::All, |it| {
                    entries.push(it)
                });
            }
            offset += frame.len();
        }
        self.read_bytes += offset - span.start;
        (entries, offset)
    }

    pub(crate) fn load(&mut self, span: Span, loader: &mut Loader) -> Option<Message> {
        let frame = &self.frames[&(span.spool, span.start)];
        assert_eq!(frame.len(), span.end - span.start);
        self.read_bytes += frame.len();
        loader.decode_message(span.address(), &frame.bytes).filter(|_| !frame.is_damaged)
    }

    pub(crate) fn apply(&mut self, changes: HoldChanges) {
        changes.added.into_iter().for_each(|span| self.hold(span));
        changes.released.into_iter().for_each(|span| self.release(span));
    }

    fn hold(&mut self, span: Span) {
        let mut start = span.start;
        for (&(_, offset), frame) in self.frames.range_mut(keys(span)) {
            assert_eq!(offset, start, "a frame that was freed is held again");
            (frame.hold_count, start) = (frame.hold_count + 1, start + frame.len());
        }
        self.early_holds.extend((start < span.end).then_some(Span { start, ..span }));
    }

    fn release(&mut self, span: Span) {
        let mut offset = span.start;
        while offset < span.end {
            let key = (span.spool, offset);
            let frame = self.frames.get_mut(&key).expect("what is released is held");
            (frame.hold_count, offset) = (frame.hold_count - 1, offset + frame.len());
            if frame.hold_count == 0 {
                self.frames.remove(&key);
            }
        }
    }

    fn referred_by(&self, span: Span) -> Vec<Span> {
        let frames = self.frames.range(keys(span));
        frames.flat_map(|(_, frame)| Frame::referred_spans(&frame.bytes)).collect()
    }

    pub(crate) fn discard(&mut self, span: Span, has_references: bool) {
        let referred = self.referred_by(span);
        assert!(has_references || referred.is_empty());
        referred.into_iter().chain([span]).for_each(|span| self.release(span));
    }

    /// What a checkpoint keeps, with no holds
    pub(crate) fn copy_of(&self, spools: &[Range<u64>]) -> Self {
        let mut frames = self.frames.clone();
        frames.retain(|(spool, _), _| spools.iter().any(|range| range.contains(spool)));
        frames.values_mut().for_each(|frame| frame.hold_count = 0);
        Self { frames, ..Self::default() }
    }

    /// As a recovery does it. Returns the first spool that is unused
    pub(crate) fn restore_holds(&mut self, runs: &[Span], of_entries: HoldChanges) -> u64 {
        let referred = Vec::from_iter(runs.iter().flat_map(|&span| self.referred_by(span)));
        referred.iter().chain(runs).for_each(|&span| self.hold(span));
        self.apply(of_entries);
        assert_eq!(self.early_holds, [], "the checkpoint has all that it refers to");
        self.frames.retain(|_, frame| frame.hold_count > 0);
        self.frames.last_key_value().map_or(0, |(&(spool, _), _)| spool + 1)
    }
}
