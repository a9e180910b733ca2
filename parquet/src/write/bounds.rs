//! The least and the greatest value of a page, as statistics give them.

use std::cmp::Ordering;

use crate::kernels::NONE;
use crate::kernels::encode_levels::{self as found, Order};

/// Longer strings are cut short, which keeps the footer small.
const MAX_BYTES: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Bound {
    /// As Parquet stores a value.
    pub(super) bytes: Vec<u8>,
    /// Whether a row has this very value.
    pub(super) is_exact: bool,
}

impl Bound {
    fn number(&self) -> u64 {
        self.bytes.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte))
    }
}

/// The least and the greatest.
pub(super) type Bounds = [Bound; 2];

/// How a long value may be cut short.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cut {
    /// Readers expect the type's width.
    Never,
    Anywhere,
    /// Readers rely on valid UTF-8.
    BetweenCharacters,
}

/// `None` if there is no value, or no short one is above the greatest.
pub(super) fn shortened([least, greatest]: &[found::Bound; 2], cut: Cut) -> Option<Bounds> {
    let exact = |own: &found::Bound| {
        own.bytes[..MAX_BYTES]
            .get(..own.len as usize)
            .map(|bytes| Bound { bytes: bytes.to_vec(), is_exact: true })
    };
    let inexact = |bytes: Option<Vec<u8>>| {
        Some(Bound { bytes: bytes.filter(|_| cut != Cut::Never)?, is_exact: false })
    };
    let head = |own: &'_ found::Bound| -> Vec<u8> {
        let head = &own.bytes[..MAX_BYTES];
        let text = head.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        if cut == Cut::BetweenCharacters { text.as_bytes() } else { head }.to_vec()
    };
    (least.len != NONE).then_some(())?;
    Some([
        exact(least).or_else(|| inexact(Some(head(least))))?,
        exact(greatest).or_else(|| inexact(above(&head(greatest), cut)))?,
    ])
}

/// `None` if there is a NaN, which some readers take to be above every bound, and would skip.
/// A zero stands for both zeros.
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

/// What is greater than every value that begins so.
fn above(head: &[u8], cut: Cut) -> Option<Vec<u8>> {
    if cut == Cut::BetweenCharacters {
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
    let key = |own: &Bound| order.key(own.number(), own.bytes.len());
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
    fn long_values_get_short_bounds_of_their_own_kind() {
        let letters = ["a", "\u{7F}", "é", "\u{D7FF}", "\u{FFFF}", "\u{10FFFF}"];
        for seed in 0..2000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (len, first) = (rng.usize(..90), rng.usize(..letters.len()));
            let (value, cut) = match seed % 2 {
                0 => {
                    let text = (0..len).map(|_| letters[rng.usize(first..letters.len())]);
                    (String::from_iter(text).into_bytes(), Cut::BetweenCharacters)
                }
                _ => (
                    (0..len).map(|_| rng.u8([0, 0x80, 0xFE][first % 3]..)).collect(),
                    Cut::Anywhere,
                ),
            };
            let bytes = std::array::from_fn(|at| value.get(at).copied().unwrap_or(0));
            let found = [found::Bound { len: value.len() as u32, bytes }; 2];
            assert_eq!(shortened(&found, Cut::Never).is_some(), value.len() <= MAX_BYTES);
            let Some([min, max]) = shortened(&found, cut) else {
                assert!(value.starts_with(letters[5].repeat(16).as_bytes()), "{seed}");
                continue;
            };
            assert!(min.bytes <= value && value <= max.bytes, "{seed}");
            assert_eq!([min.is_exact, max.is_exact], [min.bytes == value, max.bytes == value]);
            assert!(min.bytes.len() <= MAX_BYTES && max.bytes.len() <= MAX_BYTES + 1, "{seed}");
            let is_text = |own: &Bound| str::from_utf8(&own.bytes).is_ok();
            assert!(cut == Cut::Anywhere || (is_text(&min) && is_text(&max)), "{seed}");
        }
    }
}
