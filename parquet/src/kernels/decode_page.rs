//! The first step in decoding a page: validates it, expands its levels and dictionary indices, and
//! counts the elements and string bytes of the wanted rows.

use bytemuck::{Pod, Zeroable};

use super::decode_deltas::decode_deltas;
use super::decode_runs::{Run, expand_runs, next_run};
use super::measured_page::{Layout, PageLevels, PageValues, count_levels};
use super::task_error::TaskError;
use super::{NONE, Task, array, array_mut, bits_for, u32_enum};
use crate::thrift::Input;

/// Depth 0 is the rows, and the others are the items of up to seven nested lists.
pub(crate) const DEPTHS: usize = 8;

u32_enum! {
    /// Parquet's `Encoding` enum.
    Encoding {
        PLAIN = 0,
        /// The deprecated name for dictionary encoding. It is replaced when a header is parsed, so
        /// no kernel sees it.
        PLAIN_DICTIONARY = 2,
        RLE = 3,
        DELTA_BINARY_PACKED = 5,
        DELTA_LENGTH_BYTE_ARRAY = 6,
        DELTA_BYTE_ARRAY = 7,
        RLE_DICTIONARY = 8,
        BYTE_STREAM_SPLIT = 9,
        /// Not one of Parquet's: it has the kernel decode the levels and skip the values.
        LEVELS_ONLY = NONE,
    }
}

/// Validates and measures one page, whose bytes may be arbitrary. Its encoding must be one that
/// [`MeasurePage::scratch_bytes`] accepts for its values.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(crate) struct MeasurePage {
    /// The decompressed page, of `len` bytes.
    pub(crate) data: usize,
    /// The repetition and definition levels of a version 2 page. A version 1 page has them in
    /// `data`.
    pub(crate) level_data: usize,
    /// Has [`MeasurePage::scratch_bytes`] bytes.
    pub(crate) scratch: usize,
    pub(crate) len: u32,
    pub(crate) repetition_len: u32,
    pub(crate) definition_len: u32,
    pub(crate) entries: u32,
    pub(crate) encoding: Encoding,
    pub(crate) max_repetition: u32,
    /// The wanted rows, counted from the first that begins in the page. `end_row` is not negative.
    pub(crate) first_row: i32,
    pub(crate) end_row: i32,
    /// For each depth, the lowest definition level at which an entry has an element at that depth.
    pub(crate) element_levels: [u8; DEPTHS],
    /// On input, has the maximum definition level, and a byte for each entry for each kind of level
    /// that the column has.
    pub(crate) levels: PageLevels,
    /// On input, has the layout and the width. For a dictionary-encoded page it is the measured
    /// dictionary page's.
    pub(crate) values: PageValues,
    /// The bytes of the wanted strings. This and the fields below are outputs, except
    /// `dictionary_entries`.
    pub(crate) string_bytes: usize,
    /// The bytes that [`ExpandPrefixes`] will write.
    pub(crate) expanded_bytes: usize,
    /// For each depth, the elements that the wanted rows have there.
    pub(crate) elements: [u32; DEPTHS],
    /// How many rows begin in the page.
    pub(crate) rows: u32,
    /// The repetition level of the page's first entry. Unless it is 0, the page continues a row of
    /// the previous page.
    pub(crate) first_repetition: u32,
    /// The definition level of the last wanted entry.
    pub(crate) last_definition: u32,
    pub(crate) dictionary_entries: u32,
    pub(crate) error: TaskError,
    pub(crate) padding: u32,
    /// This and the next two are the inputs of [`ExpandPrefixes`].
    pub(crate) suffixes: usize,
    pub(crate) suffix_starts: usize,
    pub(crate) prefixes: usize,
}

