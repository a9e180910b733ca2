//! Checks the splitters of a range partitioning, and finds the range of each row.

use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{Field, Schema};
use bytemuck::cast_slice;
use gpushuffle_memory::Buffer;
use gpushuffle_partition::internal::{FieldPath, pack_parts, split_until_accepted};
use gpushuffle_partition::{self as partition, Partitioner, Partitioning, Table};

use super::order::{FlatKeys, SortOrder};
use crate::kernels::ranges::{FindRanges, WritePrefixes};
use crate::types::{
    Cast, common_type, decoded, has_ordered_dictionary, scratch_factor, without_runs,
};
use crate::{Error, Executor, Inexact, Result};

/// Keys that have to be converted or encoded are taken in slices of this share of the device, scratch included.
const SLICES_PER_DEVICE: usize = 16;
const MAX_SLICE_BYTES: usize = 256 << 20;
/// A list's item is encoded with a length, an offset and a string.
const ITEM_BYTES: usize = 16;

/// Splitters on the device, for the rows of one schema.
pub struct Ranges {
    executor: Executor,
    /// Its key schema has the types in which keys and splitters are compared.
    order: SortOrder,
    splitters: FlatKeys,
    prefixes: Buffer,
    positions: Option<Buffer>,
    /// Gives the ordered dictionaries of all keys the positions that those of the splitters have.
    dictionary_merger: Option<Partitioner>,
    /// How many times their own size the keys take while they are compared, or zero if they are used in place.
    size_factor: usize,
    fingerprint: u64,
}

impl Ranges {
    /// `splitters` has a column for each key. If they have `positions` in the input, those break ties.
    pub fn new(
        executor: &Executor,
        order: &SortOrder,
        splitters: &RecordBatch,
        positions: Option<&[u64]>,
    ) -> Result<Self> {
        let (context, declared) = (executor.context(), order.key_schema.fields());
        if splitters.num_columns() != declared.len() {
            return Err(invalid(format!(
                "they have {} columns for {} keys",
                splitters.num_columns(),
                declared.len()
            )));
        }
        let fields = declared
            .iter()
            .zip(splitters.schema_ref().fields())
            .map(|(key, own)| compared_field(key, own));
        let key_schema = Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?));
        let (columns, given) = (
            Vec::from_iter((0..declared.len()).map(FieldPath::from)),
            Table::from_batch(context, splitters)?,
        );
        let table =
            match executor.project(&given, (&columns, &key_schema), Inexact::Fail, usize::MAX) {
                Err(error @ Error::Inexact(..)) => return Err(invalid(error.to_string())),
                table => table?,
            };

        let fields = key_schema.fields();
        let has_scratch =
            fields != declared || fields.iter().any(|key| decoded(key.data_type()).is_nested());
        let for_items =
            fields.iter().map(|key| scratch_factor(key.data_type(), ITEM_BYTES)).max().unwrap_or(0);
        let mut dictionary_merger = None;
        if fields.iter().any(|key| has_ordered_dictionary(key)) {
            let merger = Partitioner::new(context, key_schema.clone(), &Partitioning::single())?;
            dictionary_merger.insert(merger).pack(&table.slice(0..0)?)?;
        }
        let size_factor =
            if has_scratch || dictionary_merger.is_some() { 4 + for_items } else { 0 };

        let mut order = order.clone();
        order.key_schema = key_schema;
        if let Some(row) = executor.find_disorder(&table, &order.of_key_columns())? {
            return Err(invalid(format!("splitter {row} sorts before splitter {}", row - 1)));
        }
        let (flat, rows) = (order.flatten(executor, &table)?, table.num_rows());
        assert!(positions.is_none_or(|all| all.len() == rows));
        let prefixes = context.allocate(8 * rows.max(1))?;
        // SAFETY: the splitters are live, and there is room for the prefix of each.
        unsafe {
            executor.launch(&WritePrefixes { keys: flat.keys, out: prefixes.address(), rows })?
        };
        let positions =
            positions.map(|all| context.upload(8 * rows, &[(0, cast_slice(all))])).transpose()?;
        let (fingerprint, executor) = (executor.fingerprint(&table)?, executor.clone());
        Ok(Ranges {
            executor,
            order,
            splitters: flat,
            prefixes,
            positions,
            dictionary_merger,
            size_factor,
            fingerprint,
        })
    }

    /// A hash of the splitters' values, which is the same on every device.
    pub fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    /// A u32 for each row: how many splitters do not sort after it. The first row is at `position` in the input.
    ///
    /// # Panics
    /// If the order was made for another schema.
    pub fn find(&self, table: &Table, position: u64) -> Result<Buffer> {
        let (executor, context) = (&self.executor, self.executor.context());
        let out = context.allocate(4 * table.num_rows())?;
        let budget = (context.device_capacity().unwrap_or(usize::MAX) / SLICES_PER_DEVICE)
            .clamp(1, MAX_SLICE_BYTES);
        split_until_accepted(0..table.num_rows(), |rows| {
            let slice = table.slice(rows.clone())?;
            let bytes = (slice.num_bytes() + ITEM_BYTES * rows.len()) * self.size_factor;
            if bytes > budget && rows.len() > 1 {
                return Ok::<_, Error>(Some(bytes.div_ceil(budget)));
            }
            let flat = self.order.flatten(executor, &self.keys_of(&slice)?)?;
            let kernel = FindRanges {
                keys: flat.keys,
                splitters: self.splitters.keys,
                prefixes: self.prefixes.address(),
                positions: self.positions.as_ref().map_or(0, Buffer::address),
                first_position: position + rows.start as u64,
                out: out.address() + 4 * rows.start,
                rows: rows.len() as u32,
                splitter_count: self.splitters.rows as u32,
            };
            // SAFETY: both sets of keys are live and of one schema, each splitter has a prefix and a position
            // if any has, and `out` has these rows.
            unsafe { executor.launch(&kernel) }.map(|()| None)
        })?;
        Ok(out)
    }

    fn keys_of(&self, table: &Table) -> Result<Table> {
        let keys = self.order.keys_of(&self.executor, table)?;
        let Some(merger) = &self.dictionary_merger else { return Ok(keys) };
        Ok(merger.unpack(&pack_parts(merger, &keys)?)?)
    }
}

