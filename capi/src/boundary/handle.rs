//! Opaque handles.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::{catch, required, slice};
use crate::error::{Result, gsh_error};

/// What a handle holds.
pub(crate) struct Guarded<T> {
    value: T,
    is_poisoned: AtomicBool,
}

impl<T> Guarded<T> {
    pub(crate) fn into_inner(self) -> T {
        self.value
    }
}

pub(crate) trait Handle: Sized {
    type Value: Send + Sync;
    /// What messages call it.
    const NOUN: &str;

    fn wrap(guarded: Guarded<Self::Value>) -> Self;
    fn guarded(&self) -> &Guarded<Self::Value>;

    fn new(value: Self::Value) -> *mut Self {
        Box::into_raw(Box::new(Self::wrap(Guarded { value, is_poisoned: false.into() })))
    }

    fn new_or_null(value: Option<Self::Value>) -> *mut Self {
        value.map_or(std::ptr::null_mut(), Self::new)
    }

    fn get(handle: Option<&Self>) -> Result<&Self::Value> {
        let guarded = required(handle, Self::NOUN)?.guarded();
        if guarded.is_poisoned.load(Relaxed) {
            let what = format!("an earlier call on the {} failed so: free it", Self::NOUN);
            return Err(gsh_error::internal(what));
        }
        Ok(&guarded.value)
    }

    /// The value of a handle that may be left out.
    fn get_optional(handle: Option<&Self>) -> Result<Option<&Self::Value>> {
        handle.map(|handle| Self::get(Some(handle))).transpose()
    }

    /// Clones of the values of an array of handles.
    ///
    /// # Safety
    /// As for [`slice`], and each entry must be null or a live handle.
    unsafe fn get_all(handles: *const *const Self, count: usize) -> Result<Vec<Self::Value>>
    where
        Self::Value: Clone,
    {
        // SAFETY: the caller's promise. An optional reference is laid out as a pointer.
        let handles = unsafe { slice(handles.cast::<Option<&Self>>(), count, "the array")? };
        handles.iter().map(|&handle| Self::get(handle).cloned()).collect()
    }

    /// Runs `work`, and poisons the handle if that panics.
    fn run<T>(handle: Option<&Self>, work: impl FnOnce(&Self::Value) -> Result<T>) -> Result<T> {
        let value = Self::get(handle)?;
        let poison = |handle: &Self| handle.guarded().is_poisoned.store(true, Relaxed);
        catch(|| work(value)).inspect_err(|_| handle.into_iter().for_each(poison))?
    }
}

/// Makes a handle of a struct whose one field is a [`Guarded`]. cbindgen must see the struct.
macro_rules! handle {
    ($name:ident, $value:ty, $noun:literal) => {
        impl $crate::boundary::Handle for $name {
            type Value = $value;
            const NOUN: &str = $noun;

            fn wrap(guarded: $crate::boundary::Guarded<$value>) -> Self {
                $name(guarded)
            }

            fn guarded(&self) -> &$crate::boundary::Guarded<$value> {
                &self.0
            }
        }
    };
}
pub(crate) use handle;

pub(crate) fn free<T>(handle: Option<Box<T>>) {
    // The panic has been logged, and a `_free` has no status to give.
    _ = catch(|| drop(handle));
}

/// A value that calls change or use up, and so one thread at a time may use.
pub(crate) struct Exclusive<T>(Mutex<Option<T>>);

impl<T> Exclusive<T> {
    pub(crate) fn new(value: T) -> Self {
        Exclusive(Mutex::new(Some(value)))
    }

    pub(crate) fn lock(&self) -> Result<MappedMutexGuard<'_, T>> {
        MutexGuard::try_map(self.slot()?, Option::as_mut).map_err(|_| used_up())
    }

    pub(crate) fn take(&self) -> Result<T> {
        self.slot()?.take().ok_or_else(used_up)
    }

    fn slot(&self) -> Result<MutexGuard<'_, Option<T>>> {
        let message = "the handle is in use by another thread, or was passed twice";
        self.0.try_lock().ok_or_else(|| gsh_error::invalid(message))
    }
}

fn used_up() -> gsh_error {
    gsh_error::invalid("the handle has been used up, and can only be freed")
}
