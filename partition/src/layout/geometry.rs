//! Computes where each column buffer lies within its section, from the section's element count.
//!
//! Each position is a formula, so a kernel can find any buffer of any part itself, and the host
//! does no work per part and buffer.

use std::cmp::Reverse;

use bytemuck::{Pod, Zeroable};

use super::{BufferKind, ColumnBuffer, Section, SectionId};

/// Parts, sections and the buffers of an unpacked table start at multiples of this.
const ALIGNMENT: usize = 16;

/// A column buffer's byte offset in its section: `per_element * elements + bitmaps * bitmap_bytes +
/// fixed`.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct BufferPosition {
    pub(crate) per_element: usize,
    pub(crate) bitmaps: usize,
    pub(crate) fixed: usize,
}

/// A section's padded element count and bitmap size, from which a [`BufferPosition`] is computed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    elements: usize,
    pub(crate) bitmap_bytes: usize,
}

impl BufferPosition {
    pub(crate) fn at(self, extent: Extent) -> usize {
        self.per_element * extent.elements + self.bitmaps * extent.bitmap_bytes + self.fixed
    }
}

/// Where one section's offsets buffers and bitmaps start, and where the section ends.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct SectionGeometry {
    /// The start of the first offsets buffer. The others follow it.
    pub(crate) offsets: BufferPosition,
    pub(crate) offset_buffers: usize,
    /// The start of the first bitmap. The others follow it.
    pub(crate) bitmaps: BufferPosition,
    pub(crate) bitmap_buffers: usize,
    pub(crate) end: BufferPosition,
    /// The element count is rounded up to a multiple of this power of two.
    pub(crate) count_multiple: usize,
}

/// The byte layout of a packed part, or of an unpacked table.
#[derive(Debug)]
pub(crate) struct Geometry {
    pub(crate) header_bytes: usize,
    pub(crate) positions: Vec<BufferPosition>,
    pub(crate) sections: Vec<SectionGeometry>,
    bitmap_alignment: usize,
}

impl Geometry {
    /// A part has a header, and then each section's buffers in order of falling alignment, so that
    /// they need no padding between them.
    pub(super) fn packed(buffers: &[ColumnBuffer], sections: &[Section]) -> Self {
        let header_bytes = (4 * (1 + sections.len())).next_multiple_of(ALIGNMENT);
        Geometry { header_bytes, ..Self::arrange(buffers, sections, 4, |_| 4) }
    }

    /// An unpacked table has every buffer aligned to 16 bytes, for other libraries' kernels.
    pub(super) fn unpacked(buffers: &[ColumnBuffer], sections: &[Section]) -> Self {
        let mut geometry = Self::arrange(buffers, sections, ALIGNMENT, |width| width);
        for buffer in buffers {
            if let BufferKind::Values { width } | BufferKind::Offsets { width, .. } = buffer.kind {
                let count_multiple = &mut geometry.sections[buffer.section].count_multiple;
                *count_multiple = (*count_multiple).max(ALIGNMENT / alignment_of(width));
            }
        }
        geometry
    }

    fn arrange(
        buffers: &[ColumnBuffer],
        sections: &[Section],
        word: usize,
        offset_width: impl Fn(usize) -> usize,
    ) -> Self {
        let mut positions = vec![BufferPosition::default(); buffers.len()];
        let mut arranged = Vec::new();
        for section in sections {
            let mut order = section.buffers.clone();
            order.sort_by_key(|&buffer| match buffers[buffer].kind {
                BufferKind::Values { width } => (Reverse(alignment_of(width)), 0),
                BufferKind::Offsets { .. } => (Reverse(4), 1),
                BufferKind::Bits => (Reverse(4), 2),
            });
            let mut geometry = SectionGeometry { count_multiple: 1, ..SectionGeometry::default() };
            for buffer in order {
                positions[buffer] = geometry.end;
                match buffers[buffer].kind {
                    BufferKind::Values { width } => geometry.end.per_element += width,
                    BufferKind::Offsets { width, .. } => {
                        if geometry.offset_buffers == 0 {
                            geometry.offsets = geometry.end;
                        }
                        geometry.offset_buffers += 1;
                        geometry.end.per_element += offset_width(width);
                        geometry.end.fixed += word;
                    }
                    BufferKind::Bits => {
                        if geometry.bitmap_buffers == 0 {
                            geometry.bitmaps = geometry.end;
                        }
                        geometry.bitmap_buffers += 1;
                        geometry.end.bitmaps += 1;
                    }
                }
            }
            arranged.push(geometry);
        }
        Geometry { header_bytes: 0, positions, sections: arranged, bitmap_alignment: word }
    }

    #[inline]
    pub(crate) fn extent(&self, section: SectionId, count: usize) -> Extent {
        Extent {
            elements: round_up(count, self.sections[section].count_multiple),
            bitmap_bytes: round_up(count.div_ceil(8), self.bitmap_alignment),
        }
    }

    #[inline]
    pub(crate) fn section_bytes(&self, section: SectionId, count: usize) -> usize {
        round_up(self.sections[section].end.at(self.extent(section, count)), ALIGNMENT)
    }

    /// The size of a whole part or table with these element counts.
    pub(crate) fn bytes(&self, counts: impl IntoIterator<Item = usize>) -> usize {
        let sections = counts.into_iter().enumerate();
        self.header_bytes + sections.map(|(id, count)| self.section_bytes(id, count)).sum::<usize>()
    }

    /// The most bytes of header and padding that splitting the same rows into one more part adds.
    pub(crate) fn overhead_per_part(&self) -> usize {
        let padding = |geometry: &SectionGeometry| {
            geometry.end.fixed + geometry.bitmap_buffers * self.bitmap_alignment + ALIGNMENT
        };
        self.header_bytes + self.sections.iter().map(padding).sum::<usize>()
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
    fn buffers_are_aligned_and_do_not_overlap() {
        let types = [Int8, Utf8, FixedSizeBinary(6), Int64, Boolean, LargeUtf8, Decimal256(9, 0)];
        let fields = types.map(|data_type| Field::new("", data_type, true));
        let layout = Layout::new(Arc::new(Schema::new(fields.to_vec()))).unwrap();
        for (geometry, is_packed) in [(&layout.packed, true), (&layout.unpacked, false)] {
            for count in [1, 3, 31, 32, 33, 129, 1000] {
                let mut spans = Vec::new();
                for &buffer in &layout.sections[ROWS].buffers {
                    let (bytes, alignment) = match layout.kind(buffer) {
                        BufferKind::Values { width } => (width * count, alignment_of(width)),
                        BufferKind::Bits => (count.div_ceil(32) * 4, 4),
                        BufferKind::Offsets { .. } if is_packed => (4 * (count + 1), 4),
                        BufferKind::Offsets { width, .. } => (width * (count + 1), width),
                    };
                    let start = geometry.positions[buffer].at(geometry.extent(ROWS, count));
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
