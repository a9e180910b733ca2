//! Decodes the layouts in which a range of rows is not a range of the data: views, list views,
//! unions and run-end encoding.

use std::ops::Range;

use arrow_array::{Array, UnionArray, make_array};
use arrow_buffer::{Buffer, NullBuffer};
use arrow_data::{ArrayData, ByteView, MAX_INLINE_VIEW_LEN};
use arrow_schema::{UnionFields, UnionMode};

use super::decode::{ArrayParts, Decoder, scale, to_buffer};
use super::error::{Result, damaged};
use super::node::Node;

/// Strings this close together are fetched in one read, with what lies between them.
const MAX_GAP_BYTES: usize = 64;

impl Decoder<'_> {
    pub(super) fn list_views(
        &mut self,
        node: &mut Node,
        rows: &Range<usize>,
        width: usize,
    ) -> Result<ArrayParts> {
        let starts = self.integers(&mut node.buffers[0], rows, width)?;
        let sizes = self.integers(&mut node.buffers[1], rows, width)?;
        let lists = starts.iter().zip(&sizes).map(|(&start, &size)| start..start + size);
        let items = span(lists.clone());
        let starts = lists.map(|list| if list.is_empty() { 0 } else { list.start - items.start });
        let buffers = vec![to_buffer(starts, width), to_buffer(sizes.iter().copied(), width)];
        Ok((buffers, self.children(node, &items)?))
    }

    /// Views may point anywhere, so their strings are fetched in the order that they are stored.
    pub(super) fn views(
        &mut self,
        node: &mut Node,
        rows: &Range<usize>,
        nulls: Option<&NullBuffer>,
    ) -> Result<ArrayParts> {
        let (stored, data) = node.buffers.split_first_mut().expect("the views come first");
        let stored = self.bytes(stored, scale(rows, 16))?;
        let view = |(row, bytes): (usize, &[u8; 16])| match nulls {
            Some(nulls) if nulls.is_null(row) => 0,
            _ => self.view(*bytes),
        };
        let mut views = Vec::from_iter(stored.as_chunks().0.iter().enumerate().map(view));
        let long = views.iter().enumerate().filter(|(_, view)| **view as u32 > MAX_INLINE_VIEW_LEN);
        let mut long = Vec::from_iter(long.map(|(row, &view)| (ByteView::from(view), row)));
        long.sort_by_key(|(view, _)| (view.buffer_index, view.offset));

        let mut buffers = vec![Buffer::default()];
        let mut groups = long.chunk_by(|a, b| a.0.buffer_index == b.0.buffer_index).peekable();
        while let Some(group) = groups.next() {
            let source = data.get_mut(group[0].0.buffer_index as usize).ok_or(damaged("a view"))?;
            if self.caches_view_data && source.is_compressed() {
                source.read(0..source.len)?;
            }
            let (mut fetched, mut pending) = (Vec::new(), 0..0);
            for &(view, row) in group {
                let (start, len) = (view.offset as usize, view.length as usize);
                if start > pending.end + MAX_GAP_BYTES {
                    fetched.extend_from_slice(&self.bytes(source, pending)?);
                    pending = start..start;
                }
                pending.end = pending.end.max(start + len);
                let offset = (fetched.len() + start - pending.start) as u32;
                let buffer_index = buffers.len() as u32 - 1;
                views[row] = ByteView { offset, buffer_index, ..view }.into();
            }
            let last = self.bytes(source, pending)?;
            buffers.push(if fetched.is_empty() {
                last
            } else {
                [&fetched, &*last].concat().into()
            });
            if groups.peek().is_some() && !self.caches_view_data {
                source.release_decoder();
            }
        }
        buffers[0] = views.into();
        Ok((buffers, vec![]))
    }

    fn view(&self, mut bytes: [u8; 16]) -> u128 {
        if self.is_big_endian {
            bytes[..4].reverse();
            if u128::from_le_bytes(bytes) as u32 > MAX_INLINE_VIEW_LEN {
                bytes[8..].chunks_mut(4).for_each(<[u8]>::reverse);
            }
        }
        u128::from_le_bytes(bytes)
    }

    pub(super) fn union(
        &mut self,
        node: &mut Node,
        rows: &Range<usize>,
        fields: &UnionFields,
        mode: UnionMode,
    ) -> Result<ArrayData> {
        let ids = self.bytes(&mut node.buffers[0], rows.clone())?;
        let (offsets, children) = if mode == UnionMode::Sparse {
            (None, self.children(node, rows)?)
        } else {
            let (mut offsets, mut children) =
                (self.integers(&mut node.buffers[1], rows, 4)?, vec![]);
            for ((id, _), child) in fields.iter().zip(&mut node.children) {
                let rows_of_child = || (0..rows.len()).filter(|&row| ids[row] as i8 == id);
                let items = span(rows_of_child().map(|row| offsets[row]..offsets[row] + 1));
                rows_of_child().for_each(|row| offsets[row] -= items.start);
                children.push(self.array(child, items)?);
            }
            (Some(to_buffer(offsets.into_iter(), 4).into()), children)
        };
        let children = children.into_iter().map(make_array).collect();
        Ok(UnionArray::try_new(fields.clone(), ids.into(), offsets, children)?.into_data())
    }

    pub(super) fn runs(&mut self, node: &mut Node, rows: &Range<usize>) -> Result<ArrayParts> {
        /// The least number of run ends to read at a time.
        const STRIDE: usize = 1024;
        let [ends, values] = &mut node.children[..] else { unreachable!("it has two children") };
        let end_type = ends.field.data_type().clone();
        let width = end_type.primitive_width().expect("the schema was checked");
        let (mut run, mut start) =
            Some(node.last_run).filter(|r| r.1 <= rows.start).unwrap_or((0, 0));
        let mut kept = Vec::new();
        while !rows.is_empty() && start < rows.end {
            let (next, allowed) =
                (run..ends.len.min(run + rows.len().max(STRIDE)), self.bytes_left);
            // The search may read more run ends than the rows need, so it does not count against
            // their limit.
            self.bytes_left = usize::MAX;
            let found = self.integers(&mut ends.buffers[0], &next, width);
            self.bytes_left = allowed;
            let found = found?;
            if found.is_empty() {
                return Err(damaged("a run end").into());
            }
            for end in found {
                if end <= start {
                    return Err(damaged("a run end").into());
                }
                if end > rows.start {
                    kept.push(end.min(rows.end) - rows.start);
                }
                node.last_run = (run, start);
                (run, start) = (run + 1, end);
                if start >= rows.end {
                    break;
                }
            }
        }
        let values = self.array(values, run - kept.len()..run)?;
        let ends = ArrayData::builder(end_type).len(kept.len());
        Ok((vec![], vec![ends.add_buffer(to_buffer(kept.into_iter(), width)).build()?, values]))
    }
}

/// The smallest range that covers all the non-empty ranges.
fn span(ranges: impl Iterator<Item = Range<usize>>) -> Range<usize> {
    let ranges = ranges.filter(|range| !range.is_empty());
    ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
}
