//! Maps a file's column to a table's: which definition levels belong to which Arrow array, and how
//! the values are converted.

use arrow_schema::{DataType, Field, FieldRef, TimeUnit};
use parquet::basic::Type as Physical;
use parquet::schema::types::{ColumnDescriptor, SchemaDescriptor};

use crate::convert::INTERVAL;
use crate::fields::view_of;
use crate::kernels::decode_page::DEPTHS;
use crate::kernels::decode_values::Conversion;
use crate::kernels::measured_page::Layout;
use gpushuffle_partition::internal::children;

/// Why the kernels do not read a column.
pub(super) type Reason = &'static str;

const OTHER_TYPE: Reason = "its type needs a conversion that the kernels lack";
const OTHER_LEVELS: Reason = "its maximum levels do not match its Arrow type";

/// How one of a column's nested Arrow arrays is built from levels.
#[derive(Clone, PartialEq)]
pub(super) struct ArrayNode {
    /// How many lists enclose it.
    pub(super) depth: u8,
    /// The lowest definition levels at which an entry has an element of this array, and a non-null
    /// element.
    pub(super) element_level: u8,
    pub(super) valid_level: u8,
    /// The first leaf under it, as an index into the plan's leaves. That leaf's levels give this
    /// array's structure.
    pub(super) leaf: usize,
    pub(super) shape: Shape,
}

#[derive(Clone, PartialEq)]
pub(super) enum Shape {
    Struct(Vec<ArrayNode>),
    /// `size` is that of a fixed-size list, and otherwise zero.
    List {
        offset_width: usize,
        size: u32,
        item: Box<ArrayNode>,
    },
    Leaf,
}

/// How one of the file's leaves is decoded.
#[derive(Clone, PartialEq)]
pub(super) struct Leaf {
    /// Its index among the file's leaves.
    pub(super) index: usize,
    pub(super) physical: Physical,
    pub(super) layout: Layout,
    pub(super) stored_width: u32,
    pub(super) max_definition: u8,
    pub(super) max_repetition: u8,
    pub(super) element_levels: [u8; DEPTHS],
    /// The size of the fixed-size list that encloses it, or zero.
    pub(super) list_size: u32,
    pub(super) output: Output,
}

#[derive(Clone, PartialEq)]
pub(super) enum Output {
    Nulls,
    /// `width` is the bytes of a value or an offset in Arrow.
    Values {
        conversion: Conversion,
        source_width: u32,
        width: usize,
    },
    /// A dictionary array of this type, whose keys are the file's dictionary indices.
    Keys(DataType),
}

/// The levels and lists that enclose the current field, in a walk down a column.
#[derive(Clone, Copy, Default)]
struct Nesting {
    definition: u8,
    depth: u8,
    element_levels: [u8; DEPTHS],
    list_size: u32,
}

/// Maps columns, and collects their leaves.
pub(super) struct Mapper<'a> {
    pub(super) file: &'a SchemaDescriptor,
    /// The index of the file's next leaf.
    pub(super) next: usize,
    pub(super) leaves: &'a mut Vec<Leaf>,
}

