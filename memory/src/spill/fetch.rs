//! Makes ranges of spillable buffers readable on the device, whichever tier they are in.

use std::ops::Range;
use std::sync::Arc;

use super::Spillable;
use super::registry::Placement;
use crate::advisory_lock::AdvisoryGuard;
use crate::buffer::check_bounds;
use crate::context::ContextInner;
use crate::context::staging::for_each_overlap;
use crate::{Buffer, Context, Error, Result, Tier};

/// Kernels and NCCL need this alignment to move 16 bytes at a time.
const RANGE_ALIGNMENT: usize = 16;

/// Device addresses from [`Context::fetch`], valid for work enqueued on the context's stream
/// while this lives. Until then the buffers behind them cannot be spilled, and other threads that
/// are out of room wait for it. So drop it as soon as the work is enqueued.
pub struct Fetched {
    addresses: Vec<usize>,
    _held: Vec<Arc<Placement>>,
    _read_guard: AdvisoryGuard,
}

impl Fetched {
    /// The address of each range, in the order asked.
    pub fn addresses(&self) -> &[usize] {
        &self.addresses
    }
}

/// Keeps a whole buffer on the device for a long time, such as during a transfer. Threads that are
/// out of memory do not wait for it, as they do for a [`Fetched`].
pub struct Resident {
    address: usize,
    _held: Arc<Placement>,
}

impl Resident {
    /// The buffer's address, for work that is ordered after the context's stream.
    pub fn address(&self) -> usize {
        self.address
    }
}

impl Spillable {
    /// Keeps the buffer from being spilled. Returns `None` if it has been spilled already.
    pub fn keep_resident(&self) -> Option<Resident> {
        // Wait for any spill under way. It would count this memory as freed while it is held here.
        let _spilling = self.context.inner.registry.spill_lock.lock();
        let held = self.placement();
        let Placement::Device(buffer) = &*held else { return None };
        Some(Resident { address: buffer.address(), _held: held })
    }
}

impl Context {
    /// Makes ranges of this context's spillable buffers readable on the device.
    ///
    /// Those on the device are used in place. The others are copied to scratch memory, and their
    /// buffers stay spilled. A range that starts at a multiple of 16 gets such an address.
    pub fn fetch(&self, ranges: &[(&Spillable, Range<usize>)]) -> Result<Fetched> {
        for (buffer, range) in ranges {
            check_bounds(range, buffer.len())?;
            if !Arc::ptr_eq(&buffer.context.inner, &self.inner) {
                let reason = "it belongs to another context";
                return Err(Error::InvalidOption { option: "the buffer", reason });
            }
        }
        let (mut addresses, mut held) = (vec![0; ranges.len()], Vec::new());
        let mut pending: Vec<usize> = (0..ranges.len()).collect();
        // Allocating scratch may spill ranges that are on the device now. So no placement is held
        // across that allocation, and the loop looks at those ranges again after it.
        let mut read_guard = self.inner.registry.readers.lock_shared();
        loop {
            let placements: Vec<_> =
                pending.iter().map(|&index| ranges[index].0.placement()).collect();
            let mut spilled = Vec::new();
            let mut in_place = Vec::new();
            for (&index, placement) in pending.iter().zip(&placements) {
                match &**placement {
                    Placement::Device(buffer) => {
                        addresses[index] = buffer.address() + ranges[index].1.start;
                        in_place.push(index);
                    }
                    _ => spilled.push(index),
                }
            }
            if spilled.is_empty() {
                held.extend(placements);
                return Ok(Fetched { addresses, _held: held, _read_guard: read_guard });
            }
            drop((placements, read_guard));
            let (scratch, offsets);
            (scratch, offsets, read_guard) =
                self.restore(spilled.iter().map(|&index| &ranges[index]))?;
            for (index, offset) in spilled.into_iter().zip(offsets) {
                addresses[index] = scratch.address() + offset;
            }
            held.push(Arc::new(Placement::Device(scratch)));
            pending = in_place;
        }
    }

    /// Copies the ranges to one new device buffer, and returns it with the offset of each range.
    pub(super) fn restore<'a>(
        &self,
        ranges: impl Iterator<Item = &'a (&'a Spillable, Range<usize>)> + Clone,
    ) -> Result<(Buffer, Vec<usize>, AdvisoryGuard)> {
        let (mut offsets, mut len) = (Vec::new(), 0usize);
        for (_, range) in ranges.clone() {
            offsets.push(len.next_multiple_of(RANGE_ALIGNMENT));
            len = len.next_multiple_of(RANGE_ALIGNMENT) + range.len();
        }
        let mut scratch = self.allocate(len)?;
        let read_guard = self.restore_into(&mut scratch, ranges, &offsets)?;
        Ok((scratch, offsets, read_guard))
    }

    /// Copies the ranges to these offsets, which are in order and within `scratch`.
    pub(super) fn restore_into<'a>(
        &self,
        scratch: &mut Buffer,
        ranges: impl Iterator<Item = &'a (&'a Spillable, Range<usize>)>,
        offsets: &[usize],
    ) -> Result<AdvisoryGuard> {
        let read_guard = self.inner.registry.readers.lock_shared();
        let pieces: Vec<_> = ranges
            .zip(offsets)
            .map(|((buffer, range), &offset)| (offset, range.clone(), buffer.placement()))
            .collect();

        let ContextInner { staging, workers, stream, .. } = &*self.inner;
        let is_direct = |placement: &Placement| {
            placement.tier() == Tier::Device || matches!(placement, Placement::Pinned(_))
        };
        for run in pieces.chunk_by(|left, right| !is_direct(&left.2) && !is_direct(&right.2)) {
            let (start, range, placement) = &run[0];
            let to = scratch.address() + start;
            if let Placement::Device(buffer) | Placement::Pinned(buffer) = &**placement {
                // SAFETY: the callers checked that the range lies in `buffer` and fits in
                // `scratch`. Both are used and freed in this stream's order, and nothing writes
                // `buffer`.
                unsafe { stream.copy(to, buffer.address() + range.start, range.len())? };
                continue;
            }
            let (last_start, last_range, _) = &run[run.len() - 1];
            let len = last_start + last_range.len() - start;
            let produce = |offset, window: &mut [u8]| {
                for_each_overlap(
                    run,
                    |(offset, range, _)| (*offset, range.len()),
                    (start + offset, window),
                    |(_, range, placement), skip, out| placement.read(range.start + skip, out),
                )
            };
            // SAFETY: the callers' offsets keep the run within `scratch`, which is borrowed
            // exclusively and is on this stream.
            unsafe { staging.upload(workers, stream, to, len, &produce)? };
        }
        Ok(read_guard)
    }
}

impl std::fmt::Debug for Fetched {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Fetched").finish_non_exhaustive()
    }
}

impl std::fmt::Debug for Resident {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Resident").finish_non_exhaustive()
    }
}
