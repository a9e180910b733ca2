//! Encodes a page: its levels, and then its values as PLAIN or as dictionary codes.

use bytemuck::{Pod, Zeroable};

use super::encode_runs::write_runs;
use super::leaf::{Leaf, Selection, ToPhysical};
use super::{Task, array, array_mut, copy_string};

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(crate) struct EncodePage {
    pub(crate) leaf: Leaf,
    pub(crate) values: Selection,
    /// A byte for each of `entries`. Each is unused if its bit width is zero.
    pub(crate) definitions: usize,
    pub(crate) repetitions: usize,
    /// A 4-byte dictionary code for each value. Unused if `code_bits` is zero, which selects PLAIN.
    pub(crate) codes: usize,
    pub(crate) to: usize,
    pub(crate) entries: u32,
    pub(crate) definition_bits: u32,
    pub(crate) repetition_bits: u32,
    pub(crate) code_bits: u32,
    /// On input, the room at `to`, which is [`EncodePage::max_len`]. On output, the bytes written.
    pub(crate) len: usize,
}

impl EncodePage {
    /// An upper bound on the encoded page. `plain_bytes` is the size of its values as PLAIN.
    pub(crate) fn max_len(&self, plain_bytes: usize) -> usize {
        // On either device, the runs' headers cost less than a bit for each value.
        let runs = |count: u32, bits: u32| match bits {
            0 => 0,
            _ => count.div_ceil(8) as usize * (bits as usize + 1) + 16,
        };
        let values =
            if self.code_bits > 0 { runs(self.values.count, self.code_bits) } else { plain_bytes };
        runs(self.entries, self.definition_bits) + runs(self.entries, self.repetition_bits) + values
    }

    /// Writes the values as PLAIN, and returns how many bytes that took.
    ///
    /// # Safety
    /// The leaf and the selection must be in host memory, and every selected index within the leaf.
    unsafe fn write_plain(&self, out: &mut [u8]) -> usize {
        let (leaf, values) = (&self.leaf, self.values);
        let (count, width, mut end) = (values.count as usize, leaf.stored_width as usize, 0);
        // SAFETY: the leaf's methods need indices within it, which this function requires of
        // `values`. `string` is called only for strings, and `numbers` with a type of the stored
        // width, which `is_number` limits to 4 or 8.
        unsafe {
            match leaf.conversion {
                ToPhysical::STRINGS => {
                    for (len, rest) in values.iter().map(|index| leaf.string(index)) {
                        out[end..end + 4].copy_from_slice(&(len as u32).to_le_bytes());
                        copy_string(&mut out[end + 4..], rest, len);
                        end += 4 + len;
                    }
                    return end;
                }
                ToPhysical::BITS => {
                    out[..count.div_ceil(8)].fill(0);
                    values.iter().enumerate().for_each(|(bit, index)| {
                        out[bit / 8] |= (leaf.number(index) as u8) << (bit % 8)
                    });
                    return count.div_ceil(8);
                }
                _ if count == 0 => {}
                _ if leaf.is_number() && width == 4 => out[..4 * count]
                    .copy_from_slice(bytemuck::cast_slice(&leaf.numbers::<u32>(values))),
                _ if leaf.is_number() => out[..8 * count]
                    .copy_from_slice(bytemuck::cast_slice(&leaf.numbers::<u64>(values))),
                _ => values
                    .iter()
                    .zip(out.chunks_mut(width))
                    .for_each(|(index, out)| leaf.store(index, out)),
            }
        }
        count * width
    }
}

impl Task for EncodePage {
    unsafe fn run_on_cpu(&mut self) {
        let mut runs = Vec::new();
        // SAFETY: `run_on_cpu` requires `entries` levels and `values.count` codes wherever their
        // bit width is not zero, `len` bytes at `to` for this task alone, and a selection within
        // the leaf.
        unsafe {
            for (levels, bits) in
                [(self.repetitions, self.repetition_bits), (self.definitions, self.definition_bits)]
            {
                if bits > 0 {
                    let start = runs.len();
                    runs.extend([0; 4]);
                    write_runs(array::<u8>(levels, self.entries as usize), bits, &mut runs);
                    let len = (runs.len() - start - 4) as u32;
                    runs[start..start + 4].copy_from_slice(&len.to_le_bytes());
                }
            }
            if self.code_bits > 0 {
                runs.reserve(self.len);
                runs.push(self.code_bits as u8);
                let codes = array::<u32>(self.codes, self.values.count as usize);
                write_runs(codes, self.code_bits, &mut runs);
            }
            let (head, rest) = array_mut::<u8>(self.to, self.len).split_at_mut(runs.len());
            head.copy_from_slice(&runs);
            self.len = runs.len() + if self.code_bits > 0 { 0 } else { self.write_plain(rest) };
        }
    }
}
