//! A coalescing, stream-ordered pool.

mod blocks;
mod free_list;
mod shelves;
#[cfg(test)]
mod tests;

use parking_lot::Mutex;

use self::shelves::Shelves;
use super::{MemoryKind, MemoryResource, padded};
use crate::{ALIGNMENT, Error, Result, Stream};

/// The driver maps device memory, and Linux huge pages, in steps of this size.
const SLAB_STEP: usize = 2 << 20;
const LARGEST_SPARE_SLAB: usize = 1 << 30;

/// Takes large slabs from its upstream and serves allocations from them, by best fit.
///
/// Freeing and allocating on one stream make no CUDA call, unless the stream is
/// [borrowed](crate::Device::borrow_stream): then each free records an event. A stream that
/// takes memory freed on another first waits for it.
///
/// ```
/// use std::sync::Arc;
/// use gpushuffle_memory::resource::{Pageable, Pool};
/// use gpushuffle_memory::{Buffer, Stream};
///
/// let pool = Arc::new(Pool::builder(Pageable::new()).initial_size(8 << 20).max_size(8 << 20).build()?);
/// let buffer = Buffer::new(pool.clone(), 1000, &Stream::host())?;
/// assert_eq!((pool.used_bytes(), pool.held_bytes()), (1024, 8 << 20));
/// # Ok::<(), gpushuffle_memory::Error>(())
/// ```
#[derive(Debug)]
pub struct Pool<R: MemoryResource> {
    upstream: R,
    max_size: Option<usize>,
    largest_spare_slab: usize,
    has_initial_slab: bool,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// By [`Pool::magnitude`].
    shelves: Vec<Shelves>,
    held: usize,
    used: usize,
    peak_used: usize,
}

impl State {
    fn shelves(&mut self, magnitude: usize) -> &mut Shelves {
        if magnitude >= self.shelves.len() {
            self.shelves.resize_with(magnitude + 1, Shelves::default);
        }
        &mut self.shelves[magnitude]
    }
}

/// The options of a [`Pool`].
#[derive(Debug)]
#[must_use]
pub struct PoolBuilder<R: MemoryResource> {
    pool: Pool<R>,
    initial_size: usize,
}

impl<R: MemoryResource> PoolBuilder<R> {
    /// Takes this many bytes from the upstream at once, as one slab. The default is none.
    pub fn initial_size(mut self, bytes: usize) -> Self {
        self.initial_size = bytes - bytes % ALIGNMENT;
        self
    }

    /// Never holds more than this many bytes from the upstream. The default is no bound.
    pub fn max_size(mut self, bytes: usize) -> Self {
        self.pool.max_size = Some(bytes - bytes % ALIGNMENT);
        self.largest_spare_slab(bytes / 8)
    }

    /// Keeps slabs small against a limit, so that one live block cannot hold much of it.
    pub(crate) fn largest_spare_slab(mut self, bytes: usize) -> Self {
        self.pool.largest_spare_slab = bytes.min(LARGEST_SPARE_SLAB);
        self
    }

    /// Makes the pool, and takes its initial size.
    pub fn build(self) -> Result<Pool<R>> {
        let PoolBuilder { mut pool, initial_size } = self;
        if pool.max_size.is_some_and(|max| initial_size > max) {
            let reason = "it is larger than the pool's maximum size";
            return Err(Error::InvalidOption { option: "the pool's initial size", reason });
        }
        if initial_size > 0 {
            pool.has_initial_slab = true;
            pool.add_slab(&mut pool.state.lock(), 0, initial_size, &Stream::host())?;
        }
        Ok(pool)
    }
}

impl<R: MemoryResource> Pool<R> {
    /// A pool that starts empty and grows on demand.
    pub fn new(upstream: R) -> Self {
        Pool {
            upstream,
            max_size: None,
            largest_spare_slab: LARGEST_SPARE_SLAB,
            has_initial_slab: false,
            state: Mutex::default(),
        }
    }

    /// A pool with an initial or a maximum size.
    pub fn builder(upstream: R) -> PoolBuilder<R> {
        PoolBuilder { pool: Pool::new(upstream), initial_size: 0 }
    }

    /// The bytes in slabs, used or not.
    pub fn held_bytes(&self) -> usize {
        self.state.lock().held
    }

    /// The bytes in live allocations, with their padding.
    pub fn used_bytes(&self) -> usize {
        self.state.lock().used
    }

