//! Distincts: their options, constructors and inserts.

use arrow_schema::ffi::FFI_ArrowSchema;
use gpushuffle::partition::ffi::ArrowDeviceArray;
use gpushuffle_ops::{Distinct, DistinctRule, Keep};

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

/// Which row of each key a distinct keeps. Rows count by source rank, and then as inserted.
pub type gsh_keep = i32;

/// The first.
pub const GSH_KEEP_FIRST: gsh_keep = 0;
/// The last.
pub const GSH_KEEP_LAST: gsh_keep = 1;
/// The first of those that have the least value of a column. Any value wins over a null.
pub const GSH_KEEP_MIN: gsh_keep = 2;
/// The same for the greatest value.
pub const GSH_KEEP_MAX: gsh_keep = 3;

/// The keys and options of a distinct.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gsh_distinct_rule {
    /// The size of this struct.
    pub struct_size: usize,
    /// A hash of the keys, which gives the result its partitions. Without keys, the key is the whole row.
    pub partitioning: SizedIn<gsh_partitioning>,
    /// The column for `GSH_KEEP_MIN` and `GSH_KEEP_MAX`.
    pub column: gsh_column,
    /// Which row of each key is kept.
    pub keep: gsh_keep,
    /// Nonzero if the result is the rows that would be removed, in place of those that are kept.
    pub duplicates: u32,
}
sized_struct!(gsh_distinct_rule, first_size = 40);

/// Keeps one row of each key: the first, unless a `gsh_distinct_rule` says otherwise. Thread-safe.
pub struct gsh_distinct(Poisonable<OperatorHandle<Distinct>>);
handle!(gsh_distinct, OperatorHandle<Distinct>, "distinct");

fn read_rule(given: SizedIn<gsh_distinct_rule>) -> Result<DistinctRule> {
    let given = given.read("rule")?;
    let keep = match given.keep {
        GSH_KEEP_FIRST | GSH_KEEP_LAST if given.column.is_set() => {
            Err(gsh_error::invalid("keeping the first or the last row takes no column"))?
        }
        GSH_KEEP_FIRST => Keep::First,
        GSH_KEEP_LAST => Keep::Last,
        GSH_KEEP_MIN => Keep::Min(given.column.read()?),
        GSH_KEEP_MAX => Keep::Max(given.column.read()?),
        n => Err(gsh_error::invalid(format!("{n} is not a valid gsh_keep")))?,
    };
    let rule = DistinctRule::new(read_partitioning(given.partitioning)?);
    Ok(rule.with_keep(keep).with_duplicates(given.duplicates != 0))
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

/// As `gsh_distinct_new`, with options.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_distinct_new_with_rule(
    context: Option<&gsh_context>,
    schema: Option<&FFI_ArrowSchema>,
    rule: SizedIn<gsh_distinct_rule>,
    out: Option<&mut *mut gsh_distinct>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(context, out, error, |context| {
        let (rule, schema) = (read_rule(rule)?, read_schema(schema)?);
        let distinct = Distinct::with_rule(context, schema.clone(), &rule)?;
        Ok(gsh_distinct::new(OperatorHandle::new(distinct, context, [schema])))
    })
}

/// As `gsh_distinct_new_across`, with options.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_distinct_new_across_with_rule(
    communicator: Option<&gsh_communicator>,
    id: u64,
    schema: Option<&FFI_ArrowSchema>,
    rule: SizedIn<gsh_distinct_rule>,
    out: Option<&mut *mut gsh_distinct>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(communicator, out, error, |communicator| {
        let (rule, schema) = (read_rule(rule)?, read_schema(schema)?);
        let distinct = Distinct::across_with_rule(communicator, id, schema.clone(), &rule)?;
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
