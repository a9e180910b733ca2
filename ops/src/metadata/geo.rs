//! GeoParquet's `geo` key: the encoding, reference system, shapes and bounds of each geometry column.

use arrow_schema::{Field, Schema};
use serde_json::{Value, json};

use super::{Object, Origin, with_parsed};

pub(super) const KEY: &str = "geo";

/// Two tables whose geometries in one column cannot be mixed.
pub struct Conflict {
    /// The column's name.
    pub column: String,
    /// What differs.
    pub difference: String,
}

pub(super) fn for_other_rows(own: &mut Object, schema: &Schema) {
    let Some(Value::Object(columns)) = own.get_mut("columns") else { return };
    columns.retain(|name, _| schema.fields().find(name).is_some());
    for column in columns.values_mut().filter_map(Value::as_object_mut) {
        column.shift_remove("bbox");
        // A covering is a column with each row's own bounds.
        let covering = column.get("covering").and_then(|own| own["bbox"]["xmin"][0].as_str());
        if covering.is_some_and(|name| schema.fields().find(name).is_none()) {
            column.shift_remove("covering");
        }
    }
    let names = Vec::from_iter(columns.keys().cloned());
    let primary = own.get("primary_column").and_then(Value::as_str);
    match names.first() {
        None => own.clear(),
        Some(_) if names.iter().any(|name| Some(&**name) == primary) => {}
        Some(first) => _ = own.insert("primary_column".to_owned(), json!(first)),
    }
}

pub(super) fn merge(ours: &mut Object, theirs: &Object) -> Result<(), Conflict> {
    let columns = ours.get_mut("columns").and_then(Value::as_object_mut).into_iter().flatten();
    for (name, column) in columns {
        let other = theirs.get("columns").and_then(|all| all.get(name)?.as_object());
        let Some((column, other)) = column.as_object_mut().zip(other) else { continue };
        if let Some(((what, _), _)) =
            meaning(column).into_iter().zip(meaning(other)).find(|(a, b)| a != b)
        {
            let difference = format!("its geometries have another {what}");
            return Err(Conflict { column: name.clone(), difference });
        }
        if column.get("orientation") != other.get("orientation") {
            column.shift_remove("orientation");
        }
        // An empty list says that the shapes are not known.
        if let Some(Value::Array(shapes)) = column.get_mut("geometry_types") {
            match other.get("geometry_types").and_then(Value::as_array) {
                Some(more) if !more.is_empty() && !shapes.is_empty() => shapes.extend(
                    Vec::from_iter(more.iter().filter(|own| !shapes.contains(own)).cloned()),
                ),
                _ => shapes.clear(),
            }
        }
    }
    Ok(())
}

/// What decides where a geometry is, with the format's defaults.
fn meaning(column: &Object) -> [(&'static str, Value); 4] {
    let or = |key, default: Value| column.get(key).cloned().unwrap_or(default);
    // Writers spell one system in many ways, but give it the same id. GeoParquet always has the
    // longitude first, which makes the default the same as EPSG 4326.
    let crs = or("crs", json!({"id": {"authority": "OGC", "code": "CRS84"}}));
    let id = crs.get("id").map(|id| format!("{}:{}", id["authority"], id["code"]).replace('"', ""));
    let crs = id.map_or(crs, |id| json!(if id == "OGC:CRS84" { "EPSG:4326" } else { &id }));
    [
        ("encoding", or("encoding", Value::Null)),
        ("coordinate reference system", crs),
        ("kind of edges", or("edges", json!("planar"))),
        ("epoch", or("epoch", Value::Null)),
    ]
}

pub(super) fn derived(pairs: &[(&Field, Origin<'_>)]) -> Option<Object> {
    let (mut made, mut columns) = (None, Object::new());
    with_parsed(pairs, KEY, |input, field, origin| {
        let found =
            input.get("columns").and_then(|all| all.get(origin.field().name())?.as_object());
        let Some(mut column) = found.cloned() else { return };
        // Only the first table's columns are sure to keep their names.
        if !std::ptr::eq(origin.schema, pairs[0].1.schema) {
            column.shift_remove("covering");
        }
        made.get_or_insert_with(|| input.clone());
        columns.insert(field.name().clone(), column.into());
    });
    made.as_mut()?.insert("columns".to_owned(), columns.into());
    made
}
