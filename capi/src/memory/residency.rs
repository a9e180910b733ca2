//! Keeps spillable buffers on the device while the caller uses their addresses.

use std::any::Any;
use std::ffi::c_void;

use super::buffer::range;
use super::context::gsh_context;
use super::spillable::gsh_spillable;
use crate::boundary::{Handle, Poisonable, call_on_into, free, handle, item, slice};
use crate::error::{Result, gsh_error, gsh_status};

/// Keeps spillable bytes on the device. Work that is enqueued on their context's stream before this
/// is freed may read them. Thread-safe.
pub struct gsh_resident(Poisonable<ResidentBytes>);
handle!(gsh_resident, ResidentBytes, "resident");

pub(crate) struct ResidentBytes {
    addresses: Vec<usize>,
    _guard: Box<dyn Any + Send + Sync>,
}

/// A range of bytes in a spillable.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gsh_spillable_range {
    /// The spillable.
    pub spillable: *const gsh_spillable,
    /// The first byte.
    pub offset: usize,
    /// How many bytes.
    pub len: usize,
}

/// Keeps the whole spillable on the device until `*out` is freed, which may be any time later.
/// `*out` is null if it has already been spilled.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_spillable_keep_resident(
    spillable: Option<&gsh_spillable>,
    out: Option<&mut *mut gsh_resident>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(spillable, out, error, |spillable| {
        Ok(gsh_resident::new_or_null(spillable.keep_resident().map(|resident| ResidentBytes {
            addresses: vec![resident.address()],
            _guard: Box::new(resident),
        })))
    })
}

/// Makes ranges readable on the device: in place, or in a copy if they are spilled. Other threads
/// that are out of memory wait until `*out` is freed, so free it as soon as the work is enqueued.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_context_fetch(
    context: Option<&gsh_context>,
    ranges: *const gsh_spillable_range,
    num_ranges: usize,
    out: Option<&mut *mut gsh_resident>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(context, out, error, |context| {
        // SAFETY: the header requires `ranges` to point to `num_ranges` structs during the call.
        let ranges = unsafe { slice(ranges, num_ranges, "ranges")? }.iter().map(|part| {
            // SAFETY: the header requires each range's `spillable` to be null or a live handle.
            let spillable = gsh_spillable::get(unsafe { part.spillable.as_ref() })?;
            Ok((&**spillable, range(part.offset, part.len)))
        });
        let fetched = context.fetch(&ranges.collect::<Result<Vec<_>>>()?)?;
        let addresses = fetched.addresses().to_vec();
        Ok(gsh_resident::new(ResidentBytes { addresses, _guard: Box::new(fetched) }))
    })
}

/// The device address of the range at `index`. After `gsh_spillable_keep_resident`, index 0 is the
/// whole spillable.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_resident_address(
    resident: Option<&gsh_resident>,
    index: usize,
    out: Option<&mut *const c_void>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(resident, out, error, |bytes| Ok(*item(&bytes.addresses, index)? as *const c_void))
}

/// Frees the handle, which lets the bytes be spilled again.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_resident_free(resident: Option<Box<gsh_resident>>) {
    free(resident);
}
