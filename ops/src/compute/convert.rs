//! Brings an array to a wider or plainer type, and makes nulls of any type.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, make_array, new_null_array};
use arrow_data::transform::MutableArrayData;
use arrow_schema::DataType::{self, *};
use gpushuffle::Table;
use gpushuffle::partition::internal::{RawArray, RawData};

use super::types::{self, item_of, offset_width, without_runs};
use super::{Engine, Frame, Numbers, Work, flat};
use crate::kernels::flat::{Flat, Kind};
use crate::kernels::widen::Widen;
use crate::{Error, Result};

impl Work<'_> {
    /// `to` must be a [common type](super::types::common_type) of `from`, or its decoded type. The
    /// result may share memory with the array.
    pub(crate) unsafe fn convert(
        &mut self,
        array: &RawArray,
        from: &DataType,
        to: &DataType,
    ) -> Result<RawArray> {
        let (from, to) = (without_runs(from), without_runs(to));
        // SAFETY: the caller's promise, and children have the types that their parent's gives them.
        let data = unsafe {
            match (&array.data, from, to) {
                _ if from == to => return Ok(array.clone()),
                (_, Null, _) => {
                    let (null, zeros) = (
                        self.engine.null_row(to, None)?,
                        Numbers::filled(self.engine, array.len, 0)?,
                    );
                    return self.take(&null.columns[0], &zeros);
                }
                (_, Dictionary(..), _) => {
                    let (entries, rows) = self.look_through(array)?;
                    let decoded = self.take(&entries, &rows.expect("it is a dictionary"))?;
                    return self.convert(&decoded, types::decoded(from), to);
                }
                (RawData::Struct(arrays), Struct(from), Struct(to)) => {
                    let field = |at: usize| {
                        self.convert(&arrays[at], from[at].data_type(), to[at].data_type())
                    };
                    RawData::Struct((0..arrays.len()).map(field).collect::<Result<_>>()?)
                }
                (&RawData::List { mut offsets, width: old, first, ref items }, ..) => {
                    let width = offset_width(to);
                    if width != old {
                        offsets = self.widen(unsigned(offsets, old), array.len + 1, width)?;
                    }
                    let items = match item_of(from).zip(item_of(to)) {
                        Some((from, to)) => {
                            Box::new(self.convert(items, from.data_type(), to.data_type())?)
                        }
                        None => items.clone(),
                    };
                    RawData::List { offsets, width, first, items }
                }
                _ if from.primitive_width() == to.primitive_width() => array.data.clone(),
                _ => {
                    let width = to.primitive_width().expect("only numbers are left");
                    RawData::Values {
                        address: self.widen(flat(array, from), array.len, width)?,
                        width,
                    }
                }
            }
        };
        Ok(RawArray { data, ..*array })
    }

    unsafe fn widen(&mut self, from: Flat, count: usize, width: usize) -> Result<usize> {
        let out = self.allocate(count * width)?;
        let widen = Widen { from, out, count, subtract: 0, width: width as u32, for_null: 0 };
        // SAFETY: the caller's promise.
        unsafe { self.engine.kernels.run(&widen) }.map(|()| out)
    }

    /// An array without its dictionary: the entries, and each row's. Any other array is its own entries.
    pub(crate) unsafe fn look_through(
        &mut self,
        array: &RawArray,
    ) -> Result<(RawArray, Option<Numbers>)> {
        let RawData::Dictionary { indices, width, ref values } = array.data else {
            return Ok((array.clone(), None));
        };
        let from = Flat { validity: array.validity.unwrap_or(0), ..unsigned(indices, width) };
        let entries = Frame::new(self.engine, &self.engine.entries_and_null(values)?)?;
        self.keep(&entries);
        // SAFETY: the caller's promise. A valid index is within the entries, and the null follows them.
        let (entries, rows) = unsafe {
            let rows = self.engine.narrow(from, array.len, 0, values.len() as u32)?;
            match self.look_through(&entries.columns[0])? {
                (entries, Some(inner)) => (entries, inner.gather(self.engine, &rows)?),
                (entries, None) => (entries, rows),
            }
        };
        self.kept.push(Arc::new(rows.clone()));
        Ok((entries, Some(rows)))
    }
}

pub(super) fn unsigned(values: usize, width: usize) -> Flat {
    Flat { values, kind: Kind::Unsigned, width: width as u32, ..Flat::default() }
}

impl Engine {
    /// Integers less `subtract`, as u32.
    pub(super) unsafe fn narrow(
        &self,
        from: Flat,
        count: usize,
        subtract: usize,
        for_null: u32,
    ) -> Result<Numbers> {
        let out = Numbers::new(self, count)?;
        let widen = Widen {
            from,
            out: out.address(),
            count,
            subtract: subtract as u64,
            width: 4,
            for_null,
        };
        // SAFETY: the caller's promise.
        unsafe { self.kernels.run(&widen) }.map(|()| out)
    }

    /// One column of one null, with the dictionaries of an array of that type if one is given.
    pub(crate) fn null_row(&self, data_type: &DataType, like: Option<&RawArray>) -> Result<Frame> {
        let mut frame = Frame::new(self, &self.upload(new_null_array(data_type, 1))?)?;
        like.inspect(|like| adopt_dictionaries(&mut frame.columns[0], like));
        Ok(frame)
    }

    fn entries_and_null(&self, values: &ArrayRef) -> Result<Table> {
        let (identity, mut known) = (Arc::downgrade(values), self.dictionaries.lock());
        known.retain(|(other, ..)| other.strong_count() > 0);
        if let Some((_, table, _)) = known.iter().find(|(other, ..)| other.ptr_eq(&identity)) {
            return Ok(table.clone());
        }
        let data = values.to_data();
        let mut copy = MutableArrayData::try_new(vec![&data], true, data.len() + 1)
            .map_err(|_| Error::RowTooLarge)?;
        copy.try_extend(0, 0, data.len())
            .and_then(|()| copy.try_extend_nulls(1))
            .map_err(|_| Error::RowTooLarge)?;
        let table = self.upload(make_array(copy.freeze()))?;
        // On the CPU the table is that very copy.
        let memory = self.context.reserve_host(if self.context.device().is_cpu() {
            table.num_bytes()
        } else {
            0
        })?;
        known.push((identity, table.clone(), memory));
        Ok(table)
    }

    fn upload(&self, array: ArrayRef) -> Result<Table> {
        let batch = RecordBatch::try_from_iter_with_nullable([("", array, true)]);
        Ok(Table::from_batch(&self.context, &batch.expect("one column has one length"))?)
    }
}

/// Sound because every index within a null row is null.
fn adopt_dictionaries(array: &mut RawArray, like: &RawArray) {
    match (&mut array.data, &like.data) {
        (RawData::Dictionary { values, .. }, RawData::Dictionary { values: theirs, .. }) => {
            *values = theirs.clone()
        }
        (RawData::List { items, .. }, RawData::List { items: theirs, .. }) => {
            adopt_dictionaries(items, theirs)
        }
        (RawData::Struct(fields), RawData::Struct(theirs)) => {
            fields.iter_mut().zip(theirs).for_each(|(field, like)| adopt_dictionaries(field, like))
        }
        _ => {}
    }
}
