//! Parses and formats sizes such as `512MiB`, `80%` and `auto`.

use std::fmt;
use std::str::FromStr;

use crate::{ALIGNMENT, Error};

/// An amount of memory, possibly relative to what is free.
///
/// `k`, `m`, `g` and `t`, with or without `B`, are powers of 1000. `KiB`, `MiB`, `GiB` and `TiB`
/// are powers of 1024. Case does not matter.
///
/// ```
/// use gpushuffle_memory::Size;
///
/// assert_eq!("1.5g".parse::<Size>()?, Size::Bytes(1_500_000_000));
/// assert_eq!("512MiB".parse::<Size>()?, Size::Bytes(512 << 20));
/// assert_eq!("25%".parse::<Size>()?, Size::Percent(25.0));
/// # Ok::<(), gpushuffle_memory::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Size {
    /// An exact number of bytes.
    Bytes(usize),
    /// A share of the free memory, from 0 to 100.
    Percent(f64),
    /// A default share of the free memory, which each option documents.
    Auto,
    /// No bound: written `none`.
    None,
}

impl Size {
    /// Converts to bytes, rounded down to [`ALIGNMENT`], or to `None` for no bound. A percentage is
    /// of `free`, and `auto` is the fraction `auto_share` of it.
    pub(crate) fn resolve(self, free: usize, auto_share: f64) -> Option<usize> {
        let bytes = match self {
            Size::Bytes(bytes) => bytes,
            Size::Percent(percent) => (free as f64 * percent / 100.0) as usize,
            Size::Auto => (free as f64 * auto_share) as usize,
            Size::None => return None,
        };
        Some(bytes - bytes % ALIGNMENT)
    }
}

impl From<usize> for Size {
    fn from(bytes: usize) -> Self {
        Size::Bytes(bytes)
    }
}

impl FromStr for Size {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        parse(&text.trim().to_ascii_lowercase())
            .ok_or_else(|| Error::InvalidSize { text: text.to_owned() })
    }
}

fn parse(text: &str) -> Option<Size> {
    match text {
        "auto" => return Some(Size::Auto),
        "none" => return Some(Size::None),
        _ => {}
    }
    let (number, unit) = text.split_at(text.rfind(|c: char| c.is_ascii_digit())? + 1);
    let scale: u128 = match unit.trim_start() {
        "%" => {
            let percent = number.parse().ok().filter(|p| (0.0..=100.0).contains(p))?;
            return Some(Size::Percent(percent));
        }
        "" | "b" => 1,
        "k" | "kb" => 1_000,
        "m" | "mb" => 1_000_000,
        "g" | "gb" => 1_000_000_000,
        "t" | "tb" => 1_000_000_000_000,
        "ki" | "kib" => 1 << 10,
        "mi" | "mib" => 1 << 20,
        "gi" | "gib" => 1 << 30,
        "ti" | "tib" => 1 << 40,
        _ => return None,
    };
    // Decimal arithmetic, because 8.2 * 1e9 in floating point falls a byte short.
    let (mantissa, exponent) = number.split_once('e').unwrap_or((number, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let scaled =
        digits.checked_mul(scale)?.checked_mul(10u128.checked_pow(exponent.parse().ok()?)?)?;
    let bytes = scaled / 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    bytes.try_into().ok().map(Size::Bytes)
}

/// Shows a byte count in binary units, in a form that [`Size`] parses.
///
/// ```
/// assert_eq!(gpushuffle_memory::internal::HumanBytes(3 << 19).to_string(), "1.5MiB");
/// ```
#[derive(Clone, Copy, Debug)]
pub struct HumanBytes(pub usize);

impl fmt::Display for HumanBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];
        let power = (self.0.max(1).ilog2() as usize / 10).min(UNITS.len() - 1);
        let number = format!("{:.2}", self.0 as f64 / (1u64 << (10 * power)) as f64);
        write!(f, "{}{}", number.trim_end_matches('0').trim_end_matches('.'), UNITS[power])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_what_people_write() {
        for (text, size) in [
            ("10GB", Size::Bytes(10_000_000_000)),
            ("512MiB", Size::Bytes(512 << 20)),
            (" 8.2 g ", Size::Bytes(8_200_000_000)),
            (".5kib", Size::Bytes(512)),
            ("5e9", Size::Bytes(5_000_000_000)),
            ("4096", Size::Bytes(4096)),
            ("0", Size::Bytes(0)),
            ("80%", Size::Percent(80.0)),
            ("AUTO", Size::Auto),
            ("None", Size::None),
        ] {
            assert_eq!(text.parse::<Size>().unwrap(), size, "{text}");
        }
    }

    #[test]
    fn refuses_other_text_and_quotes_it() {
        for text in ["", "GB", "-1g", "101%", "1.2.3", "12 parsecs", "nan", "1e99", "99999999tb"] {
            let message = text.parse::<Size>().unwrap_err().to_string();
            assert!(message.starts_with(&format!("{text:?} is not a size")), "{message}");
        }
    }

    #[test]
    fn rounds_down_to_the_alignment() {
        assert_eq!(Size::Bytes(1000).resolve(0, 0.0), Some(768));
        assert_eq!(Size::Percent(50.0).resolve(1100, 0.0), Some(512));
        assert_eq!(Size::Auto.resolve(10_000, 0.8), Some(7936));
        assert_eq!(Size::None.resolve(10_000, 0.8), None);
    }

    #[test]
    fn shows_bytes_briefly() {
        for (bytes, text) in [(0, "0B"), (100, "100B"), (1024, "1KiB"), (10 << 30, "10GiB")] {
            assert_eq!(HumanBytes(bytes).to_string(), text);
        }
    }
}
