//! Byte strings that the library returns to the caller.

use std::ffi::c_void;

use crate::boundary::free;

/// Bytes in host memory. Thread-safe.
pub struct gsh_bytes(Vec<u8>);

impl gsh_bytes {
    pub(crate) fn new(bytes: impl Into<Vec<u8>>) -> *mut Self {
        let mut bytes = bytes.into();
        bytes.push(0);
        Box::into_raw(Box::new(gsh_bytes(bytes)))
    }
}

/// The first byte, valid until the handle is freed. A zero follows the last, so text is a C string.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_bytes_data(bytes: Option<&gsh_bytes>) -> *const c_void {
    bytes.map_or(std::ptr::null(), |bytes| bytes.0.as_ptr().cast())
}

/// The number of bytes, or 0 for null.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_bytes_len(bytes: Option<&gsh_bytes>) -> usize {
    bytes.map_or(0, |bytes| bytes.0.len() - 1)
}

/// Frees the bytes.
#[unsafe(no_mangle)]
pub extern "C" fn gsh_bytes_free(bytes: Option<Box<gsh_bytes>>) {
    free(bytes);
}
