//! Packing a table a slice at a time.

use std::sync::Arc;

use arrow_schema::ffi::FFI_ArrowSchema;
use gpushuffle::partition::ffi::ArrowDeviceArray;
use gpushuffle::partition::{Packing, Partitioner};

use super::packed::gsh_packed_list;
use super::partitioner::gsh_partitioner;
use crate::boundary::{Exclusive, Handle, Poisonable, call_on_into, free, handle, slice};
use crate::error::{Result, gsh_error, gsh_status};
use crate::table::{InputTable, consume_table};

/// A table that is packed a slice at a time, so that one slice can be sent while the next is
/// packed. One thread at a time may use it.
pub struct gsh_packing(Poisonable<Exclusive<OwnedPacking>>);
handle!(gsh_packing, Exclusive<OwnedPacking>, "packing");

pub(crate) struct OwnedPacking {
    /// Borrows from `_borrowed`, so it must be dropped first and never be moved out.
    pub(super) packing: Packing<'static>,
    _borrowed: Arc<(Arc<Partitioner>, InputTable)>,
}

/// # Safety
/// `array` must be a valid Arrow array of `schema`.
unsafe fn begin(
    partitioner: &Arc<Partitioner>,
    schema: Option<&FFI_ArrowSchema>,
    array: Option<&mut ArrowDeviceArray>,
    offsets: Option<&[usize]>,
) -> Result<*mut gsh_packing> {
    let begin = |rows| {
        let borrowed = Arc::new((partitioner.clone(), rows));
        // SAFETY: the `Arc` keeps the pair at one address, and `OwnedPacking` drops it only after
        // `packing`, which is the only holder of these references.
        let (partitioner, rows): &'static (_, InputTable) = unsafe { &*Arc::as_ptr(&borrowed) };
        let packing = rows.packing(partitioner, offsets)?;
        Ok(gsh_packing::new(Exclusive::new(OwnedPacking { packing, _borrowed: borrowed })))
    };
    // SAFETY: `array` is a valid Arrow array of `schema`, which this function requires.
    unsafe { consume_table(partitioner.context(), partitioner.schema(), schema, array, begin) }
}

/// Takes a table from the host or the device. Its array is released when the packing is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_packing_new(
    partitioner: Option<&gsh_partitioner>,
    schema: Option<&FFI_ArrowSchema>,
    array: Option<&mut ArrowDeviceArray>,
    out: Option<&mut *mut gsh_packing>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    // SAFETY: the header requires `array` to be a valid Arrow array of `schema`.
    call_on_into(partitioner, out, error, |partitioner| unsafe {
        begin(partitioner, schema, array, None)
    })
}

/// Like `gsh_packing_new`, with offsets as for `gsh_partitioner_pack_split`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_packing_new_split(
    partitioner: Option<&gsh_partitioner>,
    schema: Option<&FFI_ArrowSchema>,
    array: Option<&mut ArrowDeviceArray>,
    offsets: *const usize,
    num_offsets: usize,
    out: Option<&mut *mut gsh_packing>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    // SAFETY: the header requires `array` to be a valid Arrow array of `schema`, and `offsets` to
    // point to `num_offsets` numbers.
    call_on_into(partitioner, out, error, |partitioner| unsafe {
        begin(partitioner, schema, array, Some(slice(offsets, num_offsets, "offsets")?))
    })
}

/// Packs the next slice. `*out` is null if none is left. After a failure, the next call tries the
/// same slice again.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_packing_next_slice(
    packing: Option<&gsh_packing>,
    out: Option<&mut *mut gsh_packed_list>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(packing, out, error, |owned| {
        Ok(gsh_packed_list::new_or_null(owned.lock()?.packing.next_slice()?))
    })
}

/// Frees the packing, and releases its array once the device has finished reading it.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_packing_free(packing: Option<Box<gsh_packing>>) {
    free(packing);
}
