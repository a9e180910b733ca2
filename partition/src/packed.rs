//! Holds partitioned rows as bytes, with the index that finds each partition in them.

use std::fmt;
use std::ops::Bound::Unbounded;
use std::ops::{Range, RangeBounds};
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use gpushuffle_memory::{Reservation, Spillable};

use crate::internal::PartRun;
use crate::layout::Layout;
use crate::{Part, PartitionId, Result, Translation};

/// Parts start and end at multiples of this, so the index stores positions in this unit, in 32
/// bits.
const PART_ALIGNMENT: usize = 16;
/// A lookup reads this many records of the index.
const RECORDS_PER_BLOCK: usize = 64;
/// About the host memory that the handles of the data and the index take.
const HANDLE_BYTES: usize = 512;

/// One owner's share of some rows: a [`Part`] for each of its partitions that got any, in order.
///
/// Its context spills the bytes and the index when it needs room. Clones share them.
#[derive(Clone)]
pub struct Packed(Arc<Shared>);

struct Shared {
    layout: Arc<Layout>,
    translation: Translation,
    owner: usize,
    data: Arc<Spillable>,
    /// An [`IndexRecord`] for each part. It can spill, since a large shuffle has too many to keep
    /// in memory.
    index: Spillable,
    /// The first partition of each block of records.
    block_starts: Vec<PartitionId>,
    last_partition: Option<PartitionId>,
    _memory: Reservation,
}

/// A part's partition, its start and end, and each section's element count.
#[derive(Clone, Copy)]
pub(crate) struct IndexRecord<'a>(pub(crate) &'a [u32]);

impl<'a> IndexRecord<'a> {
    pub(crate) fn words(layout: &Layout) -> usize {
        3 + layout.sections.len()
    }

    #[inline]
    pub(crate) fn push(
        index: &mut Vec<u32>,
        id: PartitionId,
        bytes: Range<usize>,
        counts: impl IntoIterator<Item = &'a u32>,
    ) {
        let [start, end] = [bytes.start, bytes.end].map(|at| (at / PART_ALIGNMENT) as u32);
        index.extend([id.0, start, end]);
        index.extend(counts);
    }

    #[inline]
    pub(crate) fn partition(self) -> PartitionId {
        PartitionId(self.0[0])
    }

    #[inline]
    pub(crate) fn bytes(self) -> Range<usize> {
        self.0[1] as usize * PART_ALIGNMENT..self.0[2] as usize * PART_ALIGNMENT
    }

    #[inline]
    pub(crate) fn counts(self) -> &'a [u32] {
        &self.0[3..]
    }
}

impl Packed {
    pub(crate) fn new(
        layout: &Arc<Layout>,
        translation: Translation,
        owner: usize,
        data: Arc<Spillable>,
        index: &[u32],
    ) -> Result<Self> {
        let context = data.context();
        let words = IndexRecord::words(layout);
        let blocks = index.chunks(RECORDS_PER_BLOCK * words);
        Ok(Packed(Arc::new(Shared {
            _memory: context
                .reserve_host(HANDLE_BYTES + blocks.len() * size_of::<PartitionId>())?,
            block_starts: blocks.map(|block| IndexRecord(block).partition()).collect(),
            last_partition: index.rchunks(words).next().map(|last| IndexRecord(last).partition()),
            index: context.spillable_on_host(cast_slice(index))?,
            layout: layout.clone(),
            translation,
            owner,
            data,
        })))
    }

    /// The owner of these partitions.
    pub fn owner(&self) -> usize {
        self.0.owner
    }

    /// The bytes, to read, spill or unspill.
    pub fn data(&self) -> &Arc<Spillable> {
        &self.0.data
    }

    /// One partition's rows, unless it got none.
    pub fn part(&self, partition: PartitionId) -> Result<Option<Part>> {
        Ok(self.parts(partition..=partition)?.pop())
    }

    /// The parts of a range of partitions, in order. Their bytes follow each other.
    pub fn parts(&self, partitions: impl RangeBounds<PartitionId>) -> Result<Vec<Part>> {
        Ok(Part::all_of(part_run(self, partitions)?))
    }

    /// The index, which [`Partitioner::assemble`](crate::Partitioner::assemble) takes with the
    /// data.
    pub fn index_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.0.index.len()];
        self.0.index.read(0, &mut bytes)?;
        Ok(bytes)
    }

    pub(crate) fn translation(&self) -> &Translation {
        &self.0.translation
    }

    pub(crate) fn layout(&self) -> &Arc<Layout> {
        &self.0.layout
    }
}

/// Finds the same parts of `packed` as [`Packed::parts`], without making a [`Part`] for each.
pub fn part_run(packed: &Packed, partitions: impl RangeBounds<PartitionId>) -> Result<PartRun> {
    let Shared { layout, index, block_starts, last_partition, .. } = &*packed.0;
    let (start, end) = (partitions.start_bound().cloned(), partitions.end_bound().cloned());
    if last_partition.is_none_or(|last| !(start, Unbounded).contains(&last)) {
        return Ok(PartRun { packed: packed.clone(), records: Vec::new() });
    }
    // The range may begin in the last block that starts before it.
    let first =
        block_starts.partition_point(|id| !(start, Unbounded).contains(id)).saturating_sub(1);
    let last = block_starts.partition_point(|id| (Unbounded, end).contains(id)).max(first);
    let block_bytes = 4 * RECORDS_PER_BLOCK * IndexRecord::words(layout);
    let bytes = first * block_bytes..index.len().min(last * block_bytes);
    let mut records = vec![0; bytes.len() / 4];
    index.read(bytes.start, cast_slice_mut(&mut records))?;
    let words = IndexRecord::words(layout);
    let is_outside = |record: &&[u32]| !partitions.contains(&IndexRecord(record).partition());
    records.drain(..words * records.chunks(words).take_while(is_outside).count());
    records.truncate(records.len() - words * records.rchunks(words).take_while(is_outside).count());
    Ok(PartRun { packed: packed.clone(), records })
}

impl fmt::Debug for Packed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Packed(for owner {} in {:?})", self.owner(), self.data())
    }
}
