//! Makes, finishes, cancels and frees a table shuffler.

use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow_schema::ffi::FFI_ArrowSchema;
use gpushuffle::partition::Scheme;
use gpushuffle::{Context, Partitioning, Shuffler};

use crate::boundary::{
    Handle, Poisonable, SizedIn, call_on, call_on_infallible, call_on_into, free, handle, timeout,
};
use crate::comm::communicator::gsh_communicator;
use crate::error::{gsh_error, gsh_status};
use crate::memory::context::gsh_context;
use crate::operator::write_partitions;
use crate::partition::partitioning::{gsh_partitioning, read_partitioning};
use crate::table::{read_schema, write_schema};

/// Takes rows in any number of inserts, and returns them partition by partition. A partition's rows
/// are ordered by source rank, and then as they were inserted. Thread-safe.
pub struct gsh_shuffler(Poisonable<Arc<ShufflerState>>);
handle!(gsh_shuffler, Arc<ShufflerState>, "shuffler");

pub(crate) struct ShufflerState {
    pub(super) shuffler: Shuffler,
    pub(super) context: Context,
    /// This flag and the next let an insert refuse a stream before it has read an array from it.
    pub(super) needs_offsets: bool,
    pub(super) has_finished_inserting: AtomicBool,
}

fn new_handle(
    shuffler: Shuffler,
    context: &Context,
    rule: Option<&Partitioning>,
) -> *mut gsh_shuffler {
    gsh_shuffler::new(Arc::new(ShufflerState {
        shuffler,
        context: context.clone(),
        needs_offsets: rule.is_some_and(|rule| rule.scheme() == Scheme::ByOffsets),
        has_finished_inserting: false.into(),
    }))
}

/// Makes a shuffler on one device. This checks the schema, the partitioning and the context's
/// limits.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_shuffler_new(
    context: Option<&gsh_context>,
    schema: Option<&FFI_ArrowSchema>,
    partitioning: SizedIn<gsh_partitioning>,
    out: Option<&mut *mut gsh_shuffler>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(context, out, error, |context| {
        let rule = read_partitioning(partitioning)?;
        let shuffler = Shuffler::new(context, read_schema(schema)?, &rule)?;
        Ok(new_handle(shuffler, context, Some(&rule)))
    })
}

/// Makes this rank's part of a shuffle across all the ranks of a communicator, in its context.
/// Every rank must make one with the same `id`, schema and partitioning. This does not wait for
/// them to. Shuffles with different ids can run at once, and an id can be reused.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_shuffler_new_across(
    communicator: Option<&gsh_communicator>,
    id: u64,
    schema: Option<&FFI_ArrowSchema>,
    partitioning: SizedIn<gsh_partitioning>,
    out: Option<&mut *mut gsh_shuffler>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(communicator, out, error, |communicator| {
        let rule = read_partitioning(partitioning)?;
        let shuffler = Shuffler::across(communicator, id, read_schema(schema)?, &rule)?;
        Ok(new_handle(shuffler, communicator.context(), Some(&rule)))
    })
}

/// Like `gsh_shuffler_new_across`, but every rank gets all ranks' rows, as its partition 0.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_shuffler_new_all_gather(
    communicator: Option<&gsh_communicator>,
    id: u64,
    schema: Option<&FFI_ArrowSchema>,
    out: Option<&mut *mut gsh_shuffler>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(communicator, out, error, |communicator| {
        let shuffler = Shuffler::all_gather(communicator, id, read_schema(schema)?)?;
        Ok(new_handle(shuffler, communicator.context(), None))
    })
}

/// The schema of the shuffler's tables.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_shuffler_schema(
    shuffler: Option<&gsh_shuffler>,
    out: Option<&mut MaybeUninit<FFI_ArrowSchema>>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(shuffler, error, |shuffle| write_schema(shuffle.shuffler.schema(), out))
}

/// Sets `*out_count` to the number of this rank's partitions, and writes the first `capacity` of
/// them to `out`, in order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_shuffler_partitions(
    shuffler: Option<&gsh_shuffler>,
    capacity: usize,
    out: *mut u32,
    out_count: Option<&mut usize>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    // SAFETY: the header requires `out` to have room for `capacity` numbers.
    call_on(shuffler, error, |shuffle| unsafe {
        write_partitions(shuffle.shuffler.partitions(), capacity, out, out_count)
    })
}

/// Declares that no more inserts will begin, and waits for those in progress. It may be repeated.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_shuffler_finish_inserting(
    shuffler: Option<&gsh_shuffler>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(shuffler, error, |shuffle| {
        shuffle.has_finished_inserting.store(true, Relaxed);
        Ok(shuffle.shuffler.finish_inserting()?)
    })
}

/// Waits until the partitions are complete: every rank has finished inserting and has its rows.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_shuffler_wait(
    shuffler: Option<&gsh_shuffler>,
    timeout_ms: i64,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on(shuffler, error, |shuffle| Ok(shuffle.shuffler.wait(timeout(timeout_ms))?))
}

/// Whether every partition has been extracted.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_shuffler_is_drained(
    shuffler: Option<&gsh_shuffler>,
    out: Option<&mut bool>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(shuffler, out, error, |shuffle| Ok(shuffle.shuffler.is_drained()))
}

/// Frees the rows that are left, and makes every waiting and later call fail with `GSH_CANCELLED`.
/// Ranks that are not complete get `GSH_PEER_FAILED`. Tables that were extracted stay valid.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_shuffler_shut_down(
    shuffler: Option<&gsh_shuffler>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_infallible(shuffler, error, |shuffle| shuffle.shuffler.shut_down())
}

/// Like `gsh_shuffler_shut_down`, but the other ranks get `GSH_CANCELLED` too.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_shuffler_cancel(
    shuffler: Option<&gsh_shuffler>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_infallible(shuffler, error, |shuffle| shuffle.shuffler.cancel())
}

/// Frees the handle. Once its streams are released too, the shuffle is shut down.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_shuffler_free(shuffler: Option<Box<gsh_shuffler>>) {
    free(shuffler);
}
