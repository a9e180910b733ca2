//! Copies between ordinary host memory and the device, window by window on several threads.
//!
//! Pinning memory costs more than copying it twice, so a GPU's copies pass through a small ring of
//! pinned *slots*. A *window* is the part of a copy that goes through one slot.

use std::collections::VecDeque;
use std::slice;

use parking_lot::{Condvar, Mutex};

use crate::internal::Workers;
use crate::{Buffer, Error, Event, Result, Stream};

const FEWEST_SLOTS: usize = 16;
/// Windows are multiples of this, so that the spill file sees whole blocks.
const SMALLEST_SLOT: usize = crate::spill::BLOCK;
/// The largest ring has more slots, not larger ones, so that a reader seldom waits for a slot's last copy.
const LARGEST_SLOT: usize = 1 << 20;
const LARGEST_RING: usize = 32 << 20;
/// Below this, waking other threads costs more than it saves.
const SMALLEST_PARALLEL_COPY: usize = 1 << 20;
const SMALLEST_PARALLEL_WINDOW: usize = 256 << 10;

/// Writes one window of an upload, given the window's offset in the whole copy.
pub(crate) type Producer<'a> = &'a (dyn Fn(usize, &mut [u8]) -> Result<()> + Sync);
/// Reads one window of a download, given the window's offset in the whole copy.
pub(crate) type Consumer<'a> = &'a (dyn Fn(usize, &[u8]) -> Result<()> + Sync);

pub(crate) struct Staging {
    /// The CPU has none: its threads work on device memory directly.
    ring: Option<Ring>,
}

struct Ring {
    memory: Buffer,
    slot_bytes: usize,
    /// Each idle slot's address and the event of its last copy, oldest first.
    idle: Mutex<VecDeque<(usize, Event)>>,
    returned: Condvar,
}

struct Slot<'a> {
    ring: &'a Ring,
    address: usize,
    last_copy: Event,
}

impl Staging {
    pub(crate) fn ring_bytes(host_limit: Option<usize>) -> usize {
        let share = host_limit.map_or(LARGEST_RING, |limit| limit / 16);
        1 << share.clamp(FEWEST_SLOTS * SMALLEST_SLOT, LARGEST_RING).ilog2()
    }

    pub(crate) fn new(ring_memory: Option<Buffer>) -> Self {
        let ring = ring_memory.map(|memory| {
            let slot_bytes = (memory.len() / FEWEST_SLOTS).min(LARGEST_SLOT);
            let slot = |index| (memory.address() + index * slot_bytes, Event::complete());
            Ring {
                idle: Mutex::new((0..memory.len() / slot_bytes).map(slot).collect()),
                slot_bytes,
                returned: Condvar::new(),
                memory,
            }
        });
        Staging { ring }
    }

    /// Uploads `len` bytes from `produce` to the address `to`. Later work on `stream` sees them.
    ///
    /// # Safety
    /// The range must be device memory that stays allocated, and that nothing outside the order of
    /// `stream` accesses, until the upload is done.
    pub(crate) unsafe fn upload(
        &self,
        workers: &Workers,
        stream: &Stream,
        to: usize,
        len: usize,
        produce: Producer<'_>,
    ) -> Result<()> {
        self.for_each_window(workers, stream, len, &|offset, len| {
            // SAFETY: `for_each_window` splits the caller's writable range into disjoint windows of
            // at most `window_bytes`, and gives each to one task.
            unsafe { self.upload_window(stream, to + offset, len, |out| produce(offset, out)) }
        })
    }

    /// The most bytes of one window.
    pub(crate) fn window_bytes(&self) -> usize {
        self.ring.as_ref().map_or(LARGEST_SLOT, |ring| ring.slot_bytes)
    }

    /// # Safety
    /// The range must be device memory that stays allocated, and that nothing outside the order of
    /// `stream` accesses, until the upload is done. `len` must be at most `window_bytes`.
    pub(crate) unsafe fn upload_window<E: From<Error>>(
        &self,
        stream: &Stream,
        to: usize,
        len: usize,
        produce: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let Some(ring) = &self.ring else {
            // SAFETY: only the CPU has no ring, so the range is host memory with no pending work,
            // and the caller ensures that nothing else accesses it.
            return produce(unsafe { slice::from_raw_parts_mut(to as _, len) });
        };
        let mut slot = ring.take()?;
        // SAFETY: `len` fits in the slot, which only this call holds, and whose last copy `take`
        // waited for. The event below delays its reuse until this copy is done. The caller keeps
        // `to` valid.
        unsafe {
            produce(slice::from_raw_parts_mut(slot.address as _, len))?;
            stream.copy(to, slot.address, len)?;
        }
        Ok(slot.record(stream)?)
    }

    /// Passes `consume` the bytes at `from`, as they are after the work now on `stream`.
    ///
    /// # Safety
    /// The range must be device memory that nothing writes during the call.
    pub(crate) unsafe fn download(
        &self,
        workers: &Workers,
        stream: &Stream,
        from: usize,
        len: usize,
        consume: Consumer<'_>,
    ) -> Result<()> {
        self.for_each_window(workers, stream, len, &|offset, len| {
            // SAFETY: `for_each_window` keeps the window to at most `window_bytes`, and within the
            // caller's range, which nothing writes.
            unsafe { self.download_window(stream, from + offset, len, |src| consume(offset, src)) }
        })
    }

