//! Writes a page's values into its share of an Arrow array, with zeros where it is null.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use bytemuck::{Pod, Zeroable};

use super::decoded::{Layout, PageLevels, PageValues, run_of};
use super::fault::Fault;
use super::{Task, array, array_mut, codes, copy_string, little_endian, sign_extended};

codes! {
    /// How a stored value becomes Arrow's.
    Conversion {
        SAME = 0,
        /// Of the low `source_width` bytes.
        SIGNED = 1,
        UNSIGNED = 2,
        FROM_BIG_ENDIAN = 3,
        INT96_TO_NANOSECONDS = 4,
        INT96_TO_MICROSECONDS = 5,
        DAYS_TO_MILLISECONDS = 6,
        FLOAT_TO_DOUBLE = 7,
        TO_MONTH_DAY_NANO = 8,
        /// Into whole 32-bit words that are zero before.
        BITS = 9,
        BINARY = 10,
        TEXT = 11,
    }
}

/// The arrays have room for the elements and bytes that measuring found, from `first` and
/// `first_byte` on.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(crate) struct DecodeValues {
    pub(crate) levels: PageLevels,
    pub(crate) values: PageValues,
    /// The values, or the offsets of strings.
    pub(crate) to: usize,
    pub(crate) bytes: usize,
    pub(crate) first: usize,
    pub(crate) first_byte: usize,
    pub(crate) byte_count: usize,
    pub(crate) conversion: Conversion,
    /// Of a value or an offset at `to`.
    pub(crate) width: u32,
    pub(crate) source_width: u32,
    /// The definition level from which an entry has an element.
    pub(crate) exists_from: u32,
    /// Whether it also writes the offset after its last string's.
    pub(crate) is_last: u32,
    pub(crate) fault: Fault,
}

/// Consecutive elements of the array.
enum Run {
    /// By their places among the page's values.
    Values(Range<usize>),
    Nulls(usize),
}

// The safety of every method here is that of `run_on_cpu`.
impl DecodeValues {
    /// Calls `visit(first element, run)` in order, and returns the element after the last.
    #[inline(always)]
    unsafe fn for_each_run(&self, mut visit: impl FnMut(usize, Run)) -> usize {
        // SAFETY: the page has been measured.
        let levels = unsafe { self.levels.on_host() };
        let (mut element, mut value, mut entry) = (self.first, self.values.first as usize, 0);
        while entry < levels.len {
            let level = levels.definition(entry);
            let len = match levels.definitions {
                [] => levels.len,
                all => run_of(level, &all[entry..]),
            };
            entry += len;
            if level == levels.max_definition {
                visit(element, Run::Values(value..value + len));
                (element, value) = (element + len, value + len);
            } else if u32::from(level) >= self.exists_from {
                visit(element, Run::Nulls(len));
                element += len;
            }
        }
        element
    }

    /// The place at `data` of one of the page's values.
    #[inline(always)]
    unsafe fn position(&self, value: usize) -> usize {
        match self.values.indices {
            0 => value,
            // SAFETY: measuring has written an index for each value.
            indices => unsafe { array::<u32>(indices + 4 * value, 1)[0] as usize },
        }
    }

    /// Where a string is at `data`.
    #[inline(always)]
    unsafe fn string(&self, value: usize) -> Range<usize> {
        // SAFETY: measuring has written a start for each position, and one more.
        let starts: &[u32] = unsafe { array(self.values.starts + 4 * self.position(value), 2) };
        starts[0] as usize..(starts[1] - self.values.stride) as usize
    }

