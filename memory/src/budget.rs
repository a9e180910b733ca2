//! Hard limits, and reservations against them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::{Error, Result, Tier};

/// A count of bytes that never passes its limit. Clones share the count.
///
/// ```
/// use gpushuffle_memory::{Budget, Tier};
///
/// let budget = Budget::new(Tier::Host, Some(1000));
/// let held = budget.reserve(800)?;
/// assert!(budget.reserve(300).is_err());
/// drop(held);
/// assert_eq!((budget.used(), budget.peak()), (0, 800));
/// # Ok::<(), gpushuffle_memory::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Budget(Arc<Counts>);

#[derive(Debug)]
struct Counts {
    tier: Tier,
    limit: Option<usize>,
    used: AtomicUsize,
    peak: AtomicUsize,
}

impl Budget {
    /// A budget whose errors name `tier`. With no `limit` it only counts.
    pub fn new(tier: Tier, limit: Option<usize>) -> Self {
        Budget(Arc::new(Counts { tier, limit, used: 0.into(), peak: 0.into() }))
    }

    /// Sets `bytes` aside until the reservation is dropped.
    pub fn reserve(&self, bytes: usize) -> Result<Reservation> {
        self.charge(bytes)?;
        Ok(Reservation { budget: self.clone(), bytes })
    }

    /// The most bytes that can be reserved at once.
    pub fn limit(&self) -> Option<usize> {
        self.0.limit
    }

    /// The bytes reserved now.
    pub fn used(&self) -> usize {
        self.0.used.load(Relaxed)
    }

    /// The most bytes that were ever reserved at once.
    pub fn peak(&self) -> usize {
        self.0.peak.load(Relaxed)
    }

    /// Reserves without a guard. The caller undoes it with [`Budget::release`].
    pub(crate) fn charge(&self, bytes: usize) -> Result<()> {
        let Counts { tier, limit, used, peak } = &*self.0;
        let fits = |total: &usize| limit.is_none_or(|limit| *total <= limit);
        let before = used
            .fetch_update(Relaxed, Relaxed, |used| used.checked_add(bytes).filter(fits))
            .map_err(|_| Error::OutOfMemory { tier: *tier, requested: bytes, limit: *limit })?;
        peak.fetch_max(before + bytes, Relaxed);
        Ok(())
    }

    pub(crate) fn release(&self, bytes: usize) {
        self.0.used.fetch_sub(bytes, Relaxed);
    }
}

/// Bytes set aside in a [`Budget`], and released on drop.
#[derive(Debug)]
#[must_use = "the bytes are released when the reservation is dropped"]
pub struct Reservation {
    budget: Budget,
    bytes: usize,
}

impl Reservation {
    /// The bytes held.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.release(self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn racing_threads_never_pass_the_limit() {
        let budget = Budget::new(Tier::Device, Some(1000));
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for _ in 0..10_000 {
                        let _held = (budget.reserve(300), budget.reserve(400));
                    }
                });
            }
        });
        assert!((700..=1000).contains(&budget.peak()));
        assert_eq!(budget.used(), 0);
    }

    #[test]
    fn a_count_that_would_overflow_is_refused() {
        let budget = Budget::new(Tier::Disk, None);
        let _held = budget.reserve(2).unwrap();
        assert!(budget.reserve(usize::MAX).unwrap_err().is_out_of_memory());
    }
}
