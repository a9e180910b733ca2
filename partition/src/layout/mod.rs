//! Flattens a schema into column buffers, which are all that the kernels know of it.
//!
//! A *section* is a set of elements: the rows, or all the items of one list or string column. A
//! *column buffer* holds a value, a bit or an offset for each element of its section, as a buffer
//! of an Arrow array does. Each row covers one contiguous range of every section, however deeply it
//! is nested.

mod fit;
mod geometry;
mod nodes;

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::SchemaRef;

pub(crate) use self::geometry::{BufferPosition, Geometry};
use self::nodes::LayoutBuilder;
pub(crate) use self::nodes::{MAX_DEPTH, Node, Shape};
use crate::{Error, Result};

/// An index into [`Layout::buffers`].
pub(crate) type BufferId = usize;
pub(crate) type SectionId = usize;

/// The section of the rows. Every other section comes after its parent.
pub(crate) const ROWS: SectionId = 0;

#[derive(Debug)]
pub(crate) struct Layout {
    pub(crate) schema: SchemaRef,
    pub(crate) columns: Vec<Node>,
    pub(crate) buffers: Vec<ColumnBuffer>,
    pub(crate) sections: Vec<Section>,
    /// The offsets buffers of string views, which have offsets and bytes on the device.
    pub(crate) view_offsets: Vec<BufferId>,
    /// The buffers that the host has to build, because Arrow has them in another form or not at
    /// all.
    pub(crate) converted_buffers: Vec<BufferId>,
    /// The columns' dictionaries at any depth, in order, but not those inside another's values.
    pub(crate) dictionaries: Vec<DictionaryLayout>,
    /// Where the buffers lie in a packed part.
    pub(crate) packed: Geometry,
    /// Where the buffers lie in an unpacked table.
    pub(crate) unpacked: Geometry,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ColumnBuffer {
    pub(crate) kind: BufferKind,
    pub(crate) section: SectionId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BufferKind {
    Values {
        width: usize,
    },
    Bits,
    /// Has one more entry than its section has elements. An entry takes `width` bytes in a table,
    /// and always 4 in a part.
    Offsets {
        width: usize,
        child: SectionId,
    },
}

#[derive(Debug)]
pub(crate) struct Section {
    /// The offsets buffer that points into this section. The rows have none.
    pub(crate) parent: Option<BufferId>,
    pub(crate) buffers: Vec<BufferId>,
    /// The most elements that a table's offsets and run ends can address.
    pub(crate) max_count: usize,
    /// The top-level column that sets that limit, for errors.
    pub(crate) column: usize,
}

/// A dictionary array, whose indices are a column buffer. Its values stay on the host, as a table
/// of their own.
#[derive(Debug)]
pub(crate) struct DictionaryLayout {
    pub(crate) indices: BufferId,
    pub(crate) max_index: usize,
    /// The layout of the values: one column, named after the top-level column that holds them.
    pub(crate) values: Arc<Layout>,
}

impl Layout {
    pub(crate) fn new(schema: SchemaRef) -> Result<Self> {
        Self::at_depth(schema, 0)
    }

    fn at_depth(schema: SchemaRef, depth: usize) -> Result<Self> {
        let mut builder = LayoutBuilder::new(&schema);
        let columns = (0..schema.fields().len()).map(|index| builder.column(index, depth));
        let columns = columns.collect::<Result<_>>()?;
        Ok(Layout {
            packed: Geometry::packed(&builder.buffers, &builder.sections),
            unpacked: Geometry::unpacked(&builder.buffers, &builder.sections),
            columns,
            buffers: builder.buffers,
            view_offsets: builder.view_offsets,
            converted_buffers: builder.converted_buffers,
            dictionaries: builder.dictionaries,
            sections: builder.sections,
            schema,
        })
    }

    pub(crate) fn buffer_ids(&self) -> Range<BufferId> {
        0..self.buffers.len()
    }

    #[inline]
    pub(crate) fn kind(&self, buffer: BufferId) -> BufferKind {
        self.buffers[buffer].kind
    }

    #[inline]
    pub(crate) fn section_of(&self, buffer: BufferId) -> SectionId {
        self.buffers[buffer].section
    }

    /// The width in bytes of a value or an offset in a table. Zero for bits.
    pub(crate) fn width(&self, buffer: BufferId) -> usize {
        match self.kind(buffer) {
            BufferKind::Values { width } | BufferKind::Offsets { width, .. } => width,
            BufferKind::Bits => 0,
        }
    }

    /// The bytes that a buffer of `count` elements takes in a table.
    pub(crate) fn buffer_bytes(&self, buffer: BufferId, count: usize) -> usize {
        match self.kind(buffer) {
            BufferKind::Values { width } => count.saturating_mul(width),
            BufferKind::Offsets { width, .. } => count.saturating_add(1).saturating_mul(width),
            BufferKind::Bits => count.div_ceil(8),
        }
    }

    /// The width and the child section of an offsets buffer.
    pub(crate) fn offsets(&self, buffer: BufferId) -> (usize, SectionId) {
        let BufferKind::Offsets { width, child } = self.kind(buffer) else {
            unreachable!("buffer {buffer} holds no offsets");
        };
        (width, child)
    }

    /// The sections below the rows, parents first.
    pub(crate) fn child_sections(&self) -> Range<SectionId> {
        1..self.sections.len()
    }

    /// The offsets buffer that points into a child section.
    pub(crate) fn parent_of(&self, section: SectionId) -> BufferId {
        self.sections[section].parent.expect("only the rows have no parent")
    }

    /// Whether a child section's parent is a child section too.
    pub(crate) fn is_nested(&self, section: SectionId) -> bool {
        self.buffers[self.parent_of(section)].section != ROWS
    }

    /// Checks that one Arrow table can address this many elements of each section.
    pub(crate) fn check_counts(&self, counts: &[usize]) -> Result<()> {
        match self.sections.iter().zip(counts).find(|(section, count)| **count > section.max_count)
        {
            Some((section, &count)) => {
                let column = self.schema.field(section.column).name().clone();
                Err(Error::OffsetOverflow { column, count })
            }
            None => Ok(()),
        }
    }
}
