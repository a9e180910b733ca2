//! Decodes a page's values into its part of an Arrow array, with zeros for nulls.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use bytemuck::{Pod, Zeroable};

use super::measured_page::{Layout, PageLevels, PageValues, run_len};
use super::task_error::TaskError;
use super::{Task, array, array_mut, copy_string, little_endian, sign_extended, u32_enum};

u32_enum! {
    /// How a value of a Parquet physical type becomes an Arrow value.
    Conversion {
        SAME = 0,
        /// Sign-extends the low `source_width` bytes.
        SIGNED = 1,
        UNSIGNED = 2,
        FROM_BIG_ENDIAN = 3,
        INT96_TO_NANOSECONDS = 4,
        INT96_TO_MICROSECONDS = 5,
        DAYS_TO_MILLISECONDS = 6,
        FLOAT_TO_DOUBLE = 7,
        TO_MONTH_DAY_NANO = 8,
        /// Sets bits in whole 32-bit words that are zero beforehand.
        BITS = 9,
        BINARY = 10,
        TEXT = 11,
    }
}

/// `to` and `bytes` must have room, from `first` and `first_byte` on, for the elements and string
/// bytes that [`MeasurePage`](super::decode_page::MeasurePage) counted.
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
    /// The bytes of a value or an offset at `to`.
    pub(crate) width: u32,
    pub(crate) source_width: u32,
    /// The lowest definition level at which an entry has an element of the array.
    pub(crate) element_level: u32,
    /// Whether this is the array's last page, which also writes the final offset.
    pub(crate) is_last: u32,
    pub(crate) error: TaskError,
}

/// Consecutive elements of the array.
enum Run {
    /// Non-null elements, by their indices among the page's values.
    Values(Range<usize>),
    Nulls(usize),
}

impl DecodeValues {
    /// Calls `visit(first element, run)` in order, and returns the element after the last.
    ///
    /// # Safety
    /// `levels` must be as `MeasurePage` left them on the CPU, with its scratch still allocated.
    #[inline(always)]
    unsafe fn for_each_run(&self, mut visit: impl FnMut(usize, Run)) -> usize {
        // SAFETY: `on_host` needs the levels that `MeasurePage` expanded, which this function
        // requires.
        let levels = unsafe { self.levels.on_host() };
        let (mut element, mut value, mut entry) = (self.first, self.values.first as usize, 0);
        while entry < levels.len {
            let level = levels.definition(entry);
            let len = match levels.definitions {
                [] => levels.len,
                all => run_len(level, &all[entry..]),
            };
            entry += len;
            if level == levels.max_definition {
                visit(element, Run::Values(value..value + len));
                (element, value) = (element + len, value + len);
            } else if u32::from(level) >= self.element_level {
                visit(element, Run::Nulls(len));
                element += len;
            }
        }
        element
    }

    /// A value's position in `data`: its dictionary index if it has one, or else `value` itself.
    ///
    /// # Safety
    /// `value` must be below `values.first + values.count`, and the page's scratch still allocated.
    #[inline(always)]
    unsafe fn position(&self, value: usize) -> usize {
        match self.values.indices {
            0 => value,
            // SAFETY: `MeasurePage` wrote an index for each value below `first + count`, as `value`
            // must be.
            indices => unsafe { array::<u32>(indices + 4 * value, 1)[0] as usize },
        }
    }

    /// A string's byte range in `data`.
    ///
    /// # Safety
    /// The layout must be `VARIABLE`, `value` must be below `values.first + values.count`, and the
    /// page's scratch must still be allocated.
    #[inline(always)]
    unsafe fn string(&self, value: usize) -> Range<usize> {
        // SAFETY: `starts` must have this position and the next. `MeasurePage` wrote a start for
        // each position and one more, and checked each index against the dictionary.
        let starts: &[u32] = unsafe { array(self.values.starts + 4 * self.position(value), 2) };
        starts[0] as usize..(starts[1] - self.values.stride) as usize
    }

    /// The fast path for numbers, which converts each stored `S` to an Arrow `T`.
    ///
    /// # Safety
    /// The task must be valid for [`Task::run_on_cpu`], with the `FIXED` layout, a stored width
    /// that is the size of `S`, and a `width` that is the size of `T`.
    #[inline(always)]
    unsafe fn decode_numbers<S: Pod, T: Pod>(&self, convert: impl Fn(S) -> T) {
        let PageValues { data, indices, .. } = self.values;
        // SAFETY: reads must stay in `data`, and writes in this page's part of `to`. `MeasurePage`
        // checked every position against `data`, and counted the elements that `for_each_run`
        // visits.
        unsafe {
            let at = |position: usize| convert((data as *const S).add(position).read_unaligned());
            self.for_each_run(|element, run| {
                let out = |len| array_mut::<T>(self.to + element * size_of::<T>(), len);
                match run {
                    Run::Nulls(len) => out(len).fill(T::zeroed()),
                    Run::Values(values) if indices == 0 => out(values.len())
                        .iter_mut()
                        .zip(values)
                        .for_each(|(out, value)| *out = at(value)),
                    Run::Values(values) => {
                        let indices: &[u32] = array(indices + 4 * values.start, values.len());
                        let pairs = out(values.len()).iter_mut().zip(indices);
                        pairs.for_each(|(out, &index)| *out = at(index as usize))
                    }
                }
            });
        }
    }

