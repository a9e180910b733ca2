//! Turns C's arguments into Rust's.

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use crate::error::{Result, gsh_error};

pub(crate) fn required<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.ok_or_else(|| gsh_error::invalid(format!("{name} is null")))
}

fn check_array<T>(start: *const T, len: usize, name: &str) -> Result<()> {
    required((!start.is_null()).then_some(()), name)?;
    let fits = len.checked_mul(size_of::<T>()).is_some_and(|bytes| bytes <= isize::MAX as usize);
    fits.then_some(()).ok_or_else(|| gsh_error::invalid(format!("{name} cannot be {len} long")))
}

/// # Safety
/// Unless it is null, `start` must point to `len` values that stay as they are for `'a`.
pub(crate) unsafe fn slice<'a, T>(start: *const T, len: usize, name: &str) -> Result<&'a [T]> {
    if len == 0 {
        return Ok(&[]);
    }
    check_array(start, len, name)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts(start, len) })
}

/// # Safety
/// Unless it is null, `start` must point to `len` values that nothing else uses for `'a`.
pub(crate) unsafe fn slice_mut<'a, T>(
    start: *mut T,
    len: usize,
    name: &str,
) -> Result<&'a mut [T]> {
    if len == 0 {
        return Ok(&mut []);
    }
    check_array(start, len, name)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts_mut(start, len) })
}

/// # Safety
/// As for [`slice`].
pub(crate) unsafe fn bytes<'a>(start: *const c_void, len: usize, name: &str) -> Result<&'a [u8]> {
    // SAFETY: the caller's promise.
    unsafe { slice(start.cast(), len, name) }
}

/// # Safety
/// As for [`slice_mut`].
pub(crate) unsafe fn bytes_mut<'a>(start: *mut c_void, len: usize) -> Result<&'a mut [u8]> {
    // SAFETY: the caller's promise.
    unsafe { slice_mut(start.cast(), len, "out") }
}

/// # Safety
/// `start` must be null, or a C string that stays as it is for `'a`.
pub(crate) unsafe fn optional_path<'a>(start: *const c_char) -> Option<&'a Path> {
    // SAFETY: the caller's promise.
    let text = (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) })?;
    Some(OsStr::from_bytes(text.to_bytes()).as_ref())
}

/// # Safety
/// As for [`optional_path`].
pub(crate) unsafe fn path<'a>(start: *const c_char, name: &str) -> Result<&'a Path> {
    // SAFETY: the caller's promise.
    required(unsafe { optional_path(start) }, name)
}

/// # Safety
/// As for [`optional_path`].
pub(crate) unsafe fn optional_text<'a>(
    start: *const c_char,
    name: &str,
) -> Result<Option<&'a str>> {
    let refuse = || gsh_error::invalid(format!("{name} is not UTF-8"));
    // SAFETY: the caller's promise.
    unsafe { optional_path(start) }.map(|text| text.to_str().ok_or_else(refuse)).transpose()
}

/// # Safety
/// As for [`optional_path`].
pub(crate) unsafe fn text<'a>(start: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: the caller's promise.
    required(unsafe { optional_text(start, name)? }, name)
}

pub(crate) fn item<T>(list: &[T], index: usize) -> Result<&T> {
    let refuse = || gsh_error::invalid(format!("there is no item {index} among {}", list.len()));
    list.get(index).ok_or_else(refuse)
}

pub(crate) fn timeout(milliseconds: i64) -> Duration {
    u64::try_from(milliseconds).map_or(Duration::MAX, Duration::from_millis)
}

/// The caller's argument for its callbacks, which is destroyed when this is dropped.
pub(crate) struct UserData {
    pointer: *mut c_void,
    destroy: Option<unsafe extern "C" fn(*mut c_void)>,
}

// SAFETY: the header says that callbacks are called from any threads at once.
unsafe impl Send for UserData {}
// SAFETY: as above.
unsafe impl Sync for UserData {}

impl UserData {
    /// # Safety
    /// `destroy` must be sound to call once with `pointer`, on any thread.
    pub(crate) unsafe fn new(
        pointer: *mut c_void,
        destroy: Option<unsafe extern "C" fn(*mut c_void)>,
    ) -> Self {
        UserData { pointer, destroy }
    }

    pub(crate) fn get(&self) -> *mut c_void {
        self.pointer
    }
}

impl Drop for UserData {
    fn drop(&mut self) {
        if let Some(destroy) = self.destroy {
            // SAFETY: the promise of `new`.
            unsafe { destroy(self.pointer) };
        }
    }
}
