//! Taking the result of a join, a group-by or a distinct out.

use std::mem::MaybeUninit;
use std::sync::Arc;

use arrow_schema::ffi::FFI_ArrowSchema;
use gpushuffle::partition::ffi::ArrowDeviceArray;
use gpushuffle_ops::Operator;

use crate::boundary::{Guarded, call_on, free, handle, required, timeout};
use crate::error::{gsh_error, gsh_status};
use crate::memory::gsh_tier;
use crate::operator::{empty_table, extract_piece};
use crate::shuffle::write_partitions;
use crate::table::{Place, on_host, write_schema};

/// The result of a join, a group-by or a distinct on one rank, which it keeps alive. It is worked out
/// as it is extracted, and its order of rows is unspecified. Any threads may use it at once.
pub struct gsh_results(Guarded<Arc<dyn Operator>>);
handle!(gsh_results, Arc<dyn Operator>, "results");

/// The schema of the result.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_results_schema(
    results: Option<&gsh_results>,
    out: Option<&mut MaybeUninit<FFI_ArrowSchema>>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(results, error, |own| write_schema(own.schema(), out))
}

/// How many partitions can be extracted here. `out` gets the first `capacity` of them, in order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_results_partitions(
    results: Option<&gsh_results>,
    capacity: usize,
    out: *mut u32,
    out_count: Option<&mut usize>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    // SAFETY: the header's contract.
    call_on(results, error, |own| unsafe {
        write_partitions(own.partitions(), capacity, out, out_count)
    })
}

/// Says how many partitions will be under way at once, so that they share the memory limit. The
/// default is one.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_results_set_concurrency(
    results: Option<&gsh_results>,
    partitions: usize,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(results, error, |own| {
        own.set_concurrency(partitions);
        Ok(())
    })
}

/// Waits until every rank has finished inserting and has its rows.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_results_wait(
    results: Option<&gsh_results>,
    timeout_ms: i64,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(results, error, |own| Ok(own.wait(timeout(timeout_ms))?))
}

/// Takes out a partition's next rows, as a table of at most `max_bytes` or else of one row. Once it
/// has no rows left, `out` is a released array. A failure either loses no row, or ends the partition
/// and is repeated by every later call.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_results_extract_piece(
    results: Option<&gsh_results>,
    partition: u32,
    max_bytes: usize,
    tier: gsh_tier,
    out: Option<&mut MaybeUninit<ArrowDeviceArray>>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(results, error, |own| extract_piece(&**own, partition, max_bytes, tier, out))
}

/// The same for the first partition that has rows left. Once none has, `out` is a released array.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_results_extract_any_piece(
    results: Option<&gsh_results>,
    max_bytes: usize,
    tier: gsh_tier,
    out_partition: Option<&mut u32>,
    out: Option<&mut MaybeUninit<ArrowDeviceArray>>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(results, error, |own| {
        let (partition, out) = (required(out_partition, "out_partition")?, required(out, "out")?);
        let found = match Place::of(tier)? {
            Place::Device => own.extract_any_piece(max_bytes)?,
            Place::Host => own.extract_any_piece(max_bytes)?.map(|(id, rows)| (id, on_host(rows))),
        };
        let (id, piece) = found.unzip();
        *partition = id.map_or(u32::MAX, |id| id.0);
        out.write(piece.unwrap_or_else(ArrowDeviceArray::empty));
        Ok(())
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
    call_on(results, error, |own| empty_table(&**own, tier, out))
}

/// Frees what is left, and makes every waiting and later call fail with `GSH_CANCELLED`, on every
/// rank that is not complete.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_results_cancel(
    results: Option<&gsh_results>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(results, error, |own| {
        own.cancel();
        Ok(())
    })
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_results_free(results: Option<Box<gsh_results>>) {
    free(results);
}
