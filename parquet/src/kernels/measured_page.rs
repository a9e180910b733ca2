//! The levels and values of a measured page. `MeasurePage` has validated all of this against the
//! page's bytes, so later kernels check nothing again.

use bytemuck::{Pod, Zeroable};

use super::{array, u32_enum};

/// A page's expanded definition and repetition levels, a byte of each for every entry.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(crate) struct PageLevels {
    /// After measuring, zero if every level is the maximum.
    pub(crate) definitions: usize,
    /// Zero if the column has no list.
    pub(crate) repetitions: usize,
    /// The entries of the wanted rows.
    pub(crate) first: u32,
    pub(crate) end: u32,
    pub(crate) max_definition: u32,
    /// The lowest among the wanted entries.
    pub(crate) min_definition: u32,
}

u32_enum! {
    /// How a page's values lie in memory after measuring.
    Layout {
        /// `width` bytes each.
        FIXED = 0,
        /// Byte `n` of every value is in stream `n`, and the streams are `stride` apart.
        SPLIT = 1,
        /// A bit each. Without `data`, the indices are the values.
        PACKED_BITS = 2,
        /// Value `n` is from `starts[n]` to `stride` bytes before `starts[n + 1]`.
        VARIABLE = 3,
    }
}

/// A page's non-null values.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(crate) struct PageValues {
    /// With `indices`, this and `starts` are the dictionary's.
    pub(crate) data: usize,
    pub(crate) starts: usize,
    pub(crate) indices: usize,
    pub(crate) layout: Layout,
    pub(crate) width: u32,
    pub(crate) stride: u32,
    /// The values of the wanted rows are `first..first + count`.
    pub(crate) first: u32,
    pub(crate) count: u32,
    /// The length of `data`. Only the CPU's code sets and uses it.
    pub(crate) data_len: u32,
}

/// The wanted entries' levels on the host. An empty slice means that every definition level is the
/// maximum, or every repetition level zero.
#[derive(Clone, Copy)]
pub(super) struct Levels<'a> {
    pub(super) definitions: &'a [u8],
    pub(super) repetitions: &'a [u8],
    pub(super) len: usize,
    pub(super) max_definition: u8,
}

impl PageLevels {
    /// # Safety
    /// `MeasurePage` must have expanded these levels on the CPU, and its scratch must stay
    /// allocated while the result is used.
    pub(super) unsafe fn on_host<'a>(&self) -> Levels<'a> {
        let (first, len) = (self.first as usize, (self.end - self.first) as usize);
        // SAFETY: each non-zero array must have `end` levels, which `MeasurePage` wrote.
        let [definitions, repetitions] = [self.definitions, self.repetitions]
            .map(|base| unsafe { array(base + first, if base == 0 { 0 } else { len }) });
        Levels { definitions, repetitions, len, max_definition: self.max_definition as u8 }
    }
}

impl Levels<'_> {
    #[inline(always)]
    pub(super) fn definition(&self, entry: usize) -> u8 {
        self.definitions.get(entry).copied().unwrap_or(self.max_definition)
    }

    #[inline(always)]
    pub(super) fn repetition(&self, entry: usize) -> u8 {
        self.repetitions.get(entry).copied().unwrap_or(0)
    }
}

/// How many levels pass a test. Counting in bytes lets the compiler use wide vectors.
#[inline(always)]
pub(super) fn count_levels(levels: &[u8], test: impl Fn(u8) -> bool) -> usize {
    let count =
        |block: &[u8]| block.iter().fold(0u8, |sum, &level| sum.wrapping_add(test(level).into()));
    levels.chunks(128).map(|block| usize::from(count(block))).sum()
}

/// The length of the run of `value` at the start of `values`.
#[inline(always)]
pub(super) fn run_len<T: Copy + PartialEq>(value: T, values: &[T]) -> usize {
    // Without an early exit, a block is a few vector instructions.
    let is_same = |block: &&[T; 32]| block.iter().fold(true, |all, &next| all & (next == value));
    let whole = 32 * values.as_chunks().0.iter().take_while(is_same).count();
    whole + values[whole..].iter().take_while(|&&next| next == value).count()
}
