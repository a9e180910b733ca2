//! Reads Arrow arrays of any type, guided by their nodes.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, downcast_run_array};
use arrow_data::{ArrayData, ByteView};
use arrow_schema::DataType;

use crate::dictionary::Remaps;
use crate::layout::{Layout, Node, Shape};

/// The longest value that a view holds in itself.
pub(super) const INLINE_BYTES: usize = 12;

/// An array and its layout node. The data must be from [`Array::to_data`], which slices the
/// children of a sliced struct, fixed-size list or sparse union.
#[derive(Clone, Copy)]
pub(crate) struct SourceArray<'a> {
    pub(crate) layout: &'a Layout,
    pub(crate) node: &'a Node,
    pub(crate) data: &'a ArrayData,
}

impl<'a> SourceArray<'a> {
    /// The bytes of the fixed-width entries `range` in one of the array's Arrow buffers.
    pub(super) fn entries(self, buffer: usize, width: usize, range: Range<usize>) -> &'a [u8] {
        &self.data.buffers()[buffer][(self.data.offset() + range.start) * width..]
            [..range.len() * width]
    }

    /// Reads an offset, a size, a type id or an index.
    #[inline]
    pub(super) fn integer(self, buffer: usize, width: usize, index: usize) -> usize {
        unsigned(self.entries(buffer, width, index..index + 1))
    }

    /// The bytes or items that `range` of a string or list array covers.
    pub(super) fn child_range(self, width: usize, range: Range<usize>) -> Range<usize> {
        self.integer(0, width, range.start)..self.integer(0, width, range.end)
    }

    /// The items of one list view, with none for a null.
    pub(super) fn list_view_items(self, width: usize, index: usize) -> Range<usize> {
        let first = self.integer(0, width, index);
        if self.data.is_null(index) { 0..0 } else { first..first + self.integer(1, width, index) }
    }

    /// The index of the field that a union's element belongs to.
    pub(super) fn union_field(self, index: usize) -> usize {
        self.node.field_of(self.integer(0, 1, index) as u8).expect("the array is valid")
    }

    /// The values of a string view array, with nothing for a null.
    pub(super) fn strings(self, range: Range<usize>) -> impl Iterator<Item = &'a [u8]> {
        let (data, views) = (self.data, self.data.buffer::<u128>(0));
        range.map(move |index| match ByteView::from(views[index]) {
            _ if data.is_null(index) => &[],
            ByteView { length, .. } if length as usize <= INLINE_BYTES => {
                &bytemuck::bytes_of(&views[index])[4..][..length as usize]
            }
            ByteView { length, buffer_index, offset, .. } => {
                &data.buffers()[1 + buffer_index as usize][offset as usize..][..length as usize]
            }
        })
    }

    fn child(self, index: usize) -> Self {
        let skip = usize::from(matches!(self.node.shape, Shape::RunEnds(_)));
        let (node, data) = (&self.node.children()[index], &self.data.child_data()[skip + index]);
        SourceArray { node, data, ..self }
    }

    /// Calls `visit(child, items, repeats)` for each contiguous range of a child that `range`
    /// covers. Only run-end encoding has more than one repeat.
    pub(super) fn for_each_child(
        self,
        range: Range<usize>,
        visit: &mut dyn FnMut(SourceArray<'a>, Range<usize>, usize),
    ) {
        match &self.node.shape {
            Shape::List { offsets, .. } => {
                visit(self.child(0), self.child_range(self.layout.width(*offsets), range), 1)
            }
            Shape::FixedList { size, .. } => {
                visit(self.child(0), range.start * size..range.end * size, 1)
            }
            Shape::ListView { offsets, .. } => {
                let width = self.layout.width(*offsets);
                range.for_each(|index| visit(self.child(0), self.list_view_items(width, index), 1))
            }
            Shape::Struct(fields) | Shape::SparseUnion { fields, .. } => {
                (0..fields.len()).for_each(|field| visit(self.child(field), range.clone(), 1))
            }
            Shape::DenseUnion { .. } => range.for_each(|index| {
                let item = self.integer(1, 4, index);
                visit(self.child(self.union_field(index)), item..item + 1, 1)
            }),
            Shape::RunEnds(_) => {
                self.for_each_run(range, |run, repeats| visit(self.child(0), run..run + 1, repeats))
            }
            _ => {}
        }
    }

    fn for_each_run(self, range: Range<usize>, mut visit: impl FnMut(usize, usize)) {
        let ends = SourceArray { data: &self.data.child_data()[0], ..self };
        let width = ends.data.data_type().primitive_width().expect("run ends are integers");
        let (mut at, end) = (self.data.offset() + range.start, self.data.offset() + range.end);
        let (mut run, mut past) = (0, ends.data.len());
        while run < past {
            let middle = run.midpoint(past);
            if ends.integer(0, width, middle) <= at { run = middle + 1 } else { past = middle }
        }
        while at < end {
            let next = ends.integer(0, width, run).min(end);
            visit(run, next - at);
            (run, at) = (run + 1, next);
        }
    }

    /// Adds what `repeats` copies of `range` hold to the counts of the sections below its own.
    pub(crate) fn measure(self, range: Range<usize>, repeats: usize, counts: &mut [usize]) {
        let add = |count: &mut usize, more: usize| {
            *count = count.saturating_add(more.saturating_mul(repeats))
        };
        match self.node.shape {
            Shape::Bytes { offsets, bytes } => add(
                &mut counts[self.layout.section_of(bytes)],
                self.child_range(self.layout.width(offsets), range).len(),
            ),
            Shape::Views { bytes, .. } => add(
                &mut counts[self.layout.section_of(bytes)],
                self.strings(range).map(<[u8]>::len).sum(),
            ),
            _ => self.for_each_child(range, &mut |child, items, times| {
                if child.node.section != self.node.section {
                    add(&mut counts[child.node.section], items.len());
                }
                child.measure(items, repeats.saturating_mul(times), counts)
            }),
        }
    }

    /// Appends an element's serialized value. Two elements get the same bytes only if they are
    /// equal, whatever lies under their nulls.
    pub(crate) fn serialize(self, index: usize, remaps: &Remaps, out: &mut Vec<u8>) {
        /// Ends a nested value. No element starts with this byte.
        const END: u8 = 2;
        out.push(self.data.is_valid(index).into());
        let (layout, element) = (self.layout, index..index + 1);
        let mut string = |bytes: &[u8]| out.extend(bytes.len().to_le_bytes().iter().chain(bytes));
        match self.node.shape {
            _ if self.data.is_null(index) => {}
            Shape::Bits(_) => {
                let bit = self.data.offset() + index;
                out.push(self.data.buffers()[0][bit / 8] >> (bit % 8) & 1)
            }
            Shape::Values(buffer) => out.extend(self.entries(0, layout.width(buffer), element)),
            Shape::Bytes { offsets, .. } => {
                string(&self.data.buffers()[1][self.child_range(layout.width(offsets), element)])
            }
            Shape::Views { .. } => self.strings(element).for_each(string),
            Shape::Dictionary { indices, dict_id } => {
                let entry = self.integer(0, layout.width(indices), index);
                out.extend(remaps.of(dict_id).map_or(entry, |remap| remap.get(entry)).to_le_bytes())
            }
            Shape::SparseUnion { .. } => {
                out.push(self.integer(0, 1, index) as u8);
                self.child(self.union_field(index)).serialize(index, remaps, out)
            }
            _ => {
                if let Shape::DenseUnion { .. } = self.node.shape {
                    out.push(self.integer(0, 1, index) as u8);
                }
                self.for_each_child(element, &mut |child, items, _| {
                    items.for_each(|item| child.serialize(item, remaps, out))
                });
                out.push(END);
            }
        }
    }
}

