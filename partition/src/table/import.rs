//! Imports a record batch. Column buffers are used in place wherever Arrow's form is the kernels'
//! form.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_buffer::BooleanBuffer;
use arrow_buffer::alloc::Allocation;
use arrow_data::ArrayData;
use bytemuck::cast_slice_mut;
use gpushuffle_memory::{Buffer, Context};

use super::arrays::{SourceArray, find_dictionaries};
use super::builder::TableBuilder;
use super::view::TableView;
use crate::Result;
use crate::dictionary::Remaps;
use crate::layout::{BufferKind, Layout, ROWS, Shape};
use crate::rows::conformed;

/// Columns that have been checked against a layout.
pub(crate) struct HostBatch<'a> {
    layout: &'a Layout,
    columns: Vec<ArrayData>,
    rows: usize,
    /// The values of each of the layout's dictionaries.
    pub(crate) dictionaries: Vec<ArrayRef>,
}

/// Column buffers in host memory, and the owners that keep them allocated.
pub(crate) struct HostTable {
    pub(super) view: TableView,
    _owners: Vec<Arc<dyn Allocation>>,
}

impl HostTable {
    pub(super) fn of_builder(layout: &Layout, builder: TableBuilder) -> Self {
        HostTable { view: builder.view(layout), _owners: vec![Arc::new(builder)] }
    }

    /// # Safety
    /// The view must be of a valid table in host memory, which outlives the result.
    pub(crate) unsafe fn unowned(view: TableView) -> Self {
        HostTable { view, _owners: Vec::new() }
    }

    pub(crate) fn view(&self) -> &TableView {
        &self.view
    }
}

impl<'a> HostBatch<'a> {
    pub(crate) fn new(layout: &'a Layout, batch: &RecordBatch) -> Result<Self> {
        let batch = conformed(layout, batch)?;
        Ok(Self::of_columns(layout, batch.columns(), batch.num_rows()))
    }

    /// A dictionary's values, which have the type of its layout.
    pub(crate) fn of_values(layout: &'a Layout, values: &ArrayRef) -> Self {
        Self::of_columns(layout, std::slice::from_ref(values), values.len())
    }

    fn of_columns(layout: &'a Layout, columns: &[ArrayRef], rows: usize) -> Self {
        let mut dictionaries = Vec::new();
        if !layout.dictionaries.is_empty() {
            columns.iter().for_each(|column| find_dictionaries(column, &mut dictionaries));
        }
        let columns = columns.iter().map(Array::to_data).collect();
        HostBatch { layout, columns, rows, dictionaries }
    }

    pub(crate) fn rows(&self) -> usize {
        self.rows
    }

    pub(crate) fn sources(&self) -> impl Iterator<Item = SourceArray<'_>> {
        let pairs = self.layout.columns.iter().zip(&self.columns);
        pairs.map(|(node, data)| SourceArray { layout: self.layout, node, data })
    }

    /// How many elements of each section these rows cover.
    pub(crate) fn counts(&self, rows: Range<usize>) -> Vec<usize> {
        self.counts_in(std::slice::from_ref(&rows))
    }

    pub(crate) fn counts_in(&self, ranges: &[Range<usize>]) -> Vec<usize> {
        let mut counts = vec![0; self.layout.sections.len()];
        for range in ranges {
            counts[ROWS] += range.len();
            self.sources().for_each(|source| source.measure(range.clone(), 1, &mut counts));
        }
        counts
    }

    /// Copies ranges of rows, or without `ranges` all the rows, to the end of `builder`. An error
    /// changes nothing.
    pub(crate) fn append_to(
        &self,
        context: &Context,
        builder: &mut TableBuilder,
        ranges: Option<&[Range<usize>]>,
        remaps: &Remaps,
    ) -> Result<()> {
        let all = 0..self.rows;
        let ranges = ranges.unwrap_or(std::slice::from_ref(&all));
        let more = self.counts_in(ranges);
        builder.reserve(context, self.layout, self.layout.buffer_ids(), &more)?;
        for source in self.sources() {
            ranges.iter().for_each(|range| builder.append(source, range.clone(), remaps));
        }
        builder.counts[ROWS] += more[ROWS];
        Ok(())
    }

    /// The column buffers of these rows. Only the layout's converted buffers are copies.
    pub(crate) fn borrow(&self, context: &Context, rows: Range<usize>) -> Result<HostTable> {
        let layout = self.layout;
        let mut importer = BatchImporter { view: TableView::empty(layout), incomplete: Vec::new() };
        importer.view.ranges[ROWS] = rows;
        self.sources().for_each(|source| importer.borrow(source));
        let BatchImporter { mut view, incomplete } = importer;
        let mut owners: Vec<Arc<dyn Allocation>> = vec![Arc::new(self.columns.clone())];
        let (converted, fixed_lists): (Vec<_>, Vec<_>) =
            incomplete.into_iter().partition(|source| source.node.is_converted());
        for source in fixed_lists {
            let Shape::FixedList { offsets, size, .. } = source.node.shape else {
                unreachable!("only fixed-size lists lack just their offsets")
            };
            let range = view.ranges[source.node.section].clone();
            let entries = even_offsets(context, range.clone(), size)?;
            view.bases[offsets] = Some(entries.address().wrapping_sub(8 * range.start));
            owners.push(Arc::new(entries));
        }
        if !converted.is_empty() {
            owners.push(Arc::new(convert(context, layout, &converted, &mut view)?));
        }
        Ok(HostTable { view, _owners: owners })
    }
}

