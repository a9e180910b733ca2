//! Group-bys: their aggregates, constructors and inserts.

use arrow_schema::ffi::FFI_ArrowSchema;
use gpushuffle::partition::ffi::ArrowDeviceArray;
use gpushuffle_ops::{Aggregate, GroupBy};

use super::OperatorHandle;
use super::results::gsh_results;
use crate::boundary::{
    Handle, Poisonable, SizedIn, StringIn, call_on, call_on_into, free, handle, sized_struct,
};
use crate::comm::communicator::gsh_communicator;
use crate::error::{Result, gsh_error, gsh_status};
use crate::memory::context::gsh_context;
use crate::partition::partitioning::{gsh_column, gsh_partitioning, read_partitioning};
use crate::table::read_schema;

/// An aggregate function. The first value, the last and the list take rows by source rank and then as
/// inserted, and keep nulls. The others skip nulls, and all except the counts give null for a group with
/// only nulls.
pub type gsh_aggregate_function = i64;

/// The number of rows. It takes no column.
pub const GSH_AGGREGATE_COUNT_ROWS: gsh_aggregate_function = 0;
/// The number of values that are not null.
pub const GSH_AGGREGATE_COUNT: gsh_aggregate_function = 1;
/// The sum, as a 64-bit integer, a decimal of 38 digits, a float64 or a duration. Overflow is an error.
pub const GSH_AGGREGATE_SUM: gsh_aggregate_function = 2;
/// The minimum.
pub const GSH_AGGREGATE_MIN: gsh_aggregate_function = 3;
/// The maximum.
pub const GSH_AGGREGATE_MAX: gsh_aggregate_function = 4;
/// The sum divided by the count, as a float64 or a duration.
pub const GSH_AGGREGATE_MEAN: gsh_aggregate_function = 5;
/// The exact number of different values.
pub const GSH_AGGREGATE_COUNT_DISTINCT: gsh_aggregate_function = 6;
/// The value in the first row.
pub const GSH_AGGREGATE_FIRST: gsh_aggregate_function = 7;
/// The value in the last row.
pub const GSH_AGGREGATE_LAST: gsh_aggregate_function = 8;
/// A list of all the values, which must fit in memory.
pub const GSH_AGGREGATE_LIST: gsh_aggregate_function = 9;
/// The variance of a sample, as a float64. It is null for fewer than two values.
pub const GSH_AGGREGATE_VAR: gsh_aggregate_function = 10;
/// The square root of that.
pub const GSH_AGGREGATE_STDDEV: gsh_aggregate_function = 11;
/// Whether any boolean is true.
pub const GSH_AGGREGATE_ANY: gsh_aggregate_function = 12;
/// Whether all are.
pub const GSH_AGGREGATE_ALL: gsh_aggregate_function = 13;

/// One aggregate of a group-by.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gsh_aggregate {
    /// The size of this struct. It must be the same in every element of an array.
    pub struct_size: usize,
    /// The function.
    pub function: gsh_aggregate_function,
    /// The input column.
    pub column: gsh_column,
    /// The name of its column in the result. By default that is like `max_delay`.
    pub name: StringIn,
}
sized_struct!(gsh_aggregate, first_size = 32);

/// Gives one row for each key: its key columns, and then the aggregates. Null is a key like any
/// other. Without keys, the first partition has one row for the whole input. Thread-safe.
pub struct gsh_group_by(Poisonable<OperatorHandle<GroupBy>>);
handle!(gsh_group_by, OperatorHandle<GroupBy>, "group-by");

impl gsh_aggregate {
    fn read(&self) -> Result<Aggregate> {
        Ok(self
            .name
            .optional_text("name")?
            .into_iter()
            .fold(self.read_unnamed()?, Aggregate::named))
    }

