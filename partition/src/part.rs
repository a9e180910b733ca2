//! Refers to one partition's rows in packed data, and sizes the table that parts unpack into.

use std::ops::Range;
use std::sync::Arc;

use gpushuffle_memory::{Context, Tier};

use crate::internal::PartRun;
use crate::layout::{Layout, ROWS};
use crate::packed::IndexRecord;
use crate::{Packed, PartitionId, Result};

/// The rows that one partition has in one [`Packed`], or a range of them. It keeps that alive.
#[derive(Clone, Debug)]
pub struct Part {
    /// The parts that were looked up along with this one.
    source: Arc<PartRun>,
    record: Range<u32>,
    rows: Range<u32>,
}

impl Part {
    pub(crate) fn all_of(run: PartRun) -> Vec<Self> {
        let (words, source) = (IndexRecord::words(run.packed.layout()), Arc::new(run));
        let part = |(index, record): (usize, IndexRecord<'_>)| {
            let first = (index * words) as u32;
            let rows = 0..record.counts()[ROWS];
            Part { source: source.clone(), record: first..first + words as u32, rows }
        };
        source.records().enumerate().map(part).collect()
    }

    /// The partition that the rows belong to.
    #[inline]
    pub fn partition(&self) -> PartitionId {
        self.record().partition()
    }

    /// How many rows there are.
    #[inline]
    pub fn num_rows(&self) -> usize {
        self.rows.len()
    }

    /// The first `rows` rows, or all if there are fewer, and the others.
    pub fn split_at(&self, rows: usize) -> (Self, Self) {
        let middle = self.rows.start + rows.min(self.num_rows()) as u32;
        let with = |rows| Part { rows, ..self.clone() };
        (with(self.rows.start..middle), with(middle..self.rows.end))
    }

    /// Where the part, before any split, lies in [`Packed::data`]. Both ends are multiples of 16.
    #[inline]
    pub fn byte_range(&self) -> Range<usize> {
        self.record().bytes()
    }

    /// The packed data that holds it.
    pub fn packed(&self) -> &Packed {
        &self.source.packed
    }

    /// The same rows on the device: in place, or else in a copy of this part alone.
    pub(crate) fn restore(&self, context: &Context) -> Result<Self> {
        let (packed, bytes) = (self.packed(), self.byte_range());
        if packed.data().tier() == Tier::Device {
            return Ok(self.clone());
        }
        let (mut buffer, mut index) = (context.allocate(bytes.len())?, Vec::new());
        IndexRecord::push(&mut index, self.partition(), 0..bytes.len(), self.counts());
        packed.data().copy_to(bytes, &mut buffer)?;
        let data = Arc::new(context.spillable(buffer)?);
        let translation = packed.translation().clone();
        let alone = Packed::new(packed.layout(), translation, packed.owner(), data, &index)?;
        let run = PartRun { packed: alone, records: index };
        Ok(Part { rows: self.rows.clone(), ..Part::all_of(run).remove(0) })
    }

    #[inline]
    fn record(&self) -> IndexRecord<'_> {
        IndexRecord(&self.source.records[self.record.start as usize..self.record.end as usize])
    }

    /// The element count of each section, before any split.
    pub(crate) fn counts(&self) -> &[u32] {
        self.record().counts()
    }

    /// Sets `ranges` to the elements of each section that the rows cover. For a split part, this
    /// reads offsets from the packed data.
    #[inline]
    pub(crate) fn find_ranges(&self, ranges: &mut Vec<Range<u32>>) -> Result<()> {
        ranges.clear();
        self.counts().iter().for_each(|&count| ranges.push(0..count));
        if ranges[ROWS] == self.rows { Ok(()) } else { self.narrow(ranges) }
    }

    #[cold]
    fn narrow(&self, ranges: &mut [Range<u32>]) -> Result<()> {
        let (layout, counts) = (self.packed().layout(), self.counts());
        ranges[ROWS] = self.rows.clone();
        let counts = Vec::from_iter(counts.iter().map(|&count| count as usize));
        let view = crate::table::TableView::of_part(layout, self.byte_range().start, &counts);
        for section in layout.child_sections() {
            let buffer = layout.parent_of(section);
            let read = |index: u32| -> Result<u32> {
                let mut offset = [0; 4];
                self.packed().data().read(view.base(buffer) + 4 * index as usize, &mut offset)?;
                Ok(u32::from_le_bytes(offset))
            };
            let parent = ranges[layout.section_of(buffer)].clone();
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

    pub(crate) fn add(&mut self, part: &Part) -> Result<()> {
        self.layout.check_same(part.packed().layout())?;
        part.find_ranges(&mut self.ranges)?;
        self.counts.iter_mut().zip(&self.ranges).for_each(|(count, range)| *count += range.len());
        Ok(())
    }

    pub(crate) fn bytes(&self) -> usize {
        self.layout.unpacked.bytes(self.counts.iter().copied())
    }

    /// The fraction of the rows, at most 1, that would fit in `max_bytes` on the host without
    /// overflowing an offset or a run end.
    fn share_that_fits(&self, max_bytes: usize) -> f64 {
        let layout = self.layout;
        let views =
            layout.view_offsets.iter().map(|&buffer| self.counts[layout.section_of(buffer)]);
        let bytes = self.bytes() + 16 * views.sum::<usize>();
        let limits = layout.sections.iter().map(|section| section.max_count);
        let sizes = limits.zip(self.counts.iter().copied()).chain([(max_bytes, bytes)]);
        let over = sizes.filter(|(most, size)| size > most);
        over.map(|(most, size)| most as f64 / size as f64).fold(1.0, f64::min)
    }
}

/// Takes whole parts while they fit. Only the first is ever split, since a split part is still
/// fetched whole.
pub(crate) fn leading_parts(
    layout: &Layout,
    parts: &[Part],
    max_bytes: usize,
) -> Result<Vec<Part>> {
    let mut size = TableSize::new(layout);
    for (index, part) in parts.iter().enumerate() {
        size.add(part)?;
        if size.share_that_fits(max_bytes) == 1.0 {
            continue;
        }
        let mut part = part.clone();
        if parts[..index].iter().any(|earlier| earlier.num_rows() > 0) {
            return Ok(parts[..index].to_vec());
        }
        while size.share_that_fits(max_bytes) < 1.0 && part.num_rows() > 1 {
            // The margin keeps rows of uneven size from taking many attempts.
            let share = 0.97 * size.share_that_fits(max_bytes);
            part = part.split_at(((part.num_rows() as f64 * share) as usize).max(1)).0;
            size = TableSize::new(layout);
            size.add(&part)?;
        }
        return Ok(vec![part]);
    }
    Ok(parts.to_vec())
}
