//! Copies rows of Arrow arrays into column buffers in host memory.

use std::ops::Range;

use arrow_buffer::bit_mask::set_bits;
use gpushuffle_memory::{Buffer, Context};

use super::BUFFER_ALIGNMENT;
use super::arrays::SourceArray;
use super::view::TableView;
use crate::Result;
use crate::dictionary::Remaps;
use crate::layout::{BufferId, BufferKind, Layout, ROWS, Shape};

/// Growable column buffers in one host allocation. Those that are never reserved take no memory.
pub(crate) struct TableBuilder {
    allocation: Option<Buffer>,
    /// The range of the allocation that each buffer has.
    regions: Vec<Range<usize>>,
    /// The element count of each buffer.
    lens: Vec<usize>,
    /// The element count of each section. The caller must set that of the rows.
    pub(crate) counts: Vec<usize>,
}

impl TableBuilder {
    pub(crate) fn new(layout: &Layout) -> Self {
        TableBuilder {
            allocation: None,
            regions: vec![0..0; layout.buffers.len()],
            lens: vec![0; layout.buffers.len()],
            counts: vec![0; layout.sections.len()],
        }
    }

    /// Makes room in `buffers` for `more` elements of their sections. Every call must name the same
    /// buffers.
    pub(crate) fn reserve(
        &mut self,
        context: &Context,
        layout: &Layout,
        buffers: impl Iterator<Item = BufferId> + Clone,
        more: &[usize],
    ) -> Result<()> {
        let count = |id: BufferId| self.lens[id].saturating_add(more[layout.section_of(id)]);
        let needed = |id: BufferId| layout.buffer_bytes(id, count(id));
        let is_growing = self.allocation.is_some();
        if is_growing && buffers.clone().all(|id| needed(id) <= self.regions[id].len()) {
            return Ok(());
        }
        let (mut regions, mut end) = (self.regions.clone(), 0usize);
        for buffer in buffers.clone() {
            // Doubling the room makes many small additions take linear time.
            let spare = if is_growing { needed(buffer).max(BUFFER_ALIGNMENT) } else { 0 };
            let bytes = needed(buffer).saturating_add(spare).min(isize::MAX as usize);
            regions[buffer] = end..end.saturating_add(bytes.next_multiple_of(BUFFER_ALIGNMENT));
            end = regions[buffer].end;
        }
        let mut allocation = context.allocate_host(end)?;
        let bytes = allocation.as_mut_slice().expect("it is host memory");
        for buffer in buffers {
            let region = &mut bytes[regions[buffer].clone()];
            match layout.kind(buffer) {
                BufferKind::Bits => region.fill(0),
                BufferKind::Offsets { width, .. } => region[..width].fill(0),
                BufferKind::Values { .. } => {}
            }
            if is_growing {
                let used = layout.buffer_bytes(buffer, self.lens[buffer]);
                region[..used].copy_from_slice(&self.region(buffer)[..used]);
            }
        }
        (self.allocation, self.regions) = (Some(allocation), regions);
        Ok(())
    }

    /// Copies elements that room has been reserved for, and translates their dictionary indices.
    pub(crate) fn append(&mut self, source: SourceArray<'_>, range: Range<usize>, remaps: &Remaps) {
        let SourceArray { layout, node, data } = source;
        if let Some(buffer) = node.validity {
            let bits = data.nulls().map(|nulls| (nulls.validity(), nulls.offset()));
            self.push_bits(buffer, bits, range.clone());
        }
        let each = range.clone();
        match &node.shape {
            Shape::Empty | Shape::Struct(_) | Shape::RunEnds(_) => {}
            Shape::Bits(buffer) => {
                self.push_bits(*buffer, Some((&data.buffers()[0], data.offset())), each)
            }
            Shape::Values(buffer) | Shape::SparseUnion { type_ids: buffer, .. } => {
                self.push_values(source, *buffer, each);
            }
            Shape::Dictionary { indices, dict_id } => {
                let copied = self.push_values(source, *indices, each);
                if let Some(remap) = remaps.of(*dict_id) {
                    remap.apply(copied, layout.width(*indices));
                }
            }
            Shape::Bytes { offsets, .. } | Shape::List { offsets, .. } => {
                let width = layout.width(*offsets);
                let lengths = each.map(|index| source.child_range(width, index..index + 1).len());
                self.push_lengths(layout, *offsets, lengths);
                if let Shape::Bytes { bytes, .. } = node.shape {
                    let strings = &data.buffers()[1][source.child_range(width, range.clone())];
                    self.push_strings(bytes, [strings]);
                }
            }
            Shape::Views { offsets, bytes } => {
                self.push_lengths(layout, *offsets, source.strings(each.clone()).map(<[u8]>::len));
                self.push_strings(*bytes, source.strings(each));
            }
            Shape::FixedList { offsets, size, .. } => {
                self.push_lengths(layout, *offsets, each.map(|_| *size))
            }
            Shape::ListView { offsets, .. } => {
                let lengths =
                    each.map(|index| source.list_view_items(layout.width(*offsets), index).len());
                self.push_lengths(layout, *offsets, lengths)
            }
            Shape::DenseUnion { type_ids, offsets, .. } => {
                self.push_values(source, *type_ids, each.clone());
                for (field, buffer) in offsets.iter().enumerate() {
                    let lengths =
                        each.clone().map(|index| (source.union_field(index) == field).into());
                    self.push_lengths(layout, *buffer, lengths);
                }
            }
        }
        source.for_each_child(range, &mut |child, items, repeats| {
            (0..repeats).for_each(|_| self.append(child, items.clone(), remaps))
        });
    }

