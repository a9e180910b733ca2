//! Group-by and distinct: their constructors and inserts.

use arrow_schema::ffi::FFI_ArrowSchema;
use gpushuffle::partition::ffi::ArrowDeviceArray;
use gpushuffle_ops::{Aggregate, Distinct, GroupBy};

use super::OperatorHandle;
use super::results::gsh_results;
use crate::boundary::{
    Handle, Poisonable, SizedIn, call_on, call_on_into, free, handle, sized_struct,
};
use crate::comm::communicator::gsh_communicator;
use crate::error::{Result, gsh_error, gsh_status};
use crate::memory::context::gsh_context;
use crate::partition::partitioning::{gsh_column, gsh_partitioning, read_partitioning};
use crate::table::read_schema;

/// An aggregate function. All except `GSH_AGGREGATE_COUNT_ROWS` skip nulls. For a group with only
/// nulls, all except the counts give null.
pub type gsh_aggregate_function = i64;

/// The number of rows. It takes no column.
pub const GSH_AGGREGATE_COUNT_ROWS: gsh_aggregate_function = 0;
/// The number of values that are not null.
pub const GSH_AGGREGATE_COUNT: gsh_aggregate_function = 1;
/// The sum, as a 64-bit integer, a decimal of 38 digits or a float64. Overflow is an error.
pub const GSH_AGGREGATE_SUM: gsh_aggregate_function = 2;
/// The minimum.
pub const GSH_AGGREGATE_MIN: gsh_aggregate_function = 3;
/// The maximum.
pub const GSH_AGGREGATE_MAX: gsh_aggregate_function = 4;
/// The sum divided by the count, as a float64.
pub const GSH_AGGREGATE_MEAN: gsh_aggregate_function = 5;

/// One aggregate of a group-by. Its column in the result is named like `max_delay`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gsh_aggregate {
    /// The size of this struct. It must be the same in every element of an array.
    pub struct_size: usize,
    /// The function.
    pub function: gsh_aggregate_function,
    /// The input column.
    pub column: gsh_column,
}
sized_struct!(gsh_aggregate, first_size = 32);

/// Gives one row for each key: its key columns, and then the aggregates. Null is a key like any
/// other. Thread-safe.
pub struct gsh_group_by(Poisonable<OperatorHandle<GroupBy>>);
handle!(gsh_group_by, OperatorHandle<GroupBy>, "group-by");

/// Keeps the first row of each key, by source rank and then as inserted. Thread-safe.
pub struct gsh_distinct(Poisonable<OperatorHandle<Distinct>>);
handle!(gsh_distinct, OperatorHandle<Distinct>, "distinct");

impl gsh_aggregate {
    fn read(&self) -> Result<Aggregate> {
        let has_column = self.column.name.optional_path().is_some() || self.column.index != 0;
        let of_column = match self.function {
            GSH_AGGREGATE_COUNT_ROWS if !has_column => return Ok(Aggregate::CountRows),
            GSH_AGGREGATE_COUNT_ROWS => Err(gsh_error::invalid("a count of rows takes no column"))?,
            GSH_AGGREGATE_COUNT => Aggregate::Count,
            GSH_AGGREGATE_SUM => Aggregate::Sum,
            GSH_AGGREGATE_MIN => Aggregate::Min,
            GSH_AGGREGATE_MAX => Aggregate::Max,
            GSH_AGGREGATE_MEAN => Aggregate::Mean,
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

/// Makes a distinct on one device. `partitioning` must be a hash of the keys.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_distinct_new(
    context: Option<&gsh_context>,
    schema: Option<&FFI_ArrowSchema>,
    partitioning: SizedIn<gsh_partitioning>,
    out: Option<&mut *mut gsh_distinct>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(context, out, error, |context| {
        let (rule, schema) = (read_partitioning(partitioning)?, read_schema(schema)?);
        let distinct = Distinct::new(context, schema.clone(), &rule)?;
        Ok(gsh_distinct::new(OperatorHandle::new(distinct, context, [schema])))
    })
}

/// Makes this rank's part of a distinct across ranks. See `gsh_shuffler_new_across` for `id`.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_distinct_new_across(
    communicator: Option<&gsh_communicator>,
    id: u64,
    schema: Option<&FFI_ArrowSchema>,
    partitioning: SizedIn<gsh_partitioning>,
    out: Option<&mut *mut gsh_distinct>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(communicator, out, error, |communicator| {
        let (rule, schema) = (read_partitioning(partitioning)?, read_schema(schema)?);
        let distinct = Distinct::across(communicator, id, schema.clone(), &rule)?;
        Ok(gsh_distinct::new(OperatorHandle::new(distinct, communicator.context(), [schema])))
    })
}

/// Takes a table, as `gsh_shuffler_insert` does. A failure after the table has passed its checks
/// ends the distinct on every rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_distinct_insert(
    distinct: Option<&gsh_distinct>,
    schema: Option<&FFI_ArrowSchema>,
    array: Option<&mut ArrowDeviceArray>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    // SAFETY: the header requires `array` to be a valid Arrow array of `schema`.
    call_on(distinct, error, |handle| unsafe { handle.insert(0, schema, array) })
}

/// Declares that no more inserts will begin, and waits for those in progress. It may be repeated.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_distinct_finish_inserting(
    distinct: Option<&gsh_distinct>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(distinct, error, |handle| Ok(handle.operator.finish_inserting()?))
}

/// A new handle on the result.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_distinct_results(
    distinct: Option<&gsh_distinct>,
    out: Option<&mut *mut gsh_results>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(distinct, out, error, |handle| Ok(gsh_results::new(handle.operator.clone())))
}

/// Frees the handle. The operator ends once its `gsh_results` handles are freed too.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_distinct_free(distinct: Option<Box<gsh_distinct>>) {
    free(distinct);
}
