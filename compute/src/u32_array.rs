//! Arrays of u32 on the device, which mostly hold row numbers, and their prefix sums.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use gpushuffle_memory::Buffer;

use crate::kernels::equal_rows::ListSetBits;
use crate::kernels::gather::GatherBuffer;
use crate::kernels::prefix_sum::{ADDENDS_PER_ROUND, Addend, Addends, ScanSegments, SumSegments};
use crate::kernels::search::CountBelow;
use crate::{Executor, Result};

/// Enough blocks to fill a GPU, and few enough for each to add up the sums of those before it.
const MAX_SEGMENTS: usize = 1024;
/// The blocks that run at once then look up nearby lists, whose offsets stay in a GPU's cache.
const MAX_SEGMENTS_OF_LENGTHS: usize = 8192;

/// Clones and slices share the memory. It must be used only with the executor that made it.
#[derive(Clone)]
pub(crate) struct U32Array {
    pub(crate) buffer: Arc<Buffer>,
    range: Range<usize>,
}

impl From<Buffer> for U32Array {
    fn from(buffer: Buffer) -> Self {
        U32Array { range: 0..buffer.len() / 4, buffer: Arc::new(buffer) }
    }
}

impl U32Array {
    /// The entries are arbitrary until a kernel writes them.
    pub(crate) fn new(executor: &Executor, len: usize) -> Result<Self> {
        Ok(executor.context.allocate(4 * len)?.into())
    }

    pub(crate) fn filled(executor: &Executor, len: usize, byte: u8) -> Result<Self> {
        let mut buffer = executor.context.allocate(4 * len)?;
        buffer.fill(byte)?;
        Ok(buffer.into())
    }

    /// It panics if an entry does not fit.
    pub(crate) fn upload(executor: &Executor, entries: &[usize]) -> Result<Self> {
        let entries =
            entries.iter().map(|&entry| u32::try_from(entry).expect("rows are numbered by u32"));
        let entries = Vec::from_iter(entries);
        Ok(executor.context.upload(4 * entries.len(), &[(0, cast_slice(&entries))])?.into())
    }

    /// 0, 1, 2 and so on.
    pub(crate) fn iota(executor: &Executor, len: usize) -> Result<Self> {
        U32Array::filled(executor, len, u8::MAX)?.select(executor, Addend::IsNone)
    }

    pub(crate) fn address(&self) -> usize {
        self.buffer.address() + 4 * self.range.start
    }

    pub(crate) fn len(&self) -> usize {
        self.range.len()
    }

    pub(crate) fn slice(&self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len());
        let range = self.range.start + range.start..self.range.start + range.end;
        U32Array { buffer: self.buffer.clone(), range }
    }

    pub(crate) fn copy(&self, executor: &Executor) -> Result<Self> {
        let mut buffer = executor.context.allocate(4 * self.len())?;
        buffer.copy_from(0, &self.buffer, 4 * self.range.start..4 * self.range.end)?;
        Ok(buffer.into())
    }

    /// Waits for the device, and returns one entry.
    pub(crate) fn read(&self, index: usize) -> Result<u32> {
        let mut bytes = [0; 4];
        self.buffer.read(4 * (self.range.start + index), &mut bytes)?;
        Ok(u32::from_le_bytes(bytes))
    }

    /// # Safety
    /// Every index must be within this array.
    pub(crate) unsafe fn gather(&self, executor: &Executor, indices: &Self) -> Result<Self> {
        let out = U32Array::new(executor, indices.len())?;
        let buffer = GatherBuffer { from: self.address(), out: out.address(), width: 4 };
        // SAFETY: the indices are within this array, and `out` has an entry for each.
        unsafe { executor.gather(&[buffer], indices) }.map(|()| out)
    }

    /// The indices of the entries whose addend is one, in order. It waits for the device.
    pub(crate) fn select(&self, executor: &Executor, addend: Addend) -> Result<Self> {
        PrefixSum::new(executor, self, addend)?.select(executor)
    }

    /// Of a bitmap, the indices of the set bits, and how many come before each word. It waits for the device.
    pub(crate) fn set_bits(&self, executor: &Executor) -> Result<[Self; 2]> {
        let counted = PrefixSum::new(executor, self, Addend::SetBits)?;
        let (ranks, indices) =
            (counted.offsets(executor)?, U32Array::new(executor, counted.total()?)?);
        let (words, count, out) = (self.address(), self.len(), indices.address());
        // SAFETY: the ranks are those of these words, and `out` has an entry for each set bit.
        unsafe { executor.launch(&ListSetBits { words, ranks: ranks.address(), out, count })? };
        Ok([indices, ranks])
    }

    /// How many entries are below each limit, if they ascend. It waits for the device.
    pub(crate) fn count_below(&self, executor: &Executor, limits: &[usize]) -> Result<Vec<usize>> {
        let (count, mut counts) = (limits.len(), vec![0u32; limits.len()]);
        let arrays = [U32Array::upload(executor, limits)?, U32Array::new(executor, count)?];
        let [limits, out] = arrays.each_ref().map(U32Array::address);
        // SAFETY: the search stays within this array, and `out` has an entry for each limit.
        unsafe {
            executor.launch(&CountBelow {
                sorted: self.address(),
                len: self.len(),
                limits,
                out,
                count,
            })?
        };
        arrays[1].buffer.read(0, cast_slice_mut(&mut counts))?;
        Ok(counts.into_iter().map(|count| count as usize).collect())
    }
}

