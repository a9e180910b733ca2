//! What a shuffle of bytes has brought.

use gpushuffle::Message;

use crate::boundary::{Guarded, Handle, fill_from, free, handle, item, make_from};
use crate::comm::parcels::gsh_parcel_info;
use crate::error::{gsh_error, gsh_status};
use crate::memory::spillable::gsh_spillable;

/// A partition's messages, by source rank and then as they were inserted. Any threads may use it at
/// once.
pub struct gsh_message_list(Guarded<Vec<Message>>);
handle!(gsh_message_list, Vec<Message>, "list");

/// How many messages there are. Null has none.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_message_list_len(list: Option<&gsh_message_list>) -> usize {
    gsh_message_list::get(list).map_or(0, Vec::len)
}

/// A message's source and label.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_message_list_get_info(
    list: Option<&gsh_message_list>,
    index: usize,
    out: *mut gsh_parcel_info,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    let describe = |list: &Vec<Message>| {
        let Message { source, label, .. } = item(list, index)?;
        Ok(gsh_parcel_info::new(*source, label))
    };
    // SAFETY: the header's contract.
    unsafe { fill_from(list, out, error, describe) }
}

/// A new handle on a message's bytes, in whichever tier had room.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_message_list_data(
    list: Option<&gsh_message_list>,
    index: usize,
    out: Option<&mut *mut gsh_spillable>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(list, out, error, |list| Ok(gsh_spillable::new(item(list, index)?.data.clone())))
}

/// Frees the list.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_message_list_free(list: Option<Box<gsh_message_list>>) {
    free(list);
}
