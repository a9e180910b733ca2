//! Where a table's lanes are, without owning them.

use std::ops::Range;

use gpushuffle_memory::Stream;

use crate::Result;
use crate::layout::{Geometry, LaneId, LaneKind, Layout, ROWS};

#[derive(Clone, Debug)]
pub(crate) struct View {
    /// The elements of each section that belong to the table. Offsets count the same way.
    pub(crate) ranges: Vec<Range<usize>>,
    /// Where element 0 of each lane is or would be, so the sum may wrap: an address, which for
    /// bits counts bits. A validity lane without nulls has none.
    pub(crate) origins: Vec<Option<usize>>,
    /// Whether every offset takes 4 bytes, as in a part, whatever the type says.
    pub(crate) has_narrow_offsets: bool,
}

impl View {
    /// Without elements or lanes, to be filled in.
    pub(crate) fn empty(layout: &Layout) -> Self {
        View {
            ranges: vec![0..0; layout.sections.len()],
            origins: vec![None; layout.lanes.len()],
            has_narrow_offsets: false,
        }
    }

    /// The part that starts at `address`.
    pub(crate) fn of_part(layout: &Layout, address: usize, counts: &[usize]) -> Self {
        View {
            has_narrow_offsets: true,
            ..Self::contiguous(layout, &layout.packed, address, counts)
        }
    }

    /// The unpacked table that starts at `address`.
    pub(crate) fn of_table(layout: &Layout, address: usize, counts: &[usize]) -> Self {
        Self::contiguous(layout, &layout.unpacked, address, counts)
    }

    fn contiguous(layout: &Layout, geometry: &Geometry, address: usize, counts: &[usize]) -> Self {
        let mut origins = vec![None; layout.lanes.len()];
        let mut start = address + geometry.header_bytes;
        for (id, section) in layout.sections.iter().enumerate() {
            for &lane in &section.lanes {
                let address = start + geometry.positions[lane].at(geometry.extent(id, counts[id]));
                let is_bits = layout.lanes[lane].kind == LaneKind::Bits;
                origins[lane] = Some(if is_bits { address * 8 } else { address });
            }
            start += geometry.section_bytes(id, counts[id]);
        }
        let ranges = counts.iter().map(|&count| 0..count).collect();
        View { ranges, origins, has_narrow_offsets: false }
    }

    pub(crate) fn rows(&self) -> usize {
        self.ranges[ROWS].len()
    }

    pub(crate) fn counts(&self) -> Vec<usize> {
        self.ranges.iter().map(Range::len).collect()
    }

    /// The address of the lane's first element in the table, in bits for a lane of bits.
    pub(crate) fn start(&self, layout: &Layout, lane: LaneId) -> Option<usize> {
        let first = self.ranges[layout.lanes[lane].section].start;
        Some(self.origins[lane]?.wrapping_add(first * self.stride(layout, lane)))
    }

    /// How far apart a lane's elements are, in the unit of its origin.
    pub(crate) fn stride(&self, layout: &Layout, lane: LaneId) -> usize {
        match layout.lanes[lane].kind {
            LaneKind::Offsets { .. } if self.has_narrow_offsets => 4,
            LaneKind::Values { width } | LaneKind::Offsets { width, .. } => width,
            LaneKind::Bits => 1,
        }
    }

    /// The bytes that hold the lane's part of the table.
    pub(crate) fn bytes(&self, layout: &Layout, lane: LaneId) -> Option<Range<usize>> {
        let start = self.start(layout, lane)?;
        let count = self.ranges[layout.lanes[lane].section].len();
        Some(match layout.lanes[lane].kind {
            LaneKind::Values { width } => start..start + count * width,
            LaneKind::Offsets { .. } => start..start + (count + 1) * self.stride(layout, lane),
            LaneKind::Bits if count == 0 => start / 8..start / 8,
            LaneKind::Bits => start / 8..(start + count).div_ceil(8),
        })
    }

    /// Follows a lane's bytes, which have been copied `distance` further on.
    pub(crate) fn relocate(&mut self, layout: &Layout, lane: LaneId, distance: usize) {
        let scale = if layout.lanes[lane].kind == LaneKind::Bits { 8 } else { 1 };
        if let Some(origin) = &mut self.origins[lane] {
            *origin = origin.wrapping_add(distance.wrapping_mul(scale));
        }
    }

    /// Some of the rows. This reads two offsets of each child section, and waits for them.
    ///
    /// # Safety
    /// The lanes must be live, and ready in the order of `stream`. `rows` must be within the table.
    pub(crate) unsafe fn slice(
        &self,
        layout: &Layout,
        stream: &Stream,
        rows: Range<usize>,
    ) -> Result<View> {
        let mut slice = self.clone();
        if rows.len() == self.rows() {
            return Ok(slice);
        }
        let first = self.ranges[ROWS].start;
        slice.ranges[ROWS] = first + rows.start..first + rows.end;
        for section in layout.child_sections() {
            let lane = layout.parent_of(section);
            let width = self.stride(layout, lane);
            let read = |index: usize| -> Result<usize> {
                let from = self.origin(lane).wrapping_add(index * width);
                let mut offset = 0usize;
                // SAFETY: the entry is within the lane, and the copy ends before `offset` does.
                unsafe { stream.copy(&raw mut offset as usize, from, width)? };
                stream.synchronize()?;
                Ok(offset)
            };
            let parent = slice.ranges[layout.lanes[lane].section].clone();
            slice.ranges[section] = read(parent.start)?..read(parent.end)?;
        }
        Ok(slice)
    }

    /// The origin of a lane that is not validity.
    pub(crate) fn origin(&self, lane: LaneId) -> usize {
        self.origins[lane].expect("only validity can be absent")
    }
}
