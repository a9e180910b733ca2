//! Copies the rows that a gather map lists, from columns of any type.

use arrow_schema::SchemaRef;
use gpushuffle_partition::Table;
use gpushuffle_partition::internal::{RawArray, RawData};

use crate::executor::Arena;
use crate::kernels::gather::{ExpandLists, Gather, GatherItems, SelectedLists};
use crate::u32_array::{PrefixSum, U32Array};
use crate::{Error, Executor, Result};

/// A list of row numbers on the device, for a table of a known length. Rows may repeat.
pub struct GatherMap {
    /// Each is below `table_rows`.
    pub(crate) rows: U32Array,
    pub(crate) table_rows: usize,
}

impl GatherMap {
    /// No rows, of a table that has none.
    pub fn empty(executor: &Executor) -> Result<Self> {
        Ok(GatherMap { rows: U32Array::new(executor, 0)?, table_rows: 0 })
    }

    /// The row of a table that has only one, `count` times.
    pub fn repeat(executor: &Executor, count: usize) -> Result<Self> {
        Ok(GatherMap { rows: U32Array::filled(executor, count, 0)?, table_rows: 1 })
    }

    /// How many rows it lists.
    pub fn num_rows(&self) -> usize {
        self.rows.len()
    }

    /// Part of the list, in the same memory. It panics if the range is not within the list.
    pub fn slice(&self, range: std::ops::Range<usize>) -> Self {
        GatherMap { rows: self.rows.slice(range), ..*self }
    }
}

impl Executor {
    /// Makes a table with `schema` from equally many rows of one or more tables. Each of `columns` is
    /// an index into `inputs`, and a column of that table. The call fails with [`Error::TooLarge`] if
    /// the result needs more than `max_bytes`.
    ///
    /// # Panics
    /// If a gather map is for another table's length or another stream, or if a field of the schema
    /// cannot hold its column unconverted.
    pub fn take_columns(
        &self,
        inputs: &[(&Table, &GatherMap)],
        columns: impl Iterator<Item = (usize, usize)>,
        schema: &SchemaRef,
        max_bytes: usize,
    ) -> Result<Table> {
        let borrowed = inputs.iter().map(|(table, _)| self.borrow(table));
        let (borrowed, mut arena) = (borrowed.collect::<Result<Vec<_>>>()?, self.arena(max_bytes));
        let arrays = columns.zip(schema.fields()).map(|((input, column), to)| {
            let ((table, map), from) = (inputs[input], inputs[input].0.schema().field(column));
            assert_eq!(map.table_rows, table.num_rows(), "the gather map is for another table");
            assert_eq!(map.num_rows(), inputs[0].1.num_rows());
            assert_eq!(map.rows.buffer.stream(), self.context.stream());
            let keeps_nulls = to.is_nullable() || !from.is_nullable();
            assert!(keeps_nulls && from.data_type() == to.data_type(), "{to}");
            // SAFETY: the column is borrowed, and the map is on this stream and within its table.
            unsafe { arena.take(&borrowed[input].columns[column], &map.rows) }
        });
        let arrays = arrays.collect::<Result<Vec<_>>>()?;
        // SAFETY: each array is a copy in the arena, of a column of its field's type.
        unsafe { arena.into_table(schema, &arrays, inputs[0].1.num_rows()) }
    }

    /// [`Executor::take_columns`] for all the columns of one table.
    pub fn take_rows(&self, table: &Table, rows: &GatherMap) -> Result<Table> {
        let columns = (0..table.schema().fields().len()).map(|column| (0, column));
        self.take_columns(&[(table, rows)], columns, table.schema(), usize::MAX)
    }

    /// Copies one row. Unlike a slice, the copy does not keep the whole table's memory.
    pub fn copy_row(&self, table: &Table, row: usize) -> Result<Table> {
        self.take_rows(&table.slice(row..row + 1)?, &GatherMap::repeat(self, 1)?)
    }
}