impl MeasurePage {
    /// The scratch that a page of this many values needs, or `None` if the layout cannot have that
    /// encoding. For BYTE_STREAM_SPLIT and DELTA_BINARY_PACKED, the caller must check the physical
    /// type.
    pub(crate) fn scratch_bytes(
        encoding: Encoding,
        layout: Layout,
        width: u32,
        values: usize,
    ) -> Option<usize> {
        let per_value = match (encoding, layout) {
            (Encoding::PLAIN | Encoding::DELTA_LENGTH_BYTE_ARRAY, Layout::VARIABLE) => 4,
            (Encoding::LEVELS_ONLY | Encoding::PLAIN, _) => 0,
            (Encoding::BYTE_STREAM_SPLIT, Layout::FIXED) => 0,
            (Encoding::RLE, Layout::PACKED_BITS) => 4,
            (Encoding::RLE_DICTIONARY, Layout::FIXED | Layout::VARIABLE) => 4,
            (Encoding::DELTA_BINARY_PACKED, Layout::FIXED) if matches!(width, 4 | 8) => {
                width as usize
            }
            (Encoding::DELTA_BYTE_ARRAY, Layout::FIXED | Layout::VARIABLE) => 12,
            _ => return None,
        };
        Some(per_value * (values + 1))
    }

    /// Consumes the levels from `body`, expands them, and finds the wanted entries and values.
    ///
    /// # Safety
    /// `level_data` and the arrays in `levels` must be host memory of the sizes that the fields
    /// document.
    unsafe fn measure_levels(&mut self, body: &mut Input<'_>) -> Option<()> {
        let (max_repetition, max_definition) = (self.max_repetition, self.levels.max_definition);
        let [mut repetition_runs, mut definition_runs] = [&[][..]; 2];
        if self.level_data != 0 {
            let len = self.repetition_len as usize + self.definition_len as usize;
            // SAFETY: a non-zero `level_data` points to both streams, which have `repetition_len +
            // definition_len` bytes.
            let both: &[u8] = unsafe { array(self.level_data, len) };
            (repetition_runs, definition_runs) = both.split_at(self.repetition_len as usize);
        }
        for (runs, max_level) in
            [(&mut repetition_runs, max_repetition), (&mut definition_runs, max_definition)]
        {
            if self.level_data == 0 && max_level > 0 {
                *runs = length_prefixed(body)?;
            }
        }
        // SAFETY: `address` must have `count` bytes that only this task uses. Both calls below pass
        // an array of `self.levels` that the column has, with at most the entries that it was sized
        // for.
        let expand = |runs, max_level, address, count| unsafe {
            let levels = array_mut::<u8>(address, count);
            (u32::from(expand_runs(runs, bits_for(max_level), levels)?) <= max_level)
                .then_some(&*levels)
        };

        let mut needed = self.entries as usize;
        let wanted = if max_repetition > 0 {
            let repetitions =
                expand(repetition_runs, max_repetition, self.levels.repetitions, needed)?;
            self.rows = count_levels(repetitions, |level| level == 0) as u32;
            self.first_repetition = repetitions.first().map_or(0, |&level| level.into());
            let entry_of = |row: i32| match row {
                ..0 => 0,
                _ if row as u32 >= self.rows => needed,
                _ => (0..needed)
                    .filter(|&at| repetitions[at] == 0)
                    .nth(row as usize)
                    .unwrap_or(needed),
            };
            entry_of(self.first_row)..entry_of(self.end_row)
        } else {
            (self.rows, needed) = (self.entries, needed.min(self.end_row as usize));
            self.first_row.max(0) as usize..needed
        };
        (self.levels.first, self.levels.end) = (wanted.start as u32, wanted.end as u32);

        let first = next_run(&mut Input(definition_runs), bits_for(max_definition), needed);
        let is_dense = matches!(first, Some((count, Run::Repeated(level))) if (count, level) == (needed, max_definition));
        let (mut skipped, mut count) = (wanted.start, wanted.len());
        if max_definition == 0 || needed == 0 || is_dense {
            (self.levels.definitions, self.levels.min_definition) = (0, max_definition);
        } else {
            let all = expand(definition_runs, max_definition, self.levels.definitions, needed)?;
            let values_in = |levels| count_levels(levels, |level| level == max_definition as u8);
            (skipped, count) = (values_in(&all[..wanted.start]), values_in(&all[wanted.clone()]));
            let min = all[wanted].iter().fold(max_definition as u8, |min, &level| min.min(level));
            self.levels.min_definition = min.into();
        }
        (self.values.first, self.values.count) = (skipped as u32, count as u32);
        // SAFETY: the levels must have been expanded up to `levels.end`, which the code above has
        // done.
        unsafe { self.count_elements() }
    }

