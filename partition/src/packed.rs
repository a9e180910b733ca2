//! Partitioned rows as bytes, and the index that finds each partition in them.

use std::fmt;
use std::ops::Bound::Unbounded;
use std::ops::RangeBounds;
use std::sync::Arc;

use gpushuffle_memory::{Reservation, SpillableBuffer};

use crate::layout::Layout;
use crate::{Part, PartitionId};

/// One owner's share of some rows: a [`Part`] for each of its partitions that got any, in order.
///
/// The bytes are one buffer, which its context spills when it needs room.
pub struct Packed {
    pub(crate) layout: Arc<Layout>,
    pub(crate) owner: usize,
    pub(crate) data: SpillableBuffer,
    pub(crate) index: Index,
}

pub(crate) struct Index {
    pub(crate) partitions: Vec<PartitionId>,
    /// Where each part starts, and where the last ends.
    pub(crate) offsets: Vec<usize>,
    /// The elements in each section of each part, part by part.
    pub(crate) counts: Vec<u32>,
    pub(crate) _memory: Reservation,
}

impl Index {
    pub(crate) fn bytes(parts: usize, sections: usize) -> usize {
        size_of::<Packed>() + parts * (size_of::<PartitionId>() + size_of::<usize>() + 4 * sections)
    }
}

impl Packed {
    /// Whose partitions these are.
    pub fn owner(&self) -> usize {
        self.owner
    }

    /// The bytes, to read, spill or unspill.
    pub fn data(&self) -> &SpillableBuffer {
        &self.data
    }

    /// One partition's rows, unless it got none.
    pub fn part(&self, partition: PartitionId) -> Option<Part<'_>> {
        self.parts(partition..=partition).next()
    }

    /// The parts of a range of partitions, in order. Their bytes follow each other.
    pub fn parts(
        &self,
        partitions: impl RangeBounds<PartitionId>,
    ) -> impl ExactSizeIterator<Item = Part<'_>> + Clone {
        let ids = &self.index.partitions;
        let (start, end) = (partitions.start_bound().cloned(), partitions.end_bound().cloned());
        let first = ids.partition_point(|id| !(start, Unbounded).contains(id));
        let last = ids.partition_point(|id| (Unbounded, end).contains(id));
        (first..last).map(|index| Part::whole(self, index))
    }
}

impl fmt::Debug for Packed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.index.partitions.len();
        write!(f, "Packed({parts} parts for owner {} in {:?})", self.owner, self.data)
    }
}
