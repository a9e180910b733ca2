//! Finds the lanes of a record batch, in place.

use std::ops::Range;

use arrow_array::{Array, RecordBatch};
use arrow_buffer::BooleanBuffer;
use arrow_data::{ArrayData, ByteView};
use gpushuffle_memory::{Buffer, Context};

use super::view::View;
use crate::Result;
use crate::layout::{Layout, Node, ROWS, Shape};

/// The longest value that a view holds in itself.
pub(super) const INLINE_BYTES: usize = 12;

/// A batch that has been checked against a layout.
pub(crate) struct HostBatch<'a> {
    layout: &'a Layout,
    columns: Vec<ArrayData>,
    rows: usize,
}

/// Lanes in host memory, and what keeps them there.
pub(crate) struct HostTable {
    pub(super) view: View,
    _columns: Vec<ArrayData>,
    converted: Vec<Buffer>,
}

// Nothing changes it once it is made, and Arrow asks this of the owner of its memory.
impl std::panic::RefUnwindSafe for HostTable {}

impl<'a> HostBatch<'a> {
    pub(crate) fn new(layout: &'a Layout, batch: &RecordBatch) -> Result<Self> {
        layout.check_columns(batch.schema_ref(), |index| batch.column(index).null_count() > 0)?;
        let columns = batch.columns().iter().map(Array::to_data).collect();
        Ok(HostBatch { layout, columns, rows: batch.num_rows() })
    }

    pub(crate) fn rows(&self) -> usize {
        self.rows
    }

    /// How many elements of each section these rows cover.
    pub(crate) fn counts(&self, rows: Range<usize>) -> Vec<usize> {
        let mut counts = vec![0; self.layout.sections.len()];
        counts[ROWS] = rows.len();
        self.visit(rows, &mut |node, data, range| match node.shape {
            Shape::Bytes { offsets, .. } | Shape::List { offsets, .. } => {
                let (width, child) = self.layout.offsets(offsets);
                counts[child] = child_range(data, width, range).len();
            }
            Shape::Views { offsets, .. } => {
                counts[self.layout.offsets(offsets).1] = values(data, range).map(<[u8]>::len).sum();
            }
            _ => {}
        });
        counts
    }

    /// The lanes of these rows. Only views are copied.
    pub(crate) fn borrow(&self, context: &Context, rows: Range<usize>) -> Result<HostTable> {
        let layout = self.layout;
        let mut view = View {
            ranges: vec![0..0; layout.sections.len()],
            origins: vec![None; layout.lanes.len()],
            has_narrow_offsets: false,
        };
        view.ranges[ROWS] = rows.clone();
        let mut with_views = Vec::new();
        self.visit(rows, &mut |node, data, range| {
            if let Some(lane) = node.validity {
                let nulls = data.nulls().filter(|nulls| nulls.null_count() > 0);
                view.origins[lane] = nulls.map(|nulls| bit_address(nulls.inner()));
            }
            let address = |buffer: usize| data.buffers()[buffer].as_ptr() as usize;
            match node.shape {
                Shape::Empty | Shape::Struct(_) => {}
                Shape::Bits(lane) => view.origins[lane] = Some(address(0) * 8 + data.offset()),
                Shape::Values(lane) => {
                    view.origins[lane] =
                        Some(address(0) + data.offset() * view.stride(layout, lane))
                }
                Shape::Bytes { offsets, .. } | Shape::List { offsets, .. } => {
                    let (width, child) = layout.offsets(offsets);
                    view.origins[offsets] = Some(address(0) + data.offset() * width);
                    view.ranges[child] = child_range(data, width, range);
                    if let Shape::Bytes { bytes, .. } = node.shape {
                        view.origins[bytes] = Some(address(1));
                    }
                }
                Shape::Views { offsets, bytes } => with_views.push((offsets, bytes, data, range)),
            }
        });
        let mut table = HostTable { view, _columns: self.columns.clone(), converted: Vec::new() };
        for (offsets, bytes, data, range) in with_views {
            let (buffer, bytes_at) = flatten_views(context, data, range.clone())?;
            table.view.origins[offsets] = Some(buffer.address().wrapping_sub(range.start * 8));
            table.view.origins[bytes] = Some(buffer.address() + bytes_at);
            table.view.ranges[layout.offsets(offsets).1] = 0..buffer.len() - bytes_at;
            table.converted.push(buffer);
        }
        Ok(table)
    }

    /// Calls `visitor` with every array at every depth, and the range of it that `rows` cover.
    fn visit<'s>(&'s self, rows: Range<usize>, visitor: &mut Visitor<'s, '_>) {
        for (node, data) in self.layout.columns.iter().zip(&self.columns) {
            self.visit_node(node, data, rows.clone(), visitor);
        }
    }

    fn visit_node<'s>(
        &self,
        node: &Node,
        data: &'s ArrayData,
        range: Range<usize>,
        visitor: &mut Visitor<'s, '_>,
    ) {
        visitor(node, data, range.clone());
        match &node.shape {
            Shape::List { offsets, item } => {
                let items = child_range(data, self.layout.offsets(*offsets).0, range);
                self.visit_node(item, &data.child_data()[0], items, visitor);
            }
            // A struct array's slices are its children's, so its own offset is zero.
            Shape::Struct(fields) => {
                for (field, child) in fields.iter().zip(data.child_data()) {
                    self.visit_node(field, child, range.clone(), visitor);
                }
            }
            _ => {}
        }
    }
}

type Visitor<'data, 'f> = dyn FnMut(&Node, &'data ArrayData, Range<usize>) + 'f;

fn bit_address(bits: &BooleanBuffer) -> usize {
    bits.inner().as_ptr() as usize * 8 + bits.offset()
}

fn child_range(data: &ArrayData, width: usize, range: Range<usize>) -> Range<usize> {
    let offset = |index: usize| match width {
        4 => data.buffer::<i32>(0)[index] as usize,
        _ => data.buffer::<i64>(0)[index] as usize,
    };
    offset(range.start)..offset(range.end)
}

/// The values of a view array, with nothing for a null.
fn values(data: &ArrayData, range: Range<usize>) -> impl Iterator<Item = &[u8]> {
    let views = data.buffer::<u128>(0);
    range.map(move |index| match ByteView::from(views[index]) {
        _ if data.is_null(index) => &[],
        ByteView { length, .. } if length as usize <= INLINE_BYTES => {
            &bytemuck::bytes_of(&views[index])[4..][..length as usize]
        }
        ByteView { length, buffer_index, offset, .. } => {
            &data.buffers()[1 + buffer_index as usize][offset as usize..][..length as usize]
        }
    })
}

/// 64-bit offsets followed by the bytes, and where those start.
fn flatten_views(
    context: &Context,
    data: &ArrayData,
    range: Range<usize>,
) -> Result<(Buffer, usize)> {
    let bytes_at = 8 * (range.len() + 1);
    let total: usize = values(data, range.clone()).map(<[u8]>::len).sum();
    let mut buffer = context.allocate_host(bytes_at + total)?;
    let (offsets, bytes) = buffer.as_mut_slice().expect("it is host memory").split_at_mut(bytes_at);
    let offsets: &mut [u64] = bytemuck::cast_slice_mut(offsets);
    let mut end = 0;
    offsets[0] = 0;
    for (offset, value) in offsets[1..].iter_mut().zip(values(data, range)) {
        bytes[end..end + value.len()].copy_from_slice(value);
        end += value.len();
        *offset = end as u64;
    }
    Ok((buffer, bytes_at))
}
