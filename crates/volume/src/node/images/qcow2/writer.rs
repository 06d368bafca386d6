//! Writing a disk as qcow2, from front to back, so that it can be sent without being stored.
//!
//! A first pass finds the clusters that are not zeros. That fixes the place of everything:
//!
//! ```text
//! header | L1 table | refcount table | refcount blocks | L2 table, its clusters | L2 table, ...
//! ```

use std::collections::BTreeMap;
use std::iter;

use super::ENTRY_BYTES;
use super::header::{Compression, Header};
use crate::driver::{Blocks, Progress, Result};
use crate::node::images::is_zeros;

const CLUSTER_BITS: u32 = 16;
const CLUSTER_BYTES: u64 = 1 << CLUSTER_BITS;
const ENTRIES_PER_CLUSTER: u64 = CLUSTER_BYTES / ENTRY_BYTES;
const REFCOUNTS_PER_CLUSTER: u64 = CLUSTER_BYTES / 2;
/// Says that a cluster's reference count is 1
const COPIED: u64 = 1 << 63;

/// Which of the clusters under one L2 table hold data, a bit for each
#[derive(Clone)]
struct Used([u64; ENTRIES_PER_CLUSTER as usize / 64]);

impl Used {
    fn indexes(&self) -> impl Iterator<Item = u64> {
        (0..ENTRIES_PER_CLUSTER)
            .filter(|index| self.0[*index as usize / 64] >> (index % 64) & 1 == 1)
    }

    /// With the table's own
    fn cluster_count(&self) -> u64 {
        1 + self.0.iter().map(|word| u64::from(word.count_ones())).sum::<u64>()
    }
}

/// The plan of a disk's qcow2 file. Every count is in clusters.
pub(in crate::node::images) struct Layout {
    virtual_bytes: u64,
    /// By their index in the L1 table
    tables: BTreeMap<u64, Used>,
    l1_clusters: u64,
    refcount_table_clusters: u64,
    refcount_blocks: u64,
    total: u64,
}

impl Layout {
    /// Reads the disk, whose size is a whole number of clusters
    pub(in crate::node::images) fn of(disk: &dyn Blocks, progress: &Progress) -> Result<Self> {
        let (virtual_bytes, mut tables) = (disk.size_bytes()?, BTreeMap::<_, Used>::new());
        let (mut cluster, mut position) = (vec![0; CLUSTER_BYTES as usize], 0);
        while let Some(data) = disk.next_data(position)? {
            for number in data.start / CLUSTER_BYTES..data.end.div_ceil(CLUSTER_BYTES) {
                progress.check()?;
                disk.read_at(&mut cluster, number * CLUSTER_BYTES)?;
                if !is_zeros(&cluster) {
                    let index = (number % ENTRIES_PER_CLUSTER) as usize;
                    let used = tables.entry(number / ENTRIES_PER_CLUSTER).or_insert(Used([0; _]));
                    used.0[index / 64] |= 1 << (index % 64);
                }
            }
            position = data.end.next_multiple_of(CLUSTER_BYTES);
        }
        let l1_clusters = l1_count(virtual_bytes).div_ceil(ENTRIES_PER_CLUSTER);
        let others = 1 + l1_clusters + tables.values().map(Used::cluster_count).sum::<u64>();
        // The refcount blocks count themselves and their table too.
        let mut refcount_blocks = others.div_ceil(REFCOUNTS_PER_CLUSTER);
        loop {
            let refcount_table_clusters = refcount_blocks.div_ceil(ENTRIES_PER_CLUSTER);
            let total = others + refcount_table_clusters + refcount_blocks;
            if total <= refcount_blocks * REFCOUNTS_PER_CLUSTER {
                return Ok(Self {
                    virtual_bytes,
                    tables,
                    l1_clusters,
                    refcount_table_clusters,
                    refcount_blocks,
                    total,
                });
            }
            refcount_blocks += 1;
        }
    }

    pub(in crate::node::images) fn file_bytes(&self) -> u64 {
        self.total * CLUSTER_BYTES
    }

    /// Returns the file in pieces. The disk must not have changed.
    pub(in crate::node::images) fn pieces<'a>(
        &'a self,
        disk: &'a dyn Blocks,
    ) -> impl Iterator<Item = Result<Vec<u8>>> + 'a {
        let refcount_table = 1 + self.l1_clusters;
        let first_block = refcount_table + self.refcount_table_clusters;
        let header = Header {
            cluster_bits: CLUSTER_BITS,
            virtual_bytes: self.virtual_bytes,
            l1_offset: CLUSTER_BYTES,
            l1_count: l1_count(self.virtual_bytes),
            compression: Compression::Deflate,
        };
        let header = header.encode(refcount_table * CLUSTER_BYTES, self.refcount_table_clusters);
        let placed =
            self.tables.iter().scan(first_block + self.refcount_blocks, |next, (&index, used)| {
                let place = *next;
                *next += used.cluster_count();
                Some((index, used, place))
            });
        let l1 = placed.clone().map(|(index, _, place)| (index, COPIED | (place * CLUSTER_BYTES)));
        let blocks = (0..self.refcount_blocks).map(|it| (it, (first_block + it) * CLUSTER_BYTES));
        let front = [
            padded(header),
            table(self.l1_clusters, l1),
            table(self.refcount_table_clusters, blocks),
        ];
        let refcounts = (0..self.refcount_blocks).map(|block| {
            let count =
                REFCOUNTS_PER_CLUSTER.min(self.total.saturating_sub(block * REFCOUNTS_PER_CLUSTER));
            padded(1_u16.to_be_bytes().repeat(count as usize))
        });
        let contents = placed.flat_map(move |(table_index, used, place)| {
            let places = (place + 1..).map(|place| COPIED | (place * CLUSTER_BYTES));
            let clusters = used.indexes().map(move |index| {
                let (number, mut cluster) =
                    (table_index * ENTRIES_PER_CLUSTER + index, padded(Vec::new()));
                disk.read_at(&mut cluster, number * CLUSTER_BYTES).map(|()| cluster)
            });
            iter::once(Ok(table(1, used.indexes().zip(places)))).chain(clusters)
        });
        front.into_iter().chain(refcounts).map(Ok).chain(contents)
    }
}

fn l1_count(virtual_bytes: u64) -> u64 {
    virtual_bytes.div_ceil(CLUSTER_BYTES * ENTRIES_PER_CLUSTER)
}

fn padded(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.resize(CLUSTER_BYTES as usize, 0);
    bytes
}

/// Returns a table that has these entries at these indexes, and zeros elsewhere
fn table(clusters: u64, entries: impl Iterator<Item = (u64, u64)>) -> Vec<u8> {
    let mut table = vec![[0; ENTRY_BYTES as usize]; (clusters * ENTRIES_PER_CLUSTER) as usize];
    for (index, entry) in entries {
        table[index as usize] = entry.to_be_bytes();
    }
    table.into_flattened()
}
