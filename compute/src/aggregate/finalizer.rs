//! Computes a column of the result from each group's accumulators.

use arrow_schema::DataType;
use gpushuffle_partition::internal::RawArray;

use crate::executor::{Arena, BorrowedTable};
use crate::kernels::aggregate::{FinalizeSums, SumResult};
use crate::kernels::flat::FlatColumn;
use crate::u32_array::U32Array;
use crate::{Error, Result};

/// Each variant names accumulators by their columns in the partial rows.
pub(super) enum Finalizer {
    /// The accumulator itself.
    Value(usize),
    /// The same, with any dictionary decoded.
    Decoded(usize),
    /// The one field of a struct.
    OnlyField(usize),
    Variance {
        moments: usize,
        scale: f64,
        is_stddev: bool,
    },
    /// A sum or a mean, which is null where the count is zero.
    Sum {
        sum: usize,
        count: Option<usize>,
        result: SumResult,
        /// A mean is divided by it, to undo a decimal's scale.
        scale: f64,
        /// The name of the column that is summed, for an error.
        name: String,
    },
}

impl Finalizer {
    /// The result may share memory with the partial rows.
    ///
    /// # Safety
    /// The partial rows and the result's type must be those that this finalizer was planned with.
    pub(super) unsafe fn apply(
        &self,
        arena: &mut Arena<'_>,
        partial: &BorrowedTable,
        data_type: &DataType,
    ) -> Result<RawArray> {
        match *self {
            Finalizer::Value(column) => Ok(partial.columns[column].clone()),
            // SAFETY: a borrowed column is live.
            Finalizer::Decoded(column) => unsafe { arena.decode(&partial.columns[column]) },
            // SAFETY: a borrowed column is live.
            Finalizer::OnlyField(column) => unsafe {
                arena.field_of(&partial.columns[column], &[0])
            },
            Finalizer::Variance { moments, scale, is_stddev } => {
                // SAFETY: a borrowed column is live.
                unsafe { arena.variances(&partial.columns[moments], scale, is_stddev) }
            }
            Finalizer::Sum { sum, count, result, scale, ref name } => {
                let [max_positive, max_negative] = max_magnitudes(data_type);
                let len = partial.table.num_rows();
                let width = data_type.primitive_width().expect("a sum is a number");
                let (out, validity) = (arena.allocate(len * width)?, arena.allocate_bits(len)?);
                let overflows = U32Array::filled(arena.executor, 1, 0)?;
                let flat = |(array, data_type)| FlatColumn::of(array, data_type);
                let kernel = FinalizeSums {
                    sums: flat(partial.typed_column(sum)),
                    counts: count.map_or(0, |count| flat(partial.typed_column(count)).values),
                    out,
                    validity,
                    overflows: overflows.address(),
                    max_positive,
                    max_negative,
                    scale,
                    rows: u32::try_from(len).expect("rows are numbered by u32"),
                    width: width as u32,
                    result,
                };
                // SAFETY: the plan made these columns numbers and int64 counts, and the outputs have room
                // for every row.
                unsafe { arena.executor.launch(&kernel)? };
                if result == SumResult::Sum
                    && *data_type != DataType::Float64
                    && overflows.read(0)? != 0
                {
                    return Err(Error::SumOverflow(name.clone(), data_type.clone()));
                }
                Ok(RawArray { validity: Some(8 * validity), ..RawArray::values(len, out, width) })
            }
        }
    }
}

/// The largest magnitudes of a positive and of a negative sum of this type, as limbs.
fn max_magnitudes(data_type: &DataType) -> [[u64; 2]; 2] {
    let magnitudes: [u128; 2] = match data_type {
        DataType::Int64 | DataType::Duration(_) => [i64::MAX as u128, 1 << 63],
        DataType::UInt64 => [u64::MAX.into(), 0],
        _ => [10u128.pow(38) - 1; 2],
    };
    magnitudes.map(|magnitude| [magnitude as u64, (magnitude >> 64) as u64])
}
