//! Opaque handles: boxed Rust values that C holds by pointer, and that a panic poisons.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::{catch, required, slice};
use crate::error::{Result, gsh_error};

/// A handle's value, and whether a call on it has panicked.
pub(crate) struct Poisonable<T> {
    value: T,
    is_poisoned: AtomicBool,
}

impl<T> Poisonable<T> {
    pub(crate) fn into_inner(self) -> T {
        self.value
    }
}

pub(crate) trait Handle: Sized {
    type Value: Send + Sync;
    /// The handle's name in error messages.
    const NOUN: &str;

    fn wrap(poisonable: Poisonable<Self::Value>) -> Self;
    fn poisonable(&self) -> &Poisonable<Self::Value>;

    fn new(value: Self::Value) -> *mut Self {
        Box::into_raw(Box::new(Self::wrap(Poisonable { value, is_poisoned: false.into() })))
    }

    fn new_or_null(value: Option<Self::Value>) -> *mut Self {
        value.map_or(std::ptr::null_mut(), Self::new)
    }

    fn get(handle: Option<&Self>) -> Result<&Self::Value> {
        let poisonable = required(handle, Self::NOUN)?.poisonable();
        if poisonable.is_poisoned.load(Relaxed) {
            let what = format!("an earlier call on the {} panicked: free it", Self::NOUN);
            return Err(gsh_error::internal(what));
        }
        Ok(&poisonable.value)
    }

    /// The value of a handle argument that may be null.
    fn get_optional(handle: Option<&Self>) -> Result<Option<&Self::Value>> {
        handle.map(|handle| Self::get(Some(handle))).transpose()
    }

    /// Clones the values of an array of handles.
    ///
    /// # Safety
    /// Unless it is null, `handles` must point to `count` pointers, each null or a live handle.
    unsafe fn get_all(handles: *const *const Self, count: usize) -> Result<Vec<Self::Value>>
    where
        Self::Value: Clone,
    {
        // SAFETY: `handles` points to `count` pointers. Each is null or a live handle, and so is a
        // valid `Option<&Self>`, which has the layout of a pointer.
        let handles = unsafe { slice(handles.cast::<Option<&Self>>(), count, "the array")? };
        handles.iter().map(|&handle| Self::get(handle).cloned()).collect()
    }

    /// Runs `work`, and poisons the handle if that panics.
    fn run<T>(handle: Option<&Self>, work: impl FnOnce(&Self::Value) -> Result<T>) -> Result<T> {
        let value = Self::get(handle)?;
        let poison = |handle: &Self| handle.poisonable().is_poisoned.store(true, Relaxed);
        catch(|| work(value)).inspect_err(|_| handle.into_iter().for_each(poison))?
    }
}

/// Implements [`Handle`] for a struct whose one field is a [`Poisonable`]. The struct is declared
/// outside the macro, because cbindgen does not expand macros.
macro_rules! handle {
    ($name:ident, $value:ty, $noun:literal) => {
        impl $crate::boundary::Handle for $name {
            type Value = $value;
            const NOUN: &str = $noun;

            fn wrap(poisonable: $crate::boundary::Poisonable<$value>) -> Self {
                $name(poisonable)
            }

            fn poisonable(&self) -> &$crate::boundary::Poisonable<$value> {
                &self.0
            }
        }
    };
}
pub(crate) use handle;

pub(crate) fn free<T>(handle: Option<Box<T>>) {
    // The panic has been logged, and a `_free` cannot return a status.
    _ = catch(|| drop(handle));
}

/// A value that calls change or consume. A second thread that uses it gets an error, not a wait.
pub(crate) struct Exclusive<T>(Mutex<Option<T>>);

impl<T> Exclusive<T> {
    pub(crate) fn new(value: T) -> Self {
        Exclusive(Mutex::new(Some(value)))
    }

    pub(crate) fn lock(&self) -> Result<MappedMutexGuard<'_, T>> {
        MutexGuard::try_map(self.slot()?, Option::as_mut).map_err(|_| consumed())
    }

    pub(crate) fn take(&self) -> Result<T> {
        self.slot()?.take().ok_or_else(consumed)
    }

    fn slot(&self) -> Result<MutexGuard<'_, Option<T>>> {
        let message = "the handle is in use by another thread, or was passed twice";
        self.0.try_lock().ok_or_else(|| gsh_error::invalid(message))
    }
}

fn consumed() -> gsh_error {
    gsh_error::invalid("the handle was consumed by an earlier call, and can only be freed")
}
