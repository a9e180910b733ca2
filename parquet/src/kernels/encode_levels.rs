//! Works out a page's levels from the arrays above its leaf, and sums up the values that they reach.

use std::ops::Range;

use arrow_buffer::bit_iterator::BitSliceIterator;
use bytemuck::{Pod, Zeroable};

pub(crate) use super::encode_bounds::{Bound, Order};
use super::encode_bounds::{compare_decimals, find_bounds};
use super::fault::Fault;
use super::leaf::{Leaf, Selection, Storing, load_offset};
use super::{NONE, Task, array, array_mut, little_endian};

/// One of the arrays from a column down to a leaf.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(crate) struct Node {
    /// The address of a bit.
    pub(crate) validity: usize,
    /// Only a list has these.
    pub(crate) offsets: usize,
    pub(crate) first_offset: usize,
    /// For a list on a GPU, 4 bytes of scratch for each element.
    pub(crate) ends: usize,
    pub(crate) offset_width: u32,
    pub(crate) is_optional: u32,
}

/// All the pages of a leaf share its arrays of levels and indices, and each is told its own part.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct EncodeLevels {
    pub(crate) leaf: Leaf,
    /// `node_count` of them, with the leaf's own last.
    pub(crate) nodes: usize,
    /// Room for a byte for each element at each depth, if the column has such levels.
    pub(crate) definitions: usize,
    pub(crate) repetitions: usize,
    /// Comes with room for an index for each of the leaf's elements, if it has levels or keys.
    pub(crate) values: Selection,
    /// A dictionary array's indices, and for each of `key_count` its value in the leaf or `NONE`.
    pub(crate) keys: usize,
    pub(crate) key_codes: usize,
    pub(crate) key_width: u32,
    pub(crate) key_count: u32,
    pub(crate) node_count: u32,
    pub(crate) first_row: u32,
    pub(crate) rows: u32,
    pub(crate) order: Order,
    /// Little-endian, in the leaf's width.
    pub(crate) least_decimal: [u8; 32],
    pub(crate) greatest_decimal: [u8; 32],
    pub(crate) string_bytes: usize,
    pub(crate) checks_decimals: u32,
    pub(crate) entries: u32,
    pub(crate) fault: Fault,
    pub(crate) padding: u32,
    pub(crate) bounds: [Bound; 2],
}

/// Walks down the nodes by ranges of elements, and appends their entries.
struct Walk<'a> {
    task: &'a EncodeLevels,
    definitions: &'a mut [u8],
    repetitions: &'a mut [u8],
    indices: &'a mut [u32],
    entries: usize,
    /// The repetition level of the next entry, which is the first of something.
    next_repetition: u8,
    /// The leaf's elements in the page.
    all: Range<usize>,
    values: usize,
    /// Whether the values so far are the first of `all`, and so not yet listed in `indices`.
    is_gapless: bool,
    has_stray_null: bool,
}

// The safety of every method here is that of `run_on_cpu`, with elements that are within the nodes.
impl Walk<'_> {
    /// Appends the entries of elements that are next to each other at one depth.
    fn push(&mut self, count: usize, definition: u8, depth: u8) {
        let own = self.entries..self.entries + count;
        if let Some(levels) = self.definitions.get_mut(own.clone()) {
            levels.fill(definition);
        }
        if let Some([first, rest @ ..]) = self.repetitions.get_mut(own.clone()) {
            *first = std::mem::replace(&mut self.next_repetition, depth);
            rest.fill(depth);
        }
        self.entries = own.end;
    }

    fn add_values(&mut self, values: Range<usize>) {
        if self.is_gapless && values.start != self.all.start + self.values {
            self.is_gapless = false;
            self.indices[..self.values]
                .iter_mut()
                .zip(self.all.start..)
                .for_each(|(out, own)| *out = own as u32);
        }
        if !self.is_gapless {
            self.indices[self.values..]
                .iter_mut()
                .zip(values.clone())
                .for_each(|(out, own)| *out = own as u32);
        }
        self.values += values.len();
    }

    unsafe fn visit(&mut self, nodes: &[Node], elements: Range<usize>, definition: u8, depth: u8) {
        let (node, mut done) = (&nodes[0], elements.start);
        if node.is_optional == 0 || node.validity == 0 {
            // SAFETY: the elements are the caller's.
            return unsafe { self.visit_valid(nodes, elements, definition, depth) };
        }
        let (first_bit, len) = (node.validity + elements.start, elements.len());
        // SAFETY: the bitmap has a bit for each element, and the runs are among those.
        unsafe {
            let bytes = array(first_bit / 8, (first_bit % 8 + len).div_ceil(8));
            for (start, end) in BitSliceIterator::new(bytes, first_bit % 8, len) {
                self.push(elements.start + start - done, definition, depth);
                done = elements.start + end;
                self.visit_valid(nodes, elements.start + start..done, definition, depth);
            }
        }
        self.push(elements.end - done, definition, depth);
    }

    /// `definition` is still the level of a null.
    unsafe fn visit_valid(
        &mut self,
        nodes: &[Node],
        elements: Range<usize>,
        definition: u8,
        depth: u8,
    ) {
        let (node, below, task) = (&nodes[0], &nodes[1..], self.task);
        let valid = definition + node.is_optional as u8;
        // SAFETY: a list's offsets give its items, a struct's fields have its elements, and a
        // dictionary array has a key for each.
        unsafe {
            if node.offsets != 0 {
                for element in elements {
                    let items = node.offset(element)..node.offset(element + 1);
                    match items.is_empty() {
                        true => self.push(1, valid, depth),
                        false => self.visit(below, items, valid + 1, depth + 1),
                    }
                    self.next_repetition = depth;
                }
            } else if !below.is_empty() {
                self.visit(below, elements, valid, depth);
            } else if task.leaf.storing == Storing::NOTHING {
                self.has_stray_null |= node.is_optional == 0;
                self.push(elements.len(), definition, depth);
            } else if task.keys == 0 {
                self.push(elements.len(), valid, depth);
                self.add_values(elements);
            } else {
                let (codes, width) = (
                    array::<u32>(task.key_codes, task.key_count as usize),
                    task.key_width as usize,
                );
                for key in
                    array(task.keys + elements.start * width, elements.len() * width).chunks(width)
                {
                    let code = codes.get(little_endian(key) as usize).copied().unwrap_or(NONE);
                    self.has_stray_null |= code == NONE && node.is_optional == 0;
                    self.push(1, if code == NONE { definition } else { valid }, depth);
                    self.indices[self.values] = code;
                    self.values += usize::from(code != NONE);
                }
            }
        }
    }
}

