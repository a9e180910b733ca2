//! Describes where a table's column buffers are, without owning them.

use std::ops::Range;

use gpushuffle_memory::{Context, Stream};

use crate::layout::{BufferId, BufferKind, Geometry, Layout, ROWS};
use crate::{Result, cuda};

#[derive(Clone, Debug)]
pub(crate) struct TableView {
    /// The elements of each section that belong to the table. Offsets use the same numbering.
    pub(crate) ranges: Vec<Range<usize>>,
    /// Each buffer's base address: where element 0 is, or would be in a slice, so arithmetic on it
    /// may wrap. For a bitmap it is a bit address. A validity buffer without nulls may have none.
    pub(crate) bases: Vec<Option<usize>>,
    /// Whether every offset takes 4 bytes, as in a part, whatever the type says.
    pub(crate) has_narrow_offsets: bool,
}

impl TableView {
    /// A view without elements or buffers, to be filled in.
    pub(crate) fn empty(layout: &Layout) -> Self {
        TableView {
            ranges: vec![0..0; layout.sections.len()],
            bases: vec![None; layout.buffers.len()],
            has_narrow_offsets: false,
        }
    }

    /// The part that starts at `address`.
    pub(crate) fn of_part(layout: &Layout, address: usize, counts: &[usize]) -> Self {
        let view = Self::contiguous(layout, &layout.packed, address, counts);
        TableView { has_narrow_offsets: true, ..view }
    }

    /// The unpacked table that starts at `address`.
    pub(crate) fn of_table(layout: &Layout, address: usize, counts: &[usize]) -> Self {
        Self::contiguous(layout, &layout.unpacked, address, counts)
    }

    fn contiguous(layout: &Layout, geometry: &Geometry, address: usize, counts: &[usize]) -> Self {
        let mut bases = vec![None; layout.buffers.len()];
        let mut start = address + geometry.header_bytes;
        for (id, section) in layout.sections.iter().enumerate() {
            for &buffer in &section.buffers {
                let address =
                    start + geometry.positions[buffer].at(geometry.extent(id, counts[id]));
                let is_bits = layout.kind(buffer) == BufferKind::Bits;
                bases[buffer] = Some(if is_bits { address * 8 } else { address });
            }
            start += geometry.section_bytes(id, counts[id]);
        }
        let ranges = counts.iter().map(|&count| 0..count).collect();
        TableView { ranges, bases, has_narrow_offsets: false }
    }

    pub(crate) fn rows(&self) -> usize {
        self.ranges[ROWS].len()
    }

    pub(crate) fn counts(&self) -> Vec<usize> {
        self.ranges.iter().map(Range::len).collect()
    }

    /// The address of the buffer's first element in the table. For a bitmap it is a bit address.
    pub(crate) fn start(&self, layout: &Layout, buffer: BufferId) -> Option<usize> {
        let first = self.ranges[layout.section_of(buffer)].start;
        Some(self.bases[buffer]?.wrapping_add(first * self.stride(layout, buffer)))
    }

    /// The distance between a buffer's elements: in bytes, or one bit for a bitmap.
    pub(crate) fn stride(&self, layout: &Layout, buffer: BufferId) -> usize {
        match layout.kind(buffer) {
            BufferKind::Offsets { .. } if self.has_narrow_offsets => 4,
            BufferKind::Values { width } | BufferKind::Offsets { width, .. } => width,
            BufferKind::Bits => 1,
        }
    }

    /// The addresses of the bytes that hold the table's elements of a buffer.
    pub(crate) fn bytes(&self, layout: &Layout, buffer: BufferId) -> Option<Range<usize>> {
        let start = self.start(layout, buffer)?;
        let count = self.ranges[layout.section_of(buffer)].len();
        Some(match layout.kind(buffer) {
            BufferKind::Values { width } => start..start + count * width,
            BufferKind::Offsets { .. } => start..start + (count + 1) * self.stride(layout, buffer),
            BufferKind::Bits if count == 0 => start / 8..start / 8,
            BufferKind::Bits => start / 8..(start + count).div_ceil(8),
        })
    }

