//! Builds a hash table of a table's keys, and probes it with another's.
//!
//! It holds only the first row of each key, which is the key's *representative*. The other rows of a key
//! are listed only if a key turns out to have any.

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::DataType;
use gpushuffle_partition::Table;
use gpushuffle_partition::internal::{RawArray, RawData};

use crate::equal_rows::EqualRows;
use crate::executor::{BorrowedTable, Owner};
use crate::kernels::flat::{FlatColumn, Keys, Kind};
use crate::kernels::hash_table::{Insert, IntegerKeys, KeyKernel, LongKeys, Probe, Slots};
use crate::keys::Comparison;
use crate::types::without_runs;
use crate::u32_array::U32Array;
use crate::{Executor, MatchFlags, Matches, Result};

const SLOTS_PER_ROW: usize = 2;
/// A GPU reads this many slots at once.
const SLOTS_PER_BUCKET: usize = 4;
/// Keys of this mean length keep a whole warp busy.
const LONG_KEY_BYTES: usize = 256;
/// A row's slots and its key. A GPU's hash tables are several times faster in its second-level cache.
const CACHE_BYTES_PER_ROW: usize = 16;
/// Small partitions share a table of up to this many rows on the CPU.
const CPU_CACHE_ROWS: usize = 1 << 14;

/// Finds the rows of a *build* table by their keys. It keeps that table's memory.
pub struct HashTable {
    pub(crate) equal_rows: Arc<EqualRows>,
    keys: Keys,
    key_types: Vec<DataType>,
    has_long_keys: bool,
    slots: Slots,
    slot_memory: U32Array,
    /// As in [`Matches`].
    findings: U32Array,
    _key_memory: Vec<Owner>,
}

/// A table whose rows are in partitions, with its key columns and the row at which each partition ends.
pub type PartitionedKeys<'a> = (&'a Table, &'a [usize], &'a [usize]);

impl HashTable {
    /// The most rows whose table fits a GPU's cache. `None` on the CPU.
    pub fn rows_in_cache(executor: &Executor) -> Option<usize> {
        executor.context.device().gpu_info().map(|gpu| gpu.cache_bytes / CACHE_BYTES_PER_ROW)
    }

    /// Hashes the `keys` columns. Unless `nulls_match`, a row with a null key matches nothing.
    ///
    /// # Panics
    /// If the table has about 2³¹ rows or more.
    pub fn build(
        executor: &Executor,
        table: &Table,
        keys: &[usize],
        nulls_match: bool,
    ) -> Result<Arc<Self>> {
        let (input, rows) = (executor.borrow(table)?, table.num_rows());
        let mut new =
            Self::empty(EqualRows::new(executor, rows, true)?, (&input, keys), nulls_match, rows)?;
        new.fill_with(0..rows).map(|()| Arc::new(new))
    }

    /// Looks up the `keys` columns of each row of a *probe* table, and sets the `flags` of the build rows
    /// that are matched.
    ///
    /// # Panics
    /// If the keys' types are not the build table's, or the flags are another hash table's.
    pub fn probe(
        &self,
        table: &Table,
        keys: &[usize],
        flags: Option<&MatchFlags>,
    ) -> Result<Matches> {
        // Other threads may probe at the same time.
        let findings = self.findings.copy(&self.equal_rows.executor)?;
        let (kernel, matches, _memory) = self.prepare_probe((table, keys), flags, findings)?;
        // SAFETY: the kernel's memory is kept, and it is for all the rows of this table.
        unsafe { self.launch(kernel) }.map(|()| matches)
    }

