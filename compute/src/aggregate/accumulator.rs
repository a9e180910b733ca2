//! The state that an aggregate keeps for each group, and the kernels that compute it.

use arrow_schema::DataType::{self, Decimal128, Decimal256, Float64, Int64};
use arrow_schema::{Field, Schema};
use gpushuffle_memory::Buffer;
use gpushuffle_memory::internal::Workers;
use gpushuffle_partition::internal::{RawArray, RawData};

use super::RowForm;
use crate::executor::Arena;
use crate::kernels::aggregate::{ArgMinMax, Sum};
use crate::kernels::flat::{FlatColumn, Kind};
use crate::types::{decoded, is_ordered_dictionary, retyped};
use crate::u32_array::U32Array;
use crate::{Executor, Result};

/// With fewer sums than this, a GPU's threads would mostly wait for each other's atomic adds.
const MIN_SUMS_ON_GPU: usize = 8192;
/// Another copy of the sums is worth merging only if each sum in it gets this many rows.
const MIN_ROWS_PER_SUM: usize = 4;

/// A value for each group, which can be merged with that from other rows of the group. It is one column
/// of the partial rows, and each variant names the raw column that it is computed from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Accumulator {
    /// Counts a column's valid values, or without a column all rows.
    Count(Option<usize>),
    /// An integer sum is so wide that it cannot overflow.
    Sum(usize),
    MinMax {
        column: usize,
        is_max: bool,
    },
}

impl Accumulator {
    pub(super) fn raw_column(self) -> Option<usize> {
        match self {
            Self::Count(column) => column,
            Self::Sum(column) | Self::MinMax { column, .. } => Some(column),
        }
    }

    /// Its column in the partial rows.
    pub(super) fn field(self, raw: &Schema) -> Field {
        let plain = |column: usize| decoded(raw.field(column).data_type());
        match self {
            Self::Count(_) => Field::new("count", Int64, false),
            Self::Sum(column) if plain(column).is_floating() => Field::new("sum", Float64, false),
            Self::Sum(column) if plain(column).primitive_width() <= Some(8) => {
                Field::new("sum", Decimal128(38, 0), false)
            }
            Self::Sum(_) => Field::new("sum", Decimal256(76, 0), false),
            Self::MinMax { column, .. } if is_ordered_dictionary(raw.field(column)) => {
                raw.field(column).clone().with_nullable(true)
            }
            Self::MinMax { column, .. } => {
                retyped(raw.field(column), plain(column).clone()).with_name("best")
            }
        }
    }

    /// Computes its column, which has the type of `field`, from raw values or by merging partial ones.
    ///
    /// # Safety
    /// `source` must be live, and be this accumulator's column and type in a table of that `form`. The
    /// first rows and the group ids must be those of that table, and `field` this accumulator's.
    pub(super) unsafe fn accumulate(
        self,
        arena: &mut Arena<'_>,
        source: Option<(&RawArray, &DataType)>,
        form: RowForm,
        (first_rows, ids): (&U32Array, &U32Array),
        field: &Field,
    ) -> Result<RawArray> {
        let (executor, group_ids, rows) = (arena.executor, ids.address(), ids.len() as u32);
        let (mut scratch, mut split) = (executor.arena(usize::MAX), None);
        // Without a source, every row is valid and has no bytes.
        let mut column = FlatColumn { kind: Kind::Fixed, ..FlatColumn::default() };
        if let Some((array, data_type)) = source {
            // SAFETY: the source is live.
            let (entries, entry_ids) = split.insert(unsafe { scratch.split_dictionary(array)? });
            let entry_ids = entry_ids.as_ref().map_or(0, U32Array::address);
            column = FlatColumn { entry_ids, ..FlatColumn::of(entries, decoded(data_type)) };
        }
        match self {
            Self::Count(_) | Self::Sum(_) => {
                let width = field.data_type().primitive_width().expect("a sum is a number");
                // Partial counts are merged by adding them up.
                let is_count = u32::from(form == RowForm::Raw && matches!(self, Self::Count(_)));
                let (group_count, limbs) = (first_rows.len() as u32, width as u32 / 8);
                let sum = Sum {
                    column,
                    group_ids,
                    out: 0,
                    rows,
                    group_count,
                    copies: 1,
                    limbs,
                    is_count,
                };
                // SAFETY: the column is live and has a row for each group id, and a sum's is of numbers.
                let address = arena.adopt(unsafe { sum_by_group(executor, sum)? });
                let data = RawData::Values { address, width };
                Ok(RawArray { len: first_rows.len(), validity: None, data })
            }
            Self::MinMax { is_max, .. } => {
                let ((array, _), (entries, entry_ids)) =
                    source.zip(split).expect("it has a column");
                let (best, is_ordered) = (first_rows.copy(executor)?, is_ordered_dictionary(field));
                // An ordered dictionary's entries compare by their positions, and not by their values.
                let positions =
                    is_ordered.then(|| U32Array::iota(executor, entries.len)).transpose()?;
                if let Some(values) = positions.as_ref().map(U32Array::address) {
                    column = FlatColumn { values, kind: Kind::Unsigned, width: 4, ..column };
                }
                let (best_rows, is_max) = (best.address(), is_max.into());
                // SAFETY: the column has a row for each group id, `best` always holds rows of it, and each
                // row's entry id is within the entries.
                unsafe {
                    executor.launch(&ArgMinMax { column, group_ids, best_rows, rows, is_max })?;
                    match entry_ids.filter(|_| !is_ordered) {
                        Some(entry_ids) => {
                            arena.take(&entries, &entry_ids.gather(executor, &best)?)
                        }
                        None => arena.take(array, &best),
                    }
                }
            }
        }
    }
}

/// Adds up into several copies of the sums if the groups are few, and then merges the copies.
///
/// # Safety
/// All fields of `sum` but `out` must be as the kernel documents them, with one copy.
unsafe fn sum_by_group(executor: &Executor, sum: Sum) -> Result<Buffer> {
    let (context, groups) = (&executor.context, sum.group_count.max(1) as usize);
    let useful_copies = match context.device().is_cpu() {
        true => Workers::of(context).available(),
        false => MIN_SUMS_ON_GPU / groups,
    };
    let copies = useful_copies.min(sum.rows as usize / groups / MIN_ROWS_PER_SUM).max(1) as u32;
    let run = |sum: Sum| -> Result<Buffer> {
        let mut out = context.allocate(groups * (8 * sum.copies * sum.limbs) as usize)?;
        out.fill(0)?;
        // SAFETY: the column is the caller's or the first launch's output, and `out` has a zero for every
        // copy of every sum.
        unsafe { executor.launch(&Sum { out: out.address(), ..sum }) }.map(|()| out)
    };
    let unmerged = run(Sum { copies, ..sum })?;
    if copies == 1 {
        return Ok(unmerged);
    }
    let is_float = sum.is_count == 0 && sum.column.kind == Kind::Float;
    let kind = if is_float { Kind::Float } else { Kind::Signed };
    let column =
        FlatColumn { kind, ..FlatColumn::unsigned(unmerged.address(), 8 * sum.limbs as usize) };
    run(Sum { column, group_ids: 0, rows: copies * sum.group_count, is_count: 0, ..sum })
}
