//! Wraps lanes in host memory as a record batch.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions, make_array};
use arrow_buffer::alloc::Allocation;
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow_data::{ArrayData, ByteView};
use gpushuffle_memory::Context;

use super::import::INLINE_BYTES;
use super::view::View;
use crate::Result;
use crate::layout::{LaneId, Layout, Node, ROWS, Shape};

/// A view's offset into its buffer is a signed 32-bit number.
const VIEW_BUFFER_BYTES: usize = i32::MAX as usize;

/// # Safety
/// `view` must be a valid table of `layout` in host memory, which `owner` keeps and never changes.
pub(super) unsafe fn export(
    context: &Context,
    layout: &Layout,
    view: &View,
    owner: Arc<dyn Allocation>,
) -> Result<RecordBatch> {
    let exporter = Exporter { context, layout, view, owner };
    let columns = layout.columns.iter().map(|node| exporter.array(node, view.rows()));
    let columns = columns.map(|data| data.map(make_array)).collect::<Result<_>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(view.ranges[ROWS].len()));
    let batch = RecordBatch::try_new_with_options(layout.schema.clone(), columns, &options);
    Ok(batch.expect("the columns are made from the schema"))
}

struct Exporter<'a> {
    context: &'a Context,
    layout: &'a Layout,
    view: &'a View,
    owner: Arc<dyn Allocation>,
}

impl Exporter<'_> {
    fn array(&self, node: &Node, len: usize) -> Result<ArrayData> {
        let nulls = node.validity.and_then(|lane| self.bits(lane, len)).map(NullBuffer::new);
        let builder = ArrayData::builder(node.data_type.clone())
            .len(len)
            .nulls(nulls.filter(|nulls| nulls.null_count() > 0));
        let builder = match &node.shape {
            Shape::Empty if node.data_type.is_null() => builder,
            Shape::Empty => builder.add_buffer(Buffer::default()),
            Shape::Bits(lane) => {
                let bits = self.bits(*lane, len).expect("only validity can be absent");
                builder.offset(bits.offset()).add_buffer(bits.into_inner())
            }
            Shape::Values(lane) => builder.add_buffer(self.lane(*lane)),
            Shape::Bytes { offsets, bytes } => {
                builder.add_buffer(self.offsets(*offsets)?).add_buffer(self.lane(*bytes))
            }
            Shape::Views { offsets, bytes } => {
                builder.buffers(self.views(&self.lane(*offsets), &self.lane(*bytes))?)
            }
            Shape::List { offsets, item } => {
                let items = self.view.ranges[self.layout.offsets(*offsets).1].len();
                builder.add_buffer(self.offsets(*offsets)?).add_child_data(self.array(item, items)?)
            }
            Shape::Struct(fields) => builder.child_data(
                fields.iter().map(|field| self.array(field, len)).collect::<Result<_>>()?,
            ),
        };
        // SAFETY: the lanes came from valid arrays of this type, and were only moved since.
        Ok(unsafe { builder.build_unchecked() })
    }

    fn lane(&self, lane: LaneId) -> Buffer {
        let bytes = self.view.bytes(self.layout, lane).expect("only validity can be absent");
        // SAFETY: the promise of `export`.
        unsafe { wrap(bytes, self.owner.clone()) }
    }

    fn bits(&self, lane: LaneId, len: usize) -> Option<BooleanBuffer> {
        let offset = if len == 0 { 0 } else { self.view.start(self.layout, lane)? % 8 };
        self.view.origins[lane].map(|_| BooleanBuffer::new(self.lane(lane), offset, len))
    }

    /// The offsets, counted from the first element that is exported.
    fn offsets(&self, lane: LaneId) -> Result<Buffer> {
        let (width, child) = self.layout.offsets(lane);
        let (offsets, first) = (self.lane(lane), self.view.ranges[child].start);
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
        let mut buffer = self.context.allocate_host(len)?;
        fill(buffer.as_mut_slice().expect("it is host memory"));
        // SAFETY: the range is the whole of the owner, which nothing else can reach.
        Ok(unsafe { wrap(buffer.address()..buffer.address() + len, Arc::new(buffer)) })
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

/// # Safety
/// `owner` must keep `bytes` allocated and unchanged.
unsafe fn wrap(bytes: Range<usize>, owner: Arc<dyn Allocation>) -> Buffer {
    match NonNull::new(bytes.start as *mut u8).filter(|_| !bytes.is_empty()) {
        // SAFETY: the caller's promise.
        Some(start) => unsafe { Buffer::from_custom_allocation(start, bytes.len(), owner) },
        None => Buffer::from_vec(Vec::<u128>::new()),
    }
}
