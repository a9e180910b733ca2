//! Turns what a probe of a hash table found into gather maps: of matching pairs, or of one side's rows.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::cast_slice_mut;
use gpushuffle_memory::Buffer;

use crate::equal_rows::{EqualRows, RowsByKey};
use crate::kernels::NONE;
use crate::kernels::gather::{ExpandLists, Gather, SelectedLists};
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
    pub(crate) equal_rows: Arc<EqualRows>,
}

impl MatchFlags {
    /// Flags that say that no row has been matched yet.
    pub fn new(hash_table: &HashTable) -> Result<Self> {
        let equal_rows = hash_table.equal_rows.clone();
        Ok(MatchFlags {
            flags: U32Array::filled(&equal_rows.executor, equal_rows.rows, u8::MAX)?,
            equal_rows,
        })
    }

    /// Lists rows of the build table, in order. It waits for the device.
    pub fn select(&self, filter: MatchFilter) -> Result<GatherMap> {
        let executor = &self.equal_rows.executor;
        // SAFETY: a representative is a build row, and there is a flag for each of those.
        let by_row = unsafe { self.flags.gather(executor, &self.equal_rows.representatives()?)? };
        filter.select(executor, &by_row)
    }
}

/// What one [probe](HashTable::probe) found. Each of its calls waits for the device.
pub struct Matches {
    /// For each probe row, the representative of the build rows that it matches, or [`NONE`].
    pub(crate) build_rows: U32Array,
    pub(crate) equal_rows: Arc<EqualRows>,
    /// Two entries, which are [`NONE`] unless two build rows have the same key, and unless a probe row has
    /// matched nothing.
    pub(crate) findings: U32Array,
}

impl Matches {
    /// Lists rows of the probe table, in order.
    pub fn select(&self, filter: MatchFilter) -> Result<GatherMap> {
        filter.select(&self.equal_rows.executor, &self.build_rows)
    }

    /// Whether a row of the probe table matches any build row.
    pub fn is_matched(&self, row: usize) -> Result<bool> {
        Ok(self.build_rows.read(row)? != NONE)
    }

    /// Counts the pairs of a build row and a probe row that match.
    pub fn pairs(&self) -> Result<Pairs> {
        let (executor, probe_len) = (&self.equal_rows.executor, self.build_rows.len());
        let (mut findings, mut count) = ([NONE; 2], probe_len);
        self.findings.buffer.read(0, cast_slice_mut(&mut findings))?;
        let [has_duplicates, has_misses] = findings.map(|entry| entry != NONE);
        let (mut build, mut probe) = (self.build_rows.clone(), ProbeRows::All);
        if has_duplicates {
            let lists = self.equal_rows.rows_by_key()?;
            let pair_offsets = executor.context.allocate(8 * (probe_len + 1))?;
            // SAFETY: there is a list for each build row, and room for an offset after each probe row's.
            unsafe {
                let lengths =
                    PrefixSum::of_lengths(executor, &build, (lists.offsets.address(), 4))?;
                lengths.write(executor, pair_offsets.address(), 8)?;
                count = lengths.total()?;
            }
            probe = ProbeRows::Repeated(lists, pair_offsets);
        } else if has_misses {
            let matched = PrefixSum::new(executor, &build, Addend::IsRow)?;
            let [rows, values] = matched.select_with_values(executor)?;
            (count, build, probe) = (rows.len(), values, ProbeRows::Listed(rows));
        }
        let build = GatherMap { rows: build, table_rows: self.equal_rows.rows };
        Ok(Pairs { executor: executor.clone(), count, build, probe, probe_len })
    }
}

/// The matching pairs of one probe, in the order of their probe rows. There can be far more than the
/// device holds, so they are listed a range at a time.
pub struct Pairs {
    executor: Executor,
    count: usize,
    /// The build row of each pair. If build keys repeat, it is what each probe row matches instead.
    build: GatherMap,
    probe: ProbeRows,
    probe_len: usize,
}

enum ProbeRows {
    /// Each is in one pair.
    All,
    /// These are in one pair each.
    Listed(U32Array),
    /// Build keys repeat. These are the rows of each key, and the first pair of each probe row as u64.
    Repeated(RowsByKey, Buffer),
}

impl Pairs {
    /// How many there are.
    pub fn count(&self) -> usize {
        self.count
    }

    /// How many pairs there are before each of these probe rows. It panics if one is past the last.
    pub fn count_before(&self, rows: &[usize]) -> Result<Vec<usize>> {
        assert!(rows.iter().all(|&row| row <= self.probe_len));
        let (executor, count) = (&self.executor, rows.len());
        match &self.probe {
            ProbeRows::All => Ok(rows.to_vec()),
            ProbeRows::Listed(listed) => listed.count_below(executor, rows),
            ProbeRows::Repeated(_, offsets) => {
                let (rows, found) =
                    (U32Array::upload(executor, rows)?, executor.context.allocate(8 * count)?);
                let (from, indices, out) = (offsets.address(), rows.address(), found.address());
                // SAFETY: there is an offset for each probe row and one more, and `out` has room.
                unsafe {
                    executor.launch(&Gather { from, indices, out, count, width: 8, unit: 8 })?
                };
                let mut counts = vec![0; count];
                found.read(0, cast_slice_mut(&mut counts))?;
                Ok(counts)
            }
        }
    }

    /// The build rows and the probe rows of some of the pairs. The probe rows are left out if they are
    /// `range` itself. It panics if the range is not within the pairs.
    pub fn gather_maps(&self, range: Range<usize>) -> Result<(GatherMap, Option<GatherMap>)> {
        let Pairs { executor, build, .. } = self;
        let of_probe = |rows| Some(GatherMap { rows, table_rows: self.probe_len });
        let (by_key, pair_offsets) = match &self.probe {
            ProbeRows::All => return Ok((build.slice(range), None)),
            ProbeRows::Listed(rows) => {
                return Ok((build.slice(range.clone()), of_probe(rows.slice(range))));
            }
            ProbeRows::Repeated(by_key, pair_offsets) => (by_key, pair_offsets),
        };
        assert!(range.end <= self.count, "{range:?} is not within the pairs");
        let lists = SelectedLists {
            offsets: by_key.offsets.address(),
            first: 0,
            indices: build.rows.address(),
            out_offsets: pair_offsets.address(),
            count: self.probe_len,
            width: 4,
            out_width: 8,
        };
        let (skip, count, values) = (range.start, range.len(), by_key.rows.address());
        let [build_rows, probe_rows] =
            [U32Array::new(executor, count)?, U32Array::new(executor, count)?];
        let (out, list_ids) = (build_rows.address(), probe_rows.address());
        // SAFETY: the range is within the pairs, so each item is within the keys' lists.
        unsafe { executor.launch(&ExpandLists { lists, skip, count, out, list_ids, values })? };
        Ok((GatherMap { rows: build_rows, ..*build }, of_probe(probe_rows)))
    }
}
