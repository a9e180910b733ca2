//! Wraps column buffers in host memory as a record batch.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, make_array};
use arrow_buffer::alloc::Allocation;
use arrow_buffer::{BooleanBuffer, Buffer};
use arrow_data::{ArrayData, ArrayDataBuilder, ByteView};
use arrow_schema::DataType;
use gpushuffle_memory::Context;

use super::arrays::{INLINE_BYTES, SourceArray, unsigned};
use super::builder::TableBuilder;
use super::view::TableView;
use crate::Result;
use crate::arrow_buffers::{into_arrow, wrap};
use crate::dictionary::Remaps;
use crate::layout::{BufferId, Layout, Node, Shape};
use crate::nulls::null_buffer;

/// A view's offset into its buffer is a signed 32-bit number.
const VIEW_BUFFER_BYTES: usize = i32::MAX as usize;

pub(super) struct BatchExporter<'a> {
    context: &'a Context,
    layout: &'a Layout,
    view: &'a TableView,
    dictionaries: &'a [ArrayRef],
    owner: Arc<dyn Allocation>,
}

impl<'a> BatchExporter<'a> {
    /// # Safety
    /// `view` and `dictionaries` must be a valid table of `layout`. The buffers of every node that
    /// is exported must be in host memory, which `owner` keeps allocated and unchanged.
    pub(super) unsafe fn new(
        context: &'a Context,
        layout: &'a Layout,
        view: &'a TableView,
        dictionaries: &'a [ArrayRef],
        owner: Arc<dyn Allocation>,
    ) -> Self {
        BatchExporter { context, layout, view, dictionaries, owner }
    }

