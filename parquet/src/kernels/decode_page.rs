//! Checks a page, expands its levels and indices, and counts what its wanted rows hold.

use bytemuck::{Pod, Zeroable};

use super::decode_deltas::decode_deltas;
use super::decode_runs::{Run, expand_runs, next_run};
use super::decoded::{Layout, PageLevels, PageValues, count_levels};
use super::fault::Fault;
use super::{NONE, Task, array, array_mut, bits_for, codes};
use crate::thrift::Input;

/// The rows, and the items of up to seven lists within each other.
pub(crate) const DEPTHS: usize = 8;

codes! {
    /// By Parquet's numbers.
    Encoding {
        PLAIN = 0,
        /// The old name of a dictionary's encodings, which no kernel is given.
        PLAIN_DICTIONARY = 2,
        RLE = 3,
        DELTA_BINARY_PACKED = 5,
        DELTA_LENGTH_BYTE_ARRAY = 6,
        DELTA_BYTE_ARRAY = 7,
        RLE_DICTIONARY = 8,
        BYTE_STREAM_SPLIT = 9,
        /// Leaves the values unread.
        LEVELS_ONLY = NONE,
    }
}

/// The page's bytes may be anything. Its encoding must [suit](MeasurePage::scratch_bytes) its values.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(crate) struct MeasurePage {
    /// `len` bytes, decompressed.
    pub(crate) data: usize,
    /// The two streams of levels of a version 2 page. Any other has them in `data`.
    pub(crate) level_data: usize,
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
    /// For each depth, the definition level from which an entry has an element there.
    pub(crate) item_definitions: [u8; DEPTHS],
    /// Comes with its greatest definition, and room for each kind of level that the column has.
    pub(crate) levels: PageLevels,
    /// Comes with its layout and width, and for a dictionary's indices as that was measured.
    pub(crate) values: PageValues,
    /// Of the wanted values.
    pub(crate) string_bytes: usize,
    /// What [`JoinPrefixes`] will write.
    pub(crate) joined_bytes: usize,
    /// For each depth, those of the wanted rows.
    pub(crate) elements: [u32; DEPTHS],
    /// All that begin in the page.
    pub(crate) rows: u32,
    /// That of the page's first entry. Unless it is 0, that belongs to a row of the page before.
    pub(crate) first_repetition: u32,
    /// That of the last wanted entry.
    pub(crate) last_definition: u32,
    pub(crate) dictionary_entries: u32,
    pub(crate) fault: Fault,
    pub(crate) padding: u32,
    /// For [`JoinPrefixes`].
    pub(crate) suffixes: usize,
    pub(crate) suffix_starts: usize,
    pub(crate) prefixes: usize,
}

impl MeasurePage {
    /// What a page of this many values needs, or `None` if they cannot have that encoding.
    /// Byte-stream-split and deltas of fixed width are taken on the caller's word for the type.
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

    /// # Safety
    /// As for [`Task::run_on_cpu`].
    unsafe fn measure_levels(&mut self, body: &mut Input<'_>) -> Option<()> {
        let (max_repetition, max_definition) = (self.max_repetition, self.levels.max_definition);
        let [mut repetition_runs, mut definition_runs] = [&[][..]; 2];
        if self.level_data != 0 {
            let len = self.repetition_len as usize + self.definition_len as usize;
            // SAFETY: the task gives both streams there.
            let both: &[u8] = unsafe { array(self.level_data, len) };
            (repetition_runs, definition_runs) = both.split_at(self.repetition_len as usize);
        }
        for (runs, greatest) in
            [(&mut repetition_runs, max_repetition), (&mut definition_runs, max_definition)]
        {
            if self.level_data == 0 && greatest > 0 {
                *runs = after_its_length(body)?;
            }
        }
        // SAFETY: there is room for a level of each entry, of each kind that the column has.
        let expand = |runs, greatest, room, count| unsafe {
            let levels = array_mut::<u8>(room, count);
            (u32::from(expand_runs(runs, bits_for(greatest), levels)?) <= greatest)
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
            (self.levels.definitions, self.levels.least_definition) = (0, max_definition);
        } else {
            let all = expand(definition_runs, max_definition, self.levels.definitions, needed)?;
            let values_in = |levels| count_levels(levels, |level| level == max_definition as u8);
            (skipped, count) = (values_in(&all[..wanted.start]), values_in(&all[wanted.clone()]));
            let least = all[wanted].iter().fold(max_definition as u8, |least, &own| least.min(own));
            self.levels.least_definition = least.into();
        }
        (self.values.first, self.values.count) = (skipped as u32, count as u32);
        // SAFETY: the levels have just been written.
        unsafe { self.count_elements() }
    }

