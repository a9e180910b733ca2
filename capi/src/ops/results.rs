//! Extracts the result of a join, a group-by or a distinct.

use std::mem::MaybeUninit;
use std::sync::Arc;

use arrow_schema::ffi::FFI_ArrowSchema;
use gpushuffle::partition::ffi::ArrowDeviceArray;
use gpushuffle_ops::Operator;

use crate::boundary::{Poisonable, call_on, call_on_infallible, free, handle, timeout};
use crate::error::{gsh_error, gsh_status};
use crate::memory::gsh_tier;
use crate::operator::{empty_table, extract_any, extract_piece, write_partitions};

use crate::table::write_schema;

/// The result of a join, a group-by or a distinct on one rank. It keeps the operator alive. Rows
/// are computed as they are extracted, in no specified order. Thread-safe.
pub struct gsh_results(Poisonable<Arc<dyn Operator>>);
handle!(gsh_results, Arc<dyn Operator>, "results");

/// The schema of the result.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_results_schema(
    results: Option<&gsh_results>,
    out: Option<&mut MaybeUninit<FFI_ArrowSchema>>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(results, error, |operator| write_schema(operator.schema(), out))
}

/// Sets `*out_count` to the number of this rank's partitions, and writes the first `capacity` of
/// them to `out`, in order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_results_partitions(
    results: Option<&gsh_results>,
    capacity: usize,
    out: *mut u32,
    out_count: Option<&mut usize>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    // SAFETY: the header requires `out` to have room for `capacity` numbers.
    call_on(results, error, |operator| unsafe {
        write_partitions(operator.partitions(), capacity, out, out_count)
    })
}

/// Sets how many partitions will be extracted at once, so that they share the memory limit. The
/// default is one.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_results_set_concurrency(
    results: Option<&gsh_results>,
    partitions: usize,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_infallible(results, error, |operator| operator.set_concurrency(partitions))
}

/// Waits until every rank has finished inserting and has its rows.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_results_wait(
    results: Option<&gsh_results>,
    timeout_ms: i64,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(results, error, |operator| Ok(operator.wait(timeout(timeout_ms))?))
}

/// Extracts a partition's next rows, as a table of at most `max_bytes` but at least one row. Once
/// the partition has no rows left, `out` is a released array. A failure either loses no rows, or
/// ends the partition, and then every later call for it fails in the same way.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_results_extract_piece(
    results: Option<&gsh_results>,
    partition: u32,
    max_bytes: usize,
    tier: gsh_tier,
    out: Option<&mut MaybeUninit<ArrowDeviceArray>>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(results, error, |operator| extract_piece(&**operator, partition, max_bytes, tier, out))
}

/// Like `gsh_results_extract_piece`, for the first partition that has rows left. Once none has,
/// `out` is a released array.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_results_extract_any_piece(
    results: Option<&gsh_results>,
    max_bytes: usize,
    tier: gsh_tier,
    out_partition: Option<&mut u32>,
    out: Option<&mut MaybeUninit<ArrowDeviceArray>>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(results, error, |operator| {
        let to_device = || operator.extract_any_piece(max_bytes);
        extract_any(tier, out_partition, out, to_device, || operator.extract_any_piece(max_bytes))
    })
}

/// A table without rows that has the result's dictionaries. It waits as an extraction does.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_results_empty_table(
    results: Option<&gsh_results>,
    tier: gsh_tier,
    out: Option<&mut MaybeUninit<ArrowDeviceArray>>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(results, error, |operator| empty_table(&**operator, tier, out))
}

/// Frees the remaining rows. Every waiting and later call then fails with `GSH_CANCELLED`, here and
/// on every rank that is not complete.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_results_cancel(
    results: Option<&gsh_results>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_infallible(results, error, |operator| operator.cancel())
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_results_free(results: Option<Box<gsh_results>>) {
    free(results);
}
