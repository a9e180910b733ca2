//! Matches a batch's flat lists of nodes and buffers to the tree of its schema.

use std::slice::Iter;

use arrow_schema::{DataType, FieldRef, UnionMode};

use super::buffer::StoredBuffer;
use super::error::{Result, damaged};
use super::message::Body;
use crate::formats::SizeEstimate;
use gpushuffle::partition::internal::children;
use gpushuffle_parquet::internal::OpenFile;

/// One array of a batch, not yet read.
pub(super) struct Node {
    pub(super) field: FieldRef,
    pub(super) len: usize,
    /// `None` if the array has no nulls.
    pub(super) validity: Option<StoredBuffer>,
    pub(super) buffers: Vec<StoredBuffer>,
    pub(super) children: Vec<Node>,
    /// For a run-end encoded array, the index and first row of the last run that was read. The next
    /// range's search starts there.
    pub(super) last_run: (usize, usize),
}

/// The arrays of a batch's top-level columns.
pub(super) fn columns(file: &OpenFile, body: &Body, fields: &[FieldRef]) -> Result<Vec<Node>> {
    // In metadata version 4, writers disagree on whether a run-end encoded array has a validity
    // buffer, so both are tried.
    build_nodes(file, body, fields, false).or_else(|error| match body.unions_have_validity {
        true => build_nodes(file, body, fields, true),
        false => Err(error),
    })
}

fn build_nodes(
    file: &OpenFile,
    body: &Body,
    fields: &[FieldRef],
    runs_have_validity: bool,
) -> Result<Vec<Node>> {
    let mut builder = NodeBuilder {
        runs_have_validity,
        file,
        body,
        nodes: body.nodes.iter(),
        buffers: body.buffers.iter(),
        view_buffers: body.view_buffers.iter(),
    };
    let columns = fields.iter().map(|field| builder.node(field)).collect::<Result<Vec<_>>>()?;
    if builder.nodes.len() + builder.buffers.len() > 0
        || columns.iter().any(|column| column.len != body.rows)
    {
        return Err(mismatch().into());
    }
    Ok(columns)
}

/// Takes each array's node and buffers from the front of a batch's lists.
struct NodeBuilder<'a> {
    file: &'a OpenFile,
    body: &'a Body,
    runs_have_validity: bool,
    nodes: Iter<'a, (usize, usize)>,
    buffers: Iter<'a, std::ops::Range<u64>>,
    view_buffers: Iter<'a, usize>,
}

impl NodeBuilder<'_> {
    fn node(&mut self, field: &FieldRef) -> Result<Node> {
        use DataType::*;
        let &(len, null_count) = self.nodes.next().ok_or_else(mismatch)?;
        let (has_validity, buffers) = match field.data_type() {
            Null => (false, 0),
            RunEndEncoded(..) => (self.runs_have_validity, 0),
            Union(_, mode) => {
                (self.body.unions_have_validity, 1 + usize::from(*mode == UnionMode::Dense))
            }
            Struct(_) | FixedSizeList(..) => (true, 0),
            Utf8 | LargeUtf8 | Binary | LargeBinary | ListView(_) | LargeListView(_) => (true, 2),
            Utf8View | BinaryView => (true, 1 + self.view_buffers.next().ok_or_else(mismatch)?),
            _ => (true, 1),
        };
        let validity = has_validity.then(|| self.buffer()).transpose()?;
        let is_unknown = null_count == usize::MAX;
        let validity = validity.filter(|bits| null_count > 0 && !(is_unknown && bits.len == 0));
        let buffers = (0..buffers).map(|_| self.buffer()).collect::<Result<_>>()?;
        let child_fields = match field.data_type() {
            Dictionary(..) => Vec::new(),
            other => children(other),
        };
        let children = child_fields.iter().map(|child| self.node(child)).collect::<Result<_>>()?;
        Ok(Node { field: field.clone(), len, validity, buffers, children, last_run: (0, 0) })
    }

    fn buffer(&mut self) -> Result<StoredBuffer> {
        let stored = self.buffers.next().ok_or_else(mismatch)?;
        StoredBuffer::new(self.file, stored.clone(), self.body.codec)
    }
}

impl Node {
    /// The size of the array and its children. `row_bytes` is left at zero.
    pub(super) fn estimate(&self) -> SizeEstimate {
        /// A window of Zstandard at the usual levels, or two blocks of LZ4.
        const DECODER_BYTES: usize = 2 << 20;
        let buffers = self.validity.iter().chain(&self.buffers);
        // At most three buffers are being decompressed at once, since the data buffers of views are
        // read one at a time.
        let open = buffers.clone().take(3).filter(|buffer| buffer.is_compressed());
        let has_views = matches!(self.field.data_type(), DataType::Utf8View | DataType::BinaryView);
        let strings = self.buffers.iter().skip(1).filter(|data| has_views && data.is_compressed());
        let estimate = SizeEstimate {
            bytes: buffers.map(|buffer| buffer.len).fold(0, usize::saturating_add),
            decoder_bytes: open.map(|buffer| buffer.len.min(DECODER_BYTES)).sum(),
            view_data_bytes: strings.map(|buffer| buffer.len).fold(0, usize::saturating_add),
            row_bytes: 0,
        };
        self.children.iter().map(Node::estimate).fold(estimate, SizeEstimate::plus)
    }
}

fn mismatch() -> String {
    damaged("a batch's list of arrays")
}
