//! The threads that a context spreads host work over.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{self, JoinHandle};

use parking_lot::{Mutex, RwLock};

use crate::{Error, Result};

/// A fixed-size thread pool for parallel loops. The calling thread takes part in each loop.
///
/// A waiting caller never runs other callers' tasks, as a rayon worker would. So it may hold a
/// lock across [`Workers::for_each`], even when it is itself a worker of the application's pool.
#[derive(Debug)]
pub struct Workers {
    /// The threads other than the caller. `None` if there are none.
    pool: Option<rayon::ThreadPool>,
    threads: Vec<JoinHandle<()>>,
    /// How many threads are in [`Workers::occupying`].
    occupied: AtomicUsize,
}

type Work<'a> = &'a (dyn Fn() + Sync);

impl Workers {
    /// The context's threads for host work.
    pub fn of(context: &crate::Context) -> &Self {
        &context.inner.workers
    }

    pub(crate) fn new(threads: usize) -> Result<Self> {
        let mut workers = Workers { pool: None, threads: Vec::new(), occupied: 0.into() };
        if threads > 1 {
            let spawn = |worker: rayon::ThreadBuilder| {
                let builder = thread::Builder::new().name(format!("gpushuffle-{}", worker.index()));
                workers.threads.push(builder.spawn(|| worker.run())?);
                Ok(())
            };
            let pool =
                rayon::ThreadPoolBuilder::new().num_threads(threads - 1).spawn_handler(spawn);
            let pool =
                pool.build().map_err(|error| Error::Thread { message: error.to_string() })?;
            workers.pool = Some(pool);
        }
        Ok(workers)
    }

    /// How many tasks can run at once.
    pub fn threads(&self) -> usize {
        1 + self.pool.as_ref().map_or(0, rayon::ThreadPool::current_num_threads)
    }

    /// Runs `work` on this thread, and counts one core as busy meanwhile. [`Workers::for_each`]
    /// uses only the remaining cores, since a pool thread that is descheduled delays the whole
    /// loop.
    pub fn occupying<T>(&self, work: impl FnOnce() -> T) -> T {
        self.occupied.fetch_add(1, Relaxed);
        let outcome = catch_unwind(AssertUnwindSafe(work));
        self.occupied.fetch_sub(1, Relaxed);
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// How many threads a [`Workers::for_each`] would use now, the caller included.
    pub fn available(&self) -> usize {
        self.threads().saturating_sub(self.occupied.load(Relaxed).max(1)) + 1
    }

    /// Runs `task` on every item, and returns when all are done.
    pub fn for_each<T>(
        &self,
        items: impl ExactSizeIterator<Item = T> + Send,
        task: impl Fn(T) + Sync,
    ) {
        let threads = items.len().min(self.available());
        let items = Mutex::new(items);
        let next = || items.lock().next();
        self.run_on_threads(threads, &|| std::iter::from_fn(next).for_each(&task));
    }

    /// Runs `task(0..tasks)` on at most `threads` threads, and stops early at an error. It uses
    /// occupied cores too, because it serves spills, which those cores are likely to be waiting
    /// for.
    pub(crate) fn try_for_each(
        &self,
        tasks: usize,
        threads: usize,
        task: impl Fn(usize) -> Result<()> + Sync,
    ) -> Result<()> {
        let next = AtomicUsize::new(0);
        let outcome = Mutex::new(Ok(()));
        self.run_on_threads(tasks.min(threads), &|| {
            while let Some(index) = Some(next.fetch_add(1, Relaxed)).filter(|&i| i < tasks) {
                if let Err(error) = task(index) {
                    next.store(tasks, Relaxed);
                    *outcome.lock() = Err(error);
                }
            }
        });
        outcome.into_inner()
    }

    /// Runs `work` on this thread, and on up to `threads - 1` pool threads that become free in
    /// time.
    fn run_on_threads(&self, threads: usize, work: Work<'_>) {
        let threads = threads.min(self.threads());
        let (Some(pool), 2..) = (&self.pool, threads) else { return work() };
        // SAFETY: the reference must not be used after this call. Pool threads use it only under
        // the read lock, and it is removed under the write lock below, even if `work` panics.
        let erased = unsafe { std::mem::transmute::<Work<'_>, Work<'static>>(work) };
        let shared = Arc::new((RwLock::new(Some(erased)), Mutex::new(None)));
        for _ in 1..threads {
            let shared = shared.clone();
            pool.spawn(move || {
                let (work, panic) = &*shared;
                let Some(work) = work.try_read() else { return };
                if let Some(Err(payload)) = work.map(|work| catch_unwind(AssertUnwindSafe(work))) {
                    *panic.lock() = Some(payload);
                }
            });
        }
        let own_panic = catch_unwind(AssertUnwindSafe(work)).err();
        shared.0.write().take();
        if let Some(payload) = own_panic.or_else(|| shared.1.lock().take()) {
            resume_unwind(payload);
        }
    }
}

/// Joins the threads. Rayon would let them outlive the context, which leak checkers report.
impl Drop for Workers {
    fn drop(&mut self) {
        self.pool = None;
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_every_task_once_even_when_nested() {
        let workers = Workers::new(3).unwrap();
        let mut sums = [0; 50];
        workers.for_each(sums.iter_mut(), |sum| {
            let total = AtomicUsize::new(0);
            workers.for_each(0..10, |i| _ = total.fetch_add(i, Relaxed));
            *sum += total.into_inner();
        });
        assert_eq!(sums, [45; 50]);
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_still_works() {
        let workers = Workers::new(3).unwrap();
        let run = || workers.for_each(0..100, |i| assert_ne!(i, 70));
        assert!(catch_unwind(AssertUnwindSafe(run)).is_err());
        let count = AtomicUsize::new(0);
        workers.for_each(0..100, |_| _ = count.fetch_add(1, Relaxed));
        assert_eq!(count.into_inner(), 100);
    }
}
