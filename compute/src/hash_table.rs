//! Builds a hash table of a table's keys, and probes it with another's.
//!
//! It holds only the first row of each key, which is the key's *representative*. The other rows of a key
//! are listed only if a key turns out to have any.

use std::sync::Arc;

use arrow_schema::DataType;
use gpushuffle_partition::Table;
use gpushuffle_partition::internal::{RawArray, RawData};
use parking_lot::Mutex;

use crate::executor::{BorrowedTable, Owner};
use crate::kernels::flat::Keys;
use crate::kernels::hash_table::{Insert, KeyKernel, ListRowsByKey, LongKeys, Probe, Slots};
use crate::kernels::prefix_sum::Addend;
use crate::u32_array::{PrefixSum, U32Array};
use crate::{Executor, MatchFlags, Matches, Result};

const SLOTS_PER_ROW: usize = 2;
/// A GPU reads this many slots at once.
const SLOTS_PER_BUCKET: usize = 8;
/// Keys of this mean length keep a whole warp busy.
const LONG_KEY_BYTES: usize = 256;

/// Finds the rows of a *build* table by their keys. It keeps that table's memory.
pub struct HashTable {
    pub(crate) executor: Executor,
    pub(crate) rows: usize,
    keys: Keys,
    key_types: Vec<DataType>,
    has_long_keys: bool,
    slots: Slots,
    /// One entry after the slots, whose buffer it shares and keeps. It is [`NONE`](crate::kernels::NONE)
    /// unless two rows have the same key.
    pub(crate) has_duplicates: U32Array,
    _key_memory: Vec<Owner>,
    rows_by_key: Mutex<Option<RowsByKey>>,
}

/// A list for each build row. A representative's has all the rows of its key, and the others are empty.
#[derive(Clone)]
pub(crate) struct RowsByKey {
    pub(crate) offsets: U32Array,
    pub(crate) rows: U32Array,
}

impl HashTable {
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
        Self::new(executor, &executor.borrow(table)?, keys, nulls_match).map(Arc::new)
    }

    pub(crate) fn new(
        executor: &Executor,
        input: &Arc<BorrowedTable>,
        columns: &[usize],
        nulls_match: bool,
    ) -> Result<Self> {
        let rows = input.table.num_rows();
        let len = (SLOTS_PER_ROW * rows + 1).next_multiple_of(SLOTS_PER_BUCKET);
        let count = u32::try_from(len).expect("slots are numbered by u32");
        let memory = U32Array::filled(executor, len + 1, u8::MAX)?;
        let row_mask = (rows as u32 + 1).next_power_of_two() - 1;
        let slots = Slots { address: memory.address(), count, row_mask };
        let key_bytes: usize = columns.iter().map(|&key| value_bytes(&input.columns[key])).sum();
        let (keys, _key_memory) = executor.keys(input, columns, nulls_match)?;
        let table = HashTable {
            executor: executor.clone(),
            rows,
            keys,
            key_types: columns.iter().map(|&key| input.typed_column(key).1.clone()).collect(),
            has_long_keys: key_bytes > rows * LONG_KEY_BYTES,
            slots,
            has_duplicates: memory.slice(len..len + 1),
            _key_memory,
            rows_by_key: Mutex::default(),
        };
        let has_duplicates = table.has_duplicates.address();
        // SAFETY: the table keeps the keys live, and the slots are all free and outnumber the rows.
        unsafe { table.launch(Insert { keys, slots, has_duplicates, rows }) }.map(|()| table)
    }

    /// Looks up the `keys` columns of each row of a *probe* table, and sets the `flags` of the build rows
    /// that are matched.
    ///
    /// # Panics
    /// If the keys' types are not the build table's, or the flags are another hash table's.
    pub fn probe(
        self: &Arc<Self>,
        table: &Table,
        keys: &[usize],
        flags: Option<&MatchFlags>,
    ) -> Result<Matches> {
        let input = self.executor.borrow(table)?;
        let key_types = keys.iter().map(|&key| input.typed_column(key).1);
        assert!(key_types.eq(&self.key_types), "the keys' types differ");
        assert!(flags.is_none_or(|flags| Arc::ptr_eq(&flags.hash_table, self)));
        let (keys, _memory) = self.executor.keys(&input, keys, self.keys.nulls_match != 0)?;
        let match_flags = flags.map_or(0, |flags| flags.flags.address());
        // SAFETY: the keys are live and have the build keys' types, and there is a flag for each build row.
        let build_rows = unsafe { self.look_up(Some((keys, table.num_rows())), match_flags)? };
        Ok(Matches { build_rows, hash_table: self.clone() })
    }

    /// The representative of each build row. A row with a null that matches nothing is its own.
    pub(crate) fn representatives(&self) -> Result<U32Array> {
        // SAFETY: neither keys nor flags are given.
        unsafe { self.look_up(None, 0) }
    }

    /// Looks up some keys, which come with their number of rows, or else the build keys themselves.
    ///
    /// # Safety
    /// The keys must be live, and have the build keys' types. `match_flags` must be zero, or the
    /// address of a u32 for each build row.
    unsafe fn look_up(&self, probe: Option<(Keys, usize)>, match_flags: usize) -> Result<U32Array> {
        let HashTable { keys: build_keys, slots, .. } = *self;
        let (keys, rows) = probe.unwrap_or((build_keys, self.rows));
        let out = U32Array::new(&self.executor, rows)?;
        let (matches, rows, is_self_probe) = (out.address(), rows as u32, probe.is_none().into());
        let kernel = Probe { keys, build_keys, slots, matches, match_flags, rows, is_self_probe };
        // SAFETY: `self` keeps the slots and the build keys, and `out` has an entry for each row.
        unsafe { self.launch(kernel) }.map(|()| out)
    }

    /// # Safety
    /// As for [`Executor::launch`].
    unsafe fn launch(&self, kernel: impl KeyKernel) -> Result<()> {
        // SAFETY: both versions need the same of their argument, and a table always uses the same one.
        unsafe {
            match self.has_long_keys {
                true => self.executor.launch(&LongKeys(kernel)),
                false => self.executor.launch(&kernel),
            }
        }
    }

    /// Makes the lists at the first call.
    pub(crate) fn rows_by_key(&self) -> Result<RowsByKey> {
        let (executor, rows, mut cached) = (&self.executor, self.rows, self.rows_by_key.lock());
        if let Some(lists) = &*cached {
            return Ok(lists.clone());
        }
        let inputs = [self.representatives()?, U32Array::filled(executor, rows, 0)?];
        let [representatives, counts] = inputs.each_ref().map(U32Array::address);
        let count = ListRowsByKey { representatives, counts, offsets: 0, out: 0, rows };
        // SAFETY: each representative is a row, and there is a count for each row.
        unsafe { executor.launch(&count)? };
        let offsets = PrefixSum::new(executor, &inputs[1], Addend::Value)?.offsets(executor)?;
        let lists = RowsByKey { offsets, rows: U32Array::new(executor, rows)? };
        let (offsets, out) = (lists.offsets.address(), lists.rows.address());
        // SAFETY: the offsets are the prefix sums of the counts, which add up to the rows of `out`.
        unsafe { executor.launch(&ListRowsByKey { offsets, out, ..count })? };
        Ok(cached.insert(lists).clone())
    }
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