    /// Builds and probes, partition by partition, without a wait between them. No key may be in two
    /// partitions. The flags of the build rows are returned if they are asked for.
    ///
    /// # Panics
    /// If the sides' key types or numbers of partitions differ, or if the ends do not ascend to the last row.
    pub fn match_partitions(
        executor: &Executor,
        (build, build_keys, build_ends): PartitionedKeys<'_>,
        (probe, probe_keys, probe_ends): PartitionedKeys<'_>,
        nulls_match: bool,
        needs_flags: bool,
    ) -> Result<(Matches, Option<MatchFlags>)> {
        assert!(build_ends.len() == probe_ends.len() && are_ends_of(probe_ends, probe));
        let (runs, most_rows) = runs_in_cache(executor, build_ends, build);
        let (equal_rows, input) =
            (EqualRows::new(executor, build.num_rows(), true)?, executor.borrow(build)?);
        let mut table = Self::empty(equal_rows, (&input, build_keys), nulls_match, most_rows)?;
        let flags = needs_flags.then(|| MatchFlags::new(&table)).transpose()?;
        let (kernel, matches, _memory) =
            table.prepare_probe((probe, probe_keys), flags.as_ref(), table.findings.clone())?;
        for run in runs {
            table.fill_with(rows_of(&run, build_ends))?;
            let (Range { start, end }, slots) = (rows_of(&run, probe_ends), table.slots);
            // SAFETY: the kernel's memory is kept, and the runs cover the probe table's rows exactly.
            unsafe {
                table.launch(Probe { slots, start: start as u32, end: end as u32, ..kernel })?
            };
        }
        Ok((matches, flags))
    }

    /// Finds which rows have equal keys, partition by partition. Null is a key like any other.
    pub(crate) fn find_equal_rows(
        executor: &Executor,
        keys: (&Arc<BorrowedTable>, &[usize]),
        tracks_all_rows: bool,
        ends: &[usize],
    ) -> Result<Arc<EqualRows>> {
        let (runs, most_rows) = runs_in_cache(executor, ends, &keys.0.table);
        let equal_rows = EqualRows::new(executor, keys.0.table.num_rows(), tracks_all_rows)?;
        let mut table = Self::empty(equal_rows, keys, true, most_rows)?;
        runs.iter().try_for_each(|run| table.fill_with(rows_of(run, ends)))?;
        Ok(table.equal_rows)
    }

    /// A table with room for `capacity` of the input's rows at once.
    fn empty(
        equal_rows: EqualRows,
        (input, columns): (&Arc<BorrowedTable>, &[usize]),
        nulls_match: bool,
        capacity: usize,
    ) -> Result<Self> {
        let EqualRows { ref executor, rows, .. } = equal_rows;
        assert!(slots_for(rows) <= u32::MAX as usize, "slots are numbered by u32");
        let slot_memory = U32Array::new(executor, slots_for(capacity))?;
        let row_mask = (rows as u32 + 1).next_power_of_two() - 1;
        let key_bytes: usize = columns.iter().map(|&key| value_bytes(&input.columns[key])).sum();
        let (keys, _key_memory) =
            executor.keys(input, columns, Comparison::Equality { nulls_match })?;
        Ok(HashTable {
            keys,
            key_types: columns.iter().map(|&key| input.typed_column(key).1.clone()).collect(),
            has_long_keys: key_bytes > rows * LONG_KEY_BYTES,
            slots: Slots { address: slot_memory.address(), count: 0, row_mask },
            slot_memory,
            findings: U32Array::filled(executor, 2, u8::MAX)?,
            _key_memory,
            equal_rows: Arc::new(equal_rows),
        })
    }

    /// Replaces the rows in the slots. Each row must be inserted exactly once.
    fn fill_with(&mut self, rows: Range<usize>) -> Result<()> {
        let EqualRows { executor, first_flags, earlier_rows, .. } = &*self.equal_rows;
        let count = slots_for(rows.len());
        assert!(count <= self.slot_memory.len() && rows.end <= self.equal_rows.rows);
        self.slots.count = count as u32;
        let kernel = Insert {
            keys: self.keys,
            slots: self.slots,
            first_flags: first_flags.address(),
            earlier_rows: earlier_rows.as_ref().map_or(0, U32Array::address),
            has_duplicates: self.findings.address(),
            start: rows.start as u32,
            end: rows.end as u32,
        };
        // SAFETY: the table keeps the keys live, and has room for the slots, which outnumber the rows and
        // are freed first.
        unsafe {
            executor.context.stream().fill(self.slots.address, u8::MAX, 4 * count)?;
            self.launch(kernel)
        }
    }