    /// For a stored type of the size of `S`, which is fixed, and one of `T` in Arrow.
    #[inline(always)]
    unsafe fn decode_numbers<S: Pod, T: Pod>(&self, convert: impl Fn(S) -> T) {
        let PageValues { data, indices, .. } = self.values;
        // SAFETY: measuring has checked the positions against the data, and counted the elements.
        unsafe {
            let at = |position: usize| convert((data as *const S).add(position).read_unaligned());
            self.for_each_run(|element, run| {
                let out = |len| array_mut::<T>(self.to + element * size_of::<T>(), len);
                match run {
                    Run::Nulls(len) => out(len).fill(T::zeroed()),
                    Run::Values(values) if indices == 0 => out(values.len())
                        .iter_mut()
                        .zip(values)
                        .for_each(|(out, own)| *out = at(own)),
                    Run::Values(values) => {
                        let indices: &[u32] = array(indices + 4 * values.start, values.len());
                        let pairs = out(values.len()).iter_mut().zip(indices);
                        pairs.for_each(|(out, &index)| *out = at(index as usize))
                    }
                }
            });
        }
    }

    unsafe fn decode_fixed(&self) -> Fault {
        let PageValues { data, layout, stride, .. } = self.values;
        let (stored_width, width) = (self.values.width as usize, self.width as usize);
        let is_whole = self.source_width == self.values.width;
        let (mut fault, mut joined) = (Fault::NONE, Vec::new());
        // SAFETY: each type has the width that it is matched with. Measuring has checked the
        // positions against the data, and counted the elements.
        unsafe {
            match (layout, self.conversion, stored_width, width) {
                (Layout::FIXED, Conversion::SAME, 4, _) => self.decode_numbers(|own: u32| own),
                (Layout::FIXED, Conversion::SAME, 8, _) => self.decode_numbers(|own: u64| own),
                (Layout::FIXED, Conversion::SIGNED | Conversion::UNSIGNED, 4, 1) => {
                    self.decode_numbers(|own: u32| own as u8)
                }
                (Layout::FIXED, Conversion::SIGNED, 4, 16) if is_whole => {
                    self.decode_numbers(|own: i32| i128::from(own))
                }
                (Layout::FIXED, Conversion::SIGNED, 8, 16) if is_whole => {
                    self.decode_numbers(|own: i64| i128::from(own))
                }
                _ => {
                    _ = self.for_each_run(|element, run| {
                        let out = |len| array_mut::<u8>(self.to + element * width, len * width);
                        let values = match run {
                            Run::Nulls(len) => return out(len).fill(0),
                            Run::Values(values) => values,
                        };
                        for (out, value) in out(values.len()).chunks_exact_mut(width).zip(values) {
                            let stored = match layout {
                                Layout::FIXED => {
                                    array(data + self.position(value) * stored_width, stored_width)
                                }
                                Layout::VARIABLE => {
                                    array(data + self.string(value).start, self.string(value).len())
                                }
                                _ => {
                                    let streams: &[u8] =
                                        array(data, stride as usize * stored_width);
                                    joined.clear();
                                    joined.extend(streams[value..].iter().step_by(stride as usize));
                                    &joined[..]
                                }
                            };
                            if self.convert(stored, out).is_none() {
                                fault = Fault::BAD_DECIMAL;
                            }
                        }
                    })
                }
            }
        }
        fault
    }

    #[inline(always)]
    fn convert(&self, stored: &[u8], out: &mut [u8]) -> Option<()> {
        const JULIAN_EPOCH: i64 = 2_440_588;
        const NANOSECONDS_PER_DAY: i64 = 86_400_000_000_000;
        let signed = |bytes: &[u8]| sign_extended(little_endian(bytes), bytes.len());
        let from_int96 = |unit: i64| {
            let days =
                (signed(&stored[8..]) - JULIAN_EPOCH).wrapping_mul(NANOSECONDS_PER_DAY / unit);
            days.wrapping_add(signed(&stored[..8]) / unit)
        };
        let number: i128 = match self.conversion {
            Conversion::SIGNED => signed(&stored[..self.source_width as usize]).into(),
            Conversion::UNSIGNED => little_endian(&stored[..self.source_width as usize]).into(),
            Conversion::INT96_TO_NANOSECONDS => from_int96(1).into(),
            Conversion::INT96_TO_MICROSECONDS => from_int96(1000).into(),
            Conversion::DAYS_TO_MILLISECONDS => (signed(stored) * 86_400_000).into(),
            Conversion::FLOAT_TO_DOUBLE => {
                f64::from(f32::from_bits(little_endian(stored) as u32)).to_bits().into()
            }
            Conversion::TO_MONTH_DAY_NANO => {
                i128::from(little_endian(stored))
                    | i128::from(little_endian(&stored[8..]) * 1_000_000) << 64
            }
            Conversion::FROM_BIG_ENDIAN => {
                let (low, high) = out.split_at_mut_checked(stored.len())?;
                low.iter_mut().zip(stored.iter().rev()).for_each(|(out, &byte)| *out = byte);
                high.fill(stored.first().map_or(0, |&top| (top as i8 >> 7) as u8));
                return Some(());
            }
            _ => {
                out.copy_from_slice(stored);
                return Some(());
            }
        };
        let (low, high) = out.split_at_mut(out.len().min(16));
        low.copy_from_slice(&number.to_le_bytes()[..low.len()]);
        high.fill((number >> 127) as u8);
        Some(())
    }

