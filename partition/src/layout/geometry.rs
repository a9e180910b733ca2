//! Where each lane lies within its section, as a formula of the section's element count.
//!
//! A formula lets a kernel find any lane of any part, so the host does no work per part and lane.

use std::cmp::Reverse;

use bytemuck::{Pod, Zeroable};

use super::{Lane, LaneKind, Section, SectionId};

/// Parts, sections and a table's lanes start at multiples of this.
const ALIGNMENT: usize = 16;

/// The byte offset `per_element * elements + bitmaps * bitmap_bytes + fixed`.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Position {
    pub(crate) per_element: usize,
    pub(crate) bitmaps: usize,
    pub(crate) fixed: usize,
}

/// The sizes that a [`Position`] is in terms of.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    elements: usize,
    pub(crate) bitmap_bytes: usize,
}

impl Position {
    pub(crate) fn at(self, extent: Extent) -> usize {
        self.per_element * extent.elements + self.bitmaps * extent.bitmap_bytes + self.fixed
    }
}

/// The landmarks of one section.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Outline {
    /// The offsets lanes follow each other from here.
    pub(crate) offsets: Position,
    pub(crate) offset_lanes: usize,
    /// So do the bitmaps.
    pub(crate) bitmaps: Position,
    pub(crate) bitmap_lanes: usize,
    pub(crate) end: Position,
    /// The element count is rounded up to a multiple of this power of two.
    pub(crate) granule: usize,
}

#[derive(Debug)]
pub(crate) struct Geometry {
    pub(crate) header_bytes: usize,
    pub(crate) positions: Vec<Position>,
    pub(crate) outlines: Vec<Outline>,
    bitmap_alignment: usize,
}

impl Geometry {
    /// A header, then lanes in order of falling alignment, which need no padding between them.
    pub(super) fn packed(lanes: &[Lane], sections: &[Section]) -> Self {
        let header_bytes = (4 * (1 + sections.len())).next_multiple_of(ALIGNMENT);
        Geometry { header_bytes, ..Self::arrange(lanes, sections, 4, |_| 4) }
    }

    /// Every lane aligned, for the sake of other people's kernels.
    pub(super) fn unpacked(lanes: &[Lane], sections: &[Section]) -> Self {
        let mut geometry = Self::arrange(lanes, sections, ALIGNMENT, |width| width);
        for lane in lanes {
            if let LaneKind::Values { width } | LaneKind::Offsets { width, .. } = lane.kind {
                let granule = &mut geometry.outlines[lane.section].granule;
                *granule = (*granule).max(ALIGNMENT / alignment_of(width));
            }
        }
        geometry
    }

    fn arrange(
        lanes: &[Lane],
        sections: &[Section],
        word: usize,
        offset_width: impl Fn(usize) -> usize,
    ) -> Self {
        let mut positions = vec![Position::default(); lanes.len()];
        let mut outlines = Vec::new();
        for section in sections {
            let mut order = section.lanes.clone();
            order.sort_by_key(|&lane| match lanes[lane].kind {
                LaneKind::Values { width } => (Reverse(alignment_of(width)), 0),
                LaneKind::Offsets { .. } => (Reverse(4), 1),
                LaneKind::Bits => (Reverse(4), 2),
            });
            let mut outline = Outline { granule: 1, ..Outline::default() };
            for lane in order {
                positions[lane] = outline.end;
                match lanes[lane].kind {
                    LaneKind::Values { width } => outline.end.per_element += width,
                    LaneKind::Offsets { width, .. } => {
                        if outline.offset_lanes == 0 {
                            outline.offsets = outline.end;
                        }
                        outline.offset_lanes += 1;
                        outline.end.per_element += offset_width(width);
                        outline.end.fixed += word;
                    }
                    LaneKind::Bits => {
                        if outline.bitmap_lanes == 0 {
                            outline.bitmaps = outline.end;
                        }
                        outline.bitmap_lanes += 1;
                        outline.end.bitmaps += 1;
                    }
                }
            }
            outlines.push(outline);
        }
        Geometry { header_bytes: 0, positions, outlines, bitmap_alignment: word }
    }

    #[inline]
    pub(crate) fn extent(&self, section: SectionId, count: usize) -> Extent {
        Extent {
            elements: round_up(count, self.outlines[section].granule),
            bitmap_bytes: round_up(count.div_ceil(8), self.bitmap_alignment),
        }
    }

    #[inline]
    pub(crate) fn section_bytes(&self, section: SectionId, count: usize) -> usize {
        round_up(self.outlines[section].end.at(self.extent(section, count)), ALIGNMENT)
    }

    /// The size of a whole part or table with these element counts.
    pub(crate) fn bytes(&self, counts: impl IntoIterator<Item = usize>) -> usize {
        let sections = counts.into_iter().enumerate();
        self.header_bytes + sections.map(|(id, count)| self.section_bytes(id, count)).sum::<usize>()
    }

    /// The most that one more part adds to the bytes of the same rows.
    pub(crate) fn overhead_per_part(&self) -> usize {
        let padding = |outline: &Outline| {
            outline.end.fixed + outline.bitmap_lanes * self.bitmap_alignment + ALIGNMENT
        };
        self.header_bytes + self.outlines.iter().map(padding).sum::<usize>()
    }
}

fn alignment_of(width: usize) -> usize {
    (1 << width.trailing_zeros()).min(ALIGNMENT)
}

/// Cheaper than `next_multiple_of`, which divides.
#[inline]
fn round_up(value: usize, power_of_two: usize) -> usize {
    (value + power_of_two - 1) & !(power_of_two - 1)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_schema::{DataType::*, Field, Schema};

    use super::*;
    use crate::layout::{Layout, ROWS};

    #[test]
    fn lanes_are_aligned_and_do_not_overlap() {
        let types = [Int8, Utf8, FixedSizeBinary(6), Int64, Boolean, LargeUtf8, Decimal256(9, 0)];
        let fields = types.map(|data_type| Field::new("", data_type, true));
        let layout = Layout::new(Arc::new(Schema::new(fields.to_vec()))).unwrap();
        for (geometry, is_packed) in [(&layout.packed, true), (&layout.unpacked, false)] {
            for count in [1, 3, 31, 32, 33, 129, 1000] {
                let mut spans = Vec::new();
                for &lane in &layout.sections[ROWS].lanes {
                    let (bytes, alignment) = match layout.lanes[lane].kind {
                        LaneKind::Values { width } => (width * count, alignment_of(width)),
                        LaneKind::Bits => (count.div_ceil(32) * 4, 4),
                        LaneKind::Offsets { .. } if is_packed => (4 * (count + 1), 4),
                        LaneKind::Offsets { width, .. } => (width * (count + 1), width),
                    };
                    let start = geometry.positions[lane].at(geometry.extent(ROWS, count));
                    assert_eq!(start % if is_packed { alignment } else { ALIGNMENT }, 0);
                    spans.push((start, start + bytes));
                }
                spans.sort();
                assert!(spans.windows(2).all(|pair| pair[0].1 <= pair[1].0));
                assert!(!is_packed || spans.windows(2).all(|pair| pair[0].1 == pair[1].0));
                assert!(spans.last().unwrap().1 <= geometry.section_bytes(ROWS, count));
            }
        }
    }
}
