//! Decides which column buffers and sections each Arrow type gets.

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema, UnionMode};

use super::{
    BufferId, BufferKind, ColumnBuffer, DictionaryLayout, Layout, ROWS, Section, SectionId,
};
use crate::{Error, Result};

/// The deepest that types may be nested. It bounds every recursion over a type.
pub(crate) const MAX_DEPTH: usize = 64;

/// The column buffers of one Arrow array.
#[derive(Debug)]
pub(crate) struct Node {
    pub(crate) data_type: DataType,
    pub(crate) section: SectionId,
    pub(crate) validity: Option<BufferId>,
    pub(crate) shape: Shape,
    /// Its own buffers and those of its children.
    pub(crate) buffers: Range<BufferId>,
}

#[derive(Debug)]
pub(crate) enum Shape {
    /// No data beyond the length and the validity.
    Empty,
    Bits(BufferId),
    Values(BufferId),
    Bytes {
        offsets: BufferId,
        bytes: BufferId,
    },
    /// String views can point anywhere, so on the device they become offsets and bytes.
    Views {
        offsets: BufferId,
        bytes: BufferId,
    },
    List {
        offsets: BufferId,
        item: Box<Node>,
    },
    /// A fixed-size list is given offsets, so that its items move as any list's do.
    FixedList {
        offsets: BufferId,
        item: Box<Node>,
        size: usize,
    },
    /// A list view becomes a list: its items are copied into row order.
    ListView {
        offsets: BufferId,
        item: Box<Node>,
    },
    Struct(Vec<Node>),
    SparseUnion {
        type_ids: BufferId,
        fields: Vec<Node>,
    },
    /// Each field is a list of one item or none.
    DenseUnion {
        type_ids: BufferId,
        offsets: Vec<BufferId>,
        fields: Vec<Node>,
    },
    /// A run-end encoded array is decoded, so its child has a value for every element.
    RunEnds(Box<Node>),
    /// `dict_id` is an index into [`Layout::dictionaries`].
    Dictionary {
        indices: BufferId,
        dict_id: usize,
    },
}

impl Node {
    /// Whether importing the array copies all its buffers, because Arrow has them in another form.
    pub(crate) fn is_converted(&self) -> bool {
        use Shape::*;
        matches!(self.shape, Views { .. } | ListView { .. } | DenseUnion { .. } | RunEnds(_))
    }

    /// The buffer that Arrow lists first after the validity: values, bits, offsets or indices.
    pub(crate) fn first_buffer(&self) -> Option<BufferId> {
        let first = self.buffers.start + usize::from(self.validity.is_some());
        (!matches!(self.shape, Shape::Empty | Shape::Struct(_) | Shape::RunEnds(_)))
            .then_some(first)
    }

    /// The node that holds the values: this one, or its child if it is run-end encoded.
    pub(crate) fn decoded(&self) -> &Node {
        match &self.shape {
            Shape::RunEnds(values) => values.decoded(),
            _ => self,
        }
    }

    pub(crate) fn children(&self) -> &[Node] {
        use Shape::*;
        match &self.shape {
            List { item, .. } | FixedList { item, .. } | ListView { item, .. } | RunEnds(item) => {
                std::slice::from_ref(item)
            }
            Struct(fields) | SparseUnion { fields, .. } | DenseUnion { fields, .. } => fields,
            Empty | Bits(_) | Values(_) | Bytes { .. } | Views { .. } | Dictionary { .. } => &[],
        }
    }

    /// Which of a union's fields has this type id.
    pub(crate) fn field_of(&self, type_id: u8) -> Option<usize> {
        let DataType::Union(fields, _) = &self.data_type else { return None };
        fields.iter().position(|(id, _)| id as u8 == type_id)
    }
}

/// Collects a layout's buffers and sections while it walks the schema.
pub(super) struct LayoutBuilder<'a> {
    pub(super) buffers: Vec<ColumnBuffer>,
    pub(super) view_offsets: Vec<BufferId>,
    pub(super) converted_buffers: Vec<BufferId>,
    pub(super) dictionaries: Vec<DictionaryLayout>,
    pub(super) sections: Vec<Section>,
    schema: &'a Schema,
    column: usize,
    depth: usize,
}

