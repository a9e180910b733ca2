//! Imports bytes that another partitioner has packed, and their dictionaries.

use std::ffi::c_void;

use gpushuffle::partition::Translation;

use super::packed::gsh_packed;
use super::partitioner::gsh_partitioner;
use crate::boundary::{self, Handle, Poisonable, call_on_into, free, handle};
use crate::bytes::gsh_bytes;
use crate::error::{gsh_error, gsh_status};
use crate::memory::spillable::gsh_spillable;

/// Maps another partitioner's dictionary indices to this one's. Thread-safe.
pub struct gsh_translation(Poisonable<Translation>);
handle!(gsh_translation, Translation, "translation");

/// Serializes the dictionaries of all tables packed so far, which the packed bytes do not contain.
/// The result is empty if the schema has no dictionaries.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_partitioner_dictionary_bytes(
    partitioner: Option<&gsh_partitioner>,
    out: Option<&mut *mut gsh_bytes>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(partitioner, out, error, |partitioner| {
        Ok(gsh_bytes::new(partitioner.dictionary_bytes()?))
    })
}

/// Validates another partitioner's `gsh_partitioner_dictionary_bytes`, adds the entries that are
/// new to this partitioner's dictionaries, and returns the translation of its indices.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_partitioner_merge_dictionaries(
    partitioner: Option<&gsh_partitioner>,
    bytes: *const c_void,
    len: usize,
    out: Option<&mut *mut gsh_translation>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(partitioner, out, error, |partitioner| {
        // SAFETY: the header requires `bytes` to point to `len` bytes during the call.
        let bytes = unsafe { boundary::bytes(bytes, len, "bytes")? };
        Ok(gsh_translation::new(partitioner.merge_dictionaries(bytes)?))
    })
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_translation_free(translation: Option<Box<gsh_translation>>) {
    free(translation);
}

/// Validates the bytes of a `gsh_packed_data` in full, and copies them to the device. They must
/// come from the same library version, schema and partitioning. `translation` may be null if the
/// schema has no dictionaries, or if this partitioner packed the bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_partitioner_decode(
    partitioner: Option<&gsh_partitioner>,
    bytes: *const c_void,
    len: usize,
    translation: Option<&gsh_translation>,
    out: Option<&mut *mut gsh_packed>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(partitioner, out, error, |partitioner| {
        // SAFETY: the header requires `bytes` to point to `len` bytes during the call.
        let bytes = unsafe { boundary::bytes(bytes, len, "bytes")? };
        Ok(gsh_packed::new(match gsh_translation::get_optional(translation)? {
            Some(translation) => partitioner.decode_with(bytes, translation)?,
            None => partitioner.decode(bytes)?,
        }))
    })
}

/// Like `gsh_partitioner_decode`, for data that is already in this context. Nothing is validated,
/// so `index` and `data` must hold exactly what `gsh_packed_index_bytes` and `gsh_packed_data`
/// held, and `translation` must be for the dictionaries of the partitioner that packed them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_partitioner_assemble(
    partitioner: Option<&gsh_partitioner>,
    index: *const c_void,
    index_len: usize,
    data: Option<&gsh_spillable>,
    translation: Option<&gsh_translation>,
    out: Option<&mut *mut gsh_packed>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    call_on_into(partitioner, out, error, |partitioner| {
        let data = gsh_spillable::get(data)?.clone();
        let translation = gsh_translation::get_optional(translation)?;
        // SAFETY: the header requires `index` to point to `index_len` bytes, `index` and `data` to
        // be those of one `gsh_packed` of this schema, and `translation` to be for its
        // dictionaries.
        Ok(gsh_packed::new(unsafe {
            partitioner.assemble(boundary::bytes(index, index_len, "index")?, data, translation)?
        }))
    })
}
