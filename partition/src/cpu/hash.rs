//! Computes the `cudf` hash of flat keys, a column at a time so that it vectorises.

use std::ops::Range;

use super::buffers::{Offsets, bit, elements};
use crate::keys::{KeyKind, KeyStep, Keys};
use crate::modulus::Modulus;

/// This many rows are hashed at once, so that their hashes stay in the first-level cache.
const BLOCK: usize = 1024;
pub(super) const NULL_HASH: u32 = u32::MAX;

/// Sets `ids` to the partitions of the elements from `first` on.
///
/// # Safety
/// The keys' buffers must be in host memory, and have the elements `first..first + ids.len()`.
pub(super) unsafe fn assign(keys: &Keys, partitions: u32, first: usize, ids: &mut [u32]) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        /// # Safety
        /// The processor must have AVX2, and the keys these elements.
        #[target_feature(enable = "avx2")]
        unsafe fn with_avx2(keys: &Keys, partitions: u32, first: usize, ids: &mut [u32]) {
            // SAFETY: the caller guarantees that the keys have these elements.
            unsafe { assign_blocks(keys, partitions, first, ids) }
        }
        // SAFETY: AVX2 was just detected, and the caller guarantees that the keys have these
        // elements.
        return unsafe { with_avx2(keys, partitions, first, ids) };
    }
    // SAFETY: the caller guarantees that the keys have these elements.
    unsafe { assign_blocks(keys, partitions, first, ids) }
}

/// # Safety
/// The keys' buffers must be in host memory, and have the elements `first..first + ids.len()`.
#[inline(always)]
unsafe fn assign_blocks(keys: &Keys, partitions: u32, first: usize, ids: &mut [u32]) {
    let modulus = Modulus::new(partitions);
    let mut column = [0; BLOCK];
    for (block, hashes) in ids.chunks_mut(BLOCK).enumerate() {
        let rows = first + block * BLOCK..first + block * BLOCK + hashes.len();
        let column = &mut column[..hashes.len()];
        for (index, key) in keys.steps.iter().enumerate() {
            // SAFETY: `rows` is one block of `first..first + ids.len()`, which every key has.
            unsafe { hash_column(key, rows.clone(), keys.seed, column) };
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

/// # Safety
/// The key must be a valid array in host memory, with the elements `rows`.
#[inline(always)]
pub(super) unsafe fn hash_column(key: &KeyStep, rows: Range<usize>, seed: u32, out: &mut [u32]) {
    // A macro, since a closure might not be inlined into the caller that enables AVX2.
    macro_rules! each {
        ($width:literal, |$value:ident| $bytes:expr) => {{
            let values = elements::<[u8; $width]>(key.values, rows.clone());
            for (hash, &$value) in out.iter_mut().zip(values) {
                *hash = murmur3(&$bytes, seed);
            }
        }};
    }
    // SAFETY: values, bits and offsets are read only for `rows`, which the key has, and the offsets
    // of a valid array lie within its bytes.
    unsafe {
        match (key.kind, key.width as usize) {
            (KeyKind::Bool, _) => {
                let hashes = [murmur3(&[0], seed), murmur3(&[1], seed)];
                for (hash, row) in out.iter_mut().zip(rows.clone()) {
                    *hash = hashes[usize::from(bit(key.values.wrapping_add(row)))];
                }
            }
            (KeyKind::Fixed, 0) => out.fill(murmur3(&[], seed)),
            (KeyKind::Fixed, 1) => each!(1, |value| value),
            (KeyKind::Fixed, 2) => each!(2, |value| value),
            (KeyKind::Fixed, 4) => each!(4, |value| value),
            (KeyKind::Fixed, 8) => each!(8, |value| value),
            (KeyKind::Fixed, 16) => each!(16, |value| value),
            (KeyKind::Fixed, width) => {
                let bytes = elements(key.values, rows.start * width..rows.end * width);
                for (hash, value) in out.iter_mut().zip(bytes.chunks_exact(width)) {
                    *hash = murmur3(value, seed);
                }
            }
            (KeyKind::Float, 2) => each!(2, |value| normalise(value, 10)),
            (KeyKind::Float, 4) => each!(4, |value| normalise(value, 23)),
            (KeyKind::Float, _) => each!(8, |value| normalise(value, 52)),
            (KeyKind::String, width) => {
                let offsets = Offsets::new(key.values, width);
                for (hash, row) in out.iter_mut().zip(rows.clone()) {
                    let bytes = elements(key.operand, offsets.get(row)..offsets.get(row + 1));
                    *hash = murmur3(bytes, seed);
                }
            }
            _ => out.fill(NULL_HASH),
        }
        if key.validity != 0 {
            for (hash, row) in out.iter_mut().zip(rows) {
                *hash |= if bit(key.validity.wrapping_add(row)) { 0 } else { NULL_HASH };
            }
        }
    }
}

/// Makes a float's -0 into +0, and every NaN into the positive quiet one.
#[inline(always)]
pub(super) fn normalise<const WIDTH: usize>(value: [u8; WIDTH], fraction_bits: u32) -> [u8; WIDTH] {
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
pub(super) fn combine(left: u32, right: u32) -> u32 {
    left ^ right.wrapping_add(0x9e37_79b9).wrapping_add(left << 6).wrapping_add(left >> 2)
}

/// MurmurHash3_x86_32.
#[inline(always)]
pub(super) fn murmur3(bytes: &[u8], seed: u32) -> u32 {
    let (words, tail) = bytes.as_chunks();
    let hash = words.iter().fold(seed, |hash, &word| mix(hash, u32::from_le_bytes(word)));
    finish(hash ^ scramble(tail.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte))), bytes)
}

/// Spark's variant, in which each of the last bytes is a sign-extended word of its own.
#[inline(always)]
pub(super) fn spark_murmur3(bytes: &[u8], seed: u32) -> u32 {
    let (words, tail) = bytes.as_chunks();
    let hash = words.iter().fold(seed, |hash, &word| mix(hash, u32::from_le_bytes(word)));
    finish(tail.iter().fold(hash, |hash, &byte| mix(hash, byte as i8 as u32)), bytes)
}

#[inline(always)]
fn scramble(word: u32) -> u32 {
    word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593)
}

#[inline(always)]
fn mix(hash: u32, word: u32) -> u32 {
    (hash ^ scramble(word)).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
}

#[inline(always)]
fn finish(mut hash: u32, bytes: &[u8]) -> u32 {
    hash ^= bytes.len() as u32;
    hash = (hash ^ hash >> 16).wrapping_mul(0x85eb_ca6b);
    hash = (hash ^ hash >> 13).wrapping_mul(0xc2b2_ae35);
    hash ^ hash >> 16
}