impl Arena<'_> {
    /// Copies rows of an array into the arena.
    ///
    /// # Safety
    /// The array must be live, and the rows within it.
    pub(crate) unsafe fn take(&mut self, array: &RawArray, rows: &U32Array) -> Result<RawArray> {
        // SAFETY: each buffer of a live array covers all its rows, and so do a struct's fields.
        unsafe {
            let validity = array.validity.map(|bits| self.gather(bits, 0, rows)).transpose()?;
            let data = match &array.data {
                RawData::None => RawData::None,
                RawData::Bits(bits) => RawData::Bits(self.gather(*bits, 0, rows)?),
                &RawData::Values { address, width } => {
                    RawData::Values { address: self.gather(address, width, rows)?, width }
                }
                &RawData::Dictionary { indices, width, ref values } => RawData::Dictionary {
                    indices: self.gather(indices, width, rows)?,
                    width,
                    values: values.clone(),
                },
                RawData::Struct(fields) => RawData::Struct(
                    fields.iter().map(|field| self.take(field, rows)).collect::<Result<_>>()?,
                ),
                &RawData::List { offsets, width, first, ref items } => {
                    self.take_lists((offsets, width, first), items, rows)?
                }
            };
            Ok(RawArray { len: rows.len(), validity, data })
        }
    }

    /// Copies values of one column buffer into the arena, and returns their address. A width of zero
    /// stands for bits, whose addresses count bits.
    ///
    /// # Safety
    /// The column buffer must be live, and the rows within it.
    pub(crate) unsafe fn gather(
        &mut self,
        from: usize,
        width: usize,
        rows: &U32Array,
    ) -> Result<usize> {
        let (indices, count) = (rows.address(), rows.len());
        let out =
            if width == 0 { self.allocate_bits(count)? } else { self.allocate(count * width)? };
        let unit = 1 << (width | from | 16).trailing_zeros();
        let gather = Gather { from, indices, out, count, width: width as u32, unit };
        // SAFETY: the rows are within `from`, and `out` has room for a value for each.
        unsafe { self.executor.launch(&gather)? };
        Ok(if width == 0 { 8 * out } else { out })
    }

    /// # Safety
    /// The offsets and the items must be those of a live list array, and the rows within it.
    unsafe fn take_lists(
        &mut self,
        (offsets, width, first): (usize, usize, usize),
        items: &RawArray,
        rows: &U32Array,
    ) -> Result<RawData> {
        let (executor, out_offsets) = (self.executor, self.allocate((rows.len() + 1) * width)?);
        let (indices, count, out_width) = (rows.address(), rows.len(), width as u32);
        let lists = SelectedLists {
            offsets,
            first,
            indices,
            out_offsets,
            count,
            width: out_width,
            out_width,
        };
        // SAFETY: the rows are within the offsets, valid offsets are within the items, and each output
        // has room for the `len` items that the selected lists were measured to have.
        unsafe {
            let lengths = PrefixSum::of_lengths(executor, rows, (offsets, out_width))?;
            let len = lengths.total()?;
            let max_len = (i32::MAX as usize).min(self.bytes_left.saturating_mul(8));
            if len > max_len || items.len > u32::MAX as usize {
                return Err(Error::TooLarge);
            }
            lengths.write(executor, out_offsets, width)?;
            let items = match (items.validity, &items.data) {
                (None, &RawData::Values { address: from, width })
                    if len * width <= u32::MAX as usize =>
                {
                    let out = self.allocate(len * width)?;
                    executor.launch(&GatherItems { lists, from, out, width })?;
                    RawArray::values(len, out, width)
                }
                _ => {
                    let item_indices = U32Array::new(executor, len)?;
                    let out = item_indices.address();
                    executor.launch(&ExpandLists {
                        lists,
                        skip: 0,
                        count: len,
                        out,
                        list_ids: 0,
                    })?;
                    self.take(items, &item_indices)?
                }
            };
            Ok(RawData::List { offsets: out_offsets, width, first: 0, items: Box::new(items) })
        }
    }
}