impl Node {
    unsafe fn offset(&self, element: usize) -> usize {
        // SAFETY: the caller's element is within the list, or the one after its last.
        unsafe { load_offset(self.offsets, self.offset_width, self.first_offset, element) }
    }
}

impl EncodeLevels {
    /// # Safety
    /// As for [`Task::run_on_cpu`].
    unsafe fn write_levels(&mut self) {
        let rows = self.first_row as usize..(self.first_row + self.rows) as usize;
        // SAFETY: a page has no more entries than elements at all depths, so each page's part of
        // the arrays ends where the next one's begins.
        unsafe {
            let nodes: &[Node] = array(self.nodes, self.node_count as usize);
            let (mut all, mut room) = (rows.clone(), rows.clone());
            for list in nodes.iter().filter(|node| node.offsets != 0) {
                all = list.offset(all.start)..list.offset(all.end);
                room = room.start + all.start..room.end + all.end;
            }
            let own_part = |all: usize, offset: usize| if all == 0 { 0 } else { all + offset };
            self.definitions = own_part(self.definitions, room.start);
            self.repetitions = own_part(self.repetitions, room.start);
            let indices = own_part(self.values.indices, 4 * all.start);
            let levels = |address| array_mut(address, if address == 0 { 0 } else { room.len() });
            let mut walk = Walk {
                task: self,
                definitions: levels(self.definitions),
                repetitions: levels(self.repetitions),
                indices: array_mut(indices, if indices == 0 { 0 } else { all.len() }),
                entries: 0,
                next_repetition: 0,
                all: all.clone(),
                values: 0,
                is_gapless: self.keys == 0,
                has_stray_null: false,
            };
            walk.visit(nodes, rows, 0, 0);
            let Walk { entries, values, is_gapless, has_stray_null, .. } = walk;
            self.entries = entries as u32;
            self.values = match is_gapless {
                true => Selection::of_range(all.start..all.start + values),
                false => Selection { indices, first: 0, count: values as u32 },
            };
            if has_stray_null {
                self.fault = Fault::UNEXPECTED_NULL;
            }
        }
    }
}

impl Task for EncodeLevels {
    unsafe fn run_on_cpu(&mut self) {
        // SAFETY: the caller vouches for the task's addresses, and the walk selects values of the leaf.
        unsafe {
            self.write_levels();
            let (leaf, values) = (&self.leaf, self.values);
            if leaf.storing == Storing::STRINGS {
                let offset = |index| load_offset(leaf.offsets, leaf.width, 0, index as usize);
                self.string_bytes = match values.indices {
                    0 => offset(values.first + values.count) - offset(values.first),
                    _ => values.iter().map(|index| leaf.bytes(index).len()).sum(),
                };
            }
            let is_outside = |own: &[u8]| {
                compare_decimals(own, &self.least_decimal[..own.len()]).is_lt()
                    || compare_decimals(own, &self.greatest_decimal[..own.len()]).is_gt()
            };
            if self.checks_decimals != 0 && values.iter().any(|index| is_outside(leaf.bytes(index)))
            {
                self.fault = Fault::BAD_DECIMAL;
            }
            self.bounds = find_bounds(leaf, self.order, values);
        }
    }
}
