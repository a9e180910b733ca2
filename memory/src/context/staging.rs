//! Copies between ordinary host memory and the device, window by window on several threads.
//!
//! Pinning costs more than copying twice, so a GPU's copies pass through a small pinned ring.

use std::collections::VecDeque;
use std::slice;

use parking_lot::{Condvar, Mutex};

use crate::internal::Workers;
use crate::{Buffer, Error, Event, Result, Stream};

const SLOTS: usize = 16;
/// Windows are multiples of this, so that the spill file sees whole blocks.
const SMALLEST_SLOT: usize = crate::spill::BLOCK;
const LARGEST_SLOT: usize = 2 << 20;
/// Below this, waking other threads costs more than it saves.
const SMALLEST_SHARED_COPY: usize = 1 << 20;
const SMALLEST_SHARED_WINDOW: usize = 256 << 10;

/// Produces the bytes that start at an offset.
pub(crate) type Fill<'a> = &'a (dyn Fn(usize, &mut [u8]) -> Result<()> + Sync);
/// Consumes the bytes that start at an offset.
pub(crate) type Drain<'a> = &'a (dyn Fn(usize, &[u8]) -> Result<()> + Sync);

pub(crate) struct Staging {
    /// The CPU has none: its threads work on device memory directly.
    ring: Option<Ring>,
}

struct Ring {
    memory: Buffer,
    /// Each slot's address and its last copy, oldest first.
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
        let slot = host_limit.map_or(LARGEST_SLOT, |limit| limit / 16 / SLOTS);
        SLOTS << slot.clamp(SMALLEST_SLOT, LARGEST_SLOT).ilog2()
    }

    pub(crate) fn new(ring_memory: Option<Buffer>) -> Self {
        let ring = ring_memory.map(|memory| {
            let slot = |index| (memory.address() + index * memory.len() / SLOTS, Event::complete());
            Ring {
                idle: Mutex::new((0..SLOTS).map(slot).collect()),
                returned: Condvar::new(),
                memory,
            }
        });
        Staging { ring }
    }

    /// Writes what `fill` produces to `to`. Later work on `stream` sees it.
    ///
    /// # Safety
    /// The range must be device memory that is ours to write, in the order of `stream`.
    pub(crate) unsafe fn upload(
        &self,
        workers: &Workers,
        stream: &Stream,
        to: usize,
        len: usize,
        fill: Fill<'_>,
    ) -> Result<()> {
        self.for_each_window(workers, stream, len, &|offset, len| {
            // SAFETY: the window is part of the caller's range, and only this task has it.
            unsafe { self.upload_window(stream, to + offset, len, |window| fill(offset, window)) }
        })
    }

    /// The most bytes of one window.
    pub(crate) fn window_bytes(&self) -> usize {
        self.ring.as_ref().map_or(LARGEST_SLOT, |ring| ring.memory.len() / SLOTS)
    }

    /// # Safety
    /// As for [`Staging::upload`], and the range must fit in a window.
    pub(crate) unsafe fn upload_window<E: From<Error>>(
        &self,
        stream: &Stream,
        to: usize,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let Some(ring) = &self.ring else {
            // SAFETY: without a ring the range is host memory, and it is ours to write.
            return fill(unsafe { slice::from_raw_parts_mut(to as _, len) });
        };
        let mut slot = ring.take()?;
        // SAFETY: the slot is ours until its copy is done, and the caller vouches for `to`.
        unsafe {
            fill(slice::from_raw_parts_mut(slot.address as _, len))?;
            stream.copy(to, slot.address, len)?;
        }
        Ok(slot.record(stream)?)
    }

    /// Hands `drain` the bytes at `from`, as they are after the work now on `stream`.
    ///
    /// # Safety
    /// The range must be device memory that nothing writes during the call.
    pub(crate) unsafe fn download(
        &self,
        workers: &Workers,
        stream: &Stream,
        from: usize,
        len: usize,
        drain: Drain<'_>,
    ) -> Result<()> {
        self.for_each_window(workers, stream, len, &|offset, len| {
            // SAFETY: the window is part of the caller's range.
            unsafe { self.download_window(stream, from + offset, len, |own| drain(offset, own)) }
        })
    }

    /// # Safety
    /// As for [`Staging::download`], and the range must fit in a window.
    pub(crate) unsafe fn download_window<E: From<Error>>(
        &self,
        stream: &Stream,
        from: usize,
        len: usize,
        drain: impl FnOnce(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let Some(ring) = &self.ring else {
            // SAFETY: without a ring the range is host memory, and nothing writes it.
            return drain(unsafe { slice::from_raw_parts(from as _, len) });
        };
        let mut slot = ring.take()?;
        // SAFETY: the slot is ours, and is read only once the copy is done.
        unsafe {
            stream.copy(slot.address, from, len)?;
            slot.record(stream)?;
            slot.last_copy.synchronize()?;
            drain(slice::from_raw_parts(slot.address as _, len))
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
            Some(_) => workers.threads().min(SLOTS * 3 / 4),
            None => workers.threads(),
        };
        let sharers = if len < SMALLEST_SHARED_COPY { 1 } else { threads };
        let window = (len / sharers)
            .max(SMALLEST_SHARED_WINDOW)
            .next_multiple_of(SMALLEST_SLOT)
            .min(self.window_bytes());
        workers.try_for_each(len.div_ceil(window), threads, |index| {
            let _once = stream.as_cuda().map(|stream| stream.gpu().enter()).transpose()?;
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
    /// The threads contend for the driver, so the slot's event is kept and not made anew.
    fn record(&mut self, stream: &Stream) -> Result<()> {
        stream.record_again(&mut self.last_copy).inspect_err(|_| _ = stream.synchronize())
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

/// Copies a window of a download of `total` bytes. A large one is written past the cache, which
/// spares reading each line first, and keeps the ring there.
///
/// # Safety
/// So many bytes at `to` must be ours to write.
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_mut, unused_variables))]
pub(crate) unsafe fn copy_out(mut bytes: &[u8], mut to: usize, total: usize) {
    #[cfg(target_arch = "x86_64")]
    if total >= SLOTS * LARGEST_SLOT && to.is_multiple_of(16) {
        use std::arch::x86_64::*;
        const PREFETCH_DISTANCE: usize = 2048;
        let lines;
        (lines, bytes) = bytes.as_chunks::<64>();
        // SAFETY: the caller's promise. The stores are aligned, and fenced before any other access.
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
    // SAFETY: the caller's promise.
    unsafe { (to as *mut u8).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
}

/// Calls `copy(piece, offset in the piece, part of the window)` for each piece that overlaps the
/// window. `place` gives a piece's offset and length, and the pieces are in that order.
pub(crate) fn for_each_overlap<T>(
    pieces: &[T],
    place: impl Fn(&T) -> (usize, usize),
    (offset, window): (usize, &mut [u8]),
    copy: impl Fn(&T, usize, &mut [u8]) -> Result<()>,
) -> Result<()> {
    let end = offset + window.len();
    let first = pieces.partition_point(|piece| place(piece).0 + place(piece).1 <= offset);
    for piece in pieces[first..].iter().take_while(|piece| place(piece).0 < end) {
        let (start, len) = place(piece);
        let (from, to) = (start.max(offset), (start + len).min(end));
        copy(piece, from - start, &mut window[from - offset..to - offset])?;
    }
    Ok(())
}
