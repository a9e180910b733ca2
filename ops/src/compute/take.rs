//! Copies chosen rows of any array.

use gpushuffle::Table;
use gpushuffle::partition::internal::{RawArray, RawData};

use super::{Engine, Frame, Numbers, Prefix, Work};
use crate::kernels::gather::{Expand, Gather, GatherRuns, Lists};
use crate::{Error, Result};

impl Engine {
    /// # Safety
    /// The rows must be within the table.
    pub(crate) unsafe fn take_rows(&self, table: &Table, rows: &Numbers) -> Result<Table> {
        let (frame, mut work) = (Frame::new(self, table)?, self.work());
        // SAFETY: the caller vouches for the rows, and each column keeps its type.
        unsafe {
            let columns = frame.columns.iter().map(|column| work.take(column, rows));
            let columns = columns.collect::<Result<_>>()?;
            work.finish(columns, rows.len()).into_table(self, table.schema())
        }
    }

    /// Unlike a slice, it does not keep the whole table's memory.
    pub(crate) fn copy_row(&self, table: &Table, row: usize) -> Result<Table> {
        // SAFETY: the slice has one row, whose number is zero.
        unsafe { self.take_rows(&table.slice(row..row + 1)?, &Numbers::filled(self, 1, 0)?) }
    }
}

impl Work<'_> {
    pub(crate) unsafe fn take(&mut self, array: &RawArray, rows: &Numbers) -> Result<RawArray> {
        // SAFETY: the caller's promise, and a struct's fields are as long as it is.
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

    /// A width of zero is for bits, whose addresses count bits.
    pub(super) unsafe fn gather(
        &mut self,
        from: usize,
        width: usize,
        rows: &Numbers,
    ) -> Result<usize> {
        let count = rows.len();
        let out =
            if width == 0 { self.allocate_bits(count)? } else { self.allocate(count * width)? };
        let unit = 1 << (width | from | 16).trailing_zeros();
        let gather =
            Gather { from, indices: rows.address(), out, count, width: width as u32, unit };
        // SAFETY: the caller's promise.
        unsafe { self.engine.kernels.run(&gather)? };
        Ok(if width == 0 { 8 * out } else { out })
    }

    unsafe fn take_lists(
        &mut self,
        (offsets, width, first): (usize, usize, usize),
        items: &RawArray,
        rows: &Numbers,
    ) -> Result<RawData> {
        let (engine, sums) = (self.engine, self.allocate((rows.len() + 1) * width)?);
        // SAFETY: the caller's promise, and valid offsets lie within the items.
        unsafe {
            let lengths = Prefix::of_lengths(engine, rows, offsets, width)?;
            let len = lengths.total()?;
            if len > (i32::MAX as usize).min(self.allowance.saturating_mul(8))
                || items.len > u32::MAX as usize
            {
                return Err(Error::RowTooLarge);
            }
            lengths.write(engine, sums, width)?;
            let (indices, count, sum_width) = (rows.address(), rows.len(), width as u32);
            let lists = Lists { offsets, first, indices, sums, count, width: sum_width, sum_width };
            let items = match (items.validity, &items.data) {
                (None, &RawData::Values { address: from, width })
                    if len * width <= u32::MAX as usize =>
                {
                    let out = self.allocate(len * width)?;
                    engine.kernels.run(&GatherRuns { lists, from, out, width })?;
                    RawArray { len, validity: None, data: RawData::Values { address: out, width } }
                }
                _ => {
                    let chosen = Numbers::new(engine, len)?;
                    engine.kernels.run(&Expand {
                        lists,
                        skip: 0,
                        count: len,
                        out: chosen.address(),
                        owners: 0,
                    })?;
                    self.take(items, &chosen)?
                }
            };
            Ok(RawData::List { offsets: sums, width, first: 0, items: Box::new(items) })
        }
    }
}
