//! Refers to many consecutive parts at once, for callers that have too many for a handle each.

use std::ops::Range;

use crate::packed::IndexRecord;
use crate::{Packed, PartitionId};

/// The parts of a range of partitions in one [`Packed`], which it keeps alive.
#[derive(Debug)]
pub struct PartRun {
    pub(crate) packed: Packed,
    /// An [`IndexRecord`] for each part, in order.
    pub(crate) records: Vec<u32>,
}

impl PartRun {
    /// Each part's partition and packed size, in order.
    #[inline]
    pub fn sizes(&self) -> impl ExactSizeIterator<Item = (PartitionId, usize)> {
        self.records().map(|record| (record.partition(), record.bytes().len()))
    }

    pub(crate) fn len(&self) -> usize {
        self.records().len()
    }

    #[inline]
    pub(crate) fn records(
        &self,
    ) -> impl ExactSizeIterator<Item = IndexRecord<'_>> + DoubleEndedIterator {
        self.records.chunks_exact(IndexRecord::words(self.packed.layout())).map(IndexRecord)
    }

    /// Where the parts lie in [`Packed::data`], if there are any.
    pub(crate) fn byte_range(&self) -> Option<Range<usize>> {
        Some(self.records().next()?.bytes().start..self.records().next_back()?.bytes().end)
    }
}