    /// Counts the elements at each depth. Returns `None` if the levels describe no valid lists.
    ///
    /// # Safety
    /// The levels must have been expanded into host memory, up to `levels.end`.
    unsafe fn count_elements(&mut self) -> Option<()> {
        // SAFETY: `on_host` needs the expanded levels, which this function requires.
        let levels = unsafe { self.levels.on_host() };
        let (element_levels, min) = (&self.element_levels, self.levels.min_definition as u8);
        let pairs = || levels.repetitions.iter().zip(levels.definitions);
        if min < element_levels[self.max_repetition as usize] {
            // An entry that continues a list needs that list to have an item in the previous entry
            // too.
            let mut before = u8::MAX;
            let mut is_valid = |(&repetition, &level): (&u8, &u8)| {
                level.min(std::mem::replace(&mut before, level))
                    >= element_levels[usize::from(repetition)]
            };
            pairs().all(&mut is_valid).then_some(())?;
        }
        self.last_definition = levels.definition(levels.len.wrapping_sub(1)).into();
        for depth in 0..=self.max_repetition as u8 {
            let element_level = element_levels[usize::from(depth)];
            self.elements[usize::from(depth)] = if min < element_level {
                pairs()
                    .filter(|&(&repetition, &level)| repetition <= depth && level >= element_level)
                    .count()
            } else if u32::from(depth) < self.max_repetition {
                count_levels(levels.repetitions, |level| level <= depth)
            } else {
                levels.len
            } as u32;
        }
        Some(())
    }

    /// Validates the values up to the last wanted one, and sets `self.values` to say where they
    /// are.
    ///
    /// # Safety
    /// `scratch` must be aligned host memory of [`MeasurePage::scratch_bytes`] bytes that only this
    /// task uses.
    unsafe fn measure_values(&mut self, mut body: Input<'_>) -> Result<(), TaskError> {
        let (count, max_count) =
            ((self.values.first + self.values.count) as usize, self.entries as usize);
        let (scratch, width) = (self.scratch, self.values.width as usize);
        // SAFETY: the scratch must have `len` words. Each encoding below asks for at most what
        // `scratch_bytes` gives it for `count` values, and only once.
        let words = |len| unsafe { array_mut::<u32>(scratch, len) };
        if let Encoding::RLE_DICTIONARY | Encoding::RLE = self.encoding {
            let (bits, runs, entries) = match self.encoding {
                Encoding::RLE => (Some(1), length_prefixed(&mut body), 2),
                _ => (body.0.split_off_first().copied(), Some(body.0), self.dictionary_entries),
            };
            let (bits, runs) =
                bits.filter(|&bits| bits <= 32).zip(runs).ok_or(TaskError::BAD_VALUES)?;
            let max_index =
                expand_runs(runs, bits.into(), words(count)).ok_or(TaskError::BAD_VALUES)?;
            self.values.indices = scratch;
            return if max_index < entries { Ok(()) } else { Err(TaskError::BAD_INDEX) };
        }
        let (values, left) = (&mut self.values, body.0.len());
        let found = match (self.encoding, values.layout) {
            (Encoding::PLAIN, Layout::VARIABLE) => {
                (values.starts, values.stride) = (scratch, 4);
                find_plain_strings(body.0, words(count + 1))
            }
            (Encoding::PLAIN, Layout::FIXED) => (count * width <= left).then_some(()),
            (Encoding::PLAIN, _) => (count.div_ceil(8) <= left).then_some(()),
            (Encoding::BYTE_STREAM_SPLIT, _) => {
                (values.layout, values.stride) = (Layout::SPLIT, (left / width) as u32);
                (left.is_multiple_of(width) && count <= left / width).then_some(())
            }
            (Encoding::DELTA_BINARY_PACKED, _) => {
                values.data = scratch;
                let found = match width {
                    4 => decode_deltas(&mut body, max_count, words(count), |number| number as u32),
                    _ => {
                        // SAFETY: the scratch must have `count` aligned 8-byte numbers. The width
                        // is 8 here, and `scratch_bytes` gives that for each value.
                        decode_deltas(
                            &mut body,
                            max_count,
                            unsafe { array_mut(scratch, count) },
                            |n| n,
                        )
                    }
                };
                return found.ok_or(TaskError::BAD_VALUES);
            }
            (Encoding::DELTA_LENGTH_BYTE_ARRAY, _) => {
                (values.starts, values.stride) = (scratch, 0);
                find_delta_strings(&mut body, max_count, words(count + 1))
            }
            _ => self.find_prefixed_strings(&mut body, words(3 * count + 2)),
        };
        (self.values.data, self.values.data_len) = (body.0.as_ptr() as usize, body.0.len() as u32);
        found.ok_or(TaskError::BAD_VALUES)
    }

