//! Computes each group's moments, and from those its variance.

use arrow_schema::{DataType, Field};
use gpushuffle_partition::internal::{RawArray, RawData};

use super::groups::Groups;
use crate::Result;
use crate::executor::Arena;
use crate::kernels::flat::{FlatColumn, Kind};
use crate::kernels::moments::{FinalizeVariance, Moments, Recenter};

/// The type of a column of [`Moments`].
pub(super) fn moments_type() -> DataType {
    let names = ["count", "center", "sum", "squares"];
    DataType::Struct(
        names.map(|name| Field::new(name, DataType::Float64, false)).into_iter().collect(),
    )
}

pub(super) fn moments_array(len: usize, addresses: [usize; 4]) -> RawArray {
    let field = |address| RawArray::values(len, address, 8);
    RawArray { len, validity: None, data: RawData::Struct(addresses.map(field).into()) }
}

impl Moments {
    /// It panics unless the array has the [type of moments](moments_type).
    pub(super) fn of(array: &RawArray) -> Self {
        let RawData::Struct(fields) = &array.data else { panic!("moments are a struct") };
        let [counts, centers, sums, squares] =
            [0, 1, 2, 3].map(|at| FlatColumn::of(&fields[at], &DataType::Float64).values);
        Moments { counts, centers, sums, squares }
    }
}

impl Arena<'_> {
    /// Each group's moments, from the numbers in `values`, or from the rows' own moments if `from` is given.
    /// A first pass finds the groups' means, and a second adds up the deviations from those.
    ///
    /// # Safety
    /// Whichever is read must be live, and have the groups' rows. Numbers must have at most 128 bits.
    pub(super) unsafe fn moments(
        &mut self,
        groups: &Groups,
        values: FlatColumn,
        from: Moments,
    ) -> Result<RawArray> {
        let (executor, group_ids, rows) =
            (self.executor, groups.ids().address(), groups.ids().len());
        let scratch = executor.context.allocate(4 * 8 * rows)?;
        let [counts, centers, sums, squares] =
            [0, 1, 2, 3].map(|at| scratch.address() + at * 8 * rows);
        let out = Moments { counts, centers, sums, squares };
        let about_zero =
            Recenter { values, from, out, group_ids, group_counts: 0, group_sums: 0, rows };
        // SAFETY: the scratch has four f64 for each row, which each launch writes before they are added
        // up, and a sum has an f64 for each group.
        unsafe {
            let sum = |array| {
                let column = FlatColumn { kind: Kind::Float, ..FlatColumn::unsigned(array, 8) };
                groups.sum(executor, column, 8, false)
            };
            executor.launch(&about_zero)?;
            let (group_counts, totals) = (self.adopt(sum(counts)?), sum(sums)?);
            executor.launch(&Recenter {
                group_counts,
                group_sums: totals.address(),
                ..about_zero
            })?;
            let centers = self.gather(centers, 8, &groups.first_rows)?;
            let (sums, squares) = (self.adopt(sum(sums)?), self.adopt(sum(squares)?));
            Ok(moments_array(groups.count(), [group_counts, centers, sums, squares]))
        }
    }

    /// # Safety
    /// The array must be live.
    pub(super) unsafe fn variances(
        &mut self,
        array: &RawArray,
        scale: f64,
        is_stddev: bool,
    ) -> Result<RawArray> {
        let (moments, len) = (Moments::of(array), array.len);
        let (out, validity) = (self.allocate(8 * len)?, self.allocate_bits(len)?);
        let (rows, is_stddev) = (len as u32, is_stddev.into());
        // SAFETY: the moments are live, and the outputs have room for every row.
        unsafe {
            self.executor.launch(&FinalizeVariance {
                moments,
                out,
                validity,
                scale,
                rows,
                is_stddev,
            })?
        };
        Ok(RawArray { validity: Some(8 * validity), ..RawArray::values(len, out, 8) })
    }
}
