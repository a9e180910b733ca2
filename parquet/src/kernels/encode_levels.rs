//! Computes a page's repetition and definition levels from the Arrow arrays above its leaf. It also
//! lists the page's non-null values, and finds their size and bounds.

use std::ops::Range;

use arrow_buffer::bit_iterator::BitSliceIterator;
use bytemuck::{Pod, Zeroable};

pub(crate) use super::encode_bounds::{Bound, Order};
use super::encode_bounds::{compare_decimals, find_bounds};
use super::leaf::{Leaf, Selection, ToPhysical, load_offset};
use super::task_error::TaskError;
use super::{NONE, Task, array, array_mut, little_endian};

/// One of the nested arrays on the path from a column to a leaf.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(crate) struct Node {
    /// The bit address of its validity bitmap: eight times a byte's address, plus the bit.
    pub(crate) validity: usize,
    /// Zero unless it is a list.
    pub(crate) offsets: usize,
    pub(crate) first_offset: usize,
    /// For a list on a GPU, 4 bytes of scratch for each element.
    pub(crate) ends: usize,
    pub(crate) offset_width: u32,
    pub(crate) is_optional: u32,
}

/// The task for one page. All the pages of a leaf share its arrays of levels and indices, and each
/// task moves its addresses to its own part.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct EncodeLevels {
    pub(crate) leaf: Leaf,
    /// An array of `node_count` [`Node`]s, of which the last is the leaf.
    pub(crate) nodes: usize,
    /// Room for a byte for each element at each depth, if the column has such levels.
    pub(crate) definitions: usize,
    pub(crate) repetitions: usize,
    /// On input, `indices` has room for an index for each of the leaf's elements, if it has levels
    /// or keys. On output, it selects the page's non-null values.
    pub(crate) values: Selection,
    /// For an Arrow dictionary array, its keys, and a table of `key_count` that maps each key to an
    /// index in the leaf or to `NONE`.
    pub(crate) keys: usize,
    pub(crate) key_codes: usize,
    pub(crate) key_width: u32,
    pub(crate) key_count: u32,
    pub(crate) node_count: u32,
    pub(crate) first_row: u32,
    pub(crate) rows: u32,
    pub(crate) order: Order,
    /// The range that `checks_decimals` enforces, little-endian and of the leaf's width.
    pub(crate) min_decimal: [u8; 32],
    pub(crate) max_decimal: [u8; 32],
    pub(crate) string_bytes: usize,
    pub(crate) checks_decimals: u32,
    pub(crate) entries: u32,
    pub(crate) error: TaskError,
    pub(crate) padding: u32,
    pub(crate) bounds: [Bound; 2],
}

/// Walks down the nodes by ranges of elements, and appends their levels and the values' indices.
struct LevelWriter<'a> {
    task: &'a EncodeLevels,
    definitions: &'a mut [u8],
    repetitions: &'a mut [u8],
    indices: &'a mut [u32],
    entries: usize,
    /// The repetition level of the next entry, which starts a row or a list item.
    next_repetition: u8,
    /// The leaf's elements in the page.
    elements: Range<usize>,
    values: usize,
    /// Whether the values so far are a prefix of `elements`, and so not yet listed in `indices`.
    is_gapless: bool,
    has_unexpected_null: bool,
}

impl LevelWriter<'_> {
    /// Appends the entries of `count` consecutive elements at one depth.
    fn push(&mut self, count: usize, definition: u8, depth: u8) {
        let range = self.entries..self.entries + count;
        if let Some(levels) = self.definitions.get_mut(range.clone()) {
            levels.fill(definition);
        }
        if let Some([first, rest @ ..]) = self.repetitions.get_mut(range.clone()) {
            *first = std::mem::replace(&mut self.next_repetition, depth);
            rest.fill(depth);
        }
        self.entries = range.end;
    }

    fn add_values(&mut self, values: Range<usize>) {
        if self.is_gapless && values.start != self.elements.start + self.values {
            self.is_gapless = false;
            let listed = self.indices[..self.values].iter_mut().zip(self.elements.start..);
            listed.for_each(|(out, index)| *out = index as u32);
        }
        if !self.is_gapless {
            let listed = self.indices[self.values..].iter_mut().zip(values.clone());
            listed.for_each(|(out, index)| *out = index as u32);
        }
        self.values += values.len();
    }

    /// Appends the entries of some elements of `nodes[0]`, and of everything below them.
    ///
    /// # Safety
    /// The task's nodes and keys must be valid arrays in host memory, and `elements` must be within
    /// `nodes[0]`.
    unsafe fn visit(&mut self, nodes: &[Node], elements: Range<usize>, definition: u8, depth: u8) {
        let (node, mut done) = (&nodes[0], elements.start);
        if node.is_optional == 0 || node.validity == 0 {
            // SAFETY: `visit_valid` needs elements within `nodes[0]`, which this function requires.
            return unsafe { self.visit_valid(nodes, elements, definition, depth) };
        }
        let (first_bit, len) = (node.validity + elements.start, elements.len());
        // SAFETY: the bitmap has a bit for each element of the node, so it covers `elements`. Each
        // run given to `visit_valid` is part of `elements`.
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

    /// Like [`LevelWriter::visit`], for non-null elements. `definition` is still the level of a
    /// null.
    ///
    /// # Safety
    /// The task's nodes and keys must be valid arrays in host memory, and `elements` must be within
    /// `nodes[0]`.
    unsafe fn visit_valid(
        &mut self,
        nodes: &[Node],
        elements: Range<usize>,
        definition: u8,
        depth: u8,
    ) {
        let (node, below, task) = (&nodes[0], &nodes[1..], self.task);
        let valid = definition + node.is_optional as u8;
        // SAFETY: each access must stay within its array. In valid Arrow data a list has an offset
        // for each element and one more, those lie within its items, a struct's fields have all its
        // elements, and a dictionary array has a key for each. `key_codes` has `key_count` entries.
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
            } else if task.leaf.conversion == ToPhysical::NOTHING {
                self.has_unexpected_null |= node.is_optional == 0;
                self.push(elements.len(), definition, depth);
            } else if task.keys == 0 {
                self.push(elements.len(), valid, depth);
                self.add_values(elements);
            } else {
                let codes = array::<u32>(task.key_codes, task.key_count as usize);
                let width = task.key_width as usize;
                let keys = array(task.keys + elements.start * width, elements.len() * width);
                for key in keys.chunks(width) {
                    let code = codes.get(little_endian(key) as usize).copied().unwrap_or(NONE);
                    self.has_unexpected_null |= code == NONE && node.is_optional == 0;
                    self.push(1, if code == NONE { definition } else { valid }, depth);
                    self.indices[self.values] = code;
                    self.values += usize::from(code != NONE);
                }
            }
        }
    }
}

