//! A schema as flat lanes of data, which is all that the kernels know of it.
//!
//! A *section* is a set of elements: the rows, or all the items of one list or string column. A
//! *lane* holds a value, a bit or an offset for each element of its section. Each row covers one
//! unbroken range of every section, however deeply it is nested.

mod fit;
mod geometry;
mod nodes;

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::SchemaRef;

pub(crate) use self::geometry::{Geometry, Position};
use self::nodes::Drafter;
pub(crate) use self::nodes::{MAX_DEPTH, Node, Shape};
use crate::{Error, Result};

pub(crate) type LaneId = usize;
pub(crate) type SectionId = usize;

/// The section of the rows. Every other section comes after its parent.
pub(crate) const ROWS: SectionId = 0;

#[derive(Debug)]
pub(crate) struct Layout {
    pub(crate) schema: SchemaRef,
    pub(crate) columns: Vec<Node>,
    pub(crate) lanes: Vec<Lane>,
    pub(crate) sections: Vec<Section>,
    /// The offsets lanes that stand for string views.
    pub(crate) view_lanes: Vec<LaneId>,
    /// The lanes that Arrow has in another form or not at all, so that the host has to make them.
    pub(crate) converted_lanes: Vec<LaneId>,
    /// Those of the columns at any depth, in order, without the ones in other dictionaries.
    pub(crate) dictionaries: Vec<DictionaryLayout>,
    /// Where lanes lie in a packed part.
    pub(crate) packed: Geometry,
    /// Where lanes lie in an unpacked table.
    pub(crate) unpacked: Geometry,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Lane {
    pub(crate) kind: LaneKind,
    pub(crate) section: SectionId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LaneKind {
    Values {
        width: usize,
    },
    Bits,
    /// One more entry than elements. `width` is a table's: in a part every entry takes 4 bytes.
    Offsets {
        width: usize,
        child: SectionId,
    },
}

#[derive(Debug)]
pub(crate) struct Section {
    /// The offsets lane that points into this section. The rows have none.
    pub(crate) parent: Option<LaneId>,
    pub(crate) lanes: Vec<LaneId>,
    /// The most elements that a table's offsets and run ends can address.
    pub(crate) max_count: usize,
    /// The top-level column that sets that limit, for errors.
    pub(crate) column: usize,
}

/// A dictionary's indices are a lane. Its values stay on the host, as a table of their own.
#[derive(Debug)]
pub(crate) struct DictionaryLayout {
    pub(crate) indices: LaneId,
    pub(crate) max_index: usize,
    /// One column, with the name of the top-level column that the dictionary is in.
    pub(crate) values: Arc<Layout>,
}

impl Layout {
    pub(crate) fn new(schema: SchemaRef) -> Result<Self> {
        Self::at_depth(schema, 0)
    }

    fn at_depth(schema: SchemaRef, depth: usize) -> Result<Self> {
        let mut drafter = Drafter::new(&schema);
        let columns = (0..schema.fields().len()).map(|index| drafter.column(index, depth));
        let columns = columns.collect::<Result<_>>()?;
        let Drafter { lanes, view_lanes, converted_lanes, dictionaries, sections, .. } = drafter;
        Ok(Layout {
            packed: Geometry::packed(&lanes, &sections),
            unpacked: Geometry::unpacked(&lanes, &sections),
            schema,
            columns,
            lanes,
            view_lanes,
            converted_lanes,
            dictionaries,
            sections,
        })
    }

    /// The bytes of a value or an offset in a table. Zero for bits.
    pub(crate) fn width(&self, lane: LaneId) -> usize {
        match self.lanes[lane].kind {
            LaneKind::Values { width } | LaneKind::Offsets { width, .. } => width,
            LaneKind::Bits => 0,
        }
    }

    /// The bytes that a lane of `count` elements takes in a table.
    pub(crate) fn lane_bytes(&self, lane: LaneId, count: usize) -> usize {
        match self.lanes[lane].kind {
            LaneKind::Values { width } => count.saturating_mul(width),
            LaneKind::Offsets { width, .. } => count.saturating_add(1).saturating_mul(width),
            LaneKind::Bits => count.div_ceil(8),
        }
    }

    /// The width and the child section of an offsets lane.
    pub(crate) fn offsets(&self, lane: LaneId) -> (usize, SectionId) {
        let LaneKind::Offsets { width, child } = self.lanes[lane].kind else {
            unreachable!("lane {lane} holds no offsets");
        };
        (width, child)
    }

    /// The sections below the rows, parents first.
    pub(crate) fn child_sections(&self) -> Range<SectionId> {
        1..self.sections.len()
    }

    /// The offsets lane that points into a child section.
    pub(crate) fn parent_of(&self, section: SectionId) -> LaneId {
        self.sections[section].parent.expect("only the rows have no parent")
    }

    /// Whether a child section's parent is a child section too.
    pub(crate) fn is_nested(&self, section: SectionId) -> bool {
        self.lanes[self.parent_of(section)].section != ROWS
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
