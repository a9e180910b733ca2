//! Walks the fields inside Arrow's nested types.

use arrow_schema::DataType::{self, *};
use arrow_schema::FieldRef;

/// The fields directly inside a type. A dictionary has those of its values.
pub fn children(data_type: &DataType) -> Vec<FieldRef> {
    child_fields(data_type).into_iter().cloned().collect()
}

fn child_fields(data_type: &DataType) -> Vec<&FieldRef> {
    match data_type {
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) => vec![item],
        FixedSizeList(item, _) | Map(item, _) => vec![item],
        Struct(fields) => fields.iter().collect(),
        Union(fields, _) => fields.iter().map(|(_, field)| field).collect(),
        RunEndEncoded(ends, values) => vec![ends, values],
        Dictionary(_, values) => child_fields(values),
        _ => Vec::new(),
    }
}

/// The types of an `ArrayData`'s children, among which a dictionary's values count as one.
pub(crate) fn child_types(data_type: &DataType) -> Vec<&DataType> {
    match data_type {
        Dictionary(_, values) => vec![values],
        other => child_fields(other).into_iter().map(|field| field.data_type()).collect(),
    }
}

/// Whether the type is a dictionary, or has one at any depth.
pub fn has_dictionary(data_type: &DataType) -> bool {
    matches!(data_type, Dictionary(..)) || child_types(data_type).into_iter().any(has_dictionary)
}
