//! Making a backup.
//!
//! One thread reads and hashes the volume, and decides on the chunks. Others compress and store them.
//! The same bytes always give the same chunks, so an attempt after a crash goes through the volume
//! again, and stores only the chunks that the container lacks.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Mutex;

use md5::{Digest, Md5};

use super::hashes::{Hash, Hashes, is_blank};
use super::manifest::{Chunk, Entry, Manifest, SMALL_CHUNKS_MAX};
use super::{CELL_BYTES, Label, Stored, zeros};
use crate::backup::Compression;
use crate::backup::parallel::in_parallel;
use crate::driver::{Blocks, Buffer, Error, Holes, Progress, Result};
use crate::lock;

pub(in crate::backup) struct Writing<'a> {
    pub(in crate::backup) stored: &'a Stored<'a>,
    pub(in crate::backup) label: Label,
    pub(in crate::backup) compression: Compression,
    pub(in crate::backup) scratch_folder: &'a Path,
    pub(in crate::backup) progress: &'a Progress,
}

/// A chunk that is yet to be stored
struct Planned {
    number: usize,
    range: Range<u64>,
    /// None for whole cells of zeros
    bytes: Option<Vec<u8>>,
}

impl Writing<'_> {
    /// Returns the count of chunks
    pub(in crate::backup) fn write(
        &self,
        source: &dyn Blocks,
        parent: Option<&Stored>,
        volume_meta: &str,
    ) -> Result<usize> {
        let Self { stored, label, scratch_folder, progress, .. } = self;
        // Cinder makes an encrypted volume in Ceph larger than its size, by the header.
        if source.next_data(stored.size_bytes)?.is_some() {
            return Err(Error::Refused(
                "The volume holds more bytes than its size. Extend it first.".into(),
            ));
        }
        let hashes = Hashes::blank(scratch_folder, stored.size_bytes)?;
        let read = |parent| Hashes::read(parent, scratch_folder, hashes.block_bytes, progress);
        let parents_hashes = parent.map(read).transpose()?.flatten();
        let (present, entries) = (self.present_chunks()?, Mutex::new(Vec::new()));
        in_parallel(
            |planned| self.store(planned, &present).map(|entry| lock(&entries).push(entry)),
            |submit| self.plan(source, &hashes, parents_hashes.as_ref(), submit),
        )?;
        let mut entries = lock(&entries);
        entries.sort_unstable_by_key(|entry| entry.chunk.offset);

        hashes.write(stored, label, progress)?;
        stored.objects.flush()?;
        Manifest::write(stored, label, &entries, volume_meta)?;
        stored.objects.flush()?;
        Ok(entries.len())
    }

    /// Returns the lengths of the objects that earlier attempts have stored
    ///
    /// The checkpoint names their compression. If the setting has changed since, they are deleted.
    fn present_chunks(&self) -> Result<BTreeMap<String, u64>> {
        let checkpoint = self.compression as u64 + 1;
        if self.progress.checkpoint() == checkpoint {
            return self.stored.objects.list(&self.stored.prefix);
        }
        for name in self.stored.objects.list(&self.stored.prefix)?.keys() {
            self.stored.objects.delete(name)?;
        }
        self.progress.save(checkpoint).map(|()| BTreeMap::new())
    }

    /// Goes through the volume, records its hashes, and hands in the chunks in their order
    fn plan(
        &self,
        source: &dyn Blocks,
        hashes: &Hashes,
        parents_hashes: Option<&Hashes>,
        submit: &dyn Fn(Planned) -> Result<()>,
    ) -> Result<()> {
        let size_bytes = self.stored.size_bytes;
        let (mut holes, mut buffer) = (Holes::of(source), Buffer::new(CELL_BYTES as usize));
        let mut plan = Plan { submit, count: 0, zeros: 0..0 };
        for cell in 0..size_bytes / CELL_BYTES {
            let (start, end) = (cell * CELL_BYTES, (cell + 1) * CELL_BYTES);
            self.progress.report(start, size_bytes)?;
            let now = if holes.cover(start..end)? {
                hashes.of_blank_cell()
            } else {
                self.progress.throttle(CELL_BYTES)?;
                source.read_at(&mut buffer, start)?;
                hashes.record(cell, &buffer)?
            };
            match parents_hashes.map(|it| it.of_cell(cell)).transpose()?.flatten() {
                Some(before) if before == now => {}
                _ if is_blank(&now) => plan.add_zeros(start..end)?,
                Some(before) if plan.count < SMALL_CHUNKS_MAX - now.len() => {
                    for run in changed_runs(&before, &now, hashes.block_bytes as usize) {
                        plan.add_data(start + run.start as u64, &buffer[run])?;
                    }
                }
                _ => plan.add_data(start, &buffer)?,
            }
        }
        plan.end_zeros()
    }

    fn store(&self, planned: Planned, present: &BTreeMap<String, u64>) -> Result<Entry> {
        let Planned { number, range, bytes } = planned;
        let (name, length) = (self.stored.chunk_name(number), range.end - range.start);
        let put = |body: &[u8]| {
            self.progress.check()?;
            self.stored.objects.put(&name, &|| Box::new(body))
        };
        let md5 =
            bytes.as_ref().map_or_else(|| zeros::md5(length), |it| hex::encode(Md5::digest(it)));
        let compression = match (bytes, present.get(&name)) {
            (None, Some(_)) => Compression::Zstd,
            (None, None) => put(&zeros::frame(length)).map(|()| Compression::Zstd)?,
            (Some(_), Some(&stored_bytes)) if stored_bytes == length => Compression::None,
            (Some(_), Some(_)) => self.compression,
            (Some(plain), None) => match self.compression.shrink(&plain)? {
                Some(packed) => put(&packed).map(|()| self.compression)?,
                None => put(&plain).map(|()| Compression::None)?,
            },
        };
        Ok(Entry { name, chunk: Chunk { offset: range.start, length, compression, md5 } })
    }
}

/// Numbers the chunks, and joins cells of zeros that follow each other
struct Plan<'a> {
    submit: &'a dyn Fn(Planned) -> Result<()>,
    count: usize,
    /// They are not handed in yet
    zeros: Range<u64>,
}

impl Plan<'_> {
    fn add_data(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.end_zeros()?;
        self.add(offset..offset + bytes.len() as u64, Some(bytes.to_vec()))
    }

    fn add_zeros(&mut self, range: Range<u64>) -> Result<()> {
        if range.start != self.zeros.end || range.end - self.zeros.start > zeros::LENGTH_BYTES_MAX {
            self.end_zeros()?;
            self.zeros.start = range.start;
        }
        self.zeros.end = range.end;
        Ok(())
    }

    fn end_zeros(&mut self) -> Result<()> {
        let range = std::mem::take(&mut self.zeros);
        if range.is_empty() { Ok(()) } else { self.add(range, None) }
    }

    fn add(&mut self, range: Range<u64>, bytes: Option<Vec<u8>>) -> Result<()> {
        self.count += 1;
        (self.submit)(Planned { number: self.count, range, bytes })
    }
}

/// Returns the bytes of a cell that each run of changed blocks covers
fn changed_runs(before: &[Hash], now: &[Hash], block_bytes: usize) -> Vec<Range<usize>> {
    let mut runs = Vec::<Range<usize>>::new();
    for block in (0..now.len()).filter(|&block| before[block] != now[block]) {
        let (start, end) = (block * block_bytes, (block + 1) * block_bytes);
        match runs.last_mut() {
            Some(run) if run.end == start => run.end = end,
            _ => runs.push(start..end),
        }
    }
    runs
}
