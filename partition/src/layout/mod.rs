//! A schema as flat lanes of data, which is all that the kernels know of it.
//!
//! A *section* is a set of elements: the rows, or all the items of one list or string column. A
//! *lane* holds a value, a bit or an offset for each element of its section. Each row covers one
//! unbroken range of every section, however deeply it is nested.

mod geometry;

use std::ops::Range;

use arrow_schema::{DataType, Field, SchemaRef};

pub(crate) use self::geometry::{Geometry, Position};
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
    /// The top-level column that this is part of, for errors.
    pub(crate) column: usize,
}

/// The lanes of one Arrow array.
#[derive(Debug)]
pub(crate) struct Node {
    pub(crate) data_type: DataType,
    pub(crate) validity: Option<LaneId>,
    pub(crate) shape: Shape,
}

#[derive(Debug)]
pub(crate) enum Shape {
    /// No data beyond the length and the validity.
    Empty,
    Bits(LaneId),
    Values(LaneId),
    Bytes {
        offsets: LaneId,
        bytes: LaneId,
    },
    /// Views point anywhere, so on the device they are offsets and bytes too.
    Views {
        offsets: LaneId,
        bytes: LaneId,
    },
    List {
        offsets: LaneId,
        item: Box<Node>,
    },
    Struct(Vec<Node>),
}

impl Layout {
    pub(crate) fn new(schema: SchemaRef) -> Result<Self> {
        let rows = Section { parent: None, lanes: Vec::new(), column: 0 };
        let mut builder =
            Builder { lanes: Vec::new(), view_lanes: Vec::new(), sections: vec![rows], column: 0 };
        let mut columns = Vec::new();
        for (index, field) in schema.fields().iter().enumerate() {
            builder.column = index;
            columns.push(builder.node(field, ROWS).ok_or_else(|| Error::UnsupportedType {
                column: field.name().clone(),
                data_type: field.data_type().clone(),
            })?);
        }
        let Builder { lanes, view_lanes, sections, .. } = builder;
        Ok(Layout {
            packed: Geometry::packed(&lanes, &sections),
            unpacked: Geometry::unpacked(&lanes, &sections),
            schema,
            columns,
            lanes,
            view_lanes,
            sections,
        })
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

    /// The first section with more elements than its 32-bit offsets can address.
    pub(crate) fn overflowing_section(&self, counts: &[usize]) -> Option<SectionId> {
        self.child_sections().find(|&section| {
            counts[section] > i32::MAX as usize && self.offsets(self.parent_of(section)).0 == 4
        })
    }

    /// Checks that data of `other` has the same lanes, and means the same by them.
    pub(crate) fn check_same(&self, other: &Layout) -> Result<()> {
        if std::ptr::eq(self, other) {
            return Ok(());
        }
        self.check_columns(&other.schema, |index| other.schema.field(index).is_nullable())?;
        let mut pairs = self.schema.fields().iter().zip(other.schema.fields());
        match pairs.find(|(ours, theirs)| ours.is_nullable() != theirs.is_nullable()) {
            Some((field, _)) => mismatch(format!("column {:?} is not nullable", field.name())),
            None => Ok(()),
        }
    }

    /// Checks the names and types of `schema`, and that only nullable columns have nulls.
    pub(crate) fn check_columns(
        &self,
        schema: &SchemaRef,
        has_nulls: impl Fn(usize) -> bool,
    ) -> Result<()> {
        let (ours, theirs) = (self.schema.fields(), schema.fields());
        if ours.len() != theirs.len() {
            return mismatch(format!("it has {} columns, not {}", theirs.len(), ours.len()));
        }
        for (index, (ours, theirs)) in ours.iter().zip(theirs).enumerate() {
            let name = ours.name();
            if theirs.name() != name {
                return mismatch(format!("column {index} is {:?}, not {name:?}", theirs.name()));
            }
            let (wanted, found) = (ours.data_type(), theirs.data_type());
            if found != wanted {
                return mismatch(format!("column {name:?} is {found}, not {wanted}"));
            }
            if !ours.is_nullable() && has_nulls(index) {
                return mismatch(format!("column {name:?} cannot hold nulls"));
            }
        }
        Ok(())
    }
}

fn mismatch(difference: String) -> Result<()> {
    Err(Error::SchemaMismatch { difference })
}

struct Builder {
    view_lanes: Vec<LaneId>,
    lanes: Vec<Lane>,
    sections: Vec<Section>,
    column: usize,
}

impl Builder {
    /// `None` if the type is not supported.
    fn node(&mut self, field: &Field, section: SectionId) -> Option<Node> {
        use DataType::*;
        let data_type = field.data_type().clone();
        let has_validity = field.is_nullable() && data_type != Null;
        let validity = has_validity.then(|| self.lane(LaneKind::Bits, section));
        let offset_width = match data_type {
            LargeUtf8 | LargeBinary | LargeList(_) | Utf8View | BinaryView => 8,
            _ => 4,
        };
        let shape = match &data_type {
            Null | FixedSizeBinary(0) => Shape::Empty,
            Boolean => Shape::Bits(self.lane(LaneKind::Bits, section)),
            Utf8 | Binary | LargeUtf8 | LargeBinary | Utf8View | BinaryView => {
                let (offsets, child) = self.child_section(offset_width, section);
                let bytes = self.lane(LaneKind::Values { width: 1 }, child);
                match data_type {
                    Utf8View | BinaryView => {
                        self.view_lanes.push(offsets);
                        Shape::Views { offsets, bytes }
                    }
                    _ => Shape::Bytes { offsets, bytes },
                }
            }
            List(item) | LargeList(item) | Map(item, _) => {
                let (offsets, child) = self.child_section(offset_width, section);
                Shape::List { offsets, item: Box::new(self.node(item, child)?) }
            }
            Struct(fields) => Shape::Struct(
                fields.iter().map(|field| self.node(field, section)).collect::<Option<_>>()?,
            ),
            FixedSizeBinary(width) => self.values(usize::try_from(*width).ok()?, section),
            other => self.values(other.primitive_width()?, section),
        };
        Some(Node { data_type, validity, shape })
    }

    fn values(&mut self, width: usize, section: SectionId) -> Shape {
        Shape::Values(self.lane(LaneKind::Values { width }, section))
    }

    fn child_section(&mut self, width: usize, section: SectionId) -> (LaneId, SectionId) {
        let child = self.sections.len();
        let offsets = self.lane(LaneKind::Offsets { width, child }, section);
        self.sections.push(Section { parent: Some(offsets), lanes: vec![], column: self.column });
        (offsets, child)
    }

    fn lane(&mut self, kind: LaneKind, section: SectionId) -> LaneId {
        self.sections[section].lanes.push(self.lanes.len());
        self.lanes.push(Lane { kind, section });
        self.lanes.len() - 1
    }
}