struct BatchImporter<'a> {
    view: TableView,
    /// The arrays with buffers that still have to be built.
    incomplete: Vec<SourceArray<'a>>,
}

impl<'a> BatchImporter<'a> {
    fn borrow(&mut self, source: SourceArray<'a>) {
        let SourceArray { layout, node, data } = source;
        if node.is_converted() {
            return self.incomplete.push(source);
        }
        let (view, range) = (&mut self.view.bases, self.view.ranges[node.section].clone());
        if let Some(buffer) = node.validity {
            let nulls = data.nulls().filter(|nulls| nulls.null_count() > 0);
            view[buffer] = nulls.map(|nulls| bit_address(nulls.inner()));
        }
        let address = |index: usize| data.buffers()[index].as_ptr() as usize;
        match (&node.shape, node.first_buffer()) {
            (Shape::FixedList { .. }, _) => self.incomplete.push(source),
            (Shape::Bits(_), Some(id)) => view[id] = Some(address(0) * 8 + data.offset()),
            (_, Some(id)) => view[id] = Some(address(0) + data.offset() * layout.width(id)),
            (_, None) => {}
        }
        if let Shape::Bytes { offsets, bytes } = node.shape {
            let (width, child) = layout.offsets(offsets);
            view[bytes] = Some(address(1));
            self.view.ranges[child] = source.child_range(width, range.clone());
        }
        source.for_each_child(range, &mut |child, items, _| {
            self.view.ranges[child.node.section] = items;
            self.borrow(child)
        });
    }
}

fn bit_address(bits: &BooleanBuffer) -> usize {
    bits.inner().as_ptr() as usize * 8 + bits.offset()
}

/// The offsets that the elements `range` of a fixed-size list would have in a large list.
pub(super) fn even_offsets(context: &Context, range: Range<usize>, size: usize) -> Result<Buffer> {
    let mut offsets = context.allocate_host(8 * (range.len() + 1))?;
    let entries: &mut [usize] = cast_slice_mut(offsets.as_mut_slice().expect("it is host memory"));
    entries.iter_mut().zip(range.start..).for_each(|(entry, index)| *entry = index * size);
    Ok(offsets)
}

/// Copies whole arrays, and points the view at the copies.
fn convert(
    context: &Context,
    layout: &Layout,
    sources: &[SourceArray<'_>],
    view: &mut TableView,
) -> Result<TableBuilder> {
    let (mut builder, mut counts) = (TableBuilder::new(layout), view.counts());
    for source in sources {
        source.measure(view.ranges[source.node.section].clone(), 1, &mut counts);
    }
    let buffers = sources.iter().flat_map(|source| source.node.buffers.clone());
    builder.reserve(context, layout, buffers.clone(), &counts)?;
    for source in sources {
        builder.append(*source, view.ranges[source.node.section].clone(), &Remaps::NONE);
    }
    for buffer in buffers {
        let skipped = view.ranges[layout.section_of(buffer)].start * view.stride(layout, buffer);
        view.bases[buffer] = Some(builder.base(layout, buffer).wrapping_sub(skipped));
        if let BufferKind::Offsets { child, .. } = layout.kind(buffer) {
            view.ranges[child] = 0..counts[child];
        }
    }
    Ok(builder)
}
