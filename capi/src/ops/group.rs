//! Group-by and distinct.

use arrow_schema::ffi::FFI_ArrowSchema;
use gpushuffle::partition::ffi::ArrowDeviceArray;
use gpushuffle_ops::{Aggregate, Distinct, GroupBy};

use super::OperatorHandle;
use super::results::gsh_results;
use crate::boundary::{
    Guarded, Handle, call_on, free, handle, make_from, read_sized, required, sized_struct,
};
use crate::comm::communicator::gsh_communicator;
use crate::error::{Result, gsh_error, gsh_status};
use crate::memory::context::gsh_context;
use crate::partition::partitioning::{
    gsh_column, gsh_partitioning, read_columns, read_partitioning,
};
use crate::table::read_schema;

/// What an aggregate gives. All but the count of rows skip nulls, and all but the counts are null for
/// a group that has nothing else.
pub type gsh_aggregate_function = i64;

/// The group's rows. It takes no column.
pub const GSH_AGGREGATE_COUNT_ROWS: gsh_aggregate_function = 0;
/// Its values that are not null.
pub const GSH_AGGREGATE_COUNT: gsh_aggregate_function = 1;
/// Their sum: in 64 bits, 38 digits or a float64. One that does not fit is an error.
pub const GSH_AGGREGATE_SUM: gsh_aggregate_function = 2;
/// The least.
pub const GSH_AGGREGATE_MIN: gsh_aggregate_function = 3;
/// The greatest.
pub const GSH_AGGREGATE_MAX: gsh_aggregate_function = 4;
/// The sum over the count, as a float64.
pub const GSH_AGGREGATE_MEAN: gsh_aggregate_function = 5;

/// A column of a group-by's result, named as in `max_delay`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gsh_aggregate {
    /// The size of this struct, which is the same for all of an array.
    pub struct_size: usize,
    /// What it gives.
    pub function: gsh_aggregate_function,
    /// Of which column.
    pub column: gsh_column,
}
sized_struct!(gsh_aggregate, first_size = 32);

/// Gives one row for each key: its key columns, and then the aggregates. Null is a key like any
/// other. Any threads may use it at once.
pub struct gsh_group_by(Guarded<OperatorHandle<GroupBy>>);
handle!(gsh_group_by, OperatorHandle<GroupBy>, "group-by");

/// Keeps the first row of each key, by source rank and then as inserted. Any threads may use it at once.
pub struct gsh_distinct(Guarded<OperatorHandle<Distinct>>);
handle!(gsh_distinct, OperatorHandle<Distinct>, "distinct");

/// # Safety
/// The aggregates must be as the header says.
unsafe fn read_aggregates(start: *const gsh_aggregate, len: usize) -> Result<Vec<Aggregate>> {
    let read = |given: gsh_aggregate| {
        let of = match given.function {
            GSH_AGGREGATE_COUNT_ROWS if given.column.name.is_null() && given.column.index == 0 => {
                return Ok(Aggregate::CountRows);
            }
            GSH_AGGREGATE_COUNT_ROWS => Err(gsh_error::invalid("a count of rows takes no column"))?,
            GSH_AGGREGATE_COUNT => Aggregate::Count,
            GSH_AGGREGATE_SUM => Aggregate::Sum,
            GSH_AGGREGATE_MIN => Aggregate::Min,
            GSH_AGGREGATE_MAX => Aggregate::Max,
            GSH_AGGREGATE_MEAN => Aggregate::Mean,
            other => {
                return Err(gsh_error::invalid(format!("{other} is no gsh_aggregate_function")));
            }
        };
        // SAFETY: the caller's promise.
        Ok(of(unsafe { read_columns(&given.column, 1, "column")? }.remove(0)))
    };
    // SAFETY: the caller's promise. Reading the first checks its size before that is used as the stride.
    let at = |index: usize| unsafe {
        let stride = *required(start.cast::<usize>().as_ref(), "aggregates")?;
        read_sized(start.byte_add(index * stride))
    };
    (0..len).map(|index| read(at(index)?)).collect()
}

/// A group-by on one device. `partitioning` is a hash of the keys.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_group_by_new(
    context: Option<&gsh_context>,
    schema: Option<&FFI_ArrowSchema>,
    partitioning: *const gsh_partitioning,
    aggregates: *const gsh_aggregate,
    num_aggregates: usize,
    out: Option<&mut *mut gsh_group_by>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(context, out, error, |context| {
        // SAFETY: the header's contract.
        let (rule, aggregates) = unsafe {
            (read_partitioning(partitioning)?, read_aggregates(aggregates, num_aggregates)?)
        };
        let schema = read_schema(schema)?;
        let group_by = GroupBy::new(context, schema.clone(), &rule, &aggregates)?;
        Ok(gsh_group_by::new(OperatorHandle::new(group_by, context, [schema])))
    })
}