    /// Points the view at a copy of a buffer, which is `distance` bytes further on.
    pub(crate) fn relocate(&mut self, layout: &Layout, buffer: BufferId, distance: usize) {
        let scale = if layout.kind(buffer) == BufferKind::Bits { 8 } else { 1 };
        if let Some(base) = &mut self.bases[buffer] {
            *base = base.wrapping_add(distance.wrapping_mul(scale));
        }
    }

    /// A view of some of the rows. This reads two offsets of each child section, and waits for
    /// them.
    ///
    /// # Safety
    /// The table must be valid, allocated, and ready in the order of `stream`, and `rows` must be
    /// within it.
    pub(crate) unsafe fn slice(
        &self,
        layout: &Layout,
        stream: &Stream,
        rows: Range<usize>,
    ) -> Result<TableView> {
        let mut slice = self.clone();
        if rows.len() == self.rows() {
            return Ok(slice);
        }
        let first = self.ranges[ROWS].start;
        slice.ranges[ROWS] = first + rows.start..first + rows.end;
        for section in layout.child_sections() {
            let buffer = layout.parent_of(section);
            let width = self.stride(layout, buffer);
            let read = |index: usize| -> Result<usize> {
                let from = self.base(buffer).wrapping_add(index * width);
                let mut offset = 0usize;
                // SAFETY: `index` is a bound of rows within a valid table, so the buffer has this
                // entry. `offset` has room for it, and outlives the `synchronize` below.
                unsafe { stream.copy(&raw mut offset as usize, from, width)? };
                stream.synchronize()?;
                Ok(offset)
            };
            let parent = slice.ranges[layout.section_of(buffer)].clone();
            slice.ranges[section] = read(parent.start)?..read(parent.end)?;
        }
        Ok(slice)
    }

    /// Views of consecutive rows, which end at `ends`. It waits once for each child section.
    ///
    /// # Safety
    /// The table must be valid, allocated, and ready in the order of the context's stream. `ends` must be
    /// in order and within it.
    pub(crate) unsafe fn split(
        &self,
        layout: &Layout,
        context: &Context,
        ends: &[usize],
    ) -> Result<Vec<TableView>> {
        let first = self.ranges[ROWS].start;
        let mut bounds = vec![Vec::new(); layout.sections.len()];
        bounds[ROWS] = [0].iter().chain(ends).map(|row| first + row).collect();
        for section in layout.child_sections() {
            let buffer = layout.parent_of(section);
            let (width, parent) = (self.stride(layout, buffer), &bounds[layout.section_of(buffer)]);
            let entries = parent.iter().map(|index| self.base(buffer).wrapping_add(index * width));
            // SAFETY: each index is a bound of rows within a valid table, so the buffer has its entry.
            bounds[section] = unsafe { read_offsets(context, &Vec::from_iter(entries), width)? };
        }
        let view = |at: usize| {
            let ranges = bounds.iter().map(|bounds| bounds[at]..bounds[at + 1]).collect();
            TableView { ranges, ..self.clone() }
        };
        Ok((0..ends.len()).map(view).collect())
    }

    /// The base address of a buffer that is not a validity bitmap.
    pub(crate) fn base(&self, buffer: BufferId) -> usize {
        self.bases[buffer].expect("only validity can be absent")
    }
}

/// The offset at each address, which has a `width` of 4 or 8 bytes. It waits for the device.
///
/// # Safety
/// Each must be aligned memory of the context's device that is allocated, and ready in the order of its stream.
unsafe fn read_offsets(context: &Context, addresses: &[usize], width: usize) -> Result<Vec<usize>> {
    if !context.device().is_cpu() {
        // SAFETY: the device is a GPU, and the caller guarantees the addresses.
        return unsafe { cuda::gather_offsets(context, addresses, width) };
    }
    context.stream().synchronize()?;
    // SAFETY: on the CPU each is aligned host memory, and the stream has finished writing it.
    let read = |&at: &usize| unsafe {
        if width == 4 { *(at as *const u32) as usize } else { *(at as *const usize) }
    };
    Ok(addresses.iter().map(read).collect())
}