impl Node {
    /// # Safety
    /// The node must be a list in host memory, and `element` at most its length.
    unsafe fn offset(&self, element: usize) -> usize {
        // SAFETY: `load_offset` needs an index of at most the list's length, which this function
        // requires.
        unsafe { load_offset(self.offsets, self.offset_width, self.first_offset, element) }
    }
}

impl EncodeLevels {
    /// Writes the page's levels and indices, and sets `entries` and `values`.
    ///
    /// # Safety
    /// The task's arrays must be host memory of the sizes that its fields document, and its rows
    /// must be within the first node.
    unsafe fn write_levels(&mut self) {
        let rows = self.first_row as usize..(self.first_row + self.rows) as usize;
        // SAFETY: each page's slices must be within the shared arrays, and not overlap another
        // page's. `part` sums the page's element ranges at all depths, so it ends where the next
        // page's begins, and the arrays have a byte for each element at each depth. `indices` is
        // split in the same way by the leaf's elements.
        unsafe {
            let nodes: &[Node] = array(self.nodes, self.node_count as usize);
            let (mut elements, mut part) = (rows.clone(), rows.clone());
            for list in nodes.iter().filter(|node| node.offsets != 0) {
                elements = list.offset(elements.start)..list.offset(elements.end);
                part = part.start + elements.start..part.end + elements.end;
            }
            let offset_by = |base: usize, offset: usize| if base == 0 { 0 } else { base + offset };
            self.definitions = offset_by(self.definitions, part.start);
            self.repetitions = offset_by(self.repetitions, part.start);
            let indices = offset_by(self.values.indices, 4 * elements.start);
            let levels = |address| array_mut(address, if address == 0 { 0 } else { part.len() });
            let mut writer = LevelWriter {
                task: self,
                definitions: levels(self.definitions),
                repetitions: levels(self.repetitions),
                indices: array_mut(indices, if indices == 0 { 0 } else { elements.len() }),
                entries: 0,
                next_repetition: 0,
                elements: elements.clone(),
                values: 0,
                is_gapless: self.keys == 0,
                has_unexpected_null: false,
            };
            writer.visit(nodes, rows, 0, 0);
            let LevelWriter { entries, values, is_gapless, has_unexpected_null, .. } = writer;
            self.entries = entries as u32;
            self.values = match is_gapless {
                true => Selection::of_range(elements.start..elements.start + values),
                false => Selection { indices, first: 0, count: values as u32 },
            };
            if has_unexpected_null {
                self.error = TaskError::UNEXPECTED_NULL;
            }
        }
    }
}

impl Task for EncodeLevels {
    unsafe fn run_on_cpu(&mut self) {
        // SAFETY: `write_levels` needs the task's arrays, which `run_on_cpu` requires. The rest
        // needs indices within the leaf, and `write_levels` selects only such.
        unsafe {
            self.write_levels();
            let (leaf, values) = (&self.leaf, self.values);
            if leaf.conversion == ToPhysical::STRINGS {
                let offset = |index| load_offset(leaf.offsets, leaf.width, 0, index as usize);
                self.string_bytes = match values.indices {
                    0 => offset(values.first + values.count) - offset(values.first),
                    _ => values.iter().map(|index| leaf.bytes(index).len()).sum(),
                };
            }
            let is_outside = |value: &[u8]| {
                compare_decimals(value, &self.min_decimal[..value.len()]).is_lt()
                    || compare_decimals(value, &self.max_decimal[..value.len()]).is_gt()
            };
            if self.checks_decimals != 0 && values.iter().any(|index| is_outside(leaf.bytes(index)))
            {
                self.error = TaskError::BAD_DECIMAL;
            }
            self.bounds = find_bounds(leaf, self.order, values);
        }
    }
}
