//! What every exported function does: check its pointers, stop panics, and return a status.

mod constants;
mod handle;
mod panics;
mod pointers;
mod sized;

pub(crate) use self::constants::Constants;
pub(crate) use self::handle::{Exclusive, Guarded, Handle, free, handle};
pub(crate) use self::panics::catch;
pub(crate) use self::pointers::{
    UserData, bytes, bytes_mut, item, optional_path, optional_text, path, required, slice,
    slice_mut, text, timeout,
};
pub(crate) use self::sized::{SizedStruct, read_sized, sized_struct};
use crate::error::{GSH_OK, Result, gsh_error, gsh_status};

/// Where the caller wants an error object, if anywhere.
pub(crate) type ErrorOut<'a> = Option<&'a mut *mut gsh_error>;

pub(crate) fn call(error: ErrorOut, work: impl FnOnce() -> Result<()>) -> gsh_status {
    let Err(failure) = catch(work).flatten() else { return GSH_OK };
    let status = failure.status;
    if let Some(error) = error {
        *error = Box::into_raw(Box::new(failure));
    }
    status
}

/// As [`call`], with a handle that a panic poisons.
pub(crate) fn call_on<H: Handle>(
    handle: Option<&H>,
    error: ErrorOut,
    work: impl FnOnce(&H::Value) -> Result<()>,
) -> gsh_status {
    call(error, || H::run(handle, work))
}

/// As [`call`], with an output. That is checked first, so that no result is made only to be lost.
pub(crate) fn make<T: Copy>(
    out: Option<&mut T>,
    error: ErrorOut,
    work: impl FnOnce() -> Result<T>,
) -> gsh_status {
    call(error, || {
        let out = required(out, "out")?;
        *out = work()?;
        Ok(())
    })
}

/// Both [`call_on`] and [`make`].
pub(crate) fn make_from<H: Handle, T: Copy>(
    handle: Option<&H>,
    out: Option<&mut T>,
    error: ErrorOut,
    work: impl FnOnce(&H::Value) -> Result<T>,
) -> gsh_status {
    make(out, error, || H::run(handle, work))
}

/// As [`make`], for an output that begins with its size.
///
/// # Safety
/// `out` must be null, or have as many bytes as it says.
pub(crate) unsafe fn fill<T: SizedStruct>(
    out: *mut T,
    error: ErrorOut,
    work: impl FnOnce() -> Result<T>,
) -> gsh_status {
    // SAFETY: the caller's promise.
    call(error, || unsafe { sized::write_sized(out, work) })
}

/// Both [`call_on`] and [`fill`].
///
/// # Safety
/// As for [`fill`].
pub(crate) unsafe fn fill_from<H: Handle, T: SizedStruct>(
    handle: Option<&H>,
    out: *mut T,
    error: ErrorOut,
    work: impl FnOnce(&H::Value) -> Result<T>,
) -> gsh_status {
    // SAFETY: the caller's promise.
    unsafe { fill(out, error, || H::run(handle, work)) }
}

#[cfg(test)]
mod tests {
    use std::ptr::null_mut;

    use super::*;
    use crate::error::{GSH_INTERNAL, gsh_error_free};

    struct Counter(Guarded<u32>);
    handle!(Counter, u32, "counter");

    fn message_of(call: impl FnOnce(ErrorOut) -> gsh_status) -> String {
        let mut error = null_mut();
        assert_eq!(call(Some(&mut error)), GSH_INTERNAL);
        // SAFETY: the call failed, so it made an error.
        let error = unsafe { Box::from_raw(error) };
        let message = error.message.to_string_lossy().into_owned();
        gsh_error_free(Some(error));
        message
    }

    #[test]
    fn a_panic_poisons_only_its_own_handle() {
        // SAFETY: the pointers are fresh boxes.
        let [first, second] = [1, 2].map(|value| unsafe { Box::from_raw(Counter::new(value)) });
        let panicking = |error: ErrorOut| call_on(Some(&*first), error, |_| panic!("on purpose"));
        assert!(message_of(panicking).contains("on purpose"));
        assert!(message_of(|error| call_on(Some(&*first), error, |_| Ok(()))).contains("earlier"));
        let mut value = 0;
        assert_eq!(make_from(Some(&*second), Some(&mut value), None, |value| Ok(*value)), GSH_OK);
        assert_eq!(value, 2);
        free(Some(first));
    }
}
