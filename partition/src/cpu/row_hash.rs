//! Computes the `cudf` or Spark hash of keys of any type, a row at a time.

use std::ops::Range;

use super::buffers::{Offsets, bit, elements};
use super::hash::{NULL_HASH, combine, hash_column, murmur3, normalise, spark_murmur3};
use crate::HashFunction;
use crate::keys::{KeyKind, KeyStep, Keys};
use crate::table::unsigned;

/// Sets `ids` to the partitions of the elements from `first` on.
///
/// # Safety
/// The keys must be valid arrays in host memory, with the elements `first..first + ids.len()`.
pub(super) unsafe fn assign(keys: &Keys, partitions: u32, first: usize, ids: &mut [u32]) {
    let all = 0..keys.steps.len();
    for (id, row) in ids.iter_mut().zip(first..) {
        // SAFETY: `row` is in `first..first + ids.len()`, which every top-level key has.
        *id = unsafe {
            match keys.function {
                HashFunction::Cudf => {
                    let mut columns = Combiner::default();
                    cudf(keys, all.clone(), Some(row), &mut columns);
                    columns.hash.unwrap_or(0) % partitions
                }
                HashFunction::Spark => {
                    let hash = spark(&keys.steps, all.clone(), row, keys.seed);
                    (hash as i32).rem_euclid(partitions as i32) as u32
                }
            }
        };
    }
}

/// Combines the `cudf` hashes of a row's columns into one.
#[derive(Default)]
struct Combiner {
    hash: Option<u32>,
    /// How many enclosing structs start with the next column, whose hash takes in their validity.
    /// The null ones are the innermost.
    valid_structs: u32,
    null_structs: u32,
}

impl Combiner {
    fn push(&mut self, mut column: u32) {
        for _ in 0..std::mem::take(&mut self.null_structs) {
            column = combine(validity_hash(false), column);
        }
        for _ in 0..std::mem::take(&mut self.valid_structs) {
            column = combine(validity_hash(true), column);
        }
        self.hash = Some(self.hash.map_or(column, |hash| combine(hash, column)));
    }
}

fn validity_hash(is_valid: bool) -> u32 {
    combine(0, if is_valid { 0 } else { NULL_HASH })
}

/// Adds element `index` of each sibling array to `out`. `None` means that a parent is null.
///
/// # Safety
/// The siblings must be valid arrays in host memory, with the element `index`.
unsafe fn cudf(keys: &Keys, mut siblings: Range<usize>, index: Option<usize>, out: &mut Combiner) {
    while !siblings.is_empty() {
        let step = &keys.steps[siblings.start];
        let children = std::mem::replace(&mut siblings.start, step.end) + 1..step.end;
        // SAFETY: the caller guarantees that the array has `index`. The offsets and dictionary
        // index of a valid element that is not null lie within its children.
        unsafe {
            let index = index.filter(|&index| is_valid(step, index));
            match (step.kind, index) {
                (KeyKind::Struct, _) if children.is_empty() => {
                    out.push(validity_hash(index.is_some()))
                }
                (KeyKind::Struct, _) => {
                    out.valid_structs += u32::from(index.is_some());
                    out.null_structs += u32::from(index.is_none());
                    cudf(keys, children, index, out)
                }
                (KeyKind::Parent, _) => cudf(keys, children, index, out),
                (KeyKind::Dictionary, _) => {
                    cudf(keys, children, index.map(|index| unsigned(value(step, index))), out)
                }
                (KeyKind::List, _) => {
                    let items = index.map_or(0..0, |index| items(step, index));
                    let length = murmur3(&(items.len() as u32).to_le_bytes(), 0);
                    let hash = Some(combine(validity_hash(index.is_some()), length));
                    let mut list = Combiner { hash, ..Combiner::default() };
                    items.for_each(|item| cudf(keys, children.clone(), Some(item), &mut list));
                    out.push(list.hash.expect("the list starts with a hash"))
                }
                (_, Some(index)) => {
                    let mut hash = [0];
                    hash_column(step, index..index + 1, keys.seed, &mut hash);
                    out.push(hash[0])
                }
                (_, None) => out.push(NULL_HASH),
            }
        }
    }
}