    /// # Safety
    /// The levels must have been expanded.
    unsafe fn count_elements(&mut self) -> Option<()> {
        // SAFETY: the caller has written them.
        let levels = unsafe { self.levels.on_host() };
        let (exists, least) = (&self.item_definitions, self.levels.least_definition as u8);
        let pairs = || levels.repetitions.iter().zip(levels.definitions);
        if least < exists[self.max_repetition as usize] {
            // The list that an entry adds to must have an item in the entry before too.
            let mut before = u8::MAX;
            let mut is_sound = |(&repetition, &own): (&u8, &u8)| {
                own.min(std::mem::replace(&mut before, own)) >= exists[usize::from(repetition)]
            };
            pairs().all(&mut is_sound).then_some(())?;
        }
        self.last_definition = levels.definition(levels.len.wrapping_sub(1)).into();
        for depth in 0..=self.max_repetition as u8 {
            let exists = exists[usize::from(depth)];
            self.elements[usize::from(depth)] = if least < exists {
                pairs().filter(|&(&repetition, &own)| repetition <= depth && own >= exists).count()
            } else if u32::from(depth) < self.max_repetition {
                count_levels(levels.repetitions, |level| level <= depth)
            } else {
                levels.len
            } as u32;
        }
        Some(())
    }

    /// # Safety
    /// As for [`Task::run_on_cpu`].
    unsafe fn measure_values(&mut self, mut body: Input<'_>) -> Result<(), Fault> {
        let (count, most) =
            ((self.values.first + self.values.count) as usize, self.entries as usize);
        let (scratch, width) = (self.scratch, self.values.width as usize);
        // SAFETY: each encoding below asks for no more words than its scratch has.
        let words = |len| unsafe { array_mut::<u32>(scratch, len) };
        if let Encoding::RLE_DICTIONARY | Encoding::RLE = self.encoding {
            let (bits, runs, entries) = match self.encoding {
                Encoding::RLE => (Some(1), after_its_length(&mut body), 2),
                _ => (body.0.split_off_first().copied(), Some(body.0), self.dictionary_entries),
            };
            let (bits, runs) =
                bits.filter(|&bits| bits <= 32).zip(runs).ok_or(Fault::BAD_VALUES)?;
            let greatest = expand_runs(runs, bits.into(), words(count)).ok_or(Fault::BAD_VALUES)?;
            self.values.indices = scratch;
            return if greatest < entries { Ok(()) } else { Err(Fault::BAD_INDEX) };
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
                    4 => decode_deltas(&mut body, most, words(count), |number| number as u32),
                    _ => {
                        // SAFETY: the scratch has 8 bytes for each value.
                        decode_deltas(&mut body, most, unsafe { array_mut(scratch, count) }, |n| n)
                    }
                };
                return found.ok_or(Fault::BAD_VALUES);
            }
            (Encoding::DELTA_LENGTH_BYTE_ARRAY, _) => {
                (values.starts, values.stride) = (scratch, 0);
                find_delta_strings(&mut body, most, words(count + 1))
            }
            _ => self.find_prefixed_strings(&mut body, words(3 * count + 2)),
        };
        (self.values.data, self.values.data_len) = (body.0.as_ptr() as usize, body.0.len() as u32);
        found.ok_or(Fault::BAD_VALUES)
    }

    /// The strings are joined later, once there is room for them.
    fn find_prefixed_strings(&mut self, body: &mut Input<'_>, scratch: &mut [u32]) -> Option<()> {
        let (count, most) = (scratch.len() / 3, self.entries as usize);
        let (starts, rest) = scratch.split_at_mut(count + 1);
        let (prefixes, suffixes) = rest.split_at_mut(count);
        decode_deltas(body, most, prefixes, |number| number as u32)?;
        find_delta_strings(body, most, suffixes)?;
        let mut previous = 0;
        for ((len, &prefix), suffix) in starts.iter_mut().zip(&*prefixes).zip(suffixes.windows(2)) {
            *len = prefix.checked_add(suffix[1] - suffix[0])?;
            let has_its_width = self.values.layout != Layout::FIXED || *len == self.values.width;
            (prefix <= std::mem::replace(&mut previous, *len) && has_its_width).then_some(())?;
        }
        starts[..self.values.first as usize].fill(0);
        self.joined_bytes = starts[..count].iter().map(|&len| len as usize).sum();
        // Starts that overflow are never used, since no table takes so many bytes.
        _ = sum_lengths(starts);
        (self.prefixes, self.suffix_starts) =
            (prefixes.as_ptr() as usize, suffixes.as_ptr() as usize);
        (self.suffixes, self.values.starts, self.values.stride) =
            (body.0.as_ptr() as usize, self.scratch, 0);
        Some(())
    }

    /// # Safety
    /// The values must have been measured, and be of the variable layout.
    unsafe fn sum_strings(&self) -> usize {
        if self.encoding == Encoding::DELTA_BYTE_ARRAY {
            return self.joined_bytes;
        }
        let PageValues { starts, indices, stride, first, count, .. } = self.values;
        let (first, end) = (first as usize, (first + count) as usize);
        // SAFETY: there is a start for each value or entry, and one more. Indices are within those.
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
        // SAFETY: the caller vouches for the task's addresses, and each step follows the one it needs.
        unsafe {
            let mut body = Input(array(self.data, self.len as usize));
            if self.measure_levels(&mut body).is_none() {
                self.fault = Fault::BAD_LEVELS;
            } else if self.encoding != Encoding::LEVELS_ONLY && self.values.count > 0 {
                match self.measure_values(body) {
                    Err(fault) => self.fault = fault,
                    Ok(()) if self.values.layout == Layout::VARIABLE => {
                        self.string_bytes = self.sum_strings()
                    }
                    Ok(()) => {}
                }
            }
        }
    }
}

