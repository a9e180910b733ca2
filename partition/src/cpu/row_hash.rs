//! Both hashes of any keys, a row at a time.

use std::ops::Range;

use super::hash::{NULL_HASH, combine, hash_column, murmur3, normalise, spark_murmur3};
use super::lanes::{Offsets, bit, elements};
use crate::HashFunction;
use crate::keys::{KeyKind, KeyStep, Keys};
use crate::table::unsigned;

/// Sets `ids` to the partitions of the elements from `first` on.
///
/// # Safety
/// The keys' lanes must be live, and have these elements.
pub(super) unsafe fn assign(keys: &Keys, partitions: u32, first: usize, ids: &mut [u32]) {
    let all = 0..keys.steps.len();
    for (id, row) in ids.iter_mut().zip(first..) {
        // SAFETY: the caller's promise.
        *id = unsafe {
            match keys.function {
                HashFunction::Cudf => {
                    let mut columns = Columns::default();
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

/// Folds the hashes of columns together.
#[derive(Default)]
struct Columns {
    hash: Option<u32>,
    /// The structs that the next column is the first of. The null ones are the innermost.
    valid_structs: u32,
    null_structs: u32,
}

impl Columns {
    fn push(&mut self, mut column: u32) {
        for _ in 0..std::mem::take(&mut self.null_structs) {
            column = combine(mark(false), column);
        }
        for _ in 0..std::mem::take(&mut self.valid_structs) {
            column = combine(mark(true), column);
        }
        self.hash = Some(self.hash.map_or(column, |hash| combine(hash, column)));
    }
}

fn mark(is_valid: bool) -> u32 {
    combine(0, if is_valid { 0 } else { NULL_HASH })
}

/// Adds one element of each of some sibling arrays. Without an `index` they are under a null.
unsafe fn cudf(keys: &Keys, mut siblings: Range<usize>, index: Option<usize>, out: &mut Columns) {
    while !siblings.is_empty() {
        let step = &keys.steps[siblings.start];
        let children = std::mem::replace(&mut siblings.start, step.end) + 1..step.end;
        // SAFETY: the element is within the array, and so what it points to within the children.
        unsafe {
            let index = index.filter(|&index| is_valid(step, index));
            match (step.kind, index) {
                (KeyKind::Struct, _) if children.is_empty() => out.push(mark(index.is_some())),
                (KeyKind::Struct, _) => {
                    *if index.is_some() {
                        &mut out.valid_structs
                    } else {
                        &mut out.null_structs
                    } += 1;
                    cudf(keys, children, index, out)
                }
                (KeyKind::Dictionary, _) => {
                    cudf(keys, children, index.map(|index| unsigned(value(step, index))), out)
                }
                (KeyKind::List, _) => {
                    let items = index.map_or(0..0, |index| items(step, index));
                    let length = murmur3(&(items.len() as u32).to_le_bytes(), 0);
                    let hash = Some(combine(mark(index.is_some()), length));
                    let mut list = Columns { hash, ..Columns::default() };
                    items.for_each(|item| cudf(keys, children.clone(), Some(item), &mut list));
                    out.push(list.hash.expect("it began with one"))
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

/// Carries `hash` through one element of each of some sibling arrays.
unsafe fn spark(steps: &[KeyStep], mut siblings: Range<usize>, index: usize, mut hash: u32) -> u32 {
    while !siblings.is_empty() {
        let step = &steps[siblings.start];
        let children = std::mem::replace(&mut siblings.start, step.end) + 1..step.end;
        // SAFETY: the element is within the array, and so what it points to within the children.
        hash = unsafe {
            match step.kind {
                _ if !is_valid(step, index) => hash,
                KeyKind::Struct => spark(steps, children, index, hash),
                KeyKind::Dictionary => spark(steps, children, unsigned(value(step, index)), hash),
                KeyKind::List => items(step, index)
                    .fold(hash, |hash, item| spark(steps, children.clone(), item, hash)),
                _ => spark_leaf(step, index, hash),
            }
        };
    }
    hash
}

#[inline(always)]
unsafe fn spark_leaf(step: &KeyStep, index: usize, seed: u32) -> u32 {
    // SAFETY: the caller's promise.
    let stored = || unsafe { value(step, index) };
    let signed = || {
        let low = &stored()[..step.width.min(8) as usize];
        (unsigned(low) as i64) << (64 - 8 * low.len()) >> (64 - 8 * low.len())
    };
    let of = |bytes: &[u8]| spark_murmur3(bytes, seed);
    match step.kind {
        // SAFETY: the caller's promise.
        KeyKind::Bool => of(&[unsafe { bit(step.values.wrapping_add(index)) }.into(), 0, 0, 0]),
        // SAFETY: as above.
        KeyKind::String => of(unsafe { elements(step.detail, items(step, index)) }),
        KeyKind::Fixed => of(stored()),
        KeyKind::Float if step.width == 4 => of(&normalise((signed() as i32).to_le_bytes(), 23)),
        KeyKind::Float => of(&normalise(signed().to_le_bytes(), 52)),
        KeyKind::AsInt32 => of(&(signed() as i32).to_le_bytes()),
        KeyKind::AsInt64 => of(&signed().wrapping_mul(step.detail as i64).to_le_bytes()),
        KeyKind::WideDecimal => {
            let number = i128::from_le_bytes(*stored().first_chunk().expect("it is that wide"));
            let spare_bits = (number ^ number >> 127).leading_zeros() - 1;
            of(&number.to_be_bytes()[spare_bits as usize / 8..])
        }
        _ => seed,
    }
}

unsafe fn is_valid(step: &KeyStep, index: usize) -> bool {
    // SAFETY: the caller's promise.
    step.validity == 0 || unsafe { bit(step.validity.wrapping_add(index)) }
}

unsafe fn value<'a>(step: &KeyStep, index: usize) -> &'a [u8] {
    let width = step.width as usize;
    // SAFETY: the caller's promise.
    unsafe { elements(step.values, index * width..(index + 1) * width) }
}

unsafe fn items(step: &KeyStep, index: usize) -> Range<usize> {
    let offsets = Offsets::new(step.values, step.width as usize);
    // SAFETY: the caller's promise.
    unsafe { offsets.get(index)..offsets.get(index + 1) }
}
