//! Chooses each column's Parquet type, and refuses those that would not be read back as they are.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef, TimeUnit};
use parquet::arrow::{
    ARROW_SCHEMA_META_KEY, ArrowSchemaConverter, encode_arrow_schema, parquet_to_arrow_schema,
};
use parquet::basic::{ConvertedType, Type as Physical};
use parquet::file::metadata::KeyValue;
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor, Type, TypePtr};

use crate::convert::{INTERVAL, STORED_INTERVAL};
use crate::fields::{descend, leaves, map_fields, map_leaves, view_of};
use crate::{Error, Result};
use gpushuffle_partition::internal::children;

/// The columns of a table, as those who read it describe them to those who write it.
#[derive(Clone)]
pub struct Columns {
    /// What the inputs hold, and the output must.
    pub schema: SchemaRef,
    /// What the rows are on their way: the same, but with views for strings of unknown size, and
    /// perhaps in [`compact`](crate::fields::compact) types.
    pub carried: SchemaRef,
    /// Each column's Parquet type, where all the files agree on it.
    pub declared: Vec<Option<TypePtr>>,
    /// A Parquet footer's metadata, if it is true of `schema`.
    pub key_values: Option<Vec<KeyValue>>,
}

impl Columns {
    /// Those of rows that were never in Parquet.
    pub fn of(schema: SchemaRef) -> Self {
        let declared = vec![None; schema.fields().len()];
        Columns { carried: schema.clone(), schema, declared, key_values: None }
    }
}

pub(super) struct FileSchema {
    pub(super) parquet: Arc<SchemaDescriptor>,
    pub(super) key_values: Vec<KeyValue>,
    /// The columns with decimals that get no more bytes than their precision needs.
    pub(super) narrowed: Vec<usize>,
}

impl FileSchema {
    pub(super) fn new(columns: &Columns) -> Result<Self> {
        if columns.schema.fields().is_empty() {
            return Err(Error::NoColumns);
        }
        let types =
            columns.schema.fields().iter().zip(&columns.declared).map(|(field, declared)| {
                parquet_type(field, declared.as_ref())
                    .map_err(|what| Error::NotForParquet { column: field.name().clone(), what })
            });
        let types = types.collect::<Result<Vec<_>>>()?;
        let is_new = |&index: &usize| Some(&types[index]) != columns.declared[index].as_ref();
        let mut new = Vec::from_iter((0..types.len()).filter(is_new));
        let key_values = columns.key_values.clone().filter(|_| new.is_empty());
        let is_decimal = |leaf: FieldRef| leaf.data_type().is_decimal();
        new.retain(|&index| leaves(&columns.schema.fields()[index]).any(is_decimal));
        Ok(FileSchema {
            narrowed: new,
            parquet: Arc::new(descriptor(types)),
            key_values: key_values
                .unwrap_or_else(|| describe(&map_fields(&columns.schema, as_stored))),
        })
    }
}

/// As all the inputs declare it, if they agree and the writer can encode that. So annotations that
/// Arrow has no type for are kept. The error says what it is that Parquet cannot hold.
fn parquet_type(field: &FieldRef, declared: Option<&TypePtr>) -> Result<TypePtr, String> {
    let all = descend(field);
    if let Some(what) = all.iter().find_map(|field| never_held(field.data_type())) {
        return Err(what);
    }
    if all[1..].iter().any(|field| field.dict_is_ordered() == Some(true)) {
        return Err("the order of a nested dictionary".to_owned());
    }
    let (alone, whole) = (Schema::new([as_stored(field)]), || field.data_type().to_string());
    let derived = ArrowSchemaConverter::new().convert(&alone).map_err(|_| whole())?;
    if let Some(declared) = declared {
        let theirs = descriptor(vec![declared.clone()]);
        let (ours, theirs) = (derived.columns(), theirs.columns());
        if ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| encodes_alike(a, b)) {
            return Ok(declared.clone());
        }
    }
    if let Some(leaf) = leaves(field).find(|leaf| has_no_annotation(leaf.data_type())) {
        return Err(leaf.data_type().to_string());
    }
    if all.len() > 1 && parquet_to_arrow_schema(&derived, Some(&describe(&alone))).is_err() {
        return Err("a type nested this deep".to_owned());
    }
    Ok(derived.root_schema().get_fields()[0].clone())
}

fn never_held(data_type: &DataType) -> Option<String> {
    use DataType::*;
    match data_type {
        Union(..) => Some("a union".to_owned()),
        RunEndEncoded(..) => Some("run-end encoding".to_owned()),
        Struct(_) if children(data_type).is_empty() => Some("a struct without fields".to_owned()),
        Dictionary(_, values) if view_of(values).is_none() => {
            Some(format!("a dictionary of {values}"))
        }
        FixedSizeBinary(0) | FixedSizeList(_, 0) => Some(data_type.to_string()),
        _ => None,
    }
}

/// Other readers would find bare integers or bytes.
fn has_no_annotation(data_type: &DataType) -> bool {
    use DataType::{Date64, Interval, Time32, Timestamp};
    matches!(
        data_type,
        Timestamp(TimeUnit::Second, _) | Time32(TimeUnit::Second) | Date64 | Interval(_)
    )
}

fn as_stored(field: &FieldRef) -> FieldRef {
    map_leaves(field, &mut |leaf: Field| match leaf.data_type() {
        &INTERVAL => leaf.with_data_type(STORED_INTERVAL),
        _ => leaf,
    })
}

/// The footer's metadata for a schema: its own, and the schema itself.
fn describe(schema: &Schema) -> Vec<KeyValue> {
    let own = schema.metadata().iter().filter(|(key, _)| *key != ARROW_SCHEMA_META_KEY);
    let own = own.map(|(key, value)| KeyValue::new(key.clone(), value.clone()));
    own.chain([KeyValue::new(ARROW_SCHEMA_META_KEY.into(), encode_arrow_schema(schema))]).collect()
}

fn descriptor(columns: Vec<TypePtr>) -> SchemaDescriptor {
    let root = Type::group_type_builder("schema").with_fields(columns).build();
    SchemaDescriptor::new(Arc::new(root.expect("a group without annotations is valid")))
}

fn encodes_alike(derived: &ColumnDescPtr, declared: &ColumnDescPtr) -> bool {
    let levels = |leaf: &ColumnDescPtr| (leaf.max_def_level(), leaf.max_rep_level());
    levels(derived) == levels(declared)
        && match (derived.physical_type(), declared.physical_type()) {
            // The writer turns a `Date64` back into days.
            (Physical::INT64, Physical::INT32) => declared.converted_type() == ConvertedType::DATE,
            (Physical::FIXED_LEN_BYTE_ARRAY, Physical::FIXED_LEN_BYTE_ARRAY) => {
                derived.type_length() == declared.type_length()
            }
            (ours, theirs) => ours == theirs,
        }
}
