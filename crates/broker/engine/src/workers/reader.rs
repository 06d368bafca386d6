//! Reads entries and messages from the store.

use arneb_core::{Address, Entry, Frame, Loader, Message, Run, Span, Stubs};
use arneb_store::{Damage, SegmentRead, Segments, StoreError};
use foldhash::HashMap;

/// How much is read at a time of something that is wanted whole
const STRETCH_BYTES: usize = 64 << 10;

pub(crate) struct Reader<'a> {
    pub(crate) segments: &'a mut Segments,
    pub(crate) loader: &'a mut Loader,
}

/// How [`Reader::read_run`] went
pub(crate) struct RunRead {
    /// Whether it went on to the run's end
    pub(crate) is_whole: bool,
    pub(crate) damage: Option<Damage>,
}

impl Reader<'_> {
    /// The entries in about `bytes_max` from the start of `span`
    pub(super) fn read(
        &mut self,
        Span { spool, start, end }: Span,
        bytes_max: usize,
        stubs: Stubs,
    ) -> Result<(Vec<Entry>, SegmentRead), StoreError> {
        let mut entries = Vec::new();
        let done = self.segments.read(spool, start..end, bytes_max, |offset, frame| {
            self.loader
                .decode_entries(Address { spool, offset }, frame, stubs, |it| entries.push(it));
        })?;
        Ok((entries, done))
    }

    /// The message at each of `spans`, unless it is damaged. Neighbours are read in one go
    pub(super) fn load(
        &mut self,
        spans: &[Span],
    ) -> Result<(Vec<Option<Message>>, Option<Damage>), StoreError> {
        let (mut messages, mut unread, mut damage) = (HashMap::default(), Vec::new(), None);
        for span in spans {
            match self.loader.remembered(span.address()) {
                Some(message) => _ = messages.insert(span.address(), message),
                None => unread.push(*span),
            }
        }
        unread.sort_unstable();
        unread.dedup();
        let mut stretches = Vec::new();
        unread.into_iter().for_each(|span| span.add_to(&mut stretches));
        for Span { spool, start, end } in stretches {
            let done = self.segments.read(spool, start..end, usize::MAX, |offset, frame| {
                let address = Address { spool, offset };
                messages.extend(self.loader.decode_message(address, frame).map(|it| (address, it)));
            })?;
            damage = damage.or(done.damage);
        }
        Ok((spans.iter().map(|span| messages.get(&span.address()).cloned()).collect(), damage))
    }

    /// The message of an entry, wherever that is; or else what is wrong with it
    pub(crate) fn message_of(
        &mut self,
        entry: &Entry,
    ) -> Result<(Option<Message>, Option<Damage>), StoreError> {
        let Some(span) = entry.evicted_to() else { return Ok((entry.message().cloned(), None)) };
        self.load(&[span]).map(|(mut messages, damage)| (messages.pop().flatten(), damage))
    }

    /// Passes on a run's entries for as long as `each` returns true
    pub(crate) fn read_run(
        &mut self,
        run: &Run,
        mut each: impl FnMut(&mut Self, Entry) -> Result<bool, StoreError>,
    ) -> Result<RunRead, StoreError> {
        let (mut span, mut damage) = (run.span(), None);
        while span.start < span.end {
            let (entries, done) = self.read(span, STRETCH_BYTES, Stubs::All)?;
            (span.start, damage) = (done.next_offset, damage.or(done.damage));
            for entry in entries.into_iter().filter(|entry| run.holds(entry)) {
                if !each(self, entry)? {
                    return Ok(RunRead { is_whole: false, damage });
                }
            }
        }
        Ok(RunRead { is_whole: true, damage })
    }
}

/// The messages to which the first frames of `span` refer
pub(crate) fn read_references(
    segments: &mut Segments,
    span: Span,
) -> Result<(Vec<Span>, SegmentRead), StoreError> {
    let mut referred = Vec::new();
    let done = segments.read(span.spool, span.start..span.end, STRETCH_BYTES, |_, frame| {
        Frame::referred_spans(frame).for_each(|span| span.add_to(&mut referred));
    })?;
    Ok((referred, done))
}
