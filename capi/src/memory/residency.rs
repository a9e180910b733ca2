//! Device addresses of spillable bytes.

use std::any::Any;
use std::ffi::c_void;

use super::buffer::range;
use super::context::gsh_context;
use super::spillable::gsh_spillable;
use crate::boundary::{Guarded, Handle, free, handle, item, make_from, slice};
use crate::error::{Result, gsh_error, gsh_status};

/// Keeps bytes on the device, for work that is enqueued on their context's stream while it lives.
/// Any threads may use it at once.
pub struct gsh_resident(Guarded<Held>);
handle!(gsh_resident, Held, "resident");

pub(crate) struct Held {
    addresses: Vec<usize>,
    _guard: Box<dyn Any + Send + Sync>,
}

/// Part of a spillable.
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

/// Keeps the whole of it from being spilled, for any time. `*out` is null if it has been already.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_spillable_keep_resident(
    spillable: Option<&gsh_spillable>,
    out: Option<&mut *mut gsh_resident>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(spillable, out, error, |spillable| {
        Ok(gsh_resident::new_or_null(spillable.keep_resident().map(|resident| Held {
            addresses: vec![resident.address()],
            _guard: Box::new(resident),
        })))
    })
}

/// Makes ranges readable on the device: in place, or else in a copy. Other threads that are out of
/// room wait for the result, so free it as soon as the work is enqueued.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_context_fetch(
    context: Option<&gsh_context>,
    ranges: *const gsh_spillable_range,
    num_ranges: usize,
    out: Option<&mut *mut gsh_resident>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(context, out, error, |context| {
        // SAFETY: the header's contract.
        let ranges = unsafe { slice(ranges, num_ranges, "ranges")? }.iter().map(|part| {
            // SAFETY: as above.
            let spillable = gsh_spillable::get(unsafe { part.spillable.as_ref() })?;
            Ok((&**spillable, range(part.offset, part.len)))
        });
        let fetched = context.fetch(&ranges.collect::<Result<Vec<_>>>()?)?;
        let addresses = fetched.addresses().to_vec();
        Ok(gsh_resident::new(Held { addresses, _guard: Box::new(fetched) }))
    })
}

/// The address of the range of this index, or of the whole spillable at index 0.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_resident_address(
    resident: Option<&gsh_resident>,
    index: usize,
    out: Option<&mut *const c_void>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(resident, out, error, |held| Ok(*item(&held.addresses, index)? as *const c_void))
}

/// Lets the bytes be spilled again.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_resident_free(resident: Option<Box<gsh_resident>>) {
    free(resident);
}
