//! Keeps a forked child process from dropping its copies of the parent's values.

use std::mem::ManuallyDrop;
use std::ops::Deref;

/// A value that only the process that made it drops. A forked child lacks the threads that the drop
/// would wait for, and shares the parent's spill file.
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
