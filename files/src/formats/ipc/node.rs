//! Gives each array of a batch its buffers.

use std::slice::Iter;

use arrow_schema::{DataType, FieldRef, UnionMode};

use super::buffer::StoredBuffer;
use super::message::Body;
use super::{Outcome, damaged};
use crate::formats::SizeEstimate;
use gpushuffle::partition::internal::children;
use gpushuffle_parquet::internal::OpenFile;

/// One array of a batch, not yet read.
pub(super) struct Node {
    pub(super) field: FieldRef,
    pub(super) len: usize,
    /// None if it has no nulls.
    pub(super) validity: Option<StoredBuffer>,
    pub(super) buffers: Vec<StoredBuffer>,
    pub(super) children: Vec<Node>,
    /// Of run-end encoding: a run that starts no later than the rows last read, and its start.
    pub(super) last_run: (usize, usize),
}

pub(super) fn columns(file: &OpenFile, body: &Body, fields: &[FieldRef]) -> Outcome<Vec<Node>> {
    // In the format's old version, writers disagree on run-end encoding.
    assign(file, body, fields, false).or_else(|error| match body.unions_have_validity {
        true => assign(file, body, fields, true),
        false => Err(error),
    })
}

fn assign(
    file: &OpenFile,
    body: &Body,
    fields: &[FieldRef],
    runs_have_validity: bool,
) -> Outcome<Vec<Node>> {
    let mut rest = Rest {
        runs_have_validity,
        file,
        body,
        nodes: body.nodes.iter(),
        buffers: body.buffers.iter(),
        view_buffers: body.view_buffers.iter(),
    };
    let columns = fields.iter().map(|field| rest.node(field)).collect::<Outcome<Vec<_>>>()?;
    if rest.nodes.len() + rest.buffers.len() > 0
        || columns.iter().any(|column| column.len != body.rows)
    {
        return Err(mismatch().into());
    }
    Ok(columns)
}

/// What no array has taken yet.
struct Rest<'a> {
    file: &'a OpenFile,
    body: &'a Body,
    runs_have_validity: bool,
    nodes: Iter<'a, (usize, usize)>,
    buffers: Iter<'a, std::ops::Range<u64>>,
    view_buffers: Iter<'a, usize>,
}

impl Rest<'_> {
    fn node(&mut self, field: &FieldRef) -> Outcome<Node> {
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
        let buffers = (0..buffers).map(|_| self.buffer()).collect::<Outcome<_>>()?;
        let below = match field.data_type() {
            Dictionary(..) => Vec::new(),
            other => children(other),
        };
        let children = below.iter().map(|child| self.node(child)).collect::<Outcome<_>>()?;
        Ok(Node { field: field.clone(), len, validity, buffers, children, last_run: (0, 0) })
    }

    fn buffer(&mut self) -> Outcome<StoredBuffer> {
        let stored = self.buffers.next().ok_or_else(mismatch)?;
        StoredBuffer::new(self.file, stored.clone(), self.body.codec)
    }
}

impl Node {
    /// What it and its children weigh, but for `row_bytes`.
    pub(super) fn estimate(&self) -> SizeEstimate {
        /// A window of Zstandard at the usual levels, or two blocks of LZ4.
        const DECODER_BYTES: usize = 2 << 20;
        let own = self.validity.iter().chain(&self.buffers);
        // Of the data buffers of views, one is open at a time.
        let open = own.clone().take(3).filter(|buffer| buffer.is_compressed());
        let has_views = matches!(self.field.data_type(), DataType::Utf8View | DataType::BinaryView);
        let strings = self.buffers.iter().skip(1).filter(|data| has_views && data.is_compressed());
        let own = SizeEstimate {
            bytes: own.map(|buffer| buffer.len).fold(0, usize::saturating_add),
            decoder_bytes: open.map(|buffer| buffer.len.min(DECODER_BYTES)).sum(),
            scattered_bytes: strings.map(|buffer| buffer.len).fold(0, usize::saturating_add),
            row_bytes: 0,
        };
        self.children.iter().map(Node::estimate).fold(own, SizeEstimate::plus)
    }
}

fn mismatch() -> String {
    damaged("a batch's list of arrays")
}
