//! Turns what a probe of a hash table found into gather maps: of matching pairs, or of one side's rows.

use std::ops::Range;
use std::sync::Arc;

use gpushuffle_memory::Buffer;

use crate::hash_table::RowsByKey;
use crate::kernels::NONE;
use crate::kernels::gather::{ExpandLists, SelectedLists};
use crate::kernels::prefix_sum::Addend;
use crate::u32_array::{PrefixSum, U32Array};
use crate::{Executor, GatherMap, HashTable, Result};

/// Which rows of one side to select.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MatchFilter {
    /// Those that match a row of the other side.
    Matched,
    /// Those that match none.
    Unmatched,
}

impl MatchFilter {
    /// `marks` has an entry for each row of a table, which is [`NONE`] if the row matches nothing.
    fn select(self, executor: &Executor, marks: &U32Array) -> Result<GatherMap> {
        let addend = if self == MatchFilter::Matched { Addend::IsRow } else { Addend::IsNone };
        Ok(GatherMap { rows: marks.select(executor, addend)?, table_rows: marks.len() })
    }
}

/// Records which build rows have been matched, over any number of [probes](HashTable::probe).
pub struct MatchFlags {
    /// An entry for each build row, of which only those of representatives are set.
    pub(crate) flags: U32Array,
    pub(crate) hash_table: Arc<HashTable>,
}

impl MatchFlags {
    /// Flags that say that no row has been matched yet.
    pub fn new(hash_table: &Arc<HashTable>) -> Result<Self> {
        let flags = U32Array::filled(&hash_table.executor, hash_table.rows, u8::MAX)?;
        Ok(MatchFlags { flags, hash_table: hash_table.clone() })
    }

    /// Lists rows of the build table, in order. It waits for the device.
    pub fn select(&self, filter: MatchFilter) -> Result<GatherMap> {
        let executor = &self.hash_table.executor;
        // SAFETY: a representative is a build row, and there is a flag for each of those.
        let by_row = unsafe { self.flags.gather(executor, &self.hash_table.representatives()?)? };
        filter.select(executor, &by_row)
    }
}

/// What one [probe](HashTable::probe) found. Each of its calls waits for the device.
pub struct Matches {
    /// For each probe row, the representative of the build rows that it matches, or [`NONE`].
    pub(crate) build_rows: U32Array,
    pub(crate) hash_table: Arc<HashTable>,
}

impl Matches {
    /// Lists rows of the probe table, in order.
    pub fn select(&self, filter: MatchFilter) -> Result<GatherMap> {
        filter.select(&self.hash_table.executor, &self.build_rows)
    }

    /// Whether a row of the probe table matches any build row.
    pub fn is_matched(&self, row: usize) -> Result<bool> {
        Ok(self.build_rows.read(row)? != NONE)
    }

    /// Counts the pairs of a build row and a probe row that match.
    pub fn pairs(&self) -> Result<Pairs> {
        let HashTable { executor, has_duplicates, .. } = &*self.hash_table;
        let ([probe, build], has_duplicates) =
            self.build_rows.select_rows(executor, has_duplicates)?;
        let (mut count, mut duplicates) = (probe.len(), None);
        if has_duplicates != NONE {
            let lists = self.hash_table.rows_by_key()?;
            let pair_offsets = executor.context.allocate(8 * (probe.len() + 1))?;
            // SAFETY: there is a list for each build row, and room for an offset after each probe row's.
            unsafe {
                let lengths =
                    PrefixSum::of_lengths(executor, &build, (lists.offsets.address(), 4))?;
                lengths.write(executor, pair_offsets.address(), 8)?;
                count = lengths.total()?;
            }
            duplicates = Some((lists, pair_offsets));
        }
        let build = GatherMap { rows: build, table_rows: self.hash_table.rows };
        let probe = GatherMap { rows: probe, table_rows: self.build_rows.len() };
        Ok(Pairs { executor: executor.clone(), count, build, duplicates, probe })
    }
}

/// The matching pairs of one probe, in the order of their probe rows. There can be far more than the
/// device holds, so they are listed a range at a time.
pub struct Pairs {
    executor: Executor,
    count: usize,
    /// The representative that each row of `probe` matches.
    build: GatherMap,
    /// If build keys repeat: the rows of each key, and the first pair of each row of `probe` as u64.
    duplicates: Option<(RowsByKey, Buffer)>,
    /// The probe rows that match any build row.
    probe: GatherMap,
}

impl Pairs {
    /// How many there are.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The build rows and the probe rows of some of the pairs. It panics if the range is not within them.
    pub fn gather_maps(&self, range: Range<usize>) -> Result<[GatherMap; 2]> {
        let Pairs { executor, build, probe, .. } = self;
        let Some((by_key, pair_offsets)) = &self.duplicates else {
            return Ok([build.slice(range.clone()), probe.slice(range)]);
        };
        assert!(range.end <= self.count, "{range:?} is not within the pairs");
        let lists = SelectedLists {
            offsets: by_key.offsets.address(),
            first: 0,
            indices: build.rows.address(),
            out_offsets: pair_offsets.address(),
            count: build.num_rows(),
            width: 4,
            out_width: 8,
        };
        let (skip, count) = (range.start, range.len());
        let [items, ids] = [U32Array::new(executor, count)?, U32Array::new(executor, count)?];
        let (out, list_ids) = (items.address(), ids.address());
        // SAFETY: the range is within the pairs, so each item is within the keys' lists, and each id is
        // that of a row of `probe`.
        let (build_rows, probe_rows) = unsafe {
            executor.launch(&ExpandLists { lists, skip, count, out, list_ids })?;
            (by_key.rows.gather(executor, &items)?, probe.rows.gather(executor, &ids)?)
        };
        Ok([GatherMap { rows: build_rows, ..*build }, GatherMap { rows: probe_rows, ..*probe }])
    }
}
