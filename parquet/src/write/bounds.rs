//! Turns the minimum and maximum that the kernels find into the bounds that statistics store.

use std::cmp::Ordering;

use crate::kernels::NONE;
use crate::kernels::encode_levels::{self as found, Order};

/// Longer strings are truncated, which keeps the footer small.
const MAX_BYTES: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Bound {
    /// The value as PLAIN, without a length prefix.
    pub(super) bytes: Vec<u8>,
    /// Whether a row has exactly this value.
    pub(super) is_exact: bool,
}

impl Bound {
    fn number(&self) -> u64 {
        self.bytes.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte))
    }
}

/// The minimum and the maximum.
pub(super) type Bounds = [Bound; 2];

/// Where a long value may be truncated.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Truncation {
    /// Readers expect the type's width.
    Never,
    Anywhere,
    /// Readers rely on valid UTF-8.
    BetweenCharacters,
}

/// Truncates long bounds. Returns `None` if the page has no value, or no short value can bound it.
pub(super) fn truncated([min, max]: &[found::Bound; 2], truncation: Truncation) -> Option<Bounds> {
    let exact = |bound: &found::Bound| {
        bound.bytes[..MAX_BYTES]
            .get(..bound.len as usize)
            .map(|bytes| Bound { bytes: bytes.to_vec(), is_exact: true })
    };
    let inexact = |bytes: Option<Vec<u8>>| {
        Some(Bound { bytes: bytes.filter(|_| truncation != Truncation::Never)?, is_exact: false })
    };
    let head = |bound: &'_ found::Bound| -> Vec<u8> {
        let head = &bound.bytes[..MAX_BYTES];
        let text = head.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        if truncation == Truncation::BetweenCharacters { text.as_bytes() } else { head }.to_vec()
    };
    (min.len != NONE).then_some(())?;
    Some([
        exact(min).or_else(|| inexact(Some(head(min))))?,
        exact(max).or_else(|| inexact(upper_bound(&head(max), truncation)))?,
    ])
}

/// Returns `None` if there is a NaN, since some readers sort it above every bound and would skip
/// its page. A zero bound is widened to cover both -0 and 0.
pub(super) fn for_floats(mut bounds: Bounds) -> Option<Bounds> {
    for (bound, sign_of_zero) in bounds.iter_mut().zip([0x80, 0]) {
        let width = bound.bytes.len();
        let infinity = match width {
            2 => 0x7C00,
            4 => f32::INFINITY.to_bits().into(),
            _ => f64::INFINITY.to_bits(),
        };
        match bound.number() & u64::MAX >> (65 - 8 * width) {
            0 => bound.bytes[width - 1] = sign_of_zero,
            magnitude if magnitude > infinity => return None,
            _ => {}
        }
    }
    Some(bounds)
}

/// A short value that is greater than every value that begins with `head`.
fn upper_bound(head: &[u8], truncation: Truncation) -> Option<Vec<u8>> {
    if truncation == Truncation::BetweenCharacters {
        let text = str::from_utf8(head).ok()?;
        return text.char_indices().rev().find_map(|(at, last)| {
            let next = (last..=char::MAX).nth(1)?;
            Some(format!("{}{next}", &text[..at]).into_bytes())
        });
    }
    let at = head.iter().rposition(|&byte| byte < 0xFF)?;
    Some([&head[..at], &[head[at] + 1]].concat())
}

pub(super) fn compare(order: Order, a: &Bound, b: &Bound) -> Ordering {
    let key = |bound: &Bound| order.key(bound.number(), bound.bytes.len());
    match order {
        Order::BYTEWISE => a.bytes.cmp(&b.bytes),
        Order::DECIMAL => (a.bytes[0] as i8, &a.bytes).cmp(&(b.bytes[0] as i8, &b.bytes)),
        _ => key(a).cmp(&key(b)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn truncated_bounds_enclose_the_value_and_keep_text_valid() {
        let letters = ["a", "\u{7F}", "é", "\u{D7FF}", "\u{FFFF}", "\u{10FFFF}"];
        for seed in 0..2000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (len, first) = (rng.usize(..90), rng.usize(..letters.len()));
            let (value, truncation) = match seed % 2 {
                0 => {
                    let text = (0..len).map(|_| letters[rng.usize(first..letters.len())]);
                    (String::from_iter(text).into_bytes(), Truncation::BetweenCharacters)
                }
                _ => (
                    (0..len).map(|_| rng.u8([0, 0x80, 0xFE][first % 3]..)).collect(),
                    Truncation::Anywhere,
                ),
            };
            let bytes = std::array::from_fn(|at| value.get(at).copied().unwrap_or(0));
            let found = [found::Bound { len: value.len() as u32, bytes }; 2];
            assert_eq!(truncated(&found, Truncation::Never).is_some(), value.len() <= MAX_BYTES);
            let Some([min, max]) = truncated(&found, truncation) else {
                assert!(value.starts_with(letters[5].repeat(16).as_bytes()), "{seed}");
                continue;
            };
            assert!(min.bytes <= value && value <= max.bytes, "{seed}");
            assert_eq!([min.is_exact, max.is_exact], [min.bytes == value, max.bytes == value]);
            assert!(min.bytes.len() <= MAX_BYTES && max.bytes.len() <= MAX_BYTES + 1, "{seed}");
            let is_text = |bound: &Bound| str::from_utf8(&bound.bytes).is_ok();
            assert!(
                truncation == Truncation::Anywhere || (is_text(&min) && is_text(&max)),
                "{seed}"
            );
        }
    }
}
