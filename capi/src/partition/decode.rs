//! Taking in packed bytes from elsewhere.

use std::ffi::c_void;

use gpushuffle::partition::Translation;

use super::packed::gsh_packed;
use super::partitioner::gsh_partitioner;
use crate::boundary::{self, Guarded, Handle, free, handle, make_from};
use crate::bytes::gsh_bytes;
use crate::error::{gsh_error, gsh_status};
use crate::memory::spillable::gsh_spillable;

/// What the dictionary indices in another partitioner's packed bytes mean here. Any threads may use
/// it at once.
pub struct gsh_translation(Guarded<Translation>);
handle!(gsh_translation, Translation, "translation");

/// The dictionaries of all that has been packed so far, which packed bytes do not hold. There are
/// no bytes if the schema has none.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_partitioner_dictionary_bytes(
    partitioner: Option<&gsh_partitioner>,
    out: Option<&mut *mut gsh_bytes>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(partitioner, out, error, |partitioner| {
        Ok(gsh_bytes::new(partitioner.dictionary_bytes()?))
    })
}

/// Checks another partitioner's dictionary bytes, and adds the entries that are new here.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_partitioner_merge_dictionaries(
    partitioner: Option<&gsh_partitioner>,
    bytes: *const c_void,
    len: usize,
    out: Option<&mut *mut gsh_translation>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(partitioner, out, error, |partitioner| {
        // SAFETY: the header's contract.
        let bytes = unsafe { boundary::bytes(bytes, len, "bytes")? };
        Ok(gsh_translation::new(partitioner.merge_dictionaries(bytes)?))
    })
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_translation_free(translation: Option<Box<gsh_translation>>) {
    free(translation);
}

/// Checks the bytes of a `gsh_packed_data` in full, and copies them to the device. They must be of
/// the same library version, schema and partitioning. `translation` may be null if the schema has
/// no dictionaries, or if this partitioner packed them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gsh_partitioner_decode(
    partitioner: Option<&gsh_partitioner>,
    bytes: *const c_void,
    len: usize,
    translation: Option<&gsh_translation>,
    out: Option<&mut *mut gsh_packed>,
    error: Option<&mut *mut gsh_error>,
) -> gsh_status {
    make_from(partitioner, out, error, |partitioner| {
        // SAFETY: the header's contract.
        let bytes = unsafe { boundary::bytes(bytes, len, "bytes")? };
        Ok(gsh_packed::new(match gsh_translation::get_optional(translation)? {
            Some(translation) => partitioner.decode_with(bytes, translation)?,
            None => partitioner.decode(bytes)?,
        }))
    })
}

/// The same for data that is in this context already. It is not checked, so `index` and `data` must
/// hold exactly what `gsh_packed_index_bytes` and `gsh_packed_data` held.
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
    make_from(partitioner, out, error, |partitioner| {
        let data = gsh_spillable::get(data)?.clone();
        let translation = gsh_translation::get_optional(translation)?;
        // SAFETY: the header's contract, and the caller's promise above.
        Ok(gsh_packed::new(unsafe {
            partitioner.assemble(boundary::bytes(index, index_len, "index")?, data, translation)?
        }))
    })
}