/// Hashes element `index` of each sibling array in turn, with the hash so far as the seed.
///
/// # Safety
/// The siblings must be valid arrays in host memory, with the element `index`.
unsafe fn spark(steps: &[KeyStep], mut siblings: Range<usize>, index: usize, mut hash: u32) -> u32 {
    while !siblings.is_empty() {
        let step = &steps[siblings.start];
        let children = std::mem::replace(&mut siblings.start, step.end) + 1..step.end;
        // SAFETY: the caller guarantees that the array has `index`. The offsets and dictionary
        // index of a valid element that is not null lie within its children.
        hash = unsafe {
            match step.kind {
                _ if !is_valid(step, index) => hash,
                KeyKind::Struct | KeyKind::Parent => spark(steps, children, index, hash),
                KeyKind::Dictionary => spark(steps, children, unsigned(value(step, index)), hash),
                KeyKind::List => items(step, index)
                    .fold(hash, |hash, item| spark(steps, children.clone(), item, hash)),
                _ => spark_leaf(step, index, hash),
            }
        };
    }
    hash
}

/// # Safety
/// The step must be a valid array in host memory, with the element `index`.
#[inline(always)]
unsafe fn spark_leaf(step: &KeyStep, index: usize, seed: u32) -> u32 {
    // SAFETY: the array has `index`, and only the kinds with fixed-width values call this.
    let stored = || unsafe { value(step, index) };
    let signed = || {
        let low = &stored()[..step.width.min(8) as usize];
        (unsigned(low) as i64) << (64 - 8 * low.len()) >> (64 - 8 * low.len())
    };
    let of = |bytes: &[u8]| spark_murmur3(bytes, seed);
    match step.kind {
        // SAFETY: a boolean array's `values` is a bit address, and the array has `index`.
        KeyKind::Bool => of(&[unsafe { bit(step.values.wrapping_add(index)) }.into(), 0, 0, 0]),
        // SAFETY: the array has `index`, and a valid string's offsets lie within its bytes.
        KeyKind::String => of(unsafe { elements(step.operand, items(step, index)) }),
        KeyKind::Fixed => of(stored()),
        KeyKind::Float if step.width == 4 => of(&normalise((signed() as i32).to_le_bytes(), 23)),
        KeyKind::Float => of(&normalise(signed().to_le_bytes(), 52)),
        KeyKind::AsInt32 => of(&(signed() as i32).to_le_bytes()),
        KeyKind::AsInt64 => of(&signed().wrapping_mul(step.operand as i64).to_le_bytes()),
        KeyKind::WideDecimal => {
            let number = i128::from_le_bytes(*stored().first_chunk().expect("it is that wide"));
            let spare_bits = (number ^ number >> 127).leading_zeros() - 1;
            of(&number.to_be_bytes()[spare_bits as usize / 8..])
        }
        _ => seed,
    }
}

/// # Safety
/// The step's array must be in host memory, and have the element `index`.
unsafe fn is_valid(step: &KeyStep, index: usize) -> bool {
    // SAFETY: the bitmap is read only if there is one, and it has a bit for each element.
    step.validity == 0 || unsafe { bit(step.validity.wrapping_add(index)) }
}

/// # Safety
/// The step must have fixed-width values in host memory for `'a`, with the element `index`.
unsafe fn value<'a>(step: &KeyStep, index: usize) -> &'a [u8] {
    let width = step.width as usize;
    // SAFETY: these are the bytes of element `index`, which the array has.
    unsafe { elements(step.values, index * width..(index + 1) * width) }
}

/// # Safety
/// The step must have offsets in host memory, and the element `index`.
unsafe fn items(step: &KeyStep, index: usize) -> Range<usize> {
    let offsets = Offsets::new(step.values, step.width as usize);
    // SAFETY: an array with the element `index` has that offset and the next.
    unsafe { offsets.get(index)..offsets.get(index + 1) }
}