/// One rank's side of the same across a communicator, as for `gsh_shuffler_new_across`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_group_by_new_across(
    communicator: Option<&gsh_communicator>,
    id: u64,
    schema: Option<&FFI_ArrowSchema>,
    partitioning: *const gsh_partitioning,
    aggregates: *const gsh_aggregate,
    num_aggregates: usize,
    out: Option<&mut *mut gsh_group_by>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(communicator, out, error, |communicator| {
        // SAFETY: the header's contract.
        let (rule, aggregates) = unsafe {
            (read_partitioning(partitioning)?, read_aggregates(aggregates, num_aggregates)?)
        };
        let schema = read_schema(schema)?;
        let group_by = GroupBy::across(communicator, id, schema.clone(), &rule, &aggregates)?;
        Ok(gsh_group_by::new(OperatorHandle::new(group_by, communicator.context(), [schema])))
    })
}

/// Takes a table, as `gsh_shuffler_insert` does. A failure after the rows
/// have been checked ends the work on every rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_group_by_insert(
    group_by: Option<&gsh_group_by>,
    schema: Option<&FFI_ArrowSchema>,
    array: Option<&mut ArrowDeviceArray>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    // SAFETY: the header's contract.
    call_on(group_by, error, |own| unsafe { own.insert(0, schema, array) })
}

/// Says that no more inserts will begin, and waits for those under way. It may be said again.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_group_by_finish_inserting(
    group_by: Option<&gsh_group_by>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(group_by, error, |own| Ok(own.operator.finish_inserting()?))
}

/// A new handle to the result.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_group_by_results(
    group_by: Option<&gsh_group_by>,
    out: Option<&mut *mut gsh_results>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(group_by, out, error, |own| Ok(gsh_results::new(own.operator.clone())))
}

/// Frees the handle. The work ends once the handles to its result have been freed too.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_group_by_free(group_by: Option<Box<gsh_group_by>>) {
    free(group_by);
}

/// A distinct on one device. `partitioning` is a hash of the keys.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_distinct_new(
    context: Option<&gsh_context>,
    schema: Option<&FFI_ArrowSchema>,
    partitioning: *const gsh_partitioning,
    out: Option<&mut *mut gsh_distinct>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(context, out, error, |context| {
        // SAFETY: the header's contract.
        let (rule, schema) = (unsafe { read_partitioning(partitioning)? }, read_schema(schema)?);
        let distinct = Distinct::new(context, schema.clone(), &rule)?;
        Ok(gsh_distinct::new(OperatorHandle::new(distinct, context, [schema])))
    })
}

/// One rank's side of the same across a communicator, as for `gsh_shuffler_new_across`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_distinct_new_across(
    communicator: Option<&gsh_communicator>,
    id: u64,
    schema: Option<&FFI_ArrowSchema>,
    partitioning: *const gsh_partitioning,
    out: Option<&mut *mut gsh_distinct>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(communicator, out, error, |communicator| {
        // SAFETY: the header's contract.
        let (rule, schema) = (unsafe { read_partitioning(partitioning)? }, read_schema(schema)?);
        let distinct = Distinct::across(communicator, id, schema.clone(), &rule)?;
        Ok(gsh_distinct::new(OperatorHandle::new(distinct, communicator.context(), [schema])))
    })
}

/// Takes a table, as `gsh_shuffler_insert` does. A failure after the rows
/// have been checked ends the work on every rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_distinct_insert(
    distinct: Option<&gsh_distinct>,
    schema: Option<&FFI_ArrowSchema>,
    array: Option<&mut ArrowDeviceArray>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    // SAFETY: the header's contract.
    call_on(distinct, error, |own| unsafe { own.insert(0, schema, array) })
}

/// Says that no more inserts will begin, and waits for those under way. It may be said again.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_distinct_finish_inserting(
    distinct: Option<&gsh_distinct>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(distinct, error, |own| Ok(own.operator.finish_inserting()?))
}

/// A new handle to the result.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_distinct_results(
    distinct: Option<&gsh_distinct>,
    out: Option<&mut *mut gsh_results>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(distinct, out, error, |own| Ok(gsh_results::new(own.operator.clone())))
}

/// Frees the handle. The work ends once the handles to its result have been freed too.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_distinct_free(distinct: Option<Box<gsh_distinct>>) {
    free(distinct);
}
