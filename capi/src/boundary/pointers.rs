//! Converts C's pointers, strings and timeouts to Rust's types.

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
    fits.then_some(()).ok_or_else(|| gsh_error::invalid(format!("{name} is too long: {len}")))
}

/// # Safety
/// Unless it is null, `start` must point to `len` values that do not change for `'a`.
pub(crate) unsafe fn slice<'a, T>(start: *const T, len: usize, name: &str) -> Result<&'a [T]> {
    if len == 0 {
        return Ok(&[]);
    }
    check_array(start, len, name)?;
    // SAFETY: `start` is not null, so it points to `len` values that do not change for `'a`. Their
    // size was just checked to fit an `isize`.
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
    // SAFETY: `start` is not null, so it points to `len` values that nothing else uses for `'a`.
    // Their size was just checked to fit an `isize`.
    Ok(unsafe { std::slice::from_raw_parts_mut(start, len) })
}

/// # Safety
/// Unless it is null, `start` must point to `len` bytes that do not change for `'a`.
pub(crate) unsafe fn bytes<'a>(start: *const c_void, len: usize, name: &str) -> Result<&'a [u8]> {
    // SAFETY: `start` is null or points to `len` unchanging bytes, which need no alignment.
    unsafe { slice(start.cast(), len, name) }
}

/// # Safety
/// Unless it is null, `start` must point to `len` bytes that nothing else uses for `'a`.
pub(crate) unsafe fn bytes_mut<'a>(start: *mut c_void, len: usize) -> Result<&'a mut [u8]> {
    // SAFETY: `start` is null or points to `len` unshared bytes, which need no alignment.
    unsafe { slice_mut(start.cast(), len, "out") }
}

/// A `const char *` from C. The header requires it to be null, or a C string that is valid for the
/// whole call. The field is private, so only a C caller can make one that is not null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct StringIn(*const c_char);

impl StringIn {
    pub(crate) fn optional_path(&self) -> Option<&Path> {
        // SAFETY: the pointer is not null, so it is a C string that outlives the call.
        let text = (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) })?;
        Some(OsStr::from_bytes(text.to_bytes()).as_ref())
    }

    pub(crate) fn optional_text(&self, name: &str) -> Result<Option<&str>> {
        let refuse = || gsh_error::invalid(format!("{name} is not UTF-8"));
        self.optional_path().map(|text| text.to_str().ok_or_else(refuse)).transpose()
    }

    pub(crate) fn text(&self, name: &str) -> Result<&str> {
        required(self.optional_text(name)?, name)
    }
}

pub(crate) fn item<T>(list: &[T], index: usize) -> Result<&T> {
    let refuse = || gsh_error::invalid(format!("there is no item {index} among {}", list.len()));
    list.get(index).ok_or_else(refuse)
}

pub(crate) fn timeout(milliseconds: i64) -> Duration {
    u64::try_from(milliseconds).map_or(Duration::MAX, Duration::from_millis)
}

/// The `user_data` pointer of the caller's callbacks. Dropping this calls `destroy`.
pub(crate) struct UserData {
    pointer: *mut c_void,
    destroy: Option<unsafe extern "C" fn(*mut c_void)>,
}

// SAFETY: the pointer is only passed to callbacks, which the header lets any thread call.
unsafe impl Send for UserData {}
// SAFETY: the header also lets several threads call the callbacks at once.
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
            // SAFETY: `new` requires that `destroy` can be called once on any thread. This is that
            // call.
            unsafe { destroy(self.pointer) };
        }
    }
}
