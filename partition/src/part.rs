//! One partition's rows in packed data, and how large a table they make.

use std::ops::Range;

use crate::layout::{Layout, ROWS};
use crate::{Packed, PartitionId, Result};

/// The rows that one partition has in one [`Packed`], or a range of them.
#[derive(Clone, Copy, Debug)]
pub struct Part<'a> {
    pub(crate) packed: &'a Packed,
    index: usize,
    first_row: u32,
    end_row: u32,
}

impl<'a> Part<'a> {
    pub(crate) fn whole(packed: &'a Packed, index: usize) -> Self {
        let part = Part { packed, index, first_row: 0, end_row: 0 };
        Part { end_row: part.counts()[ROWS], ..part }
    }

    /// The partition that the rows belong to.
    pub fn partition(&self) -> PartitionId {
        self.packed.index.partitions[self.index]
    }

    /// How many rows there are.
    pub fn num_rows(&self) -> usize {
        (self.end_row - self.first_row) as usize
    }

    /// The first `rows` rows, or all if there are fewer, and the others.
    pub fn split_at(&self, rows: usize) -> (Self, Self) {
        let middle = self.first_row + rows.min(self.num_rows()) as u32;
        (Part { end_row: middle, ..*self }, Part { first_row: middle, ..*self })
    }

    /// Where the part, before any split, lies in [`Packed::data`]. Both ends are multiples of 16.
    pub fn byte_range(&self) -> Range<usize> {
        self.packed.index.offsets[self.index]..self.packed.index.offsets[self.index + 1]
    }

    /// The elements of each section, before any split.
    pub(crate) fn counts(&self) -> &'a [u32] {
        let sections = self.packed.layout.sections.len();
        &self.packed.index.counts[self.index * sections..][..sections]
    }

    /// Sets `ranges` to the elements of each section that the rows cover. After a split that
    /// takes reading offsets from the packed data.
    pub(crate) fn find_ranges(&self, ranges: &mut Vec<Range<u32>>) -> Result<()> {
        let (layout, counts) = (&*self.packed.layout, self.counts());
        ranges.clear();
        ranges.extend(counts.iter().map(|&count| 0..count));
        if ranges[ROWS] == (self.first_row..self.end_row) {
            return Ok(());
        }
        ranges[ROWS] = self.first_row..self.end_row;
        let counts = Vec::from_iter(counts.iter().map(|&count| count as usize));
        let view = crate::table::View::of_part(layout, self.byte_range().start, &counts);
        for section in layout.child_sections() {
            let lane = layout.parent_of(section);
            let read = |index: u32| -> Result<u32> {
                let mut offset = [0; 4];
                self.packed.data.read(view.origin(lane) + 4 * index as usize, &mut offset)?;
                Ok(u32::from_le_bytes(offset))
            };
            let parent = ranges[layout.lanes[lane].section].clone();
            ranges[section] = read(parent.start)?..read(parent.end)?;
        }
        Ok(())
    }
}

/// The element counts of a table that is being put together.
#[derive(Clone)]
pub(crate) struct TableSize<'a> {
    layout: &'a Layout,
    counts: Vec<usize>,
    ranges: Vec<Range<u32>>,
}

impl<'a> TableSize<'a> {
    pub(crate) fn new(layout: &'a Layout) -> Self {
        TableSize { layout, counts: vec![0; layout.sections.len()], ranges: Vec::new() }
    }

    pub(crate) fn add(&mut self, part: &Part<'_>) -> Result<()> {
        self.layout.check_same(&part.packed.layout)?;
        part.find_ranges(&mut self.ranges)?;
        self.counts.iter_mut().zip(&self.ranges).for_each(|(count, range)| *count += range.len());
        Ok(())
    }

    pub(crate) fn bytes(&self) -> usize {
        self.layout.unpacked.bytes(self.counts.iter().copied())
    }
}

/// Whole parts while they fit. Only the first is split, since a split part is fetched whole.
pub(crate) fn leading_parts<'a>(
    layout: &Layout,
    parts: &[Part<'a>],
    max_bytes: usize,
) -> Result<Vec<Part<'a>>> {
    let mut size = TableSize::new(layout);
    for (index, part) in parts.iter().enumerate() {
        size.add(part)?;
        if size.bytes() <= max_bytes && layout.overflowing_section(&size.counts).is_none() {
            continue;
        }
        let mut part = *part;
        if parts[..index].iter().any(|earlier| earlier.num_rows() > 0) {
            return Ok(parts[..index].to_vec());
        }
        while size.bytes() > max_bytes && part.num_rows() > 1 {
            // The margin keeps rows of uneven size from taking many rounds.
            let share = 0.97 * max_bytes as f64 / size.bytes() as f64;
            part = part.split_at(((part.num_rows() as f64 * share) as usize).max(1)).0;
            size = TableSize::new(layout);
            size.add(&part)?;
        }
        return Ok(vec![part]);
    }
    Ok(parts.to_vec())
}
