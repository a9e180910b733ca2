//! Turns key columns of any type into flat ones that are equal for the same rows.

use arrow_schema::DataType;
use bytemuck::cast_slice;

use super::convert::unsigned;
use super::types::{decoded, item_of, without_runs};
use super::{Numbers, Prefix, Work};
use crate::kernels::NONE;
use crate::kernels::describe::Describe;
use crate::kernels::flat::{Flat, INLINE_KEYS, Keys, Kind};
use crate::kernels::prefix::Term;
use crate::{Error, Result};
use gpushuffle::partition::internal::{RawArray, RawData};

/// An array of a flat type. Of any other, only the validity.
pub(crate) fn flat(array: &RawArray, data_type: &DataType) -> Flat {
    let number = match without_runs(data_type) {
        DataType::Null => return Flat::default(),
        DataType::FixedSizeBinary(_) => Kind::Fixed,
        own if own.is_floating() => Kind::Float,
        own if own.is_unsigned_integer() => Kind::Unsigned,
        _ => Kind::Signed,
    };
    let (kind, values, width, bytes) = match array.data {
        RawData::Bits(bits) => (Kind::Bits, bits, 1, 0),
        RawData::Values { address, width } => (number, address, width, 0),
        RawData::List { offsets, width, first, ref items } => match items.data {
            RawData::Values { address, .. } if item_of(without_runs(data_type)).is_none() => {
                (Kind::String, offsets, width, address.wrapping_sub(first))
            }
            _ => (Kind::Fixed, 0, 0, 0),
        },
        _ => (Kind::Fixed, 0, 0, 0),
    };
    Flat {
        values,
        validity: array.validity.unwrap_or(0),
        bytes,
        entries: 0,
        kind,
        width: width as u32,
    }
}

/// About the bytes that hashing all of an array reads. A dictionary's entries are left out.
pub(super) fn value_bytes(array: &RawArray) -> usize {
    match &array.data {
        RawData::Values { width, .. } => array.len * width,
        RawData::List { items, .. } => value_bytes(items),
        RawData::Struct(fields) => fields.iter().map(value_bytes).sum(),
        _ => 0,
    }
}

impl Work<'_> {
    /// The result also points into the arrays.
    pub(super) unsafe fn keys<'t>(
        &mut self,
        arrays: impl Iterator<Item = (&'t RawArray, &'t DataType)>,
        nulls_match: bool,
    ) -> Result<Keys> {
        // SAFETY: the caller's promise.
        let columns = arrays.map(|(array, data_type)| unsafe { self.flatten(array, data_type) });
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let mut others = 0;
        if let Some(rest @ [_, ..]) = columns.get(INLINE_KEYS..) {
            others =
                self.hold(self.engine.context.upload(size_of_val(rest), &[(0, cast_slice(rest))])?);
        }
        let first = std::array::from_fn(|index| columns.get(index).copied().unwrap_or_default());
        Ok(Keys { first, others, count: columns.len() as u32, nulls_match: nulls_match.into() })
    }

    /// A struct becomes a string of its fields, and a list the strings of its items end to end.
    unsafe fn flatten(&mut self, array: &RawArray, data_type: &DataType) -> Result<Flat> {
        let (data_type, validity) = (without_runs(data_type), array.validity.unwrap_or(0));
        // SAFETY: the caller's promise, and valid offsets lie within the items.
        unsafe {
            Ok(match (&array.data, data_type, item_of(data_type)) {
                (_, DataType::Dictionary(..), _) => {
                    let (entries, rows) = self.look_through(array)?;
                    let flat = self.flatten(&entries, decoded(data_type))?;
                    Flat { entries: rows.as_ref().map_or(0, Numbers::address), ..flat }
                }
                (RawData::Struct(arrays), DataType::Struct(fields), _) => {
                    let columns =
                        self.keys(arrays.iter().zip(fields.iter().map(|f| f.data_type())), true)?;
                    Flat { validity, ..self.describe(columns, array.len)? }
                }
                (&RawData::List { offsets, width, first, ref items }, _, Some(item)) => {
                    let column = self.keys([(&**items, item.data_type())].into_iter(), true)?;
                    let strings = self.describe(column, items.len)?;
                    let bounds =
                        self.engine.narrow(unsigned(offsets, width), array.len + 1, first, 0)?;
                    Flat { validity, values: self.gather(strings.values, 8, &bounds)?, ..strings }
                }
                _ => flat(array, data_type),
            })
        }
    }

    unsafe fn describe(&mut self, columns: Keys, rows: usize) -> Result<Flat> {
        let fits =
            |count: usize| (count < NONE as usize).then_some(count).ok_or(Error::RowTooLarge);
        let (engine, lengths) = (self.engine, Numbers::new(self.engine, fits(rows)?)?);
        let offsets = self.allocate(8 * (rows + 1))?;
        let measure = Describe { columns, lengths: lengths.address(), offsets, out: 0, rows };
        // SAFETY: the caller's promise, and the strings get the room that they were measured to take.
        unsafe {
            engine.kernels.run(&measure)?;
            let prefix = Prefix::new(engine, &lengths, Term::Value)?;
            prefix.write(engine, offsets, 8)?;
            let bytes = self.allocate(fits(prefix.total()?)?.max(1))?;
            engine.kernels.run(&Describe { out: bytes, ..measure })?;
            Ok(Flat {
                values: offsets,
                validity: 0,
                bytes,
                entries: 0,
                kind: Kind::String,
                width: 8,
            })
        }
    }
}