    /// Decodes the lengths of DELTA_BYTE_ARRAY. [`ExpandPrefixes`] builds the strings later, once
    /// their memory is allocated.
    fn find_prefixed_strings(&mut self, body: &mut Input<'_>, scratch: &mut [u32]) -> Option<()> {
        let (count, max_count) = (scratch.len() / 3, self.entries as usize);
        let (starts, rest) = scratch.split_at_mut(count + 1);
        let (prefixes, suffixes) = rest.split_at_mut(count);
        decode_deltas(body, max_count, prefixes, |number| number as u32)?;
        find_delta_strings(body, max_count, suffixes)?;
        let mut previous = 0;
        for ((len, &prefix), suffix) in starts.iter_mut().zip(&*prefixes).zip(suffixes.windows(2)) {
            *len = prefix.checked_add(suffix[1] - suffix[0])?;
            let has_its_width = self.values.layout != Layout::FIXED || *len == self.values.width;
            (prefix <= std::mem::replace(&mut previous, *len) && has_its_width).then_some(())?;
        }
        starts[..self.values.first as usize].fill(0);
        self.expanded_bytes = starts[..count].iter().map(|&len| len as usize).sum();
        // If the sum overflows, the starts are never used, since no table may have so many bytes.
        _ = sum_lengths(starts);
        (self.prefixes, self.suffix_starts) =
            (prefixes.as_ptr() as usize, suffixes.as_ptr() as usize);
        (self.suffixes, self.values.starts, self.values.stride) =
            (body.0.as_ptr() as usize, self.scratch, 0);
        Some(())
    }

    /// The total bytes of the wanted strings.
    ///
    /// # Safety
    /// `measure_values` must have succeeded, and the layout must be `VARIABLE`.
    unsafe fn sum_strings(&self) -> usize {
        if self.encoding == Encoding::DELTA_BYTE_ARRAY {
            return self.expanded_bytes;
        }
        let PageValues { starts, indices, stride, first, count, .. } = self.values;
        let (first, end) = (first as usize, (first + count) as usize);
        // SAFETY: `measure_values` wrote `end` indices, or else `end + 1` starts. With indices,
        // `starts` is the measured dictionary's, which has `dictionary_entries + 1`.
        unsafe {
            if indices == 0 {
                let starts: &[u32] = array(starts, end + 1);
                return (starts[end] - starts[first] - stride * count) as usize;
            }
            let starts: &[u32] = array(starts, self.dictionary_entries as usize + 1);
            let len = |&index: &u32| starts[index as usize + 1] - starts[index as usize] - stride;
            array(indices, end)[first..].iter().map(|index| len(index) as usize).sum()
        }
    }
}