    /// Where the buffers are until the next [`TableBuilder::reserve`].
    pub(crate) fn view(&self, layout: &Layout) -> TableView {
        let bases = layout.buffer_ids().map(|buffer| Some(self.base(layout, buffer))).collect();
        let ranges = self.counts.iter().map(|&count| 0..count).collect();
        TableView { ranges, bases, has_narrow_offsets: false }
    }

    pub(super) fn base(&self, layout: &Layout, buffer: BufferId) -> usize {
        let address =
            self.allocation.as_ref().map_or(0, Buffer::address) + self.regions[buffer].start;
        if layout.kind(buffer) == BufferKind::Bits { 8 * address } else { address }
    }

    pub(crate) fn rows(&self) -> usize {
        self.counts[ROWS]
    }

    /// Copies the rows into a builder with no spare room.
    pub(crate) fn copy(&self, context: &Context, layout: &Layout) -> Result<TableBuilder> {
        let mut copy = TableBuilder::new(layout);
        copy.reserve(context, layout, layout.buffer_ids(), &self.counts)?;
        for buffer in layout.buffer_ids().filter(|&buffer| self.lens[buffer] > 0) {
            let used = layout.buffer_bytes(buffer, self.lens[buffer]);
            copy.region_mut(buffer)[..used].copy_from_slice(&self.region(buffer)[..used]);
        }
        Ok(TableBuilder { lens: self.lens.clone(), counts: self.counts.clone(), ..copy })
    }

    fn region(&self, buffer: BufferId) -> &[u8] {
        let bytes = self.allocation.as_ref().and_then(Buffer::as_slice);
        &bytes.expect("room has been reserved")[self.regions[buffer].clone()]
    }

    fn region_mut(&mut self, buffer: BufferId) -> &mut [u8] {
        let bytes = self.allocation.as_mut().and_then(Buffer::as_mut_slice);
        &mut bytes.expect("room has been reserved")[self.regions[buffer].clone()]
    }

    /// Appends `range` of a bitmap and its offset, or ones if there is no bitmap.
    fn push_bits(&mut self, buffer: BufferId, bits: Option<(&[u8], usize)>, range: Range<usize>) {
        const ONES: [u8; 512] = [u8::MAX; 512];
        let first = self.lens[buffer];
        self.lens[buffer] += range.len();
        let region = self.region_mut(buffer);
        match bits {
            Some((bits, offset)) => {
                _ = set_bits(region, bits, first, offset + range.start, range.len())
            }
            None => (0..range.len()).step_by(8 * ONES.len()).for_each(|done| {
                set_bits(region, &ONES, first + done, 0, (range.len() - done).min(8 * ONES.len()));
            }),
        }
    }

    /// Appends fixed-width values, and returns the appended bytes.
    fn push_values(&mut self, source: SourceArray, id: BufferId, range: Range<usize>) -> &mut [u8] {
        let (width, first) = (source.layout.width(id), self.lens[id]);
        self.lens[id] += range.len();
        let copy = &mut self.region_mut(id)[first * width..][..range.len() * width];
        copy.copy_from_slice(source.entries(0, width, range));
        copy
    }

    fn push_strings<'a>(&mut self, buffer: BufferId, strings: impl IntoIterator<Item = &'a [u8]>) {
        let mut end = self.lens[buffer];
        let region = self.region_mut(buffer);
        for string in strings {
            region[end..end + string.len()].copy_from_slice(string);
            end += string.len();
        }
        self.lens[buffer] = end;
    }

    fn push_lengths(
        &mut self,
        layout: &Layout,
        buffer: BufferId,
        lengths: impl Iterator<Item = usize>,
    ) {
        let (width, child) = layout.offsets(buffer);
        let (mut len, mut end) = (self.lens[buffer], self.counts[child]);
        let region = self.region_mut(buffer);
        for length in lengths {
            (len, end) = (len + 1, end + length);
            match width {
                4 => region[4 * len..][..4].copy_from_slice(&(end as u32).to_le_bytes()),
                _ => region[8 * len..][..8].copy_from_slice(&end.to_le_bytes()),
            }
        }
        (self.lens[buffer], self.counts[child]) = (len, end);
    }
}
