//! Finds the ends of JSON's keys, strings and numbers. The text must end in a newline.

use super::shape::Kind;

/// A double holds every integer of this many digits.
const EXACT_DIGITS: usize = 15;
const DECIMAL_DIGITS: usize = 38;

/// An offset in the text, and what is wrong there.
type Fault = (usize, &'static str);

/// A key as it was written, with its quotes, in a form that is quick to compare.
#[derive(Default)]
pub(super) struct KeyText<'a> {
    text: &'a [u8],
    /// Its first 16 bytes, and ones over as many of them as it has.
    head: u128,
    mask: u128,
}

impl<'a> KeyText<'a> {
    pub(super) fn new(text: &'a [u8]) -> Self {
        let (mut head, mut mask, len) = ([0; 16], [0; 16], text.len().min(16));
        head[..len].copy_from_slice(&text[..len]);
        mask[..len].fill(u8::MAX);
        KeyText { text, head: u128::from_le_bytes(head), mask: u128::from_le_bytes(mask) }
    }

    pub(super) fn len(&self) -> usize {
        self.text.len()
    }

    #[inline(always)]
    pub(super) fn is_at(&self, text: &[u8], at: usize) -> bool {
        match text[at..].first_chunk() {
            Some(&head) if self.len() <= 16 => u128::from_le_bytes(head) & self.mask == self.head,
            _ => text[at..].starts_with(self.text),
        }
    }
}

#[inline(always)]
pub(super) fn skip_space(text: &[u8], mut at: usize) -> usize {
    while text[at] <= b' ' && matches!(text[at], b' ' | b'\t' | b'\r') {
        at += 1;
    }
    at
}

/// The offset after the string whose opening quote is at `start`, and whether it has escapes.
#[inline(always)]
pub(super) fn string_end(text: &[u8], start: usize) -> Result<(usize, bool), Fault> {
    let (mut at, mut has_escapes) = (start + 1, false);
    loop {
        at = next_special(text, at);
        match text[at] {
            b'"' => return Ok((at + 1, has_escapes)),
            b'\\' => (at, has_escapes) = (escape_end(text, at)?, true),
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

/// The value of the `\uXXXX` at `at`.
fn code_unit(text: &[u8], at: usize) -> Option<u16> {
    let digits = text.get(at..at + 6)?.strip_prefix(b"\\u")?;
    digits.iter().try_fold(0, |sum, &digit| Some(16 * sum + char::from(digit).to_digit(16)? as u16))
}

/// The first character in a line that is escaped as a surrogate pair, and the offset of its 12 bytes.
pub(super) fn first_surrogate_pair(line: &[u8]) -> Option<(usize, char)> {
    let mut at = 0;
    loop {
        at += memchr::memchr(b'\\', line.get(at..)?)?;
        let units = [at, at + 6].into_iter().map_while(|at| code_unit(line, at));
        match char::decode_utf16(units).next() {
            Some(Ok(value)) if value.len_utf16() == 2 => return Some((at, value)),
            _ => at += 2,
        }
    }
}

fn escape_end(text: &[u8], at: usize) -> Result<usize, Fault> {
    if matches!(text[at + 1], b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't') {
        return Ok(at + 2);
    }
    match code_unit(text, at) {
        Some(0xd800..0xdc00) if matches!(code_unit(text, at + 6), Some(0xdc00..0xe000)) => {
            Ok(at + 12)
        }
        Some(0xd800..0xe000) => Err((at, "a string has half of a UTF-16 surrogate pair")),
        Some(_) => Ok(at + 6),
        None => Err((at + 1, "a string has a backslash that starts no escape")),
    }
}

/// Appends the value of a string that [`string_end`] has accepted. `text` is without its quotes.
pub(super) fn unescape(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let mut at = 0;
    while let Some(plain) = text[at..].iter().position(|&byte| byte == b'\\') {
        out.extend_from_slice(&text[at..at + plain]);
        at += plain;
        let (value, len) = match text[at + 1] {
            b'u' => {
                let units = [at, at + 6].into_iter().map_while(|at| code_unit(text, at));
                let value = char::decode_utf16(units).next()?.ok()?;
                (value, 6 * value.len_utf16())
            }
            b'b' => ('\x08', 2),
            b'f' => ('\x0c', 2),
            b'n' => ('\n', 2),
            b'r' => ('\r', 2),
            b't' => ('\t', 2),
            itself => (itself.into(), 2),
        };
        out.extend(value.encode_utf8(&mut [0; 4]).bytes());
        at += len;
    }
    out.extend_from_slice(&text[at..]);
    Some(())
}

/// The value of a string that [`string_end`] has accepted, or `None` if it is not UTF-8.
pub(super) fn unquote(quoted: &[u8]) -> Option<String> {
    let mut value = Vec::with_capacity(quoted.len());
    unescape(&quoted[1..quoted.len() - 1], &mut value)?;
    String::from_utf8(value).ok()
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
