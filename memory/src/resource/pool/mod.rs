//! A coalescing, stream-ordered pool.
//!
//! The pool takes *slabs* from its upstream resource, and splits them into *blocks*. Each slab
//! belongs to one [`SizeClass`], which keeps its free blocks in a free list per stream.

mod blocks;
mod free_list;
mod size_class;
#[cfg(test)]
mod tests;

use parking_lot::Mutex;

use self::size_class::SizeClass;
use super::{MemoryKind, MemoryResource, padded};
use crate::{ALIGNMENT, Error, Result, Stream};

/// The driver maps device memory, and Linux huge pages, in steps of this size.
const SLAB_STEP: usize = 2 << 20;
const MAX_GROWTH: usize = 1 << 30;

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
    /// The largest slab that the pool adds unless a single request needs more.
    max_growth: usize,
    has_initial_slab: bool,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// Indexed by [`Pool::size_class_of`].
    size_classes: Vec<SizeClass>,
    held: usize,
    used: usize,
    peak_used: usize,
}

impl State {
    fn size_class(&mut self, class_index: usize) -> &mut SizeClass {
        if class_index >= self.size_classes.len() {
            self.size_classes.resize_with(class_index + 1, SizeClass::default);
        }
        &mut self.size_classes[class_index]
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
        self.max_growth(bytes / 8)
    }

    /// Caps the slabs added for small requests, so one live block cannot tie up much of a limit.
    pub(crate) fn max_growth(mut self, bytes: usize) -> Self {
        self.pool.max_growth = bytes.min(MAX_GROWTH);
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
            max_growth: MAX_GROWTH,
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

    /// Class 0 has the requests up to `max_growth`, and each later class spans a factor of four.
    /// A request uses a larger class's slab only as a last resort, because one small block there
    /// could keep a large part of a limit from being released.
    fn size_class_of(&self, len: usize) -> usize {
        if self.has_initial_slab || len <= self.max_growth {
            return 0;
        }
        1 + (len / self.max_growth.max(1)).ilog(4) as usize
    }

    /// Adds a slab of at least `len` bytes. Slabs grow with the pool, so that few are needed.
    fn grow(&self, state: &mut State, len: usize, stream: &Stream) -> Result<()> {
        let growth = state.held.max(4 * SLAB_STEP).min(self.max_growth);
        let step = if growth.max(len) >= SLAB_STEP { SLAB_STEP } else { ALIGNMENT };
        let preferred = (growth - growth % step).max(len).next_multiple_of(step);
        let minimal = len.next_multiple_of(if len >= SLAB_STEP { SLAB_STEP } else { ALIGNMENT });
        let add_first_that_fits = |sizes: &[usize], state: &mut State| {
            let mut outcome = self.add_slab(state, self.size_class_of(len), sizes[0], stream);
            for pair in sizes.windows(2).filter(|pair| pair[0] != pair[1]) {
                if outcome.as_ref().is_err_and(Error::is_out_of_memory) {
                    outcome = self.add_slab(state, self.size_class_of(len), pair[1], stream);
                }
            }
            outcome
        };
        match add_first_that_fits(&[preferred, minimal], state) {
            Err(error) if error.is_out_of_memory() => {
                // No free slab is large enough, but releasing them all may make room for a new one.
                self.release(state)?;
                add_first_that_fits(&[minimal, len], state)
            }
            outcome => outcome,
        }
    }

    fn add_slab(&self, state: &mut State, class: usize, len: usize, stream: &Stream) -> Result<()> {
        if self.max_size.is_some_and(|max| len > max - state.held) {
            return Err(Error::OutOfMemory {
                tier: self.kind().tier(),
                requested: len,
                limit: self.max_size,
            });
        }
        let start = self.upstream.allocate(len, stream)?;
        state.held += len;
        state.size_class(class).add_slab(start, len, stream);
        Ok(())
    }

    fn release(&self, state: &mut State) -> Result<()> {
        for class in &mut state.size_classes {
            for slab in class.take_unused_slabs()? {
                // SAFETY: `add_slab` allocated exactly this range from the upstream. It has no live
                // block, and `take_unused_slabs` waited for every stream that freed one.
                unsafe { self.upstream.deallocate(slab.start, slab.len(), &Stream::host()) };
                state.held -= slab.len();
            }
        }
        Ok(())
    }
}

// SAFETY: blocks are disjoint parts of aligned slabs, with padded lengths, so each is aligned. A
// `SizeClass` makes a stream wait for the stream that freed a block before it hands the block out.
unsafe impl<R: MemoryResource> MemoryResource for Pool<R> {
    fn allocate(&self, bytes: usize, stream: &Stream) -> Result<usize> {
        let len = padded(bytes);
        let state = &mut *self.state.lock();
        let class_index = self.size_class_of(len);
        let address = loop {
            if let Some(address) = state.size_class(class_index).allocate(len, stream)? {
                break address;
            }
            if let Err(error) = self.grow(state, len, stream) {
                let mut larger = state.size_classes[class_index + 1..].iter_mut();
                break larger
                    .find_map(|class| class.allocate(len, stream).transpose())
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
        state.size_classes.iter_mut().any(|class| class.free(address, stream));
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
    /// A slab with a live allocation is leaked, since someone may still use it.
    fn drop(&mut self) {
        _ = self.release(&mut self.state.lock());
    }
}