/// A prefix sum after its first launch, which has added up each segment.
pub(crate) struct PrefixSum {
    addends: Addends,
    sums: Buffer,
    _values: U32Array,
}

impl PrefixSum {
    pub(crate) fn new(executor: &Executor, values: &U32Array, addend: Addend) -> Result<Self> {
        assert!(addend != Addend::ListLength);
        // SAFETY: the other addends read no offsets.
        unsafe { Self::start(executor, values, addend, (0, 0)) }
    }

    /// Adds up the lengths of the selected `lists`. `offsets` is an address and a width.
    ///
    /// # Safety
    /// The lists must be within the offsets or `NONE`, and the offsets must stay allocated while the result is used.
    pub(crate) unsafe fn of_lengths(
        executor: &Executor,
        lists: &U32Array,
        offsets: (usize, u32),
    ) -> Result<Self> {
        // SAFETY: the lists are within the offsets.
        unsafe { Self::start(executor, lists, Addend::ListLength, offsets) }
    }

    /// # Safety
    /// List lengths have the conditions of [`Self::of_lengths`].
    unsafe fn start(
        executor: &Executor,
        values: &U32Array,
        kind: Addend,
        (offsets, width): (usize, u32),
    ) -> Result<Self> {
        let looks_up = kind == Addend::ListLength && executor.runs_cuda();
        let segments = if looks_up { MAX_SEGMENTS_OF_LENGTHS } else { MAX_SEGMENTS };
        let len = values.len().div_ceil(segments).max(1).next_multiple_of(ADDENDS_PER_ROUND);
        let (count, per_segment) = (values.len() as u32, len as u32);
        let addends =
            Addends { values: values.address(), offsets, count, per_segment, width, kind };
        let sums = executor.context.allocate(8 * addends.segments())?;
        // SAFETY: the offsets are readable, and `sums` has room for each segment.
        unsafe { executor.launch(&SumSegments { addends, sums: sums.address() })? };
        Ok(PrefixSum { addends, sums, _values: values.clone() })
    }

    /// Waits for the device, and returns the sum of all addends.
    pub(crate) fn total(&self) -> Result<usize> {
        let mut sums = vec![0usize; self.addends.segments()];
        self.sums.read(0, cast_slice_mut(&mut sums))?;
        Ok(sums.into_iter().sum())
    }

    /// # Safety
    /// `out` must have the room that [`ScanSegments`] needs for this width.
    pub(crate) unsafe fn write(&self, executor: &Executor, out: usize, width: usize) -> Result<()> {
        let (addends, sums) = (self.addends, self.sums.address());
        // SAFETY: `self` keeps the addends and their segments' sums, and `out` has room.
        unsafe { executor.launch(&ScanSegments { addends, sums, out, width, values_out: 0 }) }
    }

    /// The sum before each addend, followed by the total.
    pub(crate) fn offsets(&self, executor: &Executor) -> Result<U32Array> {
        let out = U32Array::new(executor, self.addends.count as usize + 1)?;
        // SAFETY: `out` has one more entry than there are addends.
        unsafe { self.write(executor, out.address(), 4) }.map(|()| out)
    }

    /// The indices of the addends that are one, in order. It waits for the device.
    pub(crate) fn select(&self, executor: &Executor) -> Result<U32Array> {
        let out = U32Array::new(executor, self.total()?)?;
        // SAFETY: a width of zero writes only at the sum before an addend that is not zero, which is
        // below the total.
        unsafe { self.write(executor, out.address(), 0) }.map(|()| out)
    }

    /// The same, and the entries at those indices.
    pub(crate) fn select_with_values(&self, executor: &Executor) -> Result<[U32Array; 2]> {
        let (addends, sums, total) = (self.addends, self.sums.address(), self.total()?);
        let both = [U32Array::new(executor, total)?, U32Array::new(executor, total)?];
        let [out, values_out] = both.each_ref().map(U32Array::address);
        // SAFETY: a width of zero writes only below the total.
        unsafe { executor.launch(&ScanSegments { addends, sums, out, width: 0, values_out }) }
            .map(|()| both)
    }
}
