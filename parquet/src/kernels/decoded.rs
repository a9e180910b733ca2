//! A page once it has been measured. Everything here has been checked against the page's bytes.

use bytemuck::{Pod, Zeroable};

use super::{array, codes};

/// A byte of each level for each entry.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(crate) struct PageLevels {
    /// Once measured, none if all are the greatest.
    pub(crate) definitions: usize,
    /// None if the column has no list.
    pub(crate) repetitions: usize,
    /// The entries of the wanted rows.
    pub(crate) first: u32,
    pub(crate) end: u32,
    pub(crate) max_definition: u32,
    /// Among the wanted entries.
    pub(crate) least_definition: u32,
}

codes! {
    /// How a page's values lie, once they need no more decoding.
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

/// The values that are not null.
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
    /// Those of the wanted rows.
    pub(crate) first: u32,
    pub(crate) count: u32,
    /// The bytes at `data`. Only the CPU keeps this up.
    pub(crate) data_len: u32,
}

/// The wanted entries' levels on the host. An empty slice stands for equal ones.
#[derive(Clone, Copy)]
pub(super) struct Levels<'a> {
    pub(super) definitions: &'a [u8],
    pub(super) repetitions: &'a [u8],
    pub(super) len: usize,
    pub(super) max_definition: u8,
}

impl PageLevels {
    /// # Safety
    /// The page must have been measured on the CPU, and its scratch must still be there.
    pub(super) unsafe fn on_host<'a>(&self) -> Levels<'a> {
        let (first, len) = (self.first as usize, (self.end - self.first) as usize);
        // SAFETY: measuring has written the levels up to `end`.
        let [definitions, repetitions] = [self.definitions, self.repetitions]
            .map(|all| unsafe { array(all + first, if all == 0 { 0 } else { len }) });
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
        |block: &[u8]| block.iter().fold(0u8, |sum, &own| sum.wrapping_add(test(own).into()));
    levels.chunks(128).map(|block| usize::from(count(block))).sum()
}

/// How many of the first values are equal to this one.
#[inline(always)]
pub(super) fn run_of<T: Copy + PartialEq>(value: T, values: &[T]) -> usize {
    // Without an early exit, a block is a few vector instructions.
    let is_same = |block: &&[T; 32]| block.iter().fold(true, |all, &own| all & (own == value));
    let whole = 32 * values.as_chunks().0.iter().take_while(is_same).count();
    whole + values[whole..].iter().take_while(|&&own| own == value).count()
}