fn after_its_length<'a>(body: &mut Input<'a>) -> Option<&'a [u8]> {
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

fn find_delta_strings(body: &mut Input<'_>, most: usize, starts: &mut [u32]) -> Option<()> {
    decode_deltas(body, most, starts.split_last_mut()?.1, |number| number as u32)?;
    (sum_lengths(starts)? as usize <= body.0.len()).then_some(())
}

/// Turns all but the last from lengths into starts, and makes the last their sum.
fn sum_lengths(starts: &mut [u32]) -> Option<u32> {
    let ((last, lengths), mut total) = (starts.split_last_mut()?, 0u32);
    for own in lengths {
        total = total.checked_add(std::mem::replace(own, total))?;
    }
    *last = total;
    Some(total)
}

/// Rebuilds the wanted strings of a DELTA_BYTE_ARRAY page that has been measured. There must be
/// some, of under 4 GiB.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct JoinPrefixes {
    pub(crate) prefixes: usize,
    pub(crate) suffix_starts: usize,
    pub(crate) suffixes: usize,
    pub(crate) starts: usize,
    pub(crate) to: usize,
    pub(crate) first: usize,
    pub(crate) end: usize,
}

impl Task for JoinPrefixes {
    unsafe fn run_on_cpu(&mut self) {
        let (first, count) = (self.first, self.end);
        // SAFETY: measuring has made these arrays, whose last entries are the bytes of the other two.
        let (prefixes, suffix_starts, starts, suffixes, out) = unsafe {
            let [suffix_starts, starts] =
                [self.suffix_starts, self.starts].map(|all| array::<u32>(all, count + 1));
            let suffixes = array::<u8>(self.suffixes, suffix_starts[count] as usize);
            let out = array_mut::<u8>(self.to, starts[count] as usize);
            (array::<u32>(self.prefixes, count), suffix_starts, starts, suffixes, out)
        };
        // The first string's prefix is pieced together from the suffixes of those that are skipped.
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