impl Executor {
    /// Hashes both a table's values and its positions in ordered dictionaries.
    fn fingerprint(&self, table: &Table) -> Result<u64> {
        use crate::keys::Comparison::{Equality, Order};
        let (columns, rows) = (Vec::from_iter(0..table.schema().fields().len()), table.num_rows());
        let mut hasher = DefaultHasher::new();
        for comparison in [Equality { nulls_match: true }, Order] {
            let ((keys, _owners), mut arena) =
                (self.keys(&self.borrow(table)?, &columns, comparison)?, self.arena(usize::MAX));
            // SAFETY: the owners keep the keys live, which have the table's rows.
            let (_, strings) = unsafe { arena.encode_rows(keys, rows, comparison)? };
            let (_memory, mut bytes) =
                (self.context.reserve_host(strings.len())?, vec![0; strings.len()]);
            strings.read(0, &mut bytes)?;
            hasher.write(&bytes);
        }
        Ok(hasher.finish())
    }
}

/// A key's field, with a type that also holds the values of its splitters.
fn compared_field(key: &Field, splitter: &Field) -> Result<Field> {
    let (ours, theirs) = (key.data_type(), without_runs(splitter.data_type()));
    let data_type = match has_ordered_dictionary(key) {
        _ if ours == theirs => return Ok(key.clone()),
        true => None,
        false => common_type(ours, theirs, false).or_else(|| {
            Cast::between(decoded(theirs), decoded(ours)).map(|_| decoded(ours).clone())
        }),
    };
    let mismatch = || {
        invalid(format!("those of {:?} have the type {theirs}, and the key has {ours}", key.name()))
    };
    Ok(Field::new(key.name(), data_type.ok_or_else(mismatch)?, true))
}

fn invalid(reason: String) -> Error {
    partition::Error::InvalidSplitters { reason }.into()
}