impl<'a> LayoutBuilder<'a> {
    pub(super) fn new(schema: &'a Schema) -> Self {
        let rows = Section { parent: None, buffers: Vec::new(), max_count: usize::MAX, column: 0 };
        LayoutBuilder {
            buffers: Vec::new(),
            view_offsets: Vec::new(),
            converted_buffers: Vec::new(),
            dictionaries: Vec::new(),
            sections: vec![rows],
            schema,
            column: 0,
            depth: 0,
        }
    }

    pub(super) fn column(&mut self, index: usize, depth: usize) -> Result<Node> {
        (self.column, self.depth) = (index, depth);
        let field = self.schema.field(index);
        self.node(field.data_type(), field.is_nullable(), ROWS)
    }

    fn node(&mut self, data_type: &DataType, has_nulls: bool, section: SectionId) -> Result<Node> {
        use DataType::*;
        if self.depth > MAX_DEPTH {
            return Err(Error::NestedTooDeeply { column: self.name().clone() });
        }
        let (first, converted_before) = (self.buffers.len(), self.converted_buffers.len());
        let has_validity = has_nulls && !matches!(data_type, Null | Union(..) | RunEndEncoded(..));
        let validity = has_validity.then(|| self.buffer(BufferKind::Bits, section));
        self.depth += 1;
        let shape = self.shape(data_type, section)?;
        self.depth -= 1;
        let buffers = first..self.buffers.len();
        let node = Node { data_type: data_type.clone(), section, validity, shape, buffers };
        if node.is_converted() {
            self.converted_buffers.truncate(converted_before);
            self.converted_buffers.extend(node.buffers.clone());
        }
        Ok(node)
    }

    fn shape(&mut self, data_type: &DataType, section: SectionId) -> Result<Shape> {
        use DataType::*;
        let offset_width = match data_type {
            Utf8 | Binary | List(_) | ListView(_) | Map(..) | Union(..) => 4,
            _ => 8,
        };
        Ok(match data_type {
            Null | FixedSizeBinary(0) => Shape::Empty,
            Boolean => Shape::Bits(self.buffer(BufferKind::Bits, section)),
            Utf8 | Binary | LargeUtf8 | LargeBinary => {
                let (offsets, child) = self.child_section(offset_width, section);
                Shape::Bytes { offsets, bytes: self.values(1, child) }
            }
            Utf8View | BinaryView => {
                let (offsets, child) = self.child_section(offset_width, section);
                self.view_offsets.push(offsets);
                Shape::Views { offsets, bytes: self.values(1, child) }
            }
            Map(item, _) if !matches!(item.data_type(), Struct(pair) if pair.len() == 2) => {
                return Err(self.unsupported());
            }
            List(item) | LargeList(item) | Map(item, _) => {
                let (offsets, child) = self.child_section(offset_width, section);
                Shape::List { offsets, item: Box::new(self.child(item, child)?) }
            }
            ListView(item) | LargeListView(item) => {
                let (offsets, child) = self.child_section(offset_width, section);
                Shape::ListView { offsets, item: Box::new(self.child(item, child)?) }
            }
            FixedSizeList(item, size @ 0..) => {
                let (offsets, child) = self.child_section(offset_width, section);
                self.converted_buffers.push(offsets);
                let item = Box::new(self.child(item, child)?);
                Shape::FixedList { offsets, item, size: *size as usize }
            }
            Struct(fields) => Shape::Struct(
                fields.iter().map(|field| self.child(field, section)).collect::<Result<_>>()?,
            ),
            Union(children, _) if children.is_empty() => return Err(self.unsupported()),
            // Arrow lets the children of unions and run ends have nulls, whatever their fields say.
            Union(children, mode) => {
                let (type_ids, mut offsets) = (self.values(1, section), Vec::new());
                let mut field = |(_, field): (_, &Arc<Field>)| {
                    let mut section = section;
                    if *mode == UnionMode::Dense {
                        let (buffer, child) = self.child_section(offset_width, section);
                        offsets.push(buffer);
                        section = child;
                    }
                    self.node(field.data_type(), true, section)
                };
                let fields = children.iter().map(&mut field).collect::<Result<_>>()?;
                match mode {
                    UnionMode::Sparse => Shape::SparseUnion { type_ids, fields },
                    UnionMode::Dense => Shape::DenseUnion { type_ids, offsets, fields },
                }
            }
            RunEndEncoded(ends, values) if ends.data_type().is_run_ends_type() => {
                let (limit, current) = (largest(ends.data_type()), &mut self.sections[section]);
                if limit < current.max_count {
                    (current.max_count, current.column) = (limit, self.column);
                }
                Shape::RunEnds(Box::new(self.node(values.data_type(), true, section)?))
            }
            Dictionary(index, values) if index.is_dictionary_key_type() => {
                self.dictionary(index, values, section)?
            }
            FixedSizeBinary(width @ 1..) => Shape::Values(self.values(*width as usize, section)),
            other => {
                let width = other.primitive_width().ok_or_else(|| self.unsupported())?;
                Shape::Values(self.values(width, section))
            }
        })
    }