    /// The highest that [`Pool::used_bytes`] has been.
    pub fn peak_used_bytes(&self) -> usize {
        self.state.lock().peak_used
    }

    /// A slab made for a large request serves smaller magnitudes only as a last resort. Otherwise
    /// one small block could keep a large part of a limit from being released.
    fn magnitude(&self, len: usize) -> usize {
        if self.has_initial_slab || len <= self.largest_spare_slab {
            return 0;
        }
        1 + (len / self.largest_spare_slab.max(1)).ilog(4) as usize
    }

    /// Adds a slab of at least `len` bytes. Slabs grow with the pool, so that few are needed.
    fn grow(&self, state: &mut State, len: usize, stream: &Stream) -> Result<()> {
        let spare = state.held.max(4 * SLAB_STEP).min(self.largest_spare_slab);
        let step = if spare.max(len) >= SLAB_STEP { SLAB_STEP } else { ALIGNMENT };
        let roomy = (spare - spare % step).max(len).next_multiple_of(step);
        let tight = len.next_multiple_of(if len >= SLAB_STEP { SLAB_STEP } else { ALIGNMENT });
        let add_first_that_fits = |sizes: &[usize], state: &mut State| {
            let mut outcome = self.add_slab(state, self.magnitude(len), sizes[0], stream);
            for pair in sizes.windows(2).filter(|pair| pair[0] != pair[1]) {
                if outcome.as_ref().is_err_and(Error::is_out_of_memory) {
                    outcome = self.add_slab(state, self.magnitude(len), pair[1], stream);
                }
            }
            outcome
        };
        match add_first_that_fits(&[roomy, tight], state) {
            Err(error) if error.is_out_of_memory() => {
                // The free slabs are each too small, but may make room together.
                self.release(state)?;
                add_first_that_fits(&[tight, len], state)
            }
            outcome => outcome,
        }
    }

    fn add_slab(
        &self,
        state: &mut State,
        magnitude: usize,
        len: usize,
        stream: &Stream,
    ) -> Result<()> {
        if self.max_size.is_some_and(|max| len > max - state.held) {
            return Err(Error::OutOfMemory {
                tier: self.kind().tier(),
                requested: len,
                limit: self.max_size,
            });
        }
        let start = self.upstream.allocate(len, stream)?;
        state.held += len;
        state.shelves(magnitude).add_slab(start, len, stream);
        Ok(())
    }

    fn release(&self, state: &mut State) -> Result<()> {
        for shelves in &mut state.shelves {
            for slab in shelves.take_unused_slabs()? {
                // SAFETY: the slab is the upstream's, and all work on it is done.
                unsafe { self.upstream.deallocate(slab.start, slab.len(), &Stream::host()) };
                state.held -= slab.len();
            }
        }
        Ok(())
    }
}

// SAFETY: slabs are aligned, blocks are multiples of the alignment, and the shelves order reuse.
unsafe impl<R: MemoryResource> MemoryResource for Pool<R> {
    fn allocate(&self, bytes: usize, stream: &Stream) -> Result<usize> {
        let len = padded(bytes);
        let state = &mut *self.state.lock();
        let magnitude = self.magnitude(len);
        let address = loop {
            if let Some(address) = state.shelves(magnitude).take(len, stream)? {
                break address;
            }
            if let Err(error) = self.grow(state, len, stream) {
                let mut larger = state.shelves[magnitude + 1..].iter_mut();
                break larger
                    .find_map(|shelves| shelves.take(len, stream).transpose())
                    .ok_or(error)??;
            }
        };
        state.used += len;
        state.peak_used = state.peak_used.max(state.used);
        Ok(address)
    }

    unsafe fn deallocate(&self, address: usize, bytes: usize, stream: &Stream) {
        let state = &mut *self.state.lock();
        state.used -= padded(bytes);
        state.shelves.iter_mut().any(|shelves| shelves.put(address, stream));
    }

    fn kind(&self) -> MemoryKind {
        self.upstream.kind()
    }

    fn release_unused(&self) {
        _ = self.release(&mut self.state.lock());
        self.upstream.release_unused();
    }
}

impl<R: MemoryResource> Drop for Pool<R> {
    /// A slab with a live allocation stays, since someone may still use it.
    fn drop(&mut self) {
        _ = self.release(&mut self.state.lock());
    }
}
