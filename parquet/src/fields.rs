//! Helpers that walk nested Arrow types, and pick equivalent types for the same values.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef};
use gpushuffle_partition::internal::children;

/// Replaces a nested type's child fields. `fields` must be as many as its [`children`].
pub fn with_children(data_type: &DataType, fields: Vec<FieldRef>) -> DataType {
    use DataType::*;
    let first = || fields[0].clone();
    match data_type {
        List(_) => List(first()),
        LargeList(_) => LargeList(first()),
        ListView(_) => ListView(first()),
        LargeListView(_) => LargeListView(first()),
        FixedSizeList(_, size) => FixedSizeList(first(), *size),
        Map(_, is_sorted) => Map(first(), *is_sorted),
        Struct(_) => Struct(fields.into()),
        Union(old, mode) => Union(old.iter().map(|(id, _)| id).zip(fields).collect(), *mode),
        RunEndEncoded(..) => RunEndEncoded(first(), fields[1].clone()),
        Dictionary(key, values) => Dictionary(key.clone(), with_children(values, fields).into()),
        other => other.clone(),
    }
}

/// A field and all its descendants, parents first.
pub fn descend(field: &FieldRef) -> Vec<FieldRef> {
    let nested = children(field.data_type());
    [field.clone()].into_iter().chain(nested.iter().flat_map(descend)).collect()
}

/// The fields without children, in the order of Parquet's columns.
pub fn leaves(field: &FieldRef) -> impl Iterator<Item = FieldRef> + use<> {
    descend(field).into_iter().filter(|field| children(field.data_type()).is_empty())
}

/// Applies `change` to each of the [`leaves`], in order.
pub fn map_leaves(field: &FieldRef, change: &mut impl FnMut(Field) -> Field) -> FieldRef {
    let (copy, nested) = (Field::clone(field), children(field.data_type()));
    if nested.is_empty() {
        return Arc::new(change(copy));
    }
    let nested = nested.iter().map(|child| map_leaves(child, change)).collect();
    Arc::new(copy.with_data_type(with_children(field.data_type(), nested)))
}

/// The same schema with each field changed, in order.
pub fn map_fields(schema: &Schema, change: impl FnMut(&FieldRef) -> FieldRef) -> SchemaRef {
    let fields = Vec::from_iter(schema.fields().iter().map(change));
    Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()))
}

/// The view layout of a string or binary type.
pub fn view_of(data_type: &DataType) -> Option<DataType> {
    use DataType::*;
    match data_type {
        Utf8 | LargeUtf8 | Utf8View => Some(Utf8View),
        Binary | LargeBinary | BinaryView => Some(BinaryView),
        _ => None,
    }
}

/// A type that holds the same values in fewer bytes, if there is one.
pub fn compact(data_type: &DataType) -> Option<DataType> {
    use DataType::*;
    match *data_type {
        Utf8View => Some(Utf8),
        BinaryView => Some(Binary),
        Decimal128(precision @ 2..=9, scale) => Some(Decimal32(precision, scale)),
        Decimal128(precision @ 10..=18, scale) => Some(Decimal64(precision, scale)),
        _ => None,
    }
}

/// The same field with views for its strings, except those in a dictionary.
pub fn with_views(field: &FieldRef) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Dictionary(..) => return field.clone(),
        other => view_of(other).unwrap_or_else(|| {
            with_children(other, children(other).iter().map(with_views).collect())
        }),
    };
    Arc::new(Field::clone(field).with_data_type(data_type))
}

/// For each wanted field, the position in `among` of the field with the same name. Repeated names
/// pair up in order.
pub fn positions(wanted: &[FieldRef], among: &[FieldRef]) -> Vec<Option<usize>> {
    let mut unused = std::collections::HashMap::<&str, Vec<usize>>::new();
    for (index, field) in among.iter().enumerate().rev() {
        unused.entry(field.name()).or_default().push(index);
    }
    wanted.iter().map(|field| unused.get_mut(field.name().as_str())?.pop()).collect()
}

/// The bytes that a row takes even if it is all null. The rows of a file that lacks some of the
/// table's columns still take that much.
pub fn least_row_bytes(fields: &[FieldRef]) -> usize {
    let of_field = |field: &FieldRef| match field.data_type() {
        DataType::Null | DataType::RunEndEncoded(..) | DataType::Boolean => 0,
        DataType::FixedSizeBinary(width) => *width as usize,
        DataType::FixedSizeList(item, size) => {
            least_row_bytes(std::slice::from_ref(item)).saturating_mul(*size as usize)
        }
        DataType::Dictionary(key, _) => key.primitive_width().unwrap_or(0),
        DataType::Utf8View | DataType::BinaryView => size_of::<u128>(),
        DataType::Struct(_) => least_row_bytes(&children(field.data_type())),
        other => other.primitive_width().unwrap_or(size_of::<i32>()),
    };
    fields.iter().map(of_field).fold(0, usize::saturating_add)
}
