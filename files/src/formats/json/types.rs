//! Which Arrow types JSON Lines can hold, and the form in which a manifest keeps them.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef};
use gpushuffle::partition::internal::children;
use gpushuffle_parquet::internal::{map_fields, view_of, with_children};

use super::{MAX_DEPTH, MAX_FIELDS};
use crate::{Error, Result};

/// The schema that rows of `schema` have when they are read from JSON Lines. Fails for a type
/// whose values would not come back.
pub(crate) fn readable_schema(schema: &Schema) -> Result<SchemaRef> {
    let (plain, mut names) = (map_fields(schema, plain_field), HashSet::new());
    for field in plain.fields() {
        let what = match names.insert(field.name()) {
            true if names.len() > MAX_FIELDS => {
                Some(format!("a place after the first {MAX_FIELDS}"))
            }
            true => unsupported(field.data_type(), 1),
            false => Some("a name that is used twice".to_owned()),
        };
        if let Some(what) = what {
            return Err(Error::NotForJsonLines { column: field.name().clone(), what });
        }
    }
    Ok(plain)
}

/// Text has no dictionaries, and a map's keys may be in any order.
fn plain_field(field: &FieldRef) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Dictionary(_, values) => {
            // A dictionary's entries may be null though its column is not nullable.
            let plain = Field::new(field.name(), (**values).clone(), true);
            return plain_field(&Arc::new(plain.with_metadata(field.metadata().clone())));
        }
        DataType::Map(entries, _) => {
            let pair = children(entries.data_type());
            let key = Field::clone(&plain_field(&pair[0])).with_nullable(false);
            let pair = DataType::Struct(vec![Arc::new(key), plain_field(&pair[1])].into());
            DataType::Map(Arc::new(Field::clone(entries).with_data_type(pair)), false)
        }
        other => with_children(other, children(other).iter().map(plain_field).collect()),
    };
    Arc::new(Field::clone(field).with_data_type(data_type))
}

/// `depth` counts the objects and arrays around a value of the type.
fn unsupported(data_type: &DataType, depth: usize) -> Option<String> {
    use DataType::*;
    let mut nested = children(data_type);
    let names = HashSet::<String>::from_iter(nested.iter().map(|field| field.name().clone()));
    let what = match data_type {
        Union(..) => "a union",
        RunEndEncoded(..) => "run-end encoding",
        Interval(_) => "an interval",
        Decimal32(_, ..0) | Decimal64(_, ..0) | Decimal128(_, ..0) | Decimal256(_, ..0) => {
            "a decimal with a negative scale"
        }
        Struct(fields) if names.len() < fields.len() => "a struct with two fields of one name",
        _ if data_type.is_nested() && depth >= MAX_DEPTH => "a type nested this deep",
        Map(entries, _) => {
            nested = children(entries.data_type());
            match view_of(nested[0].data_type()) {
                Some(Utf8View) => return unsupported(nested[1].data_type(), depth + 1),
                _ => "a map whose keys are not strings",
            }
        }
        _ => return nested.iter().find_map(|field| unsupported(field.data_type(), depth + 1)),
    };
    Some(what.to_owned())
}

/// Arrow's IPC form of a schema in base64, as a Parquet footer has it.
pub(crate) fn schema_to_text(schema: &Schema) -> String {
    parquet::arrow::encode_arrow_schema(schema)
}

pub(crate) fn schema_from_text(text: &str) -> Option<Schema> {
    gpushuffle_parquet::internal::parse_base64_schema(text)
}