    unsafe fn decode_bits(&self) {
        let data = self.values.data;
        // SAFETY: measuring has checked the positions against the data. The bitmap has a bit for
        // each element, and other tasks change it only atomically.
        unsafe {
            let bit = |at: usize| {
                if data == 0 {
                    at
                } else {
                    (array::<u8>(data + at / 8, 1)[0] >> (at % 8) & 1).into()
                }
            };
            self.for_each_run(|mut element, run| {
                let Run::Values(mut values) = run else { return };
                while !values.is_empty() {
                    let own = values.start..values.end.min(values.start + 32 - element % 32);
                    let bits = own
                        .clone()
                        .rfold(0, |bits, value| bits << 1 | bit(self.position(value)) as u32);
                    array::<AtomicU32>(self.to + element / 32 * 4, 1)[0]
                        .fetch_or(bits << (element % 32), Relaxed);
                    (element, values.start) = (element + own.len(), own.end);
                }
            });
        }
    }

    unsafe fn decode_strings<O: Pod>(&self, offset: impl Fn(usize) -> O) -> Fault {
        // SAFETY: measuring has checked the strings against the data, and counted them and their bytes.
        unsafe {
            let data: &[u8] = array(self.values.data, self.values.data_len as usize);
            let out: &mut [u8] = array_mut(self.bytes + self.first_byte, self.byte_count);
            let offsets =
                |element: usize, len| array_mut::<O>(self.to + element * size_of::<O>(), len);
            let (mut end, mut splits_character) = (0, false);
            let after = self.for_each_run(|element, run| match run {
                Run::Nulls(len) => offsets(element, len).fill(offset(self.first_byte + end)),
                Run::Values(values) => {
                    for (own, value) in offsets(element, values.len()).iter_mut().zip(values) {
                        let string = self.string(value);
                        *own = offset(self.first_byte + end);
                        let rest = &data[string.start..];
                        splits_character |= !string.is_empty() && rest[0] & 0xC0 == 0x80;
                        copy_string(&mut out[end..], rest, string.len());
                        end += string.len();
                    }
                }
            });
            offsets(after, self.is_last as usize).fill(offset(self.first_byte + end));
            match self.conversion {
                Conversion::TEXT
                    if splits_character || simdutf8::basic::from_utf8(out).is_err() =>
                {
                    Fault::BAD_TEXT
                }
                _ => Fault::NONE,
            }
        }
    }
}

impl Task for DecodeValues {
    unsafe fn run_on_cpu(&mut self) {
        // SAFETY: the caller vouches for the task's addresses.
        unsafe {
            match (self.conversion, self.width) {
                (Conversion::BITS, _) => self.decode_bits(),
                (Conversion::BINARY | Conversion::TEXT, 4) => {
                    self.fault = self.decode_strings(|at| at as u32)
                }
                (Conversion::BINARY | Conversion::TEXT, _) => {
                    self.fault = self.decode_strings(|at| at)
                }
                _ => self.fault = self.decode_fixed(),
            }
        }
    }
}
