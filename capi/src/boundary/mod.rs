//! The steps that every exported function shares: checking pointers, catching panics and returning
//! a status. A function's body is a closure passed to [`call`] or one of its variants. `_on` adds a
//! handle, and `_into` adds an `out` argument.

mod constants;
mod handle;
mod panics;
mod pointers;
mod sized;

pub(crate) use self::constants::Constants;
pub(crate) use self::handle::{Exclusive, Handle, Poisonable, free, handle};
pub(crate) use self::panics::catch;
pub(crate) use self::pointers::{
    StringIn, UserData, bytes, bytes_mut, item, required, slice, slice_mut, timeout,
};
pub(crate) use self::sized::{SizedIn, SizedOut, SizedStruct, sized_struct};
use crate::error::{GSH_OK, Result, gsh_error, gsh_status};

/// The `error` argument. It is `None` if the caller wants only the status.
pub(crate) type ErrorOut<'a> = Option<&'a mut *mut gsh_error>;

/// Runs `work`, and turns its error or panic into a status and an error object.
pub(crate) fn call(error: ErrorOut, work: impl FnOnce() -> Result<()>) -> gsh_status {
    let Err(failure) = catch(work).flatten() else { return GSH_OK };
    let status = failure.status;
    if let Some(error) = error {
        *error = Box::into_raw(Box::new(failure));
    }
    status
}

/// Like [`call`], and passes `work` the value of a handle. A panic poisons the handle.
pub(crate) fn call_on<H: Handle>(
    handle: Option<&H>,
    error: ErrorOut,
    work: impl FnOnce(&H::Value) -> Result<()>,
) -> gsh_status {
    call(error, || H::run(handle, work))
}

/// Like [`call_on`], for work that fails only by a panic.
pub(crate) fn call_on_infallible<H: Handle>(
    handle: Option<&H>,
    error: ErrorOut,
    work: impl FnOnce(&H::Value),
) -> gsh_status {
    call_on(handle, error, |value| {
        work(value);
        Ok(())
    })
}

/// An `out` argument.
pub(crate) trait Output {
    type Value;

    /// Checks the pointer before it runs `work`, so that no result is made and then lost.
    fn write_with(self, work: impl FnOnce() -> Result<Self::Value>) -> Result<()>;
}

/// `T` is `Copy` because the old value may be uninitialized, and so must not be dropped.
impl<T: Copy> Output for Option<&mut T> {
    type Value = T;

    fn write_with(self, work: impl FnOnce() -> Result<T>) -> Result<()> {
        required(self, "out").and_then(|out| work().map(|value| *out = value))
    }
}

/// Like [`call`], and writes the result of `work` to `out`.
pub(crate) fn call_into<O: Output>(
    out: O,
    error: ErrorOut,
    work: impl FnOnce() -> Result<O::Value>,
) -> gsh_status {
    call(error, || out.write_with(work))
}

/// Like [`call_on`], and writes the result of `work` to `out`.
pub(crate) fn call_on_into<H: Handle, O: Output>(
    handle: Option<&H>,
    out: O,
    error: ErrorOut,
    work: impl FnOnce(&H::Value) -> Result<O::Value>,
) -> gsh_status {
    call_into(out, error, || H::run(handle, work))
}

#[cfg(test)]
mod tests {
    use std::ptr::null_mut;

    use super::*;
    use crate::error::{GSH_INTERNAL, gsh_error_free};

    struct Counter(Poisonable<u32>);
    handle!(Counter, u32, "counter");

    fn message_of(call: impl FnOnce(ErrorOut) -> gsh_status) -> String {
        let mut error = null_mut();
        assert_eq!(call(Some(&mut error)), GSH_INTERNAL);
        // SAFETY: the call failed, so it stored a new box in `error`.
        let error = unsafe { Box::from_raw(error) };
        let message = error.message.to_string_lossy().into_owned();
        gsh_error_free(Some(error));
        message
    }

    #[test]
    fn a_panic_poisons_only_its_own_handle() {
        // SAFETY: `Counter::new` returns a new box, which nothing else owns.
        let [first, second] = [1, 2].map(|value| unsafe { Box::from_raw(Counter::new(value)) });
        let panicking = |error: ErrorOut| call_on(Some(&*first), error, |_| panic!("on purpose"));
        assert!(message_of(panicking).contains("on purpose"));
        assert!(message_of(|error| call_on(Some(&*first), error, |_| Ok(()))).contains("earlier"));
        let mut value = 0;
        let status = call_on_into(Some(&*second), Some(&mut value), None, |value| Ok(*value));
        assert_eq!(status, GSH_OK);
        assert_eq!(value, 2);
        free(Some(first));
    }
}
