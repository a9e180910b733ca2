//! Values that a forked child has a copy of, and must leave alone.

use std::mem::ManuallyDrop;
use std::ops::Deref;

/// Only the process that made it drops it. A child lacks its threads, and shares its spill file.
pub struct ProcessLocal<T> {
    value: ManuallyDrop<T>,
    process: u32,
}

impl<T> From<T> for ProcessLocal<T> {
    fn from(value: T) -> Self {
        ProcessLocal { value: ManuallyDrop::new(value), process: std::process::id() }
    }
}

impl<T> Deref for ProcessLocal<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: Iterator> Iterator for ProcessLocal<T> {
    type Item = T::Item;

    fn next(&mut self) -> Option<T::Item> {
        self.value.next()
    }
}

impl<T> Drop for ProcessLocal<T> {
    fn drop(&mut self) {
        if self.process == std::process::id() {
            // SAFETY: this is the only drop of the value, and nothing uses it afterwards.
            unsafe { ManuallyDrop::drop(&mut self.value) }
        }
    }
}
