//! Selects columns and fields of structs, and converts them to other types without changing a value.

use arrow_schema::DataType::{self, *};
use arrow_schema::SchemaRef;
use gpushuffle_partition::Table;
use gpushuffle_partition::internal::{FieldPath, RawArray, RawData};

use crate::executor::Arena;
use crate::kernels::exact_cast::ExactCast;
use crate::kernels::flat::FlatColumn;
use crate::kernels::prefix_sum::Addend;
use crate::kernels::validity::IntersectBits;
use crate::kernels::width::ChangeWidth;
use crate::types::{Cast, can_convert, decoded, item_of, offset_width, without_runs};
use crate::u32_array::{PrefixSum, U32Array};
use crate::{Error, Executor, GatherMap, Result};

/// What becomes of a row with a value that has no equal in its new type, as 0.5 has none among integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inexact {
    /// It is left out.
    DropRow,
    /// The call fails with [`Error::Inexact`].
    Fail,
}

impl Executor {
    /// Makes a table with `schema` from some `columns` of another. Those that keep their type share its
    /// memory. The call fails with [`Error::TooLarge`] if the others need more than `max_bytes`.
    ///
    /// # Panics
    /// Unless each column [can be converted](can_convert) to its field.
    pub fn project(
        &self,
        table: &Table,
        (columns, schema): (&[FieldPath], &SchemaRef),
        inexact: Inexact,
        max_bytes: usize,
    ) -> Result<Table> {
        let mut arena = self.arena(max_bytes);
        let (input, mut arrays) = (arena.borrow(table)?, Vec::new());
        for (path, to) in columns.iter().zip(schema.fields()) {
            let from = path.field_in(table.schema());
            assert!(can_convert(&from, to), "{from} cannot be converted to {to}");
            // SAFETY: the column is borrowed, and its field has this type, which can be converted.
            arrays.push(unsafe {
                let array = arena.field_of(&input.columns[path.column], &path.fields)?;
                arena.convert(&array, from.data_type(), to.data_type())?
            });
            if let Some(marks) = arena.inexact.take_if(|_| inexact == Inexact::Fail)
                && PrefixSum::new(self, &marks, Addend::IsNone)?.total()? > 0
            {
                return Err(Error::Inexact(from.into(), to.data_type().clone()));
            }
        }
        let exact_rows = arena.inexact.take().map(|marks| marks.select(self, Addend::IsRow));
        // SAFETY: each array has its field's type, and the arena keeps the input that it may share.
        let projected = unsafe { arena.into_table(schema, &arrays, table.num_rows())? };
        match exact_rows.transpose()?.filter(|rows| rows.len() < table.num_rows()) {
            Some(rows) => {
                self.take_rows(&projected, &GatherMap { rows, table_rows: table.num_rows() })
            }
            None => Ok(projected),
        }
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
        let (from, to) = (without_runs(from), without_runs(to));
        if let Some(cast) = Cast::between(from, to) {
            // SAFETY: the array is live, and the cast is between these types.
            let data = unsafe { self.cast_exactly(array, (from, to), cast)? };
            return Ok(RawArray { data, ..*array });
        }
        // SAFETY: the children of a live array are live and have the types that its own gives them,
        // and types convert child by child.
        let data = unsafe {
            match (&array.data, from, to) {
                _ if from == to => return Ok(array.clone()),
                (_, Null, _) => return self.nulls(to, None, array.len),
                (_, Dictionary(..), _) => {
                    let values = self.decode(array)?;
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

    /// Marks each row whose value has no equal in the new type.
    ///
    /// # Safety
    /// The array must be live and have the type `from`, and `cast` must be that from it to `to`.
    unsafe fn cast_exactly(
        &mut self,
        array: &RawArray,
        (from, to): (&DataType, &DataType),
        cast: Cast,
    ) -> Result<RawData> {
        let (width, count) = (to.primitive_width().expect("it is a number"), array.len);
        let marks =
            self.inexact.take().map_or_else(|| U32Array::filled(self.executor, count, 0), Ok)?;
        let max = u64::MAX >> (64 - 8 * width);
        let [max_positive, max_negative] =
            if to.is_unsigned_integer() { [max, 0] } else { [max / 2, max / 2 + 1] };
        let kernel = ExactCast {
            from: FlatColumn::of(array, from),
            out: self.allocate(count * width)?,
            marks: self.inexact.insert(marks).address(),
            count,
            multiplier: cast.multiplier,
            divisor: cast.divisor,
            max_positive: max_positive / cast.multiplier,
            max_negative: max_negative / cast.multiplier,
            width: width as u32,
            is_float: to.is_floating().into(),
        };
        // SAFETY: a cast is only between numbers that the kernel takes, and only of a whole column, so
        // the marks have an entry for each of its rows.
        unsafe { self.executor.launch(&kernel)? };
        Ok(RawData::Values { address: kernel.out, width })
    }

    /// A field of a struct column, which is null wherever a struct around it is.
    ///
    /// # Safety
    /// The column must be live.
    pub(crate) unsafe fn field_of(
        &mut self,
        column: &RawArray,
        fields: &[usize],
    ) -> Result<RawArray> {
        let Some((&first, rest)) = fields.split_first() else { return Ok(column.clone()) };
        let RawData::Struct(arrays) = &column.data else {
            panic!("a path leads only through structs")
        };
        // SAFETY: the fields of a live struct are live.
        let mut field = unsafe { self.field_of(&arrays[first], rest)? };
        field.validity = match (column.validity, field.validity) {
            (Some(left), Some(right)) => {
                let (out, count) = (self.allocate_bits(column.len)?, column.len);
                // SAFETY: a struct and its field are equally long, and `out` has room for as many bits.
                unsafe { self.executor.launch(&IntersectBits { left, right, out, count })? };
                Some(8 * out)
            }
            (ours, theirs) => ours.or(theirs),
        };
        Ok(field)
    }
}