    /// The kernel that probes with all of a table, what it will fill, and the memory of its keys.
    fn prepare_probe(
        &self,
        (table, keys): (&Table, &[usize]),
        flags: Option<&MatchFlags>,
        findings: U32Array,
    ) -> Result<(Probe, Matches, Vec<Owner>)> {
        let (executor, equal_rows) = (&self.equal_rows.executor, self.equal_rows.clone());
        let input = executor.borrow(table)?;
        let key_types = keys.iter().map(|&key| input.typed_column(key).1);
        assert!(key_types.eq(&self.key_types), "the keys' types differ");
        assert!(flags.is_none_or(|flags| Arc::ptr_eq(&flags.equal_rows, &equal_rows)));
        let (keys, memory) = executor.keys(
            &input,
            keys,
            Comparison::Equality { nulls_match: self.keys.nulls_match != 0 },
        )?;
        let build_rows = U32Array::new(executor, table.num_rows())?;
        let kernel = Probe {
            keys,
            build_keys: self.keys,
            slots: self.slots,
            matches: build_rows.address(),
            match_flags: flags.map_or(0, |flags| flags.flags.address()),
            has_misses: findings.address() + 4,
            start: 0,
            end: table.num_rows() as u32,
        };
        Ok((kernel, Matches { build_rows, equal_rows, findings }, memory))
    }

    /// # Safety
    /// As for [`Executor::launch`].
    unsafe fn launch(&self, kernel: impl KeyKernel) -> Result<()> {
        let executor = &self.equal_rows.executor;
        // SAFETY: all versions need the same of their argument, and a table always uses the same one. The
        // probe's keys have the types of the build's.
        unsafe {
            match (self.keys.count, self.keys.inline_columns[0]) {
                (1, FlatColumn { kind: Kind::Signed | Kind::Unsigned, width: 4 | 8, .. })
                    if !matches!(without_runs(&self.key_types[0]), DataType::Dictionary(..)) =>
                {
                    executor.launch(&IntegerKeys(kernel))
                }
                _ if self.has_long_keys => executor.launch(&LongKeys(kernel)),
                _ => executor.launch(&kernel),
            }
        }
    }
}

fn slots_for(rows: usize) -> usize {
    (SLOTS_PER_ROW * rows + 1).next_multiple_of(SLOTS_PER_BUCKET)
}

fn are_ends_of(ends: &[usize], table: &Table) -> bool {
    ends.is_sorted() && ends.last() == Some(&table.num_rows())
}

/// The rows of a run of partitions.
fn rows_of(run: &Range<usize>, ends: &[usize]) -> Range<usize> {
    run.start.checked_sub(1).map_or(0, |before| ends[before])..ends[run.end - 1]
}

/// Cuts partitions into runs whose table fits the cache with room to spare, or else of one partition. It
/// also returns the most rows that a run has.
fn runs_in_cache(executor: &Executor, ends: &[usize], table: &Table) -> (Vec<Range<usize>>, usize) {
    assert!(are_ends_of(ends, table));
    let max_rows = HashTable::rows_in_cache(executor).map_or(CPU_CACHE_ROWS, |rows| rows / 3);
    let mut runs = Vec::<Range<usize>>::new();
    for end in 1..=ends.len() {
        match runs.last_mut().filter(|run| rows_of(&(run.start..end), ends).len() <= max_rows) {
            Some(run) => run.end = end,
            None => runs.push(end - 1..end),
        }
    }
    let most_rows = runs.iter().map(|run| rows_of(run, ends).len()).max().unwrap_or(0);
    (runs, most_rows)
}

/// About the bytes that hashing all of an array reads. A dictionary's entries are left out.
fn value_bytes(array: &RawArray) -> usize {
    match &array.data {
        RawData::Values { width, .. } => array.len * width,
        RawData::List { items, .. } => value_bytes(items),
        RawData::Struct(fields) => fields.iter().map(value_bytes).sum(),
        _ => 0,
    }
}
