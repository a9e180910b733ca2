//! Finds the ends of JSON's strings and numbers. The text must end in a newline.

use std::borrow::Cow;

use super::shape::Kind;

/// A double holds every integer of this many digits.
const EXACT_DIGITS: usize = 15;
const DECIMAL_DIGITS: usize = 38;

/// An offset in the text, and what is wrong there.
type Fault = (usize, &'static str);

/// The offset after the string whose opening quote is at `start`.
#[inline(always)]
pub(super) fn string_end(text: &[u8], start: usize) -> Result<usize, Fault> {
    let mut at = start + 1;
    loop {
        at = next_special(text, at);
        match text[at] {
            b'"' => return Ok(at + 1),
            b'\\' => at = escape_end(text, at)?,
            _ => return Err((at, "a string has a control character that is not escaped")),
        }
    }
}

/// Finds a quote, a backslash or a control character, eight bytes at a time.
#[inline(always)]
fn next_special(text: &[u8], mut at: usize) -> usize {
    const ONES: u64 = u64::MAX / 0xff;
    // The lowest byte that gets its high bit set is the first that is below `limit`.
    let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word;
    while let Some(&bytes) = text[at..].first_chunk() {
        let word = u64::from_le_bytes(bytes);
        let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
        let found = (equal(b'"') | equal(b'\\') | below(word, b' ')) & (ONES << 7);
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    while !matches!(text[at], b'"' | b'\\' | ..b' ') {
        at += 1;
    }
    at
}

fn escape_end(text: &[u8], at: usize) -> Result<usize, Fault> {
    let code_unit = |at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix(b"\\u")?;
        digits.iter().try_fold(0, |sum, &digit| Some(16 * sum + char::from(digit).to_digit(16)?))
    };
    if matches!(text[at + 1], b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't') {
        return Ok(at + 2);
    }
    match code_unit(at) {
        Some(0xd800..0xdc00) if matches!(code_unit(at + 6), Some(0xdc00..0xe000)) => Ok(at + 12),
        Some(0xd800..0xe000) => Err((at, "a string has half of a UTF-16 surrogate pair")),
        Some(_) => Ok(at + 6),
        None => Err((at + 1, "a string has a backslash that starts no escape")),
    }
}

/// The value of a string that [`string_end`] has accepted, or `None` if it is not UTF-8.
pub(super) fn unquote(quoted: &[u8]) -> Option<Cow<'_, str>> {
    match quoted.contains(&b'\\') {
        true => serde_json::from_slice(quoted).ok().map(Cow::Owned),
        false => str::from_utf8(&quoted[1..quoted.len() - 1]).ok().map(Cow::Borrowed),
    }
}

/// The offset after the number at `start`, and whether it is written as an integer.
#[inline(always)]
pub(super) fn number_end(text: &[u8], start: usize) -> Option<(usize, bool)> {
    let digits_end = |start: usize| {
        let mut at = start;
        while text[at].is_ascii_digit() {
            at += 1;
        }
        (at > start).then_some(at)
    };
    let first = start + usize::from(text[start] == b'-');
    let Some(whole_end) = digits_end(first) else {
        return text[first..].starts_with(b"Infinity").then_some((first + "Infinity".len(), false));
    };
    if text[first] == b'0' && whole_end > first + 1 {
        return None;
    }
    let mut at = if text[whole_end] == b'.' { digits_end(whole_end + 1)? } else { whole_end };
    if matches!(text[at], b'e' | b'E') {
        at = digits_end(at + 1 + usize::from(matches!(text[at + 1], b'+' | b'-')))?;
    }
    Some((at, at == whole_end))
}

/// Calls `record` with each kind after [`Kind::Integer`] that applies to an integer's text.
#[inline(always)]
pub(super) fn integer_kinds(text: &[u8], mut record: impl FnMut(Kind)) {
    let digits = text.len() - usize::from(text[0] == b'-');
    if digits < text.len() {
        record(Kind::Negative);
    }
    if digits <= EXACT_DIGITS {
        return;
    }
    let value = str::from_utf8(text).ok().and_then(|text| text.parse::<i128>().ok());
    let value = value.filter(|_| digits <= DECIMAL_DIGITS);
    let fits = [
        (Kind::BeyondInt64, value.is_some_and(|value| i64::try_from(value).is_ok())),
        (
            Kind::Beyond64Bits,
            value.is_some_and(|v| (i64::MIN.into()..=u64::MAX.into()).contains(&v)),
        ),
        (Kind::BeyondDecimal, value.is_some()),
        (
            Kind::BeyondDouble,
            value.is_some_and(|value| significant_bits(value) <= f64::MANTISSA_DIGITS),
        ),
    ];
    fits.into_iter().filter(|(_, fits)| !fits).for_each(|(kind, _)| record(kind));
}

fn significant_bits(value: i128) -> u32 {
    let size = value.unsigned_abs();
    u128::BITS.saturating_sub(size.leading_zeros() + size.trailing_zeros())
}
