//! How each of a table's leaves is stored, and where a table has it.

use arrow_array::ArrayRef;
use arrow_buffer::i256;
use arrow_schema::{DataType, FieldRef, IntervalUnit};
use parquet::basic::{ColumnOrder, SortOrder, Type as Physical};
use parquet::schema::types::ColumnDescPtr;

use super::schema::{Columns, FileSchema};
use crate::fields::view_of;
use crate::kernels::encode_levels::{Node, Order};
use crate::kernels::leaf::{Leaf, Storing};
use crate::{Error, Result};
use gpushuffle_partition::internal::children;
use gpushuffle_partition::internal::{RawArray, RawData};

/// What all the tables have in common of one leaf.
pub(super) struct LeafType {
    pub(super) descriptor: ColumnDescPtr,
    /// The name of the top-level column, for errors.
    pub(super) name: String,
    pub(super) storing: Storing,
    pub(super) stored_width: usize,
    pub(super) order: Order,
    /// The greatest decimal that may be stored, if Arrow's type can hold more.
    pub(super) greatest_decimal: Option<i256>,
    pub(super) is_text: bool,
    pub(super) has_ordered_dictionary: bool,
    /// The column's place, and then each array's among its parent's children, with whether it is optional.
    path: Vec<(usize, bool)>,
}

/// One table's arrays from a column down to a leaf.
pub(super) struct LeafArrays {
    pub(super) nodes: Vec<Node>,
    /// The elements of each node.
    pub(super) lens: Vec<usize>,
    pub(super) values: Values,
}

pub(super) enum Values {
    Plain(Leaf),
    Dictionary { keys: usize, width: usize, entries: ArrayRef },
}

pub(super) fn leaf_types(columns: &Columns, file: &FileSchema) -> Result<Vec<LeafType>> {
    let mut types = Vec::new();
    for (column, field) in columns.carried.fields().iter().enumerate() {
        let mut below = vec![(field.clone(), vec![(column, field.is_nullable())])];
        while let Some((own, path)) = below.pop() {
            let fields = children(own.data_type());
            if fields.is_empty() {
                let descriptor = file.parquet.column(types.len());
                let leaf = LeafType::new(
                    descriptor,
                    field.name(),
                    &own,
                    path,
                    file.narrowed.contains(&column),
                );
                let what = own.data_type().to_string();
                types.push(
                    leaf.ok_or_else(|| Error::NotForParquet {
                        column: field.name().clone(),
                        what,
                    })?,
                );
                continue;
            }
            let step = |(place, child): (usize, FieldRef)| {
                (child.clone(), [&path[..], &[(place, child.is_nullable())]].concat())
            };
            below.extend(fields.into_iter().enumerate().rev().map(step));
        }
    }
    Ok(types)
}

impl LeafType {
    pub(super) fn is_top_level(&self) -> bool {
        self.path.len() == 1
    }

    fn new(
        descriptor: ColumnDescPtr,
        name: &str,
        field: &FieldRef,
        path: Vec<(usize, bool)>,
        is_narrowed: bool,
    ) -> Option<Self> {
        use DataType::*;
        let data_type =
            if let Dictionary(_, values) = field.data_type() { values } else { field.data_type() };
        let physical = descriptor.physical_type();
        let stored_width = match physical {
            Physical::BOOLEAN => 1,
            Physical::BYTE_ARRAY => 0,
            Physical::INT32 | Physical::FLOAT => 4,
            Physical::INT64 | Physical::DOUBLE => 8,
            Physical::FIXED_LEN_BYTE_ARRAY => descriptor.type_length() as usize,
            Physical::INT96 => return None,
        };
        let (width, is_integer) =
            (data_type.primitive_width(), matches!(physical, Physical::INT32 | Physical::INT64));
        let storing = match data_type {
            Null => Storing::NOTHING,
            Boolean if physical == Physical::BOOLEAN => Storing::BITS,
            _ if physical == Physical::BYTE_ARRAY => {
                view_of(data_type).map(|_| Storing::STRINGS)?
            }
            &FixedSizeBinary(width) if width as usize == stored_width => Storing::SAME,
            Interval(unit) if stored_width == 12 => match unit {
                IntervalUnit::YearMonth => Storing::MONTHS_AS_INTERVAL,
                IntervalUnit::DayTime => Storing::DAY_TIME_AS_INTERVAL,
                IntervalUnit::MonthDayNano => Storing::MONTH_DAY_NANO_AS_INTERVAL,
            },
            Date64 if physical == Physical::INT32 => Storing::DAYS,
            _ if data_type.is_decimal() && !is_integer => {
                (stored_width <= width?).then_some(Storing::BIG_ENDIAN)?
            }
            _ if width? == stored_width => Storing::SAME,
            _ if is_integer && data_type.is_unsigned_integer() => Storing::UNSIGNED,
            _ => is_integer.then_some(Storing::SIGNED)?,
        };
        let footer_order = ColumnOrder::column_order_for_type(
            descriptor.logical_type_ref(),
            descriptor.converted_type(),
            physical,
        );
        let order = match (footer_order.sort_order(), storing) {
            (SortOrder::TOTAL_ORDER, Storing::SAME) => Order::FLOAT,
            (SortOrder::SIGNED, Storing::BIG_ENDIAN) => Order::DECIMAL,
            (SortOrder::SIGNED, _) if is_integer => Order::SIGNED,
            (SortOrder::UNSIGNED, _) if is_integer || physical == Physical::BOOLEAN => {
                Order::UNSIGNED
            }
            (SortOrder::UNSIGNED, Storing::SAME | Storing::STRINGS) => Order::BYTEWISE,
            _ => Order::UNDEFINED,
        };
        let greatest_decimal = match *data_type {
            // Arrow does not enforce a decimal's precision, and storing would cut off what is beyond it.
            Decimal32(digits, _)
            | Decimal64(digits, _)
            | Decimal128(digits, _)
            | Decimal256(digits, _)
                if is_narrowed =>
            {
                Some(i256::from(10).wrapping_pow(digits.into()) - i256::ONE)
            }
            _ => None,
        };
        // The kernels count levels by these, and the footer by the Parquet type.
        let optional = path.iter().filter(|step| step.1).count() as i16;
        (optional + descriptor.max_rep_level() == descriptor.max_def_level()).then_some(())?;
        Some(LeafType {
            descriptor,
            name: name.to_owned(),
            storing,
            stored_width,
            order,
            greatest_decimal,
            is_text: view_of(data_type) == Some(Utf8View),
            has_ordered_dictionary: field.dict_is_ordered() == Some(true),
            path,
        })
    }

