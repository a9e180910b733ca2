//! Converts columns to wider or decoded types, and makes nulls of any type.

use std::sync::{Arc, Weak};

use arrow_array::{Array, ArrayRef, RecordBatch, make_array, new_null_array};
use arrow_data::transform::MutableArrayData;
use arrow_schema::DataType::{self, *};
use arrow_schema::{Field, Schema, SchemaRef};
use gpushuffle_memory::Reservation;
use gpushuffle_partition::Table;
use gpushuffle_partition::internal::{RawArray, RawData, raw_columns};

use crate::executor::Arena;
use crate::kernels::flat::FlatColumn;
use crate::kernels::width::ChangeWidth;
use crate::types::{can_convert, decoded, item_of, offset_width, without_runs};
use crate::u32_array::U32Array;
use crate::{Error, Executor, Result};

/// A dictionary's values on the host, and their copy on the device, with a null after them.
pub(crate) type UploadedDictionary = (Weak<dyn Array>, Table, Reservation);

impl Executor {
    /// Makes a table with `schema` from some `columns` of another. Those that keep their type share its
    /// memory. The call fails with [`Error::TooLarge`] if the others need more than `max_bytes`.
    ///
    /// # Panics
    /// Unless each field has its column's own type, with or without run-end encoding, or a
    /// [common type](crate::types::common_type) of it, and allows its nulls.
    pub fn project(
        &self,
        table: &Table,
        columns: &[usize],
        schema: &SchemaRef,
        max_bytes: usize,
    ) -> Result<Table> {
        let mut arena = self.arena(max_bytes);
        let input = arena.borrow(table)?;
        let arrays = columns.iter().zip(schema.fields()).map(|(&column, to)| {
            let from = table.schema().field(column);
            assert!(can_convert(from, to), "{from} cannot be converted to {to}");
            // SAFETY: the column is borrowed, has this type, and can be converted.
            unsafe { arena.convert(&input.columns[column], from.data_type(), to.data_type()) }
        });
        let arrays = arrays.collect::<Result<Vec<_>>>()?;
        // SAFETY: each array has its field's type, and the arena keeps the input that it may share.
        unsafe { arena.into_table(schema, &arrays, table.num_rows()) }
    }

    /// One row of nulls, with the types and the dictionaries of a table.
    pub fn null_row(&self, like: &Table) -> Result<Table> {
        let (mut arena, mut arrays, mut fields) = (self.arena(0), Vec::new(), Vec::new());
        for (field, like) in like.schema().fields().iter().zip(raw_columns(like)) {
            let null = self.upload(new_null_array(field.data_type(), 1))?;
            let mut array = arena.borrow(&null)?.columns[0].clone();
            copy_dictionaries(&mut array, &like);
            arrays.push(array);
            fields.push(Field::new(field.name(), field.data_type().clone(), true));
        }
        // SAFETY: the arena keeps each array, which has its field's type. Every index in a null row is
        // null, and so is valid for any dictionary.
        unsafe { arena.into_table(&Arc::new(Schema::new(fields)), &arrays, 1) }
    }

    /// Converts integers to u32, less `subtract`. Nulls become `for_null`.
    ///
    /// # Safety
    /// The column must be live, and have `count` integers.
    pub(crate) unsafe fn to_u32(
        &self,
        from: FlatColumn,
        count: usize,
        subtract: usize,
        for_null: u32,
    ) -> Result<U32Array> {
        let (array, subtract) = (U32Array::new(self, count)?, subtract as u64);
        let kernel =
            ChangeWidth { from, out: array.address(), count, subtract, width: 4, for_null };
        // SAFETY: the column has `count` integers, and the array as many entries.
        unsafe { self.launch(&kernel) }.map(|()| array)
    }

    /// Uploads a dictionary's values once, and keeps the copy for as long as they live on the host.
    fn upload_dictionary(&self, values: &ArrayRef) -> Result<Table> {
        let (identity, mut cache) = (Arc::downgrade(values), self.dictionaries.lock());
        cache.retain(|(other, ..)| other.strong_count() > 0);
        if let Some((_, table, _)) = cache.iter().find(|(other, ..)| other.ptr_eq(&identity)) {
            return Ok(table.clone());
        }
        let data = values.to_data();
        let mut copy = MutableArrayData::try_new(vec![&data], true, data.len() + 1)
            .map_err(|_| Error::TooLarge)?;
        copy.try_extend(0, 0, data.len())
            .and_then(|()| copy.try_extend_nulls(1))
            .map_err(|_| Error::TooLarge)?;
        let table = self.upload(make_array(copy.freeze()))?;
        // On the CPU the table shares the memory of this copy, which no limit has counted yet.
        let host_bytes = if self.context.device().is_cpu() { table.num_bytes() } else { 0 };
        cache.push((identity, table.clone(), self.context.reserve_host(host_bytes)?));
        Ok(table)
    }