impl Task for MeasurePage {
    unsafe fn run_on_cpu(&mut self) {
        // SAFETY: `data`, the levels and the scratch must be valid host memory, which `run_on_cpu`
        // requires. `sum_strings` runs only after `measure_values` has succeeded for the `VARIABLE`
        // layout.
        unsafe {
            let mut body = Input(array(self.data, self.len as usize));
            if self.measure_levels(&mut body).is_none() {
                self.error = TaskError::BAD_LEVELS;
            } else if self.encoding != Encoding::LEVELS_ONLY && self.values.count > 0 {
                match self.measure_values(body) {
                    Err(error) => self.error = error,
                    Ok(()) if self.values.layout == Layout::VARIABLE => {
                        self.string_bytes = self.sum_strings()
                    }
                    Ok(()) => {}
                }
            }
        }
    }
}

fn length_prefixed<'a>(body: &mut Input<'a>) -> Option<&'a [u8]> {
    let len = u32::from_le_bytes(body.0.split_off(..4)?.try_into().ok()?);
    body.0.split_off(..len as usize)
}

fn find_plain_strings(bytes: &[u8], starts: &mut [u32]) -> Option<()> {
    let ((last, starts), mut position) = (starts.split_last_mut()?, 0);
    for start in starts {
        *start = position as u32 + 4;
        position += 4 + u32::from_le_bytes(*bytes.get(position..)?.first_chunk()?) as usize;
    }
    *last = (position as u32).wrapping_add(4);
    (position <= bytes.len()).then_some(())
}

fn find_delta_strings(body: &mut Input<'_>, entries: usize, starts: &mut [u32]) -> Option<()> {
    decode_deltas(body, entries, starts.split_last_mut()?.1, |number| number as u32)?;
    (sum_lengths(starts)? as usize <= body.0.len()).then_some(())
}

/// Replaces lengths with their exclusive prefix sums, and stores the total in the last slot.
fn sum_lengths(starts: &mut [u32]) -> Option<u32> {
    let ((last, lengths), mut total) = (starts.split_last_mut()?, 0u32);
    for len in lengths {
        total = total.checked_add(std::mem::replace(len, total))?;
    }
    *last = total;
    Some(total)
}

/// Builds the wanted strings of a measured DELTA_BYTE_ARRAY page from their prefixes and suffixes.
/// There must be at least one, and they must total under 4 GiB.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct ExpandPrefixes {
    pub(crate) prefixes: usize,
    pub(crate) suffix_starts: usize,
    pub(crate) suffixes: usize,
    pub(crate) starts: usize,
    pub(crate) to: usize,
    pub(crate) first: usize,
    pub(crate) end: usize,
}

impl Task for ExpandPrefixes {
    unsafe fn run_on_cpu(&mut self) {
        let (first, count) = (self.first, self.end);
        // SAFETY: each array must have the length that it is given. `MeasurePage` wrote `count`
        // prefixes and `count + 1` of each kind of start, and checked that the last suffix ends in
        // the page. `to` was allocated for `starts[count]` bytes, for this task alone.
        let (prefixes, suffix_starts, starts, suffixes, out) = unsafe {
            let [suffix_starts, starts] =
                [self.suffix_starts, self.starts].map(|address| array::<u32>(address, count + 1));
            let suffixes = array::<u8>(self.suffixes, suffix_starts[count] as usize);
            let out = array_mut::<u8>(self.to, starts[count] as usize);
            (array::<u32>(self.prefixes, count), suffix_starts, starts, suffixes, out)
        };
        // The first wanted string's prefix is pieced together from the suffixes of the skipped
        // strings.
        let mut missing = prefixes[first] as usize;
        for index in (0..first).rev() {
            let prefix = missing.min(prefixes[index] as usize);
            let suffix = &suffixes[suffix_starts[index] as usize..];
            out[prefix..missing].copy_from_slice(&suffix[..missing - prefix]);
            missing = prefix;
        }
        let (mut previous, all) = (0, prefixes.iter().zip(suffix_starts.windows(2)).zip(starts));
        for ((&prefix, suffix), &start) in all.skip(first) {
            let (prefix, start) = (prefix as usize, start as usize);
            let suffix = &suffixes[suffix[0] as usize..suffix[1] as usize];
            out.copy_within(previous..previous + prefix, start);
            out[start + prefix..][..suffix.len()].copy_from_slice(suffix);
            previous = start;
        }
    }
}
