//! The `cudf` hash, a column at a time so that it vectorises.

use std::ops::Range;

use super::lanes::{Offsets, bit, elements};
use crate::backend::Plan;
use crate::keys::{Key, KeyKind, Modulus};
use crate::table::View;

/// Rows hashed at once: their hashes stay in the first-level cache.
const BLOCK: usize = 1024;
const NULL_HASH: u32 = u32::MAX;

/// Sets `ids` to the partitions of the rows from `first` on.
///
/// # Safety
/// The table's lanes must be live, and the rows within its range.
pub(super) unsafe fn assign(plan: &Plan, table: &View, first: usize, ids: &mut [u32]) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        unsafe fn with_avx2(plan: &Plan, table: &View, first: usize, ids: &mut [u32]) {
            // SAFETY: the caller's promise.
            unsafe { assign_blocks(plan, table, first, ids) }
        }
        // SAFETY: the processor has the feature, and the rest is the caller's promise.
        return unsafe { with_avx2(plan, table, first, ids) };
    }
    // SAFETY: the caller's promise.
    unsafe { assign_blocks(plan, table, first, ids) }
}

#[inline(always)]
unsafe fn assign_blocks(plan: &Plan, table: &View, first: usize, ids: &mut [u32]) {
    let (seed, modulus) = (plan.partitioning.seed, Modulus::new(plan.partitions() as u32));
    let mut column = [0; BLOCK];
    for (block, hashes) in ids.chunks_mut(BLOCK).enumerate() {
        let rows = first + block * BLOCK..first + block * BLOCK + hashes.len();
        let column = &mut column[..hashes.len()];
        for (index, key) in plan.keys.iter().enumerate() {
            // SAFETY: the caller's promise.
            unsafe { hash_column(plan, table, key, rows.clone(), seed, column) };
            if index == 0 {
                hashes.copy_from_slice(column);
            } else {
                for (hash, &next) in hashes.iter_mut().zip(&*column) {
                    *hash = combine(*hash, next);
                }
            }
        }
        for hash in hashes {
            *hash = modulus.remainder(*hash);
        }
    }
}

#[inline(always)]
unsafe fn hash_column(
    plan: &Plan,
    table: &View,
    key: &Key,
    rows: Range<usize>,
    seed: u32,
    out: &mut [u32],
) {
    // A macro, since a closure might not be inlined into the caller that enables AVX2.
    macro_rules! each {
        ($lane:expr, $width:literal, |$value:ident| $bytes:expr) => {{
            let values = elements::<[u8; $width]>(table.origin($lane), rows.clone());
            for (hash, &$value) in out.iter_mut().zip(values) {
                *hash = murmur3(&$bytes, seed);
            }
        }};
    }
    // SAFETY: the rows are within the table, and its offsets within its bytes.
    unsafe {
        match key.kind {
            KeyKind::Null => out.fill(NULL_HASH),
            KeyKind::Empty => out.fill(murmur3(&[], seed)),
            KeyKind::Bool(lane) => {
                let hashes = [murmur3(&[0], seed), murmur3(&[1], seed)];
                for (hash, row) in out.iter_mut().zip(rows.clone()) {
                    *hash = hashes[usize::from(bit(table.origin(lane).wrapping_add(row)))];
                }
            }
            KeyKind::Fixed { lane, width: 1 } => each!(lane, 1, |value| value),
            KeyKind::Fixed { lane, width: 2 } => each!(lane, 2, |value| value),
            KeyKind::Fixed { lane, width: 4 } => each!(lane, 4, |value| value),
            KeyKind::Fixed { lane, width: 8 } => each!(lane, 8, |value| value),
            KeyKind::Fixed { lane, width: 16 } => each!(lane, 16, |value| value),
            KeyKind::Fixed { lane, width } => {
                let bytes = elements(table.origin(lane), rows.start * width..rows.end * width);
                for (hash, value) in out.iter_mut().zip(bytes.chunks_exact(width)) {
                    *hash = murmur3(value, seed);
                }
            }
            KeyKind::Float { lane, width: 2 } => each!(lane, 2, |value| normalise(value, 10)),
            KeyKind::Float { lane, width: 4 } => each!(lane, 4, |value| normalise(value, 23)),
            KeyKind::Float { lane, .. } => each!(lane, 8, |value| normalise(value, 52)),
            KeyKind::Bytes { offsets, bytes } => {
                let (offsets, bytes) =
                    (Offsets::of(&plan.layout, table, offsets), table.origin(bytes));
                for (hash, row) in out.iter_mut().zip(rows.clone()) {
                    *hash = murmur3(elements(bytes, offsets.get(row)..offsets.get(row + 1)), seed);
                }
            }
        }
        if let Some(validity) = key.validity.and_then(|lane| table.origins[lane]) {
            for (hash, row) in out.iter_mut().zip(rows) {
                *hash |= if bit(validity.wrapping_add(row)) { 0 } else { NULL_HASH };
            }
        }
    }
}

/// Makes a float's -0 into +0, and every NaN into the positive quiet one.
#[inline(always)]
fn normalise<const WIDTH: usize>(value: [u8; WIDTH], fraction_bits: u32) -> [u8; WIDTH] {
    let mut wide = [0; 8];
    wide[..WIDTH].copy_from_slice(&value);
    let (bits, all_but_sign) = (u64::from_le_bytes(wide), u64::MAX >> (65 - 8 * WIDTH));
    let infinity = all_but_sign >> fraction_bits << fraction_bits;
    let normal = match bits & all_but_sign {
        0 => 0,
        magnitude if magnitude > infinity => infinity | 1 << (fraction_bits - 1),
        _ => bits,
    };
    std::array::from_fn(|index| normal.to_le_bytes()[index])
}

#[inline(always)]
fn combine(left: u32, right: u32) -> u32 {
    left ^ right.wrapping_add(0x9e37_79b9).wrapping_add(left << 6).wrapping_add(left >> 2)
}

/// MurmurHash3_x86_32.
#[inline(always)]
fn murmur3(bytes: &[u8], seed: u32) -> u32 {
    let scramble =
        |word: u32| word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
    let (words, tail) = bytes.as_chunks();
    let mut hash = seed;
    for &word in words {
        hash ^= scramble(u32::from_le_bytes(word));
        hash = hash.rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64);
    }
    hash ^= scramble(tail.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte)));
    hash ^= bytes.len() as u32;
    hash = (hash ^ hash >> 16).wrapping_mul(0x85eb_ca6b);
    hash = (hash ^ hash >> 13).wrapping_mul(0xc2b2_ae35);
    hash ^ hash >> 16
}