impl Mapper<'_> {
    pub(super) fn column(&mut self, field: &Field, wanted: &DataType) -> Result<ArrayNode, Reason> {
        self.node(field, wanted, Nesting::default(), false)
    }

    fn node(
        &mut self,
        field: &Field,
        wanted: &DataType,
        mut levels: Nesting,
        is_map_entry: bool,
    ) -> Result<ArrayNode, Reason> {
        use DataType::*;
        levels.definition =
            levels.definition.checked_add(field.is_nullable().into()).ok_or(OTHER_LEVELS)?;
        let (fields, targets, leaf) =
            (children(field.data_type()), children(wanted), self.leaves.len());
        let is_same_kind = std::mem::discriminant(field.data_type())
            == std::mem::discriminant(wanted)
            || matches!((field.data_type(), wanted), (List(_), LargeList(_)));
        let shape = match wanted {
            _ if fields.is_empty() && targets.is_empty() => {
                let leaf = self.leaf(field.data_type(), wanted, levels)?;
                self.leaves.push(leaf);
                Shape::Leaf
            }
            _ if !is_same_kind || fields.len() != targets.len() => return Err(OTHER_TYPE),
            Struct(_) => {
                let map_child = |(child, wanted): (&FieldRef, &FieldRef)| match is_map_entry
                    || child.name() == wanted.name()
                {
                    true => self.node(child, wanted.data_type(), levels, false),
                    false => Err("the files order a struct's fields differently"),
                };
                Shape::Struct(fields.iter().zip(&targets).map(map_child).collect::<Result<_, _>>()?)
            }
            Dictionary(..) | Union(..) | RunEndEncoded(..) => return Err(OTHER_TYPE),
            _ if usize::from(levels.depth) + 1 == DEPTHS => {
                return Err("it has more than seven nested lists");
            }
            _ => {
                let size = if let &FixedSizeList(_, size) = wanted { size as u32 } else { 0 };
                // The kernels read only fixed-size lists for which the footer's value count shows
                // whether any is null. A null would leave a gap in the items.
                let is_simple =
                    size > 1 && levels.depth == 0 && children(targets[0].data_type()).is_empty();
                if matches!(wanted, FixedSizeList(..)) && !is_simple {
                    return Err("it has a fixed-size list that is nested or of size 1");
                }
                let mut within = Nesting { depth: levels.depth + 1, list_size: size, ..levels };
                within.definition = levels.definition.checked_add(1).ok_or(OTHER_LEVELS)?;
                within.element_levels[usize::from(within.depth)] = within.definition;
                let is_map = matches!(wanted, Map(..));
                let item = self.node(&fields[0], targets[0].data_type(), within, is_map)?;
                let offset_width =
                    if matches!(wanted, List(_) | ListView(_) | Map(..)) { 4 } else { 8 };
                Shape::List { offset_width, size, item: Box::new(item) }
            }
        };
        let Nesting { depth, definition: valid_level, element_levels, .. } = levels;
        let element_level = element_levels[usize::from(depth)];
        Ok(ArrayNode { depth, element_level, valid_level, leaf, shape })
    }

    fn leaf(&mut self, from: &DataType, to: &DataType, levels: Nesting) -> Result<Leaf, Reason> {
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
            _ if column.type_length() > 0 => (Layout::FIXED, column.type_length() as u32),
            _ => return Err(OTHER_TYPE),
        };
        Ok(Leaf {
            index,
            physical: column.physical_type(),
            layout,
            stored_width,
            max_definition: levels.definition,
            max_repetition: levels.depth,
            element_levels: levels.element_levels,
            list_size: levels.list_size,
            output: output(column, stored_width as usize, from, to).ok_or(OTHER_TYPE)?,
        })
    }
}

fn output(
    column: &ColumnDescriptor,
    stored: usize,
    from: &DataType,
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
    let are_strings = |from, wanted| view_of(from).is_some() && view_of(from) == view_of(wanted);
    let are_decimals = scale(from).is_some() && scale(from) == scale(wanted);
    match (column.physical_type(), from, wanted) {
        (_, Null, Null) => Some(Output::Nulls),
        (BYTE_ARRAY, Dictionary(_, from), Dictionary(_, entries)) if are_strings(from, entries) => {
            Some(Output::Keys(wanted.clone()))
        }
        (_, Dictionary(_, from), _) => output(column, stored, from, wanted),
        (BOOLEAN, Boolean, Boolean) => values(Conversion::BITS, 0, 0),
        (BYTE_ARRAY, ..) if are_strings(from, wanted) => {
            let conversion =
                if view_of(from) == Some(Utf8View) { Conversion::TEXT } else { Conversion::BINARY };
            values(conversion, 0, if matches!(wanted, Utf8 | Binary) { 4 } else { 8 })
        }
        (INT32 | INT64, ..) if are_decimals => resized(true, stored, wanted.primitive_width()?),
        (BYTE_ARRAY | FIXED_LEN_BYTE_ARRAY, ..) if are_decimals => {
            let width = wanted.primitive_width().filter(|&width| width >= stored)?;
            values(Conversion::FROM_BIG_ENDIAN, stored, width)
        }
        (INT32 | INT64, ..) if from.is_integer() && wanted.is_integer() => {
            resized(from.is_signed_integer(), from.primitive_width()?, wanted.primitive_width()?)
        }
        (FLOAT, Float32, Float64) => values(Conversion::FLOAT_TO_DOUBLE, 4, 8),
        _ if from != wanted => None,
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
        (FIXED_LEN_BYTE_ARRAY, Float16, _) | (INT32 | INT64 | FLOAT | DOUBLE, ..)
            if from.primitive_width() == Some(stored) =>
        {
            values(Conversion::SAME, stored, stored)
        }
        _ => None,
    }
}
