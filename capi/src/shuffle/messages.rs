//! The messages that are extracted from a byte shuffler: one label and buffer for each insert.

use gpushuffle::Message;

use crate::boundary::{Handle, Poisonable, SizedOut, call_on_into, free, handle, item};
use crate::comm::parcels::gsh_parcel_info;
use crate::error::{gsh_error, gsh_status};
use crate::memory::spillable::gsh_spillable;

/// A partition's messages, one for each insert, by source rank and then in insertion order.
/// Thread-safe.
pub struct gsh_message_list(Poisonable<Vec<Message>>);
handle!(gsh_message_list, Vec<Message>, "list");

/// The number of messages, or 0 for null.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_message_list_len(list: Option<&gsh_message_list>) -> usize {
    gsh_message_list::get(list).map_or(0, Vec::len)
}

/// A message's source and label.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_message_list_get_info(
    list: Option<&gsh_message_list>,
    index: usize,
    out: SizedOut<gsh_parcel_info>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(list, out, error, |list| {
        let Message { source, label, .. } = item(list, index)?;
        Ok(gsh_parcel_info::new(*source, label))
    })
}

/// A new handle on a message's bytes, in whichever tier had room.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_message_list_data(
    list: Option<&gsh_message_list>,
    index: usize,
    out: Option<&mut *mut gsh_spillable>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(list, out, error, |list| Ok(gsh_spillable::new(item(list, index)?.data.clone())))
}

/// Frees the list.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_message_list_free(list: Option<Box<gsh_message_list>>) {
    free(list);
}