    fn read_unnamed(&self) -> Result<Aggregate> {
        let of_column = match self.function {
            GSH_AGGREGATE_COUNT_ROWS if !self.column.is_set() => return Ok(Aggregate::CountRows),
            GSH_AGGREGATE_COUNT_ROWS => Err(gsh_error::invalid("a count of rows takes no column"))?,
            GSH_AGGREGATE_COUNT => Aggregate::Count,
            GSH_AGGREGATE_SUM => Aggregate::Sum,
            GSH_AGGREGATE_MIN => Aggregate::Min,
            GSH_AGGREGATE_MAX => Aggregate::Max,
            GSH_AGGREGATE_MEAN => Aggregate::Mean,
            GSH_AGGREGATE_COUNT_DISTINCT => Aggregate::CountDistinct,
            GSH_AGGREGATE_FIRST => Aggregate::First,
            GSH_AGGREGATE_LAST => Aggregate::Last,
            GSH_AGGREGATE_LIST => Aggregate::List,
            GSH_AGGREGATE_VAR => Aggregate::Var,
            GSH_AGGREGATE_STDDEV => Aggregate::Stddev,
            GSH_AGGREGATE_ANY => Aggregate::Any,
            GSH_AGGREGATE_ALL => Aggregate::All,
            n => Err(gsh_error::invalid(format!("{n} is not a valid gsh_aggregate_function")))?,
        };
        Ok(of_column(self.column.read()?))
    }
}

/// # Safety
/// Unless it is null, `start` must point to `len` structs that have the same `struct_size`.
unsafe fn read_aggregates(start: SizedIn<gsh_aggregate>, len: usize) -> Result<Vec<Aggregate>> {
    // SAFETY: the array has `len` elements of one size, and `index` is less than `len`.
    (0..len).map(|index| unsafe { start.read_element(index, "aggregates")? }.read()).collect()
}

/// Makes a group-by on one device. `partitioning` must be a hash of the keys.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_group_by_new(
    context: Option<&gsh_context>,
    schema: Option<&FFI_ArrowSchema>,
    partitioning: SizedIn<gsh_partitioning>,
    aggregates: SizedIn<gsh_aggregate>,
    num_aggregates: usize,
    out: Option<&mut *mut gsh_group_by>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(context, out, error, |context| {
        let rule = read_partitioning(partitioning)?;
        // SAFETY: the header requires `aggregates` to point to `num_aggregates` structs of one
        // size.
        let aggregates = unsafe { read_aggregates(aggregates, num_aggregates)? };
        let schema = read_schema(schema)?;
        let group_by = GroupBy::new(context, schema.clone(), &rule, &aggregates)?;
        Ok(gsh_group_by::new(OperatorHandle::new(group_by, context, [schema])))
    })
}

/// Makes this rank's part of a group-by across ranks. See `gsh_shuffler_new_across` for `id`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_group_by_new_across(
    communicator: Option<&gsh_communicator>,
    id: u64,
    schema: Option<&FFI_ArrowSchema>,
    partitioning: SizedIn<gsh_partitioning>,
    aggregates: SizedIn<gsh_aggregate>,
    num_aggregates: usize,
    out: Option<&mut *mut gsh_group_by>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(communicator, out, error, |communicator| {
        let rule = read_partitioning(partitioning)?;
        // SAFETY: the header requires `aggregates` to point to `num_aggregates` structs of one
        // size.
        let aggregates = unsafe { read_aggregates(aggregates, num_aggregates)? };
        let schema = read_schema(schema)?;
        let group_by = GroupBy::across(communicator, id, schema.clone(), &rule, &aggregates)?;
        Ok(gsh_group_by::new(OperatorHandle::new(group_by, communicator.context(), [schema])))
    })
}

/// Takes a table, as `gsh_shuffler_insert` does. A failure after the table has passed its checks
/// ends the group-by on every rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_group_by_insert(
    group_by: Option<&gsh_group_by>,
    schema: Option<&FFI_ArrowSchema>,
    array: Option<&mut ArrowDeviceArray>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    // SAFETY: the header requires `array` to be a valid Arrow array of `schema`.
    call_on(group_by, error, |handle| unsafe { handle.insert(0, schema, array) })
}

/// Declares that no more inserts will begin, and waits for those in progress. It may be repeated.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_group_by_finish_inserting(
    group_by: Option<&gsh_group_by>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(group_by, error, |handle| Ok(handle.operator.finish_inserting()?))
}

/// A new handle on the result.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_group_by_results(
    group_by: Option<&gsh_group_by>,
    out: Option<&mut *mut gsh_results>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(group_by, out, error, |handle| Ok(gsh_results::new(handle.operator.clone())))
}

/// Frees the handle. The operator ends once its `gsh_results` handles are freed too.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_group_by_free(group_by: Option<Box<gsh_group_by>>) {
    free(group_by);
}
