//! How a file's column becomes a table's: which levels mean what, and how values are converted.

use arrow_schema::{DataType, Field, TimeUnit};
use parquet::basic::Type as Physical;
use parquet::schema::types::{ColumnDescriptor, SchemaDescriptor};

use crate::convert::INTERVAL;
use crate::fields::view_of;
use crate::kernels::decode_page::DEPTHS;
use crate::kernels::decode_values::Conversion;
use crate::kernels::decoded::Layout;
use gpushuffle_partition::internal::children;

/// Why the kernels do not read a column.
pub(super) type Reason = &'static str;

const OTHER_TYPE: Reason = "its type needs a conversion that the kernels lack";
const OTHER_LEVELS: Reason = "its levels are not laid out as its type says";

/// One array of a column.
#[derive(Clone, PartialEq)]
pub(super) struct Node {
    /// How many lists it is within.
    pub(super) depth: u8,
    /// The definition levels from which an entry has an element, and one that is not null.
    pub(super) exists_from: u8,
    pub(super) valid_from: u8,
    /// The first leaf under it, among the mapped ones. Its levels give this array's structure.
    pub(super) leaf: usize,
    pub(super) shape: Shape,
}

#[derive(Clone, PartialEq)]
pub(super) enum Shape {
    Struct(Vec<Node>),
    /// `size` is zero unless it is fixed.
    List {
        offset_width: usize,
        size: u32,
        item: Box<Node>,
    },
    Leaf,
}

#[derive(Clone, PartialEq)]
pub(super) struct Leaf {
    /// Among the file's leaves.
    pub(super) index: usize,
    pub(super) physical: Physical,
    pub(super) layout: Layout,
    pub(super) stored_width: u32,
    pub(super) max_definition: u8,
    pub(super) max_repetition: u8,
    pub(super) item_definitions: [u8; DEPTHS],
    /// That of the fixed-size list that it is in, or zero.
    pub(super) list_size: u32,
    pub(super) output: Output,
}

#[derive(Clone, PartialEq)]
pub(super) enum Output {
    Nulls,
    /// `width` is that of a value or an offset.
    Values {
        conversion: Conversion,
        source_width: u32,
        width: usize,
    },
    /// A dictionary array of this type, whose keys are the file's indices.
    Keys(DataType),
}

/// Where a walk down a column has got to.
#[derive(Clone, Copy, Default)]
struct Levels {
    definition: u8,
    depth: u8,
    item_definitions: [u8; DEPTHS],
    list_size: u32,
}

/// Maps columns, and collects their leaves.
pub(super) struct Mapper<'a> {
    pub(super) file: &'a SchemaDescriptor,
    /// The file's next leaf.
    pub(super) next: usize,
    pub(super) leaves: &'a mut Vec<Leaf>,
}

impl Mapper<'_> {
    pub(super) fn column(&mut self, own: &Field, wanted: &DataType) -> Result<Node, Reason> {
        self.node(own, wanted, Levels::default(), false)
    }

    fn node(
        &mut self,
        own: &Field,
        wanted: &DataType,
        mut levels: Levels,
        is_map_entry: bool,
    ) -> Result<Node, Reason> {
        use DataType::*;
        levels.definition =
            levels.definition.checked_add(own.is_nullable().into()).ok_or(OTHER_LEVELS)?;
        let (ours, theirs, leaf) = (children(own.data_type()), children(wanted), self.leaves.len());
        let is_same_kind =
            std::mem::discriminant(own.data_type()) == std::mem::discriminant(wanted);
        let shape = match wanted {
            _ if ours.is_empty() && theirs.is_empty() => {
                let leaf = self.leaf(own.data_type(), wanted, levels)?;
                self.leaves.push(leaf);
                Shape::Leaf
            }
            _ if !is_same_kind || ours.len() != theirs.len() => return Err(OTHER_TYPE),
            Struct(_) => {
                let field = |(own, wanted): (&std::sync::Arc<Field>, &std::sync::Arc<Field>)| {
                    match is_map_entry || own.name() == wanted.name() {
                        true => self.node(own, wanted.data_type(), levels, false),
                        false => Err("its files have their fields in different orders"),
                    }
                };
                Shape::Struct(ours.iter().zip(&theirs).map(field).collect::<Result<_, _>>()?)
            }
            Dictionary(..) | Union(..) | RunEndEncoded(..) => return Err(OTHER_TYPE),
            _ if usize::from(levels.depth) + 1 == DEPTHS => {
                return Err("it has more than seven lists within each other");
            }
            _ => {
                let size = if let &FixedSizeList(_, size) = wanted { size as u32 } else { 0 };
                // The footer then shows whether any is null, which would leave a gap in the items.
                let is_plain =
                    size > 1 && levels.depth == 0 && children(theirs[0].data_type()).is_empty();
                if matches!(wanted, FixedSizeList(..)) && !is_plain {
                    return Err("it has a fixed-size list that is nested or of one item");
                }
                let mut within = Levels { depth: levels.depth + 1, list_size: size, ..levels };
                within.definition = levels.definition.checked_add(1).ok_or(OTHER_LEVELS)?;
                within.item_definitions[usize::from(within.depth)] = within.definition;
                let item =
                    self.node(&ours[0], theirs[0].data_type(), within, matches!(wanted, Map(..)))?;
                let offset_width =
                    if matches!(wanted, List(_) | ListView(_) | Map(..)) { 4 } else { 8 };
                Shape::List { offset_width, size, item: Box::new(item) }
            }
        };
        let exists_from = levels.item_definitions[usize::from(levels.depth)];
        Ok(Node { depth: levels.depth, exists_from, valid_from: levels.definition, leaf, shape })
    }

    fn leaf(&mut self, own: &DataType, wanted: &DataType, levels: Levels) -> Result<Leaf, Reason> {
        let (index, column) = (self.next, self.file.columns().get(self.next).ok_or(OTHER_LEVELS)?);
        self.next += 1;
        if (column.max_def_level(), column.max_rep_level())
            != (levels.definition.into(), levels.depth.into())
        {
            return Err(OTHER_LEVELS);
        }
        let (layout, stored_width) = match column.physical_type() {
            Physical::BOOLEAN => (Layout::PACKED_BITS, 0),
            Physical::BYTE_ARRAY => (Layout::VARIABLE, 0),
            Physical::INT32 | Physical::FLOAT => (Layout::FIXED, 4),
            Physical::INT64 | Physical::DOUBLE => (Layout::FIXED, 8),
            Physical::INT96 => (Layout::FIXED, 12),
            _ => (
                Layout::FIXED,
                u32::try_from(column.type_length())
                    .ok()
                    .filter(|&len| len > 0)
                    .ok_or(OTHER_TYPE)?,
            ),
        };
        Ok(Leaf {
            index,
            physical: column.physical_type(),
            layout,
            stored_width,
            max_definition: levels.definition,
            max_repetition: levels.depth,
            item_definitions: levels.item_definitions,
            list_size: levels.list_size,
            output: output(column, stored_width as usize, own, wanted).ok_or(OTHER_TYPE)?,
        })
    }
}

