//! Reading the disk that a qcow2 file describes.
//!
//! Whatever the file says, memory is bounded by the L1 table and a few clusters, and each call does
//! work in proportion to the bytes that it is asked for.

use std::cell::RefCell;
use std::io::Read;
use std::ops::Range;

use flate2::read::DeflateDecoder;

use super::header::{Compression, HEADER_BYTES, Header};
use super::{ENTRY_BYTES, OFFSET_MASK, refusal};
use crate::driver::{Blocks, Error, Result};

const COMPRESSED: u64 = 1 << 62;
const READS_AS_ZEROS: u64 = 1;
const SECTOR_BYTES: u64 = 512;
/// How many entries one call of `next_data` looks at, so that a cancel is noticed soon
const SCAN_STEPS_MAX: usize = 1 << 16;

pub(in crate::node::images) struct Reader<F> {
    file: F,
    file_bytes: u64,
    header: Header,
    l1: Vec<u64>,
    /// The offset and the entries of the L2 table that was used last
    l2: RefCell<(u64, Vec<u64>)>,
}

enum Cluster {
    /// So are all up to this offset of the disk
    ZerosUntil(u64),
    Plain {
        offset: u64,
    },
    Compressed {
        offset: u64,
        length_max: u64,
    },
}

impl<F: Blocks> Reader<F> {
    pub(in crate::node::images) fn open(file: F) -> Result<Self> {
        let (file_bytes, mut bytes) = (file.size_bytes()?, [0; HEADER_BYTES]);
        file.read_at(&mut bytes[..file_bytes.min(HEADER_BYTES as u64) as usize], 0)?;
        let header = Header::decode(&bytes)?;
        let mut reader = Self { file, file_bytes, header, l1: Vec::new(), l2: RefCell::default() };
        reader.l1 = reader.table(reader.header.l1_offset, reader.header.l1_count)?;
        Ok(reader)
    }

    fn cluster_bytes(&self) -> u64 {
        1 << self.header.cluster_bits
    }

    fn table(&self, offset: u64, count: u64) -> Result<Vec<u64>> {
        let mut bytes = vec![0; (count * ENTRY_BYTES) as usize];
        self.read_file(&mut bytes, offset)?;
        Ok(bytes.as_chunks().0.iter().map(|entry| u64::from_be_bytes(*entry)).collect())
    }

    fn read_file(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        if offset.saturating_add(buffer.len() as u64) > self.file_bytes {
            return Err(refusal("it points past its own end"));
        }
        self.file.read_at(buffer, offset)
    }

    /// Returns where the cluster is that holds this offset of the disk
    fn locate(&self, position: u64) -> Result<Cluster> {
        let (bits, l2_count) = (self.header.cluster_bits, self.cluster_bytes() / ENTRY_BYTES);
        let (number, table_number) = (position >> bits, (position >> bits) / l2_count);
        let table_offset = self.l1.get(table_number as usize).map_or(0, |it| it & OFFSET_MASK);
        if table_offset == 0 {
            return Ok(Cluster::ZerosUntil(((table_number + 1) * l2_count) << bits));
        }
        let mut l2 = self.l2.borrow_mut();
        if l2.0 != table_offset {
            *l2 = (self.cluster_at(table_offset)?, self.table(table_offset, l2_count)?);
        }
        let entry = l2.1[(number % l2_count) as usize];
        if entry & COMPRESSED != 0 {
            let offset_bits = 62 - (bits - 8);
            let offset = entry & ((1 << offset_bits) - 1);
            let sectors = ((entry & (COMPRESSED - 1)) >> offset_bits) + 1;
            let length_max = sectors * SECTOR_BYTES - offset % SECTOR_BYTES;
            return Ok(Cluster::Compressed { offset, length_max });
        }
        if entry & READS_AS_ZEROS != 0 || entry & OFFSET_MASK == 0 {
            return Ok(Cluster::ZerosUntil((number + 1) << bits));
        }
        Ok(Cluster::Plain { offset: self.cluster_at(entry & OFFSET_MASK)? })
    }

    /// Checks that a cluster of the file begins at this offset
    fn cluster_at(&self, offset: u64) -> Result<u64> {
        let is_cluster = offset.is_multiple_of(self.cluster_bytes()) && offset < self.file_bytes;
        is_cluster.then_some(offset).ok_or_else(|| refusal("it points at no cluster of its own"))
    }

    fn decompress(&self, offset: u64, length_max: u64) -> Result<Vec<u8>> {
        // The file may end within the last cluster's last sector.
        let mut packed = vec![0; length_max.min(self.file_bytes.saturating_sub(offset)) as usize];
        self.read_file(&mut packed, offset)?;
        let mut cluster = vec![0; self.cluster_bytes() as usize];
        let is_whole = match self.header.compression {
            Compression::Deflate => {
                DeflateDecoder::new(&packed[..]).read_exact(&mut cluster).is_ok()
            }
            Compression::Zstd => zstd::Decoder::with_buffer(&packed[..])
                .and_then(|mut decoder| {
                    // A window that is larger than the cluster would only take memory.
                    decoder.window_log_max(self.cluster_bytes().max(128 << 10).ilog2())?;
                    decoder.read_exact(&mut cluster)
                })
                .is_ok(),
        };
        is_whole.then_some(cluster).ok_or_else(|| refusal("a compressed cluster in it is damaged"))
    }
}

impl<F: Blocks> Blocks for Reader<F> {
    fn size_bytes(&self) -> Result<u64> {
        Ok(self.header.virtual_bytes)
    }

    fn read_at(&self, mut buffer: &mut [u8], mut position: u64) -> Result<()> {
        while !buffer.is_empty() {
            let within = position % self.cluster_bytes();
            let length = buffer.len().min((self.cluster_bytes() - within) as usize);
            let (part, rest) = buffer.split_at_mut(length);
            match self.locate(position)? {
                Cluster::ZerosUntil(_) => part.fill(0),
                Cluster::Plain { offset } => {
                    // QEMU leaves out the unwritten end of the file's last cluster.
                    let start = (offset + within).min(self.file_bytes);
                    let stored = (self.file_bytes - start).min(length as u64);
                    let (stored, unwritten) = part.split_at_mut(stored as usize);
                    self.file.read_at(stored, start)?;
                    unwritten.fill(0);
                }
                Cluster::Compressed { offset, length_max } => {
                    let cluster = self.decompress(offset, length_max)?;
                    part.copy_from_slice(&cluster[within as usize..][..length]);
                }
            }
            (buffer, position) = (rest, position + length as u64);
        }
        Ok(())
    }

    fn next_data(&self, offset: u64) -> Result<Option<Range<u64>>> {
        let (mut start, mut end, size) = (offset, offset, self.header.virtual_bytes);
        for _ in 0..SCAN_STEPS_MAX {
            if end >= size {
                break;
            }
            match self.locate(end)? {
                Cluster::ZerosUntil(_) if start < end => break,
                Cluster::ZerosUntil(next) => (start, end) = (next, next),
                _ => end = (end + 1).next_multiple_of(self.cluster_bytes()),
            }
        }
        // If the steps ran out in a hole, one cluster of its zeros passes for data.
        let end = end.max((start + 1).next_multiple_of(self.cluster_bytes()));
        Ok((start < size).then(|| start..end.min(size)))
    }

    fn write_at(&self, _: &[u8], _: u64) -> Result<()> {
        Err(Error::failed("an image is only read"))
    }

    fn flush(&self) -> Result<()> {
        Ok(())
    }
}
