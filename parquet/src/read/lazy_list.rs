//! A list whose items are computed on first use, with the work shared by the threads that need
//! them.

use parking_lot::Mutex;

use crate::Result;

pub(super) struct LazyList<T>(Vec<Mutex<Option<T>>>);

impl<T: Clone> LazyList<T> {
    pub(super) fn new(len: usize) -> Self {
        LazyList((0..len).map(|_| Mutex::default()).collect())
    }

    /// Returns the items at these indices. It first computes those that no other thread is
    /// computing, and then waits for the rest.
    pub(super) fn get(
        &self,
        indices: &[usize],
        make: impl Fn(usize) -> Result<T>,
    ) -> Result<Vec<T>> {
        let fill = |index: usize, item: &mut Option<T>| match item {
            Some(item) => Ok(item.clone()),
            None => Ok(item.insert(make(index)?).clone()),
        };
        for &index in indices {
            self.0[index].try_lock().map(|mut item| fill(index, &mut item)).transpose()?;
        }
        indices.iter().map(|&index| fill(index, &mut self.0[index].lock())).collect()
    }
}