    /// Decodes values that have a fixed width in Arrow.
    ///
    /// # Safety
    /// The task must be valid for [`Task::run_on_cpu`], with a conversion to a fixed-width type.
    unsafe fn decode_fixed(&self) -> TaskError {
        let PageValues { data, layout, stride, .. } = self.values;
        let (stored_width, width) = (self.values.width as usize, self.width as usize);
        let is_full = self.source_width == self.values.width;
        let (mut error, mut value_bytes) = (TaskError::NONE, Vec::new());
        // SAFETY: each `decode_numbers` call has types of the widths that its arm matches. In the
        // general case, `MeasurePage` checked every position and string against `data`, and counted
        // the elements that `to` has room for.
        unsafe {
            match (layout, self.conversion, stored_width, width) {
                (Layout::FIXED, Conversion::SAME, 4, _) => self.decode_numbers(|n: u32| n),
                (Layout::FIXED, Conversion::SAME, 8, _) => self.decode_numbers(|n: u64| n),
                (Layout::FIXED, Conversion::SIGNED | Conversion::UNSIGNED, 4, 1) => {
                    self.decode_numbers(|n: u32| n as u8)
                }
                (Layout::FIXED, Conversion::SIGNED, 4, 16) if is_full => {
                    self.decode_numbers(|n: i32| i128::from(n))
                }
                (Layout::FIXED, Conversion::SIGNED, 8, 16) if is_full => {
                    self.decode_numbers(|n: i64| i128::from(n))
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
                                    value_bytes.clear();
                                    value_bytes
                                        .extend(streams[value..].iter().step_by(stride as usize));
                                    &value_bytes[..]
                                }
                            };
                            if self.convert(stored, out).is_none() {
                                error = TaskError::BAD_DECIMAL;
                            }
                        }
                    })
                }
            }
        }
        error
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

    /// Decodes booleans.
    ///
    /// # Safety
    /// The task must be valid for [`Task::run_on_cpu`], with the `BITS` conversion.
    unsafe fn decode_bits(&self) {
        let data = self.values.data;
        // SAFETY: `MeasurePage` checked that `data` has a bit for every value. The bitmap at `to`
        // has whole words for all elements, and other tasks share it only through atomics.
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
                    let word = values.start..values.end.min(values.start + 32 - element % 32);
                    let bits = word
                        .clone()
                        .rfold(0, |bits, value| bits << 1 | bit(self.position(value)) as u32);
                    array::<AtomicU32>(self.to + element / 32 * 4, 1)[0]
                        .fetch_or(bits << (element % 32), Relaxed);
                    (element, values.start) = (element + word.len(), word.end);
                }
            });
        }
    }

    /// Decodes strings or binaries, with offsets of type `O`, and validates text as UTF-8.
    ///
    /// # Safety
    /// The task must be valid for [`Task::run_on_cpu`], with the `VARIABLE` layout and a `width`
    /// that is the size of `O`.
    unsafe fn decode_strings<O: Pod>(&self, offset: impl Fn(usize) -> O) -> TaskError {
        // SAFETY: `data` has `data_len` bytes. `MeasurePage` counted the elements and the
        // `byte_count` that this page's parts of `to` and `bytes` were sized for, and only the last
        // page writes the final offset.
        unsafe {
            let data: &[u8] = array(self.values.data, self.values.data_len as usize);
            let out: &mut [u8] = array_mut(self.bytes + self.first_byte, self.byte_count);
            let offsets =
                |element: usize, len| array_mut::<O>(self.to + element * size_of::<O>(), len);
            let (mut end, mut splits_character) = (0, false);
            let after = self.for_each_run(|element, run| match run {
                Run::Nulls(len) => offsets(element, len).fill(offset(self.first_byte + end)),
                Run::Values(values) => {
                    for (slot, value) in offsets(element, values.len()).iter_mut().zip(values) {
                        let string = self.string(value);
                        *slot = offset(self.first_byte + end);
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
                    TaskError::BAD_TEXT
                }
                _ => TaskError::NONE,
            }
        }
    }
}

impl Task for DecodeValues {
    unsafe fn run_on_cpu(&mut self) {
        // SAFETY: each method needs a valid task, which `run_on_cpu` requires, and the conversion
        // and offset width that its arm matches. `BINARY` and `TEXT` are only chosen for the
        // `VARIABLE` layout.
        unsafe {
            match (self.conversion, self.width) {
                (Conversion::BITS, _) => self.decode_bits(),
                (Conversion::BINARY | Conversion::TEXT, 4) => {
                    self.error = self.decode_strings(|at| at as u32)
                }
                (Conversion::BINARY | Conversion::TEXT, _) => {
                    self.error = self.decode_strings(|at| at)
                }
                _ => self.error = self.decode_fixed(),
            }
        }
    }
}
