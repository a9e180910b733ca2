//! Corrects the Arrow types that the `parquet` crate picks, where they would lose the meaning of a
//! Parquet type.

use std::sync::Arc;

use arrow_schema::extension::{EXTENSION_TYPE_METADATA_KEY, EXTENSION_TYPE_NAME_KEY};
use arrow_schema::{DataType, Field, Schema, TimeUnit};
use parquet::arrow::ARROW_SCHEMA_META_KEY;
use parquet::basic::{ConvertedType, LogicalType, Type as Physical};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::KeyValue;
use parquet::schema::types::{BasicTypeInfo, ColumnDescriptor, Type, TypePtr};
use serde_json::{Value, json};

use super::file::Survey;
use crate::convert::{INTERVAL, STORED_INTERVAL};
use crate::fields::{compact, view_of};

/// The Arrow schema that the file was written from, if the footer has it.
pub(super) fn stored_schema(key_values: &[KeyValue]) -> Result<Option<Schema>> {
    let Some(text) = value_of(key_values, ARROW_SCHEMA_META_KEY) else { return Ok(None) };
    let damaged = || ParquetError::General("the Arrow schema in its footer is damaged".into());
    crate::ipc_schema::parse_base64(text).map(Some).ok_or_else(damaged)
}

pub(super) fn is_interval(info: &BasicTypeInfo) -> bool {
    info.converted_type() == ConvertedType::INTERVAL
}

pub(super) fn is_unknown(info: &BasicTypeInfo) -> bool {
    matches!(info.logical_type_ref(), Some(LogicalType::_Unknown { .. }))
}

/// The same type without the annotations that `is_unwanted` picks.
pub(super) fn unannotated(
    node: &TypePtr,
    is_unwanted: fn(&BasicTypeInfo) -> bool,
) -> Result<TypePtr> {
    let info = node.get_basic_info();
    let id = info.has_id().then(|| info.id());
    Ok(Arc::new(match &**node {
        Type::GroupType { basic_info, fields } => {
            let fields =
                fields.iter().map(|f| unannotated(f, is_unwanted)).collect::<Result<_>>()?;
            if is_unwanted(info) && info.has_repetition() {
                let group = Type::group_type_builder(info.name()).with_id(id).with_fields(fields);
                group.with_repetition(info.repetition()).build()?
            } else {
                Type::GroupType { basic_info: basic_info.clone(), fields }
            }
        }
        Type::PrimitiveType { physical_type, type_length, .. } if is_unwanted(info) => {
            let bare = Type::primitive_type_builder(info.name(), *physical_type).with_id(id);
            bare.with_length(*type_length).with_repetition(info.repetition()).build()?
        }
        Type::PrimitiveType { .. } => return Ok(node.clone()),
    }))
}

/// What is known about one of a file's leaves.
pub(super) struct StoredLeaf<'a> {
    pub(super) declared: &'a ColumnDescriptor,
    /// Its type in the [`stored_schema`].
    pub(super) stored: Option<&'a DataType>,
    pub(super) survey: Survey,
    pub(super) key_values: &'a [KeyValue],
}

impl StoredLeaf<'_> {
    /// The field that the table gets, given the one that the `parquet` crate picks.
    pub(super) fn table_field(&self, mut field: Field) -> Field {
        let decoded = match field.data_type() {
            // Parquet keeps the dictionaries of only strings and binaries.
            DataType::Dictionary(_, values) if view_of(values).is_none() => values,
            other => other,
        };
        let data_type = match (decoded, self.stored) {
            (DataType::Timestamp(_, zone), _)
                if self.declared.physical_type() == Physical::INT96 =>
            {
                let needs_micros = self.survey.int96.range;
                let unit = if needs_micros { TimeUnit::Microsecond } else { TimeUnit::Nanosecond };
                DataType::Timestamp(unit, zone.clone())
            }
            // The writer changed the unit, and the `parquet` crate then drops the time zone.
            (DataType::Timestamp(unit, _), Some(DataType::Timestamp(_, zone @ Some(_)))) => {
                DataType::Timestamp(*unit, zone.clone())
            }
            (&STORED_INTERVAL, _) if self.is_interval() => INTERVAL,
            (other, _) => other.clone(),
        };
        if let Some(parameters) = self.geometry().filter(|_| field.extension_type_name().is_none())
        {
            field.metadata_mut().insert(EXTENSION_TYPE_NAME_KEY, "geoarrow.wkb");
            field.metadata_mut().insert(EXTENSION_TYPE_METADATA_KEY, parameters.to_string());
        }
        field.with_data_type(data_type)
    }

    /// The field to ask the `parquet` crate for, given the [`StoredLeaf::table_field`].
    pub(super) fn decoder_field(&self, field: Field) -> Field {
        use DataType::{Binary, BinaryView, Dictionary, Int32, Utf8, Utf8View};
        let data_type = match field.data_type() {
            Dictionary(_, values) if self.survey.is_expanded => {
                view_of(values).unwrap_or(*values.clone())
            }
            // The `parquet` crate fails on a dictionary that uses every value of its key type, or
            // has views as values.
            Dictionary(_, values) => match &**values {
                Utf8View => Dictionary(Int32.into(), Utf8.into()),
                BinaryView => Dictionary(Int32.into(), Binary.into()),
                _ => Dictionary(Int32.into(), values.clone()),
            },
            &INTERVAL if self.is_interval() => STORED_INTERVAL,
            other if self.survey.is_compact => compact(other).unwrap_or(other.clone()),
            other => view_of(other).filter(|_| self.survey.hides_its_size).unwrap_or(other.clone()),
        };
        field.with_data_type(data_type)
    }

    fn is_interval(&self) -> bool {
        self.declared.converted_type() == ConvertedType::INTERVAL
    }

    /// The coordinate system and edges of a geometry, as GeoArrow writes them.
    fn geometry(&self) -> Option<Value> {
        let (crs, edges) = match self.declared.logical_type_ref()? {
            LogicalType::Geometry(geometry) => (&geometry.crs, None),
            LogicalType::Geography(geography) => (&geography.crs, geography.algorithm()),
            _ => return None,
        };
        let crs = crs.as_deref().unwrap_or("OGC:CRS84");
        let referred = crs.strip_prefix("projjson:").and_then(|key| value_of(self.key_values, key));
        let crs = referred.unwrap_or(crs);
        let crs = serde_json::from_str(crs).ok().filter(Value::is_object).unwrap_or(json!(crs));
        Some(match edges {
            Some(edges) => json!({"crs": crs, "edges": edges.to_string().to_lowercase()}),
            None => json!({"crs": crs}),
        })
    }
}

fn value_of<'a>(key_values: &'a [KeyValue], key: &str) -> Option<&'a str> {
    key_values.iter().find(|pair| pair.key == key)?.value.as_deref()
}