/// A little-endian integer of 1, 2, 4 or 8 bytes.
#[inline]
pub(crate) fn unsigned(bytes: &[u8]) -> usize {
    match *bytes {
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]) as usize,
        [a, b, c, d, e, f, g, h] => usize::from_le_bytes([a, b, c, d, e, f, g, h]),
        _ => bytes.iter().rfold(0, |value, &byte| value << 8 | usize::from(byte)),
    }
}

/// Adds the values of an array's dictionaries, in the order of [`Layout::dictionaries`].
pub(super) fn find_dictionaries(array: &dyn Array, out: &mut Vec<ArrayRef>) {
    use DataType::*;
    let mut within = |child: &dyn Array| find_dictionaries(child, out);
    match array.data_type() {
        Dictionary(..) => out.push(array.as_any_dictionary().values().clone()),
        List(_) => within(array.as_list::<i32>().values()),
        LargeList(_) => within(array.as_list::<i64>().values()),
        ListView(_) => within(array.as_list_view::<i32>().values()),
        LargeListView(_) => within(array.as_list_view::<i64>().values()),
        FixedSizeList(..) => within(array.as_fixed_size_list().values()),
        Map(..) => within(array.as_map().entries()),
        Struct(_) => array.as_struct().columns().iter().for_each(|child| within(child)),
        Union(fields, _) => fields.iter().for_each(|(id, _)| within(array.as_union().child(id))),
        RunEndEncoded(..) => downcast_run_array!(array => within(array.values()), _ => {}),
        _ => {}
    }
}
