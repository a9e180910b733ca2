//! Finds a page's minimum and maximum value, for its statistics.

use std::cmp::Ordering;

use bytemuck::{Pod, Zeroable};

use super::leaf::{Leaf, Selection, ToPhysical};
use super::{NONE, u32_enum};

u32_enum! {
    /// How a column's stored values compare.
    Order {
        UNDEFINED = 0,
        SIGNED = 1,
        UNSIGNED = 2,
        /// IEEE 754's total order, in which -0 is less than 0.
        FLOAT = 3,
        BYTEWISE = 4,
        /// Big-endian and signed.
        DECIMAL = 5,
    }
}

/// A minimum or maximum, as the first bytes of its value in Parquet.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct Bound {
    /// The length of the whole value, or `NONE` if the page has no value.
    pub(crate) len: u32,
    pub(crate) bytes: [u8; 68],
}

const SIGN: u64 = 1 << 63;

impl Order {
    /// Maps a stored number of `width` bytes to an unsigned key that sorts in the same order.
    #[inline(always)]
    pub(crate) fn key(self, number: u64, width: usize) -> u64 {
        let key = number << (64 - 8 * width);
        match self {
            Order::UNSIGNED => key,
            Order::FLOAT if key & SIGN != 0 => !key,
            _ => key ^ SIGN,
        }
    }
}

/// Compares little-endian signed integers of one width.
pub(super) fn compare_decimals(a: &[u8], b: &[u8]) -> Ordering {
    let sign = |bytes: &[u8]| bytes[bytes.len() - 1] as i8;
    sign(a).cmp(&sign(b)).then_with(|| a.iter().rev().cmp(b.iter().rev()))
}

/// Floats are compared in their total order, so if a page has a NaN, one of its bounds is a NaN.
///
/// # Safety
/// The leaf and the selection must be in host memory, and every selected index within the leaf.
pub(super) unsafe fn find_bounds(leaf: &Leaf, order: Order, values: Selection) -> [Bound; 2] {
    let mut bounds = [Bound { len: NONE, bytes: [0; 68] }; 2];
    // SAFETY: the leaf's methods need indices within it, which this function requires of `values`.
    // Each `numbers` call has a type of the stored width that its arm tests.
    unsafe {
        let numbers = match order {
            _ if values.count == 0 => return bounds,
            Order::UNDEFINED => return bounds,
            Order::BYTEWISE | Order::DECIMAL => {
                let indices = match order {
                    Order::BYTEWISE => bytewise_extremes(leaf, values),
                    _ => {
                        let compare =
                            |a: &usize, b: &usize| compare_decimals(leaf.bytes(*a), leaf.bytes(*b));
                        [values.iter().min_by(compare), values.iter().max_by(compare)]
                            .map(|index| index.expect("there are values"))
                    }
                };
                for (bound, index) in bounds.iter_mut().zip(indices) {
                    let is_string = leaf.conversion == ToPhysical::STRINGS;
                    bound.len =
                        if is_string { leaf.bytes(index).len() as u32 } else { leaf.stored_width };
                    let kept = bound.bytes.len().min(bound.len as usize);
                    leaf.store(index, &mut bound.bytes[..kept]);
                }
                return bounds;
            }
            Order::SIGNED if leaf.stored_width == 4 => {
                extremes(&leaf.numbers::<i32>(values)).map(|n| n as u64)
            }
            Order::SIGNED if leaf.stored_width == 8 => {
                extremes(&leaf.numbers::<i64>(values)).map(|n| n as u64)
            }
            Order::FLOAT
                if leaf.stored_width == 4
                    && let Some(found) = float_extremes(&leaf.numbers(values)) =>
            {
                found
            }
            _ if leaf.stored_width == 8 => {
                extremes_by_key(leaf.numbers::<u64>(values).iter().copied(), order, 8)
            }
            _ => extremes_by_key(
                values.iter().map(|index| leaf.number(index)),
                order,
                leaf.stored_width as usize,
            ),
        };
        for (bound, number) in bounds.iter_mut().zip(numbers) {
            bound.len = leaf.stored_width;
            bound.bytes[..8].copy_from_slice(&number.to_le_bytes());
        }
        bounds
    }
}

fn extremes<T: Copy + Ord>(values: &[T]) -> [T; 2] {
    values.iter().fold([values[0]; 2], |[min, max], &value| [min.min(value), max.max(value)])
}

/// A fast path that vectorizes, for embeddings. Returns `None` if a NaN or a zero bound needs the
/// total order.
fn float_extremes(values: &[f32]) -> Option<[u64; 2]> {
    const WIDTH: usize = 16;
    let (mut min, mut max, mut has_nan) = ([values[0]; WIDTH], [values[0]; WIDTH], [0; WIDTH]);
    let (blocks, rest) = values.as_chunks::<WIDTH>();
    let last = std::array::from_fn(|slot| rest.get(slot).copied().unwrap_or(values[0]));
    for block in blocks.iter().chain([&last]) {
        for (slot, &value) in block.iter().enumerate() {
            min[slot] = if value < min[slot] { value } else { min[slot] };
            max[slot] = if value > max[slot] { value } else { max[slot] };
            has_nan[slot] |= u32::from(value.is_nan());
        }
    }
    let found = [min.into_iter().reduce(f32::min)?, max.into_iter().reduce(f32::max)?];
    (has_nan == [0; WIDTH] && !found.contains(&0.0))
        .then(|| found.map(|bound| bound.to_bits().into()))
}

#[inline(always)]
fn extremes_by_key(numbers: impl Iterator<Item = u64>, order: Order, width: usize) -> [u64; 2] {
    let (mut keys, mut found) = ([u64::MAX, 0], [0; 2]);
    for number in numbers {
        let key = order.key(number, width);
        if key <= keys[0] {
            (keys[0], found[0]) = (key, number);
        }
        if key >= keys[1] {
            (keys[1], found[1]) = (key, number);
        }
    }
    found
}

/// Returns the indices of the minimum and the maximum.
///
/// # Safety
/// The leaf and the selection must be in host memory, and every selected index within the leaf.
unsafe fn bytewise_extremes(leaf: &Leaf, values: Selection) -> [usize; 2] {
    // SAFETY: the selection is in host memory, and `bytes` is only called with its indices, which
    // this function requires to be within the leaf.
    let (indices, bytes) = unsafe { (values.iter(), |index| leaf.bytes(index)) };
    // A key of the first 7 bytes and the length up to 8 decides most comparisons with the bounds.
    let mut keyed = indices.map(|index| {
        let (len, rest) = match leaf.conversion {
            // SAFETY: `string` needs a leaf of strings, which this arm matches, and an index within
            // it, as all of `values` are.
            ToPhysical::STRINGS => unsafe { leaf.string(index) },
            _ => (leaf.width as usize, bytes(index)),
        };
        let head = super::little_endian(rest) & !(u64::MAX << (8 * len.min(7)));
        (head.swap_bytes() | len.min(8) as u64, index)
    });
    let mut best = [keyed.next().expect("there is a value"); 2];
    for (key, index) in keyed {
        let is_long = key & 0xFF == 8;
        if key < best[0].0 || (key == best[0].0 && is_long && bytes(index) < bytes(best[0].1)) {
            best[0] = (key, index);
        } else if key > best[1].0
            || (key == best[1].0 && is_long && bytes(index) > bytes(best[1].1))
        {
            best[1] = (key, index);
        }
    }
    best.map(|(_, index)| index)
}