fn output(
    column: &ColumnDescriptor,
    stored: usize,
    own: &DataType,
    wanted: &DataType,
) -> Option<Output> {
    use DataType::*;
    use Physical::*;
    let values = |conversion, source_width: usize, width| {
        Some(Output::Values { conversion, source_width: source_width as u32, width })
    };
    let resized = |signed: bool, source: usize, width: usize| match signed {
        _ if source > stored || source > width => None,
        _ if (source, width) == (stored, stored) => values(Conversion::SAME, stored, width),
        true => values(Conversion::SIGNED, source, width),
        false => values(Conversion::UNSIGNED, source, width),
    };
    let scale = |decimal: &DataType| match *decimal {
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => {
            Some(scale)
        }
        _ => None,
    };
    let are_strings = |own, wanted| view_of(own).is_some() && view_of(own) == view_of(wanted);
    let are_decimals = scale(own).is_some() && scale(own) == scale(wanted);
    match (column.physical_type(), own, wanted) {
        (_, Null, Null) => Some(Output::Nulls),
        (BYTE_ARRAY, Dictionary(_, own), Dictionary(_, entries)) if are_strings(own, entries) => {
            Some(Output::Keys(wanted.clone()))
        }
        (_, Dictionary(_, own), _) => output(column, stored, own, wanted),
        (BOOLEAN, Boolean, Boolean) => values(Conversion::BITS, 0, 0),
        (BYTE_ARRAY, ..) if are_strings(own, wanted) => {
            let conversion =
                if view_of(own) == Some(Utf8View) { Conversion::TEXT } else { Conversion::BINARY };
            values(conversion, 0, if matches!(wanted, Utf8 | Binary) { 4 } else { 8 })
        }
        (INT32 | INT64, ..) if are_decimals => resized(true, stored, wanted.primitive_width()?),
        (BYTE_ARRAY | FIXED_LEN_BYTE_ARRAY, ..) if are_decimals => values(
            Conversion::FROM_BIG_ENDIAN,
            stored,
            wanted.primitive_width().filter(|&width| width >= stored)?,
        ),
        (INT32 | INT64, ..) if own.is_integer() && wanted.is_integer() => {
            resized(own.is_signed_integer(), own.primitive_width()?, wanted.primitive_width()?)
        }
        (FLOAT, Float32, Float64) => values(Conversion::FLOAT_TO_DOUBLE, 4, 8),
        _ if own != wanted => None,
        (INT96, Timestamp(TimeUnit::Nanosecond, _), _) => {
            values(Conversion::INT96_TO_NANOSECONDS, 12, 8)
        }
        (INT96, Timestamp(TimeUnit::Microsecond, _), _) => {
            values(Conversion::INT96_TO_MICROSECONDS, 12, 8)
        }
        (INT32, Date64, _) => values(Conversion::DAYS_TO_MILLISECONDS, 4, 8),
        (FIXED_LEN_BYTE_ARRAY, &INTERVAL, _) if stored == 12 => {
            values(Conversion::TO_MONTH_DAY_NANO, 12, 16)
        }
        (FIXED_LEN_BYTE_ARRAY, &FixedSizeBinary(width), _) if width as usize == stored => {
            values(Conversion::SAME, stored, stored)
        }
        (FIXED_LEN_BYTE_ARRAY, Float16, _) | (INT32 | INT64 | FLOAT | DOUBLE, ..) => values(
            Conversion::SAME,
            stored,
            own.primitive_width().filter(|&width| width == stored)?,
        ),
        _ => None,
    }
}