    fn upload(&self, array: ArrayRef) -> Result<Table> {
        let batch = RecordBatch::try_from_iter_with_nullable([("", array, true)]);
        Ok(Table::from_batch(&self.context, &batch.expect("one column has one length"))?)
    }
}

impl Arena<'_> {
    /// The result may share memory with the array.
    ///
    /// # Safety
    /// The array must be live and have the type `from`, which [can be converted](can_convert) to `to`.
    unsafe fn convert(
        &mut self,
        array: &RawArray,
        from: &DataType,
        to: &DataType,
    ) -> Result<RawArray> {
        let (executor, from, to) = (self.executor, without_runs(from), without_runs(to));
        // SAFETY: the children of a live array are live and have the types that its own gives them,
        // and types convert child by child. The rows that are taken are those of a null or a dictionary.
        let data = unsafe {
            match (&array.data, from, to) {
                _ if from == to => return Ok(array.clone()),
                (_, Null, _) => {
                    let null = executor.borrow(&executor.upload(new_null_array(to, 1))?)?;
                    return self.take(&null.columns[0], &U32Array::filled(executor, array.len, 0)?);
                }
                (_, Dictionary(..), _) => {
                    let (entries, entry_ids) = self.split_dictionary(array)?;
                    let values = self.take(&entries, &entry_ids.expect("it is a dictionary"))?;
                    return self.convert(&values, decoded(from), to);
                }
                (RawData::Struct(arrays), Struct(from), Struct(to)) => {
                    let field = |at: usize| {
                        self.convert(&arrays[at], from[at].data_type(), to[at].data_type())
                    };
                    RawData::Struct((0..arrays.len()).map(field).collect::<Result<_>>()?)
                }
                (&RawData::List { mut offsets, width: old, first, ref items }, ..) => {
                    let (width, mut items) = (offset_width(to), items.clone());
                    if width != old {
                        let narrow = FlatColumn::unsigned(offsets, old);
                        offsets = self.widen(narrow, array.len + 1, width)?;
                    }
                    if let Some((from, to)) = item_of(from).zip(item_of(to)) {
                        *items = self.convert(&items, from.data_type(), to.data_type())?;
                    }
                    RawData::List { offsets, width, first, items }
                }
                _ if from.primitive_width() == to.primitive_width() => array.data.clone(),
                _ => {
                    let width = to.primitive_width().expect("only numbers are left");
                    let address = self.widen(FlatColumn::of(array, from), array.len, width)?;
                    RawData::Values { address, width }
                }
            }
        };
        Ok(RawArray { data, ..*array })
    }

    /// # Safety
    /// The column must be live and have `count` numbers, and `width` must be that of a wider type.
    unsafe fn widen(&mut self, from: FlatColumn, count: usize, width: usize) -> Result<usize> {
        let out = self.allocate(count * width)?;
        let kernel =
            ChangeWidth { from, out, count, subtract: 0, width: width as u32, for_null: 0 };
        // SAFETY: the column has `count` numbers, and `out` room for as many.
        unsafe { self.executor.launch(&kernel) }.map(|()| out)
    }

    /// Splits a dictionary array into its entries on the device, and each row's entry among those. A null
    /// row gets a null entry. The arena keeps both live. Any other array is returned as it is.
    ///
    /// # Safety
    /// The array must be live.
    pub(crate) unsafe fn split_dictionary(
        &mut self,
        array: &RawArray,
    ) -> Result<(RawArray, Option<U32Array>)> {
        let RawData::Dictionary { indices, width, ref values } = array.data else {
            return Ok((array.clone(), None));
        };
        let (executor, validity) = (self.executor, array.validity.unwrap_or(0));
        let indices = FlatColumn { validity, ..FlatColumn::unsigned(indices, width) };
        let uploaded = self.borrow(&executor.upload_dictionary(values)?)?;
        // SAFETY: a live array's valid indices are within its values, and the uploaded null follows them.
        let (entries, entry_ids) = unsafe {
            let entry_ids = executor.to_u32(indices, array.len, 0, values.len() as u32)?;
            match self.split_dictionary(&uploaded.columns[0])? {
                (entries, Some(inner)) => (entries, inner.gather(executor, &entry_ids)?),
                (entries, None) => (entries, entry_ids),
            }
        };
        self.owners.push(entry_ids.buffer.clone());
        Ok((entries, Some(entry_ids)))
    }
}

/// Gives an array, at every depth, the dictionary values of another of the same type.
fn copy_dictionaries(array: &mut RawArray, like: &RawArray) {
    match (&mut array.data, &like.data) {
        (RawData::Dictionary { values, .. }, RawData::Dictionary { values: theirs, .. }) => {
            *values = theirs.clone()
        }
        (RawData::List { items, .. }, RawData::List { items: theirs, .. }) => {
            copy_dictionaries(items, theirs)
        }
        (RawData::Struct(fields), RawData::Struct(theirs)) => {
            fields.iter_mut().zip(theirs).for_each(|(field, like)| copy_dictionaries(field, like))
        }
        _ => {}
    }
}
