//! Chooses each column's Parquet type, and refuses columns that would not be read back unchanged.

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

/// What a writer needs to know about a table's columns from the files that they were read from.
#[derive(Clone)]
pub struct Columns {
    /// The schema of the inputs, which the output must have too.
    pub schema: SchemaRef,
    /// The schema of the tables in memory. It is `schema`, but with views for strings of unknown
    /// size, and perhaps with [`compact`](crate::fields::compact) types.
    pub carried: SchemaRef,
    /// Each column's Parquet type, where all the files agree on it.
    pub declared: Vec<Option<TypePtr>>,
    /// The inputs' key-value metadata, if it still describes `schema`.
    pub key_values: Option<Vec<KeyValue>>,
}

impl Columns {
    /// The columns of a table that was not read from Parquet.
    pub fn of(schema: SchemaRef) -> Self {
        let declared = vec![None; schema.fields().len()];
        Columns { carried: schema.clone(), schema, declared, key_values: None }
    }
}

pub(super) struct FileSchema {
    pub(super) parquet: Arc<SchemaDescriptor>,
    pub(super) key_values: Vec<KeyValue>,
    /// The columns with decimals that are stored in only the bytes that their precision needs.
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
                .unwrap_or_else(|| key_values_of(&map_fields(&columns.schema, as_stored))),
        })
    }
}

/// Keeps the type that all the inputs declare, if the writer can encode it, which preserves
/// annotations that Arrow has no type for. Otherwise derives one from Arrow's. The error names what
/// Parquet cannot hold.
fn parquet_type(field: &FieldRef, declared: Option<&TypePtr>) -> Result<TypePtr, String> {
    let all = descend(field);
    if let Some(what) = all.iter().find_map(|field| unsupported_type(field.data_type())) {
        return Err(what);
    }
    if all[1..].iter().any(|field| field.dict_is_ordered() == Some(true)) {
        return Err("the order of a nested dictionary".to_owned());
    }
    let (alone, type_name) = (Schema::new([as_stored(field)]), || field.data_type().to_string());
    let derived = ArrowSchemaConverter::new().convert(&alone).map_err(|_| type_name())?;
    if let Some(declared) = declared {
        let kept = descriptor(vec![declared.clone()]);
        let (new, kept) = (derived.columns(), kept.columns());
        if new.len() == kept.len() && new.iter().zip(kept).all(|(a, b)| can_encode_as(a, b)) {
            return Ok(declared.clone());
        }
    }
    if let Some(leaf) = leaves(field).find(|leaf| has_no_annotation(leaf.data_type())) {
        return Err(leaf.data_type().to_string());
    }
    if all.len() > 1 && parquet_to_arrow_schema(&derived, Some(&key_values_of(&alone))).is_err() {
        return Err("a type nested this deep".to_owned());
    }
    Ok(derived.root_schema().get_fields()[0].clone())
}

fn unsupported_type(data_type: &DataType) -> Option<String> {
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

/// Whether Parquet lacks a logical type for it, so that other readers would see bare integers or
/// bytes.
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

/// The footer's key-value metadata for a schema: the schema's metadata, and the encoded schema
/// itself.
fn key_values_of(schema: &Schema) -> Vec<KeyValue> {
    let pairs = schema.metadata().iter().filter(|(key, _)| *key != ARROW_SCHEMA_META_KEY);
    let pairs = pairs.map(|(key, value)| KeyValue::new(key.clone(), value.clone()));
    pairs
        .chain([KeyValue::new(ARROW_SCHEMA_META_KEY.into(), encode_arrow_schema(schema))])
        .collect()
}

fn descriptor(columns: Vec<TypePtr>) -> SchemaDescriptor {
    let root = Type::group_type_builder("schema").with_fields(columns).build();
    SchemaDescriptor::new(Arc::new(root.expect("a group without annotations is valid")))
}

fn can_encode_as(derived: &ColumnDescPtr, declared: &ColumnDescPtr) -> bool {
    let levels = |leaf: &ColumnDescPtr| (leaf.max_def_level(), leaf.max_rep_level());
    levels(derived) == levels(declared)
        && match (derived.physical_type(), declared.physical_type()) {
            // The writer turns a `Date64` back into days.
            (Physical::INT64, Physical::INT32) => declared.converted_type() == ConvertedType::DATE,
            (Physical::FIXED_LEN_BYTE_ARRAY, Physical::FIXED_LEN_BYTE_ARRAY) => {
                derived.type_length() == declared.type_length()
            }
            (derived, declared) => derived == declared,
        }
}