    /// `columns` must be those of a table with the carried schema.
    pub(super) fn arrays_in(&self, columns: &[RawArray]) -> LeafArrays {
        let (mut among, mut array) = (columns, &columns[0]);
        let (mut nodes, mut lens) = (Vec::new(), Vec::new());
        for (step, &(place, is_optional)) in self.path.iter().enumerate() {
            array = &among[place];
            let mut node = Node {
                validity: array.validity.unwrap_or(0),
                is_optional: is_optional.into(),
                ..Node::default()
            };
            match &array.data {
                RawData::Struct(fields) => among = fields,
                &RawData::List { offsets, width, first, ref items }
                    if step + 1 < self.path.len() =>
                {
                    (node.offsets, node.offset_width, node.first_offset) =
                        (offsets, width as u32, first);
                    among = std::slice::from_ref(items);
                }
                _ => {}
            }
            nodes.push(node);
            lens.push(array.len);
        }
        let values = match &array.data {
            &RawData::Dictionary { indices, width, ref values } => {
                Values::Dictionary { keys: indices, width, entries: values.clone() }
            }
            data => Values::Plain(self.leaf(data)),
        };
        LeafArrays { nodes, lens, values }
    }

    pub(super) fn leaf(&self, data: &RawData) -> Leaf {
        let leaf = Leaf {
            storing: self.storing,
            stored_width: self.stored_width as u32,
            ..Leaf::default()
        };
        match *data {
            RawData::Bits(data) => Leaf { data, ..leaf },
            RawData::Values { address, width } => {
                Leaf { data: address, width: width as u32, ..leaf }
            }
            RawData::List { offsets, width, first, ref items } => {
                let data_len = items.len.try_into().unwrap_or(u32::MAX);
                Leaf {
                    offsets,
                    first_offset: first,
                    width: width as u32,
                    data_len,
                    data: self.leaf(&items.data).data,
                    ..leaf
                }
            }
            _ => leaf,
        }
    }

    /// The bytes of values that are written plain.
    pub(super) fn plain_bytes(&self, values: usize, string_bytes: usize) -> usize {
        match self.storing {
            Storing::STRINGS => 4 * values + string_bytes,
            Storing::BITS => values.div_ceil(8),
            _ => values * self.stored_width,
        }
    }

    pub(super) fn refuse(&self, what: &str) -> Error {
        Error::NotForParquet { column: self.name.clone(), what: what.to_owned() }
    }
}

impl LeafArrays {
    /// The leaf's own.
    pub(super) fn elements(&self) -> usize {
        self.lens[self.lens.len() - 1]
    }

    /// The elements of the arrays that have offsets.
    pub(super) fn list_lens(&self) -> impl Iterator<Item = usize> {
        self.nodes.iter().zip(&self.lens).filter(|(node, _)| node.offsets != 0).map(|(_, &len)| len)
    }

    /// No fewer than the entries of all its pages.
    pub(super) fn most_entries(&self) -> usize {
        self.list_lens().fold(self.elements(), usize::saturating_add)
    }

    /// Of its own strings. A dictionary's are not counted.
    pub(super) fn string_bytes(&self) -> usize {
        if let Values::Plain(leaf) = self.values { leaf.data_len as usize } else { 0 }
    }
}
