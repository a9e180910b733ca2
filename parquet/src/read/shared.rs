//! A list that the threads which need it make together.

use parking_lot::Mutex;

use crate::Result;

pub(super) struct SharedList<T>(Vec<Mutex<Option<T>>>);

impl<T: Clone> SharedList<T> {
    pub(super) fn new(len: usize) -> Self {
        SharedList((0..len).map(|_| Mutex::default()).collect())
    }

    /// The items at these places. It first makes those that no other thread is making.
    pub(super) fn get(
        &self,
        places: &[usize],
        make: impl Fn(usize) -> Result<T>,
    ) -> Result<Vec<T>> {
        let fill = |place: usize, item: &mut Option<T>| match item {
            Some(item) => Ok(item.clone()),
            None => Ok(item.insert(make(place)?).clone()),
        };
        for &place in places {
            self.0[place].try_lock().map(|mut item| fill(place, &mut item)).transpose()?;
        }
        places.iter().map(|&place| fill(place, &mut self.0[place].lock())).collect()
    }
}
