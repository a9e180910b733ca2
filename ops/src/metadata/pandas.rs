//! The `pandas` key: a frame's index, and the pandas type of each column.

use std::collections::{HashMap, HashSet};

use arrow_schema::{DataType, Field, Schema};
use serde_json::{Value, json};

use super::{Object, Origin, parse, with_parsed};

pub(super) const KEY: &str = "pandas";

/// The columns that hold a frame's index.
pub fn index_columns(schema: &Schema) -> Vec<String> {
    let own = parse(schema.metadata(), KEY).unwrap_or_default();
    list(&own, "index_columns").filter_map(Value::as_str).map(str::to_owned).collect()
}

pub(super) fn for_other_rows(own: &mut Object, schema: &Schema) {
    let fields = HashMap::<&str, _>::from_iter(schema.fields().iter().map(|f| (&**f.name(), f)));
    // A range is not a column, and labels rows by their places.
    if let Some(Value::Array(index)) = own.get_mut("index_columns") {
        index.retain(|level| level.as_str().is_some_and(|name| fields.contains_key(name)));
    }
    for column in columns_mut(own) {
        // Files that differ may have widened it.
        let now = fields.get(field_name(column)).and_then(|f| nullable_type(f.data_type()));
        match (column["numpy_type"].as_str().filter(|name| is_nullable_number(name)), now) {
            (Some(name), Some(now)) if name.ends_with("[pyarrow]") => {
                let now =
                    now.to_lowercase().replace("float32", "float").replace("float64", "double");
                column["numpy_type"] = format!("{now}[pyarrow]").into()
            }
            (Some(_), Some(now)) => column["numpy_type"] = now.into(),
            _ => {}
        }
    }
}

/// pandas would apply a missing column's type to a Hive directory's values, and fail.
pub(super) fn drop_missing(own: &mut Object, schema: &Schema) {
    let names = HashSet::<&str>::from_iter(schema.fields().iter().map(|field| &**field.name()));
    if let Some(Value::Array(columns)) = own.get_mut("columns") {
        columns.retain(|column| names.contains(field_name(column)));
    }
}

/// A column is read as a nullable number if either has it so, since floats would lose digits.
pub(super) fn merge(ours: &mut Object, theirs: &Object) {
    let nullable = list(theirs, "columns").filter(|column| is_nullable(column));
    let nullable = HashMap::<_, _>::from_iter(nullable.map(|column| (field_name(column), column)));
    for column in columns_mut(ours).filter(|column| !is_nullable(column)) {
        if let Some(theirs) = nullable.get(field_name(column)) {
            column["numpy_type"] = theirs["numpy_type"].clone();
        }
    }
}

/// The result has no index, as after pandas's own merge, and its labels are the fields' names.
pub(super) fn derived(pairs: &[(&Field, Origin<'_>)]) -> Option<Object> {
    let mut columns = Vec::new();
    with_parsed(pairs, KEY, |input, field, origin| {
        let found = list(input, "columns").find(|own| field_name(own) == origin.field().name());
        let Some(mut column) = found.filter(|own| own.is_object()).cloned() else { return };
        let is_same = field.data_type() == origin.field().data_type();
        let is_wide = matches!(field.data_type(), DataType::Int64 | DataType::UInt64);
        if origin.is_padded && is_wide && !is_nullable(&column) {
            column["numpy_type"] = nullable_type(field.data_type()).into();
        }
        if is_same || (is_nullable(&column) && nullable_type(field.data_type()).is_some()) {
            (column["name"], column["field_name"]) = (json!(field.name()), json!(field.name()));
            columns.push(column);
        }
    });
    let has_any = !columns.is_empty();
    let parts = [("index_columns", vec![]), ("column_indexes", vec![]), ("columns", columns)];
    has_any.then(|| parts.into_iter().map(|(key, list)| (key.to_owned(), list.into())).collect())
}

fn list<'a>(own: &'a Object, key: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    own.get(key).and_then(Value::as_array).into_iter().flatten()
}

fn columns_mut(own: &mut Object) -> impl Iterator<Item = &mut Value> {
    let all = own.get_mut("columns").and_then(Value::as_array_mut).into_iter().flatten();
    all.filter(|column| column.is_object())
}

/// Old writers gave only the label.
fn field_name(column: &Value) -> &str {
    column["field_name"].as_str().or(column["name"].as_str()).unwrap_or_default()
}

fn is_nullable(column: &Value) -> bool {
    column["numpy_type"].as_str().is_some_and(is_nullable_number)
}

/// Such as `Int64`, or `int64[pyarrow]`.
fn is_nullable_number(numpy_type: &str) -> bool {
    let has_stem = |name: &str, stems: &[&str]| {
        stems.contains(&name.trim_end_matches(|own: char| own.is_ascii_digit()))
    };
    match numpy_type.strip_suffix("[pyarrow]") {
        Some(name) => has_stem(name, &["int", "uint", "float", "double"]),
        None => has_stem(numpy_type, &["Int", "UInt", "Float"]),
    }
}

/// pandas spells these as Arrow does.
fn nullable_type(data_type: &DataType) -> Option<String> {
    let is_number =
        data_type.is_integer() || matches!(data_type, DataType::Float32 | DataType::Float64);
    is_number.then(|| data_type.to_string())
}
