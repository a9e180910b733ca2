//! What an exchange has brought.

use std::ffi::c_void;

use gpushuffle::Rank;
use gpushuffle::comm::Parcel;

use crate::boundary::{Guarded, Handle, fill_from, free, handle, item, make_from, sized_struct};
use crate::error::{gsh_error, gsh_status};
use crate::memory::spillable::gsh_spillable;

/// The parcels that other ranks sent to this one. Any threads may use it at once.
pub struct gsh_parcel_list(Guarded<Vec<Parcel>>);
handle!(gsh_parcel_list, Vec<Parcel>, "list");

/// Where a parcel or a message came from, and what its sender says about it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gsh_parcel_info {
    /// The size of this struct.
    pub struct_size: usize,
    /// The sender's rank.
    pub source: usize,
    /// The label, which lives as long as the list.
    pub label: *const c_void,
    /// Its length.
    pub label_len: usize,
}
sized_struct!(gsh_parcel_info, first_size = 32);

impl gsh_parcel_info {
    pub(crate) fn new(source: Rank, label: &[u8]) -> Self {
        let (label, label_len) = (label.as_ptr().cast(), label.len());
        gsh_parcel_info { struct_size: 0, source: source.index(), label, label_len }
    }
}

/// How many parcels there are. Null has none.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_parcel_list_len(list: Option<&gsh_parcel_list>) -> usize {
    gsh_parcel_list::get(list).map_or(0, Vec::len)
}

/// A parcel's source and label.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_parcel_list_get_info(
    list: Option<&gsh_parcel_list>,
    index: usize,
    out: *mut gsh_parcel_info,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    let describe = |list: &Vec<Parcel>| {
        let Parcel { source, label, .. } = item(list, index)?;
        Ok(gsh_parcel_info::new(*source, label))
    };
    // SAFETY: the header's contract.
    unsafe { fill_from(list, out, error, describe) }
}

/// A new handle on a parcel's bytes, in whichever tier had room. `*out` is null if it has none.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_parcel_list_data(
    list: Option<&gsh_parcel_list>,
    index: usize,
    out: Option<&mut *mut gsh_spillable>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(list, out, error, |list| {
        Ok(gsh_spillable::new_or_null(item(list, index)?.data.clone()))
    })
}

/// Frees the list.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_parcel_list_free(list: Option<Box<gsh_parcel_list>>) {
    free(list);
}