    /// A field that is not nullable may still be null where its parent is. Those nulls can be
    /// dropped, unless that leaves a dictionary index out of range, or exposes a null further down.
    fn child(&mut self, field: &Field, section: SectionId) -> Result<Node> {
        let has_nulls = field.is_nullable() || needs_validity(field.data_type(), self.depth);
        self.node(field.data_type(), has_nulls, section)
    }

    fn dictionary(
        &mut self,
        index: &DataType,
        values: &DataType,
        section: SectionId,
    ) -> Result<Shape> {
        let schema = Schema::new(vec![Field::new(self.name(), values.clone(), true)]);
        let values = Arc::new(Layout::at_depth(Arc::new(schema), self.depth)?);
        let indices = self.values(index.primitive_width().expect("it is an integer"), section);
        let max_index = largest(index).min(u32::MAX as usize);
        self.dictionaries.push(DictionaryLayout { indices, max_index, values });
        Ok(Shape::Dictionary { indices, dict_id: self.dictionaries.len() - 1 })
    }

    fn values(&mut self, width: usize, section: SectionId) -> BufferId {
        self.buffer(BufferKind::Values { width }, section)
    }

    fn child_section(&mut self, width: usize, section: SectionId) -> (BufferId, SectionId) {
        let child = self.sections.len();
        let offsets = self.buffer(BufferKind::Offsets { width, child }, section);
        self.sections.push(Section {
            parent: Some(offsets),
            buffers: Vec::new(),
            max_count: usize::MAX >> (65 - 8 * width),
            column: self.column,
        });
        (offsets, child)
    }

    fn buffer(&mut self, kind: BufferKind, section: SectionId) -> BufferId {
        self.sections[section].buffers.push(self.buffers.len());
        self.buffers.push(ColumnBuffer { kind, section });
        self.buffers.len() - 1
    }

    fn name(&self) -> &String {
        self.schema.field(self.column).name()
    }

    fn unsupported(&self) -> Error {
        let data_type = self.schema.field(self.column).data_type().clone();
        Error::UnsupportedType { column: self.name().clone(), data_type }
    }
}

fn largest(integer: &DataType) -> usize {
    let bits = 8 * integer.primitive_width().expect("it is an integer");
    usize::MAX >> (64 - bits + usize::from(integer.is_signed_integer()))
}

fn needs_validity(data_type: &DataType, depth: usize) -> bool {
    use DataType::*;
    let within =
        |field: &Arc<Field>| depth <= MAX_DEPTH && needs_validity(field.data_type(), depth + 1);
    match data_type {
        Null | Dictionary(..) | Union(..) | RunEndEncoded(..) => true,
        Struct(fields) => fields.iter().any(within),
        FixedSizeList(item, _) => within(item),
        _ => false,
    }
}