    /// # Safety
    /// The range must be device memory that nothing writes during the call, and `len` must be at
    /// most `window_bytes`.
    pub(crate) unsafe fn download_window<E: From<Error>>(
        &self,
        stream: &Stream,
        from: usize,
        len: usize,
        consume: impl FnOnce(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let Some(ring) = &self.ring else {
            // SAFETY: only the CPU has no ring, so the range is host memory with no pending work,
            // and the caller ensures that nothing writes it.
            return consume(unsafe { slice::from_raw_parts(from as _, len) });
        };
        let mut slot = ring.take()?;
        // SAFETY: `len` fits in the slot, which only this call holds, and which is read only after
        // the wait for the copy. The caller keeps `from` allocated and unwritten until then.
        unsafe {
            stream.copy(slot.address, from, len)?;
            slot.record(stream)?;
            slot.last_copy.synchronize()?;
            consume(slice::from_raw_parts(slot.address as _, len))
        }
    }

    fn for_each_window(
        &self,
        workers: &Workers,
        stream: &Stream,
        len: usize,
        task: &(dyn Fn(usize, usize) -> Result<()> + Sync),
    ) -> Result<()> {
        let threads = match &self.ring {
            Some(ring) => workers.threads().min(ring.memory.len() / ring.slot_bytes * 3 / 4),
            None => workers.threads(),
        };
        let splits = if len < SMALLEST_PARALLEL_COPY { 1 } else { threads };
        let window = (len / splits)
            .max(SMALLEST_PARALLEL_WINDOW)
            .next_multiple_of(SMALLEST_SLOT)
            .min(self.window_bytes());
        workers.try_for_each(len.div_ceil(window), threads, |index| {
            // Made current once here, so that each driver call need not push and pop the context.
            let _current = stream.as_cuda().map(|cuda| cuda.gpu().make_current()).transpose()?;
            task(index * window, window.min(len - index * window))
        })
    }
}

impl Ring {
    fn take(&self) -> Result<Slot<'_>> {
        let mut idle = self.idle.lock();
        let (address, last_copy) = loop {
            match idle.pop_front() {
                Some(slot) => break slot,
                None => self.returned.wait(&mut idle),
            }
        };
        drop(idle);
        let slot = Slot { ring: self, address, last_copy };
        slot.last_copy.synchronize()?;
        Ok(slot)
    }
}

impl Slot<'_> {
    /// Marks the end of the slot's copy. Its event is reused, since threads contend for the driver.
    fn record(&mut self, stream: &Stream) -> Result<()> {
        stream.record_reusing(&mut self.last_copy).inspect_err(|_| _ = stream.synchronize())
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.ring.idle.lock().push_back((self.address, self.last_copy.clone()));
        self.ring.returned.notify_one();
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        for (_, last_copy) in self.idle.get_mut() {
            _ = last_copy.synchronize();
        }
    }
}

/// Copies one window of a download of `total` bytes. A large download uses non-temporal stores,
/// which avoid reading each destination line first, and do not evict the ring from the CPU's cache.
///
/// # Safety
/// `to` must be valid for writing `bytes.len()` bytes, which nothing else accesses during the call.
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_mut, unused_variables))]
pub(crate) unsafe fn copy_window_to_host(mut bytes: &[u8], mut to: usize, total: usize) {
    #[cfg(target_arch = "x86_64")]
    if total >= LARGEST_RING && to.is_multiple_of(16) {
        use std::arch::x86_64::*;
        const PREFETCH_DISTANCE: usize = 2048;
        let lines;
        (lines, bytes) = bytes.as_chunks::<64>();
        // SAFETY: the loads stay in `lines`, and the stores in as many of the caller's writable
        // bytes. `to` is a multiple of 16, as the stores need, and the fence precedes any other
        // access.
        unsafe {
            for line in lines.iter().map(|line| line.as_ptr()) {
                _mm_prefetch(line.wrapping_add(PREFETCH_DISTANCE).cast(), _MM_HINT_T1);
                for at in [0, 16, 32, 48] {
                    _mm_stream_si128((to + at) as _, _mm_loadu_si128(line.add(at).cast()));
                }
                to += 64;
            }
            _mm_sfence();
        }
    }
    // SAFETY: `to` has advanced as far as `bytes` has, so the rest fits in the caller's writable
    // range. Nothing else accesses that range, so it does not overlap `bytes`.
    unsafe { (to as *mut u8).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
}

/// Calls `copy(piece, offset in the piece, part of the window)` for each piece that overlaps the
/// window. `span` gives a piece's offset and length, and the pieces are in that order.
pub(crate) fn for_each_overlap<T>(
    pieces: &[T],
    span: impl Fn(&T) -> (usize, usize),
    (offset, window): (usize, &mut [u8]),
    copy: impl Fn(&T, usize, &mut [u8]) -> Result<()>,
) -> Result<()> {
    let end = offset + window.len();
    let first = pieces.partition_point(|piece| span(piece).0 + span(piece).1 <= offset);
    for piece in pieces[first..].iter().take_while(|piece| span(piece).0 < end) {
        let (start, len) = span(piece);
        let (from, to) = (start.max(offset), (start + len).min(end));
        copy(piece, from - start, &mut window[from - offset..to - offset])?;
    }
    Ok(())
}
