//! Writes a range of a bitmap while other threads write other ranges, which may share its words.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// Writes `count` bits from bit address `to` on. `bits(index, n)` returns the `n` bits from `index`
/// on. `ARE_SET` says that the destination is all ones so far. Otherwise it may be uninitialised.
///
/// # Safety
/// The aligned 32-bit words that hold the range must be writable, and other threads may access them
/// only through this function.
#[inline(always)]
pub(super) unsafe fn write_bits<const ARE_SET: bool>(
    to: usize,
    count: usize,
    bits: impl Fn(usize, usize) -> u32,
) {
    let mut done = 0;
    while done < count {
        let shift = (to + done) % 32;
        let take = (32 - shift).min(count - done);
        // SAFETY: the address is a multiple of 4 and its word holds a bit of the range, so it is
        // writable, and all concurrent accesses are atomic.
        let word = unsafe { AtomicU32::from_ptr(((to + done) / 32 * 4) as *mut u32) };
        let (mask, value) = (u32::MAX >> (32 - take) << shift, bits(done, take) << shift);
        if take == 32 {
            word.store(value, Relaxed);
        } else {
            if !ARE_SET {
                word.fetch_or(mask, Relaxed);
            }
            if mask & !value != 0 {
                word.fetch_and(value | !mask, Relaxed);
            }
        }
        done += take;
    }
}

/// Copies `count` bits between two bit addresses.
///
/// # Safety
/// `to` must meet the conditions of [`write_bits`], and the bytes that hold the source bits must be
/// readable.
pub(super) unsafe fn copy_bits<const ARE_SET: bool>(to: usize, from: usize, count: usize) {
    let end = (from + count).div_ceil(8);
    let read = |index: usize, _| {
        let (start, mut bytes) = ((from + index) / 8, [0; 8]);
        // SAFETY: both arms read from `start` to at most `end`, which are bytes of the source.
        unsafe {
            match end - start {
                8.. => bytes = (start as *const [u8; 8]).read(),
                left => bytes.as_mut_ptr().copy_from_nonoverlapping(start as *const u8, left),
            }
        }
        (u64::from_le_bytes(bytes) >> ((from + index) % 8)) as u32
    };
    // SAFETY: the caller guarantees that these words are writable, and shared only atomically.
    unsafe { write_bits::<ARE_SET>(to, count, read) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_any_range_and_leaves_its_neighbours() {
        let mut rng = fastrand::Rng::with_seed(2);
        let get = |words: &[u32], index: usize| words[index / 32] >> (index % 32) & 1;
        for _ in 0..2000 {
            let source: [u32; 6] = std::array::from_fn(|_| rng.u32(..));
            let before: [u32; 6] = std::array::from_fn(|_| rng.u32(..));
            let (to, from, count) = (rng.usize(..64), rng.usize(..64), rng.usize(..=128));
            let mut after = before;
            let (target, base) = (after.as_mut_ptr() as usize * 8, source.as_ptr() as usize * 8);
            // SAFETY: both ranges end within the 192 bits of their arrays.
            unsafe { copy_bits::<false>(target + to, base + from, count) };
            for index in 0..192 {
                let expected = match (to..to + count).contains(&index) {
                    true => get(&source, index - to + from),
                    false => get(&before, index),
                };
                assert_eq!(get(&after, index), expected);
            }
        }
    }
}
