//! The parcels that an exchange has received.

use std::ffi::c_void;

use gpushuffle::Rank;
use gpushuffle::comm::Parcel;

use crate::boundary::{
    Handle, Poisonable, SizedOut, call_on_into, free, handle, item, sized_struct,
};
use crate::error::{gsh_error, gsh_status};
use crate::memory::spillable::gsh_spillable;

/// The parcels that other ranks sent to this one. Thread-safe.
pub struct gsh_parcel_list(Poisonable<Vec<Parcel>>);
handle!(gsh_parcel_list, Vec<Parcel>, "list");

/// The sender and the label of a parcel or a message.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gsh_parcel_info {
    /// The size of this struct.
    pub struct_size: usize,
    /// The sender's rank.
    pub source: usize,
    /// The label, which lives as long as the list.
    pub label: *const c_void,
    /// The label's length in bytes.
    pub label_len: usize,
}
sized_struct!(gsh_parcel_info, first_size = 32);

impl gsh_parcel_info {
    pub(crate) fn new(source: Rank, label: &[u8]) -> Self {
        let (label, label_len) = (label.as_ptr().cast(), label.len());
        gsh_parcel_info { struct_size: 0, source: source.index(), label, label_len }
    }
}

/// The number of parcels, or 0 for null.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_parcel_list_len(list: Option<&gsh_parcel_list>) -> usize {
    gsh_parcel_list::get(list).map_or(0, Vec::len)
}

/// A parcel's source and label.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_parcel_list_get_info(
    list: Option<&gsh_parcel_list>,
    index: usize,
    out: SizedOut<gsh_parcel_info>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(list, out, error, |list| {
        let Parcel { source, label, .. } = item(list, index)?;
        Ok(gsh_parcel_info::new(*source, label))
    })
}

/// A new handle on a parcel's buffer, which is in whichever tier had room. `*out` is null if the
/// parcel has only a label.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_parcel_list_data(
    list: Option<&gsh_parcel_list>,
    index: usize,
    out: Option<&mut *mut gsh_spillable>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(list, out, error, |list| {
        Ok(gsh_spillable::new_or_null(item(list, index)?.data.clone()))
    })
}

/// Frees the list.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_parcel_list_free(list: Option<Box<gsh_parcel_list>>) {
    free(list);
}