    pub(super) fn batch(&self) -> Result<RecordBatch> {
        let column = |node: &Node| {
            let array = make_array(self.array(node)?);
            // Keep the same `Arc`, since its address tells later code that it has seen the
            // dictionary.
            Ok(match node.shape {
                Shape::Dictionary { dict_id, .. } => {
                    array.as_any_dictionary().with_values(self.dictionaries[dict_id].clone())
                }
                _ => array,
            })
        };
        let columns = self.layout.columns.iter().map(column).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(self.view.rows()));
        let batch =
            RecordBatch::try_new_with_options(self.layout.schema.clone(), columns, &options);
        Ok(batch.expect("the columns are made from the schema"))
    }

    pub(super) fn array(&self, node: &Node) -> Result<ArrayData> {
        let len = self.view.ranges[node.section].len();
        let validity = node.validity.and_then(|buffer| self.bits(buffer, len));
        let nulls = validity.map(|bits| null_buffer(self.context, bits));
        let children = node.children().iter().map(|child| self.array(child));
        let mut children = children.collect::<Result<Vec<_>>>()?;
        if let Shape::RunEnds(values) = &node.shape {
            children = self.runs(node, values, &children[0])?;
        }
        let builder = ArrayData::builder(node.data_type.clone())
            .len(len)
            .nulls(nulls.filter(|nulls| nulls.null_count() > 0))
            .child_data(children);
        let builder = match &node.shape {
            Shape::Empty if !node.data_type.is_null() => builder.add_buffer(Buffer::default()),
            Shape::Empty | Shape::Struct(_) | Shape::FixedList { .. } | Shape::RunEnds(_) => {
                builder
            }
            Shape::Bits(buffer) => {
                let bits = self.bits(*buffer, len).expect("only validity can be absent");
                builder.offset(bits.offset()).add_buffer(bits.into_inner())
            }
            Shape::Values(buffer) | Shape::SparseUnion { type_ids: buffer, .. } => {
                builder.add_buffer(self.buffer(*buffer))
            }
            Shape::Bytes { offsets, bytes } => {
                builder.add_buffer(self.offsets(*offsets)?).add_buffer(self.buffer(*bytes))
            }
            Shape::Views { offsets, bytes } => {
                builder.buffers(self.views(&self.buffer(*offsets), &self.buffer(*bytes))?)
            }
            Shape::List { offsets, .. } => builder.add_buffer(self.offsets(*offsets)?),
            Shape::ListView { offsets, .. } => builder.buffers(self.list_views(*offsets, len)?),
            Shape::DenseUnion { type_ids, offsets, .. } => {
                let type_ids = self.buffer(*type_ids);
                let offsets = self.union_offsets(node, &type_ids, offsets.len())?;
                builder.add_buffer(type_ids).add_buffer(offsets)
            }

            Shape::Dictionary { indices, dict_id } => builder
                .add_buffer(self.buffer(*indices))
                .add_child_data(self.dictionaries[*dict_id].to_data()),
        };
        Ok(self.finish(builder))
    }

    fn finish(&self, builder: ArrayDataBuilder) -> ArrayData {
        // SAFETY: the caller of `new` guarantees a valid table, and this module builds each array
        // from its buffers in the form that Arrow gives the type.
        unsafe { builder.build_unchecked() }
    }

    /// The offsets and the sizes of a list view.
    fn list_views(&self, buffer: BufferId, len: usize) -> Result<Vec<Buffer>> {
        let (width, offsets) = (self.layout.width(buffer), self.offsets(buffer)?);
        let sizes = self.new_buffer(len * width, |out| {
            let entries = offsets.chunks(width).map(unsigned);
            let sizes = entries.clone().skip(1).zip(entries).map(|(end, start)| end - start);
            write_numbers(out, width, sizes)
        })?;
        Ok(vec![offsets.slice_with_length(0, len * width), sizes])
    }

    fn union_offsets(&self, node: &Node, type_ids: &[u8], fields: usize) -> Result<Buffer> {
        let mut next = vec![0; fields];
        let offset = |&type_id: &u8| {
            let next = &mut next[node.field_of(type_id).expect("the union is valid")];
            std::mem::replace(next, *next + 1)
        };
        self.new_buffer(4 * type_ids.len(), |out| {
            write_numbers(out, 4, type_ids.iter().map(offset))
        })
    }

    /// Run-end encodes `all`, and returns the run ends and the values.
    fn runs(&self, node: &Node, values: &Node, all: &ArrayData) -> Result<Vec<ArrayData>> {
        let DataType::RunEndEncoded(ends, _) = &node.data_type else { unreachable!() };
        let layout = self.layout;
        let source = SourceArray { layout, node: values, data: all };
        let _memory = self.context.reserve_host(all.len() * size_of::<usize>())?;
        let (mut starts, mut previous, mut current) = (Vec::new(), Vec::new(), Vec::new());
        let mut counts = vec![0; layout.sections.len()];
        for index in 0..all.len() {
            current.clear();
            source.serialize(index, &Remaps::NONE, &mut current);
            if current != previous {
                starts.push(index);
                source.measure(index..index + 1, 1, &mut counts);
                std::mem::swap(&mut previous, &mut current);
            }
        }
        counts[node.section] = starts.len();
        let mut run_values = TableBuilder::new(layout);
        run_values.reserve(self.context, layout, node.buffers.clone(), &counts)?;
        starts.iter().for_each(|&start| run_values.append(source, start..start + 1, &Remaps::NONE));
        run_values.counts = counts;
        let view = run_values.view(layout);
        let run_values =
            BatchExporter { view: &view, owner: Arc::new(run_values), ..*self }.array(values)?;

        let width = ends.data_type().primitive_width().expect("run ends are integers");
        let buffer = self.new_buffer(width * starts.len(), |out| {
            write_numbers(out, width, starts.iter().skip(1).copied().chain([all.len()]))
        })?;
        let ends =
            ArrayData::builder(ends.data_type().clone()).len(starts.len()).add_buffer(buffer);
        Ok(vec![self.finish(ends), run_values])
    }

    fn buffer(&self, buffer: BufferId) -> Buffer {
        let bytes = self.view.bytes(self.layout, buffer).expect("only validity can be absent");
        // SAFETY: the caller of `new` guarantees that `owner` keeps these bytes allocated and
        // unchanged.
        unsafe { wrap(bytes, self.owner.clone()) }
    }

    fn bits(&self, buffer: BufferId, len: usize) -> Option<BooleanBuffer> {
        let offset = if len == 0 { 0 } else { self.view.start(self.layout, buffer)? % 8 };
        self.view.bases[buffer].map(|_| BooleanBuffer::new(self.buffer(buffer), offset, len))
    }

    /// The offsets, counted from the first element that is exported.
    fn offsets(&self, buffer: BufferId) -> Result<Buffer> {
        let (width, child) = self.layout.offsets(buffer);
        let (offsets, first) = (self.buffer(buffer), self.view.ranges[child].start);
        if first == 0 {
            return Ok(offsets);
        }
        self.new_buffer(offsets.len(), |out| {
            out.copy_from_slice(&offsets);
            match width {
                4 => bytemuck::cast_slice_mut(out).iter_mut().for_each(|o: &mut u32| {
                    *o -= first as u32;
                }),
                _ => bytemuck::cast_slice_mut(out).iter_mut().for_each(|o: &mut usize| *o -= first),
            }
        })
    }

    /// The views, followed by the buffers that they point into.
    fn views(&self, offsets: &Buffer, bytes: &Buffer) -> Result<Vec<Buffer>> {
        let offsets: &[usize] = bytemuck::cast_slice(offsets);
        let mut starts = vec![0];
        let views = self.new_buffer(16 * (offsets.len() - 1), |out| {
            for (view, bounds) in out.chunks_exact_mut(16).zip(offsets.windows(2)) {
                let (start, end) = (bounds[0] - offsets[0], bounds[1] - offsets[0]);
                if end - starts[starts.len() - 1] > VIEW_BUFFER_BYTES {
                    starts.push(start);
                }
                let offset = start - starts[starts.len() - 1];
                let made = make_view(&bytes[start..], end - start, starts.len() - 1, offset);
                view.copy_from_slice(&made.to_le_bytes());
            }
        })?;
        starts.push(bytes.len());
        let data =
            starts.windows(2).map(|pair| bytes.slice_with_length(pair[0], pair[1] - pair[0]));
        Ok([views].into_iter().chain(data).collect())
    }

    /// A buffer that counts against the host limit.
    fn new_buffer(&self, len: usize, fill: impl FnOnce(&mut [u8])) -> Result<Buffer> {
        let mut memory = self.context.allocate_host(len)?;
        fill(memory.as_mut_slice().expect("it is host memory"));
        Ok(into_arrow(memory))
    }
}

fn write_numbers(out: &mut [u8], width: usize, numbers: impl Iterator<Item = usize>) {
    for (entry, number) in out.chunks_exact_mut(width).zip(numbers) {
        entry.copy_from_slice(&number.to_le_bytes()[..width]);
    }
}

/// The view of the first `len` of `bytes`.
fn make_view(bytes: &[u8], len: usize, buffer: usize, offset: usize) -> u128 {
    let head = bytes.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; 16];
        padded[..bytes.len()].copy_from_slice(bytes);
        padded
    });
    let head = u128::from_le_bytes(head);
    if len <= INLINE_BYTES {
        return len as u128 | (head & ((1 << (8 * len)) - 1)) << 32;
    }
    let (buffer_index, offset) = (buffer as u32, offset as u32);
    ByteView { length: len as u32, prefix: head as u32, buffer_index, offset }.into()
}
